"""Which arrays the XLA versions of the kernels store.

On a CPU, XLA runs one loop for each array that it stores, and computes all else inside that loop,
as often as it is used. A `Fence` makes it store an array, in the shape that it has.
"""

from collections.abc import Callable, Sequence

from jax import Array, lax

from qjax._arrays.xla import Target

Fence = Callable[[Array], Array]


def no_fence(array: Array) -> Array:
    return array


def fence_for(target: Target) -> Fence:
    """A GPU is left to fuse, since there each stored array costs a launch."""
    return target.fence if target.platform == "cpu" else no_fence


def stored_in_pairs(arrays: Sequence[Array], fence: Fence) -> list[Array]:
    """Real arrays of one shape. As one complex array, two of them share a loop and its work."""
    if len(arrays) < 2:
        return [fence(array) for array in arrays]
    first, second, *others = arrays
    pair = fence(lax.complex(first, second))
    return [pair.real, pair.imag, *stored_in_pairs(others, fence)]
