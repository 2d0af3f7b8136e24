"""One array of angles, for a step whose gates read theirs from several pools."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.planes import trailing
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import HostArray, Pool, Pools, Reads
from qjax._program.operations import Op

# For each pool, what multiplies each gate's read. It is 0 where the angle is in another pool.
Speeds = dict[Pool, HostArray]


def angle_reads(ops: Sequence[Op | None], conditions: Conditions) -> Reads:
    """From each pool, a read for every one of `ops`."""
    own_pools = [conditions.pool(op) if op else None for op in ops]
    return {
        pool: [op.ref if op and own == pool else None for op, own in zip(ops, own_pools)]
        for pool in sorted(set(filter(None, own_pools)))
    }


def speeds_by_pool(reads: Reads, speeds: np.ndarray) -> Speeds:
    return {
        pool: speeds * np.array([ref is not None for ref in refs]) for pool, refs in reads.items()
    }


def joined_angles(speeds: Speeds, values: Pools) -> Array:
    """Each gate's angle times its speed, with the batch's axes if any is per-sample."""
    ndim = max(values[pool].ndim for pool in speeds)
    parts = (trailing(own, ndim) * trailing(values[pool], ndim) for pool, own in speeds.items())
    return functools.reduce(jnp.add, parts)
