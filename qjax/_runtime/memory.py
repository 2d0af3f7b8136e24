"""Refusing a run that cannot fit in its devices' memory."""

import math
import os
import traceback
from pathlib import Path
from typing import NamedTuple

import jax

# Copies of the batch's states that a run holds at its peak. A step reads one and writes another.
FORWARD_COPIES = 2
# A gradient does that for the state and for its cotangent, and holds one product of the two.
GRADIENT_COPIES = 5

# Where Linux states a container's limit, in each version of its control groups.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Placement(NamedTuple):
    """Where a program that is being lowered is to run."""

    platform: str
    sharing: int  # devices that divide its arrays among them
    replicas: int  # groups of those that each have arrays of their own, as under `shard_map`


def host_memory() -> float:
    """The bytes that this process may use."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def check_memory(placement: Placement, state_bytes: int, copies: int, what: str) -> None:
    """Refuses so many `copies` of a batch of states if the devices here cannot hold them."""
    try:
        devices = jax.local_devices(backend=placement.platform)
    except RuntimeError:
        return  # The program is for another machine.
    needed = copies * state_bytes / placement.sharing
    if placement.platform == "cpu":
        # A machine's CPU devices all draw on its one memory.
        needed *= min(placement.sharing * placement.replicas, len(devices))
        available, holder = host_memory(), "this machine"
    else:
        available = (devices[0].memory_stats() or {}).get("bytes_limit", math.inf)
        holder = f"each {devices[0].device_kind}"
    if needed > available and not _is_ahead_of_time():
        raise MemoryError(
            f"{what} needs about {needed / 2**30:.1f} GiB, for {copies} copies of its states, but "
            f"{holder} has {available / 2**30:.1f} GiB. Use fewer wires, run the batch in pieces "
            "with jax.lax.map, keep to complex64, or split the state over more devices with mesh=."
        )


def _is_ahead_of_time() -> bool:
    """Whether the caller asked for `lower()`, as `jax.export` does, and so runs nothing here.

    A lowering rule is told nothing of this, so only the stack can show it.
    """
    lower = jax.stages.Traced.lower.__code__
    return any(frame.f_code is lower for frame, _ in traceback.walk_stack(None))
