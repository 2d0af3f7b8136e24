"""The planner's top level: it tries several ways to run a program, and keeps the cheapest.

Each try schedules the operations into groups, arranges those into segments, and prices them.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from qjax._arrays.planes import PLANE, index_bits
from qjax._arrays.xla import SMALL_STATE
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.planner.bundling import Strategy
from qjax._backends.fused.planner.cost import Cost, cost_of
from qjax._backends.fused.planner.schedule import schedule
from qjax._backends.fused.planner.segments import Segment, arrange
from qjax._backends.fused.planner.strategies import best_strategy
from qjax._backends.fused.planner.wire_order import WireOrders
from qjax._backends.fused.steps.gather import GatherStep
from qjax._backends.fused.steps.product import split_product
from qjax._backends.fused.steps.sequence import MOST_REALS, SequenceStep
from qjax._backends.fused.steps.step import Group, GroupLoop
from qjax._caching import kept_with_first_argument
from qjax._circuit.wires import Wires
from qjax._program.light_cone import light_cone
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import Item, Op, OpLoop, all_ops, count_ops, select_passes, unroll
from qjax._program.symmetry import tapered

_SAMPLE = 600  # operations on which strategies are compared, as trying all on more would be slow
_MOST_UNROLLED = 3000  # operations, past which unrolling a loop is not tried
_NEGLIGIBLE = 0.01  # of the run time, which is given up to compile fewer sizes of state
_MANY_GROUPS = 500  # past which pricing several such plans would take longer than it saves
_FEW_PASSES = 8  # of a loop that is unrolled for any gain at all
_NOTICEABLE = 2e-3  # seconds that unrolling a longer loop must save, besides halving the time


class _Plan(NamedTuple):
    cost: Cost
    segments: list[Segment]


@kept_with_first_argument
def plan_segments(program: LoweredProgram, conditions: Conditions) -> Sequence[Segment]:
    """The cheapest way found to take a program's initial state to its final one."""
    planner = _Planner(conditions)
    start = planner.ascending(() if program.from_zero else program.wires)
    end = index_bits(program.wires, program.is_real)

    def plan_items(items: Sequence[Item], ending: Sequence[Op] = ()) -> _Plan:
        product = None
        if program.from_zero and conditions.reals(conditions.num_wires) > MOST_REALS:
            product, items = split_product(items, conditions)
        groups = [product] if product else []
        for part in items, ending:
            held = [*start, *(wire for group in groups for wire in group.fresh)]
            groups += planner.groups(part, planner.ascending(held))
        groups = _ending_in(end, groups, start)
        segments = (arrange if product else _in_few_sizes)(groups, start, conditions)
        return _Plan(cost_of(segments, conditions), segments)

    def plan_either_width(items: Sequence[Item]) -> _Plan:
        plans = [plan_items(items)]
        is_large = conditions.reals(conditions.num_wires) >= SMALL_STATE
        if is_large and program.from_zero and (narrower := tapered(items)):
            plans.append(plan_items(narrower.items, narrower.ending))
        return min(plans, key=lambda plan: plan.cost.score(conditions))

    looped = plan_either_width(program.items)
    loops = [item for item in program.items if isinstance(item, OpLoop)]
    if not loops or count_ops(program.items) > _MOST_UNROLLED:
        return looped.segments

    # Unrolling lets gates fuse across passes, and wires join late. But a long loop promises a
    # program of constant size, which only a large gain outweighs.
    ops = tuple(unroll(program.items))
    if program.measured is not None:  # Unrolled, a loop's last passes have narrower cones.
        ops = light_cone(ops, dict(program.measured))
    unrolled = plan_either_width(ops)
    is_cheaper = unrolled.cost.score(conditions) < looped.cost.score(conditions)
    is_short = all(loop.times <= _FEW_PASSES for loop in loops)
    gains_much = looped.cost.run > max(2 * unrolled.cost.run, unrolled.cost.run + _NOTICEABLE)
    return unrolled.segments if is_cheaper and (is_short or gains_much) else looped.segments


def _ending_in(end: Wires, groups: Sequence[Group], start: Wires) -> list[Group]:
    """`groups`, and one more that adds any missing wires and leaves the order `end`."""
    held = {*start, *(wire for group in groups for wire in group.fresh)}
    return [*groups, Group(GatherStep, end, fresh=tuple(wire for wire in end if wire not in held))]


