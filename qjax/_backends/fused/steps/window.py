"""A window: any gates on a few wires, fused into one matrix and applied by one matmul."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
from jax import Array, lax

from qjax._arrays.sums import long_dot
from qjax._arrays.xla import Target, repeated, stored_transpose
from qjax._backends.fused.conditions import Conditions, Machine
from qjax._backends.fused.pools import Reads, StepInputs
from qjax._backends.fused.steps.step import PlacedGroup, Step, Timing, Undone, static
from qjax._circuit.wires import Wires

BEST_REST = 256  # reals after a window's bits, for long rows that still share the cache
_ALIASING_ROWS = 16  # is more than the ways of a CPU's first cache
_ALIASING_LENGTH = 1024  # reals, from which rows all fall in the same sets of that cache
_SHORTEST_ROW = 16  # A matmul over the last bits takes as long for fewer columns.


def window_bits(placed: PlacedGroup) -> Wires:
    """A window's wires, after the PLANE if it is complex, in the order of its matrix's columns."""
    return placed.order[placed.span.start : placed.span.stop] + placed.group.fresh


@functools.lru_cache(maxsize=1 << 12)
def matmul_time(machine: Machine, reals: int, size: int, rest: int = BEST_REST) -> float:
    """Of a matrix of `size` rows on a state of `reals`, whose rows each have `rest` neighbours.

    A gradient makes three matmuls (forward, on ψ, on λ), and a slower one for the cotangent.
    """
    time = machine.streaming(reals) + reals * size * machine.multiply
    tiles, launches = reals // (size * rest), 6
    if rest == 1:
        time += tiles * max(0, _SHORTEST_ROW - size) * size * machine.multiply
    elif tiles > 1:  # A stack of matmuls reads a copy of the matrix for each.
        time += tiles * machine.tile + 1.5 * machine.streaming(tiles * size * size)
        launches += 3
    if size >= _ALIASING_ROWS and rest >= _ALIASING_LENGTH:
        time *= machine.aliasing
    return launches * machine.launch + 4.3 * time


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WindowStep(Step):
    """A real matmul that takes `(before, columns, rest)` to `(before, rows, rest)`.

    It has more rows than columns if it adds wires. The planner finds windows by a search of their
    own, and orders wires around them, so it asks this class less than it asks the others.
    """

    before: int = static()
    rows: int = static()
    columns: int = static()

    name: ClassVar[str] = "window"
    compile_time: ClassVar[float] = 0.03
    timing: ClassVar[Timing] = Timing.WINDOW
    adds_wires: ClassVar[bool] = True
    is_matmul: ClassVar[bool] = True

    @classmethod
    def needs_order(cls, batch: int, is_uniform: bool) -> bool:
        return True

    @classmethod
    def run_time(cls, placed: PlacedGroup, conditions: Conditions) -> float:
        # A fresh wire doubles the rows but not the columns, so it counts as half a wire.
        size = 1 << (len(placed.span) + len(placed.group.fresh) // 2)
        rest = conditions.batch << (len(placed.order) - placed.span.stop)
        return matmul_time(conditions.machine, conditions.reals(placed.num_wires), size, rest)

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        return cls, placed.span

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        columns = 1 << len(placed.span)
        return cls(1 << placed.span.start, columns << len(placed.group.fresh), columns)

    @classmethod
    def reads(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Reads:
        return {}  # The matrices of a segment's windows are built together, from their own reads.

    def numbers(self, inputs: StepInputs) -> Array:
        """The part of the matrix built that has every new or unused wire in |0⟩."""
        assert inputs.matrix is not None
        size = len(inputs.matrix)
        if self.columns == size:
            return inputs.matrix
        return lax.slice(inputs.matrix, (0, 0), (self.rows, size), (1, size // self.columns))

    def forward(self, numbers: Array, state: Array, target: Target) -> Array:
        matrix, (rows, columns) = numbers, numbers.shape
        folded = self._fold(state, columns, target)
        dot = functools.partial(lax.dot_general, precision=target.precision)
        if self.before == 1:
            result = dot(matrix, folded, (((1,), (0,)), ((), ())))
        elif folded.ndim == 2:
            result = dot(folded, matrix, (((1,), (1,)), ((), ())))
        else:
            stack = repeated(matrix, self.before, target)
            result = dot(stack, folded, (((2,), (1,)), ((0,), (0,))))
        return result.reshape(len(state) // columns * rows, *state.shape[1:])

    def adjoint(self, numbers: Array, state: Array, cotangent: Array, target: Target) -> Undone:
        inverse = stored_transpose(numbers, target)
        before = self.forward(inverse, state, target)
        carried = self.forward(inverse, cotangent, target)
        return Undone(before, carried, lambda: self.outer_product(cotangent, before, target))

    def outer_product(self, cotangent: Array, state: Array, target: Target) -> Array:
        """`λ ψᵀ`, summed over the other wires and the batch."""
        left = self._fold(cotangent, self.rows, target)
        right = self._fold(state, self.columns, target)
        if self.before == 1:
            summed, stacked = tuple(range(1, left.ndim)), ()
        elif left.ndim == 2:
            summed, stacked = (0,), ()
        else:
            summed, stacked = tuple(range(2, left.ndim)), (0,)

        def dot(left: Array, right: Array) -> Array:
            axes = ((summed, summed), (stacked, stacked))
            products = lax.dot_general(left, right, axes, precision=target.precision)
            return lax.reduce_sum(products, stacked) if stacked else products

        width = min(self.rows, self.columns)
        return long_dot(dot, left, right, (summed[0], summed[0]), width, target.has_cheap_loops)

    def _fold(self, state: Array, size: int, target: Target) -> Array:
        """`state` as `(before, size, *rest)`, less a `before` of 1, or else a `rest` of 1."""
        rest = (len(state) // (self.before * size), *state.shape[1:])
        if target.one_device:
            rest = (math.prod(rest),)
        if self.before == 1:
            return state.reshape(size, *rest)
        if math.prod(rest) == 1:
            return state.reshape(self.before, size)
        return state.reshape(self.before, size, *rest)
