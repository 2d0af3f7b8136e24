import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjax as qj
from tests import oracle
from tests.oracle import close


@pytest.mark.parametrize("name", oracle.SIGNATURES)
def test_gate_equals_default_qubit(name, rng):
    angles, initial = rng.normal(size=3), oracle.random_state(rng, 5)
    spec = oracle.random_spec(rng, 5, 3, name, modifiers=False)
    spec = spec._replace(slots=tuple(range(len(spec.slots))))
    tape = qml.tape.QuantumScript(
        [qml.StatePrep(initial, range(5)), spec.pennylane(angles)], [qml.state()]
    )
    expected = qml.device("default.qubit", wires=5).execute(tape)
    close(qj.state(qj.Circuit(5, spec.gate(angles)), initial), expected)


def test_dcx_is_two_cnots_first_wire_first():
    cnots = qj.unitary(qj.Circuit(2, qj.CNOT([(0, 1), (1, 0)])))
    close(qj.unitary(qj.Circuit(2, qj.DCX((0, 1)))), cnots)


def test_layers_act_in_order_with_shared_or_own_angles(rng):
    a, pairs = rng.normal(size=4), [(2, 0), (0, 1), (1, 2)]
    stack = np.stack([oracle.random_unitary(rng, 4) for _ in pairs])
    layers = [
        qj.RY(a[3], wires=np.arange(3)),
        qj.CRot(a[:3], a[3], list(a[1:]), pairs),
        qj.Operator(stack, pairs),
        qj.adjoint(qj.PauliRot(jnp.asarray(a[:3]), "XY", pairs)),
    ]
    specs = [oracle.Spec("RY", (q,), (3,)) for q in range(3)]
    specs += [oracle.Spec("CRot", pair, (i, 3, i + 1)) for i, pair in enumerate(pairs)]
    specs += [oracle.Spec("Operator", pair, (), matrix) for pair, matrix in zip(pairs, stack)]
    specs += [oracle.Spec("PauliRot", pairs[i], (i,), "XY", inverse=True) for i in (2, 1, 0)]
    close(qj.state(qj.Circuit(3, layers)), oracle.run(specs, 3, a))
    close(qj.state(qj.Circuit(3, map(list, layers))), oracle.run(specs, 3, a))


def test_constructors_emit_no_operation():
    def build(w, matrix):
        gates = [qj.RY(w, range(3)), qj.ctrl(qj.adjoint(qj.Operator(matrix, 0)), 1), qj.H(2)]
        return qj.Circuit(3, gates).on((2, 1, 0))

    assert not jax.make_jaxpr(build)(jnp.ones(3), jnp.eye(2)).eqns


def test_a_gate_keeps_its_numbers_when_the_caller_changes_the_array():
    angles = np.array([0.3, 0.4])
    circuit = qj.Circuit(2, qj.RY(angles, range(2)))
    angles[:] = 0
    close(qj.expval(pickle.loads(pickle.dumps(circuit)), qj.Z(range(2))), np.cos([0.3, 0.4]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qj.Circuit(2, qj.X(2)), "wire 2, which is out of range"),
        (lambda: qj.Circuit(2, qj.repeat(lambda: qj.ctrl(qj.X(0), 5), times=2)), "out of range"),
        (lambda: qj.X(-1), "negative"),
        (lambda: qj.X(1.0), "integer"),
        (lambda: qj.X(True), "integer"),
        (lambda: qj.CNOT((1, 1)), "repeats a wire"),
        (lambda: qj.CNOT((0, 1, 2)), "acts on 2 wires"),
        (lambda: qj.MultiRZ(0.1, [()]), "one or more"),
        (lambda: jax.jit(qj.X)(0), "is traced"),
        (lambda: qj.RY(np.ones(3), range(2)), r"shape \(2,\)"),
        (lambda: qj.RY([1.0, 2.0], 0), r"shape \(1,\)"),
        (lambda: qj.RY(1j, 0), "must be real"),
        (lambda: qj.RY("pi", 0), "must be a number"),
        (lambda: qj.PauliRot(0.1, "XA", (0, 1)), "letters I, X, Y, Z"),
        (lambda: qj.PauliRot(0.1, "X", (0, 1)), "letters I, X, Y, Z"),
        (lambda: qj.GlobalPhase(np.ones(2)), "shape"),
        (lambda: qj.Diagonal(np.exp(1j * np.ones(2)), 0), "not matrix entries"),
        (lambda: qj.Diagonal(np.ones(3), (0, 1)), r"shape \(4,\)"),
        (lambda: qj.Operator(np.eye(2), (0, 1)), r"shape \(4, 4\)"),
        (lambda: qj.Operator([[1, 0], [1]], 0), "rectangular"),
        (lambda: qj.Operator(np.diag([1, 0.5]), 0, unitary=True), "not unitary"),
        (lambda: qj.Circuit(64), "can be indexed"),
        (lambda: qj.Circuit(0), "at least 1"),
        (lambda: qj.Circuit(1, [qj.X]), "Call a gate"),
        (lambda: qj.ctrl(qj.X(0), 0), "both a control"),
        (lambda: qj.ctrl(qj.X(0), 1, [2]), "bits 0 and 1"),
        (lambda: qj.ctrl(qj.X(0), (1, 2), [1]), "one a control wire"),
        (lambda: qj.Circuit(1) + qj.Circuit(2), "equal width"),
        (lambda: qj.Circuit(2).on((0, 1, 2)), "acts on 2 wires"),
        (lambda: qj.ring(4, step=4), "with itself"),
    ],
)
def test_bad_input_is_refused_when_built(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
