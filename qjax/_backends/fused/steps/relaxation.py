"""A jump of every wire that relaxes, all drawn from the state at once.

Each branch of relaxation scales the two values of a bit, and may flip it. So the chance of a set of
branches is a mean over basis states, of a product over wires. To draw from it, draw one basis state
and then, given its bits, each wire's branch by itself.
"""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.draws import pick, picked, quotient
from qjax._arrays.indexing import flipped
from qjax._arrays.planes import PLANE, trailing
from qjax._arrays.xla import Target, in_place
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import Pool, Reads, StepInputs
from qjax._backends.fused.steps.step import Group, PlacedGroup, Step, Undone, static
from qjax._circuit.wires import Wires
from qjax._program.jumps import BRANCHES, FIRST_FLIP, RelaxationJumps
from qjax._program.operations import Op

# A basis state is drawn at most this many bits at a time. Among more outcomes, rounding would
# often change which one a uniform number picks.
_BITS_A_DRAW = 7


class _Jump(NamedTuple):
    """What was drawn. It is not differentiated, which is what leaves a gradient unbiased."""

    branches: Array  # (wires, *batch)
    scale: Array  # 1/√q, for the chance q of those branches
    flip: Array  # the bits of an index that they flip


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RelaxationStep(Step):
    """`ψ ↦ K ψ / √q`, for a product K of one branch a wire, drawn with the chance q."""

    pool: Pool = static()

    name: ClassVar[str] = "relaxation"
    compile_time: ClassVar[float] = 0.5

    @classmethod
    def takes(cls, op: Op) -> bool:
        return isinstance(op.action, RelaxationJumps)

    @classmethod
    def needs_order(cls, batch: int, is_uniform: bool) -> bool:
        return True

    @classmethod
    def preferred_order(cls, group: Group, order: Wires) -> Wires:
        """In one fixed order, a uniform number picks the same basis state under every plan."""
        return (PLANE, *group.ops[0].wires)

    @classmethod
    def count_numbers(cls, group: Group) -> int:
        return math.prod(RelaxationJumps(group.ops[0].action.bases).item)

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        return cls.build(placed, conditions, in_table=True)  # It is all static.

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        return cls(conditions.pool(placed.group.ops[0]))

    @classmethod
    def reads(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Reads:
        (op,) = placed.group.ops
        return {conditions.pool(op): [op.ref]}

    @property
    def is_reversible(self) -> bool:
        return False

    def numbers(self, inputs: StepInputs) -> Array:
        return inputs.values[self.pool][0]

    def forward(self, numbers: Array, state: Array, target: Target) -> Array:
        jump = _draw(numbers, state, target)
        high, low = target.fence(_scales(numbers, jump))
        return _flipped(_scaled(state, high, low), jump.flip, target)

    def adjoint(self, numbers: Array, state: Array, cotangent: Array, target: Target) -> Undone:
        jump = _draw(numbers, state, target)
        scales, to_numbers = jax.vjp(lambda rows: _scales(rows, jump), numbers)
        high, low = target.fence(scales)
        cotangent = _flipped(cotangent, jump.flip, target)

        def gradient() -> Array:
            overlap = _summed_over_plane(state * cotangent, len(high))
            by_high, by_low = (overlap * low).sum(axis=1), (overlap * high[:, None]).sum(axis=0)
            return to_numbers((by_high, by_low))[0]

        return Undone(state, _scaled(cotangent, high, low), gradient)


def _factors(rows: Array) -> Array:
    """What each branch multiplies a bit by, as `(branches, wires, 2, *batch)`."""
    by_wire = rows[:, : 2 * BRANCHES].reshape(len(rows), BRANCHES, 2, *rows.shape[2:])
    return by_wire.swapaxes(0, 1)


@functools.partial(jax.jit, static_argnums=2)  # A gradient has five of these, and traces one.
def _draw(rows: Array, state: Array, target: Target) -> _Jump:
    rows, state = lax.stop_gradient((trailing(rows, 1 + state.ndim), state))
    wires, (extra_flips, for_state, for_branches) = len(rows), jnp.unstack(rows[:, -3:], axis=1)
    squares = jnp.square(_factors(rows))
    chances = quotient(squares, squares.sum(axis=0))
    # Where every branch gives zero the first is picked, and so it has all of the chance.
    chances = chances.at[0].add(jnp.where(chances.any(axis=0), 0, 1).astype(rows.dtype))

    weights = target.fence(_summed_over_plane(jnp.square(state), 1)[0])
    index, norm = _draw_basis_state(weights, for_state)
    shifts = trailing(jnp.arange(wires - 1, -1, -1, dtype=jnp.int32), state.ndim)
    is_one = (index >> shifts) & 1 == 1
    branches = pick(jnp.where(is_one, chances[:, :, 1], chances[:, :, 0]), for_branches)

    high, low = target.fence(_product_tables(picked(chances, branches[:, None])))
    grid = weights.reshape(len(high), len(low), *weights.shape[1:])
    chance = quotient(((grid * low).sum(axis=1) * high).sum(axis=0), norm)
    is_flipped = (branches >= FIRST_FLIP) ^ (extra_flips == 1)
    flip = jnp.where(is_flipped, 1 << shifts, 0).sum(axis=0).astype(jnp.uint32)
    return _Jump(branches, quotient(jnp.ones_like(chance), jnp.sqrt(chance)), flip)


def _draw_basis_state(weights: Array, uniforms: Array) -> tuple[Array, Array]:
    """An index drawn in proportion to `weights`, and their sum."""
    batch, bits = weights.shape[1:], len(weights).bit_length() - 1
    bits_a_draw = math.ceil(bits / math.ceil(bits / _BITS_A_DRAW))
    index, totals = jnp.zeros(batch, jnp.int32), []
    while len(weights) > 1:
        count = min(len(weights), 1 << bits_a_draw)
        blocks = weights.reshape(count, len(weights) // count, *batch)
        sums = blocks.sum(axis=1)
        block = pick(sums, uniforms[len(totals)])
        weights = jnp.take_along_axis(blocks, block[None, None], 0, mode="promise_in_bounds")[0]
        index = index * count + block
        totals.append(sums.sum(axis=0))
    return index, totals[0]


def _product_tables(pairs: Array) -> tuple[Array, Array]:
    """Two tables whose outer product has, at each index, the product of one of each wire's pair."""

    def table(pairs: Array) -> Array:
        bits = np.arange(1 << len(pairs))[:, None] >> np.arange(len(pairs))[::-1] & 1
        is_one = (bits == 1).reshape(*bits.shape, *[1] * (pairs.ndim - 2))
        return jnp.where(is_one, pairs[:, 1], pairs[:, 0]).prod(axis=1)

    half = len(pairs) // 2
    return table(pairs[:half]), table(pairs[half:])


def _scales(rows: Array, jump: _Jump) -> tuple[Array, Array]:
    """The diagonal of `K / √q` before its flips, as two tables."""
    factors = _factors(trailing(rows, 1 + jump.branches.ndim))
    high, low = _product_tables(picked(factors, jump.branches[:, None]))
    return high * jump.scale, low


def _scaled(state: Array, high: Array, low: Array) -> Array:
    grid = state.reshape(2, len(high), len(low), *state.shape[1:])
    return (grid * (high[:, None] * low)).reshape(state.shape)


def _summed_over_plane(array: Array, rows: int) -> Array:
    real, imaginary = array.reshape(2, rows, len(array) // (2 * rows), *array.shape[1:])
    return real + imaginary


def _flipped(state: Array, flip: Array, target: Target) -> Array:
    """`state[i ^ flip]`, with a flip for each sample."""
    if state.ndim > 1:
        partners = lax.broadcasted_iota(jnp.uint32, state.shape, 0) ^ flip
        return jnp.take_along_axis(state, partners, 0, mode="promise_in_bounds")
    if target.saves_copies(state):  # Most layers flip nothing, and then need no gather.
        return in_place(lambda state: flipped(state, flip), state, flip != 0)
    return flipped(state, flip)
