"""States as real arrays of shape `(2**(wires + 1), *batch)`.

XLA's real matmuls are up to three times faster on a CPU than its complex ones. So the choice of
real or imaginary part, the *plane*, is one more bit of the index, which moves about as a wire does.
The batch comes last, so that a gather moves whole rows and a per-sample angle vectorises.
A state that is known to stay real has no such bit, and so is half as long.
"""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

PLANE = -1  # stands for that bit in a list of wires
MAX_WIRES = 30  # of a state on one device, since XLA indexes its reals in 32 bits


def index_bits(wires: Iterable[int], is_real: bool) -> tuple[int, ...]:
    """What the bits of a state's index stand for, most significant first."""
    return tuple(wires) if is_real else (PLANE, *wires)


def to_planes(state: Array) -> Array:
    """The real parts of the amplitudes, and then the imaginary parts."""
    return jnp.concatenate([state.real, state.imag])


def from_planes(planes: Array) -> Array:
    return lax.complex(*jnp.split(planes, 2))


def real_matrix(matrix: Any, axis: int = 0) -> Array:
    """The real matrix that acts on (real parts, imaginary parts) as `matrix` does.

    Its rows are along `axis`, and its columns along the next.
    """
    real, imaginary = matrix.real, matrix.imag
    upper = jnp.concatenate([real, -imaginary], axis + 1)
    lower = jnp.concatenate([imaginary, real], axis + 1)
    return jnp.concatenate([upper, lower], axis)


def as_dtype(array: Array, dtype: Any) -> Array:
    if jnp.iscomplexobj(array) and not jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError("Angles and coefficients must be real, but one has become complex.")
    return array if array.dtype == dtype else array.astype(dtype)


def trailing(array: Array, ndim: int) -> Array:
    """`array` with axes of size 1 appended up to `ndim`, to broadcast over a batch."""
    return jnp.reshape(array, array.shape + (1,) * (ndim - array.ndim))


def over_batch(vector: Array, batch: tuple[int, ...]) -> Array:
    """A vector, shared or per-sample, as one copy a sample."""
    return jnp.broadcast_to(trailing(vector, 1 + len(batch)), (len(vector), *batch))


def unbatched_like(primal: Array, cotangent: Array) -> Array:
    """A per-sample cotangent, summed over the batch if its primal is shared."""
    return cotangent.sum(axis=range(primal.ndim, cotangent.ndim))
