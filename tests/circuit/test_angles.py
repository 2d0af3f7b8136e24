import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from tests import oracle
from tests.oracle import Spec, close

ROWS = np.array([[1.0, 2], [3, 4], [5, 6]])


def angles_of(*gates):
    return qj.Circuit(3, gates).angles


def test_the_order_is_that_of_time():
    close(angles_of(qj.Rot([1, 4], 2.0, np.array([3, 6]), (0, 1))), [1, 2, 3, 4, 2, 6])
    close(angles_of(qj.adjoint(qj.U2([1, 3], [2, 4], (0, 1)))), [3, 4, 1, 2])
    close(angles_of(qj.RX([7.0], 0), qj.GlobalPhase(8), qj.PauliRot(9, "XY", (0, 1))), [7, 8, 9])
    loop = qj.repeat(lambda row: [qj.RY(row, (0, 1)), qj.RZ(0.5, 2)], ROWS)
    close(angles_of(loop), [1, 2, 0.5, 3, 4, 0.5, 5, 6, 0.5])
    close(angles_of(qj.adjoint(loop)), [0.5, 6, 5, 0.5, 4, 3, 0.5, 2, 1])
    nested = qj.repeat(lambda row: qj.repeat(lambda t: qj.RX([t, row[0]], (0, 1)), row), ROWS)
    close(angles_of(nested), [1, 1, 2, 1, 3, 3, 4, 3, 5, 5, 6, 5])


def test_arrays_and_gates_that_never_run_are_left_out():
    arrays = [qj.Operator(np.eye(2), 0), qj.Diagonal([1, 2], [1]), qj.MuxRY([1, 2], [0], 1)]
    never = [qj.RX(1.0, []), qj.repeat(lambda: qj.RX(1.0, 0), times=0)]
    circuit = qj.Circuit(3, [qj.H(0), arrays, never])
    assert circuit.angles.shape == (0,)
    close(qj.state(circuit.with_angles([])), qj.state(circuit))


def test_the_vector_has_the_precision_of_the_angles():
    assert angles_of(qj.RX(1, 0), qj.RY(0.5, 0)).dtype == np.float64
    single = qj.Circuit(1, [qj.RX(np.float32(1), 0), qj.RY(0.5, 0)])
    assert qj.state(single.with_angles(single.angles)).dtype == np.complex64


def looped():
    """A circuit of layers, nested loops and adjoints, and its gates in time order."""
    inner = qj.repeat(lambda: qj.CRX(0.0, [(0, 1), (1, 2)]), times=2)
    body = [qj.U2(0.0, 0.0, (0, 2)), qj.adjoint(inner), qj.H(1)]
    names = [("U2", (0,), False), ("U2", (2,), False)]
    names += [("CRX", (1, 2), True), ("CRX", (0, 1), True)] * 2 + [("H", (1,), False)]
    specs, used = [], 0
    for name, wires, inverse in names * 3:
        count = oracle.SIGNATURES[name][1]
        specs.append(Spec(name, wires, tuple(range(used, used + count)), inverse=inverse))
        used += count
    return qj.Circuit(3, qj.repeat(lambda: body, times=3)), specs


def test_values_and_gradients(rng):
    (circuit, specs), target = looped(), oracle.random_state(rng, 3)
    angles = rng.normal(size=circuit.angles.shape)
    close(qj.state(circuit.with_angles(angles)), oracle.run(specs, 3, angles))
    oracle.check_gradient(
        lambda v: jnp.vdot(target, qj.state(circuit.with_angles(v))).real,
        lambda v: np.vdot(target, oracle.run(specs, 3, v)).real,
        angles,
    )


def test_angles_come_back_as_they_went_in(rng):
    circuit, _ = looped()
    angles = rng.normal(size=(2, len(circuit.angles)))
    close(circuit.with_angles(angles[0]).angles, angles[0])
    close(jax.vmap(lambda v: circuit.with_angles(v).angles)(angles), angles)
    close(
        jax.jit(lambda v: qj.adjoint(qj.adjoint(circuit.with_angles(v))).angles)(angles[0]),
        angles[0],
    )
    close(qj.Circuit(3, qj.repeat(circuit.with_angles, angles)).angles, angles.ravel())


