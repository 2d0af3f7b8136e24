"""PennyLane's own suite is the wider check of the device: see docs/pennylane-circuits.md."""

import copy
import importlib.metadata
import tomllib
from pathlib import Path

import jax
import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

from qjax._interop.pennylane.device import QjaxQubit
from tests import oracle
from tests.oracle import close


def both(function, wires=None, **options):
    """The function on qjax.qubit, and on default.qubit."""
    devices = QjaxQubit(wires), qml.device("default.qubit", wires=wires)
    return [qml.QNode(function, device, **options) for device in devices]


def test_the_entry_point_names_the_device():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    ((name, target),) = project["entry-points"]["pennylane.plugins"].items()
    device = importlib.metadata.EntryPoint(name, target, "pennylane.plugins").load()(wires=2)
    assert name == device.name == "qjax.qubit"


def layers(weights, x):
    qml.AngleEmbedding(x, ["b", 0, "a"])
    qml.StronglyEntanglingLayers(weights, ["a", "b", 0])
    for pair, angle in zip([["a", "b"], ["b", 0]], weights[0, 0]):
        qml.adjoint(qml.CRY(angle, pair))


@pytest.mark.single
def test_exact_results_are_double_precision_without_x64(rng):
    def circuit(weights, x):
        qml.StatePrep(np.array([0.6, 0.8j]), "a")
        layers(weights, x)
        return (
            qml.state(),
            qml.expval(qml.X("a") @ qml.Z(0)),
            qml.probs([0, "b"]),
            qml.var(qml.Y("b")),
            qml.expval(qml.Hermitian(np.ones((2, 2)), 0)),
        )

    arguments = rng.normal(size=(1, 3, 3)), rng.normal(size=(2, 3))
    ours, theirs = both(circuit, wires=[0, "idle", "a", "b"])
    for actual, expected in zip(ours(*arguments), theirs(*arguments), strict=True):
        assert isinstance(actual, np.ndarray)
        close(actual, expected)
    assert not jax.config.jax_enable_x64


@pytest.mark.single
def test_a_training_loop_compiles_once(rng, caplog):
    def circuit(weights, x, bits):
        qml.BasisEmbedding(bits, ["a", "b"])
        layers(weights, x)
        return qml.expval(qml.Z("a") + 0.5 * qml.X(0)), qml.probs("b")

    def gradient(qnode, weights, x, bits):
        def cost(weights, x):
            means, probabilities = qnode(weights, x, bits)
            return pnp.sum(means**2 * probabilities[:, 0])

        return qml.grad(cost)(pnp.array(weights), pnp.array(x))

    ours, theirs = both(circuit)
    for step, bits in enumerate([[0, 1], [1, 1], [0, 0]]):
        arguments = rng.normal(size=(2, 3, 3)), rng.normal(size=(4, 3)), bits
        caplog.clear()
        with jax.log_compiles(), qml.Tracker(ours.device) as tracker:
            actual = gradient(ours, *arguments)
        assert ("Compiling" in caplog.text) == (step == 0)
        assert tracker.totals["vjps"] == tracker.totals["simulations"] == 1
        for pair in zip(actual, gradient(theirs, *arguments), strict=True):
            close(*pair)
    close(gradient(copy.deepcopy(ours), *arguments)[0], actual[0])


def arrays_and_coefficients(v):
    qml.StatePrep((v[:2] + 1j * v[2:4]) / (v[:4] ** 2).sum() ** 0.5, 1)
    qml.H(0)
    qml.DiagonalQubitUnitary(qml.math.exp(1j * v[:4]), [1, 0])
    qml.QubitUnitary(qml.RY.compute_matrix(v[4]), 0)
    qml.ctrl(qml.GlobalPhase(v[4]), 0)
    return qml.expval(qml.Hamiltonian(v[5:], [qml.X(0) @ qml.Y(1), qml.Z(0)])), qml.purity([0])


@pytest.mark.parametrize("interface", ["autograd", "torch"])
def test_gradients_of_states_matrices_and_coefficients(interface, rng):
    ours, theirs = both(arrays_and_coefficients, diff_method="backprop")
    v = rng.normal(size=7)
    if interface == "torch":
        tensor = pytest.importorskip("torch").tensor(v, requires_grad=True)
        sum(ours(tensor)).backward()
        actual = tensor.grad
    else:
        actual = qml.grad(lambda v: sum(ours(v)))(pnp.array(v))
    close(actual, oracle.differences(lambda v: sum(theirs(v)), v), 1e-8)


