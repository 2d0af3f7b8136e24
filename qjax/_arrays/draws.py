"""Choosing among a few branches at random."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.xla import HIGHEST

_LONGEST_PRODUCT = 128


def draw_uniforms(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Numbers strictly between 0 and 1, since an exact 0 would pick mere rounding noise."""
    # Single precision is enough for a few branches, and JAX draws no doubles in a local x64 mode.
    numbers = jax.random.uniform(key, shape, jnp.float32) + jnp.finfo(jnp.float32).eps / 2
    return numbers.astype(dtype)


def pick(chances: Array, uniform: Array) -> Array:
    """A position on the first axis of `chances`, which need not sum to 1, for each of `uniform`.

    The threshold is above zero and at most the total, so a branch with no chance is passed over.
    """
    if len(chances) > _LONGEST_PRODUCT:
        running = jnp.cumsum(chances, axis=0)
    else:  # XLA makes several kernels of a running sum, and one of this.
        triangle = np.tri(len(chances), dtype=chances.dtype)
        running = jnp.tensordot(triangle, chances, 1, precision=HIGHEST)
    threshold = (1 - uniform) * running[-1]
    return (running < threshold[None]).sum(axis=0, dtype=jnp.int32)


def picked(values: Array, position: Array) -> Array:
    """`values` at `position` on its first axis. `position` broadcasts against the other axes."""
    numbers = lax.broadcasted_iota(jnp.int32, (len(values), *[1] * position.ndim), 0)
    return jnp.where(numbers == position[None], values, 0).sum(axis=0)


def quotient(top: Array, bottom: Array) -> Array:
    """`top / bottom` of real arrays, or 0 where `bottom` is 0, with finite derivatives."""
    return top / jnp.where(bottom == 0, jnp.inf, bottom)