class _Planner:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions

    def ascending(self, wires: Iterable[int]) -> Wires:
        return index_bits(sorted(set(wires) - {PLANE}), self._conditions.is_real)

    def groups(self, items: Sequence[Item], start: Wires, times: int = 1) -> list[Group]:
        """Groups for `items`, which run `times` times on a state that holds the wires `start`."""
        groups: list[Group] = []
        held = set(start)
        for are_loops, run in itertools.groupby(items, lambda item: isinstance(item, OpLoop)):
            if not are_loops:
                ops = list(all_ops(run))
                groups += self._straight_line(ops, self.ascending(held), times)
                held.update(wire for op in ops for wire in op.wires)
                continue
            for loop in run:
                assert isinstance(loop, OpLoop)
                groups.append(self._loop(loop, held))
                held.update(groups[-1].fresh)
        return groups

    def _score(self, groups: Sequence[Group], start: Wires, times: int = 1) -> float:
        conditions = self._conditions
        cost = cost_of(arrange(groups, start, conditions), conditions)
        return cost.repeated(times).score(conditions)

    def _loop(self, loop: OpLoop, held: set[int]) -> Group:
        """A group that adds a loop's wires, puts them in its order, and then runs it."""
        used = {wire for op in all_ops(loop.body) for wire in op.wires}
        start = self.ascending(held | used)
        forms = [loop]
        is_flat = all(isinstance(item, Op) for item in loop.body)
        if is_flat and loop.times % 2 == 0 and len(loop.body) <= _SAMPLE // 2:
            # With two passes as one, gates fuse across every other boundary.
            even, odd = (select_passes(loop.body, loop.nesting, first, 2) for first in (0, 1))
            forms.append(OpLoop(even + odd, loop.times // 2, loop.nesting))

        options = [
            (order, GroupLoop(body, times, nesting))
            for items, times, nesting in forms
            for order, body in self._cycles(self.groups(items, start, times), start)
        ]
        order, best = min(options, key=lambda o: self._score(o[1].body, o[0], o[1].times))
        return Group(GatherStep, order, fresh=tuple(sorted(used - held)), loop=best)

    def _cycles(self, groups: list[Group], start: Wires) -> Iterator[tuple[Wires, list[Group]]]:
        """Orders that a loop could start and end each pass in, each with its body.

        They are the order that its first step wants, and the one that its last step leaves.
        """
        orders = WireOrders(groups, self._conditions, {})
        first = orders.wanted(0, start)
        for order in dict.fromkeys([first, orders.place(first)[-1].left]):
            yield order, _ending_in(order, groups, start)

    def _straight_line(self, ops: list[Op], start: Wires, times: int) -> list[Group]:
        """Groups for operations with no loop among them, by the best of several strategies."""
        end = self.ascending([*start, *(wire for op in ops for wire in op.wires)])

        def grouped(ops: list[Op], order: Wires, strategy: Strategy) -> list[Group]:
            return schedule(ops, set(order) - {PLANE}, strategy, self._conditions)

        def score(groups: list[Group], order: Wires) -> float:
            if times == 1:
                return self._score(_ending_in(end, groups, order), order)
            return min(self._score(body, at, times) for at, body in self._cycles(groups, order))

        # A long circuit is judged by its middle, where every wire has joined.
        is_long = len(ops) > _SAMPLE
        sample = ops[(len(ops) - _SAMPLE) // 2 :][:_SAMPLE] if is_long else ops
        origin = end if is_long else start
        tried: dict[Strategy, list[Group]] = {}

        def score_of(strategy: Strategy) -> float:
            tried[strategy] = grouped(sample, origin, strategy)
            return score(tried[strategy], origin)

        # The choices follow from every distinct action, of which a long circuit has few.
        distinct = list({id(op.action): op for op in ops}.values())
        best = best_strategy(distinct, len(set(end) - {PLANE}), self._conditions, score_of)
        groups = grouped(ops, start, best) if is_long else tried[best]
        options = _ways_to_grow(groups)
        wires = tuple(sorted(set(end) - {PLANE}))
        if self._conditions.reals(len(wires)) <= MOST_REALS and all(map(SequenceStep.takes, ops)):
            used = tuple(sorted({wire for op in ops for wire in op.wires}))
            fresh = tuple(wire for wire in used if wire not in start)
            options.append([Group(SequenceStep, used, ops, fresh)])
        return (
            options[0] if len(options) == 1 else min(options, key=lambda each: score(each, start))
        )


def _ways_to_grow(groups: list[Group]) -> list[list[Group]]:
    """A table needs a state of one size, so adding wires at once can compile sooner."""
    growing = [index for index, group in enumerate(groups) if group.fresh]
    if not growing:
        return [groups]
    all_at_once = _grown_at_once(groups, len(groups))
    if len(groups) > _MANY_GROUPS and growing[-1] < _NEGLIGIBLE * len(groups):
        return [all_at_once]
    return [groups, all_at_once]


def _in_few_sizes(groups: list[Group], start: Wires, conditions: Conditions) -> list[Segment]:
    """Segments for `groups`, with as many of their first wires added at once as hardly slows them.

    Each size of state compiles kernels of its own, however little time its steps take.
    """
    plain = arrange(groups, start, conditions)
    if len(groups) > _MANY_GROUPS:
        return plain
    longest_run = (1 + _NEGLIGIBLE) * cost_of(plain, conditions).run
    growing = [index for index, group in enumerate(groups) if group.fresh]
    # Each option ends just before a group that adds wires, and saves at least one size.
    for count in reversed(growing[2:]):
        option = arrange(_grown_at_once(groups, count), start, conditions)
        # One more segment would compile its own way of building matrices.
        if len(option) <= len(plain) and cost_of(option, conditions).run <= longest_run:
            return option
    return plain


def _grown_at_once(groups: Sequence[Group], count: int) -> list[Group]:
    """`groups`, after one more that adds the wires that the first `count` of them would."""
    fresh = tuple(sorted(wire for group in groups[:count] for wire in group.fresh))
    first = [dataclasses.replace(group, fresh=()) for group in groups[:count]]
    return [Group(GatherStep, (), fresh=fresh), *first, *groups[count:]]