def rotated(t):
    qml.RY(t, 0)
    qml.RY(t, 0)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize("method", ["best", "adjoint", "parameter-shift"])
def test_jax_traces_through_the_device(method):
    qnode = qml.QNode(rotated, QjaxQubit(1), diff_method=method)
    close(jax.jit(jax.vmap(jax.grad(qnode)))(np.array([0.3, 0.0])), [-1.129285, 0], 1e-6)


def test_numpy_parameters_inside_jit():
    qnode = qml.QNode(rotated, QjaxQubit(1))
    close(jax.jit(lambda scale: scale * qnode(0.3))(2.0), 2 * np.cos(0.6))


def test_second_derivatives():
    qnode = qml.QNode(rotated, QjaxQubit(1))
    close(qml.grad(qml.grad(qnode))(pnp.array(0.3)), -4 * np.cos(0.6))


def test_second_derivatives_in_torch_need_max_diff():
    torch = pytest.importorskip("torch")
    hessian, t = torch.autograd.functional.hessian, torch.tensor(0.3, dtype=torch.float64)
    with pytest.raises(qml.exceptions.DeviceError, match="max_diff=2"):
        hessian(qml.QNode(rotated, QjaxQubit(1)), t)
    close(hessian(qml.QNode(rotated, QjaxQubit(1), max_diff=2), t), -4 * np.cos(0.6))


def test_the_derivative_interface_on_tapes():
    operations = [qml.RY(0.4, 0), qml.RX(0.9, 1), qml.RY(0.2, 1), qml.CNOT([0, 1])]
    measurements = [qml.expval(qml.Z(1)), qml.expval(qml.X(0) @ qml.Y(1))]
    tape = qml.tape.QuantumScript(operations, measurements, trainable_params=[0, 2])
    ours, theirs = QjaxQubit(), qml.device("default.qubit")
    close(ours.compute_derivatives(tape), theirs.compute_derivatives(tape))
    close(ours.compute_vjp(tape, (1.0, 2.0)), theirs.compute_vjp(tape, (1.0, 2.0)))
    close(ours.compute_jvp(tape, (1.0, 2.0)), theirs.compute_jvp(tape, (1.0, 2.0)))
    with pytest.raises(qml.exceptions.DeviceError, match="preprocess_transforms"):
        ours.compute_derivatives(tape.copy(operations=[qml.QFT([0, 1]), *operations]))


def test_shots():
    def circuit(t):
        qml.X("b")
        qml.RY(t, "a")
        return qml.sample(), qml.counts(wires=["b"]), qml.expval(qml.X("a"))

    def run(seed):
        return qml.QNode(circuit, QjaxQubit(["a", "b"], seed=seed), shots=[4000, 10])(0.7)

    (bits, counts, mean), (few, _, _) = run(1)
    assert (bits.shape, few.shape, counts) == ((4000, 2), (10, 2), {"1": 4000})
    close(bits.mean(axis=0), [np.sin(0.35) ** 2, 1], 0.03)
    close(mean, np.sin(0.7), 0.05)
    assert (run(1)[0][0] == bits).all() and (run(2)[0][0] != bits).any()


def test_gradients_with_shots_are_by_parameter_shift():
    qnode = qml.QNode(rotated, QjaxQubit(1, seed=0), shots=20000)
    close(qml.grad(qnode)(pnp.array(0.3)), -1.129285, 0.03)


def test_a_jitted_qnode_draws_new_shots_at_each_call():
    estimate = jax.jit(qml.QNode(rotated, QjaxQubit(1, seed=jax.random.key(0)), shots=20000))
    first, second = estimate(0.3), estimate(0.3)
    assert first != second
    close([first, second], [np.cos(0.6)] * 2, 0.03)


def test_refusals():
    for function, error, message in [
        (lambda: qml.probs(5), qml.exceptions.WireError, "not found on the device"),
        (lambda: qml.sample(), qml.exceptions.DeviceError, "analytic"),
    ]:
        with pytest.raises(error, match=message):
            qml.QNode(function, QjaxQubit(2))()
    with pytest.raises(ValueError, match="c_dtype"):
        QjaxQubit(c_dtype=np.float32)
