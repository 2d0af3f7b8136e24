"""On a split state, swapping global wires with local ones by one all-to-all."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
from jax import Array

from qjax._arrays.xla import Target
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.steps.step import (
    Group,
    Label,
    PlacedGroup,
    Step,
    Undone,
    static,
    with_leading,
)
from qjax._circuit.wires import Wires
from qjax._program.operations import Op
from qjax._sharding.actions import Exchange, exchange_parts


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExchangeStep(Step):
    exchange: Exchange = static()

    name: ClassVar[str] = "exchange"
    compile_time: ClassVar[float] = 0.08

    @classmethod
    def takes(cls, op: Op) -> bool:
        return isinstance(op.action, Exchange)

    @classmethod
    def needs_order(cls, batch: int, is_uniform: bool) -> bool:
        return True

    @classmethod
    def preferred_order(cls, group: Group, order: Wires) -> Wires:
        """With the wires that leave in front, each device's share is one block of memory."""
        return with_leading(_leaving(group), order)

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        return cls.build(placed, conditions, in_table=True)  # It is all static.

    @classmethod
    def label(cls, placed: PlacedGroup, conditions: Conditions) -> Label:
        step = cls.build(placed, conditions, in_table=False)
        return Label(cls.name, step.exchange.places + _leaving(placed.group))

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        (op,) = placed.group.ops
        assert isinstance(op.action, Exchange)
        return cls(op.action)

    def forward(self, numbers: None, state: Array, target: Target) -> Array:
        return exchange_parts(self.exchange, state, target)

    def adjoint(self, numbers: None, state: Array, cotangent: Array, target: Target) -> Undone:
        # They go one after the other, since each holds a copy to send and a copy received.
        before, cotangent = target.fence((self.forward(None, state, target), cotangent))
        return Undone(before, self.forward(None, cotangent, target))


def _leaving(group: Group) -> Wires:
    (op,) = group.ops
    assert isinstance(op.action, Exchange)
    return op.wires[: len(op.action.places)]
