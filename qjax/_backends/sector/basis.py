"""The basis of a sector: the labels with a fixed number of ones in each of some sets of bits.

The sets are shared out between two *factors*, such as spin up and spin down. A state is a matrix,
with a row for each *string* of the first factor and a column for each of the second. A move is then
a product of two small tables, and no table need be as long as the state.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from qjax._backends.sector.frame import Move, bits_of, parities


class Links(NamedTuple):
    """The entries of a move's matrix on one factor."""

    rows: np.ndarray
    columns: np.ndarray
    signs: np.ndarray


class Factor:
    """The strings on the bits of `mask`. A bit that is in none of its `sets` is always 0."""

    def __init__(self, sets: Sequence[int], mask: int, occupied: int) -> None:
        self.sets, self.mask, self._occupied = sets, mask, occupied
        self._links: dict[Move, Links] = {}
        self._counts: dict[tuple[int, int], int] = {}
        self.size = self.count(Move())

    def count(self, move: Move) -> int:
        """How many strings pass the move's test. It lists none of them."""
        key = tested, value = move.tested & self.mask, move.value & self.mask
        if key not in self._counts:
            count = 0 if value & ~sum(self.sets) else 1
            for bits in self.sets:
                placed = ((value ^ self._occupied) & tested & bits).bit_count()
                left = (self._occupied & bits).bit_count() - placed
                count *= math.comb((bits & ~tested).bit_count(), left) if left >= 0 else 0
            self._counts[key] = count
        return self._counts[key]

    @functools.cached_property
    def strings(self) -> np.ndarray:
        """In ascending order, so the first is 0, where the circuit starts."""
        strings = np.zeros(1, np.int64)
        for bits in self.sets:
            start = self._occupied & bits
            own = _with_ones(bits, start.bit_count()) ^ start
            strings = (strings[:, None] | own).ravel()
        return np.sort(strings)

    def diagonal(self, move: Move) -> np.ndarray:
        """The move's sign for each string, or 0 where the string fails its test."""
        _, signs, tested, value = move.within(self.mask)
        return (1 - 2 * parities(self.strings, signs)) * (self.strings & tested == value)

    def links(self, move: Move) -> Links:
        """The move must test the bits that it flips, and keep each set's number of ones."""
        move = move.within(self.mask)
        if move not in self._links:
            rows = np.flatnonzero(self.strings & move.tested == move.value)
            found = self.strings[rows]
            columns = np.searchsorted(self.strings, found ^ move.flip)
            signs = 1 - 2 * parities(found, move.signs)
            self._links[move] = Links(rows.astype(np.int32), columns.astype(np.int32), signs)
        return self._links[move]


def _with_ones(bits: int, count: int) -> np.ndarray:
    """Every choice of `count` of the `bits`."""
    if 2 * count > bits.bit_count():
        return _with_ones(bits, bits.bit_count() - count) ^ bits
    by_count = [np.zeros(1, np.int64)] + [np.zeros(0, np.int64)] * count
    for bit in bits_of(bits):
        for ones in range(count, 0, -1):
            by_count[ones] = np.concatenate([by_count[ones], by_count[ones - 1] | 1 << bit])
    return by_count[count]


class Sector:
    """The smallest sector found that holds label 0, and that none of the `excitations` leaves."""

    def __init__(self, excitations: Iterable[Move], occupied: int) -> None:
        self.occupied = occupied
        changes = dict.fromkeys(
            (move.flip, (move.value ^ occupied) & move.flip) for move in excitations
        )
        ordered = sorted(changes, key=lambda change: change[0].bit_count())
        choices = [_conserved_sets(ordered, by_parity) for by_parity in (True, False)]
        self.sets = min(choices, key=self._size_of)
        self.moved = sum(self.sets)

        halves: list[list[int]] = [[], []]
        for bits in sorted(self.sets, key=lambda bits: -self._size_of([bits])):
            min(halves, key=self._size_of).append(bits)
        first, second = sorted(halves, key=self._size_of, reverse=True)
        self.rows = Factor(first, ~sum(second), occupied)
        self.columns = Factor(second, sum(second), occupied)
        self.shape = self.rows.size, self.columns.size
        self.size = math.prod(self.shape)

    def _size_of(self, sets: Sequence[int]) -> int:
        return Factor(sets, sum(sets), self.occupied).size

    def labels(self) -> np.ndarray:
        return (self.rows.strings[:, None] | self.columns.strings).ravel()

    def can_flip(self, flip: int) -> bool:
        """Whether flipping these bits takes any label of the sector to another."""
        for bits in self.sets:
            ones, flipped = (self.occupied & bits).bit_count(), (flip & bits).bit_count()
            if flipped % 2 or flipped > 2 * min(ones, bits.bit_count() - ones):
                return False
        return not flip & ~self.moved

    def patterns(self, flip: int) -> list[int]:
        """The values of the bits `flip` for which flipping them stays in the sector, if it can."""
        patterns = [self.occupied & flip]
        for bits in self.sets:
            own = [1 << bit for bit in bits_of(bits & flip)]
            halves = list(map(sum, itertools.combinations(own, len(own) // 2)))
            patterns = [pattern ^ half for pattern in patterns for half in halves]
        return patterns


def _conserved_sets(changes: Sequence[tuple[int, int]], by_parity: bool) -> list[int]:
    """Sets of bits, joined until each change fills as many bits of a set as it empties.

    A change is the bits that it flips, and those of them that it fills. A double excitation can
    pair its bits in two ways: `by_parity` suits alternating spins, and the other way, blocks.
    """
    set_of: dict[int, int] = {}

    def surpluses(flip: int, filled: int) -> Counter[int]:
        found: Counter[int] = Counter()
        for bit in bits_of(flip):
            found[set_of.setdefault(bit, 1 << bit)] += 1 if filled >> bit & 1 else -1
        return found

    def place(bits: int) -> tuple[int, int]:
        lowest = next(bits_of(bits))
        return lowest % 2 if by_parity else 0, lowest

    for flip, filled in changes:
        while gaining := +(found := surpluses(flip, filled)):
            joined = min(gaining, key=place) | min(-found, key=place)
            set_of.update(dict.fromkeys(bits_of(joined), joined))
    return sorted(set(set_of.values()))
