"""PennyLane's channels, on the device and through `from_pennylane`, against `default.mixed`."""

import jax
import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qjax as qj
from qjax._interop.pennylane.device import QjaxQubit
from tests import oracle
from tests.oracle import close

WIRES = ["a", 1, 0]
RHO = np.array([[0.7, 0.2 - 0.1j], [0.2 + 0.1j, 0.3]])
# PennyLane adds 1e-14 under each root of a Kraus operator.
TOLERANCE = 1e-7


def both(function, wires=WIRES, **options):
    ours = qml.QNode(function, QjaxQubit(wires, seed=0), **options)
    return ours, qml.QNode(function, qml.device("default.mixed", wires=wires))


def every_channel():
    qml.QubitDensityMatrix(RHO, 1)
    qml.RY(0.9, "a")
    qml.BitFlip(0.1, "a")
    qml.BitFlip(0.2, 0)
    qml.CRX(0.8, [1, 0])
    qml.PhaseFlip(0.15, 1)
    qml.DepolarizingChannel(0.2, 0)
    qml.AmplitudeDamping(0.3, "a")
    qml.PhaseDamping(0.25, "a")
    qml.CNOT(["a", 1])
    qml.GeneralizedAmplitudeDamping(0.3, 0.2, 1)
    qml.ResetError(0.1, 0.05, 0)
    qml.ThermalRelaxationError(0.2, 1.0, 1.5, 0.3, "a")
    qml.PauliError("XY", 0.1, [0, "a"])
    qml.QubitChannel([0.6 * np.eye(4), 0.8 * qml.ISWAP.compute_matrix()], [0, 1])


def test_every_channel_and_measurement():
    def circuit():
        every_channel()
        return (
            qml.state(),
            qml.density_matrix([0, "a"]),
            qml.expval(qml.X("a") @ qml.X(1) + 0.5 * qml.Y(0)),
            qml.var(qml.Hermitian(RHO, 1)),
            qml.probs([0, "a"]),
            qml.probs(op=qml.X("a") @ qml.Y(1)),
            qml.purity([0, "a"]),
            qml.vn_entropy([0, "a"], log_base=2),
            qml.mutual_info([0], ["a"]),
        )

    ours, theirs = both(circuit)
    expected = theirs()
    for actual, value in zip(ours(), expected, strict=True):
        close(actual, value, TOLERANCE)
    converted = qj.from_pennylane(every_channel, WIRES)()
    close(qj.density_matrix(converted, range(3)), expected[0], TOLERANCE)


class Overrotation(qml.operation.Channel):
    name = "QubitChannel"  # pyright: ignore  # `default.mixed` takes only the names that it knows.

    @staticmethod
    def compute_kraus_matrices(angle):
        return [0.6 * qml.RX.compute_matrix(angle), 0.8 * qml.RX.compute_matrix(2 * angle)]


def trained(v, x):
    qml.QubitDensityMatrix(v[0] * qml.math.convert_like(RHO - np.diag([1, 0]), v) + _zero(v), 0)
    qml.RX(x, 1)
    qml.CRY(v[1], [0, 1])
    qml.AmplitudeDamping(v[2], 1)
    qml.DepolarizingChannel(v[2], 0)
    Overrotation(v[3], 1)
    hamiltonian = qml.s_prod(v[4], qml.X(0) @ qml.Y(1)) + qml.Z(1)
    return qml.expval(qml.X(0) @ qml.Y(1)), qml.var(hamiltonian), qml.vn_entropy(1)


def _zero(like):
    return qml.math.convert_like(np.diag([1.0, 0]), like)


def cost_of(function):
    return lambda v: sum((result**2).sum() for result in function(v, np.array([0.4, 1.3])))


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_gradients_by_angles_rates_matrices_and_coefficients(interface):
    (ours, theirs), v = both(trained, wires=2), np.array([0.8, 0.7, 0.2, 0.5, 1.4])
    if interface == "autograd":
        gradient = qml.grad(cost_of(ours))(pnp.array(v))
    elif interface == "torch":
        tensor = pytest.importorskip("torch").tensor(v, requires_grad=True)
        cost_of(ours)(tensor).backward()
        gradient = tensor.grad
    else:
        gradient = jax.jit(jax.grad(cost_of(ours)))(v)

    def one_at_a_time(v, xs):
        return np.transpose([theirs(v, x) for x in xs])

    close(gradient, oracle.differences(cost_of(one_at_a_time), v), 1e-6)


