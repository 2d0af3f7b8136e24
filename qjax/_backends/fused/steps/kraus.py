"""One of a channel's Kraus operators, drawn from the state of its wires."""

import functools
from collections.abc import Hashable, Sequence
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
from qjax._backends.fused.steps.matrix import matrix_gradient, multiply_register
from qjax._backends.fused.steps.step import Group, PlacedGroup, Step, Undone, static, with_leading
from qjax._circuit.wires import Wires
from qjax._program.jumps import KrausJump
from qjax._program.operations import Op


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
    def needs_order(cls, ahead: Sequence[Group], batch: int, is_uniform: bool) -> bool:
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
        part = self._by_register(state)
        matrix = _drawn_matrix(numbers, part, target)
        return multiply_register(matrix, part, target).reshape(state.shape)

    def adjoint(self, numbers: _Numbers, state: Array, cotangent: Array, target: Target) -> Undone:
        part, dual = self._by_register(state), self._by_register(cotangent)
        matrix, to_numbers = jax.vjp(lambda own: _drawn_matrix(own, part, target), numbers)
        carried = multiply_register(matrix.conj().swapaxes(0, 1), dual, target)

        def gradient() -> _Numbers:
            return to_numbers(matrix_gradient(matrix, part, dual, target))[0]

        return Undone(state, carried.reshape(state.shape), gradient)

    def _by_register(self, state: Array) -> Array:
        size = self.operator_pool.item[-1]
        return state.reshape(2, size, len(state) // (2 * size), *state.shape[1:])


def _drawn_matrix(numbers: _Numbers, part: Array, target: Target) -> Array:
    """`K / √q`. Holding q fixed is what leaves a gradient unbiased."""
    operators = trailing(numbers.operators, part.ndim)
    chances = _chances(*lax.stop_gradient((operators, part)), target)
    branch = pick(chances, numbers.uniform)
    chance = quotient(picked(chances, branch), chances.sum(axis=0))
    return target.fence(quotient(picked(operators, branch[None, None]), jnp.sqrt(chance)))


def _chances(operators: Array, part: Array, target: Target) -> Array:
    """`‖Kψ‖²` for each operator, from the reduced state of the register."""
    einsum = functools.partial(jnp.einsum, precision=HIGHEST)
    rows = lax.collapse(part, 0, 2)
    gram = functools.partial(einsum, "ar...,br...->ab...")
    reduced = long_dot(gram, rows, rows, (1, 1), len(rows), target.has_cheap_loops)
    effects = jax.vmap(real_matrix)(einsum("kca...,kcb...->kab...", operators.conj(), operators))
    return jnp.maximum((effects * reduced).sum(axis=(1, 2)), 0)
