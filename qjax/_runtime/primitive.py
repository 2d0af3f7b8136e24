"""Makes a pair of hand-written sweeps into a function that every JAX transformation accepts.

A `Rule` has a forward and a backward sweep, each written for a whole batch, with the batch axes
last. The reverse rule is a `jax.custom_vjp` over the two. Alone, that would refuse forward mode,
and would form a shared weight's cotangent once for each sample. So one primitive wraps it, and
stands for four stages:

- "value" is what callers bind. Its JVP rule calls `jax.vjp` on the `custom_vjp`.
- "tangent" is linear in the tangents. It lowers to plain forward mode, and transposes to the
  pullback of the `custom_vjp`.
- "forward" and "backward" are the two halves of the `custom_vjp`.

Batching only records which operands are per-sample. The sweeps are traced when the primitive is
lowered, and so know the platform and the whole batch. Derivatives past the first differentiate
the sweeps themselves.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec, auto_axes, use_abstract_mesh

from qjax._caching import bounded_jit
from qjax._runtime.arithmetic import Setting
from qjax._runtime.memory import Placement


class Context(NamedTuple):
    """What a sweep knows when it is traced."""

    setting: Setting
    batch: tuple[int, ...]  # the trailing axes of the results, and of every per-sample operand
    per_sample: tuple[bool, ...]
    samples: int  # counting too any vmap that is applied around the sweep
    placement: Placement | None  # None unless the code is being lowered
    for_gradient: bool


class Rule(Protocol):
    """A hashable function of arrays with one real result. Its last operand is a state."""

    is_linear: ClassVar[bool]  # in that state

    def shapes(self) -> Sequence[tuple[int, ...]]:
        """For one sample: the shape of the result, then of anything else that `backward` needs."""
        ...

    def forward(self, context: Context, operands: Sequence[Array]) -> Sequence[Array]: ...

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> Sequence[Array]:
        """The cotangents of the operands numbered `wanted`."""
        ...


def run_rule(rule: Rule, *operands: Array) -> Array:
    """The result of `rule` for one sample."""
    varying = frozenset().union(*map(_varying, operands))
    matched = [
        lax.pcast(x, tuple(missing), to="varying") if (missing := varying - _varying(x)) else x
        for x in operands
    ]
    return _Call(rule, len(operands))(*matched)[0]


def _varying(value: Array) -> frozenset[Any]:
    """The `shard_map` axes along which `value` differs."""
    return jax.typeof(value).manual_axis_type.varying


_Axis = tuple[bool, ...]  # for one vmap, which arguments it maps


@dataclass(frozen=True)
class _Call:
    """The primitive's one parameter. Its arguments start with the rule's operands."""

    rule: Rule
    num_operands: int
    stage: Literal["value", "tangent", "forward", "backward"] = "value"
    inner: tuple[_Axis, ...] = ()  # vmaps inside the derivative: trailing axes, summed over
    outer: tuple[_Axis, ...] = ()  # vmaps around it, outermost first: leading axes
    wanted: tuple[int, ...] = ()
    pullback: Any = None  # the structure of the residuals of a "tangent"

    # JAX's caches hold a callable parameter weakly, so they do not keep its rule's plans alive.
    def __call__(self, *arguments: Any) -> list[Array]:
        return _sweep_p.bind(*arguments, call=self)


_sweep_p = Primitive("qjax_sweep")
_sweep_p.multiple_results = True


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _adjoint_method(call: _Call, operands: list[Array]) -> Array:
    return call(*operands)[0]


def _adjoint_forward(call: _Call, operands: list[Array]) -> tuple[Array, list[Array]]:
    outputs = dataclasses.replace(call, stage="forward", wanted=())(*operands)
    return outputs[0], [*operands, *outputs]


def _adjoint_backward(call: _Call, kept: list[Array], cotangent: Array) -> tuple[list[Any]]:
    found = dataclasses.replace(call, stage="backward")(*kept, cotangent)
    return (_replaced([None] * call.num_operands, call.wanted, found),)


_adjoint_method.defvjp(_adjoint_forward, _adjoint_backward)


def _replaced(items: Sequence[Any], indices: Sequence[int], values: Sequence[Any]) -> list[Any]:
    new = dict(zip(indices, values))
    return [new.get(index, item) for index, item in enumerate(items)]


# Evaluation


def _evaluate(
    call: _Call, setting: Setting, placement: Placement | None, *arguments: Array
) -> list[Array]:
    """What the primitive means, in ordinary JAX operations."""
    arguments = tuple(map(jnp.asarray, arguments))  # outside jit, some are Python numbers
    avals = [jax.typeof(argument) for argument in arguments]
    mapped = [any(axis[i] for axis in call.inner + call.outer) for i in range(call.num_operands)]
    outer, inner = _axes(call, avals)
    batch = tuple(size for size, _ in inner)
    samples = math.prod(size for size, _ in outer + inner)
    if jax.export.is_symbolic_dim(samples):
        raise TypeError(
            f"A circuit is planned for one batch size, but this batch has the symbolic size "
            f"{samples}. Export it for a fixed batch, or loop over the batch with jax.lax.map."
        )
    setting = setting._replace(is_mapped=bool(outer))
    context = Context(setting, batch, tuple(mapped), samples, placement, call.stage != "value")

    function: Any = functools.partial(_evaluate_stage, call, context)
    for axis in reversed(call.outer):
        function = jax.vmap(function, in_axes=tuple(0 if flag else None for flag in axis))
    mesh = _mesh_holder(avals).sharding.mesh
    with contextlib.ExitStack() as scope:
        scope.enter_context(jax.numpy_rank_promotion("allow"))
        scope.enter_context(jax.numpy_dtype_promotion("standard"))
        if mesh.explicit_axes:  # the sweeps leave it to the compiler to place their arrays
            shardings = [aval.sharding for aval in _abstract_eval(*avals, call=call)]
            function = auto_axes(function, axes=mesh.explicit_axes, out_sharding=shardings)
            scope.enter_context(use_abstract_mesh(mesh))
        return function(*arguments)


def _evaluate_stage(call: _Call, context: Context, *arguments: Array) -> list[Array]:
    operands, rest = arguments[: call.num_operands], arguments[call.num_operands :]

    def over_batch(index: int, operand: Array) -> Array:
        if not context.per_sample[index]:
            return operand
        present = [axis[index] for axis in call.inner]
        shape = operand.shape[: operand.ndim - sum(present)]
        sizes = tuple(size if flag else 1 for size, flag in zip(context.batch, present))
        return jnp.broadcast_to(operand.reshape(shape + sizes), shape + context.batch)

    def spread(*wanted: Array) -> list[Array]:
        return [over_batch(*pair) for pair in enumerate(_replaced(operands, call.wanted, wanted))]

    wanted = [operands[index] for index in call.wanted]
    if call.stage == "tangent":
        tangents = list(rest[len(rest) - len(wanted) :])
        return [jax.jvp(lambda *w: call.rule.forward(context, spread(*w))[0], wanted, tangents)[1]]
    if call.stage == "backward":
        found = call.rule.backward(context, spread(), rest[:-1], rest[-1], call.wanted)
        _, sum_over_batch = jax.vjp(lambda *w: list(map(over_batch, call.wanted, w)), *wanted)
        return list(sum_over_batch(list(found)))
    outputs = list(call.rule.forward(context, spread()))
    return outputs if call.stage == "forward" else outputs[:1]


@bounded_jit(0)
def _evaluate_now(call: _Call, *arguments: Array) -> list[Array]:
    return call(*arguments)


def _run_eagerly(*arguments: Array, call: _Call) -> list[Array]:
    if jax.config.jax_disable_jit:  # pyright: ignore[reportAttributeAccessIssue]
        return _evaluate(call, Setting(jax.default_backend()), None, *arguments)
    return _evaluate_now(call, *arguments)


_sweep_p.def_impl(_run_eagerly)


def _placement(platform: str, axes: mlir.AxisContext) -> Placement:
    if isinstance(axes, mlir.ShardingContext):
        return Placement(platform, axes.num_devices, 1)
    replicas = math.prod(axes.mesh.shape[name] for name in axes.manual_axes)
    return Placement(platform, axes.mesh.size // replicas, replicas)


def _lower(platform: str, context: mlir.LoweringRuleContext, *arguments: Any, call: _Call) -> Any:
    module = context.module_context
    placement = _placement(platform, module.axis_context)
    setting = Setting(
        platform,
        one_device=placement.sharing == 1,
        is_final=True,
        is_portable=module.lowering_parameters.for_export or len(module.platforms) > 1,
    )
    function = functools.partial(_evaluate, call, setting, placement)
    # A caller's `jax.enable_x64` inside `jit` has ended by the time that its code is lowered.
    is_double = jnp.finfo(context.avals_in[call.num_operands - 1].dtype).bits == 64  # type: ignore
    with jax.enable_x64(True) if is_double else contextlib.nullcontext():
        return mlir.lower_fun(function, multiple_results=True)(context, *arguments)


# A program lowered for several platforms gets a plan for each.
mlir.register_lowering(_sweep_p, functools.partial(_lower, "accelerator"))
for _platform in ("cpu", "cuda", "rocm", "tpu"):
    mlir.register_lowering(_sweep_p, functools.partial(_lower, _platform), _platform)


# Types


def _axes(call: _Call, avals: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The size and sharding of each outer axis, and of each inner one."""

    def describe(axes: Sequence[_Axis], number: int, trailing: bool) -> tuple[int, Any]:
        index = axes[number].index(True)
        position = sum(axis[index] for axis in axes[:number])
        position -= sum(axis[index] for axis in axes) if trailing else 0
        return avals[index].shape[position], avals[index].sharding.spec[position]

    outer = [describe(call.outer, number, False) for number in range(len(call.outer))]
    return outer, [describe(call.inner, number, True) for number in range(len(call.inner))]


