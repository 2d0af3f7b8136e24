"""Long lists of observables, which are measured from tables."""

import jax
import numpy as np
import pytest

import qjax as qj
from tests import oracle

N = 4


def _terms(rng, count):
    sizes = [1] * count + [3] * (count // 2) + [9]
    return [oracle.random_terms(rng, N, size) for size in sizes]


@pytest.mark.parametrize("verb", [qj.expval, qj.variance])
@pytest.mark.parametrize("devices", [1, 2])
def test_values_and_gradients(verb, devices, rng):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:devices], ("state",))
    terms, specs = _terms(rng, 40), oracle.random_specs(rng, N, 10, 2)
    initial, weights = 1.3 * oracle.random_state(rng, N), rng.normal(size=len(terms))

    def loss(angles):
        observables = [angles[2] * qj.PauliSum(each) for each in terms]
        return (
            verb(oracle.build(specs, N, angles), observables, initial=initial, mesh=mesh) @ weights
        )

    def reference(angles):
        state = oracle.run(specs, N, angles, initial)
        images = np.array([angles[2] * oracle.dense(each, N) @ state for each in terms])
        means = (images @ state.conj()).real
        variances = np.square(abs(images)).sum(axis=1) - means**2
        return (means if verb is qj.expval else variances) @ weights

    oracle.check_gradient(loss, reference, rng.normal(size=3))


def test_the_program_does_not_grow_with_the_list(rng):
    def lines(count):
        words = ["".join(rng.choice(list("XYZ"), N)) for _ in range(count)]
        observables = [qj.PauliSum([(1.0, word, range(N))]) for word in words]
        gradient = jax.grad(lambda t: qj.variance(qj.Circuit(N, qj.RY(t, 0)), observables).sum())
        return jax.jit(gradient).lower(0.1).as_text().count("\n")

    assert lines(1000) < 1.1 * lines(20)


@pytest.mark.parametrize("verb", [qj.expval, qj.variance])
def test_many_small_arrays(verb, rng):
    state = oracle.random_state(rng, N)
    pairs = [tuple(map(int, rng.permutation(N - 1)[:2])) for _ in range(12)]
    matrices = [(m := oracle.random_unitary(rng, 4)) + m.conj().T for _ in pairs]
    diagonal = rng.normal(size=4)

    def observables(scale):
        terms = [qj.Hermitian(scale * m, pair) @ qj.Y(N - 1) for m, pair in zip(matrices, pairs)]
        return [sum(terms), 2 * qj.DiagonalObservable(diagonal, (2, 0))]

    def reference(x):
        images = [qj.matrix(each, N) @ state for each in observables(x[0])]
        means = np.array([np.vdot(state, image).real for image in images])
        squares = sum(np.vdot(image, image).real for image in images)
        return means.sum() if verb is qj.expval else squares - np.square(means).sum()

    oracle.check_gradient(lambda x: verb(state, observables(x[0])).sum(), reference, np.ones(1))
