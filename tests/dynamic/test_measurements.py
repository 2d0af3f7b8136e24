"""Mid-circuit measurement, reset and classical control."""

from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax._circuit.measurements import clear_bits
from qjax._dynamic import methods
from qjax._dynamic.deferral import defer
from tests import oracle
from tests.dynamic import branches
from tests.oracle import check_gradient, close

ANGLES = 4


def teleport(t):
    gates = [qj.RY(t, 0), qj.H(1), qj.CNOT((1, 2)), qj.CNOT((0, 1)), qj.H(0)]
    corrections = [qj.cond("x", qj.X(2)), qj.cond("z", qj.Z(2))]
    return qj.Circuit(3, [gates, qj.Measure((0, 1), ("z", "x")), corrections])


def feedback(weights):
    """Each round reads wire 0 into a bit that the next round acts on."""

    def one_round(w):
        gates = [qj.cond("m", qj.RX(w[0], 1)), qj.RY(w, (0, 1)), qj.CNOT((1, 0))]
        return [gates, qj.Measure(0, "m", reset=True)]

    return qj.Circuit(2, [qj.Measure(0, "m"), qj.repeat(one_round, weights)])


def feedback_specs(rounds):
    specs = [branches.MeasureSpec(0, "m")]
    for first in range(0, 2 * rounds, 2):
        turn = oracle.Spec("RX", (1,), (first,))
        specs.append(branches.CondSpec(("m",), np.array([False, True]), [turn], []))
        specs += [oracle.Spec("RY", (wire,), (first + wire,)) for wire in (0, 1)]
        specs += [oracle.Spec("CNOT", (1, 0)), branches.MeasureSpec(0, "m", reset=True)]
    return specs


def random_case(seed, n, count, **options):
    rng, known = np.random.default_rng(seed), []
    specs = branches.random_specs(rng, n, count, ANGLES, known, **options)
    outputs = [*known[:2], *map(int, rng.permutation(n)[:2])]
    return specs, outputs, rng.normal(size=ANGLES), rng.normal(size=2 ** len(outputs))


@pytest.mark.general
def test_random_circuits_equal_an_enumeration_of_their_branches():
    tried = 0
    for seed in range(40):
        specs, outputs, angles, _ = random_case(seed, 3, 10, postselects=seed % 3 == 0)
        circuit = oracle.build(specs, 3, angles)
        # Narrow pure circuits run without compiling, which makes so many affordable.
        if defer(circuit, {}, frozenset(circuit.bits), True, reuses=True).circuit.num_wires < 6:
            close(
                qj.probs(circuit, outputs),
                branches.chances(branches.run(specs, 3, angles), outputs),
            )
            tried += 1
    assert tried > 20


@pytest.mark.parametrize(("seed", "channels"), [(47, ()), (106, ("AmplitudeDamping",))])
def test_gradients_of_random_circuits(seed, channels):
    specs, outputs, angles, scores = random_case(seed, 2, 14, channels=channels, postselects=True)
    start = oracle.random_state(np.random.default_rng(0), 2)
    rho = np.outer(start, start.conj())
    check_gradient(
        lambda w: qj.probs(oracle.build(specs, 2, w), outputs, initial=start) @ scores,
        lambda w: branches.chances(branches.run(specs, 2, w, rho), outputs) @ scores,
        angles,
    )


@pytest.mark.general
def test_teleportation_needs_no_extra_wire():
    assert teleport(0.7).bits == ("z", "x")
    assert qj.plan(teleport(0.7), observable=qj.Z(2)).method == "deferred"
    ts = jnp.array([0.7, 2.0])
    means = jax.vmap(jax.value_and_grad(lambda t: qj.expval(teleport(t), qj.Z(2))))(ts)
    close(means, [np.cos(ts), -np.sin(ts)])
    close(qj.probs(teleport(0.0), ["z", 0, 2]), [0.5, 0, 0, 0, 0, 0, 0.5, 0])
    close(qj.expval(teleport(0.7), qj.X(0)), 0)
    close(qj.bloch_vector(teleport(0.7), 2), [np.sin(0.7), 0, np.cos(0.7)])
    close(qj.purity(teleport(0.7), (0, 1)), 0.25)


def test_a_qcnn_that_pools_by_measuring_runs_as_the_controlled_one(rng):
    weights = rng.normal(size=(2, 18))
    controlled, measured = (
        qj.Circuit(20, qj.templates.qcnn(weights, range(20), measure=flag))
        for flag in (False, True)
    )
    assert len(measured.bits) == 15
    plans = [qj.plan(circuit, observable=qj.Z(8)) for circuit in (controlled, measured)]
    assert plans[0].steps == plans[1].steps
    assert "measurements: deferred" in repr(plans[1])


