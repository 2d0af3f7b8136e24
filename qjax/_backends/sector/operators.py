"""A real sum of moves as an operator on a sector, whose states are matrices.

Moves on one factor alone add up to one matrix, which multiplies the state from that side. The rest
are sorted by their part on the rows. Each such part picks some rows, and one matrix acts on their
columns. For a molecule that is a gather of rows and a stack of matmuls, as in full CI.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.xla import HIGHEST, fence_anywhere, take_rows, zeros_after
from qjax._backends.sector import cost
from qjax._backends.sector.basis import Factor, Links, Sector
from qjax._backends.sector.frame import Move

_MOST_DENSE_ENTRIES = 1 << 27
_MOST_GATHERED = 1 << 18  # reals at once, by a sparse product

Numbered = list[tuple[int, Move]]  # moves, each with the number of its amplitude


class Block(NamedTuple):
    """A stack of matrices on one factor, before its tables are built."""

    factor: Factor
    matrices: list[Numbered]
    picks: list[Move]  # for each matrix, the move on the rows; none if it acts on all as they are
    vectors: int  # that each matrix multiplies

    def count_entries(self) -> int:
        return sum(self.factor.count(move) for matrix in self.matrices for _, move in matrix)

    def times(self) -> tuple[float, float]:
        """With dense matrices, and with sparse ones."""
        entries, size = self.count_entries(), len(self.matrices) * self.factor.size**2
        dense = cost.sparse_time(entries, 1) + cost.dense_time(size, self.vectors)
        picking = cost.sparse_time(len(self.picks) * self.vectors, self.factor.size)
        sparse = cost.sparse_time(entries, self.vectors)
        return picking + (dense if size <= _MOST_DENSE_ENTRIES else math.inf), picking + sparse


def in_blocks(sector: Sector, moves: Sequence[Move]) -> list[Block]:
    """Each move must test the bits that it flips."""
    rows, columns = sector.rows, sector.columns
    on_rows: Numbered = []
    by_pick: dict[Move, Numbered] = {}
    for number, move in enumerate(moves):
        if move.support & columns.mask:
            by_pick.setdefault(move.within(rows.mask), []).append((number, move))
        else:
            on_rows.append((number, move))

    blocks = [Block(rows, [on_rows], [], columns.size)] if on_rows else []
    if on_columns := by_pick.pop(Move(), None):
        blocks.append(Block(columns, [on_columns], [], rows.size))
    # Picks of about as many rows are padded to one length.
    by_length: dict[int, list[Move]] = {}
    for pick in by_pick:
        by_length.setdefault(rows.count(pick).bit_length(), []).append(pick)
    for picks in by_length.values():
        longest = max(map(rows.count, picks))
        blocks.append(Block(columns, [by_pick[pick] for pick in picks], picks, longest))
    return blocks


class BlockTables(NamedTuple):
    is_on_rows: bool
    is_dense: bool
    picks: Links | None  # each of shape (matrices, vectors)
    # The entries. Rows and columns count on through the stack.
    rows: np.ndarray
    columns: np.ndarray
    amplitudes: np.ndarray  # Twice the number of the entry's amplitude, and 1 more if negated.


def build_block(sector: Sector, block: Block) -> BlockTables:
    factor, entries = block.factor, []
    for position, matrix in enumerate(block.matrices):
        links = [factor.links(move) for _, move in matrix]
        rows, columns, signs = map(np.concatenate, zip(*links))
        numbers = np.repeat([number for number, _ in matrix], [len(each.rows) for each in links])
        start = position * factor.size
        entries.append(np.stack([start + rows, start + columns, 2 * numbers + (signs < 0)]))
    picks = None
    if block.picks:
        padded = np.zeros((3, len(block.picks), block.vectors), np.int32)
        for position, links in enumerate(map(sector.rows.links, block.picks)):
            padded[:, position, : len(links.rows)] = links
        picks = Links(*padded)
    dense, sparse = block.times()
    rows, columns, amplitudes = np.concatenate(entries, axis=1).astype(np.int32)
    return BlockTables(factor is sector.rows, dense < sparse, picks, rows, columns, amplitudes)


def apply_blocks(blocks: Sequence[BlockTables], amplitudes: Array, state: Array) -> Array:
    """`Σ amplitude · move`, applied to a real state of shape `(rows, columns)`."""
    signed = jnp.stack([amplitudes, -amplitudes], axis=1).ravel()
    image = _zeros_for(state[0] * amplitudes[:1].sum(), state.shape)
    for block in blocks:
        if block.is_on_rows:
            image += _multiply(block, signed, state.T[None])[0].T
        elif block.picks is None:
            image += _multiply(block, signed, state[None])[0]
        else:
            rows, columns, signs = block.picks
            picked = take_rows(state, columns, unique=False) * signs.astype(state.dtype)[..., None]
            image = _add_rows(image, rows, _multiply(block, signed, picked))
    return image


def _add_rows(array: Array, rows: Array | np.ndarray, values: Array) -> Array:
    return array.at[rows].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _zeros_for(values: Array, shape: tuple[int, ...]) -> Array:
    """Zeros that are batched and sharded as `values` are, which a scatter of those needs."""
    return jnp.broadcast_to(zeros_after(lax.stop_gradient(values.ravel()[:1].sum())), shape)


def sum_by(values: Array, groups: np.ndarray, count: int) -> Array:
    """For each of `count` groups, the sum of the `values` that are in it."""
    return _add_rows(_zeros_for(values, (count,)), groups.astype(np.int32), values)


def _multiply(block: BlockTables, signed: Array, vectors: Array) -> Array:
    """Each matrix times its own vectors, which have the shape `(matrices, vectors, strings)`."""
    count, width, size = vectors.shape
    values = take_rows(signed, block.amplitudes, unique=False)
    if block.is_dense:
        places = block.columns * size + block.rows % size
        transposes = sum_by(values, places, count * size * size)
        transposes, vectors = fence_anywhere((transposes.reshape(count, size, size), vectors))
        return jnp.matmul(vectors, transposes, precision=HIGHEST)

    pieces = math.ceil(len(block.rows) * width / _MOST_GATHERED)
    padding = (0, -len(block.rows) % pieces)
    rows, columns = (np.pad(x, padding).reshape(pieces, -1) for x in (block.rows, block.columns))
    by_string = vectors.mT.reshape(count * size, width)

    def add_piece(image: Array, piece: Any) -> tuple[Array, None]:
        rows, columns, values = piece
        products = values[:, None] * take_rows(by_string, columns, unique=False)
        return _add_rows(image, rows, products), None

    zeros = _zeros_for(by_string[0] * values[0], by_string.shape)
    image, _ = lax.scan(
        add_piece, zeros, (rows, columns, jnp.pad(values, padding).reshape(pieces, -1))
    )
    return image.reshape(count, size, width).mT
