"""Moving amplitudes: any change of the wires' order, together with a run of X-like gates."""

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.indexing import in_rows, outer_xor, set_bits, shifts, xor_tables
from qjax._arrays.xla import LONG_ROW, SMALL_STATE, Target, move_rows
from qjax._backends.fused.conditions import Conditions, Machine
from qjax._backends.fused.pools import HostArray
from qjax._backends.fused.steps.step import Group, PlacedGroup, Step, Undone, static, with_leading
from qjax._backends.fused.steps.transpose import TransposeStep
from qjax._circuit.actions import Constant
from qjax._circuit.wires import Wires
from qjax._circuit.words import word_masks
from qjax._program.operations import Op

_FLIPS_A_SIZE = 16  # In a table, flips are padded to a multiple of this, so that few sizes occur.


class Flip(NamedTuple):
    """An X gate on the last of `wires`, where the others hold the bits `controls`."""

    controls: str
    wires: Wires

    @property
    def is_affine(self) -> bool:
        """Whether it is affine over GF(2), as X and CNOT are. It then costs nothing to apply."""
        return len(self.controls) < 2


def flips_of(ops: Iterable[Op]) -> list[Flip]:
    """The X gates that make up those of `ops` that permute the basis."""
    flips = []
    for action, wires, *_ in ops:
        assert isinstance(action, Constant)
        outer, own = wires[: len(action.controls)], wires[len(action.controls) :]
        for positions in action.flips:
            controls = action.controls + "1" * (len(positions) - 1)
            flips.append(Flip(controls, (*outer, *(own[position] for position in positions))))
    return flips


def gather_time(machine: Machine, reals: int, row: int = 1, flips: int = 0) -> float:
    """Of a gradient's three gathers, with rows of `row` reals and so many computed `flips`."""
    time = 1.3 * machine.streaming(reals)
    if row < LONG_ROW:
        # A state past the nearer caches slows each read, and so do the flips.
        misses_cache = 0.5 if reals > 1 << 17 else 0
        time = max(time, reals * machine.gather * (0.7 + (0.3 + misses_cache + flips / 8) / row))
    return 3 * (2 * machine.launch + time)


class IndexMap(NamedTuple):
    """The XOR of one entry of each of `parts`, followed by `flips`: rows (tested, value, flip)."""

    parts: tuple[HostArray, ...]
    flips: HostArray

    @classmethod
    def of(cls, flips: Sequence[Flip], source: Wires, target: Wires, in_table: bool) -> "IndexMap":
        """For each index in the order `target`, where in the order `source` to read it from.

        `flips` are applied to the index in turn. The leading affine ones only change the tables.
        """
        from_source, from_target = shifts(source), shifts(target)
        # Each wire's value is the parity of a set of target bits, and of one more that is always 1.
        always = len(target)
        parity = {wire: 1 << bit for wire, bit in from_target.items()}
        num_affine = len(flips) - _count_computed(flips)
        for controls, wires in flips[:num_affine]:
            if controls:
                parity[wires[-1]] ^= parity[wires[0]]
            if controls != "1":
                parity[wires[-1]] ^= 1 << always
        by_target_bit = [0] * (always + 1)
        for wire, mask in parity.items():
            for bit in set_bits(mask):
                by_target_bit[bit] |= 1 << from_source[wire]
        *columns, constant = by_target_bit

        rows = np.zeros((_count_rows(flips, in_table), 3), np.uint32)
        for index, (controls, wires) in enumerate(flips[num_affine:]):
            masks = word_masks(zip(wires, controls + "X"), from_source)
            rows[index] = masks.tested, masks.value, masks.flip
        return cls(xor_tables(columns, constant), rows)

    def indices(self) -> Array:
        """As a matrix, whose every row XLA then makes with one XOR an entry."""
        *high, low = self.parts
        index = outer_xor(high)[:, None] ^ low[None] if high else jnp.asarray(low)
        for tested, value, flip in self.flips:
            index = jnp.where(index & tested == value, index ^ flip, index)
        return index


def _count_computed(flips: Sequence[Flip]) -> int:
    """From the first flip that is not affine on, each is computed for every amplitude."""
    return len(list(itertools.dropwhile(lambda flip: flip.is_affine, flips)))


