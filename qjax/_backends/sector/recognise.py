"""Reading a program as excitations and phases, if it keeps the number of ones."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qjax._backends.sector.frame import Frame, Move, Term, bits_of
from qjax._circuit.actions import Constant, Rotation
from qjax._circuit.wires import Wires
from qjax._program.operations import Item, Op, all_ops, unroll
from qjax._program.program import Ref

MOST_FLIPS = 8  # of one gate or word, whose every pattern of bits is looked at
MOST_WIDE_TESTS = 4
_ROUNDING = 1e-12
_SWAP_FLIPS = ((0, 1), (1, 0), (0, 1))


class Step(NamedTuple):
    """A rotation by `rate * t`, where `ref` says where t is. Without a `ref`, t is 1.

    If the move M flips nothing, this is the *phase* `exp(i rate t M)`. Otherwise it is the
    *excitation* `exp(rate t (M - Mᵀ))`, or `exp(i rate t (M + Mᵀ))` if it `is_imaginary`.
    """

    move: Move
    rate: float
    is_imaginary: bool
    ref: Ref | None
    gates: int  # of the circuit, since the step before


class Conserving(NamedTuple):
    """A program whose steps all keep the number of ones of `label ^ occupied`."""

    steps: list[Step]
    occupied: int
    frame: Frame  # at the end


class _NotConserving(Exception):
    pass


def recognise(items: Sequence[Item], num_wires: int) -> Conserving | None:
    """It stops at the first gate that does not fit, which in most circuits is the first of all."""
    # This spares unrolling a long loop only to find an H after it.
    if not all(type(op.action) is Rotation or _is_permutation(op) for op in all_ops(items)):
        return None
    reader = _Reader(num_wires)
    try:
        for op in unroll(items):
            reader.read(op)
    except _NotConserving:
        return None
    if reader.unfinished:
        return None
    return Conserving(reader.steps, reader.occupied, reader.frame)


class _Reader:
    def __init__(self, num_wires: int) -> None:
        self.frame = Frame(num_wires)
        self.steps: list[Step] = []
        self.occupied = 0
        self.moved = 0  # the bits that some rotation has flipped
        self.gates = 0
        # By their flips, rotations such as IsingXX, which wait for the rest of an excitation.
        self.unfinished: dict[int, tuple[Ref | None, list[Term]]] = {}

    def read(self, op: Op) -> None:
        self.gates += op.gates
        action = op.action
        if isinstance(action, Constant):
            self._read_permutation(action, op.wires)
            return
        assert isinstance(action, Rotation), "`recognise` has refused every other action."
        if _is_z_or_cz(action):
            self.frame.add_cz(op.wires[0], op.wires[-1])
        else:
            self._read_rotation(action.terms, op.wires, op.ref)

    def _read_permutation(self, action: Constant, wires: Wires) -> None:
        controls, own = wires[: len(action.controls)], wires[len(action.controls) :]
        if controls and action.flips == _SWAP_FLIPS:
            # A SWAP is a quarter turn about XX + YY, and a phase where the two wires differ.
            quarter, where = math.pi / 4, action.controls
            self._read_rotation([(quarter, where + "XX"), (quarter, where + "YY")], wires, None)
            self._read_rotation([(quarter, where + "ZZ"), (-quarter, where + "II")], wires, None)
            return
        for flip in action.flips:
            *sources, target = [*controls, *(own[position] for position in flip)]
            if len(sources) > 1:
                raise _NotConserving
            if sources:
                self.frame.add_cnot(sources[0], target)
            if not sources or action.controls == "0":
                self.frame.add_x(target)
            if not sources:
                # Until a rotation moves a bit, an X only says whether it starts with a particle.
                self.occupied ^= self.frame.flips[target] & ~self.moved

    def _read_rotation(
        self, words: Iterable[tuple[float, str]], wires: Wires, ref: Ref | None
    ) -> None:
        terms: list[Term] = []
        for coefficient, word in words:
            if self.frame.count_wide_tests(zip(wires, word)) > MOST_WIDE_TESTS:
                raise _NotConserving
            for weight, move in self.frame.renamed(zip(wires, word)):
                sign, move = self.frame.signs.conjugated(move)
                terms.append((coefficient * weight * sign, move))

        flip = terms[0][1].flip
        if flip.bit_count() % 2 or flip.bit_count() > MOST_FLIPS:
            raise _NotConserving
        if flip in self.unfinished:
            # Only one reference proves two angles equal, as their values are not seen here.
            earlier_ref, earlier = self.unfinished.pop(flip)
            if earlier_ref != ref:
                raise _NotConserving
            terms = earlier + terms
        # A waiting rotation will run with its other half, so it must be able to pass this one.
        if not all(_commute(terms, others) for _, others in self.unfinished.values()):
            raise _NotConserving
        self.moved |= flip

        if not flip:
            for weight, move in terms:
                self._add(move, weight.real, True, ref)
        elif (parts := _excitations(tuple(terms), self.occupied & flip)) is None:
            self.unfinished[flip] = ref, terms
        else:
            for move, rate, is_imaginary in parts:
                self._add(move, rate, is_imaginary, ref)

    def _add(self, move: Move, rate: float, is_imaginary: bool, ref: Ref | None) -> None:
        self.steps.append(Step(move, rate, is_imaginary, ref, self.gates))
        self.gates = 0


def _is_permutation(op: Op) -> bool:
    return type(op.action) is Constant and bool(op.action.flips)


def _is_z_or_cz(action: Rotation) -> bool:
    if not action.fixed or len(action.terms) != 1:
        return False
    angle, word = action.terms[0]
    return abs(angle) == math.pi and word in ("1", "11")


def _commute(left: list[Term], right: list[Term]) -> bool:
    """Whether neither flips a bit that the other looks at, which is enough."""
    return not any(
        first.flip & second.support or second.flip & first.support
        for _, first in left
        for _, second in right
    )


@functools.lru_cache(maxsize=1 << 12)
def _excitations(terms: tuple[Term, ...], occupied: int) -> list[tuple[Move, float, bool]] | None:
    """The excitations of `exp(i t Σ terms)`, or None if it changes the number of ones."""
    flip = terms[0][1].flip
    # Terms that differ only on the flipped bits commute if all are real or all are imaginary.
    kinds = {(move.within(~flip), weight.imag == 0) for weight, move in terms}
    if len(kinds) > 1:
        raise _NotConserving
    # Each pair of labels is taken once, from the one whose lowest flipped bit is 0.
    patterns = [0]
    for bit in list(bits_of(flip))[1:]:
        patterns += [pattern | 1 << bit for pattern in patterns]
    found = []
    for pattern in patterns:
        entry = 1j * sum(weight * move.onto(pattern)[0] for weight, move in terms)
        if abs(entry) < _ROUNDING:
            continue
        if 2 * (pattern ^ occupied).bit_count() != flip.bit_count():
            return None
        found.append((terms[0][1].onto(pattern)[1], entry.real + entry.imag, entry.real == 0))
    return found
