"""Seeded random circuits against the oracle, along every path that the planner can take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax._backends.fused.planner.bundling import Strategy
from tests import oracle
from tests.oracle import Spec, close

EVERY_KIND = frozenset({"rotation", "pair", "diagonal", "permutation"})


def check(specs, n, rng, batch=0, from_state=False, measured=None):
    """Angle 3 is per-sample if there is a batch. Each row has its own weight in the loss."""
    angles, target = rng.normal(size=4), oracle.random_state(rng, n)
    initial = oracle.random_state(rng, n) if from_state else None
    xs, row_weights = rng.normal(size=max(batch, 1)), np.zeros(max(batch, 1))
    row_weights[:2] = [0.7, -1.2][: len(xs)]

    def one(a, x):
        circuit = oracle.build(specs, n, [a[0], a[1], a[2], a[3] * x])
        if measured:
            return qj.expval(circuit, qj.PauliSum(measured), initial=initial)
        return jnp.vdot(target, qj.state(circuit, initial)).real

    def loss(a):
        return jax.vmap(one, (None, 0))(a, xs) @ row_weights if batch else 0.7 * one(a, xs[0])

    def reference(a):
        states = [oracle.run(specs, n, a * [1, 1, 1, x], initial) for x in xs[:2]]
        lefts = [oracle.dense(measured, n) @ s if measured else target for s in states]
        return sum(w * np.vdot(l, s).real for w, l, s in zip(row_weights, lefts, states))

    oracle.check_gradient(loss, reference, angles)


@pytest.mark.parametrize(
    ("n", "count", "batch", "from_state"),
    [(1, 40, 0, False), (2, 20, 3, True), (6, 30, 70, False), (9, 25, 0, True), (7, 120, 2, False)],
)
def test_any_gates(n, count, batch, from_state):
    rng = np.random.default_rng(n)
    check(oracle.random_specs(rng, n, count, 4), n, rng, batch, from_state)


@pytest.mark.parametrize(
    "strategy",
    [Strategy(3, frozenset()), Strategy(5, EVERY_KIND), Strategy(4, frozenset({"rotation"}), True)],
)
def test_every_strategy(strategy, monkeypatch):
    monkeypatch.setattr(planner, "_strategies", lambda *_: [strategy])
    rng = np.random.default_rng(strategy.width)
    check(oracle.random_specs(rng, 7, 40, 4), 7, rng)


@pytest.mark.parametrize(
    ("n", "count", "names"),
    [
        (6, 250, ["CRY", "CNOT", "Rot", "H"]),
        (9, 60, ["DoubleExcitation"] * 9 + ["SingleExcitation"]),
        (8, 80, ["Toffoli", "CSWAP", "X", "DCX", "MultiControlledX"] * 4 + ["RY"]),
        (16, 45, ["RY", "CRX", "CNOT", "IsingZZ"]),
    ],
)
def test_families(n, count, names):
    rng = np.random.default_rng(count)
    check(oracle.random_specs(rng, n, count, 4, names, modifiers=False), n, rng, from_state=True)


@pytest.mark.parametrize("seed", range(4))
def test_light_cones(seed):
    rng = np.random.default_rng(seed)
    names = ["RY", "RZ", "RX", "CZ", "CNOT", "IsingXX", "CRZ", "H", "GlobalPhase"]
    specs = [Spec("RY", (q,), (q % 4,)) for q in range(7)] + oracle.random_specs(
        rng, 7, 16, 4, names
    )
    check(specs, 7, rng, from_state=seed == 3, measured=[(1.0, "ZXZY"[seed], (seed,))])


@pytest.mark.parametrize(("times", "batch"), [(2, 0), (10, 3), (131, 0)])
def test_a_repeat_whose_light_cone_widens(times, batch, rng):
    n = 5

    def one(w, x):
        def layer(row):
            return [qj.RX(x, 0), qj.RY(row, range(n)), qj.CNOT(qj.chain(n)[::-1])]

        return qj.expval(qj.Circuit(n, qj.repeat(layer, w.reshape(times, n))), qj.Z(1))

    specs = []
    for index in range(times):
        specs += [Spec("RX", (0,), (-1,)), *(Spec("RY", (q,), (index * n + q,)) for q in range(n))]
        specs += [Spec("CNOT", pair) for pair in qj.chain(n)[::-1]]
    xs = rng.normal(size=max(batch, 1))

    def reference(w):
        states = (oracle.run(specs, n, [*w, x]) for x in xs)
        return sum(np.vdot(s, oracle.dense([(1, "Z", (1,))], n) @ s).real for s in states)

    def loss(w):
        return jax.vmap(one, (None, 0))(w, xs).sum() if batch else one(w, xs[0])

    oracle.check_gradient(loss, reference, rng.normal(size=times * n))


@pytest.mark.parametrize(("count", "looped"), [(2, False), (40, False), (12, True)])
def test_matrices_that_are_not_unitary(count, looped, rng):
    wires = [(2, 0)] * count if looped else [tuple(rng.permutation(3)[:2]) for _ in range(count)]
    x, xs = rng.normal(size=(count, 2, 4, 4)) / 8, rng.normal(size=2)

    def layer(w, on, scale):
        matrix = np.eye(4) + scale * (w[0] + 1j * w[1])
        return [qj.H(1), qj.adjoint(qj.Operator(matrix, on))]

    def one(x, scale):
        if looped:
            gates = qj.repeat(lambda w: layer(w, wires[0], scale), x)
        else:
            gates = [layer(w, on, scale) for w, on in zip(x, wires)]
        return qj.expval(qj.Circuit(3, gates), qj.Z(1))

    def reference(x):
        total = 0
        for scale in xs:
            matrices = np.eye(4) + scale * (x[:, 0] + 1j * x[:, 1])
            pairs = (
                (Spec("H", (1,)), Spec("Operator", on, (), m, True))
                for m, on in zip(matrices, wires)
            )
            state = oracle.run(sum(pairs, ()), 3, [])
            total += np.vdot(state, oracle.dense([(1, "Z", (1,))], 3) @ state).real
        return total

    oracle.check_gradient(lambda x: jax.vmap(one, (None, 0))(x, xs).sum(), reference, x)


def test_a_matrix_that_was_unitary_when_built_can_be_trained_away_from_it():
    circuit = qj.Circuit(1, [qj.RY(jnp.array(0.6), 0), qj.Operator(jnp.eye(2), 0)])
    trained = jax.tree.unflatten(jax.tree.structure(circuit), [0.6, jnp.diag(jnp.array([1.0, 0]))])
    by_angle, by_matrix = jax.tree.leaves(jax.grad(lambda c: qj.expval(c, qj.I(0)))(trained))
    close(by_angle, -np.sin(0.6) / 2)
    frozen = trained.gates[1]
    close(
        jax.grad(lambda t: qj.expval(qj.Circuit(1, [qj.RY(t, 0), frozen]), qj.I(0)))(0.6), by_angle
    )
    close(by_matrix, [[2 * np.cos(0.3) ** 2, np.sin(0.6)], [0, 0]])
