"""The device runs a new tape uncompiled, and compiles it once that is repaid."""

import jax
import numpy as np
import pennylane as qml
import pytest
import scipy.sparse
from pennylane import numpy as pnp

from qjax._backends.general import ledger
from qjax._interop.pennylane.device import QjaxQubit
from tests import oracle
from tests.oracle import close

pytestmark = pytest.mark.general

WIRES = ["a", 1, 0]
HAMILTONIAN = qml.Hamiltonian([0.5, -1.5], [qml.X("a") @ qml.Y(0), qml.Z(1)])
MEASUREMENTS = {
    "means": lambda: (qml.expval(HAMILTONIAN), qml.expval(qml.Hermitian(np.diag([1, 3]), 1))),
    "variance": lambda: (qml.var(HAMILTONIAN),),
    "probs": lambda: (qml.probs([0, "a"]),),
    "state": lambda: (qml.state(),),
    "several": lambda: (qml.probs(1), qml.expval(qml.Y(0)), qml.purity([0]), qml.expval(qml.Z(1))),
}


@pytest.fixture(autouse=True)
def _new_ledger():
    ledger.LEDGER.cache_clear()


def both(function, wires=WIRES, **options):
    devices = QjaxQubit(wires), qml.device("default.qubit", wires=wires)
    return qml.QNode(function, devices[0], **options), qml.QNode(function, devices[1])


def model(measure):
    def circuit(weights, x):
        qml.BasisState(np.array([1, 0]), [1, 0])
        qml.RY(x, "a")
        qml.RX(0.3, 0)
        qml.Rot(weights[0], x, weights[1], 1)
        qml.adjoint(qml.CRY(weights[2], ["a", 0]))
        qml.adjoint(qml.CRY(weights[0], [0, 1]))
        qml.ctrl(qml.GlobalPhase(weights[3]), "a")
        qml.H("a")
        return measure()

    return circuit


def cost_of(qnode):
    """It weighs each entry differently, so that none can change places with another."""

    def cost(weights, x):
        total = 0
        for result in qnode(weights, x):
            entries = qml.math.real(qml.math.reshape(result, (-1,)) * (1 + 2j))
            total += sum((index + 1) * entries[index] for index in range(len(entries)))
        return total

    return cost


def gradients(interface, cost, *arguments):
    if interface == "jax":
        return jax.grad(cost, (0, 1))(*arguments)
    if interface == "autograd":
        return qml.grad(cost)(*map(pnp.array, arguments))
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(each, requires_grad=True) for each in arguments]
    return torch.autograd.grad(cost(*tensors), tensors)


@pytest.mark.parametrize(
    ("interface", "method", "measured", "batch"),
    [
        *(("autograd", "best", name, (2,)) for name in MEASUREMENTS),
        *(("autograd", "adjoint", name, ()) for name in ("means", "state")),
        ("autograd", "parameter-shift", "probs", ()),
        ("torch", "backprop", "means", (2,)),
        ("jax", "best", "means", (2,)),
    ],
)
def test_uncompiled_values_and_gradients(interface, method, measured, batch, rng):
    ours, theirs = both(model(MEASUREMENTS[measured]), diff_method=method)
    weights, x = rng.normal(size=4), rng.normal(size=batch)
    for actual, expected in zip(ours(weights, x), theirs(weights, x), strict=True):
        assert np.shape(actual) == np.shape(expected)
        close(actual, expected)
    by_weights, by_x = gradients(interface, cost_of(ours), weights, x)
    close(by_weights, oracle.differences(lambda w: cost_of(theirs)(w, x), weights), 1e-7)
    close(by_x, oracle.differences(lambda x: cost_of(theirs)(weights, x), x), 1e-7)


def random_qfunc(rng):
    names = rng.choice(["RX", "RY", "RZ"], rng.integers(3, 9))
    wires = rng.integers(3, size=len(names))

    def circuit(angles, x):
        qml.RY(x, 0)
        for index, (name, wire) in enumerate(zip(names, wires.tolist())):
            getattr(qml, name)(angles[index], wire)
            qml.CNOT([wire, (wire + 1) % 3])
        return qml.expval(qml.Z(0) @ qml.X(int(wires[0] % 2) + 1))

    return circuit, pnp.array(rng.normal(size=len(names)))


@pytest.mark.single
def test_new_tapes_and_ragged_batches_compile_nothing(rng, caplog):
    for step, batch in enumerate([4, 4, 3, 4]):
        circuit, angles = random_qfunc(rng)
        x = rng.normal(size=batch)
        caplog.clear()
        with jax.log_compiles():
            actual, expected = (
                qml.jacobian(qnode, argnums=0)(angles, x) for qnode in both(circuit, wires=3)
            )
            qml.set_shots(both(circuit, wires=3)[0], 10)(angles, x)
        assert step == 0 or "Compiling" not in caplog.text
        close(actual, expected)


def test_a_tape_is_compiled_once_repaid_but_not_for_its_ragged_batch(rng, caplog, monkeypatch):
    # Three gradients, of two sweeps each, now cost more than compiling one, and two cost less.
    monkeypatch.setattr(ledger, "SWEEP", ledger.compile_time(0, is_backward=True) / 5)
    circuit, angles = random_qfunc(rng)
    ours, theirs = both(circuit, wires=3)
    compiling_steps = []
    for step, batch in enumerate([4, 4, 4, 4, 4, 3]):
        x = rng.normal(size=batch)
        caplog.clear()
        with jax.log_compiles():
            actual = qml.grad(lambda v: pnp.sum(ours(v, x) ** 2))(angles)  # noqa: B023
        if "Compiling jit(_linearize)" in caplog.text:
            compiling_steps.append(step)
        close(actual, qml.grad(lambda v: pnp.sum(theirs(v, x) ** 2))(angles))  # noqa: B023
    assert compiling_steps == [3]


