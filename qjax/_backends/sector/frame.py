"""X, CNOT, SWAP, Z and CZ gates, which are never run: they only rename and sign basis states.

The sector's amplitudes are indexed by *labels*, integers with a bit for each wire, and the circuit
starts at label 0. A `Frame` says which basis state a label now stands for, and with which sign.
Other gates are rewritten to act on labels. So the CZ gates on both sides of an excitation cancel
in the frame, and leave the excitation with its parity string.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np


class Move(NamedTuple):
    """The real matrix M for which

    `(Mψ)[i] = (-1)**popcount(i & signs) · [i & tested == value] · ψ[i ^ flip]`
    """

    flip: int = 0
    signs: int = 0
    tested: int = 0
    value: int = 0

    @property
    def support(self) -> int:
        return self.flip | self.signs | self.tested

    def within(self, mask: int) -> "Move":
        """Its factor on the bits of `mask`."""
        return Move(self.flip & mask, self.signs & mask, self.tested & mask, self.value & mask)

    def onto(self, pattern: int) -> tuple[int, "Move"]:
        """A sign and a move, for the part that leaves the flipped bits equal to `pattern`."""
        part = Move(
            self.flip, self.signs & ~self.flip, self.tested | self.flip, self.value | pattern
        )
        return parity_sign(self.signs & pattern), part


Term = tuple[complex, Move]


def parity_sign(mask: int) -> int:
    return -1 if mask.bit_count() & 1 else 1


def bits_of(mask: int) -> Iterator[int]:
    """The positions of its ones, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def parities(labels: np.ndarray, mask: int) -> np.ndarray:
    return (np.bitwise_count(labels & mask) & 1).astype(np.int8)


class SignForm:
    """A sign for each label: -1 for each of some bits that is set, and for each of some pairs."""

    def __init__(self, num_bits: int) -> None:
        self.is_negated = False
        self.singles = 0
        self.partners = [0] * num_bits  # for each bit, those that it is paired with

    def add_product(self, left: int, right: int) -> None:
        """Negates the labels that have an odd number of ones in both masks."""
        self.singles ^= left & right
        for bit in bits_of(left):
            self.partners[bit] ^= right
        for bit in bits_of(right):
            self.partners[bit] ^= left

    def conjugated(self, move: Move) -> tuple[int, Move]:
        """A sign and a move, whose product is `move` with these signs on both sides."""
        signs, paired = move.signs, 0
        for bit in bits_of(move.flip):
            signs ^= self.partners[bit]
            paired += (self.partners[bit] & move.flip).bit_count()
        sign = parity_sign(self.singles & move.flip) * (-1) ** (paired // 2)
        return sign, Move(move.flip, signs, move.tested, move.value)

    def exponents(self, labels: np.ndarray) -> np.ndarray:
        """1 for each label whose bits and pairs give it a minus sign, and otherwise 0."""
        found = parities(labels, self.singles)
        for bit, partners in enumerate(self.partners):
            if lower := partners & ((1 << bit) - 1):
                found ^= parities(labels, 1 << bit) & parities(labels, lower)
        return found


class Frame:
    """Wire w holds the parity of `label & reads[w]`, inverted if `inverted[w]`."""

    def __init__(self, num_wires: int) -> None:
        self.reads = [1 << wire for wire in range(num_wires)]
        self.flips = list(self.reads)  # the bits of a label that change if only that wire does
        self.inverted = [False] * num_wires
        self.signs = SignForm(num_wires)

    def add_x(self, wire: int) -> None:
        self.inverted[wire] ^= True

    def add_cnot(self, control: int, target: int) -> None:
        self.reads[target] ^= self.reads[control]
        self.inverted[target] ^= self.inverted[control]
        self.flips[control] ^= self.flips[target]

    def add_cz(self, first: int, second: int) -> None:
        """Given one wire twice, this is a Z."""
        self.signs.add_product(self.reads[first], self.reads[second])
        if self.inverted[first]:
            self.signs.singles ^= self.reads[second]
        if self.inverted[second]:
            self.signs.singles ^= self.reads[first]
        self.signs.is_negated ^= self.inverted[first] and self.inverted[second]

    def renamed(self, letters: Iterable[tuple[int, str]]) -> list[Term]:
        """A word as a sum of moves on labels, leaving out the frame's signs."""
        weight, flip, signs, tested, value = 1 + 0j, 0, 0, 0, 0
        wide_tests = []
        for wire, letter in letters:
            reads, is_inverted = self.reads[wire], self.inverted[wire]
            if letter in "XY":
                flip ^= self.flips[wire]
            if letter in "YZ":
                signs ^= reads
                weight *= (-1j if letter == "Y" else 1) * (-1 if is_inverted else 1)
            elif letter in "01":
                is_odd = (letter == "1") != is_inverted
                if reads.bit_count() > 1:
                    wide_tests.append((reads, is_odd))
                else:
                    tested |= reads
                    value |= reads if is_odd else 0
        terms = [(weight, Move(flip, signs, tested, value))]
        # The projector on a parity of several bits is (1 ± Z…Z) / 2.
        for reads, is_odd in wide_tests:
            half = -0.5 if is_odd else 0.5
            signed = [(half * c, move._replace(signs=move.signs ^ reads)) for c, move in terms]
            terms = [(0.5 * c, move) for c, move in terms] + signed
        return terms

    def count_wide_tests(self, letters: Iterable[tuple[int, str]]) -> int:
        """Each of these doubles the terms of `renamed`."""
        return sum(letter in "01" and self.reads[wire].bit_count() > 1 for wire, letter in letters)

    def outcomes(self, labels: np.ndarray, wires: Iterable[int]) -> np.ndarray:
        """For each label, the number that `wires` spell, the first most significant."""
        found = np.zeros(labels.shape, np.int64)
        for wire in wires:
            found = 2 * found + (parities(labels, self.reads[wire]) ^ self.inverted[wire])
        return found
