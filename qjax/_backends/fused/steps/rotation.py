"""Pauli rotations that pair the same amplitudes, on any number of wires, in one pass."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.angles import cos_sin, to_turns
from qjax._arrays.indexing import flipped, in_rows, row_length, shifts
from qjax._arrays.planes import PLANE, trailing, unbatched_like
from qjax._arrays.signs import (
    MAX_TERMS,
    RealWord,
    SignedTerms,
    padded_size,
    real_word,
    sign_tables,
    signed_terms,
    term_totals,
)
from qjax._arrays.xla import SMALL_STATE, Target
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.phase_factors import PhaseFactors, phases, reached_bits
from qjax._backends.fused.pools import HostArray, Pool, Pools, Reads, StepInputs
from qjax._backends.fused.steps.gather import gather_time
from qjax._backends.fused.steps.step import PlacedGroup, Step, Undone, count_terms, static
from qjax._circuit.actions import Rotation
from qjax._circuit.words import word_masks
from qjax._program.operations import Op
from qjax._program.program import Ref
from qjax._sharding.actions import DeviceRotation, Letters
from qjax._sharding.split import WHOLE, Split, device_factors

_REACHED_BITS_A_SIZE = 3  # In a table they are padded to a multiple, so that few sizes occur.


class _Term(NamedTuple):
    """One word of a rotation's generator."""

    ref: Ref | None
    speed: float  # which multiplies the angle
    letters: tuple[tuple[int, str], ...]
    global_letters: Letters  # on a split state


def _terms_by_pool(ops: Sequence[Op], conditions: Conditions) -> dict[Pool, list[_Term]]:
    found: dict[Pool, list[_Term]] = {}
    for op in ops:
        action, terms = op.action, found.setdefault(conditions.pool(op), [])
        assert isinstance(action, Rotation)
        outer = action.outer if isinstance(action, DeviceRotation) else itertools.repeat(())
        for (speed, word), global_letters in zip(action.terms, outer):
            terms.append(_Term(op.ref, speed, tuple(zip(op.wires, word)), global_letters))
    return found


def _pairing(op: Op) -> tuple[frozenset[int], bool]:
    """The wires that a rotation flips, and whether it is real, as an odd number of Y's makes it."""
    assert isinstance(op.action, Rotation)
    word = op.action.terms[0][1]
    wires = frozenset(wire for wire, letter in zip(op.wires, word) if letter in "XY")
    return wires, word.count("Y") % 2 == 1


class _Layout(NamedTuple):
    row: int  # the length of a row
    flip: int  # the bits of a row's number that lead to its partner
    reached: int | None = None  # as `PhaseFactors` takes it, if φ is made in two factors

    @property
    def inner_rows(self) -> int:
        return 0 if self.reached is None else 1 << self.reached.bit_count()


