"""Moving the amplitudes of a state by the bits of their index."""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.xla import MOST_TRANSPOSED_AXES, put_rows, take_rows

_BITS_A_TABLE = 7  # keeps a program's constants small: 30 wires take five tables of 128 entries


def shifts(order: Sequence[int]) -> dict[int, int]:
    """The bit of an index that each of `order` stands for."""
    return {wire: bit for bit, wire in enumerate(reversed(order))}


def set_bits(mask: int) -> Iterator[int]:
    """The bits that are set in `mask`, in ascending order."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def xor_tables(columns: Sequence[int], constant: int = 0) -> tuple[np.ndarray, ...]:
    """Short tables whose outer XOR, at i, is `constant` XOR the `columns` that i's bits pick."""
    lows = range(0, max(1, len(columns)), _BITS_A_TABLE)
    # XLA replaces a table that counts up from 0 by code, which no other gather can then share. So
    # each table starts from a number of its own, and these cancel out.
    starts = [1 << (31 - number) for number in range(1, len(lows))]
    starts.append(functools.reduce(operator.xor, starts, constant))
    parts = []
    for low, start in zip(lows, starts):
        part = [start]
        for column in columns[low : low + _BITS_A_TABLE]:
            part += [entry ^ column for entry in part]
        parts.append(np.array(part, np.uint32))
    return tuple(reversed(parts))


def outer_xor(parts: Sequence[Any]) -> Array:
    """The full table of the short ones that `xor_tables` makes."""
    table, *others = parts
    for low in others:
        pairs = lax.bitwise_xor(lax.expand_dims(table, [1]), lax.expand_dims(low, [0]))
        table = lax.reshape(pairs, [pairs.size])
    return jnp.asarray(table)


def row_length(size: int, batch: int) -> int:
    """How many neighbours of a state of `size` make, with the batch, a row of 64 reals or so."""
    if size < 1 << 9:  # So small a state gains nothing from rows.
        return 1
    return 1 << (63 // batch).bit_length()


def in_rows(state: Array, length: int) -> Array:
    """Runs of neighbours as rows. A gather of rows vectorises, and one of elements hardly does."""
    return state if length == 1 else state.reshape(len(state) // length, length, *state.shape[1:])


def flipped(state: Array, flip: Array) -> Array:
    """`state[i ^ flip]`."""
    return take_rows(state, lax.iota(jnp.uint32, len(state)) ^ flip)


def reorder_wires(array: Array, source: Sequence[int], target: Sequence[int]) -> Array:
    """`array`, whose first axis is indexed by the wires `source`, indexed by `target` instead."""
    runs: list[list[int]] = []  # of positions in `source` that stay together
    for position in map(source.index, target):
        if runs and runs[-1][-1] == position - 1:
            runs[-1].append(position)
        else:
            runs.append([position])
    if len(runs) > MOST_TRANSPOSED_AXES:
        # The last wires, if they stay last, move together as rows.
        staying = len(runs[-1]) if runs[-1][-1] == len(source) - 1 else 0
        moving = (tuple(wires[: len(wires) - staying]) for wires in (source, target))
        rows = _gather_wires(in_rows(array, 1 << staying), *moving)
        return rows.reshape(array.shape)
    in_source = sorted(runs)
    folded = array.reshape((*(1 << len(run) for run in in_source), *array.shape[1:]))
    axes = [*map(in_source.index, runs), *range(len(runs), folded.ndim)]
    return folded.transpose(axes).reshape(array.shape)


def _source_indices(source: Sequence[int], target: Sequence[int]) -> Array:
    shift = shifts(source)
    return outer_xor(xor_tables([1 << shift[wire] for wire in reversed(target)]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _gather_wires(rows: Array, source: Sequence[int], target: Sequence[int]) -> Array:
    return take_rows(rows, _source_indices(source, target))


@_gather_wires.defjvp
def _gather_wires_jvp(source: Any, target: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The tangent is scattered, so that a gradient, which transposes it, gets the faster gather."""
    (rows,), (change,) = primals, tangents
    moved = put_rows(jnp.zeros_like(rows), _source_indices(target, source), change)
    return _gather_wires(rows, source, target), moved
