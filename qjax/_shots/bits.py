"""Random outcomes from their weights."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.draws import draw_uniforms
from qjax._caching import bounded_jit

# A uniform number has 23 bits. Spent on 7 wires, it leaves the chance of any event within 1e-5.
_MOST_WIRES_A_NUMBER = 7
_NOISE = 2.0**-24  # A branch this much lighter than the other is never taken.


@bounded_jit(2)
def draw_bits(key: Array, weights: Array, shots: int) -> tuple[Array, Array]:
    """The bits of each shot, wire 0 first, and whether every state had an outcome to draw."""
    num_wires = weights.shape[-1].bit_length() - 1
    outcomes, total = _draw_outcomes(key, weights, shots)
    # Under jit nothing can be raised, so a state with no outcomes gives -1, which is no bit.
    possible = (total > 0) & jnp.isfinite(total)
    shifts = np.expand_dims(np.arange(num_wires, dtype=np.int32)[::-1], tuple(range(weights.ndim)))
    bits = (outcomes[..., None] >> shifts) & 1
    return jnp.where(possible[..., None], bits, -1), possible.all()


def _draw_outcomes(key: Array, weights: Array, shots: int) -> tuple[Array, Array]:
    """The index of each shot, found a wire at a time down a tree of sums, and the total weight.

    A running sum over 2**20 float32 weights would lose the small ones, and could land on a zero.
    """
    levels = [weights]
    while levels[-1].shape[-1] > 1:
        levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
    total, num_wires = levels[-1], len(levels) - 1
    shape = (*weights.shape[:-1], shots)
    if num_wires == 0:
        return jnp.zeros(shape, jnp.int32), total
    # Node i has children 2i and 2i + 1. The leaves stay out, so that indices fit in 32 bits.
    tree = jnp.concatenate([total, *reversed(levels[1:])], axis=-1)
    borders = jnp.concatenate([_borders(tree), _borders(weights)], axis=-1)

    def descend(_: Array, walk: tuple[Array, Array]) -> tuple[Array, Array]:
        node, point = walk
        border = _at(borders, node)
        is_one = point >= border
        return 2 * node + is_one.astype(jnp.int32), jnp.where(is_one, point - border, point)

    stages = np.array_split(range(num_wires), math.ceil(num_wires / _MOST_WIRES_A_NUMBER))
    uniforms = draw_uniforms(key, (len(stages), *shape), weights.dtype)
    # Made from both inputs, the loop's carry is batched and sharded as its results are.
    node = jnp.ones_like(total + uniforms[0], jnp.int32)
    for wires, uniform in zip(stages, uniforms):
        point = uniform * _at(tree, node)
        node, _ = lax.fori_loop(0, len(wires), descend, (node, point))
    return node - weights.shape[-1], total


def _borders(children: Array) -> Array:
    """For each pair, how far into their weight the second starts.

    A child with no weight, or only rounding noise, gets no room at all: a point that was rounded
    onto a border would otherwise land in it.
    """
    first, second = children[..., ::2], children[..., 1::2]
    borders = jnp.where(first <= _NOISE * second, 0, first)
    return jnp.where(second <= _NOISE * first, jnp.inf, borders)


def _at(table: Array, nodes: Array) -> Array:
    # JAX would spend a pass on wrapping signed indices.
    return jnp.take_along_axis(table, nodes.astype(jnp.uint32), axis=-1, mode="promise_in_bounds")
