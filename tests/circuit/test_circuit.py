import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from tests import oracle
from tests.oracle import Spec, close


def test_topologies():
    assert qj.chain([4, 2, 7]) == [(4, 2), (2, 7)]
    assert qj.chain(1) == qj.ring(1) == []
    assert qj.ring(2) == [(0, 1)]
    assert qj.ring([5, 6, 7], step=-1) == [(5, 7), (6, 5), (7, 6)]
    assert qj.ring(6, step=3) == [(0, 3), (1, 4), (2, 5)]
    assert qj.grid(2, 3) == [(0, 1), (1, 2), (3, 4), (4, 5), (0, 3), (1, 4), (2, 5)]


@pytest.mark.parametrize("times", [0, 1, 2, 7])
def test_counts_and_depth_of_a_repeat_are_those_of_its_loop(times):
    def layer():
        return [qj.H(3), qj.CNOT(qj.chain(3)), qj.GlobalPhase(0.1)]

    rolled = qj.Circuit(4, [qj.X(1), qj.repeat(layer, times=times)])
    flat = qj.Circuit(4, [qj.X(1), [layer() for _ in range(times)]])
    assert rolled.num_gates == flat.num_gates == 1 + 4 * times
    assert rolled.depth == flat.depth == 1 + 2 * times


def test_on_places_a_circuit(rng):
    a = rng.normal(size=1)
    block = qj.Circuit(2, [qj.H(0), qj.ctrl(qj.RY(a[0], 1), 0)])
    specs = [s for p in [(2, 0), (1, 2)] for s in (Spec("H", p[:1]), Spec("CRY", p, (0,)))]
    close(qj.state(qj.Circuit(3, block.on([(2, 0), (1, 2)]))), oracle.run(specs, 3, a))


def test_nested_repeats_under_adjoint_and_ctrl(rng):
    outer, inner, shared = 9, 2, 9 * 2 * 2
    angles, target = rng.normal(size=shared + 1 + outer), oracle.random_state(rng, 3)

    def loss(angles):
        def block(params):
            def layer(w):
                return [qj.RY(w, (0, 1)), qj.CRX(angles[shared], (0, 1)), qj.RZ(params["z"], 0)]

            return [qj.repeat(layer, params["y"]), qj.GlobalPhase(params["z"])]

        stacked = {"y": angles[:shared].reshape(outer, inner, 2), "z": angles[shared + 1 :]}
        gates = qj.ctrl(qj.adjoint(qj.repeat(block, stacked)), 2, [0])
        return jnp.vdot(target, qj.state(qj.Circuit(3, [qj.H(2), gates]))).real

    specs = []
    for i in range(outer):
        z = (shared + 1 + i,)
        for j in range(inner):
            specs += [Spec("RY", (q,), ((i * inner + j) * 2 + q,)) for q in (0, 1)]
            specs += [Spec("CRX", (0, 1), (shared,)), Spec("RZ", (0,), z)]
        specs.append(Spec("GlobalPhase", (), z))
    specs = [Spec("H", (2,))] + [
        spec._replace(inverse=True, controls=(2,), values=(0,)) for spec in reversed(specs)
    ]
    oracle.check_gradient(loss, lambda a: np.vdot(target, oracle.run(specs, 3, a)).real, angles)


def test_repeat_runs_its_python_once_and_stacks_only_what_varies():
    calls, phases = [], jnp.arange(16.0)

    def layer(w):
        calls.append(w)
        return [qj.RX(w, 0), qj.Diagonal(2 * phases, range(4))]

    leaves = jax.tree.leaves(qj.repeat(layer, jnp.ones(50)))
    assert len(calls) == 1
    assert [leaf.shape for leaf in leaves] == [(50,), (16,)]


def test_a_long_repeat_with_no_angle():
    def loss(t):
        shifts = qj.repeat(lambda: qj.CNOT(qj.ring(8)), times=9)
        return qj.expval(qj.Circuit(8, [qj.RY(t[0], 0), shifts]), qj.Z(range(8))).sum()

    def reference(t):
        state = oracle.run(
            [Spec("RY", (0,), (0,))] + [Spec("CNOT", p) for p in qj.ring(8)] * 9, 8, t
        )
        return np.vdot(state, oracle.dense([(1, "Z", (q,)) for q in range(8)], 8) @ state).real

    oracle.check_gradient(loss, reference, np.array([0.4]))


def test_repeat_of_nothing_is_the_identity():
    empty = [qj.repeat(lambda w: qj.RX(w, 0), jnp.ones(0)), qj.repeat(list, times=3)]
    close(qj.state(qj.Circuit(1, empty)), [1, 0])


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((np.ones(2), np.ones(3)), {}, "equal length"),
        ((np.ones(2),), {"times": 3}, "equal length"),
        ((1.0,), {}, "leading axis"),
        ((), {}, "stacked arrays or times"),
        ((), {"times": -1}, "negative"),
    ],
)
def test_bad_repeats(arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        qj.repeat(lambda *_: [], *arguments, **keywords)


def test_a_circuit_is_a_pytree_that_trains_and_maps():
    def make(t):
        return qj.Circuit(2, qj.RY(t, range(2)))

    gradient = jax.grad(lambda circuit: qj.expval(circuit, qj.Z(0)))(make(jnp.array([0.3, 0.5])))
    close(*jax.tree.leaves(gradient), [-np.sin(0.3), 0])

    batched = jax.vmap(make)(jnp.array([0.3, 0.5]))  # its leaf now looks like one angle a gate
    close(jax.vmap(lambda c: qj.expval(c, qj.Z(1)))(batched), np.cos([0.3, 0.5]))
    with pytest.raises(ValueError, match="vmap"):
        qj.state(batched)
