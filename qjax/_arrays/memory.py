"""Refusing a run that cannot fit in its devices' memory.

Only when a program is lowered are its whole batch and its devices known. So the check is a JAX
primitive, the identity, which follows a state through every transformation.
"""

import functools
import math
import os
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qjax._arrays.xla import PLATFORMS

# Where Linux states a container's limit, in each version of its control groups.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Copies(NamedTuple):
    """How many copies of the batch's states are held at the peak."""

    forward: int = 2  # A step reads one and writes another.
    gradient: int = 5  # It does that for ψ and for λ, and holds a product of the two.


def require_memory(state: Array, copies: Copies) -> Array:
    """`state`. A run of the program raises MemoryError if it has no room for so many copies."""
    return _require_p.bind(state, copies=copies)


def count_devices(axes: mlir.AxisContext) -> tuple[int, int]:
    """The devices that share an array, and how many such groups `shard_map` has made."""
    if isinstance(axes, mlir.ShardingContext):
        return axes.num_devices, 1
    groups = math.prod(axes.mesh.shape[name] for name in axes.manual_axes)
    return axes.mesh.size // groups, groups


def host_memory() -> float:
    """The bytes that this process may use."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def _check(platform: str, context: mlir.LoweringRuleContext, state: Any, copies: Copies) -> Any:
    aval: Any = context.avals_in[0]
    if jax.export.is_symbolic_dim(aval.size):
        return [state]
    sharing, groups = count_devices(context.module_context.axis_context)
    needed = copies.forward * aval.size * aval.dtype.itemsize / sharing
    advice = (
        "Use fewer wires, run the batch in pieces with jax.lax.map, keep to complex64, or split "
        "the state over more devices with mesh=."
    )
    check_room(platform, needed, sharing * groups, copies.forward, advice)
    return [state]


def check_room(platform: str, needed: float, num_devices: int, copies: int, advice: str) -> None:
    """While a program is lowered, refuses it if its devices have not `needed` bytes each."""
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError:
        return  # The program is for another machine.
    if platform == "cpu":
        # A machine's CPU devices all draw on its one memory.
        needed *= min(num_devices, len(devices))
        available, holder = host_memory(), "this machine"
    else:
        available = (devices[0].memory_stats() or {}).get("bytes_limit", math.inf)
        holder = f"each {devices[0].device_kind}"
    if needed > available and not _is_ahead_of_time():
        raise MemoryError(
            f"This simulation needs about {needed / 2**30:.1f} GiB, for {copies} copies of its "
            f"states, but {holder} has {available / 2**30:.1f} GiB. {advice}"
        )


def _is_ahead_of_time() -> bool:
    """Whether the caller asked for `lower()`, as `jax.export` does, and so runs nothing here.

    A lowering rule is told nothing of this, so only the stack can show it.
    """
    lower = jax.stages.Traced.lower.__code__
    return any(frame.f_code is lower for frame, _ in traceback.walk_stack(None))


def _require_jvp(primals: Any, tangents: Any, *, copies: Copies) -> tuple[Array, Array]:
    """The forward sweep of a gradient is refused too, before it has spent any time."""
    primal = require_memory(primals[0], Copies(copies.gradient, copies.gradient))
    # A Jacobian maps over tangents or cotangents, each of which is read, written and multiplied.
    return primal, require_memory(tangents[0], copies._replace(forward=max(3, copies.forward)))


def _require_batch(_: Any, states: Any, dims: Any, *, copies: Copies) -> tuple[Array, int]:
    return require_memory(states[0], copies), dims[0]


def _require_transpose(cotangent: Any, state: Any, *, copies: Copies) -> list[Any]:
    return [cotangent if type(cotangent) is ad.Zero else require_memory(cotangent, copies)]


_require_p = Primitive("qjax_require_memory")
_require_p.def_impl(lambda state, copies: state)
_require_p.def_abstract_eval(lambda state, copies: state)
batching.fancy_primitive_batchers[_require_p] = _require_batch
ad.primitive_jvps[_require_p] = _require_jvp
ad.primitive_transposes[_require_p] = _require_transpose
mlir.register_lowering(_require_p, lambda context, state, copies: [state])
for _platform in PLATFORMS:
    mlir.register_lowering(_require_p, functools.partial(_check, _platform), _platform)
