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

from qjax._caching import bounded_jit

# Each squaring doubles the distance from unitary, so a Newton step follows each round of them.
_ROUND = 8

_matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


@bounded_jit(1)
def unitary_exponential(params: Array, dtype: np.dtype) -> Array:
    """`exp(i S + A)` in `dtype`, for the symmetric and antisymmetric parts of real matrices."""
    half, size = params.astype(np.finfo(dtype).dtype) / 2, params.shape[-1]
    symmetric, antisymmetric = half + half.mT, half - half.mT
    # A multiple of the identity is a phase, which needs no squaring however large it is.
    shift = lax.stop_gradient(symmetric.trace(axis1=-2, axis2=-1) / size)[..., None, None]
    identity = jnp.broadcast_to(jnp.eye(size, dtype=half.dtype), half.shape)
    generator = lax.complex(antisymmetric, symmetric - shift * identity)

    norm = jnp.abs(lax.stop_gradient(generator)).sum(-1, keepdims=True).max(-2, keepdims=True)
    halvings = jnp.ceil(jnp.log2(jnp.fmax(norm, 1)))

    def square(matrix: Array, done: Array) -> tuple[Array, None]:
        return jnp.where(done < halvings, _matmul(matrix, matrix), matrix), None

    def one_round(matrix: Array, done: Any) -> tuple[Array, None]:
        matrix, _ = lax.scan(square, matrix, done + jnp.arange(_ROUND))
        return _nearer_unitary(matrix), None

    @jax.checkpoint  # The gradient of a small matrix then stores nothing for these.
    def later_rounds(matrix: Array) -> Array:
        # After a squaring for each of its digits, no phase is left that rounding has not lost.
        starts = jnp.arange(_ROUND, np.finfo(dtype).nmant + 1, _ROUND)
        return _nearer_unitary(lax.scan(one_round, matrix, starts)[0])

    matrix, _ = one_round(_series(generator * 0.5**halvings), 0)
    # A GPU would stop to ask the host which way to go, so it always takes the later rounds.
    is_large = _largest_in_batch(halvings) > _ROUND
    goes_on = lax.platform_dependent(is_large, cpu=jnp.asarray, default=jnp.ones_like)
    matrix = lax.cond(goes_on, later_rounds, lambda matrix: matrix, matrix)
    return matrix * lax.complex(jnp.cos(shift), jnp.sin(shift))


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
    """A Newton step. The adjoint method undoes a gate by its conjugate transpose, and needs it."""
    return 1.5 * matrix - 0.5 * _matmul(matrix, _matmul(matrix.conj().mT, matrix))


@custom_vmap
def _largest_in_batch(counts: Array) -> Array:
    """The maximum, over the samples of `vmap` too: a per-sample `cond` runs both its branches."""
    return counts.max(initial=0)


@_largest_in_batch.def_vmap
def _largest_over_samples(size: int, is_batched: Any, counts: Array) -> tuple[Array, bool]:
    return _largest_in_batch(counts), False
