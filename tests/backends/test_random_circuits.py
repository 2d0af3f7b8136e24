"""Seeded random circuits against the oracle, along every path that the planner can take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import block_diag

import qjax as qj
from qjax._backends.fused.planner import search, segments
from qjax._backends.fused.planner.bundling import Strategy
from qjax._backends.fused.steps import STEP_KINDS
from qjax._backends.fused.steps.rotation import RotationStep
from tests import oracle
from tests.oracle import Spec, close


def in_a_table(*kinds):
    return {f"{kind} in a table" for kind in kinds}


def force(strategy, monkeypatch):
    def only_strategy(ops, wires, conditions, score):
        return min([strategy], key=score)

    monkeypatch.setattr(search, "best_strategy", only_strategy)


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
    ("n", "count", "batch", "from_state", "expected"),
    [
        (1, 40, 0, False, {"window"}),
        (2, 20, 3, True, {"window", "diagonal"}),
        (6, 30, 70, False, {"matrix", "pair", "permutation", "phases"}),
        (9, 25, 0, True, {"diagonal", "pair", "permutation", "window"}),
        (
            7,
            120,
            2,
            False,
            in_a_table("matrix", "phases", "rotation", "window") | {"table in chunks"},
        ),
    ],
)
def test_any_gates(n, count, batch, from_state, expected, reached):
    rng = np.random.default_rng(n)
    check(oracle.random_specs(rng, n, count, 4), n, rng, batch, from_state)
    assert reached >= expected


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (
            Strategy(3, frozenset()),
            in_a_table("diagonal", "pair", "permutation") | {"uniform table"},
        ),
        (Strategy(5, frozenset(STEP_KINDS)), {"pair", "window"}),
        (
            Strategy(4, frozenset({RotationStep}), diagonalises=True),
            {"diagonal", "permutation", "window"},
        ),
    ],
)
def test_every_strategy(strategy, expected, reached, monkeypatch):
    force(strategy, monkeypatch)
    monkeypatch.setattr(segments, "_LONGEST_UNROLLED", 1.5)
    rng = np.random.default_rng(strategy.width)
    check(oracle.random_specs(rng, 7, 40, 4), 7, rng)
    assert reached >= expected


ENTANGLERS = ["RY", "CRX", "CNOT", "IsingZZ"]
EXCITATIONS = ["DoubleExcitation"] * 9 + ["SingleExcitation"]
FLIPS = ["Toffoli", "CSWAP", "X", "DCX", "MultiControlledX"] * 4 + ["RY"]


@pytest.mark.parametrize(
    ("n", "count", "names", "expected"),
    [
        (6, 250, ["CRY", "CNOT", "Rot", "H"], {"window"}),
        (9, 60, EXCITATIONS, in_a_table("pair", "rotation")),
        (8, 80, FLIPS, {"permutation"}),
        (16, 45, ENTANGLERS, {"window"}),
    ],
)
def test_families(n, count, names, expected, reached):
    rng = np.random.default_rng(count)
    check(oracle.random_specs(rng, n, count, 4, names, modifiers=False), n, rng, from_state=True)
    assert reached >= expected


@pytest.mark.usefixtures("as_on_cuda")
@pytest.mark.parametrize(
    ("n", "count", "batch", "names", "expected"),
    [
        (7, 40, 3, list(oracle.SIGNATURES), {"diagonal", "permutation", "phases", "rotation"}),
        (14, 300, 0, ENTANGLERS, in_a_table("window") | {"table in chunks", "uniform table"}),
    ],
)
def test_plans_for_cuda(n, count, batch, names, expected, reached):
    rng = np.random.default_rng(n)
    check(oracle.random_specs(rng, n, count, 4, names, modifiers=False), n, rng, batch)
    assert reached >= expected | {"cuda"}


@pytest.mark.usefixtures("as_on_cuda")
def test_a_table_of_pairs_for_cuda(rng, reached, monkeypatch):
    force(Strategy(3, frozenset()), monkeypatch)
    specs = oracle.random_specs(rng, 9, 60, 4, EXCITATIONS, modifiers=False)
    check(specs, 9, rng, from_state=True)
    assert reached >= in_a_table("pair", "rotation") | {"cuda"}


def test_a_table_of_register_steps(rng, reached):
    n, count = 5, 30
    wires = [tuple(map(int, rng.permutation(n))) for _ in range(count)]
    blocks = np.linalg.qr(rng.normal(size=(2, 2, 2)))[0]

    def gates(tables):
        for table, on in zip(tables, wires):
            yield qj.MuxRY(table[:4], on[:2], on[2])
            yield qj.Diagonal(table, on[1:])
            yield qj.Circulant(blocks, on[:2])

    def reference(tables):
        state = start
        for table, on in zip(tables, wires):
            state = oracle.apply(block_diag(*map(_ry, table[:4])), on[:3], state)
            state = oracle.apply(np.diag(np.exp(1j * table)), on[1:], state)
            state = oracle.apply(np.asarray(qj.circulant_matrix(blocks)), on[:2], state)
        return np.vdot(target, state).real

    start, target = oracle.random_state(rng, n, (2,))
    oracle.check_gradient(
        lambda tables: jnp.vdot(target, qj.state(qj.Circuit(n, gates(tables)), start)).real,
        reference,
        rng.normal(size=(count, 16)),
    )
    assert reached >= in_a_table("multiplexer", "phases", "circulant")


def test_a_table_inside_a_loop(rng, reached):
    n, times = 6, 12
    wires = [tuple(map(int, rng.permutation(n)[:4])) for _ in range(45)]
    specs = [Spec("DoubleExcitation", on, (index,)) for index, on in enumerate(wires)]
    start, target = oracle.random_state(rng, n, (2,))

    def loss(angles):
        loop = qj.repeat(lambda row: qj.DoubleExcitation(row, wires), angles)
        return jnp.vdot(target, qj.state(qj.Circuit(n, loop), start)).real

    def reference(angles):
        state = start
        for row in angles:
            state = oracle.run(specs, n, row, state)
        return np.vdot(target, state).real

    oracle.check_gradient(loss, reference, rng.normal(size=(times, len(wires))))
    assert reached >= {"loop pass by pass", "table of one case in a loop"}


def _ry(angle):
    return Spec("RY", (0,), (0,)).matrix([angle])


@pytest.mark.parametrize("seed", range(4))
def test_light_cones(seed):
    rng = np.random.default_rng(seed)
    names = ["RY", "RZ", "RX", "CZ", "CNOT", "IsingXX", "CRZ", "H", "GlobalPhase"]
    specs = [Spec("RY", (q,), (q % 4,)) for q in range(7)] + oracle.random_specs(
        rng, 7, 16, 4, names
    )
    terms = [(1.0, "ZXZY"[seed], (seed,))]
    check(specs, 7, rng, from_state=seed == 3, measured=terms)
    plan = qj.plan(oracle.build(specs, 7, np.ones(4)), observable=qj.PauliSum(terms))
    assert 0 < sum(step.gates for step in plan.steps) < len(specs)


@pytest.mark.parametrize(
    ("times", "batch", "expected"),
    [(2, 0, {"window"}), (10, 3, {"loop in chunks", "diagonal"}), (131, 0, {"loop's remainder"})],
)
def test_a_repeat_whose_light_cone_widens(times, batch, expected, rng, reached):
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
    assert reached >= expected


@pytest.mark.parametrize(
    ("count", "looped", "expected"),
    [
        (2, False, {"matrix"}),
        (40, False, in_a_table("matrix")),
        (12, True, {"matrix", "loop in chunks"}),
    ],
)
def test_matrices_that_are_not_unitary(count, looped, expected, rng, reached):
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
    assert reached >= expected | {"kept states"}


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