def _mesh_holder(avals: Sequence[Any]) -> Any:
    return next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])


def _abstract_eval(*avals: Any, call: _Call) -> list[Any]:
    outer, inner = _axes(call, avals)
    template = _mesh_holder(avals)

    def make(axes: Sequence[tuple[int, Any]], dtype: Any) -> Any:
        shape, spec = zip(*outer, *axes) if outer or axes else ((), ())
        sharding = template.sharding.update(spec=PartitionSpec(*spec))
        return template.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)

    if call.stage == "backward":
        own_axes = (
            list(zip(avals[i].shape, avals[i].sharding.spec))[sum(axis[i] for axis in call.outer) :]
            for i in call.wanted
        )
        return [make(axes, avals[index].dtype) for axes, index in zip(own_axes, call.wanted)]
    shapes = call.rule.shapes()[: None if call.stage == "forward" else 1]
    dtype = avals[call.num_operands - 1].dtype
    return [make([(size, None) for size in shape] + inner, dtype) for shape in shapes]


_sweep_p.def_abstract_eval(_abstract_eval)


# Transformations


def _batch(_: Any, arguments: Any, dims: Any, *, call: _Call) -> tuple[list[Array], list[Any]]:
    axis = tuple(dim is not None for dim in dims)
    if not any(axis):
        outputs = call(*arguments)
        return outputs, [None] * len(outputs)
    inside = call.stage in ("value", "forward")
    moved = [x if d is None else jnp.moveaxis(x, d, -inside) for x, d in zip(arguments, dims)]
    if inside:
        outputs = dataclasses.replace(call, inner=(*call.inner, axis))(*moved)
        return outputs, [output.ndim - 1 for output in outputs]
    outputs = dataclasses.replace(call, outer=(axis, *call.outer))(*moved)
    return outputs, [0] * len(outputs)


