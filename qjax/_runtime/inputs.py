"""From pools of numbers to the operand of each stage of a stretch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._compiler.steps import SHARED_ANGLES, Inputs, Pool
from qjax._runtime.arithmetic import Setting, take_rows
from qjax._runtime.matrices import window_matrix
from qjax._runtime.rules import Operand

Pools = dict[Pool, Array]
Passes = dict[int, Array]  # the pass that each enclosing loop is on, by its height


def addresses(inputs: Inputs, passes: Passes) -> Pools:
    return {
        pool: reads[..., 0] + sum(reads[..., height] * index for height, index in passes.items())
        for pool, reads in inputs.reads.items()
    }


def read(pools: Pools, rows: Pools) -> Pools:
    return {pool: take_rows(pools[pool], each, unique=False) for pool, each in rows.items()}


def add_at(totals: Pools, rows: Pools, values: Pools) -> Pools:
    """The transpose of `read`, added to `totals`."""
    return totals | {
        pool: totals[pool].at[rows[pool]].add(values[pool], mode="promise_in_bounds")
        for pool in totals.keys() & rows.keys()
    }


def prepare(setting: Setting, inputs: Inputs, values: Pools) -> list[Operand]:
    """Each stage's numbers, from the `values` that its stretch read."""
    for_windows, for_stages = {}, {}
    for pool, array in values.items():
        starts = [start for share in inputs.shares for p, start, _ in share.reads if p == pool]
        for_windows[pool], *rest = jnp.split(array, starts)
        for_stages[pool] = iter(rest)
    matrices = []
    if (tables := inputs.windows) is not None:
        used = {
            pool: for_windows[pool].reshape(len(tables.runs), -1, *pool.item)
            for pool in (SHARED_ANGLES, *tables.operators)
        }
        matrices = _unstack(
            jax.vmap(functools.partial(window_matrix, setting=setting))(tables, used)
        )
    return [
        Operand(
            None if share.window is None else matrices[share.window],
            {pool: next(for_stages[pool]) for pool, _, _ in share.reads},
        )
        for share in inputs.shares
    ]


@jax.custom_jvp
def _unstack(matrices: Array) -> list[Array]:
    """By gathers, which share one kernel; XLA would compile a new one for each slice."""
    count, size, _ = matrices.shape
    if count == 1:
        return [matrices[0]]
    rows = np.arange(count * size, dtype=np.uint32).reshape(count, size)
    return [take_rows(matrices.reshape(-1, size), each) for each in rows]


_unstack.defjvp(lambda primals, tangents: (_unstack(*primals), list(jnp.unstack(*tangents))))
