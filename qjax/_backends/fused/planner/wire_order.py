"""The order of the wires in memory at each step, chosen so that few steps need a gather.

A window is a real matmul over neighbouring bits of the index: its wires, after the PLANE if it is
complex. Its matrix can reorder those for free, so it leaves the bits that the next window shares
beside that one's others.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from qjax._arrays.planes import PLANE
from qjax._arrays.xla import LONG_ROW
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.steps.diagonal import DiagonalStep
from qjax._backends.fused.steps.gather import GatherStep, count_unmoved, gather_time
from qjax._backends.fused.steps.permutation import PermutationStep
from qjax._backends.fused.steps.step import Group, PlacedGroup, with_leading, with_trailing
from qjax._backends.fused.steps.transpose import TransposeStep
from qjax._backends.fused.steps.window import BEST_REST, WindowStep, matmul_time
from qjax._circuit.wires import Wires

_LOOKAHEAD = 12  # groups, which is further than one order ever serves
_CACHED_BITS = 14  # of an index, past which a gather into the last bits misses the cache


class _Link(NamedTuple):
    """One of a chain of windows that run one after another in place."""

    window: Group
    added: Wires  # its bits that the state holds now, and that no earlier window of the chain has
    passed: int  # how many bits the earlier windows have left behind


class WireOrders:
    """Places `groups`, of which the last names the order that the state must end in."""

    def __init__(
        self, groups: Sequence[Group], conditions: Conditions, uniform: Mapping[int, int]
    ) -> None:
        """`uniform` has the groups that must all compile alike, each with its window's bits."""
        self._groups, self._uniform = groups, uniform
        self._machine, self._batch = conditions.machine, conditions.batch
        # So many of the last bits are best left after a window.
        self._low_bits = ((BEST_REST - 1) // self._batch).bit_length()
        self._final_place = {wire: place for place, wire in enumerate(groups[-1].wires)}
        self._needs_order = [
            group.kind.needs_order(self._batch, at in uniform) for at, group in enumerate(groups)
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
        if group.kind is not WindowStep:
            return group.kind.preferred_order(group, order)
        if index in self._uniform:
            return self._uniform_order(index, order)[0]
        return self._order_for_windows(index, order)

    def _upcoming(self, start: int) -> Iterator[tuple[int, Group]]:
        """The next groups that care about the order."""
        for index in range(start, min(start + _LOOKAHEAD, len(self._groups))):
            if self._needs_order[index]:
                yield index, self._groups[index]

    def _upcoming_windows(self, start: int) -> Iterator[Group]:
        upcoming = (group for _, group in self._upcoming(start))
        return itertools.takewhile(lambda group: group.kind is WindowStep, upcoming)

    def _place_other(self, index: int, order: Wires) -> PlacedGroup:
        group, front = self._groups[index], _front(order)
        found = order[:front] + group.fresh + order[front:]
        order = self.wanted(index, found) if self._needs_order[index] else found
        gathers = order != found or group.kind is PermutationStep
        return PlacedGroup(group, found, order, order, gathers, is_uniform=index in self._uniform)

    def _place_window(self, index: int, found: Wires) -> PlacedGroup:
        group, is_uniform = self._groups[index], index in self._uniform
        if is_uniform:
            order, span = self._uniform_order(index, found)
        else:
            order = self._order_for_one_window(index, found)
            span = _span_of(group, order)
        assert span is not None

        before, after = order[: span.start], order[span.stop :]
        inside = order[span.start : span.stop] + group.fresh
        left = before + self._output_order(index, before, inside, after) + after
        # Uniform windows all gather, so that they are one case, unless they span the whole state.
        gathers = order != found or (is_uniform and len(span) < len(order))
        return PlacedGroup(group, found, order, left, gathers, span, is_uniform)

    # Pricing a window's place

    def _matmul_time(self, window: Group, size: int, low_bits: int) -> float:
        """On a state of `size` bits, of which `low_bits` come after the window's."""
        reals, rest = self._batch << size, self._batch << low_bits
        return matmul_time(self._machine, reals, 1 << len(window.bits), rest)

    def _time_if_moved(self, window: Group, size: int, unmoved: int = 0) -> float:
        """With a gather to the best place."""
        gather = gather_time(self._machine, self._batch << size, self._batch << unmoved)
        low_bits = max(0, min(self._low_bits, size - len(window.bits)))
        return gather + self._matmul_time(window, size, low_bits)

    # Choosing an order to gather into

    def _order_for_one_window(self, index: int, found: Wires) -> Wires:
        """`found` itself, unless the window's bits are apart or it is faster to move them."""
        window = self._groups[index]
        if (span := _span_of(window, found)) is None:
            return self._order_for_windows(index, found)
        size, low_bits = len(found) + len(window.fresh), len(found) - span.stop
        in_place = self._matmul_time(window, size, low_bits)

        at_end = with_trailing(found[span.start : span.stop], found)
        if TransposeStep.between(found, at_end, self._batch):
            moved = self._gather_time(found, at_end) + self._matmul_time(window, size, 0)
            return at_end if moved < in_place else found
        if in_place <= self._time_if_moved(window, size, unmoved=low_bits):
            return found
        return self._order_for_windows(index, found)

    def _order_for_windows(self, index: int, order: Wires) -> Wires:
        """Lines up the bits of as many windows as can then run one after another in place."""
        chain = list(self._chain(index, order))
        chained = {bit for link in chain for bit in link.added}
        others = tuple(bit for bit in order if bit not in chained)
        most_low = min(self._low_bits, len(others) - _front(others[:1]))

        # A complex window starts with the PLANE, which can therefore only move down the order.
        directions = (True, False) if chain[0].window.is_real and len(chain) > 1 else (True,)
        options = []
        for low_bits, is_downward in itertools.product(dict.fromkeys([most_low, 0]), directions):
            links = chain if is_downward else chain[::-1]
            high, low = others[: len(others) - low_bits], others[len(others) - low_bits :]
            option = (*high, *(bit for link in links for bit in link.added), *low)
            time = self._gather_time(order, option)
            time += self._chain_time(chain, len(order), low_bits, is_downward)
            options.append((time, option))
        return min(options, key=lambda pair: pair[0])[1]

    def _chain(self, index: int, order: Wires) -> Iterator[_Link]:
        seen: set[int] = set()
        last: set[int] = set()
        for window in self._upcoming_windows(index):
            bits = set(window.bits)
            passed = seen - bits
            if not (bits & seen) <= last:
                return
            added = [bit for bit in order if bit in bits and bit not in seen]
            yield _Link(window, with_leading([PLANE], tuple(added)), len(passed))
            seen, last = seen | bits, bits

    def _chain_time(self, chain: list[_Link], size: int, low_bits: int, is_downward: bool) -> float:
        time, later = 0.0, sum(len(link.added) for link in chain)
        for number, (window, added, passed) in enumerate(chain):
            size, later = size + len(window.fresh), later - len(added)
            in_place = self._matmul_time(
                window, size, low_bits + (later if is_downward else passed)
            )
            time += min(in_place, self._time_if_moved(window, size)) if number else in_place
        return time

    def _gather_time(self, found: Wires, order: Wires) -> float:
        if found == order:
            return 0.0
        row = self._batch << count_unmoved(found, order)
        if TransposeStep.between(found, order, self._batch):
            row = LONG_ROW
        time = gather_time(self._machine, self._batch << len(order), row)
        # Far bits that become the last ones are read as rows that evict each other.
        is_scattered = row == 1 and set(order[-4:]).isdisjoint(found[-_CACHED_BITS // 2 :])
        return time * self._machine.aliasing if is_scattered and len(order) > _CACHED_BITS else time

    def _uniform_order(self, index: int, order: Wires) -> tuple[Wires, range]:
        """An order that has a window in the one place that its table's windows all have."""
        bits, width = self._groups[index].bits, self._uniform[index]
        own = with_leading([PLANE], tuple(bit for bit in order if bit in bits))
        others = [bit for bit in order if bit not in bits]
        is_last = self._batch == 1 and len(order) <= _CACHED_BITS
        low_bits = 0 if is_last else min(self._low_bits, len(order) - width)
        start = len(order) - low_bits - width
        if not is_last:
            others = self._with_idle_wires_last(index, order, others, low_bits)
        # Any room that the window has to spare is filled with idle wires.
        return (*others[:start], *own, *others[start:]), range(start, start + width)

    def _with_idle_wires_last(
        self, index: int, order: Wires, others: list[int], room: int
    ) -> list[int]:
        """Ends `others` with the wires that wait longest, so that the next steps move long rows."""
        count = min(room, ((LONG_ROW - 1) // self._batch).bit_length())
        waits, soon = {PLANE: 0}, set(self._groups[index].wires)
        has_passed_a_window = False
        for wait, group in enumerate(self._groups[index + 1 : index + _LOOKAHEAD], start=1):
            if group.kind is not DiagonalStep:
                waits = dict.fromkeys(group.wires, wait) | waits
                has_passed_a_window |= group.kind is WindowStep
                soon.update(() if has_passed_a_window else group.wires)
        if soon.isdisjoint(order[len(order) - count :]):
            return others
        by_wait = sorted(others, key=lambda wire: waits.get(wire, _LOOKAHEAD))
        return list(with_trailing(by_wait[len(others) - count :], tuple(others)))

    # The order that a window leaves

    def _output_order(self, index: int, before: Wires, inside: Wires, after: Wires) -> Wires:
        """The order in which a window leaves its own bits, `inside`, for the next groups."""
        _, following = next(self._upcoming(index + 1), (0, None))
        # By default, it is the order that they must end in.
        inside = tuple(sorted(inside, key=lambda bit: self._final_place.get(bit, bit)))
        inside = with_leading([PLANE], inside)
        if following is None or index in self._uniform:
            return inside
        if following.kind is GatherStep:
            wanted = following.wires[len(before) : len(before) + len(inside)]
            return wanted if set(wanted) == set(inside) else inside

        # Each of the next windows draws the bits that it shares to the end nearer its others.
        top, bottom = [], []
        for window in self._upcoming_windows(index + 1):
            shared = [bit for bit in inside if bit in window.bits]
            inside = tuple(bit for bit in inside if bit not in shared)
            if set(window.wires).isdisjoint(after):
                top += shared
            else:
                bottom = shared + bottom
        return (*top, *inside, *bottom)


def _front(order: Wires) -> int:
    """Where new wires join: at the front, but after any PLANE."""
    return order.index(PLANE) + 1 if PLANE in order else 0


def _span_of(window: Group, order: Wires) -> range | None:
    """The positions of a window's bits, if it can run on them as they lie."""
    positions = [position for position, bit in enumerate(order) if bit in window.bits]
    if not positions:
        return range(_front(order), _front(order))
    span = range(positions[0], positions[-1] + 1)
    starts_well = window.is_real or order[span.start] == PLANE
    return span if len(span) == len(positions) and starts_well else None
