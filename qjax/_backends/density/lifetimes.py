"""Ordering the groups so that few wires take room at once.

A wire joins the state just before its first group. After its last, it keeps only the letters that
the probe has yet to read there. Later groups keep the trace, so a word can be read as soon as its
own wires are finished.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qjax._arrays.pauli_basis import PAULIS
from qjax._backends.density.grouping import Group, Grouped
from qjax._backends.density.probes import AllWords, Probe
from qjax._circuit.wires import Wires
from qjax._program.operations import Op

ALL_LETTERS: tuple[int, ...] = (0, 1, 2, 3)


class Join(NamedTuple):
    """A wire joins the state, in what `ops` make of |0⟩."""

    wire: int
    ops: Sequence[Op]


class Read(NamedTuple):
    words: np.ndarray  # their numbers in the probe


class Narrow(NamedTuple):
    """A wire drops all but some letters. With one left, it is no longer an axis of the state."""

    wire: int
    letters: tuple[int, ...]


Event = Join | Group | Read | Narrow


def list_events(grouped: Grouped, present: Wires, probe: Probe) -> Iterator[Event]:
    """All that happens to a state that starts with the wires `present`, in order."""
    first_ops = grouped.first_ops
    in_groups = {wire for group in grouped.groups for wire in group.wires}
    lone_wires = sorted({*first_ops, *probe.wires} - in_groups - set(present))
    groups = [*_by_lifetimes(grouped.groups, present), *(Group((wire,), ()) for wire in lone_wires)]

    groups_left = Counter(wire for group in groups for wire in group.wires)
    every_op = (op for ops in (*first_ops.values(), *(g.ops for g in groups)) for op in ops)
    norm_changes_left = sum(op.may_change_norm for op in every_op)
    reader, joined = _Reader(probe), set(present)
    reader.finish([wire for wire in present if wire not in groups_left])
    yield from reader.events(groups_left, can_read=not norm_changes_left)
    for group in groups:
        ops = list(group.ops)
        for wire in group.wires:
            if wire not in joined:
                joined.add(wire)
                ops += first_ops.get(wire, [])
                yield Join(wire, first_ops.get(wire, []))
        if group.ops:
            yield group
        norm_changes_left -= sum(op.may_change_norm for op in ops)
        groups_left.subtract(group.wires)
        if finished := [wire for wire in group.wires if not groups_left[wire]]:
            reader.finish(finished)
            yield from reader.events(groups_left, can_read=not norm_changes_left)


def _by_lifetimes(groups: Sequence[Group], present: Wires) -> Iterator[Group]:
    """Again and again, finishes the wire that needs the fewest new wires for that."""
    last: dict[int, int] = {}  # the last group of each wire
    parents: list[list[int]] = []
    needs: list[int] = []  # for each group, a bit for each wire of it or of an ancestor
    for index, group in enumerate(groups):
        parents.append([last[wire] for wire in group.wires if wire in last])
        mask = sum(1 << wire for wire in group.wires)
        for parent in parents[index]:
            mask |= needs[parent]
        needs.append(mask)
        last.update(dict.fromkeys(group.wires, index))

    joined, is_done = sum(1 << wire for wire in present), bytearray(len(groups))
    while goals := [index for index in last.values() if not is_done[index]]:
        goal = min(goals, key=lambda index: ((needs[index] & ~joined).bit_count(), index))
        joined |= needs[goal]
        ancestors, is_done[goal] = [goal], True
        for index in ancestors:  # The list grows as ancestors are found.
            for parent in parents[index]:
                if not is_done[parent]:
                    is_done[parent] = True
                    ancestors.append(parent)
        yield from (groups[index] for index in sorted(ancestors))


class _Reader:
    """Keeps track of the words that are yet to be read, and of the letters that they need."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._is_unread = np.ones(0 if isinstance(probe, AllWords) else len(probe.words), bool)
        self._held: dict[int, tuple[int, ...]] = {}  # by each finished wire that is still an axis

    def finish(self, wires: Sequence[int]) -> None:
        self._held.update(dict.fromkeys(wires, ALL_LETTERS))

    def events(self, groups_left: Counter[int], can_read: bool) -> Iterator[Read | Narrow]:
        probe = self._probe
        if not isinstance(probe, AllWords):
            is_ready = self._is_unread & can_read
            for wire, digits in probe.digits.items():
                if groups_left[wire]:
                    is_ready &= digits == 0
            if is_ready.any():
                self._is_unread &= ~is_ready
                yield Read(np.flatnonzero(is_ready))
            if not self._is_unread.any():
                return
        for wire, held in list(self._held.items()):
            needed = self._needed(wire)
            # An axis has a size of 4, 2 or 1.
            if len(needed) <= len(held) // 2:
                yield Narrow(wire, needed)
                self._held[wire] = needed
                if len(needed) == 1:
                    del self._held[wire]

    def _needed(self, wire: int) -> tuple[int, ...]:
        probe = self._probe
        if wire not in probe.wires:
            return (0,)
        if isinstance(probe, AllWords):
            return tuple(map(PAULIS.index, probe.letters))
        return tuple(np.unique(probe.digits[wire][self._is_unread]).tolist())
