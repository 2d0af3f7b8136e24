"""The matrix exponential behind `unitary_from`.

It halves the generator until its norm is at most 1, sums a series, and squares once for each
halving. Unlike an eigendecomposition, that is smooth to every order where eigenvalues meet.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

# Each squaring doubles the rounding error. Past this many, the result is corrected.
_ACCURATE_SQUARINGS = 10

_matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


@functools.partial(jax.jit, static_argnums=1)
def unitary_exponential(params: Array, dtype: np.dtype) -> Array:
    """`exp(i S + A)` in `dtype`, for the symmetric and antisymmetric parts of real matrices."""
    half = params.astype(dtype) / 2
    generator = 1j * (half + half.mT) + (half - half.mT)
    fixed = lax.stop_gradient(generator)
    norm = jnp.abs(fixed).sum(axis=-1, keepdims=True).max(axis=-2, keepdims=True)
    halvings = jnp.ceil(jnp.log2(jnp.fmax(norm, 1)))

    # Reverse mode needs a bound on the squarings. Past this one, rounding has long since lost every
    # phase. The correction restores the value, and the tangent is halved once for each squaring.
    bound = np.finfo(dtype).bits
    squarings = jnp.minimum(halvings, bound)
    scaled = fixed * 0.5**halvings + (generator - fixed) * 0.5**squarings
    most = _largest_in_batch(squarings)

    def square(matrix: Array, done: Array) -> Array:
        squared = _matmul(matrix, matrix)
        # Left alone, the rounding error of many squarings would overflow.
        is_late = done >= _ACCURATE_SQUARINGS
        squared = lax.cond(is_late, _nearer_unitary, lambda matrix: matrix, squared)
        return jnp.where(done < squarings, squared, matrix)

    @jax.checkpoint  # A gradient then stores one matrix a step.
    def step(matrix: Array, done: Array) -> tuple[Array, None]:
        return lax.cond(done < most, square, lambda matrix, _: matrix, matrix, done), None

    matrix, _ = lax.scan(step, _series(scaled), jnp.arange(bound))

    # A constant factor moves the value to that of the eigendecomposition, and keeps it smooth.
    constants = fixed, lax.stop_gradient(matrix), squarings > _ACCURATE_SQUARINGS
    drift = lax.cond(most > _ACCURATE_SQUARINGS, _drift, lambda g, *_: 0 * g, *constants)
    # The adjoint method undoes a gate by its conjugate transpose, so it must be unitary.
    return _nearer_unitary(matrix + _matmul(drift, matrix))


def _series(generator: Array) -> Array:
    """The exponential of a matrix whose norm is at most 1, by Horner's rule."""
    size, dtype = generator.shape[-1], generator.dtype
    identity = jnp.broadcast_to(jnp.eye(size, dtype=dtype), generator.shape)
    terms = 11 if dtype == np.complex64 else 18  # 1 / terms! is below the dtype's rounding.

    def add_term(total: Array, power: Array) -> tuple[Array, None]:
        return identity + _matmul(generator, total) / power, None

    powers = jnp.arange(terms - 1, 0, -1).astype(dtype)
    return lax.scan(add_term, identity + generator / terms, powers)[0]


def _nearer_unitary(matrix: Array) -> Array:
    """A Newton step, which squares the distance from unitary."""
    return 1.5 * matrix - 0.5 * _matmul(matrix, _matmul(matrix.conj().mT, matrix))


def _drift(generator: Array, matrix: Array, is_large: Array) -> Array:
    """D such that `(1 + D) matrix` is the exponential of a large generator, and zero for others."""
    angles, vectors = jnp.linalg.eigh(-1j * generator, symmetrize_input=False)
    exact = _matmul(vectors * jnp.exp(1j * angles)[..., None, :], vectors.conj().mT)
    return jnp.where(is_large, _matmul(exact - matrix, matrix.conj().mT), 0)


@custom_vmap
def _largest_in_batch(counts: Array) -> Array:
    """The maximum, over the samples of `vmap` too: a per-sample `cond` runs both its branches."""
    return counts.max(initial=0)


@_largest_in_batch.def_vmap
def _largest_over_samples(size: int, is_batched: Any, counts: Array) -> tuple[Array, bool]:
    return _largest_in_batch(counts), False
