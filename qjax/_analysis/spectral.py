"""Entropy and fidelity of density matrices, with finite derivatives at equal eigenvalues."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def _spectrum(rho: Array) -> tuple[Array, Array, Array]:
    """The eigenvalues and eigenvectors, and the size below which an eigenvalue is only rounding."""
    values, vectors = jnp.linalg.eigh(rho)
    info = jnp.finfo(values.dtype)
    floor = jnp.maximum(4 * info.eps * values.max(axis=-1, keepdims=True), info.tiny)
    return jnp.where(values < floor, 0, values), vectors, floor


def _matrix_function(
    function: Callable[[Array, Array], Array], slope: Callable[[Array, Array, Array], Array]
) -> Callable[[Array], Array]:
    """`function(eigenvalues, floor)` of a matrix. `slope` is its divided difference."""

    @jax.custom_jvp
    def of_matrix(rho: Array) -> Array:
        values, vectors, floor = _spectrum(rho)
        return _matmul(vectors * function(values, floor)[..., None, :], vectors.conj().mT)

    @of_matrix.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        # In ρ's eigenbasis, each entry of dρ is scaled by the slope between its two eigenvalues.
        values, vectors, floor = _spectrum(*primals)
        change = _matmul(_matmul(vectors.conj().mT, *tangents), vectors)
        scaled = change * slope(values[..., :, None], values[..., None, :], floor[..., None])
        return of_matrix(*primals), _matmul(_matmul(vectors, scaled), vectors.conj().mT)

    return of_matrix


def log_slope(a: Array, b: Array) -> Array:
    """`(ln a - ln b) / (a - b)`, which tends to `1 / a` at a = b."""
    low = jnp.minimum(a, b)
    gap = jnp.maximum(jnp.abs(a - b) / low, jnp.finfo(low.dtype).eps)
    return jnp.log1p(gap) / gap / low


def _root_slope(a: Array, b: Array, _: Array) -> Array:
    total = jnp.sqrt(a) + jnp.sqrt(b)
    return jnp.where(total > 0, 1 / total, 0)


_log = _matrix_function(
    lambda values, floor: jnp.log(jnp.maximum(values, floor)),
    lambda a, b, floor: log_slope(jnp.maximum(a, floor), jnp.maximum(b, floor)),
)
_root = _matrix_function(lambda values, _: jnp.sqrt(values), _root_slope)


@jax.custom_jvp
def mixed_entropy(rho: Array) -> Array:
    """`-Tr ρ ln ρ`."""
    values, _, floor = _spectrum(rho)
    return 0 - (values * jnp.log(jnp.maximum(values, floor))).sum(axis=-1)


@mixed_entropy.defjvp
def _entropy_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (rho,), (change,) = primals, tangents
    by_log = (_log(rho).conj() * change).real.sum(axis=(-2, -1))
    return mixed_entropy(rho), -by_log - change.trace(axis1=-2, axis2=-1).real


def mixed_fidelity(rho: Array, sigma: Array) -> Array:
    """`(Tr √(√ρ σ √ρ))²`. That trace is the sum of the singular values of `√ρ √σ`."""
    values = jnp.linalg.svd(_matmul(_root(rho), _root(sigma)), compute_uv=False)
    return jnp.square(values.sum(axis=-1))
