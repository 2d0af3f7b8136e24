"""PennyLane's mid-circuit measurements, against `default.qubit`."""

import jax
import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qjax as qj
from qjax._interop.pennylane.device import QjaxQubit
from tests import oracle
from tests.oracle import close

V = np.array([0.9, 1.7, 0.6])


def both(function, **options):
    """Only `default.qubit` has spare wires."""
    ours = qml.QNode(function, QjaxQubit(["a", 0], seed=0), **options)
    return ours, qml.QNode(function, qml.device("default.qubit"))


def feedback(v, x=0.4):
    qml.RY(v[0], "a")
    qml.RX(x, 0)
    qml.CRY(v[1], ["a", 0])
    first = qml.measure("a", reset=True)
    qml.cond(first, qml.RY, qml.RX)(v[2], "a")
    second = qml.measure(0)
    qml.cond(first + 2 * second == 1, qml.adjoint(qml.BasicEntanglerLayers))(v[None, :2], [0, "a"])
    qml.RY(v[2], 0)
    qml.measure(0, postselect=1)
    qml.cond(~second, qml.ctrl(qml.RY, "a"))(v[0], 0)
    return first, second


def statistics(v, x=0.4):
    first, second = feedback(v, x)
    return (
        qml.expval(qml.X(0) @ qml.Z("a")),
        qml.expval(first - 3 * second),
        qml.var(first ^ second),
        qml.probs(op=[second, first]),
    )


def cost_of(function):
    def cost(v):
        *moments, chances = function(v)
        return moments[0] + 2 * moments[1] + 3 * moments[2] + chances[1]

    return cost


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_statistics_and_their_gradients(interface, caplog):
    ours, theirs = both(statistics)
    if interface == "autograd":
        gradient = qml.grad(cost_of(ours))(pnp.array(V))
        with jax.log_compiles():  # PennyLane names and orders the outcomes anew at each call.
            for method in "deferred", "tree-traversal", None, None:
                actual = ours.update(mcm_method=method)(pnp.array(V))
        assert "Compiling" not in caplog.text
        for pair in zip(actual, theirs(V), strict=True):
            close(*pair)
    elif interface == "torch":
        tensor = pytest.importorskip("torch").tensor(V, requires_grad=True)
        cost_of(ours)(tensor).backward()
        gradient = tensor.grad
    else:
        gradient = jax.jit(jax.grad(cost_of(qj.from_pennylane(ours))))(V)
    close(gradient, oracle.differences(cost_of(theirs), V), 1e-8)


@pytest.mark.single
def test_a_batch_with_noise_in_a_branch():
    def circuit(x):
        qml.RY(x, 0)
        outcome = qml.measure(0, reset=True)
        qml.cond(outcome, qml.BitFlip)(0.25, 0)
        return qml.expval(qml.Z(0)), qml.expval(outcome)

    x = np.array([0.5, 2.0])
    chance = np.sin(x / 2) ** 2
    actual = qml.QNode(circuit, QjaxQubit(1, c_dtype=np.complex64))(x)
    close(actual, [1 - chance / 2, chance], 1e-6)


def test_a_quantum_function_names_its_bits_in_order():
    circuit = qj.from_pennylane(feedback, ["a", 0])(V)
    assert circuit.bits == ("m0", "m1", "m2")
    close(qj.probs(circuit, ["m1", "m0"]), both(statistics)[1](V)[-1])


def test_measurements_that_pennylane_has_deferred():
    def circuit(t):
        qml.RY(t, 0)
        outcome = qml.measure(0, reset=True)
        qml.cond(outcome, qml.RX)(t, 0)
        return qml.expval(3 * outcome), qml.probs(op=outcome), qml.expval(qml.Z(0))

    ours = qml.defer_measurements(qml.QNode(circuit, QjaxQubit(2)))
    for pair in zip(ours(0.8), both(circuit)[1](0.8), strict=True):
        close(*pair)


