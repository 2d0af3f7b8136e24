"""Makes a pair of hand-written sweeps into a function that every JAX transformation accepts.

A `Rule` has a forward and a backward sweep, each written for a whole batch, with the batch axes
last. The reverse rule is a `jax.custom_vjp` over the two. Alone, that would refuse forward mode,
and would form a shared weight's cotangent once for each sample. So one primitive wraps it, and this
file gives that primitive its rules.

Batching only records which operands are per-sample. The sweeps are traced when the primitive is
lowered, and so know the platform and the whole batch. Derivatives past the first differentiate
the sweeps themselves.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad, batching, mlir

from qjax._arrays.memory import count_devices
from qjax._arrays.xla import PLATFORMS, Target
from qjax._autodiff.host import move_axis_on_host, run_on_host
from qjax._autodiff.rule import HostRule, Rule
from qjax._autodiff.sweep_call import (
    Role,
    SweepCall,
    Vmap,
    evaluate,
    replaced,
    result_types,
    sweep_p,
)
from qjax._caching import bounded_jit


def run_rule(rule: Rule, *operands: Array) -> Array:
    """The result of `rule` for one sample."""
    # Inside `shard_map`, a primitive's operands must all differ along the same axes.
    own_axes = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    all_axes = frozenset().union(*own_axes)
    matched = [
        lax.pcast(operand, tuple(all_axes - own), to="varying") if own != all_axes else operand
        for operand, own in zip(operands, own_axes)
    ]
    return SweepCall(rule, len(operands))(*matched)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _adjoint_method(call: SweepCall, operands: list[Array]) -> Array:
    return call(*operands)[0]


def _adjoint_forward(call: SweepCall, operands: list[Array]) -> tuple[Array, list[Array]]:
    outputs = call.replace(role=Role.FORWARD, wanted=())(*operands)
    return outputs[0], [*operands, *outputs]


def _adjoint_backward(call: SweepCall, kept: list[Array], cotangent: Array) -> tuple[list[Any]]:
    found = call.replace(role=Role.BACKWARD)(*kept, cotangent)
    return (replaced([None] * call.num_operands, call.wanted, found),)


_adjoint_method.defvjp(_adjoint_forward, _adjoint_backward)


# Running


@bounded_jit(0)
def _run_compiled(call: SweepCall, *arguments: Array) -> list[Array]:
    return call(*arguments)


def _inline(call: SweepCall, *arguments: Array) -> list[Array]:
    """The sweep as plain operations, which can be transformed further but know less."""
    return evaluate(call, Target(jax.default_backend()), *arguments)


def _run_eagerly(*arguments: Array, call: SweepCall) -> list[Array]:
    is_jit_disabled = jax.config.jax_disable_jit  # pyright: ignore[reportAttributeAccessIssue]
    run = _inline if is_jit_disabled else _run_compiled
    with _precision_of(map(jax.typeof, arguments)):
        return run_on_host(call, arguments) or run(call, *arguments)


def _precision_of(avals: Iterable[Any]) -> Any:
    """A caller's `jax.enable_x64` may have ended before its code is lowered or transposed."""
    is_double = any(aval.dtype in (np.float64, np.complex128) for aval in avals)
    return jax.enable_x64(True) if is_double else contextlib.nullcontext()


def _lower_sweep(
    platform: str, context: mlir.LoweringRuleContext, *arguments: Any, call: SweepCall
) -> Any:
    module = context.module_context
    sharing, _ = count_devices(module.axis_context)
    target = Target(
        platform,
        one_device=sharing == 1,
        is_final=True,
        is_portable=module.lowering_parameters.for_export or len(module.platforms) > 1,
    )
    function = functools.partial(evaluate, call, target)
    with _precision_of((*context.avals_in, *context.avals_out)):
        return mlir.lower_fun(function, multiple_results=True)(context, *arguments)


# Transformations


def _batch(_: Any, arguments: Any, dims: Any, *, call: SweepCall) -> tuple[list[Array], list[Any]]:
    """Records a vmap, and moves its axis to where `SweepCall` says that it is."""
    vmap = tuple(dim is not None for dim in dims)
    if not any(vmap):
        outputs = call(*arguments)
        return outputs, [None] * len(outputs)

    is_on_host = isinstance(call.rule, HostRule)
    move_axis = move_axis_on_host if is_on_host else jnp.moveaxis

    def moved_to(axis: int) -> list[Array]:
        return [x if dim is None else move_axis(x, dim, axis) for x, dim in zip(arguments, dims)]

    # Until a derivative has been taken, the batch is the sweeps' own.
    if call.role in (Role.VALUE, Role.FORWARD):
        outputs = call.replace(inner=(*call.inner, vmap))(*moved_to(-1))
        if is_on_host:  # Otherwise `vmap` would compile this move.
            return [move_axis(output, -1, 0) for output in outputs], [0] * len(outputs)
        return outputs, [output.ndim - 1 for output in outputs]
    outputs = call.replace(outer=(vmap, *call.outer))(*moved_to(0))
    return outputs, [0] * len(outputs)


