import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax._shots.shift_rules import separate_angles
from tests import oracle
from tests.oracle import close, differences, random_state

KEY = jax.random.key(0)
SHOTS = 40_000
NOISE = 5 / np.sqrt(SHOTS)  # five standard errors of a Pauli word


def estimate(source, observable, key=KEY, shots=SHOTS, **options):
    return qj.expval(source, observable, key=key, shots=shots, **options)


def turned(t):
    return qj.Circuit(1, [qj.RY(t, 0)])


def test_every_kind_of_observable(rng):
    states, matrix = random_state(rng, 4, (2,)), rng.normal(size=(4, 4, 2)) @ [0.2, 0.2j]
    observables = [
        qj.X(0) @ qj.Y(3) - 0.5 * qj.Z(0) + 2,
        qj.Y(0) @ qj.Z(1) @ qj.I(2),
        qj.H(1),
        qj.Projector([1, 0], (3, 0)) @ qj.Y(1),
        qj.DiagonalObservable(rng.uniform(-1, 1, 4), (3, 1)) @ qj.X(0),
        qj.Hermitian(matrix + matrix.conj().T, (3, 0)) @ qj.Y(1) + qj.X(3),
        qj.PauliSum([]),
    ]
    close(estimate(states, observables), qj.expval(states, observables), 1.5 * NOISE)


def test_the_noise_is_that_of_the_shots():
    keys = jax.random.split(KEY, 2000)
    values = jax.vmap(lambda key: estimate(turned(0.7), qj.Z(0), key, 50))(keys)
    close(values * 25, np.round(values * 25))
    close(values.mean(), np.cos(0.7), 0.01)
    close(values.var() * 50, np.sin(0.7) ** 2, 0.05)


def test_commuting_words_share_shots_and_states_do_not():
    bell = qj.state(qj.Circuit(2, [qj.H(0), qj.CNOT((0, 1))]))
    observables = [qj.Z(0), qj.Z(1), qj.X(0) @ qj.X(1)]
    values = estimate(jnp.stack([bell] * 8), observables, shots=100)
    close(values[:, 0], values[:, 1])
    close(values[:, 2], np.ones(8))
    assert len(np.unique(values[:, 0])) > 1
    close(estimate(jnp.stack([bell] * 8), observables, shots=100), values)


def test_the_state_is_not_rescaled():
    close(estimate(np.array([[0, 2.0], [0, 0]]), qj.Z(0), shots=5), [-4, 0])


def test_only_the_light_cone_is_simulated():
    circuit = qj.Circuit(30, [qj.H(range(29)), qj.X(29)])
    close(estimate(circuit, qj.X(3) + 2 * qj.Z(29), jax.random.PRNGKey(0), 5), -1)


ANGLED = [name for name, (_, angles) in oracle.SIGNATURES.items() if angles and name != "Diagonal"]


@pytest.mark.parametrize("controls", [(), (4,)])
@pytest.mark.parametrize("name", ANGLED)
def test_shift_rules_are_exact(rng, name, controls):
    spec = oracle.random_spec(rng, 4, 3, name, modifiers=False)
    slots = tuple(range(len(spec.slots)))
    spec = spec._replace(slots=slots, controls=controls, values=(0,) * len(controls))
    initial, other, angles = *random_state(rng, 5, (2,)), rng.normal(size=len(slots))

    def value(angles):
        return abs(np.vdot(other, oracle.run([spec], 5, angles, initial))) ** 2

    _, rules = separate_angles(oracle.build([spec], 5, angles))
    found = [
        sum(weight * value(angles + shift * direction) for shift, weight in zip(*rule.mean_rule()))
        for rule, direction in zip(rules, np.eye(len(angles)))
    ]
    close(found, differences(value, angles), 1e-9)


def test_gradients_of_shared_and_repeated_angles(rng):
    def model(p, **options):
        def layer(w):
            inner = qj.repeat(lambda v: qj.CRX([v, p["t"]], qj.chain(3)), w[:2])
            return [qj.RY(w, range(3)), inner, qj.RX(p["t"], range(2)), qj.RZ(0.3, 0)]

        phases = qj.Diagonal(p["phases"], [(0, 1), (2, 1)])
        gates = [qj.H(0), qj.adjoint(qj.repeat(layer, p["w"])), phases, qj.H(1)]
        table = qj.DiagonalObservable(p["values"], 2)
        observable = p["c"] * qj.X(0) @ qj.Z(1) + 0.5 * table @ qj.Y(1)
        return qj.expval(qj.Circuit(3, gates), observable, **options)

    shapes = {"t": (), "w": (2, 3), "phases": (4,), "c": (), "values": (2,)}
    p = {name: rng.uniform(0.4, 1, shape) for name, shape in shapes.items()}
    found = jax.jit(jax.grad(lambda p: model(p, key=KEY, shots=SHOTS)))(p)
    exact = jax.jit(jax.grad(model))(p)
    for name in p:
        assert 1e-9 < np.abs(found[name] - exact[name]).max() < NOISE * (2 if name == "t" else 1)


