"""Cutting a list of groups into stretches, each unrolled or run from a table, and pricing them."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from qjax._circuit.wires import Wires
from qjax._compiler.cost import COMPILE, Costs, Estimate
from qjax._compiler.layout import PLANE, RUN_BITS, Layout, Placed
from qjax._compiler.nodes import Facts
from qjax._compiler.schedule import Group, count_terms, flips_of

_MAX_UNROLLED = 2.0  # seconds of compiling
_MIN_TABLE = 4  # steps
_MAX_CASES = 6  # distinct steps in a table, past which its windows are made uniform


class Stretch(NamedTuple):
    """Steps whose window matrices are built together. A loop is a stretch of its own."""

    steps: Sequence[Placed]
    tabled: bool = False
    body: Sequence["Stretch"] = ()

    @property
    def windows(self) -> list[Placed]:
        return [step for step in self.steps if step.group.kind == "window"]

    @property
    def widest(self) -> tuple[int, int]:
        """The wires and blocks that all its windows are padded to while they are built."""
        width = max((len(step.window_wires) for step in self.windows), default=0)
        return width, max((step.group.blocks for step in self.windows), default=0)

    def table_bytes(self, costs: Costs) -> int:
        """Of one step if it is tabled, and otherwise of all."""
        count = min(1, len(self.windows)) if self.tabled else len(self.windows)
        return count * costs.window_bytes(*self.widest)


def arrange(groups: Sequence[Group], order: Wires, facts: Facts, costs: Costs) -> list[Stretch]:
    """Stretches for `groups`, from a state whose wires are in `order`."""
    ranges = _cut(groups, facts, costs)
    placed = Layout(groups, costs.batch, {}).place(order)
    uniform = {}
    for indices, tabled in ranges:
        if tabled and len({_case(placed[index]) for index in indices}) > _MAX_CASES:
            width, _ = Stretch([placed[index] for index in indices]).widest
            uniform |= dict.fromkeys(indices, width)
    if uniform:
        placed = Layout(groups, costs.batch, uniform).place(order)

    stretches = []
    for indices, tabled in ranges:
        steps = [placed[index] for index in indices]
        if (loop := steps[0].group).kind == "loop":
            body = arrange(loop.body, loop.wires, facts, costs)
            stretches.append(Stretch(steps, body=body))
        elif steps := [s for s in steps if s.group.ops or s.group.fresh or s.moves]:
            stretches.append(Stretch(steps, tabled))
    return stretches


def _cut(groups: Sequence[Group], facts: Facts, costs: Costs) -> list[tuple[list[int], bool]]:
    """The indices of each stretch, and whether it is tabled."""
    windows = [group for group in groups if group.kind == "window"]
    width = max((len(group.wires) for group in windows), default=0)
    blocks = max((group.blocks for group in windows), default=0)
    too_large = len(windows) * costs.window_bytes(width, blocks) > 2 * costs.table_budget
    too_slow = (
        sum(COMPILE.get(group.kind, 0) + COMPILE["move"] / 2 for group in groups) > _MAX_UNROLLED
    )
    # A table with a step that cannot be undone keeps a state for every step.
    keeps = [bool(group.ops) and not facts.is_unitary(group.ops[0].action) for group in groups]
    may_keep = 4 * sum(keeps) > len(groups)

    def can_table(index: int) -> bool:
        group = groups[index]
        return bool(group.ops) and not group.fresh and (may_keep or not keeps[index])

    tabled: dict[int, bool] = {}
    for allowed, run in itertools.groupby(range(len(groups)), can_table):
        run = list(run)
        tabled |= dict.fromkeys(run, allowed and (too_large or too_slow) and len(run) >= _MIN_TABLE)

    def key(index: int) -> tuple[bool, int]:
        return tabled[index], index if groups[index].kind == "loop" else -1

    return [(list(run), flag) for (flag, _), run in itertools.groupby(range(len(groups)), key)]


def padded_size(count: int) -> int:
    """Steps in a table differ in their number of terms; a few sizes keep the cases few."""
    return count and 8 ** math.ceil(math.log2(count) / 3)


def _case(step: Placed) -> tuple[object, ...]:
    """Steps that agree in this compile to the same code."""
    group = step.group
    detail = padded_size(count_terms(group.ops)) if group.kind in ("diagonal", "rotation") else 0
    if group.kind in ("window", "pair", "register"):
        detail = {"window": step.span, "pair": len(group.wires)}.get(
            group.kind, group.ops[0].action
        )
    if group.kind == "multiplexer":
        places = tuple(map(step.order.index, (PLANE, *group.ops[0].wires)))
        detail = places, tuple(op.action for op in group.ops)
    moves = step.moves and (1, step.unmoved >= RUN_BITS and not step.uniform)
    return group.kind.replace("diagonal", "rotation"), moves, detail


def _run_time(step: Placed, costs: Costs) -> float:
    group, wires = step.group, len(step.result) - 1
    time = 0.0
    if step.moves:
        ops = group.ops if group.kind == "permutation" else ()
        flips = [values for op in ops for values, _ in flips_of(op.action)]
        computed = len(flips) if any(len(values) > 1 for values in flips) else 0
        time = costs.gather(len(step.order) - 1, 0 if step.uniform else step.unmoved, computed)
    if group.kind == "window":
        return time + costs.window(len(step.span) - 1 + len(group.fresh) // 2, wires)
    if group.kind == "pair":
        time += costs.pair(wires, len(group.wires), 1 + (step.order[-1] == PLANE))
    elif group.kind in ("diagonal", "rotation", "register", "multiplexer"):
        time += costs.rotation(wires, count_terms(group.ops))
    return time + (costs.gather(wires, wires) / 2 if group.fresh else 0.0)


def estimate(stretches: Sequence[Stretch], costs: Costs) -> Estimate:
    total = Estimate()
    for stretch in stretches:
        run = sum(_run_time(step, costs) for step in stretch.steps)
        distinct = stretch.steps
        compile_time = COMPILE["scan"] if stretch.tabled or stretch.body else 0.0
        if stretch.tabled:
            distinct = {_case(step): step for step in stretch.steps}.values()
            run += len(stretch.steps) * costs.machine.launch * (10 if len(distinct) > 1 else 4)
            copies = len(stretch.steps) * (len(distinct) > 1)  # into the carry, out of a branch
            run += copies * costs.gather(len(stretch.steps[0].result) - 1, RUN_BITS) / 2
        for step in distinct:
            compile_time += COMPILE.get(step.group.kind, 0) + step.moves * COMPILE["move"]
        if stretch.windows:
            width, blocks = stretch.widest
            run += len(stretch.steps if stretch.tabled else stretch.windows) * costs.build(
                width, blocks
            )
            builds = len(stretch.steps) / chunk_limit(stretch, costs) if stretch.tabled else 0
            run += (1 + builds) * costs.machine.launch * (40 + 15 * blocks)
            compile_time += COMPILE["matrices"] + bool(blocks) * COMPILE["blocks"]
        total = total.then(Estimate(run, compile_time, stretch.table_bytes(costs)))
        if stretch.body:
            body = estimate(stretch.body, costs)
            total = total.then(body._replace(run=body.run * stretch.steps[0].group.times))
    return total


def chunk_limit(stretch: Stretch, costs: Costs) -> int:
    """How many passes of a scan over `stretch` can have their inputs prepared together."""
    reads = max if stretch.tabled else sum
    numbers = reads(
        {"register": 4 ** len(step.group.wires), "multiplexer": 2 << len(step.group.wires)}.get(
            step.group.kind, count_terms(step.group.ops)
        )
        for step in stretch.steps
    )
    size = stretch.table_bytes(costs) + 2 * numbers * costs.batch * costs.real_bytes
    return max(1, min(128, costs.table_budget // 2 // max(size, 1)))


def kept_states(stretches: Sequence[Stretch], facts: Facts) -> int:
    """How many states a gradient stores. A table with one step to keep for keeps for them all."""
    count = 0
    for stretch in stretches:
        groups = [step.group for step in stretch.steps]
        kept = sum(not facts.is_unitary(group.ops[0].action) for group in groups if group.ops)
        count += len(groups) if kept and stretch.tabled else kept
        count += groups[0].times * kept_states(stretch.body, facts)
    return count