def _count_rows(flips: Sequence[Flip], in_table: bool) -> int:
    count = _count_computed(flips)
    return math.ceil(count / _FLIPS_A_SIZE) * _FLIPS_A_SIZE if in_table else count


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GatherStep(Step):
    """Takes the state from the order that a group finds to the one that it runs in.

    It runs ahead of the group's own step. As a group's kind, it does that and nothing more.
    """

    there: IndexMap
    back: IndexMap
    row: int = static()  # This many neighbours stay together, and move as one row.

    name: ClassVar[str] = "gather"
    compile_time: ClassVar[float] = 0.015

    @classmethod
    def needs_order(cls, batch: int, is_uniform: bool) -> bool:
        return True

    @classmethod
    def preferred_order(cls, group: Group, order: Wires) -> Wires:
        return with_leading(group.wires, order)

    @classmethod
    def run_time(cls, placed: PlacedGroup, conditions: Conditions) -> float:
        return 0.0

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        return cls

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> None:
        return None

    # The gather ahead of any group

    @classmethod
    def time_ahead_of(cls, placed: PlacedGroup, conditions: Conditions) -> float:
        flips = _own_flips(placed)
        if _as_transpose(placed, conditions):
            return gather_time(conditions.machine, 1 << len(placed.order), LONG_ROW)
        computed = 0 if all(flip.is_affine for flip in flips) else len(flips)
        reals, row = (
            conditions.batch << len(placed.order),
            conditions.batch << _unmoved_bits(placed),
        )
        return gather_time(conditions.machine, reals, row, computed)

    @classmethod
    def signature_ahead_of(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        flips = _own_flips(placed)
        row_bits = _row_bits(placed, conditions, in_table=True)
        return row_bits, _count_rows(flips[::-1], True), _count_rows(flips, True)

    @classmethod
    def build_ahead_of(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Step:
        if not in_table and (transpose := _as_transpose(placed, conditions)):
            return transpose
        flips, row_bits = _own_flips(placed), _row_bits(placed, conditions, in_table)
        found, order = (wires[: len(wires) - row_bits] for wires in (placed.found, placed.order))
        there = IndexMap.of(flips[::-1], found, order, in_table)
        return GatherStep(there, IndexMap.of(flips, order, found, in_table), 1 << row_bits)

    def forward(self, numbers: None, state: Array, target: Target) -> Array:
        return _gather(self.there, state, self.row, target)

    def adjoint(self, numbers: None, state: Array, cotangent: Array, target: Target) -> Undone:
        before = _gather(self.back, state, self.row, target)
        # If both gathers used one computation of the indices, XLA would make their kernels differ.
        return Undone(before, _gather(target.isolate(self.back), cotangent, self.row, target))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gather(index_map: IndexMap, state: Array, row: int, target: Target) -> Array:
    return move_rows(in_rows(state, row), index_map.indices(), target).reshape(state.shape)


def _own_flips(placed: PlacedGroup) -> list[Flip]:
    return flips_of(placed.group.ops) if issubclass(placed.group.kind, GatherStep) else []


def _as_transpose(placed: PlacedGroup, conditions: Conditions) -> TransposeStep | None:
    if _own_flips(placed):
        return None
    return TransposeStep.between(placed.found, placed.order, conditions.batch)


def count_unmoved(found: Wires, order: Wires, flipped_wires: Wires = ()) -> int:
    """How many of the last wires a gather leaves alone. The first never counts."""
    count = 0
    for old, new in zip(reversed(found[1:]), reversed(order[1:])):
        if old != new or old in flipped_wires:
            break
        count += 1
    return count


def _unmoved_bits(placed: PlacedGroup) -> int:
    group = placed.group
    flipped_wires = group.wires if group.ops and issubclass(group.kind, GatherStep) else ()
    return count_unmoved(placed.found, placed.order, flipped_wires)


def _row_bits(placed: PlacedGroup, conditions: Conditions, in_table: bool) -> int:
    """Only long rows are faster than single reals, and each length compiles a kernel of its own."""
    unmoved, fewest = _unmoved_bits(placed), ((LONG_ROW - 1) // conditions.batch).bit_length()
    if unmoved < fewest or (in_table and conditions.batch << len(placed.order) < SMALL_STATE):
        return 0
    return fewest
