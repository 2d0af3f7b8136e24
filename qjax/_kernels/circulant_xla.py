"""A circulant in XLA, as a matrix or by FFT. Blocks are `(*lattice, out, in, *batch)`."""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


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


def convolve(blocks: Array, field: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """`ifftn(blocks · fftn(field))` over the lattice `axes`, and `fftn(field)`.

    The channel is the axis of `field` before those. `blocks` has one more there: out, then in.
    """
    spectrum = jnp.fft.fftn(field, axes=axes)
    channel = axes[0] - 1
    columns = jnp.unstack(blocks, axis=channel + 1)
    parts = jnp.split(spectrum, len(columns), channel)
    mixed = functools.reduce(jnp.add, map(jnp.multiply, columns, parts))
    return jnp.fft.ifftn(mixed, axes=axes), spectrum


def convolve_rows(blocks: Array, dimensions: int, state: Array) -> tuple[Array, Array]:
    """`convolve` on the last amplitudes of a complex state whose batch axes lead."""
    lattice, channels, batch = blocks.shape[:dimensions], blocks.shape[dimensions], state.shape[:-1]
    rest = state.shape[-1] // (channels * math.prod(lattice))
    field = state.reshape(*batch, rest, channels, *lattice)
    # The blocks' axes become (*batch, out, in, *lattice), in the order of the field's.
    own_batch_axes = range(dimensions + 2, blocks.ndim)
    order = (*own_batch_axes, dimensions, dimensions + 1, *range(dimensions))
    shared_axes = range(len(own_batch_axes), len(batch) + 1)
    blocks = jnp.expand_dims(blocks.transpose(order), shared_axes)
    result, spectrum = convolve(blocks, field, range(len(batch) + 2, field.ndim))
    return result.reshape(state.shape), spectrum


def xla_transform(
    dimensions: int, keeps_spectrum: bool, blocks: Array, state: Array
) -> list[Array]:
    """As `circulant.transform`, the Pallas kernel."""
    result, spectrum = convolve(blocks, lax.complex(*state), range(1, 1 + dimensions))
    outputs = [result, spectrum] if keeps_spectrum else [result]
    return [jnp.stack([output.real, output.imag]) for output in outputs]