def test_many_rounds_of_feedback_stay_a_loop_on_a_density_matrix(rng):
    plan = qj.plan(feedback(np.ones((5000, 2))), observable=qj.Z(1))
    assert plan.method == "density matrix"
    assert plan.state_bytes <= 8 * 4**3
    assert [step.times for step in plan.steps if step.body] == [5000]
    assert qj.plan(feedback(np.ones((3, 2))), observable=qj.Z(1)).method == "extra wires"
    assert qj.plan(feedback(np.ones((10, 2))), observable=qj.Z(1)).method == "density matrix"

    template, specs = feedback(np.ones((40, 2))), feedback_specs(40)
    check_gradient(
        lambda w: qj.probs(template.with_angles(w[:, np.array([0, 0, 1])].ravel()), ["m", 1])[3],
        lambda w: branches.chances(branches.run(specs, 2, w.ravel()), ["m", 1])[3],
        rng.normal(size=(40, 2)),
    )


@pytest.mark.general
def test_postselection_renormalises_every_result():
    def circuit(t):
        gates = [qj.RY(t, 0), qj.CRY(1.0, (0, 1)), qj.Measure(0, "m", reset=True, postselect=1)]
        return qj.Circuit(2, gates)

    close(qj.state(circuit(0.3)), [np.cos(0.5), np.sin(0.5), 0, 0])
    close(qj.expval(circuit(0.3), qj.Z((0, 1))), [1, np.cos(1)])
    close(qj.variance(circuit(0.3), qj.Z(1) + 2 * qj.I(0)), np.sin(1) ** 2)
    close(qj.bloch_vector(circuit(0.3), 1), [np.sin(1), 0, np.cos(1)])
    bits = qj.sample(jax.random.key(0), circuit(0.3), 20_000, ["m", 0, 1])
    close(bits.mean(axis=0), [1, 0, np.sin(0.5) ** 2], 0.01)
    for verb in qj.state, qj.probs, lambda source: qj.expval(source, qj.Z(1)):
        with pytest.raises(ValueError, match="postselect of Measure keeps no runs"):
            verb(circuit(2 * np.pi))
    means = jax.vmap(lambda t: qj.expval(circuit(t), qj.Z(1)))(jnp.array([0.3, 2 * np.pi]))
    close(means, [np.cos(1), np.nan])
    impossible = jnp.array([2 * np.pi])
    assert np.isnan(jax.vmap(lambda t: qj.probs(circuit(t), "m"))(impossible)).all()
    bits = jax.vmap(lambda t: qj.sample(jax.random.key(0), circuit(t), 2, "m"))(impossible)
    close(bits, [[[-1], [-1]]])


@pytest.mark.general
@pytest.mark.single
def test_a_postselected_variance_survives_a_large_mean():
    circuit = qj.Circuit(2, [qj.RY((0.3, 1.3), (0, 1)), qj.Measure(0, "m", postselect=1)])
    observable = qj.Z(1) + 1000 * qj.I(0)
    close(qj.variance(circuit, observable), np.sin(1.3) ** 2, 1e-5)
    both = qj.variance(circuit, observable, initial=np.eye(4)[[0, 3]])
    close(both, np.full(2, np.sin(1.3) ** 2), 1e-5)


@pytest.mark.general
@pytest.mark.single
def test_the_rounding_of_a_deep_circuit_is_not_taken_for_a_rare_outcome():
    layer = [qj.RY((0.3, 1.1, 2.0), range(3)), qj.RZ(0.7, range(3)), qj.CNOT(qj.ring(3))]
    there = qj.repeat(lambda: layer, times=1000)
    circuit = qj.Circuit(3, [there, qj.adjoint(there), qj.Measure(0, "m", postselect=1)])
    with pytest.raises(ValueError, match="keeps no runs"):
        qj.probs(circuit)


@pytest.mark.general
def test_the_metric_of_a_postselected_state():
    def circuit(t):
        gates = [qj.RY(t, 0), qj.CRY(1.0, (0, 1)), qj.Measure(1, "m", postselect=0)]
        return qj.Circuit(2, gates)

    # Wire 0 is left at the angle θ with tan θ = cos(1/2) tan(t/2), and the metric is (dθ/dt)².
    slope = oracle.differences(lambda t: np.arctan(np.cos(0.5) * np.tan(t / 2)), 0.8)
    close(qj.metric_tensor(circuit, 0.8), [[slope**2]], 1e-8)


@pytest.mark.general
def test_an_imported_circuit_in_a_branch_clears_its_bits_only_there():
    gates = [qj.H(0), qj.X(1), qj.Measure((0, 1), ("a", "b")), qj.cond("a", clear_bits(["b"]))]
    close(qj.probs(qj.Circuit(2, gates), ["a", "b"]), [0, 0.5, 0.5, 0])


def test_the_choice_of_a_method_builds_nothing_large():
    start = np.eye(4)[0]
    assert qj.plan(feedback(np.ones((30, 2))), initial=start).method == "density matrix"
    inner = qj.repeat(lambda: [qj.RZ(0.1, 0), qj.Measure(0, "m")], times=1000)
    nested = qj.Circuit(1, [qj.H(0), qj.repeat(lambda: inner, times=1000)])
    assert qj.plan(nested, observable=qj.Z(0)).method == "density matrix"


