"""One of a channel's Kraus operators, drawn from the state of its wires."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._arrays.draws import pick, picked, quotient
from qjax._arrays.planes import PLANE, real_matrix, trailing
from qjax._arrays.sums import long_dot
from qjax._arrays.xla import HIGHEST, Target
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import Pool, Reads, StepInputs
from qjax._backends.fused.steps.step import Group, PlacedGroup, Step, Undone, static, with_leading
from qjax._circuit.wires import Wires
from qjax._program.jumps import KrausJump
from qjax._program.operations import Op

_MOST_ELEMENTWISE_ROWS = 8


class _Numbers(NamedTuple):
    operators: Array  # (count, size, size), and any batch
    uniform: Array


def _jump_of(group: Group) -> KrausJump:
    action = group.ops[0].action
    assert isinstance(action, KrausJump)
    return action


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KrausStep(Step):
    """`ψ ↦ K ψ / √q`, for an operator K that is drawn with the chance q, in proportion to ‖Kψ‖²."""

    operator_pool: Pool = static()
    uniform_pool: Pool = static()

    name: ClassVar[str] = "kraus"
    compile_time: ClassVar[float] = 0.3

    @classmethod
    def takes(cls, op: Op) -> bool:
        return isinstance(op.action, KrausJump)

    @classmethod
    def needs_order(cls, batch: int, is_uniform: bool) -> bool:
        return True

    @classmethod
    def preferred_order(cls, group: Group, order: Wires) -> Wires:
        return with_leading([PLANE, *group.ops[0].wires[: _jump_of(group).width]], order)

    @classmethod
    def count_numbers(cls, group: Group) -> int:
        jump = _jump_of(group)
        return 2 * jump.count * 4**jump.width

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        return cls.build(placed, conditions, in_table=True)  # It is all static.

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        return cls(*cls.reads(placed, conditions, in_table))

    @classmethod
    def reads(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Reads:
        return {conditions.pools[ref.operand]: [ref] for ref in placed.group.ops[0].refs}

    @property
    def is_reversible(self) -> bool:
        return False

    def numbers(self, inputs: StepInputs) -> _Numbers:
        return _Numbers(inputs.values[self.operator_pool][0], inputs.values[self.uniform_pool][0])

    def forward(self, numbers: _Numbers, state: Array, target: Target) -> Array:
        rows = self._by_register(state)
        return _times(_drawn_matrix(numbers, rows, target), rows, target).reshape(state.shape)

    def adjoint(self, numbers: _Numbers, state: Array, cotangent: Array, target: Target) -> Undone:
        rows, dual = self._by_register(state), self._by_register(cotangent)
        matrix, to_numbers = jax.vjp(lambda own: _drawn_matrix(own, rows, target), numbers)
        carried = _times(target.fence(matrix.swapaxes(0, 1)), dual, target).reshape(state.shape)
        return Undone(state, carried, lambda: to_numbers(_outer_product(dual, rows, target))[0])

    def _by_register(self, state: Array) -> Array:
        """A row for each value of the PLANE and the channel's wires."""
        size = 2 * self.operator_pool.item[-1]
        return state.reshape(size, len(state) // size, *state.shape[1:])


def _drawn_matrix(numbers: _Numbers, rows: Array, target: Target) -> Array:
    """`K / √q`, as a real matrix. Holding q fixed is what leaves a gradient unbiased."""
    operators = real_matrix(trailing(numbers.operators, rows.ndim + 1), axis=1)
    fixed, rows = lax.stop_gradient((operators, rows))
    effects = (fixed[:, :, :, None] * fixed[:, :, None]).sum(axis=1)  # each K†K
    reduced = target.fence(_outer_product(rows, rows, target))
    chances = jnp.maximum((effects * reduced).sum(axis=(1, 2)), 0)
    branch = pick(chances, numbers.uniform)
    scale = jnp.sqrt(quotient(chances.sum(axis=0), picked(chances, branch)))
    return target.fence(scale * picked(operators, branch[None, None]))


def _is_elementwise(rows: Array) -> bool:
    """A tiny matmul for each sample is far slower than sums that vectorise over the batch."""
    return rows.ndim > 2 and len(rows) <= _MOST_ELEMENTWISE_ROWS


def _times(matrix: Array, rows: Array, target: Target) -> Array:
    if _is_elementwise(rows):
        return functools.reduce(jnp.add, (matrix[:, i, None] * rows[i] for i in range(len(rows))))
    return jnp.einsum("ab...,br...->ar...", matrix, rows, precision=target.precision)


def _outer_product(left: Array, right: Array, target: Target) -> Array:
    """For each sample, `left rightᵀ`."""
    if _is_elementwise(left):
        return (left[:, None] * right).sum(axis=2)
    dot = functools.partial(jnp.einsum, "ar...,br...->ab...", precision=HIGHEST)
    return long_dot(dot, left, right, (1, 1), len(left), target.has_cheap_loops)
