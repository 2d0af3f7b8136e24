"""A circulant in XLA, as a matrix or by FFT. Blocks are `(*lattice, out, in, *batch)`."""

import functools
import math
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.xla import fence_anywhere
from qjax._kernels.storing_xla import Fence, no_fence

TILE = 8  # columns that are transposed together, and rows whose products are added in one loop


def circulant_as_matrix(blocks: Array) -> Array:
    """Of shared blocks: an entry depends on its channels, and on the offset between its sites."""
    *lattice, channels, _ = blocks.shape
    by_offset = jnp.fft.ifftn(blocks, axes=range(len(lattice))).reshape(-1, channels, channels)
    sites = jnp.unravel_index(lax.iota(np.int32, len(by_offset)), lattice)
    differences = tuple(site[:, None] - site[None, :] for site in sites)
    offsets = jnp.ravel_multi_index(differences, lattice, mode="wrap")
    size = channels * len(offsets)
    # The axes (site out, site in, out, in) become (out, site out, in, site in).
    return by_offset[offsets].transpose(2, 0, 3, 1).reshape(size, size)


def convolve(
    blocks: Array, field: Array, axes: Sequence[int], fence: Fence = no_fence
) -> tuple[Array, Array]:
    """`ifftn(blocks · fftn(field))` over the lattice `axes`, and `fftn(field)`.

    The channel is the axis of `field` before those. `blocks` has one more there: out, then in.
    """
    spectrum = jnp.fft.fftn(field, axes=axes)
    channel = axes[0] - 1
    # With the lattice as one axis, and the blocks stored as reals, a CPU's loop vectorises.
    blocks = lax.collapse(blocks, axes[0] + 1, axes[-1] + 2)
    real_columns = jnp.unstack(fence(blocks.real), axis=channel + 1)
    imaginary_columns = jnp.unstack(fence(blocks.imag), axis=channel + 1)
    parts = jnp.split(lax.collapse(spectrum, axes[0], axes[-1] + 1), len(real_columns), channel)
    terms = list(zip(real_columns, imaginary_columns, parts))
    real = _sum(a * part.real - b * part.imag for a, b, part in terms)
    imaginary = _sum(a * part.imag + b * part.real for a, b, part in terms)
    mixed = fence(lax.complex(real, imaginary)).reshape(spectrum.shape)
    return jnp.fft.ifftn(mixed, axes=axes), spectrum


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def convolve_rows(
    blocks: Array, dimensions: int, state: Array, fence: Fence = fence_anywhere
) -> tuple[Array, Array]:
    """`convolve` on the last amplitudes of a complex state whose batch axes lead."""
    lattice, channels, batch = blocks.shape[:dimensions], blocks.shape[dimensions], state.shape[:-1]
    rest = state.shape[-1] // (channels * math.prod(lattice))
    field = state.reshape(*batch, rest, channels, *lattice)
    # The blocks' axes become (*batch, out, in, *lattice), in the order of the field's.
    own_batch_axes = range(dimensions + 2, blocks.ndim)
    order = (*own_batch_axes, dimensions, dimensions + 1, *range(dimensions))
    shared_axes = range(len(own_batch_axes), len(batch) + 1)
    blocks = jnp.expand_dims(blocks.transpose(order), shared_axes)
    result, spectrum = convolve(blocks, field, range(len(batch) + 2, field.ndim), fence)
    return result.reshape(state.shape), spectrum


def to_rows(planes: Array, fence: Fence) -> Array:
    """Planes of shape `(2, size, *columns)`, as a complex row for each column.

    Transposed at once, each entry would miss a CPU's cache. So tiles of columns move first.
    """
    size = planes.shape[1]
    tiles = fence(planes.reshape(2, size, -1, TILE).transpose(2, 0, 1, 3))
    return fence(lax.complex(tiles[:, 0], tiles[:, 1]).mT).reshape(-1, size)


def from_rows(rows: Array, fence: Fence) -> Array:
    """The inverse of `to_rows`, as `(2, size, tiles, TILE)`."""
    tiles = fence(rows.reshape(-1, TILE, rows.shape[1]).mT).transpose(1, 0, 2)
    is_real = lax.broadcasted_iota("int32", (2, *tiles.shape), 0) == 0
    return fence(jnp.where(is_real, tiles.real[None], tiles.imag[None]))


def outer_products(left: Array, right: Array, fence: Fence) -> Array:
    """The sum over rows of `conj(left)[out] * right[in]`, for arrays `(rows, channel, sites)`.

    The result is `(sites, out, in)`. A matmul for each site would first transpose both arrays.
    """
    pairs = list(zip(jnp.split(left[:, :, None], TILE), jnp.split(right[:, None], TILE)))
    real = _sum(a.real * b.real + a.imag * b.imag for a, b in pairs)
    imaginary = _sum(a.real * b.imag - a.imag * b.real for a, b in pairs)
    return fence(lax.complex(real, imaginary)).sum(axis=0).transpose(2, 0, 1)


def xla_transform(
    dimensions: int, keeps_spectrum: bool, blocks: Array, state: Array
) -> list[Array]:
    """As `circulant.transform`, the Pallas kernel."""
    result, spectrum = convolve(blocks, lax.complex(*state), range(1, 1 + dimensions))
    outputs = [result, spectrum] if keeps_spectrum else [result]
    return [jnp.stack([output.real, output.imag]) for output in outputs]
