"""Which states a gradient keeps, for the steps that it cannot undo.

It keeps the input of each, if they are few. A long table or loop is cut into intervals instead.
Only each interval's input is kept, and the backward sweep runs the interval again when it gets
there. That costs one more forward sweep, and keeps about twice the square root of their number.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from qjax._backends.fused.executable import Intervals, Loop, Piece, StepTable, Unrolled

_MOST_KEPT = 16  # by one table or loop, past which it is cut into intervals


class _Kept(NamedTuple):
    """Counts of states."""

    throughout: int  # from the forward sweep on
    briefly: int = 0  # at the most, while one interval is undone


def count_kept(pieces: Sequence[Piece]) -> int:
    """The most states that a gradient of `pieces` keeps at once."""
    return sum(_kept_by_all(pieces))


def _kept_by_all(pieces: Sequence[Piece]) -> _Kept:
    counts = [_kept_by(piece) for piece in pieces]
    briefly = max((each.briefly for each in counts), default=0)
    return _Kept(sum(each.throughout for each in counts), briefly)


def _kept_by(piece: Piece) -> _Kept:
    if isinstance(piece, Unrolled):
        return _Kept(sum(not stage.is_reversible for stage in piece.stages))
    if isinstance(piece, StepTable):
        # Every pass of a scan gives results of one shape, so a table keeps all or none.
        return _Kept(0 if piece.is_reversible else piece.case.size)
    if isinstance(piece, Loop):
        body = _kept_by_all(piece.body)
        return _Kept(piece.chunks * piece.chunk * body.throughout, body.briefly)
    first = piece.interval(jax.tree.map(lambda array: array[0], piece.rows))
    return _Kept(len(jax.tree.leaves(piece.rows)[0]), count_kept([first]))


def with_checkpoints(pieces: Sequence[Piece]) -> tuple[Piece, ...]:
    """The same steps, with each table or loop that would keep many states cut into intervals."""
    found: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, Loop):
            piece = piece._replace(body=with_checkpoints(piece.body))
        is_long = _kept_by(piece).throughout > _MOST_KEPT
        if is_long and isinstance(piece, StepTable):
            found.append(_table_in_intervals(piece))
        elif is_long and isinstance(piece, Loop) and piece.chunks * piece.chunk > 1:
            found.extend(_loop_in_intervals(piece))
        else:
            found.append(piece)
    return tuple(found)


def _table_in_intervals(table: StepTable) -> Intervals:
    passes, longest_chunk = table.case.size, table.case.shape[1]
    chunks = math.ceil(math.sqrt(passes) / longest_chunk)
    chunk = math.ceil(math.sqrt(passes) / chunks)
    intervals = math.ceil(passes / (chunks * chunk))

    def recut(array: np.ndarray, padding: int = 0) -> np.ndarray:
        item = array.shape[2:]
        idle = np.full((intervals * chunks * chunk - passes, *item), padding, array.dtype)
        padded = np.concatenate([array.reshape(passes, *item), idle])
        return padded.reshape(intervals, chunks, chunk, *item)

    def interval(row: Any) -> StepTable:
        inputs, case, rows = row
        return StepTable(inputs, case, rows, table.cases)

    cases = recut(table.case, padding=len(table.cases))
    return Intervals((jax.tree.map(recut, table.inputs), cases, recut(table.row)), interval)


def _loop_in_intervals(loop: Loop) -> Iterator[Piece]:
    passes = loop.chunks * loop.chunk
    ideal = max(1, round(math.sqrt(passes / _kept_by_all(loop.body).throughout)))
    # A remainder compiles the body again, so a divisor is better unless it is far from the ideal.
    divisors = [size for size in range((ideal + 1) // 2, 2 * ideal + 1) if passes % size == 0]
    length = min(divisors, key=lambda size: abs(size - ideal), default=ideal)
    intervals, remainder = divmod(passes, length)

    def part(start: Any, length: int) -> Loop:
        chunk = max(size for size in range(1, loop.chunk + 1) if length % size == 0)
        return Loop(loop.body, loop.nesting, start, length // chunk, chunk)

    starts = loop.start + length * np.arange(intervals, dtype=np.int32)
    yield Intervals(starts, lambda start: part(start, length))
    if remainder:
        yield part(loop.start + intervals * length, remainder)
