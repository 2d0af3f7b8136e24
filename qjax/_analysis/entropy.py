"""The entropy of `ρ = A A†`, with derivatives that never divide by a gap between eigenvalues."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._analysis.spectral import log_slope
from qjax._arrays.sums import row_products

_LONGEST_ROW = 1 << 10  # A matrix with longer rows is made square before its SVD.

_matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def gram(matrix: Array) -> Array:
    """`ρ = A A†`."""
    return row_products(matrix, matrix.conj())


def _shortened(matrix: Array) -> Array:
    """A square matrix with the same ρ. An SVD of long rows would be slow and inaccurate.

    A square root of ρ would resolve its eigenvalues only to eps. But in ρ's eigenbasis each row has
    a size of its own, and rows scaled to one size keep their digits in a second product.
    """
    size, length = matrix.shape[-2:]
    if length <= max(_LONGEST_ROW, size):
        return matrix
    _, basis = jnp.linalg.eigh(gram(matrix))
    graded = gram(_matmul(basis.conj().mT, matrix))
    scales = jnp.sqrt(graded.diagonal(axis1=-2, axis2=-1).real)[..., None]
    scales = jnp.maximum(scales, jnp.finfo(scales.dtype).eps)
    values, vectors = jnp.linalg.eigh(graded / (scales * scales.mT))
    return _matmul(basis, scales * vectors * jnp.sqrt(jnp.maximum(values, 0))[..., None, :])


def _left_singular(matrix: Array) -> tuple[Array, Array]:
    """The eigenvectors of ρ, and the square roots of its eigenvalues."""
    vectors, values, _ = jnp.linalg.svd(_shortened(matrix), full_matrices=False)
    return vectors, values


def _eigenvalues(singular_values: Array) -> Array:
    """Of ρ. Singular values resolve them to eps², where ρ itself would only to eps."""
    return jnp.square(jnp.maximum(singular_values, jnp.finfo(singular_values.dtype).eps))


@jax.custom_jvp
def schmidt_entropy(matrix: Array) -> Array:
    """`-Tr ρ ln ρ`."""
    values = jnp.linalg.svd(_shortened(matrix), full_matrices=False, compute_uv=False)
    # Subtracting from 0 gives a product state the entropy 0.0, where a minus sign would give -0.0.
    return 0 - (jnp.square(values) * jnp.log(_eigenvalues(values))).sum(axis=-1)


@schmidt_entropy.defjvp
def _entropy_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # dS = -Tr (ln ρ + 1) dρ. Where the logarithm is large, the A in dρ makes the product vanish.
    (matrix,), (change,) = primals, tangents
    slope = _matmul(_log_gram(matrix), matrix) + matrix
    return schmidt_entropy(matrix), -2 * (slope.conj() * change).real.sum(axis=(-2, -1))


@jax.custom_jvp
def _log_gram(matrix: Array) -> Array:
    """`ln ρ`."""
    vectors, values = _left_singular(matrix)
    return _matmul(vectors * jnp.log(_eigenvalues(values))[..., None, :], vectors.conj().mT)


@_log_gram.defjvp
def _log_gram_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # In ρ's eigenbasis, dρ is scaled by (ln a - ln b) / (a - b).
    (matrix,), (change,) = primals, tangents
    vectors, values = _left_singular(matrix)
    a, b = _eigenvalues(values)[..., :, None], _eigenvalues(values)[..., None, :]
    rows, changed_rows = (_matmul(vectors.conj().mT, each) for each in (matrix, change))
    half = row_products(changed_rows, rows.conj())
    scaled = (half + half.conj().mT) * log_slope(a, b)
    return _log_gram(matrix), _matmul(_matmul(vectors, scaled), vectors.conj().mT)
