"""Checks that have to hold when numbers are traced, or are replaced after they were checked."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm

import qjax as qj
from qjax._circuit.actions import LETTERS, Constant
from qjax._circuit.gate import GATE_TABLE, Factor, GateType
from tests import oracle
from tests.oracle import close

pytestmark = pytest.mark.single

X, Y, Z = (LETTERS[letter] for letter in "XYZ")
STATE = np.array([0.6, 0.48 + 0.64j])
RAISING = np.array([[0, 1], [0, 0]], complex)
STRETCH = np.array([[1, 0.5], [0, 0.7]], complex)


def mean(matrix):
    return np.vdot(STATE, matrix @ STATE).real


def replaced(tree, matrix):
    return jax.tree.map(lambda leaf: matrix.reshape(leaf.shape) if np.ndim(leaf) else leaf, tree)


@pytest.mark.parametrize(
    ("make", "bad", "good", "expected"),
    [
        (lambda m: qj.Hermitian(m, 0), RAISING, Y, Y),
        (lambda m: qj.Hermitian(m, 0), 1e-9 * RAISING, 0 * Y, 0 * Y),
        (lambda m: qj.Hermitian(m, 0) @ qj.Y(0), X, 2 * Y, 2 * np.eye(2)),
        (lambda m: qj.Hermitian(m, 0) @ qj.Hermitian(m, 0), RAISING, X + Z, 2 * np.eye(2)),
        (lambda v: qj.X(0) @ qj.DiagonalObservable(v, 0), np.array([1.0, 2]), np.ones(2), X),
        (lambda bits: qj.Projector(bits, 0), np.array([2]), np.array([1]), LETTERS["1"]),
    ],
)
def test_what_is_not_hermitian_is_an_error_or_nan(make, bad, good, expected):
    def measure(numbers):
        return qj.expval(STATE, make(numbers))

    with pytest.raises(ValueError, match=r"not Hermitian|bits 0 and 1"):
        measure(bad)
    found = jax.jit(jax.vmap(measure))(np.stack([bad, good]))
    assert np.isnan(found[0])
    close(found[1], mean(expected), 1e-6)


def test_variances_estimates_and_gradients_are_nan_too():
    def results(matrix):
        h = qj.Hermitian(matrix, 0)
        slope = jax.grad(lambda t: qj.expval(qj.Circuit(1, qj.RY(t, 0)), h))(0.3)
        estimate = qj.expval(STATE, h, key=jax.random.key(0), shots=10)
        return qj.variance(STATE, h), slope, estimate, qj.matrix(h, 1)[0, 0].real

    assert np.isnan(jax.jit(results)(RAISING)).all()


def test_products_need_be_hermitian_only_in_the_end(rng):
    a = 0.3 * X + 0.7 * Z + 0.2 * Y + 0.1 * np.eye(2)
    p, q = (np.outer(column, column.conj()) for column in oracle.random_unitary(rng, 2).T)

    def measure(a, p, q):
        a, p, q = (qj.Hermitian(matrix, 0) for matrix in (a, p, q))
        return qj.expval(STATE, [a @ qj.X(0) + qj.X(0) @ a, qj.X(0) @ a @ qj.X(0), p @ q])

    for function in measure, jax.jit(measure):
        close(function(a, p, q), [mean(a @ X + X @ a), mean(X @ a @ X), 0], 1e-6)


def test_words_that_cancel_beside_a_traced_matrix():
    def measure(matrix):
        h = qj.Hermitian(matrix, 0)
        cancels = qj.X(1) @ qj.Y(1) @ h + qj.Y(1) @ qj.X(1) @ h
        return qj.expval(np.kron(STATE, [1, 0]), cancels + h)

    close(jax.jit(measure)(Y), mean(Y), 1e-6)


def test_the_gradient_of_a_product_whose_factors_commute_only_here():
    def measure(t):
        return qj.expval(STATE, qj.X(0) @ qj.Hermitian(X + t * Z, 0) @ qj.X(0))

    close(jax.jit(jax.grad(measure))(0.0), mean(X @ Z @ X), 1e-6)


def test_a_finite_difference_step_keeps_the_value_and_the_gradient():
    function = jax.jit(jax.value_and_grad(lambda m: qj.expval(STATE, qj.Hermitian(m, 0))))
    value, gradient = function(Z + 1e-3 * RAISING)
    close(value, mean(Z + 1e-3 * RAISING), 1e-6)
    close(gradient, np.outer(STATE.conj(), STATE), 1e-6)


def test_the_gradient_of_a_variance_keeps_a_matrix_hermitian():
    gradient = jax.grad(lambda m: qj.variance(STATE, qj.Hermitian(m, 0)))(X + Z)
    close(gradient, gradient.conj().T, 0)
    spread = lambda t: mean((X + Z + t * Y) @ (X + Z + t * Y)) - mean(X + Z + t * Y) ** 2  # noqa: E731
    close((gradient * Y).sum().real, (spread(1e-4) - spread(-1e-4)) / 2e-4, 1e-5)


def test_replaced_leaves_are_checked_again():
    h = qj.Hermitian(Z, 0)
    with pytest.raises(ValueError, match="not Hermitian"):
        qj.expval(STATE, replaced(h, RAISING))
    assert np.isnan(jax.jit(qj.expval)(STATE, replaced(h, RAISING)))
    close(qj.expval(STATE, replaced(h, X + 1e-5 * RAISING)), mean(X), 2e-5)

    turned = lambda tree: jax.tree.map(lambda leaf: leaf * (1 + 1j), tree)  # noqa: E731
    with pytest.raises(TypeError, match="must be real"):
        qj.templates.trotter(turned(2.0 * qj.Z(0)), 1.0)
    with pytest.raises(TypeError, match="must be real"):
        jax.jit(qj.state)(turned(qj.Circuit(1, qj.RX(0.1, 0))))
    with pytest.raises(ValueError, match="vmap"):
        jax.vmap(lambda c: c * qj.Z(0))(jnp.ones(2)) @ qj.Z(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: qj.Operator(X, 0, unitary=True),
        lambda: jax.jit(lambda u: qj.Operator(u, 0, unitary=True))(X),
        lambda: qj.Circulant(np.stack([X, X]), (0, 1), unitary=True),
    ],
)
def test_a_broken_promise_of_unitarity_gives_the_right_gradient_or_nan(make):
    gate = jax.tree.map(lambda leaf: np.broadcast_to(STRETCH, leaf.shape), make())

    def loss(t, gate):
        return qj.expval(qj.Circuit(2, [qj.RY(t, 0), gate]), qj.Z(0))

    def reference(t):
        state = STRETCH @ expm(-0.5j * t * Y)[:, 0]
        return np.vdot(state, Z @ state).real

    slope = (reference(0.3001) - reference(0.2999)) / 2e-4
    close(jax.grad(loss)(0.3, gate), slope, 1e-5)
    close(jax.grad(loss, (0, 1))(0.3, gate)[0], slope, 1e-5)
    assert np.isnan(jax.jit(jax.grad(loss))(0.3, gate))


def test_a_kept_promise_of_unitarity_stores_no_state():
    def run(matrices):
        circuit = qj.Circuit(1, qj.repeat(lambda u: qj.Operator(u, 0, unitary=True), matrices))
        assert qj.plan(circuit).kept_states == 0
        return qj.state(circuit, STATE)

    nearly = Y + 1e-3 * RAISING
    close(jax.jit(run)(np.stack([X, nearly])), nearly @ X @ STATE, 1e-6)


def test_a_matrix_that_is_changed_in_place_is_checked_again():
    matrix = X.copy()
    circuit = jax.tree.map(lambda _: matrix, qj.Circuit(1, qj.Operator(X, 0, unitary=True)))
    assert qj.plan(circuit).kept_states == 0
    matrix[0, 0] = 1
    assert qj.plan(circuit).kept_states == 1


def test_gate_types_of_one_name_stay_apart(monkeypatch):
    monkeypatch.setitem(GATE_TABLE, "Mine", qj.I)
    for name in "Mine", "X":
        for matrix in Y, Z:
            factors = (Factor(Constant.of(matrix)),)
            gate = GateType(name, 1, lambda *_, factors=factors: factors).build((), 0)
            close(qj.state(copy.deepcopy(qj.Circuit(1, gate)), STATE), matrix @ STATE, 1e-6)
    assert pickle.loads(pickle.dumps(qj.X)) is qj.X


def test_traced_bits_of_a_state_are_checked():
    def results(bits):
        return qj.basis_state(bits), *qj.postselect(np.ones(4) / 2, [0, 1], bits)

    good, bad = (jax.jit(results)(np.array(bits)) for bits in ([1, 0], [0, 2]))
    close(good[0], [0, 0, 1, 0])
    close(good[2], 0.25)
    assert all(np.isnan(result).any() for result in bad)


def test_a_stretch_along_a_dense_vector_breaks_the_promise():
    def value(matrix):
        return qj.expval(qj.Circuit(8, qj.Operator(matrix, range(8), unitary=True)), qj.Z(0))

    close(jax.jit(value)(np.eye(256)), 1)
    assert np.isnan(jax.jit(value)(np.eye(256) + 0.1 / 256))
