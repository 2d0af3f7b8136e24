"""The order of the wires in memory at each step, chosen so that few steps need a gather.

A window is a real matmul over the PLANE and the wires that directly follow it. Its matrix can
reorder those for free, so it leaves the PLANE just before the next window's wires.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from qjax._arrays.planes import PLANE
from qjax._backends.fused.steps.gather import ROW_BITS, GatherStep
from qjax._backends.fused.steps.pair import PairStep
from qjax._backends.fused.steps.permutation import PermutationStep
from qjax._backends.fused.steps.step import Group, PlacedGroup, with_leading, with_trailing
from qjax._backends.fused.steps.window import WindowStep
from qjax._circuit.wires import Wires

_LOOKAHEAD = 12  # groups, which is further than one order ever serves
_CACHED_BITS = 15  # of an index, past which a scattered gather misses the cache


def ascending_order(wires: Iterable[int]) -> Wires:
    return (PLANE, *sorted(set(wires) - {PLANE}))


class WireOrders:
    """Places `groups`, of which the last names the order that the state must end in."""

    def __init__(self, groups: Sequence[Group], batch: int, uniform: Mapping[int, int]) -> None:
        """`uniform` has the groups that must all compile alike, each with its window's width."""
        self._groups, self._batch, self._uniform = groups, batch, uniform
        self._final_place = {wire: place for place, wire in enumerate(groups[-1].wires)}
        self._needs_order = [
            group.kind.needs_order(groups[index : index + _LOOKAHEAD], batch, index in uniform)
            for index, group in enumerate(groups)
        ]

    def place(self, order: Wires) -> list[PlacedGroup]:
        """Every group in turn, from a state in `order`."""
        placed = []
        for index, group in enumerate(self._groups):
            place_one = self._place_window if group.kind is WindowStep else self._place_other
            placed.append(place_one(index, order))
            order = placed[-1].left
        return placed

    def wanted(self, start: int, order: Wires) -> Wires:
        """The order, near to `order`, that suits the groups from the one numbered `start`."""
        if self._groups[start].kind is PermutationStep:
            start += 1  # Its gather can leave whichever order the next groups want.
        index, group = next(self._upcoming(start), (start, None))
        if group is None:
            return with_leading([PLANE], order)
        if group.kind is WindowStep:
            return self._order_for_windows(index, order)
        return group.kind.preferred_order(group, order)

    def _upcoming(self, start: int) -> Iterator[tuple[int, Group]]:
        """The next groups that care about the order."""
        for index in range(start, min(start + _LOOKAHEAD, len(self._groups))):
            if self._needs_order[index]:
                yield index, self._groups[index]

    def _place_other(self, index: int, order: Wires) -> PlacedGroup:
        group, after_plane = self._groups[index], order.index(PLANE) + 1
        found = order[:after_plane] + group.fresh + order[after_plane:]
        order = self.wanted(index, found) if self._needs_order[index] else found
        gathers = order != found or group.kind is PermutationStep
        return PlacedGroup(group, found, order, order, gathers, is_uniform=index in self._uniform)

    def _place_window(self, index: int, found: Wires) -> PlacedGroup:
        group, is_uniform = self._groups[index], index in self._uniform
        held = set(group.wires) - set(group.fresh)
        width = self._uniform.get(index, len(held))
        start = found.index(PLANE)
        runs_in_place = (
            not is_uniform
            and set(found[start + 1 : start + 1 + width]) == held
            and self._is_fast(start, group, len(found) + len(group.fresh))
        )
        order = found if runs_in_place else self.wanted(index, found)

        span = range(order.index(PLANE), order.index(PLANE) + 1 + width)
        before, after = order[: span.start], order[span.stop :]
        inside = order[span.start : span.stop] + group.fresh
        left = before + self._output_order(index, before, inside, after) + after
        # Uniform windows all gather, so that they are one case, unless they span the whole state.
        gathers = order != found or (is_uniform and bool(after))
        return PlacedGroup(group, found, order, left, gathers, span, is_uniform)

    def _order_for_windows(self, index: int, order: Wires) -> Wires:
        """Lines up the wires of as many windows as can then run one after another in place."""
        group = self._groups[index]
        first = [PLANE, *(wire for wire in order if wire in group.wires)]
        if index in self._uniform:
            return with_leading(first, order)
        if self._prefers_end(group, order):
            return with_trailing(first, order)

        upcoming = (each for _, each in self._upcoming(index))
        windows = itertools.takewhile(lambda each: each.kind is WindowStep, upcoming)
        passed: set[int] = set()  # the wires that the PLANE has moved beyond
        for current, following in itertools.pairwise(windows):
            passed |= set(current.wires) - set(following.wires)
            size = len({*order, *first, *current.wires, *following.wires})
            if passed & set(following.wires) or not self._is_fast(len(passed), following, size):
                break
            if self._prefers_end(following, order):
                break
            first += [wire for wire in order if wire in following.wires]
        return with_leading(first, order)

    def _prefers_end(self, window: Group, order: Wires) -> bool:
        """Whether most of a window's wires are already last, where moving them would be slow."""
        if self._batch > 1 or len(order) <= _CACHED_BITS:
            return False
        last = [wire for wire in order if wire != PLANE][-ROW_BITS:]
        return 2 * len(set(last) & set(window.wires)) > len(window.wires) - len(window.fresh)

    def _is_fast(self, before: int, window: Group, size: int) -> bool:
        """Whether a window runs well in place, behind so many of the state's `size` bits.

        In the middle it is a stack of matmuls, which are slow unless each is four times as long as
        its matrix is wide. At either end it is one matmul.
        """
        bits = len(window.wires) + 1
        columns = self._batch << max(0, size - before - bits)
        return before == 0 or columns == 1 or columns >= 4 << bits

    def _output_order(self, index: int, before: Wires, inside: Wires, after: Wires) -> Wires:
        """The order in which a window leaves its own wires, `inside`, for the next group."""
        _, following = next(self._upcoming(index + 1), (0, None))
        # By default, it is the order that they must end in.
        inside = (PLANE, *sorted(inside[1:], key=lambda wire: self._final_place.get(wire, wire)))
        if following is None or index in self._uniform:
            return inside
        if following.kind is PairStep and not after:
            return with_trailing([PLANE], inside)
        if following.kind is GatherStep:
            wanted = following.wires[len(before) : len(before) + len(inside)]
            return wanted if set(wanted) == set(inside) else inside
        if following.kind is not WindowStep:
            return inside
        shared = [wire for wire in inside if wire in following.wires]
        others = [wire for wire in inside[1:] if wire not in shared]
        outside = set(following.wires) & {*before, *after}
        if outside and outside == set(after[: len(outside)]):
            return (*others, PLANE, *shared)  # The next window's other wires follow directly.
        return (PLANE, *shared, *others)