def test_shift_rules_of_multiplexers(rng):
    def make(tables):
        multiplexer = qj.MuxRYRZ(*tables, [1], 0)
        return qj.Circuit(2, [qj.H(range(2)), multiplexer, qj.RX(0.4, 0), qj.adjoint(multiplexer)])

    def model(tables, **options):
        return qj.expval(make(tables), qj.Y(0) @ qj.X(1) + qj.Z(0), **options)

    tables = rng.normal(size=(2, 2))
    found = jax.jit(jax.grad(lambda t: model(t, key=KEY, shots=SHOTS)))(tables)
    close(found, jax.jit(jax.grad(model))(tables), NOISE)

    def once(tables):
        return qj.Circuit(2, [qj.H(range(2)), qj.MuxRYRZ(*tables, [1], 0)])

    # A family of states has no gates to shift, so it is differentiated in forward mode.
    metric = jax.jit(qj.metric_tensor, static_argnums=0)
    close(metric(once, tables), metric(lambda t: qj.state(once(t)), tables))


def test_gradient_noise_is_that_of_two_shifted_circuits():
    slope = jax.grad(lambda t, key: estimate(turned(t), qj.Z(0), key, 50))
    slopes = jax.vmap(slope, (None, 0))(0.7, jax.random.split(KEY, 2000))
    close(slopes.mean(), -np.sin(0.7), 0.01)
    close(slopes.var() * 50, np.cos(0.7) ** 2 / 2, 0.04)


@pytest.mark.single
def test_transformations():
    def model(t, x):
        return estimate(qj.Circuit(1, [qj.RY(x, 0), qj.RY(t, 0)]), [qj.Z(0), qj.X(0)])

    xs = jnp.array([0.1, 0.5])
    expected = np.stack([-np.sin(0.7 + xs), np.cos(0.7 + xs)], axis=1)
    batched = jax.jit(jax.vmap(model, (None, 0)))
    close(jax.jacrev(batched)(0.7, xs), expected, NOISE)
    close(jax.jacfwd(model)(0.7, 0.1), expected[0], NOISE)
    close(jax.jit(jax.hessian(model))(0.7, 0.1), [-np.cos(0.8), -np.sin(0.8)], NOISE)


def scanned(t):
    def step(total, key):
        return total + estimate(turned(t), qj.Z(0), key), None

    return jax.lax.scan(step, 0.0, jax.random.split(KEY))[0]


def test_gradient_through_scan_and_checkpoint():
    close(jax.jit(jax.grad(jax.checkpoint(scanned)))(0.7), -2 * np.sin(0.7), NOISE)


def test_a_second_derivative_through_a_scan():
    close(jax.jit(jax.jacfwd(jax.jacfwd(scanned)))(0.7), -2 * np.cos(0.7), NOISE)


# Before 0.12, JAX drops a custom rule from a scan that it has differentiated in reverse mode.
KEEPS_RULES = jax.__version_info__ >= (0, 12)


@pytest.mark.skipif(not KEEPS_RULES, reason="this JAX drops the shift rule")
def test_a_hessian_through_a_scan():
    close(jax.jit(jax.hessian(scanned))(0.7), -2 * np.cos(0.7), NOISE)


@pytest.mark.skipif(KEEPS_RULES, reason="this JAX keeps the shift rule")
def test_a_hessian_that_has_lost_its_shift_rule_is_refused():
    with pytest.raises(ValueError, match="through a scan"):
        jax.jit(jax.hessian(scanned))(0.7)


def test_a_fixed_matrix_may_be_traced():
    @jax.jit
    def model(t, matrix, initial):
        circuit = qj.Circuit(1, [qj.RY(t, 0), qj.Operator(matrix, 0)])
        return estimate(circuit, qj.Z(0), initial=initial).sum()

    close(jax.grad(model)(0.6, np.diag([1.0, 0]), np.array([[1.0, 0]])), -0.282321, 1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda t: estimate(qj.state(turned(t)), qj.Z(0)), "a state"),
        (lambda t: estimate(turned(t), qj.Z(0), initial=jnp.array([t, 1])), "a state"),
        (lambda t: estimate(qj.Circuit(1, qj.Operator(t * np.eye(2), 0)), qj.Z(0)), "Operator"),
        (lambda t: estimate(turned(1.0), qj.Hermitian(t * np.eye(2), 0)), "Hermitian"),
        (lambda t: jax.grad(lambda c: estimate(turned(t), c * qj.Z(0)))(1.0), "coefficient"),
    ],
)
def test_a_gradient_is_never_silently_zero(model, message):
    with pytest.raises(ValueError, match=f"parameter shift.*{message}"):
        jax.jit(jax.grad(model)).trace(0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 10}, "key is missing"),
        ({"key": KEY}, "shots is missing"),
        ({"key": KEY, "shots": 0}, "at least 1"),
        ({"key": 0, "shots": 10}, "JAX key"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        qj.expval(turned(0.1), qj.Z(0), **options)


@pytest.mark.general
def test_a_new_circuit_has_its_gradient_from_shots_without_compiling(caplog):
    def gradient(angles, entangler):
        gates = [qj.RY(0.0, (0, 1)), entangler(0.0, (0, 1)), qj.RX(0.0, 1), qj.GlobalPhase(0.0)]
        circuit = qj.Circuit(2, gates).with_angles
        options = {"key": jax.random.key(0), "shots": 4000}
        return jax.grad(lambda v: qj.expval(circuit(v), qj.Z(1), **options))(angles)

    angles = jnp.arange(1.0, 6.0)
    close(gradient(angles, qj.CRY), jax.jit(gradient, static_argnums=1)(angles, qj.CRY), 1e-9)
    assert oracle.count_compiles(caplog, gradient, angles, qj.CRX) == 0
