"""Entropy and fidelity of density matrices, with finite derivatives at equal eigenvalues."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._arrays.draws import quotient

_matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def _floor(values: Array) -> Array:
    """The size below which an eigenvalue or a singular value is only rounding."""
    info = jnp.finfo(values.dtype)
    return jnp.maximum(4 * info.eps * values.max(axis=-1, keepdims=True), info.tiny)


def _spectrum(rho: Array) -> tuple[Array, Array, Array]:
    """The eigenvalues and eigenvectors, and the eigenvalues' floor."""
    values, vectors = jnp.linalg.eigh(rho)
    floor = _floor(values)
    return jnp.where(values < floor, 0, values), vectors, floor


def _from_spectrum(values: Array, vectors: Array) -> Array:
    return _matmul(vectors * values[..., None, :], vectors.conj().mT)


def _scaled_in_basis(matrix: Array, vectors: Array, factors: Array) -> Array:
    """`matrix`, with each of its entries in the basis `vectors` scaled by one of `factors`."""
    entries = _matmul(_matmul(vectors.conj().mT, matrix), vectors)
    return _matmul(_matmul(vectors, entries * factors), vectors.conj().mT)


def log_slope(a: Array, b: Array) -> Array:
    """`(ln a - ln b) / (a - b)`, which tends to `1 / a` at a = b."""
    low = jnp.minimum(a, b)
    gap = jnp.maximum(jnp.abs(a - b) / low, jnp.finfo(low.dtype).eps)
    return jnp.log1p(gap) / gap / low


@jax.custom_jvp
def _log(rho: Array) -> Array:
    values, vectors, floor = _spectrum(rho)
    return _from_spectrum(jnp.log(jnp.maximum(values, floor)), vectors)


@_log.defjvp
def _log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """In ρ's eigenbasis, each entry of dρ is scaled by the slope between its two eigenvalues."""
    (rho,), (change,) = primals, tangents
    values, vectors, floor = _spectrum(rho)
    values = jnp.maximum(values, floor)
    slopes = log_slope(values[..., :, None], values[..., None, :])
    return _log(rho), _scaled_in_basis(change, vectors, slopes)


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


@jax.custom_jvp
def _root(rho: Array) -> Array:
    values, vectors, _ = _spectrum(rho)
    return _from_spectrum(jnp.sqrt(values), vectors)


@_root.defjvp
def _root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The change X solves `√ρ X + X √ρ = dρ`. As a solve, it needs no eigenvector's derivative."""
    (rho,), (change,) = primals, tangents
    root, (values, vectors, _) = _root(rho), _spectrum(lax.stop_gradient(rho))
    sums = jnp.sqrt(values)[..., :, None] + jnp.sqrt(values)[..., None, :]
    factors = quotient(jnp.ones_like(sums), sums)
    return root, lax.custom_linear_solve(
        lambda x: _matmul(root, x) + _matmul(x, root),
        change,
        solve=lambda _, right: _scaled_in_basis(right, vectors, factors),
        transpose_solve=lambda _, right: _scaled_in_basis(right, vectors.conj(), factors),
    )


def _singular_parts(matrix: Array) -> tuple[Array, Array, Array]:
    """U, S and V† of `matrix = U S V†`, with zeros for the singular values that are rounding."""
    left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
    return left, jnp.where(values < _floor(values), 0, values), right


@jax.custom_jvp
def _polar_factor(matrix: Array) -> Array:
    """`U V†`, over the singular values that are not zero."""
    left, values, right = _singular_parts(matrix)
    return _matmul(left * (values > 0)[..., None, :], right)


@_polar_factor.defjvp
def _polar_factor_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """It divides by sums of singular values, where those of U and V divide by differences."""
    (matrix,), (change,) = primals, tangents
    left, values, right = _singular_parts(matrix)
    entries = _matmul(_matmul(left.conj().mT, change), right.conj().mT)
    of_row, of_column = values[..., :, None], values[..., None, :]
    turned = entries - entries.conj().mT * ((of_row > 0) & (of_column > 0))
    sums = of_row + of_column
    scaled = turned * quotient(jnp.ones_like(sums), sums)
    return _polar_factor(matrix), _matmul(_matmul(left, scaled), right)


@jax.custom_jvp
def _trace_norm(matrix: Array) -> Array:
    return jnp.linalg.svd(matrix, compute_uv=False).sum(axis=-1)


@_trace_norm.defjvp
def _trace_norm_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (matrix,), (change,) = primals, tangents
    return _trace_norm(matrix), (_polar_factor(matrix).conj() * change).real.sum(axis=(-2, -1))


def mixed_fidelity(rho: Array, sigma: Array) -> Array:
    """`(Tr √(√ρ σ √ρ))²`. That trace is the sum of the singular values of `√ρ √σ`."""
    return jnp.square(_trace_norm(_matmul(_root(rho), _root(sigma))))
