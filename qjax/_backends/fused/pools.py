"""Operands joined into pools, from which steps read their numbers by address.

With its addresses as data, one compiled step can serve many gates.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from qjax._arrays.xla import concatenate_many, take_rows
from qjax._program.program import OperandType, Ref


class Pool(NamedTuple):
    """Operands of one sort, joined into an array of shape `(items, *item)`, plus any batch."""

    item: tuple[int, ...]
    is_complex: bool
    per_sample: bool


# The first shared angle is always 1, which is what a fixed rotation reads.
SHARED_ANGLES = Pool((), False, False)

Pools = dict[Pool, Array]
Reads = dict[Pool, list[Ref | None]]  # None reads the first item of the pool
HostArray = Any  # a NumPy array, or inside a scan one row of a stack of them


class StepInputs(NamedTuple):
    """The numbers that one step is given."""

    matrix: Array | None  # of a window
    # What the step reads, in order. In a table these are padded at the end to the longest read.
    values: Pools


def pools_of(operands: tuple[OperandType, ...], per_sample: tuple[bool, ...]) -> tuple[Pool, ...]:
    """The pool of each operand."""
    pairs = zip(operands, per_sample)
    return tuple(Pool(operand.item, operand.is_complex, flag) for operand, flag in pairs)


def pool_starts(operands: tuple[OperandType, ...], pools: tuple[Pool, ...]) -> tuple[int, ...]:
    """Where each operand starts in its pool."""
    sizes, starts = Counter({SHARED_ANGLES: 1}), []
    for operand, pool in zip(operands, pools):
        starts.append(sizes[pool])
        sizes[pool] += operand.num_items
    return tuple(starts)


def join_pools(
    arrays: Sequence[Array],
    operands: tuple[OperandType, ...],
    pools: tuple[Pool, ...],
    batch: tuple[int, ...],
    state: Array,
) -> Pools:
    """The pools of the operands `arrays`, in the precision of `state`."""
    members = {SHARED_ANGLES: [jnp.ones_like(state, shape=(1,))]}
    for array, operand, pool in zip(arrays, operands, pools):
        own_batch = batch if pool.per_sample else ()
        members.setdefault(pool, []).append(
            array.reshape(operand.num_items, *pool.item, *own_batch)
        )
    return {pool: concatenate_many(each) for pool, each in members.items()}


def read_pools(pools: Pools, addresses: Pools) -> Pools:
    return {pool: take_rows(pools[pool], rows, unique=False) for pool, rows in addresses.items()}


def add_to_pools(totals: Pools, addresses: Pools, values: Pools) -> Pools:
    """The transpose of `read_pools`, added to those pools that `totals` has."""
    return totals | {
        pool: totals[pool].at[addresses[pool]].add(values[pool], mode="promise_in_bounds")
        for pool in totals.keys() & addresses.keys()
    }
