"""Multiplexed rotations of one wire, by tables of angles that other wires address."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from qjax._arrays.indexing import reorder_wires
from qjax._arrays.planes import PLANE
from qjax._arrays.xla import Target
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import Pool, StepInputs
from qjax._backends.fused.steps.step import (
    Group,
    Label,
    PlacedGroup,
    Step,
    Undone,
    static,
    with_leading,
)
from qjax._circuit.actions import ArrayAction, ArrayKind, is_array
from qjax._circuit.wires import Wires
from qjax._kernels import multiplexer as kernels
from qjax._kernels.dispatch import Method, uses_kernel
from qjax._kernels.mosaic import with_derivatives_of
from qjax._kernels.multiplexer_xla import xla_backward, xla_forward
from qjax._kernels.storing_xla import fence_for
from qjax._program.operations import Op

_MOST_TABLES = 3  # of one step, which then covers any rotation


def joins_multiplexer(run: Sequence[Op], op: Op) -> bool:
    """Multiplexers of one target and one set of other wires share a pass."""
    first = run[0]
    return (
        len(run) < _MOST_TABLES
        and is_array(first.action, ArrayKind.MULTIPLEXER)
        and is_array(op.action, ArrayKind.MULTIPLEXER)
        and op.action.kernel == first.action.kernel
        and op.wires[-1] == first.wires[-1]
        and set(op.wires) == set(first.wires)
    )


class _TableUse(NamedTuple):
    action: ArrayAction
    pool: Pool
    bits: tuple[int, ...]  # which of the gate's wires each select wire of the state is

    def angles(self, table: Array) -> Array:
        """The gate's table as the state is addressed: controls select angles of zero."""
        action, batch = self.action, table.shape[1:]
        table = -table if action.inverse else table
        active, branches = int("0" + action.controls, 2), 1 << len(action.controls)
        padding = (active * len(table), (branches - active - 1) * len(table))
        table = jnp.pad(table, [padding] + [(0, 0)] * len(batch))
        return reorder_wires(table, range(len(self.bits)), self.bits)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MultiplexerStep(Step):
    """One pass, wherever its wires stand.

    `roles` has a letter for each bit of the index: "p"lane, "t"arget, "s"elect or ".". With no
    plane, as for the direct back end, the state is complex and its batch axes lead.
    """

    roles: str = static()
    tables: tuple[_TableUse, ...] = static()

    name: ClassVar[str] = "multiplexer"
    compile_time: ClassVar[float] = 0.15

    @classmethod
    def takes(cls, op: Op) -> bool:
        return is_array(op.action, ArrayKind.MULTIPLEXER)

    @classmethod
    def joiner(cls, first: Sequence[Op]) -> Callable[[Sequence[Op]], bool]:
        run: list[Op] = []

        def joins(ops: Sequence[Op]) -> bool:
            (op,) = ops
            if not joins_multiplexer(run or first, op):
                return False
            run.append(op)
            return True

        return joins

    @classmethod
    def needs_order(cls, batch: int, is_uniform: bool) -> bool:
        return is_uniform  # Each place of its wires would be another case of the table.

    @classmethod
    def preferred_order(cls, group: Group, order: Wires) -> Wires:
        *others, rotated = group.ops[0].wires
        return with_leading([PLANE, rotated, *others], order)

    @classmethod
    def count_numbers(cls, group: Group) -> int:
        return 2 << len(group.wires)

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        return cls.build(placed, conditions, in_table=True)  # It is all static.

    @classmethod
    def label(cls, placed: PlacedGroup, conditions: Conditions) -> Label:
        step = cls.build(placed, conditions, in_table=False)
        method = step.method(conditions.batch, Target(conditions.platform, one_device=True))
        return Label(cls.name, placed.group.wires, method.value)

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        return cls.of(placed.group.ops, placed.order, conditions)

    @classmethod
    def of(cls, ops: Sequence[Op], order: Wires, conditions: Conditions) -> Self:
        """The step for `ops`, which share their wires, on a state in any `order`."""
        *others, rotated = ops[0].wires
        roles = dict.fromkeys(others, "s") | {PLANE: "p", rotated: "t"}
        tables = []
        for op in ops:
            assert isinstance(op.action, ArrayAction)
            bits = tuple(op.wires.index(wire) for wire in order if wire in others)
            tables.append(_TableUse(op.action, conditions.pool(op), bits))
        return cls("".join(roles.get(wire, ".") for wire in order), tuple(tables))

    def method(self, samples: int, target: Target) -> Method:
        fits = samples > 0 and kernels.applies(self.roles, samples)
        is_kernel = uses_kernel(self.tables[0].action.kernel, fits, target)
        return Method.PALLAS if is_kernel else Method.XLA

    def numbers(self, inputs: StepInputs) -> list[Array]:
        tables, taken = [], Counter()
        for use in self.tables:
            table = use.angles(inputs.values[use.pool][taken[use.pool]])
            tables.append(table if "p" in self.roles else jnp.moveaxis(table, 0, -1))
            taken[use.pool] += 1
        return tables

    def forward(self, numbers: list[Array], state: Array, target: Target) -> Array:
        in_xla = functools.partial(xla_forward, is_differentiated=target.is_differentiated)
        return self._choose(kernels.forward, in_xla, state, target)(numbers, state)

    def adjoint(
        self, numbers: list[Array], state: Array, cotangent: Array, target: Target
    ) -> Undone:
        undo = self._choose(kernels.backward, xla_backward, state, target)
        before, carried, gradients = undo(numbers, state, cotangent)
        return Undone(before, carried, lambda: gradients)

    def _choose(
        self, kernel: Callable[..., Any], in_xla: Callable[..., Any], state: Array, target: Target
    ) -> Callable[..., Any]:
        axes = "".join(table.action.axis for table in self.tables)
        in_xla = functools.partial(in_xla, axes, self.roles, fence=fence_for(target))
        if "p" in self.roles and self.method(state[0].size, target) is Method.PALLAS:
            return with_derivatives_of(in_xla, functools.partial(kernel, axes, self.roles))
        return in_xla
