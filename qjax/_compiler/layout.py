"""The order of the wires in memory at each step, chosen so that few steps need to change it.

A state is a real array, and the choice of real or imaginary part is one more bit of its index:
the PLANE. A window is a real matmul over the PLANE and the wires that directly follow it. Its
matrix can reorder those for free, so it leaves the PLANE just before the next window's wires.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qjax._circuit.actions import Rotation
from qjax._circuit.wires import Wires
from qjax._compiler.device_actions import Exchange
from qjax._compiler.schedule import Group

PLANE = -1
RUN_BITS = 4  # a gather runs at the speed of a copy if it moves rows of this many bits
_LOOKAHEAD = 12
_LARGE = 15  # bits of index past which a scattered gather misses the cache


class Placed(NamedTuple):
    group: Group
    source: Wires  # the order that the step finds
    order: Wires  # the order that it runs in
    result: Wires  # the order that it leaves
    moves: bool
    span: range = range(0)  # the positions in `order` that a window contracts
    uniform: bool = False

    @property
    def unmoved(self) -> int:
        """How many of the last wires its gather leaves alone."""
        touched = self.group.wires if self.group.kind == "permutation" else ()
        pairs = zip(self.source[:0:-1], self.order[:0:-1])
        return len(list(itertools.takewhile(lambda p: p[0] == p[1] and p[0] not in touched, pairs)))

    @property
    def window_wires(self) -> Wires:
        """In the order of the columns of a window's matrix."""
        return self.order[self.span.start + 1 : self.span.stop] + self.group.fresh


def canonical(wires: Sequence[int]) -> Wires:
    return (PLANE, *sorted(set(wires) - {PLANE}))


def _leading(first: Sequence[int], order: Wires) -> Wires:
    """`order` with `first` in front. The rest keep their order, which keeps a gather local."""
    return tuple(dict.fromkeys([wire for wire in first if wire in order] + list(order)))


def _trailing(last: Sequence[int], order: Wires) -> Wires:
    return _leading(last[::-1], order[::-1])[::-1]