def test_a_trained_state_and_the_derivatives_of_a_tape(rng):
    def circuit(v):
        qml.StatePrep(v[:2] / (v[:2] ** 2).sum() ** 0.5, 0)
        qml.CRX(v[2], [0, "a"])
        return qml.expval(qml.Y("a") + qml.X(0))

    ours, theirs = both(circuit)
    v = rng.normal(size=3)
    close(qml.grad(ours)(pnp.array(v)), oracle.differences(theirs, v), 1e-8)

    operations = [qml.RY(np.array(0.4), 0), qml.RX(0.9, 1), qml.RY(0.2, 1), qml.CNOT([0, 2])]
    measurements = [qml.expval(qml.Z(2)), qml.expval(qml.X(0) @ qml.Y(1) @ qml.X(2))]
    tape = qml.tape.QuantumScript(operations, measurements, trainable_params=[0, 2])
    device, config = QjaxQubit(), qml.devices.ExecutionConfig(use_device_jacobian_product=True)
    device.execute(tape, config)
    operations[0].data[0][...] = 1.1  # The stored forward pass must not serve for this.
    close(device.compute_derivatives(tape), qml.device("default.qubit").compute_derivatives(tape))


def test_a_hamiltonian_that_is_changed_in_place():
    coefficient = pnp.array(2.0, requires_grad=False)
    hamiltonian = qml.Hamiltonian([coefficient, 1.0], [qml.Z(0), qml.X(0)])
    qnode = qml.QNode(lambda t: [qml.RY(t, 0), qml.expval(hamiltonian)][1], QjaxQubit(3))
    for value in 2.0, 3.0:
        coefficient[...] = value
        close(qml.grad(qnode)(pnp.array(0.4)), np.cos(0.4) - value * np.sin(0.4))


@pytest.mark.parametrize("wires", [None, [0, 1, "a"]])
def test_snapshots(wires):
    def circuit(t):
        qml.Snapshot()
        qml.RY(t, "a")
        qml.Snapshot("mean", qml.expval(qml.Z("a")))
        qml.CNOT(["a", 0])
        qml.Snapshot(measurement=qml.probs())
        qml.RX(t, 1)
        qml.Snapshot("mean", qml.expval(qml.Z(1) @ qml.Z(0)))
        qml.Snapshot()
        return qml.expval(qml.Z(0))

    ours, theirs = map(qml.snapshots, both(circuit, wires))
    for t in 0.7, np.array([0.7, -0.2]), jax.numpy.array(0.7):
        actual, expected = ours(t), theirs(t)
        assert list(actual) == list(expected)
        for tag, value in expected.items():
            close(actual[tag], value)
    close(qml.grad(lambda t: ours(t)["mean"][0])(pnp.array(0.7)), -np.sin(0.7))


@pytest.mark.parametrize(
    ("interface", "method", "shots"),
    [
        ("autograd", "parameter-shift", None),
        ("autograd", "finite-diff", None),
        ("autograd", "best", 20000),
        ("torch", "parameter-shift", None),
        ("jax", "best", 20000),
    ],
)
def test_gradient_transforms_differentiate_snapshots(interface, method, shots):
    @qml.qnode(QjaxQubit(3, seed=0), diff_method=method, shots=shots)
    def circuit(t, u):
        qml.RY(t, 0)
        qml.Snapshot("mean", qml.expval(qml.Z(0)))
        qml.RY(u, 0)
        return qml.expval(qml.Z(0))

    def cost(t, u):
        found = qml.snapshots(circuit)(t, u)
        return found["mean"] + found["execution_results"]

    expected = [-np.sin(0.7) - np.sin(0.9), -np.sin(0.9)]
    close(gradients(interface, cost, 0.7, 0.2), expected, 0.03 if shots else 1e-6)


def test_a_snapshot_is_differentiated_by_an_exponent():
    @qml.qnode(QjaxQubit(3))
    def circuit(t):
        qml.pow(qml.X(0), t)
        qml.Snapshot("mean", qml.expval(qml.Z(0)))
        return qml.expval(qml.Z(1))

    gradient = qml.grad(lambda t: qml.snapshots(circuit)(t)["mean"])(pnp.array(0.3))
    close(gradient, -np.pi * np.sin(0.3 * np.pi))


@pytest.mark.single
@pytest.mark.parametrize("kind", ["sparse", "beside another", "trained"])
def test_a_variance_sees_a_small_change_of_norm(kind):
    scale, offset = 1.0002, 10.0
    matrix = np.diag([offset + 1, offset - 1])

    def circuit(weight):
        qml.H(0)
        qml.s_prod(scale, qml.X(0))
        if kind == "sparse":
            return (qml.var(qml.SparseHamiltonian(scipy.sparse.csr_matrix(matrix), 0)),)
        return qml.var(qml.Hermitian(weight * matrix, 0)), qml.probs(0)

    qnode = qml.QNode(circuit, QjaxQubit(1, c_dtype=np.complex64))
    if kind == "trained":
        gradient = qml.grad(lambda weight: qnode(weight)[0])
        gradient(pnp.array(1.0))
        actual = gradient.forward
    else:
        actual = qnode(1.0)[0]
    close(actual, scale**2 * (offset**2 + 1) - scale**4 * offset**2, 1e-3)