@pytest.mark.single
def test_a_density_matrix_replaces_used_wires_with_a_gradient_at_rank_one():
    @qml.qnode(qml.device("default.mixed", wires=2))
    def circuit(p):
        qml.H(0)
        qml.CNOT([0, 1])
        qml.QubitDensityMatrix((1 - p) * np.full((2, 2), 0.5) + p * RHO, 1)
        return qml.probs([0, 1])

    converted = qj.from_pennylane(circuit)
    value, slope = jax.jit(lambda p: jax.jvp(converted, (p,), (1.0,)))(0.0)
    close(value, np.full(4, 0.25), 1e-5)
    close(slope, [0.1, -0.1, 0.1, -0.1], 1e-5)


def test_noise_that_transforms_add():
    def circuit(t):
        qml.RY(t, 0)
        qml.Snapshot("before")
        qml.CNOT([0, 1])
        return qml.expval(qml.Z(0) @ qml.Z(1))

    model = qml.NoiseModel(
        {qml.noise.op_eq(qml.RY): qml.noise.partial_wires(qml.AmplitudeDamping, 0.2)},
        {qml.noise.meas_eq(qml.expval): qml.noise.partial_wires(qml.BitFlip, 0.1)},
    )
    ours, theirs = (qml.add_noise(qnode, model) for qnode in both(circuit, wires=2))
    close(qml.snapshots(ours)(0.7)["before"], qml.snapshots(theirs)(0.7)["before"], TOLERANCE)
    close(ours(0.7), theirs(0.7), TOLERANCE)
    devices = QjaxQubit(2), qml.device("default.mixed", wires=2)
    inserted = (qml.noise.insert(each, qml.BitFlip, 0.1, "end") for each in devices)
    close(*(qml.QNode(circuit, each)(0.7) for each in inserted), TOLERANCE)


@pytest.mark.parametrize("widest_matrix", [8, 0])
def test_shots_and_their_gradient_by_a_rate(widest_matrix, monkeypatch):
    monkeypatch.setattr("qjax._interop.pennylane.mixed_shots._WIDEST_SAMPLED_MATRIX", widest_matrix)

    def circuit(t, p):
        qml.RY(t, "a")
        qml.CNOT(["a", 0])
        qml.BitFlip(p, 0)
        return qml.expval(qml.X("a") @ qml.X(0) + 2 * qml.Z(0) + qml.I(0)), qml.probs([0, "a"])

    ours, theirs = both(circuit, shots=20000)
    for actual, expected in zip(ours(0.7, 0.2), theirs(0.7, 0.2), strict=True):
        close(actual, expected, 0.05)
    gradient = qml.grad(lambda p: ours(0.7, p)[0])(pnp.array(0.2))
    close(gradient, -4 * np.cos(0.7), 0.1)


def test_shots_refuse_a_rate_that_has_no_shift_rule():
    @qml.qnode(QjaxQubit(1), shots=10)
    def circuit(p):
        qml.AmplitudeDamping(p, 0)
        return qml.expval(qml.Z(0))

    with pytest.raises(qml.exceptions.DeviceError, match="rates of AmplitudeDamping"):
        qml.grad(circuit)(pnp.array(0.2))


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: qml.BitFlip(1.2, 0), "BitFlip needs p between 0 and 1"),
        (lambda: qml.ThermalRelaxationError(0.1, 1.0, 3.0, 0.1, 0), "t2 of at most 2 t1"),
        (lambda: qml.QubitDensityMatrix(np.eye(2), 0), "QubitDensityMatrix .* trace 1"),
        (lambda: qml.QubitDensityMatrix(np.diag([2, -1]), 0), "negative eigenvalue"),
        (lambda: qml.QubitDensityMatrix(RHO, [0, 1]), r"shape \(4, 4\)"),
        (lambda: qml.ctrl(qml.BitFlip(0.1, 0), 1), "BitFlip .* qml.ctrl"),
    ],
)
def test_bad_noise(operation, message):
    with pytest.raises(ValueError, match=message):
        qml.QNode(lambda: [operation(), qml.probs(0)][1], QjaxQubit(2))()