def test_a_circuit_of_views_composes_like_any_other(rng):
    circuit, _ = looped()
    angles = rng.normal(size=(2, len(circuit.angles)))

    def composed(first, second):
        layer = list(qj.Circuit(2, qj.RY(0.0, (0, 1))).with_angles(first[:2]).gates[0])
        both = qj.repeat(circuit.with_angles, jnp.stack([first, second]))
        moved = qj.adjoint(circuit.with_angles(second)).on((3, 0, 1))
        return qj.Circuit(4, [layer[::-1], qj.H(3), qj.ctrl(both, 3), moved])

    ordinary = [circuit.with_angles(each) for each in angles]
    gates = [qj.RY(angles[0, :2], (0, 1)), qj.H(3), qj.ctrl(ordinary, 3)]
    expected = qj.state(qj.Circuit(4, [gates, qj.adjoint(ordinary[1]).on((3, 0, 1))]))
    close(jax.jit(lambda v: qj.state(composed(*v)))(angles), expected)
    close(qj.state(jax.jit(composed)(*angles)), expected)


def test_one_that_has_left_jit_is_drawn_and_exported():
    circuit, angles = qj.Circuit(2, [qj.RX(0.0, (0, 1)), qj.CRZ(0.0, (1, 0))]), ROWS[:, 0]
    of_views, ordinary = jax.jit(circuit.with_angles)(angles), circuit.with_angles(angles)
    assert qj.draw(of_views) == qj.draw(ordinary) != qj.draw(circuit)
    assert qj.to_qasm(of_views) == qj.to_qasm(ordinary)


def test_the_vector_is_one_leaf():
    circuit, vectors = qj.Circuit(2, [qj.RY(0.0, 0), qj.CRX(0.0, (0, 1))]), ROWS[:2]
    batch = jax.vmap(circuit.with_angles)(vectors)
    (leaf,) = jax.tree.leaves(batch)
    close(leaf, vectors)
    gradient = jax.grad(lambda c: qj.expval(c, qj.Z(0)))(circuit.with_angles(vectors[0]))
    close(gradient.angles, [-np.sin(1), 0])
    with pytest.raises(ValueError, match="vmap"):
        qj.state(batch)


def test_one_whose_vector_is_only_a_shape():
    circuit = qj.Circuit(2, [qj.RY(0.0, 0), qj.CRX(0.0, (0, 1))])
    shape = jax.eval_shape(circuit.with_angles, np.ones(2))
    assert (repr(shape), shape.depth) == (repr(circuit), 2)
    assert [gate.name for gate in shape.gates] == ["RY", "CRX"]


def test_a_template_keeps_its_table_though_that_was_once_its_vector():
    table = jnp.array([0.0, 1.0])
    circuit = qj.Circuit(1, [qj.RY(0.0, 0), qj.RZ(0.0, 0), qj.Diagonal(table, [0])])
    for vector, phase in (table, 2.0), (jnp.array([0.0, 0.5]), 1.5):
        found = qj.state(circuit.with_angles(vector), np.ones(2))
        close(np.angle(found[1] / found[0]), phase)


def test_parameter_shift_and_the_metric():
    circuit, angles = qj.Circuit(2, qj.RY(0.0, (0, 1))), np.array([0.4, 1.1])

    def estimate(v):
        return qj.expval(circuit.with_angles(v), qj.Z(1), key=jax.random.key(0), shots=100_000)

    close(jax.grad(estimate)(angles), [0, -np.sin(1.1)], 0.02)
    close(qj.metric_tensor(circuit.with_angles, angles), np.eye(2) / 4)


def test_no_operation_is_traced_for_an_angle():
    circuit = qj.Circuit(2, [[qj.RY(0.1, 0), qj.CRX(0.2, (0, 1))] for _ in range(100)])
    traced = jax.make_jaxpr(lambda v: qj.expval(circuit.with_angles(v), qj.Z(1)))(circuit.angles)
    assert len(traced.eqns) <= 2
    call = traced.eqns[-1]
    assert [argument.aval.shape for argument in call.invars] == [(200,), (1,)]


def test_bad_vectors():
    circuit = qj.Circuit(2, qj.RX(0.0, (0, 1)))
    with pytest.raises(ValueError, match=r"shape \(2,\).*has shape \(3,\).*circuit\.angles"):
        circuit.with_angles(np.ones(3))
    with pytest.raises(ValueError, match="vmap"):
        circuit.with_angles(np.ones((4, 2)))
    with pytest.raises(TypeError, match="must be real"):
        circuit.with_angles([1j, 0])
    with pytest.raises(ValueError, match="vmap"):
        _ = jax.vmap(circuit.with_angles)(np.ones((4, 2))).angles