class Layout:
    """Places `groups`. Those in `uniform` all get one shape, so one compiled step runs them."""

    def __init__(self, groups: Sequence[Group], batch: int, uniform: dict[int, int]) -> None:
        """`uniform` maps the index of a group to the width that its window is padded to."""
        self._groups, self._batch, self._uniform = groups, batch, uniform
        self._rank = {wire: position for position, wire in enumerate(groups[-1].wires)}

    def place(self, order: Wires) -> list[Placed]:
        placed = []
        for index, group in enumerate(self._groups):
            if group.kind == "window":
                placed.append(self._place_window(index, order))
            else:
                after_plane = order.index(PLANE) + 1
                source = order[:after_plane] + group.fresh + order[after_plane:]
                order = source if self._takes_any_order(index) else self.wanted(index, source)
                moves = order != source or group.kind == "permutation"
                placed.append(
                    Placed(group, source, order, order, moves, uniform=index in self._uniform)
                )
            order = placed[-1].result
        return placed

    def _takes_any_order(self, index: int) -> bool:
        if self._groups[index].kind == "multiplexer":
            return index not in self._uniform
        if self._groups[index].kind != "pair":
            return self._groups[index].kind in ("diagonal", "rotation")
        # Pairs are faster with the PLANE last, which pays for a gather if many follow.
        kinds = (group.kind for group in self._groups[index : index + _LOOKAHEAD])
        ahead = list(itertools.takewhile(("pair", "diagonal", "rotation").__contains__, kinds))
        return self._batch > 2 or ahead.count("pair") < _LOOKAHEAD // 2

    def _upcoming(self, start: int) -> Iterator[tuple[int, Group]]:
        """The next groups that care about the order."""
        for index in range(start, min(start + _LOOKAHEAD, len(self._groups))):
            if not self._takes_any_order(index):
                yield index, self._groups[index]

    def wanted(self, start: int, order: Wires) -> Wires:
        """The order that suits the groups from `start`; a permutation can leave any order."""
        start += self._groups[start].kind == "permutation"
        index, group = next(self._upcoming(start), (start, None))
        if group is None or group.kind == "permutation":
            return _leading([PLANE], order)
        if group.kind == "register":
            action = group.ops[0].action
            assert not isinstance(action, Rotation)
            if isinstance(action, Exchange):
                return _leading(group.wires[: len(action.places)], order)
            controls = len(action.controls)
            return _leading([*group.wires[:controls], PLANE, *group.wires[controls:]], order)
        if group.kind == "multiplexer":
            *others, target = group.ops[0].wires
            return _leading([PLANE, target, *others], order)
        if group.kind == "pair":
            return _trailing([PLANE], order)
        if group.kind != "window":
            return _leading(group.wires, order)
        first = [PLANE, *(wire for wire in order if wire in group.wires)]
        if index in self._uniform:
            return _leading(first, order)
        if self._prefers_end(group, order):
            return _trailing(first, order)
        passed: set[int] = set()
        windows = itertools.takewhile(
            lambda g: g.kind == "window", (g for _, g in self._upcoming(index))
        )
        for current, following in itertools.pairwise(windows):
            passed |= set(current.wires) - set(following.wires)
            size = len({*order, *first, *current.wires, *following.wires})
            if passed & set(following.wires) or not self._is_fast(len(passed), following, size):
                break
            if self._prefers_end(following, order):
                break
            first += [wire for wire in order if wire in following.wires]
        return _leading(first, order)

    def _prefers_end(self, window: Group, order: Wires) -> bool:
        """Whether most of a window's wires are already last, where moving them would be slow."""
        if self._batch > 1 or len(order) <= _LARGE:
            return False
        last = [wire for wire in order if wire != PLANE][-RUN_BITS:]
        return 2 * len(set(last) & set(window.wires)) > len(window.wires) - len(window.fresh)

    def _is_fast(self, before: int, window: Group, size: int) -> bool:
        """Whether a window runs well in place, as a stack of matmuls that are not too thin."""
        width = len(window.wires) + 1
        columns = self._batch << max(0, size - before - width)
        return before == 0 or columns == 1 or columns >= 4 << width

    def _place_window(self, index: int, source: Wires) -> Placed:
        group = self._groups[index]
        held = set(group.wires) - set(group.fresh)
        start, order = source.index(PLANE), source
        count = self._uniform.get(index, len(held))
        in_place = (
            index not in self._uniform
            and set(source[start + 1 : start + 1 + count]) == held
            and self._is_fast(start, group, len(source) + len(group.fresh))
        )
        if not in_place:
            order = self.wanted(index, source)
            start = order.index(PLANE)
        span = range(start, start + 1 + count)
        before, after = order[:start], order[span.stop :]
        inside = self._output_order(index, before, order[start : span.stop] + group.fresh, after)
        moves = order != source or (index in self._uniform and bool(after))
        return Placed(
            group, source, order, before + inside + after, moves, span, index in self._uniform
        )

    def _output_order(self, index: int, before: Wires, inside: Wires, after: Wires) -> Wires:
        _, following = next(self._upcoming(index + 1), (0, None))
        # By default, the order that the wires must end in.
        inside = (PLANE, *sorted(inside[1:], key=lambda wire: self._rank.get(wire, wire)))
        if following is None or index in self._uniform:
            return inside
        if following.kind == "pair" and not after:
            return _trailing([PLANE], inside)
        if following.kind in ("move", "loop"):
            ends = following.wires[len(before) : len(before) + len(inside)]
            return ends if set(ends) == set(inside) else inside
        if following.kind != "window":
            return inside
        shared = [wire for wire in inside if wire in following.wires]
        others = [wire for wire in inside[1:] if wire not in shared]
        outside = set(following.wires) & {*before, *after}
        if outside and outside == set(after[: len(outside)]):
            return (*others, PLANE, *shared)
        return (PLANE, *shared, *others)
