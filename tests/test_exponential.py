import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm

import qjax as qj
from tests.oracle import close


def generator(params):
    return (1j * (params + params.mT) + (params - params.mT)) / 2


@pytest.mark.single
def test_large_phases_and_their_derivatives_in_single_precision():
    def phase(t):
        return qj.unitary_from(t.reshape(1, 1))[0, 0]

    angles = np.array([0, 0.3, 1e5, -3e7, 1e12, 1e30], np.float32)
    both = jax.vmap(lambda t: jax.jvp(phase, (t,), (jnp.ones_like(t),)))
    values, slopes = jax.jit(both)(angles)
    expected = np.exp(1j * angles.astype(float))
    close(values, expected, 1e-5)
    close(slopes, 1j * expected, 1e-4)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_the_error_is_that_of_rounding_the_parameters(dtype, rng):
    info = np.finfo(dtype)
    scales = [1, 100, 1e4] if dtype == np.complex64 else [1, 1e5, 1e9]
    params = (rng.normal(size=(3, 3, 3)) * np.reshape(scales, (3, 1, 1))).astype(info.dtype)
    weights, direction = rng.normal(size=(2, 3, 3))

    def loss(params):
        matrix = qj.unitary_from(params)
        return (matrix.real * weights).sum(), matrix

    gradients, matrices = jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))(params)
    for scale, each, gradient, matrix in zip(scales, params.astype(float), gradients, matrices):
        close(matrix, expm(generator(each)), 30 * scale * info.eps)
        close(matrix @ matrix.conj().T, np.eye(3), 10 * info.eps)
        # The derivative of exp(A) along E is the corner of exp([[A, E], [0, A]]).
        blocks = np.kron(np.eye(2), generator(each)) + np.kron(
            [[0, 1], [0, 0]], generator(direction)
        )
        slope = (expm(blocks)[:3, 3:].real * weights).sum()
        close((gradient * direction).sum(), slope, 100 * scale * info.eps)


def test_the_second_derivative_where_large_eigenvalues_meet():
    def entry(t):
        params = 1e5 * jnp.eye(2) + t * (1 - jnp.eye(2))
        return qj.unitary_from(params)[0, 0].real

    close(jax.jit(jax.hessian(entry))(0.0), -np.cos(1e5), 1e-8)
