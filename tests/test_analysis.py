import jax
import jax.numpy as jnp
import numpy as np
import optax
import pennylane as qml
import pytest

import qjax as qj
from tests import oracle
from tests.oracle import close, differences, random_state, random_unitary


def test_two_states_broadcast(rng):
    a, b = random_state(rng, 2, (3, 1)), random_state(rng, 2, (4,))
    expected = a[:, 0].conj() @ b.T
    close(qj.overlap(a, b), expected)
    close(qj.fidelity(a, b), abs(expected) ** 2)
    last = random_state(rng, 1)
    products = [[np.kron(np.kron(x, y), last) for y in b] for x in a[:, 0]]
    close(qj.tensor(a, b, last), products)


@pytest.mark.parametrize("wires", [[2], [3, 0], [1, 3, 0], [0, 1, 2, 3]])
def test_reduced_states(rng, wires):
    states = random_state(rng, 4, (2,))
    rho = qml.math.reduce_statevector(states, wires)
    close(qj.density_matrix(states, wires), rho)
    close(qj.purity(states, wires), np.einsum("zab,zba->z", rho, rho).real)
    close(qj.entropy(states, wires), [qml.math.vn_entropy(r, range(len(wires))) for r in rho])


def test_bloch_vector():
    circuit = qj.Circuit(2, [qj.RY(0.7, 1), qj.RZ(0.4, 1)])
    expected = [np.sin(0.7) * np.cos(0.4), np.sin(0.7) * np.sin(0.4), np.cos(0.7)]
    close(qj.bloch_vector(circuit, 1), expected)


def test_fidelity_gradient_at_degenerate_and_orthogonal_states():
    slope = jax.grad(lambda t, other: qj.fidelity(qj.Circuit(2, [qj.RY(t, 0)]), other))
    close(slope(0.6, qj.basis_state([0, 0])), -0.282321, 1e-6)
    close(slope(0.6, qj.basis_state([0, 1])), 0)


def two_pairs(t):
    """Wires 0 and 1 are each entangled with a partner, in a basis that is not aligned."""
    mixing = qj.Operator(random_unitary(np.random.default_rng(0), 4), (0, 1))
    return qj.Circuit(4, [qj.RY(t, (0, 1)), qj.CNOT([(0, 2), (1, 3)]), mixing])


@pytest.mark.parametrize("tolerance", [1e-10, pytest.param(1e-4, marks=pytest.mark.single)])
def test_entropy_derivatives_at_pure_and_degenerate_states(tolerance):
    def entropy(t):
        return qj.entropy(two_pairs(t), (0, 1))

    # Pure, maximally mixed, of low rank, nearly pure, with one repeated eigenvalue, and generic.
    ts = np.array([[0, 0], [np.pi / 2] * 2, [0, np.pi / 2], [1e-3, 0], [0.8, 0.8], [0.3, 1.1]])
    logs = np.log(np.tan(np.maximum(ts, 1e-30) / 2))
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(entropy)))(ts)
    close(values[:3], np.log([1, 4, 2]), tolerance)
    close(slopes, -np.sin(ts) * logs, tolerance)
    curvatures = np.asarray(jax.jit(jax.vmap(jax.hessian(entropy)))(ts))
    assert np.isfinite(curvatures).all()
    for row in (1, 4, 5):
        close(curvatures[row], np.diag(-np.cos(ts[row]) * logs[row] - 1), tolerance)
    close(curvatures[2, 1, 1], -1, tolerance)


def test_entropy_derivatives_of_a_complex_state(rng):
    base = random_state(rng, 3, (3,))

    def reference(t):
        values = np.linalg.svd((t @ base).reshape(4, 2), compute_uv=False) ** 2
        return -(values * np.log(values)).sum()

    def entropy(t):
        return qj.entropy(t @ base, (0, 1))

    t, gradient = rng.normal(size=3), jax.jit(jax.grad(entropy))
    close(gradient(t), differences(reference, t), 1e-9)
    close(jax.jit(jax.hessian(entropy))(t)[0], differences(lambda t: gradient(t)[0], t), 1e-8)


