"""A barrier that lasts on a CPU, where XLA drops its own before it fuses or schedules.

A program has hundreds, so it is a JAX primitive, the identity, which costs little to trace. It is
lowered to a call that does nothing, or where that cannot be, to a loop that makes no pass.
"""

import functools
from typing import Any

import jax
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def cpu_fence(arrays: Any, only_if_free: bool = False) -> Any:
    """`arrays`, a pytree. With `only_if_free`, the fence is left out if it must be a loop."""
    leaves, structure = jax.tree.flatten(arrays)
    return structure.unflatten(_fence_p.bind(*leaves, only_if_free=only_if_free))


def _empty_call(*arrays: Array) -> list[Array]:
    with set_xla_metadata(inlineable="false"):
        return _in_row_major(arrays)


@jax.jit
def _in_row_major(arrays: tuple[Array, ...]) -> list[Array]:
    """Left free to choose a layout, XLA would put off a transpose until after the fence."""
    return [
        with_layout_constraint(array, Layout(tuple(range(array.ndim)))) if array.ndim > 1 else array
        for array in lax.optimization_barrier(arrays)
    ]


def _empty_loop(*arrays: Array) -> tuple[Array, ...]:
    """Unlike the call, XLA compiles a kernel for this, and starts it."""
    # Under `shard_map`, one barrier for all would make each array vary wherever any does.
    body = functools.partial(jax.tree.map, lax.optimization_barrier)
    return lax.while_loop(lambda _: lax.optimization_barrier(False), body, arrays)


def _lower(context: mlir.LoweringRuleContext, *arrays: Any, only_if_free: bool) -> Any:
    module = context.module_context
    axes = module.axis_context
    # The call's fixed layouts can be neither split over devices nor exported.
    is_on_one_device = isinstance(axes, mlir.ShardingContext) and axes.num_devices == 1
    is_portable = module.lowering_parameters.for_export or list(module.platforms) != ["cpu"]
    if is_on_one_device and not is_portable:
        return mlir.lower_fun(_empty_call, multiple_results=True)(context, *arrays)
    if only_if_free:
        return arrays
    return mlir.lower_fun(_empty_loop, multiple_results=True)(context, *arrays)


_fence_p = Primitive("qjax_fence")
_fence_p.multiple_results = True
_fence_p.def_impl(lambda *arrays, only_if_free: arrays)
_fence_p.def_abstract_eval(lambda *types, only_if_free: types)
mlir.register_lowering(_fence_p, _lower)


def _batch(_: Any, arrays: Any, dims: Any, only_if_free: bool) -> tuple[Any, Any]:
    return cpu_fence(arrays, only_if_free), dims


def _jvp(primals: Any, tangents: Any, only_if_free: bool) -> tuple[Any, Any]:
    return cpu_fence(primals, only_if_free), tangents


batching.fancy_primitive_batchers[_fence_p] = _batch
ad.primitive_jvps[_fence_p] = _jvp
