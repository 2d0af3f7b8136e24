"""Pauli rotations that pair the same amplitudes, on any number of wires, in one pass."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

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
    sum_terms,
    term_totals,
)
from qjax._arrays.xla import Target
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import HostArray, Pool, Pools, Reads, StepInputs
from qjax._backends.fused.steps.step import PlacedGroup, Step, Undone, count_terms, static
from qjax._circuit.actions import Rotation
from qjax._circuit.words import word_masks
from qjax._program.operations import Op
from qjax._program.program import Ref
from qjax._sharding.actions import DeviceRotation, Letters
from qjax._sharding.split import WHOLE, Split, device_factors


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


def _row_and_flip(placed: PlacedGroup, conditions: Conditions) -> tuple[int, int]:
    """The length of a row, and the bits of a row's index that lead to its partner."""
    wires, is_real = _pairing(placed.group.ops[0])
    shift = shifts(placed.order)
    if not is_real and not conditions.is_real:
        wires |= {PLANE}
    flip = sum(1 << shift[wire] for wire in wires)
    row = row_length(1 << len(shift), conditions.batch)
    return (row, flip // row) if flip % row == 0 else (1, flip)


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
        row, _ = _row_and_flip(placed, conditions)
        return RotationStep, sizes, row, _is_sign(placed, conditions)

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
        row, flip = _row_and_flip(placed, conditions)
        return RotationStep(tables, np.uint32(flip), device_masks, row, split, is_sign)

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
        cos, sin = self._cos_sin(numbers, state, target)
        return self._rotate(cos, sin, state, target)

    def adjoint(self, numbers: Pools, state: Array, cotangent: Array, target: Target) -> Undone:
        cos, sin = self._cos_sin(numbers, state, target)

        def gradient() -> Pools:
            # The derivative of the output by φ is the output's own partner.
            partners = flipped(in_rows(state, self.row), self.flip)
            by_phase = target.fence(in_rows(cotangent, self.row) * partners).reshape(state.shape)
            totals = {pool: term_totals(self._signs(pool), by_phase, target) for pool in self.terms}
            return {pool: math.tau * unbatched_like(numbers[pool], totals[pool]) for pool in totals}

        before = self._rotate(cos, -sin, state, target)
        return Undone(before, self._rotate(cos, -sin, cotangent, target), gradient)

    def _signs(self, pool: Pool) -> SignedTerms:
        """The terms without their weights, which `numbers` has already applied."""
        masks, weights = self.terms[pool]
        return SignedTerms(masks, jnp.ones_like(weights))

    @functools.partial(jax.jit, static_argnames="target")
    def _cos_sin(self, turns: Pools, state: Array, target: Target) -> tuple[Array, Array]:
        """Of φ, to broadcast against the state in rows."""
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
            sums = (sum_terms(self._signs(pool), turns[pool], len(state)) for pool in turns)
            phases = functools.reduce(jnp.add, (trailing(each, state.ndim) for each in sums))
            cos, sin = cos_sin(phases)
            if phases.size < state.size:  # Shared by the batch, they are worth computing once.
                cos, sin = target.fence((cos, sin))
        return in_rows(cos, self.row), in_rows(sin, self.row)

    @functools.partial(jax.jit, static_argnames="target")
    def _rotate(self, cos: Array, sin: Array, state: Array, target: Target) -> Array:
        rows = in_rows(state, self.row)
        turned = cos * rows if self.is_sign else cos * rows + sin * flipped(rows, self.flip)
        return target.fence(turned).reshape(state.shape)