def test_gate_fidelity(rng):
    specs = oracle.random_specs(rng, 2, 6, 3)
    targets, angles = np.stack([random_unitary(rng, 4) for _ in range(2)]), rng.normal(size=3)

    def reference(angles):
        columns = [oracle.run(specs, 2, angles, column) for column in np.eye(4)]
        return abs(np.einsum("zab,ba->z", targets.conj(), columns)) ** 2 / 16

    def found(angles):
        return qj.gate_fidelity(oracle.build(specs, 2, angles), targets)

    close(found(angles), reference(angles))
    slopes = jax.jit(jax.grad(lambda a: found(a).sum()))(angles)
    close(slopes, differences(lambda a: reference(a).sum(), angles), 1e-9)


def test_kernel_matrix(rng):
    specs = oracle.random_specs(rng, 3, 20, 4, ["RY", "RZ", "CRX", "H"])
    xs, ys, traces = rng.normal(size=(5, 4)), rng.normal(size=(3, 4)), []

    def feature_map(x):
        traces.append(x)
        return oracle.build(specs, 3, x)

    def reference(xs, ys):
        left, right = (np.array([oracle.run(specs, 3, x) for x in each]) for each in (xs, ys))
        return abs(left.conj() @ right.T) ** 2

    own = qj.kernel_matrix(feature_map, xs)
    assert len(traces) == 1
    close(own, reference(xs, xs))
    close(own, own.T, 0)
    close(qj.kernel_matrix(feature_map, xs, ys.tolist()), reference(xs, ys))
    slope = jax.jit(jax.grad(lambda s: qj.kernel_matrix(feature_map, s * xs).sum()))(0.8)
    close(slope, differences(lambda s: reference(s * xs, s * xs).sum(), 0.8), 1e-8)


def reference_metric(state_of, flat):
    state = state_of(flat)
    rows = [
        (state_of(flat + step) - state_of(flat - step)) / 2e-5 for step in 1e-5 * np.eye(len(flat))
    ]
    along = np.conj(rows) @ state
    return (np.conj(rows) @ np.transpose(rows) - np.outer(along, along.conj())).real


def test_metric_tensor_of_a_pytree_shared_by_many_gates(rng):
    specs, flat = oracle.random_specs(rng, 4, 25, 5), rng.normal(size=5)

    def make_circuit(p):
        return oracle.build(specs, 4, jnp.append(p["a"], p["b"]))

    params = {"b": flat[4], "a": flat[:4].reshape(2, 2)}
    metric = jax.jit(lambda p: qj.metric_tensor(make_circuit, p))(params)
    close(metric, reference_metric(lambda p: oracle.run(specs, 4, p), flat), 1e-7)


def test_metric_tensor_of_every_gate_with_angles_of_its_own(rng):
    specs, count = [oracle.Spec("H", (wire,)) for wire in range(4)], 0
    for name in [*oracle.SIGNATURES, "Diagonal", "GlobalPhase", "PhaseShift"]:
        spec = oracle.random_spec(rng, 4, 1, name)
        spec = spec._replace(slots=tuple(count + np.arange(len(spec.slots))), inverse=count % 2)
        specs, count = [*specs, spec], count + len(spec.slots)
    flat = rng.normal(size=count)
    metric = jax.jit(lambda p: qj.metric_tensor(lambda p: oracle.build(specs, 4, p**2), p))(flat)
    close(metric, reference_metric(lambda p: oracle.run(specs, 4, p**2), flat), 1e-7)


def test_metric_tensor_of_repeats_and_of_trained_matrices(rng):
    def layers(p):
        return qj.Circuit(2, qj.templates.hardware_efficient(p.reshape(2, 2, 2)))

    def matrices(p):
        return qj.Circuit(2, qj.Operator(qj.unitary_from(p.reshape(2, 2, 2)), [(0,), (1,)]))

    flat = rng.normal(size=8)
    for family in layers, matrices:
        expected = reference_metric(jax.jit(lambda p, f=family: qj.state(f(p))), flat)
        close(jax.jit(qj.metric_tensor, static_argnums=0)(family, flat), expected, 1e-8)


def sphere(p):
    return qj.Circuit(1, [qj.RY(p[0], 0), qj.RZ(p[1], 0)])


