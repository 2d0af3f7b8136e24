"""One use of the primitive: its parameter, the types of its results, and what it computes."""

import contextlib
import dataclasses
import enum
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.sharding import PartitionSpec, auto_axes, use_abstract_mesh

from qjax._arrays.xla import Target
from qjax._autodiff.rule import Context, HostRule, Rule

sweep_p = Primitive("qjax_sweep")
sweep_p.multiple_results = True


class Role(enum.Enum):
    """What a use of the primitive computes. Its arguments always start with the rule's operands."""

    VALUE = enum.auto()  # the rule's result
    FORWARD = enum.auto()  # that, and whatever else the backward sweep needs
    BACKWARD = enum.auto()  # the wanted cotangents, from those and the result's cotangent
    TANGENT = enum.auto()  # the result's tangent, from a pullback's residuals and the tangents


Vmap = tuple[bool, ...]  # for each argument, whether one `jax.vmap` maps it


@dataclass(frozen=True)
class SweepCall:
    """The primitive's one parameter."""

    rule: Rule
    num_operands: int
    role: Role = Role.VALUE
    # A vmap inside the derivative is a trailing axis, over which shared weights' gradients sum.
    inner: tuple[Vmap, ...] = ()
    # A vmap around the derivative is a leading axis. The outermost comes first.
    outer: tuple[Vmap, ...] = ()
    wanted: tuple[int, ...] = ()  # the operands that are differentiated
    # The structure of a TANGENT's residuals, or None if they are just the outputs of FORWARD.
    pullback: Any = None

    # JAX's caches hold a callable parameter weakly, so they do not keep its rule's plans alive.
    def __call__(self, *arguments: Any) -> list[Array]:
        return sweep_p.bind(*arguments, call=self)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


def replaced(items: Sequence[Any], indices: Sequence[int], values: Sequence[Any]) -> list[Any]:
    """`items`, with `values` at `indices`."""
    new = dict(zip(indices, values))
    return [new.get(index, item) for index, item in enumerate(items)]


class _Axis(NamedTuple):
    size: int
    sharding: Any = None


def _vmap_axes(vmaps: Sequence[Vmap], avals: Sequence[Any], are_last: bool) -> list[_Axis]:
    """The axis of each vmap, read from the first argument that it maps."""
    axes = []
    for number, vmap in enumerate(vmaps):
        argument = vmap.index(True)
        position = sum(earlier[argument] for earlier in vmaps[:number])
        if are_last:
            position -= sum(each[argument] for each in vmaps)
        aval = avals[argument]
        axes.append(_Axis(aval.shape[position], aval.sharding.spec[position]))
    return axes


def _on_a_mesh(avals: Sequence[Any]) -> Any:
    """The type of an argument that is on a mesh, if any is."""
    return next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])


def result_types(*avals: Any, call: SweepCall) -> list[Any]:
    outer, inner = _vmap_axes(call.outer, avals, False), _vmap_axes(call.inner, avals, True)
    template = _on_a_mesh(avals)

    def make(own_axes: Sequence[_Axis], dtype: Any) -> Any:
        axes = [*outer, *own_axes]
        shape, spec = tuple(axis.size for axis in axes), (axis.sharding for axis in axes)
        sharding = template.sharding.update(spec=PartitionSpec(*spec))
        return template.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)

    def like_operand(index: int) -> Any:
        aval, num_outer = avals[index], sum(vmap[index] for vmap in call.outer)
        return make(list(map(_Axis, aval.shape, aval.sharding.spec))[num_outer:], aval.dtype)

    if call.role is Role.BACKWARD:
        return list(map(like_operand, call.wanted))
    shapes = call.rule.shapes() if call.role is Role.FORWARD else call.rule.shapes()[:1]
    if isinstance(call.rule, HostRule):
        dtypes = call.rule.dtypes()
    else:
        dtypes = [avals[call.num_operands - 1].dtype] * len(shapes)  # that of the state
    return [make([*map(_Axis, shape), *inner], dtype) for shape, dtype in zip(shapes, dtypes)]


def evaluate(call: SweepCall, target: Target, *arguments: Array) -> list[Array]:
    """What the primitive means, in ordinary JAX operations."""
    arguments = tuple(map(jnp.asarray, arguments))  # Outside jit, some are Python numbers.
    avals = [jax.typeof(argument) for argument in arguments]
    outer, inner = _vmap_axes(call.outer, avals, False), _vmap_axes(call.inner, avals, True)
    samples = math.prod(axis.size for axis in outer + inner)
    if jax.export.is_symbolic_dim(samples):
        raise TypeError(
            f"A circuit is planned for one batch size, but this batch has the symbolic size "
            f"{samples}. Export it for a fixed batch, or loop over the batch with jax.lax.map."
        )
    vmaps = call.inner + call.outer
    context = Context(
        target._replace(is_mapped=bool(outer), is_differentiated=call.role is not Role.VALUE),
        batch=tuple(axis.size for axis in inner),
        per_sample=tuple(any(vmap[i] for vmap in vmaps) for i in range(call.num_operands)),
        samples=samples,
    )

    function: Any = functools.partial(_run_sweep, call, context)
    for vmap in reversed(call.outer):
        function = jax.vmap(function, in_axes=tuple(0 if is_mapped else None for is_mapped in vmap))
    mesh = _on_a_mesh(avals).sharding.mesh
    with contextlib.ExitStack() as scope:
        scope.enter_context(jax.numpy_rank_promotion("allow"))
        scope.enter_context(jax.numpy_dtype_promotion("standard"))
        if mesh.explicit_axes:  # The sweeps leave it to the compiler to place their arrays.
            shardings = [aval.sharding for aval in result_types(*avals, call=call)]
            function = auto_axes(function, axes=mesh.explicit_axes, out_sharding=shardings)
            scope.enter_context(use_abstract_mesh(mesh))
        return function(*arguments)


def _run_sweep(call: SweepCall, context: Context, *arguments: Array) -> list[Array]:
    """Runs the rule on arguments that have their inner vmaps' axes, and no outer one's."""
    rule, operands, rest = call.rule, arguments[: call.num_operands], arguments[call.num_operands :]

    def with_whole_batch(index: int, operand: Array) -> Array:
        """A rule knows only shared operands, and those that have every axis of the batch."""
        if not context.per_sample[index]:
            return operand
        has_axis = [vmap[index] for vmap in call.inner]
        shape = operand.shape[: operand.ndim - sum(has_axis)]
        sizes = tuple(size if flag else 1 for size, flag in zip(context.batch, has_axis))
        return jnp.broadcast_to(operand.reshape(shape + sizes), shape + context.batch)

    def all_operands(*wanted: Array) -> list[Array]:
        current = replaced(operands, call.wanted, wanted)
        return [with_whole_batch(index, operand) for index, operand in enumerate(current)]

    wanted = [operands[index] for index in call.wanted]
    if call.role is Role.TANGENT:

        def result(*wanted: Array) -> Array:
            return rule.forward(context, all_operands(*wanted))[0]

        return [jax.jvp(result, wanted, list(rest[len(rest) - len(wanted) :]))[1]]
    if call.role is Role.BACKWARD:
        *outputs, cotangent = rest
        found = rule.backward(context, all_operands(), outputs, cotangent, call.wanted)
        # The transpose of broadcasting an operand sums its cotangent over the axes that it lacks.
        _, sum_back = jax.vjp(lambda *w: list(map(with_whole_batch, call.wanted, w)), *wanted)
        return list(sum_back(list(found)))
    outputs = list(rule.forward(context, all_operands()))
    return outputs if call.role is Role.FORWARD else outputs[:1]