def test_a_split_state_takes_extra_wires_however_many():
    mesh = jax.sharding.Mesh(jax.devices()[:2], "wires")
    wide = qj.Circuit(30, [qj.H(0), qj.Measure(0, "m"), qj.H(0)])
    for circuit in wide, feedback(np.ones((16, 2))):
        assert qj.plan(circuit, observable=qj.Z(0), mesh=mesh).method == "extra wires"
        assert qj.plan(circuit, observable=qj.Z(0)).method == "density matrix"


def test_shot_by_shot_samples_follow_the_exact_distribution(monkeypatch):
    monkeypatch.setattr(methods, "_SMALL_STATE", 0)
    monkeypatch.setattr(methods, "_LARGE_STATE", 0)
    specs, outputs, angles, _ = random_case(
        120, 2, 14, channels=("AmplitudeDamping",), postselects=True
    )
    bits = qj.sample(jax.random.key(0), oracle.build(specs, 2, angles), 40_000, outputs)
    found = (
        np.bincount(np.asarray(bits) @ 2 ** np.arange(len(outputs))[::-1], minlength=16) / 40_000
    )
    close(found, branches.chances(branches.run(specs, 2, angles), outputs), 0.01)


@pytest.mark.single
def test_sample_records_more_bits_than_a_state_could_hold():
    names = [f"m{index}" for index in range(48)]
    rounds = [
        [qj.RY(1.0, range(4)), qj.Measure(range(4), names[at : at + 4], reset=True)]
        for at in range(0, 48, 4)
    ]
    rounds.append(qj.repeat(lambda t: [qj.RY(t, 0), qj.Measure(0, "m0")], np.ones(0)))
    circuit, start = qj.Circuit(4, rounds), np.eye(16)[0]
    bits = qj.sample(jax.random.key(0), circuit, 20_000, names, initial=start)
    close(bits.mean(axis=0), np.full(48, np.sin(0.5) ** 2), 0.015)
    close(np.corrcoef(bits.T), np.eye(48), 0.04)


def test_trajectories_and_shots_of_a_dynamic_circuit(rng):
    weights, key = rng.normal(size=(3, 2)), jax.random.key(0)
    expected = branches.chances(branches.run(feedback_specs(3), 2, weights.ravel()), ["m", 1])
    noisy = qj.add_noise(feedback(weights), lambda name, wires: qj.BitFlip(0.0, wires))
    close(qj.probs(noisy, ["m", 1], key=key, trajectories=20_000), expected, 0.015)
    slope = jax.grad(lambda t: qj.expval(teleport(t), qj.Z(2), key=key, shots=20_000))(0.7)
    close(slope, -np.sin(0.7), 0.02)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: qj.Measure((0, 1), "ab"), ValueError, "a name for each of the 2 wires"),
        (lambda: qj.Measure(0, 0), TypeError, "must be a name"),
        (lambda: qj.Measure((0, 1), ("a", "a")), ValueError, "distinct"),
        (lambda: qj.Measure(0, "a", postselect=2), ValueError, "0, 1 or None"),
        (lambda: qj.cond("a", qj.X(0), when=1), TypeError, "function of the bits"),
        (
            lambda: qj.probs(qj.Circuit(1, qj.cond("a", qj.X(0)))),
            ValueError,
            "cond reads the bit 'a'",
        ),
        (lambda: qj.probs(teleport(0.1), ["y"]), ValueError, r"'y'.*\['z', 'x'\]"),
        (lambda: qj.state(teleport(0.1)), ValueError, "Measure.*density_matrix"),
        (lambda: qj.adjoint(teleport(0.1)), ValueError, "adjoint.*Measure"),
        (lambda: qj.unitary(teleport(0.1)), ValueError, "unitary.*Measure"),
    ],
)
def test_bad_input_is_refused_by_name(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_drawings_show_meters_and_classical_lines():
    either = qj.cond(("a", "<b>"), qj.H(1), when=lambda a, b: a != b)
    circuit = qj.Circuit(
        2, [qj.Measure((0, 1), ("a", "<b>")), qj.cond("a", qj.X(1), qj.Z(1)), either]
    )
    assert qj.draw(circuit).splitlines() == [
        "                  if a <b> = 01, 10",
        "  0: ─╭↗──────────╟───────────────────╢─",
        "  1: ─│──╭↗─╭X─╭Z─╟─────────────────H─╢─",
        "  a: ═╰▼═│══╰●═╰○═╟═══════════════════╢═",
        "<b>: ════╰▼═══════╟═══════════════════╢═",
    ]
    texts = [element.text for element in ElementTree.fromstring(qj.draw_svg(circuit)).iter()]
    assert "<b>" in texts
    assert "if a <b> = 01, 10" in texts
