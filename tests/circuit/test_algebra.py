"""Complex multiples, products, powers and commutators equal those of dense matrices."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax import X, Y, Z, commutator
from tests import oracle
from tests.oracle import close

N = 3
power = np.linalg.matrix_power

# Each is written once, for observables and for matrices.
EXPRESSIONS = {
    "multiple": lambda a, b, bracket, power: (2 - 1j) * (1j * a) + b / 1j,
    "product": lambda a, b, bracket, power: a @ (1j * b) @ a,
    "power": lambda a, b, bracket, power: power(a, 3) + power(a @ b, 2) + power(b, 0),
    "commutator": lambda a, b, bracket, power: bracket(a, b),
    "nested": lambda a, b, bracket, power: bracket(bracket(a, b), (1 + 1j) * a @ b),
}


def dense_bracket(a, b):
    return a @ b - b @ a


def random_sum(rng, count):
    terms = oracle.random_terms(rng, N, count)
    return qj.PauliSum(terms), oracle.dense(terms, N)


@pytest.mark.parametrize("name", EXPRESSIONS)
@pytest.mark.parametrize("count", [2, 12])  # Long sums are multiplied as tables.
@pytest.mark.parametrize("extra", ["words", "projector", "matrix"])
def test_expressions_equal_dense_ones(name, count, extra, rng):
    (a, dense_a), (b, dense_b) = random_sum(rng, count), random_sum(rng, count)
    if extra != "words":
        on_first = np.diag([0, 1]) if extra == "projector" else np.array([[1, 2j], [-2j, 3]])
        a += qj.Projector([1], 0) if extra == "projector" else qj.Hermitian(on_first, 0)
        dense_a = dense_a + np.kron(on_first, np.eye(4))
    found = EXPRESSIONS[name](a, b, commutator, pow)
    expected = EXPRESSIONS[name](dense_a, dense_b, dense_bracket, power)
    for each in found, found.simplify():
        close(qj.matrix(each, N), expected, 1e-8)
        if extra != "matrix":
            assert len(each) == len(list(each))
            close(qj.matrix(qj.PauliSum(each), N), expected, 1e-8)
    if extra == "words":
        words = map("".join, itertools.product("IXYZ", repeat=N))
        weights = [np.vdot(oracle.dense([(1, word, range(N))], N), expected) for word in words]
        assert len(found.simplify()) == sum(abs(weight) > 1e-8 for weight in weights)


def test_terms_are_counted_listed_and_merged():
    h = 2 * Z(1) @ X(0) + (1 + 1j) * Y(2) + 0.1 - X(0) @ Z(1) + 0.2 * qj.I(5) - 0.3
    assert (len(h), len(h.simplify())) == (6, 2)
    assert list(h.simplify()) == [(1, "XZ", (0, 1)), (1 + 1j, "Y", (2,))]
    assert list(X(0) @ Y(0)) == [(1j, "Z", (0,))]
    assert list(np.exp(1j * np.pi) * Z(0)) == [(-1, "Z", (0,))]
    nearly = (1 + 1e-9) * Z(0) - Z(0)
    assert (len(nearly.simplify()), len(nearly.simplify(1e-8))) == (1, 0)
    nothing = commutator(Z(0), Z(0) @ X(1))
    assert len(nothing) == 0
    assert nothing
    assert qj.expval(qj.Circuit(1), [nothing, X(0) ** 2]).tolist() == [0, 1]


@pytest.mark.single
def test_traced_coefficients_in_single_precision(rng):
    coefficients, words, wires = zip(*oracle.random_terms(rng, N, 8))
    (b, dense_b), state = random_sum(rng, 8), oracle.random_state(rng, N)

    def hermitian(a, b, t, bracket, power):
        return 1j * t * bracket(a, b) + power(a, 3) + (a @ b + b @ a) + a @ b @ a

    def loss(x):
        h = hermitian(qj.PauliSum.from_words(x[1:], words, wires), b, x[0], commutator, pow)
        return qj.expval(state, h.simplify())

    def reference(x):
        a = oracle.dense(list(zip(x[1:], words, wires)), N)
        return np.vdot(state, hermitian(a, dense_b, x[0], dense_bracket, power) @ state).real

    x = np.array([0.3, *coefficients])
    value, gradient = jax.jit(jax.value_and_grad(loss))(jnp.asarray(x))
    steps = 1e-6 * np.eye(len(x))
    close(value, reference(x), 1e-3)
    close(gradient, [(reference(x + h) - reference(x - h)) / 2e-6 for h in steps], 1e-3)


def test_what_is_not_hermitian_is_never_measured():
    zero, matrix = np.array([1.0, 0.0]), qj.Hermitian(np.diag([1, 2]), 0)
    for h in commutator(X(0), Y(0)), commutator(matrix, X(0)), 1j * matrix, Z(0) + 1j:
        with pytest.raises(ValueError, match="not Hermitian"):
            qj.expval(zero, h)
    with pytest.raises(ValueError, match="not Hermitian"):
        jax.eval_shape(lambda t: qj.expval(zero, commutator(t * X(0), Y(0))), 1.0)
    scaled = jax.jit(lambda c: qj.expval(zero, c * commutator(X(0), Y(0))))
    assert scaled(1j) == -2
    assert np.isnan(scaled(1 + 1j))
    close(qj.expval(np.array([1, 1j]) / 2**0.5, 1j * commutator(matrix, X(0))), 1)


def test_a_listed_projector_is_measured_as_it_was(rng):
    h = 2 * qj.Projector([1, 0], (2, 0)) @ X(1) + Z(0)
    assert list(h) == [(2, "0X1", (0, 1, 2)), (1, "Z", (0,))]
    state, matrix = oracle.random_state(rng, N), np.asarray(qj.matrix(h, N))
    again = qj.PauliSum.from_words(*map(list, zip(*h)))
    close(qj.expval(state, again), np.vdot(state, matrix @ state).real)


def test_products_of_matrices_need_only_be_hermitian_together(rng):
    first, second = np.diag([1.0, 2.0]), np.array([[1, 2j], [-2j, 3]])
    terms = [
        [(rng.normal(), word, (1, 2)) for word in words] for words in (["XY", "ZI"] * 4, ["YY"])
    ]
    state = oracle.random_state(rng, N)

    def hermitian(a, b, c, d, bracket):
        both = a @ b + b @ a
        return [both, both @ c, 1j * bracket(both @ c, d), bracket(a, b) @ bracket(c, d)]

    def means(first):
        a, b = qj.Hermitian(first, 0), qj.Hermitian(second, 0)
        sums = hermitian(a, b, *map(qj.PauliSum, terms), commutator)
        return qj.expval(state, [sum(sums), sum(sums).simplify()])

    matrices = [np.kron(each, np.eye(4)) for each in (first, second)]
    total = sum(hermitian(*matrices, *(oracle.dense(each, N) for each in terms), dense_bracket))
    for run in means, jax.jit(means):
        close(run(first), [np.vdot(state, total @ state).real] * 2)
