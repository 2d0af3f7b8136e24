"""Giving each event a place in the state's index, and reordering the wires where that is needed."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qjax._arrays.xla import ROW_BITS
from qjax._backends.density.grouping import WINDOW_WIRES, Group
from qjax._backends.density.lifetimes import ALL_LETTERS, Event, Join, Narrow, Read
from qjax._backends.density.probes import AllWords, Probe, WordSums
from qjax._backends.density.transfer import has_transfer_matrix
from qjax._circuit.wires import Wires

# Between other wires, a window is a stack of matmuls, which is slow with fewer columns than this.
_FEWEST_COLUMNS = 64
_TINY_STATE = 1 << 10  # reals, for which any matmul costs less than starting a gather

Bits = tuple[tuple[int, int], ...]  # the bits of an index, each as a wire and a number


class Placed(NamedTuple):
    """An event, with the state's layout around it. With no event, the state is only reordered."""

    event: Event | None
    size: int  # of one sample's state afterwards
    wires: Wires = ()  # in the order in which the state holds them
    before: int = 1  # the size of the axes ahead of those
    reorder: tuple[Bits, Bits] | None = None  # from one order to another, before anything else
    picks: Sequence[int] = ()  # the entries that are read, or the letters' places that are kept
    letters: int = 4  # that a wire has before it is narrowed
    body: Sequence["Placed"] = ()


def place(events: Sequence[Event], present: Wires, probe: Probe, batch: int) -> list[Placed]:
    layout = _Layout(present, batch)
    placed = list(layout.place_all(events, probe))
    if isinstance(probe, AllWords):
        placed += layout.restore(probe.wires)
    return placed


class _Layout:
    """The wires that are axes of the state, most significant first, and the letters of each."""

    def __init__(self, present: Wires, batch: int) -> None:
        self._order, self._batch = list(present), batch
        self._letters: dict[int, tuple[int, ...]] = dict.fromkeys(present, ALL_LETTERS)

    def _size(self, wires: Sequence[int]) -> int:
        return math.prod(len(self._letters[wire]) for wire in wires)

    def _bits(self, wires: Sequence[int]) -> Bits:
        return tuple((wire, bit) for wire in wires for bit in range(len(self._letters[wire]) // 2))

    def place_all(self, events: Sequence[Event], probe: Probe) -> Iterator[Placed]:
        uses: dict[int, deque[int]] = {}  # for each wire, the groups that are yet to come
        for index, event in enumerate(events):
            for wire in event.wires if isinstance(event, Group) else ():
                uses.setdefault(wire, deque()).append(index)

        for event in events:
            if isinstance(event, Join):
                self._order.insert(0, event.wire)
                self._letters[event.wire] = ALL_LETTERS
                yield Placed(event, self._size(self._order), (event.wire,))
            elif isinstance(event, Read):
                assert isinstance(probe, WordSums)
                yield Placed(event, self._size(self._order), picks=self._entries(event, probe))
            elif isinstance(event, Narrow):
                yield self._narrow(event)
            else:
                for wire in event.wires:
                    uses[wire].popleft()
                if event.loop:
                    start = tuple(self._order)
                    body = [*self.place_all(event.body, probe), *self.restore(start)]
                    yield Placed(event, self._size(start), event.wires, body=body)
                else:
                    yield self._place_group(event, uses)

    def restore(self, order: Wires) -> list[Placed]:
        reorder = self._reorder(list(order))
        return [Placed(None, self._size(order), reorder=reorder)] if reorder else []

    def _reorder(self, order: list[int]) -> tuple[Bits, Bits] | None:
        found, self._order = self._order, order
        return None if found == order else (self._bits(found), self._bits(order))

    def _entries(self, read: Read, probe: WordSums) -> list[int]:
        entries = np.zeros(len(read.words), np.int64)
        for wire in self._order:
            letters = self._letters[wire]
            digits = probe.digits[wire][read.words] if wire in probe.digits else 0
            entries = entries * len(letters) + np.searchsorted(letters, digits)
        return entries.tolist()

    def _narrow(self, narrow: Narrow) -> Placed:
        wire = narrow.wire
        before = self._size(self._order[: self._order.index(wire)])
        held = self._letters[wire]
        picks = [held.index(letter) for letter in narrow.letters]
        self._letters[wire] = narrow.letters
        if len(picks) == 1:
            self._order.remove(wire)
        return Placed(narrow, self._size(self._order), (wire,), before, None, picks, len(held))

    def _place_group(self, group: Group, uses: dict[int, deque[int]]) -> Placed:
        order, size, count = self._order, self._size(self._order), len(group.wires)
        # Only a window's matrix can be built for either order of its wires.
        has_matrix = has_transfer_matrix(group.ops[0].action)
        is_window = has_matrix and count <= WINDOW_WIRES
        start = min(map(order.index, group.wires))
        found = tuple(order[start : start + count])
        columns = self._size(order[start + count :]) * self._batch
        is_together = set(found) == set(group.wires) if is_window else found == group.wires
        is_fast = columns == 1 or columns >= _FEWEST_COLUMNS or size * self._batch <= _TINY_STATE
        if is_together and (start == 0 or (has_matrix and is_fast)):
            return Placed(group, size, found, self._size(order[:start]))

        def next_use(wire: int) -> float:
            return uses[wire][0] if uses.get(wire) else math.inf

        # Sorted so, the wires of the next group are often together, and it needs no gather.
        own = sorted(group.wires, key=next_use, reverse=True) if is_window else group.wires
        last = self._last_wires(group)
        others = [wire for wire in order if wire not in own and wire not in last]
        reorder = self._reorder([*own, *sorted(others, key=next_use), *last])
        return Placed(group, size, tuple(own), reorder=reorder)

    def _last_wires(self, group: Group) -> list[int]:
        """Those that should stay last, so that a gather moves whole rows."""
        last: list[int] = []
        for wire in reversed(self._order):
            if self._size(last) * self._batch >= 1 << ROW_BITS:
                break
            if wire in group.wires:
                return []
            last.insert(0, wire)
        return last