def _layout(placed: PlacedGroup, conditions: Conditions, in_table: bool) -> _Layout:
    ops, shift, batch = placed.group.ops, shifts(placed.order), conditions.batch
    wires, is_real = _pairing(ops[0])
    plane = 0 if is_real or conditions.is_real else 1 << shift[PLANE]
    flip, size = plane | sum(1 << shift[wire] for wire in wires), 1 << len(shift)
    row = row_length(size, batch)
    plain = _Layout(row, flip // row) if flip % row == 0 else _Layout(1, flip)

    # Where a batch shares φ, one table of it is already small beside the state.
    is_shared = batch >= 8 and not any(conditions.pool(op).per_sample for op in ops)
    row = max(row, 1 << min(len(shift) // 2, 7) if batch > 1 else 128)
    if placed.group.num_terms == 1 or is_shared or size * batch < SMALL_STATE or flip % row:
        return plain
    masks = [plane | sum(1 << shift[wire] for wire in op.wires) for op in ops]
    reached = reached_bits(masks, row)
    while in_table and reached.bit_count() % _REACHED_BITS_A_SIZE:
        reached |= reached + 1  # Reading one more bit changes nothing.
    if 4 * row << reached.bit_count() > size:
        return plain
    return _Layout(row, flip // row, reached)


def _is_sign(placed: PlacedGroup, conditions: Conditions) -> bool:
    wires, _ = _pairing(placed.group.ops[0])
    return conditions.is_real and not wires


def _split_of_ops(ops: Sequence[Op]) -> Split:
    return next((op.action.split for op in ops if isinstance(op.action, DeviceRotation)), WHOLE)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RotationStep(Step):
    """`ψ[i] ↦ cos(φ) ψ[i] + sin(φ) ψ[i ^ flip]`, where φ(i) sums angles times signed terms.

    Rotations that turn the same pairs of amplitudes about the same axis add their angles.
    """

    terms: dict[Pool, SignedTerms]
    flip: HostArray
    device_masks: dict[Pool, HostArray]  # on a split state, each term's for the device's number
    factors: PhaseFactors | None
    inner_rows: int = static()  # of the inner factor
    row: int = static()
    split: Split = static()
    is_sign: bool = static()  # On a state with no PLANE, a phase is ±1, which is its cosine.

    name: ClassVar[str] = "rotation"
    compile_time: ClassVar[float] = 0.1

    @classmethod
    def takes(cls, op: Op) -> bool:
        return isinstance(op.action, Rotation)

    @classmethod
    def joiner(cls, first: Sequence[Op]) -> Callable[[Sequence[Op]], bool]:
        count, pairing = 0, _pairing(first[0])

        def joins(ops: Sequence[Op]) -> bool:
            nonlocal count
            if _pairing(ops[0]) != pairing:
                return False
            count += count_terms(ops)
            return count <= MAX_TERMS

        return joins

    @classmethod
    def run_time(cls, placed: PlacedGroup, conditions: Conditions) -> float:
        machine, reals = conditions.machine, conditions.reals(placed.num_wires)
        layout, terms = _layout(placed, conditions, in_table=False), placed.group.num_terms
        # It reads partners as a gather does, and once more for the gradient, which it then sums.
        time = 4 / 3 * gather_time(machine, reals, layout.row * conditions.batch)
        time += 1.5 * machine.streaming(reals) + reals * terms * machine.multiply
        is_per_sample = any(conditions.pool(op).per_sample for op in placed.group.ops)
        if terms > 1 and layout.reached is None:
            angles = reals if is_per_sample else reals // conditions.batch
            time += angles * (3 * machine.rotate + 2 * terms * machine.multiply)
        return time + 10 * machine.launch

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        counts: Counter[Pool] = Counter()
        with_global_letters = set()
        for op in placed.group.ops:
            counts[conditions.pool(op)] += count_terms([op])
            if isinstance(op.action, DeviceRotation):
                with_global_letters.add(conditions.pool(op))
        sizes = frozenset(
            (pool, padded_size(count), pool in with_global_letters)
            for pool, count in counts.items()
        )
        layout = _layout(placed, conditions, in_table=True)
        return RotationStep, sizes, layout.row, layout.inner_rows, _is_sign(placed, conditions)

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> "RotationStep":
        shift, split = shifts(placed.order), _split_of_ops(placed.group.ops)
        tables, device_masks, dtype = {}, {}, conditions.real_dtype
        is_sign = _is_sign(placed, conditions)
        for pool, terms in _terms_by_pool(placed.group.ops, conditions).items():
            size = padded_size(len(terms)) if in_table else len(terms)
            words = (
                (term.speed, real_word(term.letters, shift, times_i=not is_sign)) for term in terms
            )
            tables[pool] = signed_terms(words, size, dtype)
            if any(term.global_letters for term in terms):
                masks = (word_masks(term.global_letters, split.shifts) for term in terms)
                on_device = ((1.0, RealWord(1, each)) for each in masks)
                device_masks[pool] = signed_terms(on_device, size, dtype).masks
        layout, factors = _layout(placed, conditions, in_table), None
        if layout.reached is not None:
            factors = PhaseFactors.of(tables, layout.reached, len(shift), layout.row)
        flip, inner_rows = np.uint32(layout.flip), layout.inner_rows
        return RotationStep(
            tables, flip, device_masks, factors, inner_rows, layout.row, split, is_sign
        )

    @classmethod
    def reads(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Reads:
        """An angle for each term."""
        found: Reads = {}
        for pool, terms in _terms_by_pool(placed.group.ops, conditions).items():
            padding = padded_size(len(terms)) - len(terms) if in_table else 0
            found[pool] = [*(term.ref for term in terms), *[None] * padding]
        return found

    def numbers(self, inputs: StepInputs) -> Pools:
        """The angle of each term, in turns."""
        turns = {}
        for pool, terms in self.terms.items():
            speeds = terms.weights
            if pool in self.device_masks:
                speeds = speeds * device_factors(self.split, self.device_masks[pool])
            angles = inputs.values[pool][: len(speeds)]
            turns[pool] = to_turns(trailing(speeds, angles.ndim) * angles)
        return turns

    def forward(self, numbers: Pools, state: Array, target: Target) -> Array:
        return self._rotate(self._waves(numbers, state, target), state, 1, target)

    def adjoint(self, numbers: Pools, state: Array, cotangent: Array, target: Target) -> Undone:
        waves = self._waves(numbers, state, target)

        def gradient() -> Pools:
            # The derivative of the output by φ is the output's own partner.
            partners = flipped(in_rows(state, self.row), self.flip)
            by_phase = target.fence(in_rows(cotangent, self.row) * partners).reshape(state.shape)
            totals = {pool: term_totals(self._signs(pool), by_phase, target) for pool in self.terms}
            return {pool: math.tau * unbatched_like(numbers[pool], totals[pool]) for pool in totals}

        before = self._rotate(waves, state, -1, target)
        # If both passes used one product of the factors, XLA would store it.
        step, waves = target.isolate((self, waves)) if self.factors else (self, waves)
        return Undone(before, step._rotate(waves, cotangent, -1, target), gradient)

    def _signs(self, pool: Pool) -> SignedTerms:
        """The terms without their weights, which `numbers` has already applied."""
        masks, weights = self.terms[pool]
        return SignedTerms(masks, jnp.ones_like(weights))

    @functools.partial(jax.jit, static_argnames="target")
    def _waves(self, turns: Pools, state: Array, target: Target) -> Any:
        """The cosine and sine of φ, to broadcast against the state in rows, or of its factors."""
        if self.factors:
            return target.fence(self.factors.tables(turns, state, self.row, self.inner_rows))
        if sum(map(len, turns.values())) == 1:
            # Then φ is one angle, with a sign or zero, and one cosine serves the whole state.
            ((pool, angle),) = turns.items()
            high, low = sign_tables(self._signs(pool), len(state), self.row)
            if self.row > 1:  # Short tables vectorise over rows. A full one is better not stored.
                high, low = target.fence((high, low))
            signs = trailing((high * low.T).ravel(), state.ndim)
            cos, sin = target.fence(cos_sin(trailing(angle, state.ndim)))
            cos, sin = jnp.where(signs == 0, 1, cos), signs * sin
        else:
            signs = {pool: self._signs(pool) for pool in turns}
            cos, sin = cos_sin(phases(signs, turns, len(state), state.ndim))
            if cos.size < state.size:  # Shared by the batch, they are worth computing once.
                cos, sin = target.fence((cos, sin))
        return in_rows(cos, self.row), in_rows(sin, self.row)

    @functools.partial(jax.jit, static_argnames=("direction", "target"))
    def _rotate(self, waves: Any, state: Array, direction: int, target: Target) -> Array:
        cos, sin = self.factors.product(*waves) if self.factors else waves
        rows, sin = in_rows(state, self.row), direction * sin
        turned = cos * rows if self.is_sign else cos * rows + sin * flipped(rows, self.flip)
        return target.fence(turned).reshape(state.shape)