@pytest.mark.parametrize("family", [sphere, lambda p: (2 + p[0]) * qj.state(sphere(p))])
def test_metric_tensor_is_batched_differentiable_and_ignores_the_norm(family):
    def area(p):
        return qj.metric_tensor(family, p)[1, 1]

    ps = np.array([[0.0, 0.3], [0.7, 0.2]])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(area)))(ps)
    close(values, np.sin(ps[:, 0]) ** 2 / 4)
    close(slopes, [[0, 0], [np.sin(1.4) / 4, 0]])


def test_natural_gradient():
    optimiser = optax.chain(qj.natural_gradient(sphere, damping=0.01), optax.sgd(0.1))
    params, gradient = jnp.array([0.7, 0.2]), jnp.array([1.0, 2.0])
    updates, _ = jax.jit(optimiser.update)(gradient, optimiser.init(params), params)
    close(updates, -0.1 * gradient / (np.array([1, np.sin(0.7) ** 2]) / 4 + 0.01))
    with pytest.raises(ValueError, match="needs the parameters"):
        optimiser.update(gradient, optimiser.init(params))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qj.overlap(np.ones(2), np.ones(4)), "equal width"),
        (lambda: qj.fidelity(np.ones((2, 2)), np.ones((3, 2))), "broadcast"),
        (lambda: qj.tensor(np.ones(3)), "State 0"),
        (lambda: qj.tensor(*[np.ones(2)] * 31), "at most 30"),
        (lambda: qj.entropy(np.ones(4), 2), "out of range"),
        (lambda: qj.density_matrix(qj.Circuit(20), range(20)), "at most 15"),
        (lambda: qj.bloch_vector(np.ones(4), [0, 1]), "integer"),
        (lambda: qj.gate_fidelity(np.eye(2), np.eye(4)), "target"),
        (lambda: qj.kernel_matrix(lambda x: [qj.RX(x, 0)], np.ones(2)), "Circuit"),
        (lambda: qj.metric_tensor(sphere, np.array([1, 2])), "floating"),
        (lambda: qj.natural_gradient(sphere, damping=0), "above zero"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    "function",
    [
        lambda rho: qj.entropy(rho, (0, 1)),
        lambda rho: qj.purity(np.stack([rho, rho]), 0),
        lambda rho: qj.fidelity(rho, rho),
        lambda rho: qj.expval(rho, qj.Z(0)),
        lambda rho: qj.probs(qj.Circuit(2), initial=rho),
        lambda rho: qj.sample(jax.random.key(0), rho, 5),
        lambda rho: qj.postselect(rho, [0], [0]),
    ],
)
@pytest.mark.parametrize("wires", [(0, 1), (1, 2)])
def test_a_density_matrix_is_not_read_as_a_batch(function, wires):
    rho = qj.density_matrix(qj.Circuit(3, [qj.H(0), qj.CNOT((0, 1))]), wires)
    with pytest.raises(ValueError, match="is a density matrix"):
        function(rho)


def test_a_square_batch_of_states_is_not_taken_for_a_density_matrix():
    np.testing.assert_allclose(qj.expval(np.eye(2), qj.Z(0)), [1, -1])
    # This one is Hermitian, and has a trace of 1.
    rows = np.array([[0.5, 0.75**0.5], [0.75**0.5, 0.5]])
    np.testing.assert_allclose(qj.expval(rows, qj.Z(0)), [-0.5, 0.5])
    np.testing.assert_allclose(qj.state(qj.Circuit(1), np.eye(2) / 2), np.eye(2) / 2)


@pytest.mark.parametrize("schmidt", [(1, 0, 0, 0), (0.5, 0.5, 0.5, 0.5), (1, 1e-3, 1e-6, 0)])
def test_entropy_of_long_rows(schmidt, rng):
    left, values = oracle.random_unitary(rng, 4), np.array(schmidt) / np.linalg.norm(schmidt)
    right = np.linalg.qr(oracle.random_state(rng, 11, (4,)).T)[0].T
    # The same entropy, and the same derivatives, come from rows of four.
    wide = lambda small: qj.entropy((small @ right).ravel(), (0, 1))  # noqa: E731
    narrow = lambda small: qj.entropy(small.ravel(), (0, 1))  # noqa: E731
    found, expected = (jax.value_and_grad(f)(left * values) for f in (wide, narrow))
    for pair in zip(found, expected):
        np.testing.assert_allclose(*pair, atol=1e-10)
