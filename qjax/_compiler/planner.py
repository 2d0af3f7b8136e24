"""Choosing among the ways to run a program, by the cost model."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from qjax._caching import kept_with_first_argument
from qjax._circuit.wires import Wires
from qjax._compiler.cost import Costs, Estimate
from qjax._compiler.layout import PLANE, Layout, canonical
from qjax._compiler.lowering import light_cone, lower
from qjax._compiler.nodes import Facts, Strategy, diagonal_form, own_kind
from qjax._compiler.operations import (
    Item,
    Op,
    OpLoop,
    all_ops,
    count_ops,
    select_passes,
)
from qjax._compiler.program import Program
from qjax._compiler.schedule import Group, schedule
from qjax._compiler.stretches import Stretch, arrange, estimate

_SAMPLE = 600  # operations on which strategies are compared
_MAX_UNROLLED_OPS = 3000
_FEW_PASSES = 8


@kept_with_first_argument
def choose_stretches(program: Program, facts: Facts, costs: Costs) -> Sequence[Stretch]:
    """The cheapest way found to take a program's initial state to its final one."""
    items, wires = lower(program)
    start = canonical(() if program.from_zero else wires)
    planner = _Planner(facts, costs)

    def arranged(items: Sequence[Item]) -> tuple[Estimate, list[Stretch]]:
        if program.measured is not None and not program.split.wires:
            items = light_cone(items, dict(program.measured))
        groups = _ending_in((PLANE, *wires), planner.groups(items, start), start)
        stretches = arrange(groups, start, facts, costs)
        return estimate(stretches, costs), stretches

    loops = [item for item in items if isinstance(item, OpLoop)]
    if not loops or count_ops(items) > _MAX_UNROLLED_OPS:
        return arranged(items)[1]
    # Unrolling lets gates fuse across passes, and wires join late. But a long loop promises a
    # program of constant size, which only a large gain outweighs.
    (rolled_cost, rolled), (flat_cost, flat) = arranged(items), arranged(tuple(_unrolled(items)))
    is_short = all(loop.times <= _FEW_PASSES for loop in loops)
    large_gain = rolled_cost.run > max(2 * flat_cost.run, flat_cost.run + 2e-3)
    cheaper = costs.score(flat_cost) < costs.score(rolled_cost)
    return flat if cheaper and (is_short or large_gain) else rolled


def _unrolled(items: Sequence[Item]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, OpLoop):
            for index in range(item.times):
                yield from _unrolled(select_passes(item.body, item.height, index, 0))
        else:
            yield item


def _ending_in(end: Wires, groups: Sequence[Group], start: Wires) -> list[Group]:
    held = {*start, *(wire for group in groups for wire in group.fresh)}
    return [*groups, Group("move", end, fresh=tuple(wire for wire in end if wire not in held))]


class _Planner:
    def __init__(self, facts: Facts, costs: Costs) -> None:
        self._facts, self._costs = facts, costs

    def groups(self, items: Sequence[Item], start: Wires, times: int = 1) -> list[Group]:
        """Groups for `items`, which run `times` times on a state that holds the wires `start`."""
        groups: list[Group] = []
        held = set(start)
        for is_loop, run in itertools.groupby(items, lambda item: isinstance(item, OpLoop)):
            for part in [[item] for item in run] if is_loop else [list(run)]:
                if isinstance(part[0], OpLoop):
                    groups.append(self._loop(part[0], held))
                else:
                    groups += self._straight(list(all_ops(part)), canonical(list(held)), times)
                held.update(wire for op in all_ops(part) for wire in op.wires)
        return groups

    def _estimate(self, groups: Sequence[Group], start: Wires, times: int = 1) -> Estimate:
        found = estimate(arrange(groups, start, self._facts, self._costs), self._costs)
        return found._replace(run=found.run * times)

    def _loop(self, loop: OpLoop, held: set[int]) -> Group:
        used = {wire for op in all_ops(loop.body) for wire in op.wires}
        start = canonical(list(held | used))
        options = [loop]
        if loop.times % 2 == 0 and count_ops(loop.body) <= _SAMPLE // 2:
            halves = (select_passes(loop.body, loop.height, first, 2) for first in (0, 1))
            options += [OpLoop(sum(halves, ()), loop.times // 2, loop.height)] * all(
                isinstance(item, Op) for item in loop.body
            )
        groups = [
            Group("loop", order, (), tuple(sorted(used - held)), 0, body, times, height)
            for items, times, height in options
            for order, body in self._cycles(self.groups(items, start, times), start)
        ]
        return min(
            groups, key=lambda g: self._costs.score(self._estimate(g.body, g.wires, g.times))
        )

    def _cycles(self, groups: list[Group], start: Wires) -> Iterator[tuple[Wires, list[Group]]]:
        """Orders that a loop could start and end each pass in, each with its body."""
        layout = Layout(groups, self._costs.batch, {})
        first = layout.wanted(0, start)
        for order in dict.fromkeys([first, layout.place(first)[-1].result]):
            yield order, _ending_in(order, groups, start)

    def _straight(self, ops: list[Op], start: Wires, times: int) -> list[Group]:
        facts, costs = self._facts, self._costs
        end = canonical([*start, *(wire for op in ops for wire in op.wires)])
        is_long = len(ops) > _SAMPLE
        sample = ops[(len(ops) - _SAMPLE) // 2 :][:_SAMPLE] if is_long else ops
        origin = end if is_long else start

        def grouped(ops: list[Op], order: Wires, strategy: Strategy) -> list[Group]:
            return schedule(ops, set(order) - {PLANE}, strategy, facts, costs)

        def score(groups: list[Group], order: Wires) -> float:
            if times > 1:
                cycles = self._cycles(groups, order)
                return min(costs.score(self._estimate(body, at, times)) for at, body in cycles)
            return costs.score(self._estimate(_ending_in(end, groups, order), order))

        tried = {s: grouped(sample, origin, s) for s in _strategies(sample, len(end) - 1, costs)}
        best = min(tried, key=lambda strategy: score(tried[strategy], origin))
        groups = grouped(ops, start, best) if is_long else tried[best]
        if len(start) == len(end):
            return groups
        # A table needs a state of one size, so adding every wire at once can compile sooner.
        missing = tuple(wire for wire in end if wire not in start)
        eager = [Group("move", (), fresh=missing)]
        eager += [dataclasses.replace(group, fresh=()) for group in groups]
        return min(groups, eager, key=lambda option: score(option, start))


def _strategies(ops: Sequence[Op], wires: int, costs: Costs) -> list[Strategy]:
    entangling = {op.action for op in ops if len(op.wires) > 1}
    kinds = frozenset(map(own_kind, entangling)) - {"register"}
    reals = costs.reals(wires)
    widths = (3, 4) if reals < 1 << 11 else (3, 4, 5) if reals < 1 << 15 else (4, 5, 6)
    # With more samples than amplitudes, one matrix for the whole circuit can win.
    widths += (wires,) * (wires <= 5 or (wires <= 9 and costs.batch >= 1 << (wires - 1)))
    ways = [(frozenset(), False), (kinds & {"rotation"}, False), (kinds, False)]
    ways += [(kinds & {"rotation"}, True)] * any(map(diagonal_form, entangling))
    return list(dict.fromkeys(Strategy(min(k, wires), *way) for way in ways for k in widths))
