"""Pauli words on a real state, as bit masks, and sums of their signs over all basis states.

A word's sign at an index is the product of its signs at the index's high and low halves. So many
words make two short tables, and a weighted sum of them is one small matmul.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.planes import PLANE, trailing
from qjax._arrays.sums import long_dot, total
from qjax._arrays.xla import HIGHEST, Target
from qjax._circuit.words import Masks, signed, word_masks

MAX_TERMS = 256  # in one pair of tables, which then stay far smaller than the state


class RealWord(NamedTuple):
    """A word on a real state: its masks cover the PLANE, and all that is left is a sign."""

    sign: int
    masks: Masks


def sign_and_i(power: int) -> tuple[int, bool]:
    """`i**power` as a sign, and whether that multiplies i."""
    return (1 if power % 4 < 2 else -1), power % 2 == 1


def real_word(
    letters: Iterable[tuple[int, str]], shift: Mapping[int, int], times_i: bool
) -> RealWord:
    """A word, or i times it, for an index that has each wire at bit `shift[wire]`."""
    masks = word_masks(letters, shift)
    sign, has_i = sign_and_i(int(times_i) - masks.ys)
    if has_i:  # i takes (re, im) to (-im, re)
        plane = 1 << shift[PLANE]
        masks = masks._replace(flip=masks.flip | plane, signs=masks.signs | plane)
    return RealWord(-sign if has_i else sign, masks)


class SignedTerms(NamedTuple):
    """Functions `weight · (-1)**popcount(i & signs) · [i & tested == value]` of a basis index i."""

    masks: Any  # (terms, 3): signs, tested, value
    weights: Any


def signed_terms(
    terms: Iterable[tuple[float, RealWord]], size: int, dtype: np.dtype
) -> SignedTerms:
    """Tables for `size` terms, of which those past `terms` are zero."""
    masks, weights = np.zeros((size, 3), np.uint32), np.zeros(size, dtype)
    for index, (weight, (sign, word)) in enumerate(terms):
        masks[index], weights[index] = (word.signs, word.tested, word.value), sign * weight
    return SignedTerms(masks, weights)


def padded_size(count: int) -> int:
    """The next power of eight. Tables of a few sizes can share their compiled code."""
    return 8 ** math.ceil(math.log2(count) / 3) if count else 0


def mask_signs(index: Array, masks: Any, weights: Any = 1) -> Array:
    """`weights` times the value, 0 or ±1, at `index` of each row (signs, tested, value)."""
    signs, tested, value = jnp.unstack(jnp.asarray(masks), axis=-1)
    return signed(weights, index, signs, tested, value, jnp)


@functools.partial(jax.jit, static_argnames=("size", "low"))
def sign_tables(terms: SignedTerms, size: int, low: int) -> tuple[Array, Array]:
    """Two tables, `(size // low, terms)` and `(low, terms)`, whose outer product is the terms."""
    signs, tested, value = jnp.unstack(lax.expand_dims(terms.masks, [0]), axis=2)

    def table(count: int, step: int, weights: Array) -> Array:
        index = lax.mul(lax.broadcasted_iota(jnp.uint32, (count, 1), 0), np.uint32(step))
        own_value = lax.bitwise_and(value, np.uint32((count - 1) * step))
        return signed(weights, index, signs, tested, own_value, jnp)

    weights = lax.expand_dims(terms.weights, [0])
    return table(size // low, low, weights), table(low, 1, jnp.ones_like(weights))


def _low_size(terms: SignedTerms, size: int, batch: Sequence[int]) -> int:
    # With more samples than terms, one full table is smaller than the states that it meets.
    is_whole = math.prod(batch) >= 2 * max(len(terms.weights), 8)
    return 1 if is_whole else 1 << (size.bit_length() // 2)


def sum_terms(terms: SignedTerms, values: Array, size: int) -> Array:
    """`Σ_t values[t] · term_t(i)` for each basis index i: `(terms, *batch)` to `(size, *batch)`."""
    batch = values.shape[1:]
    high, low = sign_tables(terms, size, _low_size(terms, size, batch))
    scaled = trailing(low.T, values.ndim + 1) * values[:, None]
    return jnp.tensordot(high, scaled, 1, precision=HIGHEST).reshape(size, *batch)


def term_totals(terms: SignedTerms, weights: Array, target: Target) -> Array:
    """`Σ_i weights[i] · term_t(i)` for each term: the transpose of `sum_terms`."""
    size, *batch = weights.shape
    high, low = sign_tables(terms, size, _low_size(terms, size, batch))
    halves = weights.reshape(len(high), len(low), *batch)
    if len(terms.weights) == 1:  # As a product of a vector and a matrix, this would be slow.
        rows = total(halves * trailing(low.T, halves.ndim), [1])[:, 0]
        return total(rows * trailing(high[:, 0], rows.ndim), [0])
    dot = functools.partial(jnp.tensordot, axes=1, precision=HIGHEST)
    width = min(len(terms.weights), halves[0].size)
    partial = long_dot(dot, target.fence(high.T), halves, (1, 0), width, target.has_cheap_loops)
    # Fused with this sum, the matmul would be cut into pieces too small to share between threads.
    return (target.isolate(partial) * trailing(low.T, partial.ndim)).sum(axis=1)