def copied_outcome(t):
    """The last wire ends in |0⟩ or |+⟩, by the first outcome. Half the shots are kept."""
    qml.H(0)
    qml.measure(0, reset=True, postselect=1)
    qml.RY(t, "a")
    outcome = qml.measure("a", reset=True)
    qml.cond(outcome, qml.H)(0)
    return outcome


@pytest.mark.parametrize(
    ("method", "mode", "kept"),
    [("one-shot", None, 0.5), ("tree-traversal", "hw-like", 0.5), ("deferred", "fill-shots", 1)],
)
def test_shots_share_their_outcomes(method, mode, kept):
    def circuit(t):
        m, zero = copied_outcome(t), qml.measure("a")
        samples = qml.sample(m), qml.sample(wires=0), qml.sample(qml.X(0))
        counts = qml.counts(2 * m), qml.counts([m, zero], all_outcomes=True)
        return *samples, *counts, qml.expval(m), qml.var(m), qml.probs(op=m)

    ours, _ = both(circuit, shots=[4000, 10], mcm_method=method, postselect_mode=mode)
    (m, z, x, doubled, pairs, mean, variance, chances), _ = ours(1.2)
    close(len(m) / 4000, kept, 0.04)
    close(m.mean(), np.sin(0.6) ** 2, 0.04)
    assert (z[m == 0] == 0).all() and (x[m == 1] == 1).all()
    close([z[m == 1].mean(), x[m == 0].mean()], [0.5, 0], 0.1)
    zeros, ones = np.bincount(m)
    assert doubled == {0: zeros, 2: ones}
    assert pairs == {"00": zeros, "01": 0, "10": ones, "11": 0}
    close([mean, variance, *chances], [m.mean(), m.var(), 1 - m.mean(), m.mean()])


def test_conditional_gates_have_their_shift_rules():
    def circuit(t):
        qml.RY(t, "a")
        qml.cond(qml.measure("a"), qml.adjoint(qml.CRY))(t, ["a", 0])
        return qml.expval(qml.Z(0))

    (ours, theirs), t = both(circuit), pnp.array(1.1)
    close(qml.grad(qml.grad(ours))(t), qml.grad(qml.grad(theirs))(t))
    close(jax.jit(jax.grad(qml.set_shots(ours, 20000)))(1.1), qml.grad(theirs)(t), 0.03)


def test_jax_gets_samples_of_a_fixed_shape():
    def circuit(t):
        m = copied_outcome(t)
        return qml.sample(m / 2), qml.sample(wires=0), qml.expval(m / 2)

    m, z, mean = jax.jit(both(circuit, shots=4000)[0])(1.2)
    assert (m.shape, z.shape) == ((4000,), (4000, 1))
    is_kept = m >= 0
    assert ((z[:, 0] >= 0) == is_kept).all()
    close(is_kept.mean(), 0.5, 0.04)
    close(mean, m[is_kept].mean(), 1e-6)


def test_an_impossible_postselection_is_no_number():
    def circuit():
        qml.measure(0, postselect=1)
        return qml.expval(qml.Z(0))

    assert np.isnan(both(circuit)[0]())
    assert np.isnan(both(circuit, shots=10)[0]())
    with pytest.raises(ValueError, match="chance of 0"):
        both(circuit, shots=10, postselect_mode="fill-shots")[0]()


def test_refusals():
    def circuit(t):
        qml.RY(t, 0)
        qml.measure(0, postselect=1)
        return qml.expval(qml.Z(0))

    ours, _ = both(circuit, diff_method="parameter-shift")
    with pytest.raises(qml.exceptions.DeviceError, match="before a postselection"):
        qml.grad(ours)(pnp.array(0.3))
    outside = qml.measure(0)
    with pytest.raises(ValueError, match="not in the circuit"):
        qj.from_pennylane(lambda: qml.cond(outside, qml.X)(1))()