def _jvp(primals: Any, tangents: Any, *, call: _Call) -> tuple[Any, Any]:
    wanted = tuple(index for index, tangent in enumerate(tangents) if type(tangent) is not ad.Zero)
    inputs, directions = ([items[index] for index in wanted] for items in (primals, tangents))
    if call.stage != "value":
        evaluate = functools.partial(_evaluate, call, Setting(jax.default_backend()), None)
        return jax.jvp(lambda *w: evaluate(*_replaced(primals, wanted, w)), inputs, directions)
    call = dataclasses.replace(call, wanted=wanted)
    result, pullback = jax.vjp(
        lambda *w: _adjoint_method(call, _replaced(primals, wanted, w)), *inputs
    )
    residuals, structure = jax.tree.flatten(pullback)
    call = dataclasses.replace(call, stage="tangent", pullback=structure)
    return [result], call(*primals, *residuals, *directions)


def _transpose_linear(cotangents: Any, arguments: Any, call: _Call) -> list[Any]:
    """For `jax.linear_transpose`. A linear map's transpose is its pullback at any point."""
    *fixed, linear = arguments
    is_linear = call.stage == "backward" or call.rule.is_linear
    if any(map(ad.is_undefined_primal, fixed)) or not is_linear:
        raise TypeError(
            "jax.linear_transpose needs a linear function, and a simulation is linear only from "
            "its initial state to its final state. Use jax.vjp for any other."
        )
    _, pull = jax.vjp(functools.partial(call, *fixed), ad.zeros_like_aval(linear.aval))
    return [None] * len(fixed) + [*pull(list(map(ad.instantiate_zeros, cotangents)))]


def _transpose(cotangents: Any, *arguments: Any, call: _Call) -> list[Any]:
    if call.stage != "tangent":
        return _transpose_linear(cotangents, arguments, call)
    first = len(arguments) - len(call.wanted)

    def pull(cotangent: Array, *residuals: Array) -> list[Array]:
        return list(call.pullback.unflatten(residuals)(cotangent))

    def over(axis: _Axis, inner: Any) -> Any:
        in_axes = (0, *(0 if flag else None for flag in axis[call.num_operands : first]))

        def mapped(*values: Array) -> list[Array]:
            found = jax.vmap(inner, in_axes)(*values)
            return [x if flag else x.sum(axis=0) for x, flag in zip(found, axis[first:])]

        return mapped

    function = functools.reduce(lambda inner, axis: over(axis, inner), reversed(call.outer), pull)
    found = function(ad.instantiate_zeros(cotangents[0]), *arguments[call.num_operands : first])
    linear = map(ad.is_undefined_primal, arguments[first:])
    return [None] * first + [x if flag else None for x, flag in zip(found, linear)]


batching.fancy_primitive_batchers[_sweep_p] = _batch
ad.primitive_jvps[_sweep_p] = _jvp
ad.primitive_transposes[_sweep_p] = _transpose
