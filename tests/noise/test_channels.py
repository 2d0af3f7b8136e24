"""The channel table, `add_noise` and `DensityMatrix`, as values."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from tests.noise import dense
from tests.oracle import close

NOISY = qj.Circuit(2, [qj.RY(0.3, 0), qj.repeat(lambda: qj.BitFlip(0.1, 0), times=2)])


@pytest.mark.parametrize("name", dense.CHANNELS)
def test_channel_equals_its_kraus_operators(rng, name):
    spec, angles = dense.random_channel(rng, 2, 4, name, width=2), rng.normal(size=4)
    rho = dense.random_density(rng, 2)
    probe = [qj.PauliSum([(1.0, a + b, (0, 1))]) for a in "IXYZ" for b in "IXYZ"]
    found = qj.expval(qj.Circuit(2, spec.gate(angles)), probe, initial=qj.DensityMatrix(rho))
    final = dense.run([spec], 2, angles, rho)
    close(found, [np.trace(qj.matrix(word, 2) @ final).real for word in probe], 1e-7)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qj.BitFlip(1.1, 0), "p between 0 and 1.*p=1.1"),
        (lambda: qj.AmplitudeDamping([0.1, -0.1], [0, 1]), "p between 0 and 1"),
        (lambda: qj.PhaseDamping(np.nan, 0), "NaN"),
        (lambda: qj.PhaseFlip([0.1, 0.2], range(3)), r"rate of 3 PhaseFlip channels.*\(3,\)"),
        (lambda: qj.GeneralizedAmplitudeDamping(0.1, 2, 0), "needs p between"),
        (lambda: qj.ResetError(0.6, 0.6, 0), r"p0 \+ p1 of at most 1"),
        (lambda: qj.ReadoutError(0.1, jnp.array(1.5), 0), "p10 between"),
        (lambda: qj.ThermalRelaxationError(0, 1e-5, 2.1e-5, 1e-7, 0), "t2 of at most 2 t1"),
        (lambda: qj.ThermalRelaxationError(0, 0, 0, 1, 0), "t1 and t2 above 0"),
        (lambda: qj.ThermalRelaxationError(0, 1e-4, 1e-4, -1e-8, 0), "tg of at least 0"),
        (lambda: qj.PauliError("XA", 0.1, (0, 1)), "letters I, X, Y, Z"),
        (lambda: qj.PauliChannel([0.5, 0.1, 0.1, 0.1], 0), "sum to 1"),
        (lambda: qj.PauliChannel([1.5, -0.5, 0, 0], 0), "not negative"),
        (lambda: qj.PauliChannel([1, 0, 0, 0], (0, 1)), r"shape \(16,\).*on each wire"),
        (lambda: qj.Channel([np.eye(2), np.eye(2)], 0), "preserve the trace"),
        (lambda: qj.Channel(np.eye(2), 0), r"\(count, d, d\)"),
        (lambda: qj.DensityMatrix(np.ones((2, 4))), "square"),
        (lambda: qj.DensityMatrix([[1, 1], [0, 0]]), "Hermitian"),
        (lambda: qj.probs(NOISY, initial=qj.DensityMatrix(np.eye(2) / 2)), r"\(\.\.\., 4, 4\)"),
        (lambda: qj.probs(np.eye(2) / 2), r"DensityMatrix\(rho\)"),
        (lambda: qj.adjoint(NOISY), "adjoint.*BitFlip"),
        (lambda: qj.ctrl(NOISY, 2), "ctrl.*BitFlip"),
        (lambda: qj.unitary(NOISY), "unitary.*BitFlip"),
        (lambda: qj.state(NOISY), "BitFlip.*density_matrix"),
        (lambda: qj.state(qj.DensityMatrix(np.eye(2) / 2)), "density_matrix"),
        (lambda: qj.overlap(NOISY, NOISY), "mixed state"),
        (lambda: qj.probs(NOISY, mesh=jax.make_mesh((2,), ("x",))), "mesh.*mixed"),
    ],
)
def test_bad_input_is_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_rule_that_returns_no_gates_is_named():
    with pytest.raises(TypeError, match=r"rule of add_noise.*for H on wires \(0,\)"):
        qj.add_noise(qj.H(0), lambda name, wires: 0.1)


def test_rates_at_their_bounds_are_taken():
    channels = [
        qj.ThermalRelaxationError(0, np.inf, np.inf, 1, 0),
        qj.ThermalRelaxationError(1, np.float32(0.1), 0.2, 0, 0),
        qj.ResetError(np.float32(0.3), np.float32(0.7), 1),
    ]
    found = qj.expval(qj.Circuit(2, [qj.H(0), channels]), [qj.X(0), qj.Z(1)])
    close(found, [1, -0.4], 1e-7)


def test_a_traced_rate_out_of_range_gives_nan():
    run = jax.vmap(lambda p: qj.expval(qj.Circuit(1, qj.BitFlip(p, 0)), qj.Z(0)))
    close(run(jnp.array([0.25, -0.1, 1.1])), [0.5, np.nan, np.nan])


def test_rates_are_not_angles():
    close(NOISY.angles, [0.3])
    assert repr(pickle.loads(pickle.dumps(NOISY.with_angles([0.5]))).gates) == repr(
        NOISY.gates
    ).replace("0.3", "0.5")


def test_drawings_and_plans_show_channels():
    circuit = qj.Circuit(2, [qj.CNOT((0, 1)), qj.PauliError("XZ", 0.25, (0, 1)), qj.Reset(1)])
    assert "PauliError:X(0.25)" in qj.draw(circuit)
    for picture in qj.draw(circuit), qj.draw_svg(circuit):
        assert all(text in picture for text in ("PauliError", "(0.25)", "Reset"))
    plan = qj.plan(circuit)
    assert [(step.kind, step.gates, step.channels) for step in plan.steps] == [("window", 1, 2)]
    assert "density back end" in repr(plan)


def test_add_noise_follows_each_gate_of_a_layer_and_of_a_repeat(rng):
    weights, asked = rng.normal(size=(2, 3)), []

    def rule(name, wires):
        asked.append((name, wires))
        return qj.AmplitudeDamping(0.2, wires) if name != "H" else None

    def layer(w):
        return [qj.RY(w, range(3)), qj.CRX(w[:2], qj.chain(3))]

    start = [qj.H(0), qj.PhaseFlip(0.1, 0)]
    noisy = qj.add_noise(qj.Circuit(3, [start, qj.repeat(layer, weights)]), rule)
    assert asked == [
        ("H", (0,)),
        *(("RY", (q,)) for q in range(3)),
        ("CRX", (0, 1)),
        ("CRX", (1, 2)),
    ]
    assert noisy.gates[-1].times == 2
    gates = [gate for w in weights for each in layer(w) for gate in each]
    by_hand = [start, [[gate, qj.AmplitudeDamping(0.2, gate.wires)] for gate in gates]]
    close(qj.probs(noisy), qj.probs(qj.Circuit(3, by_hand)))
