import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from tests import oracle
from tests.oracle import close


def embed(matrix, wires, n=3):
    return np.stack([oracle.apply(np.asarray(matrix), wires, e) for e in np.eye(2**n) + 0j], 1)


X0, Y0, Z0, Z1, Y2 = (
    oracle.dense([(1, letter, (wire,))], 3) for letter, wire in zip("XYZZY", (0, 0, 0, 1, 2))
)
ONE = np.eye(8)
A = np.arange(16).reshape(4, 4) * (1 + 0.5j) / 9
A = A + A.conj().T
ON_20 = embed(A, (2, 0))
PROJECTS = embed(np.diag([0, 0, 1, 0]), (2, 0))
SUM = 0.3 * qj.X(0) - qj.Y(0) @ qj.Z(1)

CASES = [
    (1 - qj.Z(0) / 2, ONE - Z0 / 2),
    (np.float64(2) * qj.X(0) @ qj.Y(2) + jnp.array(0.5) * qj.I(1), 2 * X0 @ Y2 + ONE / 2),
    (sum(qj.Z(range(2))), Z0 + Z1),
    (qj.H(0), (X0 + Z0) / np.sqrt(2)),
    (qj.X(0) @ qj.Y(0) @ qj.X(0), -Y0),
    (qj.X(0) @ qj.Y(0) + qj.Y(0) @ qj.X(0), 0 * ONE),
    (SUM @ SUM, np.linalg.matrix_power(0.3 * X0 - Y0 @ Z1, 2)),
    (qj.Hermitian(A, (2, 0)), ON_20),
    (qj.Hermitian(A, (2, 0)) @ (qj.Z(1) + 2) - qj.Y(0), ON_20 @ (Z1 + 2 * ONE) - Y0),
    (qj.Hermitian(A, (2, 0)) @ qj.Hermitian(A, (2, 0)), ON_20 @ ON_20),
    (qj.Projector([1, 0], (2, 0)) @ qj.Z(0), PROJECTS @ Z0),
    (qj.X(0) @ qj.Projector([1, 0], (2, 0)) @ qj.X(0), X0 @ PROJECTS @ X0),
    (3 * qj.DiagonalObservable([1, 2, 4, 8], (2, 0)), 3 * embed(np.diag([1, 2, 4, 8]), (2, 0))),
    (qj.PauliSum([(2, "", ()), (0.5, "YX", (2, 0))]), 2 * ONE + 0.5 * X0 @ Y2),
    (qj.PauliSum([]), 0 * ONE),
    (qj.PauliSum.from_words([1, 2], ["XI", "ZZ"], (0, 1)), X0 + 2 * Z0 @ Z1),
]


def test_matrices_means_and_variances_equal_dense_ones(rng):
    states = 1.5 * oracle.random_state(rng, 3, (2,))
    observables, matrices = zip(*CASES)
    close(np.stack([qj.matrix(observable, 3) for observable in observables]), matrices)
    products = np.einsum("oij,bj->boi", np.array(matrices), states)
    means = np.einsum("bi,boi->bo", states.conj(), products).real
    close(qj.expval(states, observables), means, 1e-11)
    close(qj.variance(states, observables), (abs(products) ** 2).sum(-1) - means**2, 1e-9)


@pytest.mark.parametrize(("n", "batch", "measure"), [(9, 1, "one"), (5, 9, "two"), (4, 2, "var")])
def test_long_sums_with_trained_and_per_sample_coefficients(n, batch, measure, rng):
    terms = oracle.random_terms(rng, n, 60)
    terms += [(0.1 * q, "X" + "Z" * q, range(q + 1)) for q in range(n)]
    coefficients, words, wires = zip(*terms)
    words_dense = np.stack([oracle.dense([(1, *term[1:])], n) for term in terms])
    states, scales = oracle.random_state(rng, n, (batch,)), rng.normal(size=batch)
    stretch = rng.normal(size=2**n)

    def one(x, state, scale):
        h = qj.PauliSum.from_words(x[1:], words, wires) + scale * x[0] * qj.Z(0)
        state = state * (1 + x[0] * stretch)
        if measure == "two":
            return qj.expval(state, [h, qj.I(0)]) @ np.array([1.0, 0.0])
        return (qj.expval if measure == "one" else qj.variance)(state, h)

    def reference(x):
        total = 0
        for state, scale in zip(states * (1 + x[0] * stretch), scales):
            z0 = np.repeat([1, -1], 2 ** (n - 1))
            product = x[1:] @ (words_dense @ state) + scale * x[0] * z0 * state
            mean = np.vdot(state, product).real
            total += np.vdot(product, product).real - mean**2 if measure == "var" else mean
        return total

    def loss(x):
        return jax.vmap(one, (None, 0, 0))(x, states, scales).sum()

    oracle.check_gradient(loss, reference, np.array([0.2, *coefficients]))


def test_a_hermitian_product_and_a_slice_of_a_layer_pass_through_jit():
    observables = [qj.H(0) @ qj.H(0), qj.Z(range(2))[1:], qj.Hermitian(np.eye(2, dtype=bool), 0)]
    close(jax.jit(lambda each: qj.expval(qj.Circuit(2, qj.X(1)), each))(observables), [1, -1, 1])


def test_arrays_get_gradients_and_bits_may_be_traced(rng):
    state = oracle.random_state(rng, 1)

    def loss(matrix, values, bit):
        parts = qj.Hermitian(matrix, 0) + qj.DiagonalObservable(values, 0) + qj.Projector([bit], 0)
        return qj.expval(state, parts)

    function = jax.jit(jax.value_and_grad(loss, (0, 1)))
    value, (by_matrix, by_value) = function(jnp.eye(2, dtype=complex), jnp.zeros(2), 1)
    close(value, 1 + abs(state[1]) ** 2)
    close(by_matrix, np.outer(state.conj(), state))
    close(by_value, abs(state) ** 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: qj.X(0) @ qj.Y(0), "not Hermitian"),
        (lambda: qj.X(0) @ qj.Projector([0], 0), "not Hermitian"),
        (lambda: qj.X(0) @ qj.Hermitian(np.diag([1, 2]), 0), "not Hermitian"),
        (lambda: qj.Hermitian([[0, 1], [0, 0]], 0), "not Hermitian"),
        (lambda: qj.Z(range(2)) * 2, "is a layer"),
        (lambda: qj.Z(0) + qj.Z([1]), "is a layer"),
        (lambda: qj.Z(0) * qj.Z(1), "with @"),
        (lambda: 1j * qj.Z(0), "must be real"),
        (lambda: np.ones(2) * qj.Z(0), r"shape \(\)"),
        (lambda: qj.RX(0.1, 0), "not an observable"),
        (lambda: np.eye(4), "Hermitian"),
        (lambda: qj.I(2), "out of range"),
        (lambda: qj.Projector([2], 0), "bits 0 and 1"),
        (lambda: qj.PauliSum([(1.0, "XZ", (0, 0))]), "repeats a wire"),
        (lambda: qj.PauliSum([("XZ", (0, 1))]), "coefficient, word, wires"),
        (lambda: qj.PauliSum.from_words([1.0], ["X", "Z"], [(0,), (1,)]), r"shape \(2,\)"),
        (lambda: jax.vmap(lambda c: c * qj.Z(0))(jnp.ones(3)), "vmap"),
        (lambda: qj.matrix(qj.Z(0), 20), "at most 14 wires"),
    ],
)
def test_bad_observables(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        qj.expval(qj.Circuit(2), make())
