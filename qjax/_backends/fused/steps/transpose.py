"""The one change of order that XLA makes faster than a gather: transposing small tiles."""

from dataclasses import dataclass
from typing import Self

import jax
from jax import Array

from qjax._arrays.xla import SMALL_STATE, Target
from qjax._backends.fused.steps.step import Step, Undone, static
from qjax._circuit.wires import Wires

_SIDES = range(3, 7)  # bits. A shorter side does not fill a vector, and a longer one the cache.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TransposeStep(Step):
    """Takes `(before, rows, columns)` to `(before, columns, rows)`, in place of a gather."""

    rows: int = static()
    columns: int = static()

    @classmethod
    def between(cls, found: Wires, order: Wires, batch: int) -> Self | None:
        """The step from one order to the other, if they differ by such a transpose."""
        if batch > 1 or 1 << len(found) < SMALL_STATE // 2:
            return None
        columns = len(found) - 1 - found.index(order[-1])
        rows = len(order) - 1 - order.index(found[-1])
        if rows not in _SIDES or columns not in _SIDES:
            return None
        start, middle = len(found) - rows - columns, len(found) - columns
        swapped = found[:start] + found[middle:] + found[start:middle]
        return cls(1 << rows, 1 << columns) if swapped == order else None

    def forward(self, numbers: None, state: Array, target: Target) -> Array:
        return _transposed(state, self.rows, self.columns, target)

    def adjoint(self, numbers: None, state: Array, cotangent: Array, target: Target) -> Undone:
        before = _transposed(state, self.columns, self.rows, target)
        return Undone(before, _transposed(cotangent, self.columns, self.rows, target))


def _transposed(state: Array, rows: int, columns: int, target: Target) -> Array:
    tiles = state.reshape(-1, rows, columns).swapaxes(1, 2)
    return target.fence(tiles).reshape(state.shape)