def _jvp(primals: Any, tangents: Any, *, call: SweepCall) -> tuple[Any, Any]:
    """Binds a TANGENT, which serves both modes: it is not yet known which one is wanted.

    If it is lowered, it runs forward mode. If it is transposed, it runs the pullback that it holds.
    """
    wanted = tuple(index for index, tangent in enumerate(tangents) if type(tangent) is not ad.Zero)
    inputs = [primals[index] for index in wanted]
    directions = [tangents[index] for index in wanted]
    if call.role is not Role.VALUE:
        return jax.jvp(lambda *w: _inline(call, *replaced(primals, wanted, w)), inputs, directions)

    if isinstance(call.rule, HostRule):
        # Outside `jit`, the `jax.vjp` below would take longer than a small simulation does.
        outputs = call.replace(role=Role.FORWARD)(*primals)
        tangent = call.replace(role=Role.TANGENT, wanted=wanted)
        return outputs[:1], tangent(*primals, *outputs, *directions)

    call = call.replace(wanted=wanted)
    result, pullback = jax.vjp(
        lambda *w: _adjoint_method(call, replaced(primals, wanted, w)), *inputs
    )
    residuals, structure = jax.tree.flatten(pullback)
    tangent = call.replace(role=Role.TANGENT, pullback=structure)
    return [result], tangent(*primals, *residuals, *directions)


def _transpose(cotangents: Any, *arguments: Any, call: SweepCall) -> list[Any]:
    """Runs a TANGENT's pullback, under each vmap that has been applied to the TANGENT since."""
    if call.role is not Role.TANGENT:
        return _transpose_linear(cotangents, arguments, call)
    first_tangent = len(arguments) - len(call.wanted)
    residuals = slice(0 if call.pullback is None else call.num_operands, first_tangent)

    def pull(cotangent: Array, *residuals: Array) -> list[Array]:
        if call.pullback is None:
            return call.replace(role=Role.BACKWARD, outer=())(*residuals, cotangent)
        return list(call.pullback.unflatten(residuals)(cotangent))

    def under(vmap: Vmap, function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
        in_axes = (0, *(0 if is_mapped else None for is_mapped in vmap[residuals]))

        def mapped(*values: Array) -> list[Array]:
            pairs = zip(jax.vmap(function, in_axes)(*values), vmap[first_tangent:])
            return [x if is_mapped else x.sum(axis=0) for x, is_mapped in pairs]

        return mapped

    function = pull
    for vmap in reversed(call.outer):
        function = under(vmap, function)
    found = function(ad.instantiate_zeros(cotangents[0]), *arguments[residuals])
    is_unknown = map(ad.is_undefined_primal, arguments[first_tangent:])
    return [None] * first_tangent + [x if flag else None for x, flag in zip(found, is_unknown)]


def _transpose_linear(cotangents: Any, arguments: Any, call: SweepCall) -> list[Any]:
    """For `jax.linear_transpose`. A linear map's transpose is its pullback at any point."""
    *fixed, linear = arguments
    is_linear = call.role is Role.BACKWARD or call.rule.is_linear
    if any(map(ad.is_undefined_primal, fixed)) or not is_linear:
        raise TypeError(
            "jax.linear_transpose needs a linear function, and a simulation is linear only from "
            "its initial state to its final state. Use jax.vjp for any other."
        )
    _, pull = jax.vjp(functools.partial(call, *fixed), ad.zeros_like_aval(linear.aval))
    return [None] * len(fixed) + [*pull(list(map(ad.instantiate_zeros, cotangents)))]


sweep_p.def_impl(_run_eagerly)
sweep_p.def_abstract_eval(result_types)
batching.fancy_primitive_batchers[sweep_p] = _batch
ad.primitive_jvps[sweep_p] = _jvp
ad.primitive_transposes[sweep_p] = _transpose
# A program lowered for several platforms gets a plan for each.
mlir.register_lowering(sweep_p, functools.partial(_lower_sweep, "accelerator"))
for _platform in PLATFORMS:
    mlir.register_lowering(sweep_p, functools.partial(_lower_sweep, _platform), _platform)
