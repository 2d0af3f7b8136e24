"""Random outcomes from their weights."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from qjax._arrays.draws import draw_uniforms
from qjax._caching import bounded_jit


@bounded_jit(2)
def draw_bits(key: Array, weights: Array, shots: int) -> tuple[Array, Array]:
    """Draws one wire at a time, down a tree of pairwise sums.

    A running sum over 2**20 float32 weights would lose the small ones, and could land on a zero.
    """
    levels = [weights]
    while levels[-1].shape[-1] > 1:
        levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
    total = levels[-1]
    # Node i has children 2i and 2i + 1. The leaves stay out, so that indices fit in 32 bits.
    tree = jnp.concatenate([total, *reversed(levels[1:])], axis=-1)

    def descend(table: Array, node: Array, uniform: Array) -> tuple[Array, Array]:
        zero = jnp.take_along_axis(table, 2 * node, axis=-1)
        one = jnp.take_along_axis(table, 2 * node + 1, axis=-1)
        # The second test keeps rounding from choosing a branch that has no weight.
        is_one = (uniform * (zero + one) < one) | (zero == 0)
        bit = is_one.astype(jnp.int32)
        return 2 * node + bit, bit

    shape = (*weights.shape[:-1], shots)
    uniforms = draw_uniforms(key, (len(levels) - 1, *shape), weights.dtype)
    # Made from both inputs, the scan's carry is batched and sharded as its results are.
    root = jnp.ones_like(total + uniforms.sum(axis=0), jnp.int32)
    node, bits = lax.scan(functools.partial(descend, tree), root, uniforms[:-1])
    if len(uniforms):
        _, last = descend(weights, node - weights.shape[-1] // 2, uniforms[-1])
        bits = jnp.concatenate([bits, last[None]])
    bits = jnp.moveaxis(bits, 0, -1)
    # Under jit nothing can be raised, so a state with no outcomes gives -1, which is no bit.
    possible = (total > 0) & jnp.isfinite(total)
    return jnp.where(possible[..., None], bits, -1), possible.all()
