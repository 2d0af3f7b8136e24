"""The fused back end's short cuts for circuits with structure, each forced, against the oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax._backends.fused import assemble
from qjax._backends.fused.planner import search, segments
from qjax._backends.fused.planner.bundling import Strategy
from qjax._backends.fused.planner.cost import Cost
from qjax._backends.fused.steps import pair, rotation, transpose
from qjax._backends.fused.steps.sequence import SequenceStep
from qjax._program import symmetry
from tests import oracle
from tests.backends.test_random_circuits import check
from tests.oracle import Spec, close

REAL_GATES = ("RY", "CRY", "Z", "CZ", "CNOT", "SWAP", "SingleExcitation", "DoubleExcitation")
WORDS = [(0.7, "ZX", (0, 2)), (-0.4, "YY", (1, 3)), (0.9, "YZ", (2, 1)), (0.3, "X", (3,))]


@pytest.fixture
def paths(monkeypatch, reached):
    """`reached`, and the variants of each step that the test builds."""
    build_stage = assemble._Assembler._stage

    def recording(self, placed, in_table):
        stage, reads = build_stage(self, placed, in_table)
        group, steps = placed.group, stage.steps
        is_window = group.kind.name == "window"
        found = {
            "real state": self._conditions.is_real,
            "real window": is_window and group.is_real,
            "complex window": is_window and not group.is_real,
            "tapered": rebuilds_a_wire(group),
            "transpose": any(isinstance(step, transpose.TransposeStep) for step in steps),
            "two factors": any(getattr(step, "factors", None) for step in steps),
            "pairs in rows": group.kind is pair.PairStep and steps[-1].row > 1,
        }
        reached.update(name for name, is_found in found.items() if is_found)
        return stage, reads

    monkeypatch.setattr(assemble._Assembler, "_stage", recording)
    monkeypatch.setattr(search, "MOST_REALS", 0)
    return reached


def rebuilds_a_wire(group):
    return any(op.action is symmetry._CNOT for op in group.ops)


def force_windows(monkeypatch, are_real=lambda ops: True):
    def only_strategy(ops, wires, conditions, score):
        return min([Strategy(3, frozenset(), is_real=are_real(ops))], key=score)

    monkeypatch.setattr(search, "best_strategy", only_strategy)


def force_sequences(monkeypatch):
    monkeypatch.setattr(search, "MOST_REALS", 1 << 10)
    monkeypatch.setattr(SequenceStep, "run_time", classmethod(lambda *_: -1e3))


def force_tapering(monkeypatch):
    cost_of = search.cost_of

    def biased(planned, conditions):
        cost = cost_of(planned, conditions)
        is_tapered = any(rebuilds_a_wire(step.group) for each in planned for step in each.steps)
        return Cost(*(1e-6 * part for part in cost)) if is_tapered else cost

    monkeypatch.setattr(search, "SMALL_STATE", 0)
    monkeypatch.setattr(search, "cost_of", biased)


def on_each(name, n, slots=()):
    return [Spec(name, (wire,), slots) for wire in range(n)]


def test_real_state_in_a_table(monkeypatch, paths, rng):
    monkeypatch.setattr(segments, "_LONGEST_UNROLLED", 0)
    force_windows(monkeypatch)
    specs = on_each("H", 5) + oracle.random_specs(rng, 5, 16, 4, REAL_GATES)
    check(specs, 5, rng, batch=2, measured=WORDS)
    assert paths >= {"real state", "diagonal in a table", "rotation in a table"}


def test_readouts_of_a_real_state(paths):
    specs = [Spec("RY", (0,), (0,)), Spec("CH", (0, 2)), Spec("CRY", (2, 1), (1,))]
    angles, matrix = np.array([0.8, 1.9]), oracle.dense(WORDS, 4)

    def read(angles):
        circuit, words = oracle.build(specs, 4, angles), qj.PauliSum(WORDS)
        # These see only an imaginary word, and no wire at all.
        lone = qj.expval(circuit, qj.Y(0)), qj.expval(circuit, qj.I(0))
        return qj.state(circuit), qj.variance(circuit, words), jnp.stack(lone)

    state, variance, lone = jax.jit(read)(angles)
    expected = oracle.run(specs, 4, angles)
    image = matrix @ expected
    close(state, expected)
    close(variance, np.vdot(image, image).real - np.vdot(expected, image).real ** 2)
    close(lone, [0, 1])
    assert "real state" in paths


def test_real_windows_on_a_complex_state(monkeypatch, paths, rng):
    force_windows(monkeypatch)
    names = ("RX", "RY", "CRX", "IsingXY", "IsingYY", "T", "H", "CNOT")
    check(oracle.random_specs(rng, 4, 14, 4, names), 4, rng, batch=2, from_state=True)
    assert "real window" in paths


@pytest.mark.parametrize("names", [("RY", "H", "Z"), ("RX", "SX", "U2")])
def test_product_of_per_sample_gates(names, paths, rng):
    first = oracle.random_specs(rng, 3, 5, 3, names, modifiers=False)
    check([*first, *on_each("RY", 3, (3,)), Spec("CNOT", (2, 0))], 4, rng, batch=3)
    assert "product" in paths


@pytest.mark.parametrize(
    ("names", "batch"), [(REAL_GATES, 0), (("Rot", "ISWAP", "CH", "GlobalPhase", "CRX", "T"), 2)]
)
def test_sequence(names, batch, monkeypatch, paths, rng):
    force_sequences(monkeypatch)
    # With an odd number at first, the other gates run between a pair of Hadamards.
    specs = on_each("H", 3) + oracle.random_specs(rng, 4, 20, 4, names) + on_each("H", 2)
    check(specs, 4, rng, batch)
    assert "sequence" in paths


@pytest.mark.single
def test_hadamards_in_a_sequence_keep_the_norm(monkeypatch, paths, rng):
    force_sequences(monkeypatch)
    gates = [[qj.H([0, 1]), qj.CNOT((0, 1)), qj.RY(t, 0)] for t in rng.normal(size=1000)]
    close(np.linalg.norm(qj.state(qj.Circuit(2, gates))), 1, 1e-5)
    assert "sequence" in paths


def test_tapering_by_x_between_windows_of_two_kinds(monkeypatch, paths, rng):
    force_tapering(monkeypatch)
    force_windows(monkeypatch, are_real=lambda ops: ops[-1].action is symmetry._CNOT)
    layer = oracle.random_specs(rng, 4, 5, 4, ("IsingZZ", "IsingXY"), modifiers=False)
    check(on_each("H", 4) + layer + on_each("RX", 4, (0,)), 5, rng)
    assert paths >= {"tapered", "real window", "complex window"}


def test_tapering_by_z_in_a_loop(monkeypatch, paths, rng):
    force_tapering(monkeypatch)
    monkeypatch.setattr(search, "_MOST_UNROLLED", 0)
    specs = [
        Spec("IsingXX", (0, 3), (0,)),
        Spec("IsingYY", (2, 3), (1,), controls=(0,), values=(1,)),
        Spec("SingleExcitation", (1, 2), (0,)),
        *on_each("RZ", 4, (1,)),
    ]

    def loss(angles):
        layers = qj.repeat(lambda row: [spec.gate(row) for spec in specs], angles)
        return qj.expval(qj.Circuit(4, layers), qj.PauliSum(WORDS))

    def reference(angles):
        state = None
        for row in angles:
            state = oracle.run(specs, 4, row, state)
        return np.vdot(state, oracle.dense(WORDS, 4) @ state).real

    oracle.check_gradient(loss, reference, rng.normal(size=(3, 2)))
    assert paths >= {"tapered", "loop in chunks"}


@pytest.mark.parametrize(
    "specs", [[], [Spec("IsingXX", (0, 1), (0,)), Spec("IsingXY", (0, 1), (1,))]]
)
def test_circuits_too_small_to_taper(specs, monkeypatch, paths):
    """On two wires of even parity, the words of IsingXY would cancel each other."""
    force_tapering(monkeypatch)
    close(qj.state(oracle.build(specs, 2, [0.4, 1.1])), oracle.run(specs, 2, [0.4, 1.1]))
    assert "tapered" not in paths


def test_steps_for_large_states(monkeypatch, paths, rng):
    for module in pair, rotation, transpose:
        monkeypatch.setattr(module, "SMALL_STATE", 256)
    force_windows(monkeypatch)
    chain = [Spec("IsingZZ", (wire, wire + 1), (wire % 4,)) for wire in range(10)]
    specs = [Spec("DoubleExcitation", (0, 2, 1, 3), (0,)), *chain, Spec("CPhase", (1, 9), (2,))]
    check(specs + on_each("RY", 11, (1,)), 11, rng, from_state=True)
    assert paths >= {"two factors", "pairs in rows", "transpose"}
