"""Adding wires in |0⟩. A state starts with none, and gains each when a gate first needs it."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from qjax._arrays.xla import LONG_ROW, Target
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.steps.gather import gather_time
from qjax._backends.fused.steps.step import PlacedGroup, Step, Undone, static


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GrowStep(Step):
    """Takes `(before, rest)` to `(before, factor, rest)`. It runs ahead of a group's own step."""

    before: int = static()
    factor: int = static()

    @classmethod
    def run_time(cls, placed: PlacedGroup, conditions: Conditions) -> float:
        # It copies like a gather that moves nothing, but reads at most half as much.
        return gather_time(conditions.machine, conditions.reals(placed.num_wires), LONG_ROW) / 2

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        fresh = placed.group.fresh
        return cls(1 << placed.found.index(fresh[0]), 1 << len(fresh))

    def forward(self, numbers: None, state: Array, target: Target) -> Array:
        batch = state.shape[1:]
        column = state.reshape(self.before, 1, len(state) // self.before, *batch)
        padding = [(0, self.factor - 1) if axis == 1 else (0, 0) for axis in range(column.ndim)]
        return jnp.pad(column, padding).reshape(len(state) * self.factor, *batch)

    def adjoint(self, numbers: None, state: Array, cotangent: Array, target: Target) -> Undone:
        size, batch = len(state) // self.factor, state.shape[1:]

        def where_zero(array: Array) -> Array:
            folded = array.reshape(self.before, self.factor, size // self.before, *batch)
            return folded[:, 0].reshape(size, *batch)

        return Undone(where_zero(state), where_zero(cotangent))
