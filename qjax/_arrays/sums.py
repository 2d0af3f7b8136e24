"""Sums over a state that stay accurate in single precision.

Adding n like terms one after another loses about n roundings: a few percent at 24 wires. XLA adds
along one long axis as a tree, which loses next to nothing. But it adds one by one over many short
axes, and along the inner axis of a matmul. These functions cut such sums into pieces.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from qjax._arrays.xla import HIGHEST, kept_apart

_MOST_TERMS = 1 << 10  # that are added one by one, for an error below 3e-5
# A matmul whose result is at least this wide each way sums in blocks, and so can be longer.
_BLOCKED_WIDTH = 8
_LONGEST_BLOCKED_DOT = 1 << 17
_LONGEST_PLAIN_DOT = 1 << 11


def _stages(shape: Sequence[int], axes: Iterable[int]) -> list[list[int]]:
    """`axes` in groups that are each safe to sum at once: few terms in all, or one long axis."""
    stages: list[list[int]] = [[]]
    for axis in sorted(axes):
        terms = math.prod(shape[each] for each in stages[-1])
        if terms > 1 and shape[axis] > 1 and terms * shape[axis] > _MOST_TERMS:
            stages.append([])
        stages[-1].append(axis)
    return stages


def total(array: Array, axes: Iterable[int]) -> Array:
    """`array.sum(axes, keepdims=True)`."""
    *early, last = _stages(array.shape, axes)
    for stage in early:
        array = kept_apart(array.sum(stage, keepdims=True))
    return array.sum(last, keepdims=True)


def spread(array: Array, shape: Sequence[int]) -> Array:
    """`broadcast_to(array, shape)`, whose gradient is summed by `total`."""
    axes = [axis for axis, size in enumerate(array.shape) if size != shape[axis]]
    for number, stage in enumerate(reversed(_stages(shape, axes))):
        array = kept_apart(array) if number else array
        sizes = [shape[axis] if axis in stage else size for axis, size in enumerate(array.shape)]
        array = lax.broadcast_in_dim(array, sizes, range(array.ndim))
    return array


class Folding(NamedTuple):
    """A vector over wires, with one axis for each run of chosen wires and of other wires."""

    shape: tuple[int, ...]
    others: tuple[int, ...]  # the axes of the wires that are not chosen

    @classmethod
    def of(cls, wires: Iterable[int], chosen: Sequence[int]) -> "Folding":
        grouped = itertools.groupby(wires, lambda wire: wire in chosen)
        runs = [(is_chosen, 1 << len(list(run))) for is_chosen, run in grouped]
        others = tuple(axis for axis, (is_chosen, _) in enumerate(runs) if not is_chosen)
        return cls(tuple(size for _, size in runs), others)


def _count_pieces(length: int, width: Any, longest: int = _LONGEST_BLOCKED_DOT) -> int:
    if jax.export.is_symbolic_dim(width) or width < _BLOCKED_WIDTH:
        longest = _LONGEST_PLAIN_DOT
    count = 1
    while length // count > longest and length // count % 2 == 0:
        count *= 2
    return count


def long_dot(
    dot: Callable[[Array, Array], Array],
    left: Array,
    right: Array,
    axes: tuple[int, int],
    width: int,
    in_turn: bool = False,
    longest: int = _LONGEST_BLOCKED_DOT,
) -> Array:
    """`dot(left, right)`, which sums over a long axis of each, as a sum of shorter products.

    Args:
        dot: A matmul.
        left, right: Its operands.
        axes: The long axis of each operand.
        width: The shorter side of the matmul's result.
        in_turn: Whether to take the pieces in a loop. On a CPU that saves transposing both
            operands, but it is slow to differentiate.
        longest: The most terms of a piece, if the result is wide.
    """
    length = left.shape[axes[0]]
    count = _count_pieces(length, width, longest)
    if count == 1:
        return dot(left, right)

    def cut(array: Array, axis: int) -> Array:
        return array.reshape(*array.shape[:axis], count, length // count, *array.shape[axis + 1 :])

    def one_piece(number: Array) -> Array:
        return dot(
            lax.dynamic_index_in_dim(left, number, axes[0], keepdims=False),
            lax.dynamic_index_in_dim(right, number, axes[1], keepdims=False),
        )

    left, right = cut(left, axes[0]), cut(right, axes[1])
    if in_turn:
        return lax.map(one_piece, lax.iota("int32", count)).sum(axis=0)
    return jax.vmap(dot, axes)(left, right).sum(axis=0)


def row_products(left: Array, right: Array) -> Array:
    """`left @ right.mT`, for long rows."""

    def dot(left: Array, right: Array) -> Array:
        return jnp.matmul(left, right.mT, precision=HIGHEST)

    # Callers square these products, which doubles the error, so the pieces are short. But shorter
    # than the result is wide, their partial results would outgrow the rows.
    width = jax.core.min_dim(left.shape[-2], right.shape[-2])
    longest = jax.core.max_dim(_LONGEST_PLAIN_DOT, 4 * width)
    return long_dot(dot, left, right, (left.ndim - 1, right.ndim - 1), width, longest=longest)


@jax.custom_jvp
def long_matmul(matrix: Array, rows: Array) -> Array:
    """`matrix @ rows`, for long rows, along which the matrix's gradient is a sum."""
    return jnp.matmul(matrix, rows, precision=HIGHEST)


@functools.partial(long_matmul.defjvp, symbolic_zeros=True)
def _long_matmul_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
    (matrix, rows), (d_matrix, d_rows) = primals, tangents
    terms = []
    if not isinstance(d_rows, SymbolicZero):
        terms.append(jnp.matmul(matrix, d_rows, precision=HIGHEST))
    if not isinstance(d_matrix, SymbolicZero):
        # With a copy of the matrix for each piece, the transpose sums in pieces, then over them.
        count = _count_pieces(rows.shape[1], len(matrix))
        copies = jnp.broadcast_to(d_matrix, (count, *matrix.shape))
        pieces = rows.reshape(len(rows), count, -1)
        product = jnp.einsum("cab,bcr->acr", copies, pieces, precision=HIGHEST)
        terms.append(product.reshape(rows.shape))
    return long_matmul(matrix, rows), functools.reduce(jnp.add, terms)
