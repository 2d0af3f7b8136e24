"""Single precision where it is hardest: wide states, large means and large angles."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax import RX, RY, Circuit, H, X, Z
from tests import oracle
from tests.oracle import close

pytestmark = pytest.mark.single

# At 21 wires, adding a state's terms one by one already errs by over 1e-3.
N = int(os.environ.get("QJAX_TEST_WIRES", "21"))
TOLERANCE = 3e-5 if N <= 21 else 1e-4
ANGLE = np.float32(1.0)
COS, SIN = np.cos(1.0), np.sin(1.0)
QUBIT = np.array([np.cos(0.5), np.sin(0.5)])
PLACES = {"leading": 0, "middle": N // 2, "trailing": N - 1}
each_place = pytest.mark.parametrize("wire", PLACES.values(), ids=PLACES)


def product_state(wire):
    """RY(1) on `wire` and H on the others, so that nearly all amplitudes are alike."""
    state = np.broadcast_to(QUBIT[:, None], (1 << wire, 2, 1 << (N - 1 - wire)))
    return (state / 2 ** ((N - 1) / 2)).astype(np.complex64).ravel()


@pytest.fixture(params=[None, 4], ids=["whole", "split"])
def mesh(request):
    return request.param and jax.sharding.Mesh(jax.devices("cpu")[: request.param], ("state",))


@each_place
def test_marginals(wire, mesh):
    state = product_state(wire)
    close(qj.probs(state, [wire], mesh=mesh), QUBIT**2, TOLERANCE)
    scattered = [wire, *(other for other in range(3, N, 4) if other != wire)]
    found = qj.probs(state, scattered, mesh=mesh) * 2 ** (len(scattered) - 1)
    close(found, np.repeat(QUBIT**2, 2 ** (len(scattered) - 1)), TOLERANCE)


def test_samples(mesh):
    bits = qj.sample(jax.random.key(0), product_state(0), 10**6, [0], mesh=mesh)
    close(bits.mean(), QUBIT[1] ** 2, 2e-3)


@each_place
def test_moments_and_their_gradients_by_the_observable(wire, mesh):
    def moments(weight, matrix, diagonal, state):
        arrays = [qj.Hermitian(matrix, wire), qj.DiagonalObservable(diagonal, wire)]
        means = qj.expval(state, [weight * Z(wire), X(wire), *arrays], mesh=mesh)
        return means.sum(), (means, qj.variance(state, [Z(wire), arrays[0]], mesh=mesh))

    numbers = 1.0, np.array([[0.0, 1], [1, 0]]), np.array([1.0, -1])
    run = jax.jit(jax.grad(moments, (0, 1, 2), has_aux=True))
    found = jax.tree.leaves(run(*numbers, product_state(wire)))
    expected = [COS, np.outer(QUBIT, QUBIT), QUBIT**2, [COS, SIN, SIN, COS], [SIN**2, COS**2]]
    for pair in zip(found, expected, strict=True):
        close(*pair, TOLERANCE)


def _rotation(angle):
    cos, sin = jnp.cos(angle / 2), jnp.sin(angle / 2)
    return jnp.array([[cos, -sin], [sin, cos]])


# Each is RY(t) on wire q, as it acts on a state that has wire p in |+⟩.
ROTATIONS = {
    "window": lambda t, q, p: RY(t, q),
    "rotation": lambda t, q, p: qj.PauliRot(t, "YXXXXXX", (q, *range(p, p + 6))),
    "multiplexer": lambda t, q, p: qj.MuxRY(t * jnp.ones(4), (p, p + 2), q),
    "register": lambda t, q, p: qj.Operator(_rotation(t), q),
    "circulant": lambda t, q, p: qj.Circulant(jnp.stack([_rotation(t)] * 2), (q, p)),
}


@each_place
@pytest.mark.parametrize("kind", ROTATIONS)
def test_gradients(kind, wire):
    def loss(angle, state):
        return qj.expval(Circuit(N, ROTATIONS[kind](angle, wire, 1)), Z(wire), initial=state)

    found = jax.jit(jax.value_and_grad(loss))(ANGLE, product_state(wire))
    close(found, [np.cos(2.0), -np.sin(2.0)], TOLERANCE)


def test_a_gradient_from_zero(mesh):
    def loss(angle):
        state = qj.state(Circuit(N, [H(range(1, N)), RY(angle, 0)]), mesh=mesh)
        return qj.expval(state, Z(0), mesh=mesh)

    close(jax.jit(jax.value_and_grad(loss))(ANGLE), [COS, -SIN], TOLERANCE)


@each_place
def test_reduced_states(wire):
    state = product_state(wire)
    close(qj.density_matrix(state, wire), np.outer(QUBIT, QUBIT), TOLERANCE)
    close(qj.purity(state, wire), 1, TOLERANCE)
    close(qj.bloch_vector(state, wire), [SIN, 0, COS], TOLERANCE)
    rest, probability = qj.postselect(state, [wire], [0])
    close([probability, rest[0] * 2 ** ((N - 1) / 2)], [QUBIT[0] ** 2, 1], TOLERANCE)


def test_entropy_and_its_gradient():
    def entropy(angle):
        return qj.entropy(Circuit(N, [H(range(1, N - 1)), RY(angle, 0), qj.CNOT((0, N - 1))]), 0)

    p, q = QUBIT**2
    expected = [-p * np.log(p) - q * np.log(q), SIN / 2 * np.log(p / q)]
    close(jax.jit(jax.value_and_grad(entropy))(ANGLE), expected, TOLERANCE)


def test_overlaps():
    states = np.stack([product_state(0), product_state(N - 1)])
    overlap = QUBIT.sum() ** 2 / 2
    close(qj.overlap(*states), overlap, TOLERANCE)
    close(qj.hadamard_test(*states), overlap, TOLERANCE)
    kernel = [[1, overlap**2], [overlap**2, 1]]
    close(qj.kernel_matrix(lambda state: state, states), kernel, TOLERANCE)
    close(qj.kernel_matrix(lambda state: state, states, states), kernel, TOLERANCE)
    close(qj.amplitudes(3 * states[0])[0] / states[0, 0], 1, TOLERANCE)
    metric = qj.metric_tensor(lambda t: Circuit(N, [H(range(1, N)), RY(t, 0)]), ANGLE)
    close(metric, [[0.25]], TOLERANCE)


@pytest.mark.parametrize("offset", [-1e3, 1e7])
@pytest.mark.parametrize("initial", [None, np.eye(8)[0]])
def test_a_variance_is_not_lost_in_its_mean(offset, initial, mesh):
    def variance(angle):
        circuit = Circuit(3, [RY(angle, 0), H(1), X(2)])
        return qj.variance(circuit, 0.1 * Z(0) + 5 * Z(2) + offset, initial=initial, mesh=mesh)

    found = jax.jit(jax.value_and_grad(variance))(0.3)
    close(found, [0.01 * np.sin(0.3) ** 2, 0.01 * np.sin(0.6)], 1e-6)


@pytest.mark.parametrize("form", ["matrix", "state"])
def test_nor_is_it_lost_in_the_rounding_of_the_norm(form):
    def variance(angle):
        idle = qj.repeat(lambda: [RY(0.3, 1), RX(0.2, 1)], times=1000)
        hadamard = qj.Operator(np.array([[1, 1], [1, -1]]) / 2**0.5, 0)
        circuit = Circuit(2, [RY(angle, 0), qj.CZ((0, 1)), idle, hadamard, H(0)])
        source = circuit if form == "matrix" else qj.state(circuit)
        return qj.variance(source, 0.1 * Z(0) + 0 * Z(1) - 1e4)

    found = jax.jit(jax.value_and_grad(variance))(0.3)
    close(found, [0.01 * np.sin(0.3) ** 2, 0.01 * np.sin(0.6)], 2e-6)


def test_a_kernel_matrix_of_many_wide_states():
    xs = np.random.default_rng(0).uniform(0, 3, 8).astype(np.float32)
    found = qj.kernel_matrix(lambda x: Circuit(18, [H(range(1, 18)), RY(x, 0)]), xs)
    close(found, np.cos((xs[:, None] - xs.astype(float)) / 2) ** 2, max(6e-5, TOLERANCE))


def test_a_state_whose_norm_has_drifted_counts_as_normalised():
    state = np.sqrt(1 + 5e-5) * QUBIT.astype(np.complex64)
    observables = [Z(0) + 50, qj.DiagonalObservable([1001, 999], 0)]
    close(qj.variance(state, observables), [SIN**2] * 2, 2e-4)


def test_a_variance_follows_a_real_change_of_norm():
    def damped(rate, offset=50):
        damping = qj.Operator(jnp.diag(jnp.array([1, jnp.sqrt(1 - rate)])), 0)
        return qj.variance(Circuit(1, [H(0), damping]), Z(0) + offset)

    close(jax.grad(damped)(0.0), 1249.5, 1e-2)
    close(damped(0.002), 3.4965, 2e-3)
    close(damped(0.0018, 100), 9.991, 1e-2)
    scaled = jax.grad(lambda a: qj.variance(a * jnp.array([0, 1.0, 0, 0]), Z(0) + Z(1) + 1))
    close(scaled(1.0), -2, 1e-5)


def test_a_variance_near_an_eigenstate():
    angles = np.geomspace(1e-4, 1e-2, 12)
    found = qj.variance(Circuit(12, RY(angles, range(12))), [100 * Z(q) for q in range(12)])
    close(found / (100 * np.sin(angles)) ** 2, np.ones(12), 1e-4)


@pytest.mark.parametrize("large", [1e3, 1e7, -3e9])
def test_fused_angles_keep_their_own_digits(large):
    def model(x):
        layers = [RX(x, range(3)), qj.IsingZZ(x, qj.ring(3)), qj.PhaseShift(x, range(3))]
        return qj.state(Circuit(3, layers))

    angles = np.array([[large, 0.3, 1], [0.1, large, large]], np.float32)
    for found, x in zip(jax.vmap(model)(angles), angles.astype(float)):
        specs = [oracle.Spec("RX", (q,), (q,)) for q in range(3)]
        specs += [oracle.Spec("IsingZZ", pair, (q,)) for q, pair in enumerate(qj.ring(3))]
        specs += [oracle.Spec("PhaseShift", (q,), (q,)) for q in range(3)]
        close(found, oracle.run(specs, 3, x), 1e-5 if abs(large) < 1e8 else 1e-3)
