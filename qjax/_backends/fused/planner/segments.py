"""Cutting a list of groups into segments, each of which is unrolled or run from a table.

Unrolled steps are compiled one by one. A table is a scan whose every pass picks one of a few
compiled cases, with its wires and gates as data. It runs a little slower, but it compiles in a time
that does not grow with its length, and builds its window matrices a chunk at a time.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.planner.wire_order import WireOrders
from qjax._backends.fused.steps.gather import GatherStep
from qjax._backends.fused.steps.step import Group, GroupLoop, PlacedGroup
from qjax._backends.fused.steps.window import WindowStep, window_bits
from qjax._circuit.noise import Noise
from qjax._circuit.wires import Wires

_LONGEST_UNROLLED = 2.0  # seconds of compiling
_SHORTEST_TABLE = 4  # steps, as fewer compile sooner than the scan around them
_ALIKE_COMPILE = 0.5  # of a step's time to compile, if its kernels are another's too
_MOST_CASES = 8  # of a table, past which its steps are placed so as to compile alike
_LONGEST_CHUNK = 128  # passes, over which the cost of preparing them is already spread thin


class Segment(NamedTuple):
    """Steps whose window matrices are built together. A loop is a segment of its own."""

    steps: Sequence[PlacedGroup]
    is_table: bool = False
    body: Sequence["Segment"] = ()

    @property
    def loop(self) -> GroupLoop | None:
        return self.steps[0].group.loop

    @property
    def windows(self) -> list[PlacedGroup]:
        return [step for step in self.steps if step.group.kind is WindowStep]

    @property
    def widest(self) -> tuple[int, int]:
        """The bits and blocks that all its windows are padded to while they are built."""
        width = max((len(window_bits(step)) for step in self.windows), default=0)
        return width, max((step.group.blocks for step in self.windows), default=0)

    def matrix_bytes(self, conditions: Conditions) -> int:
        """Of one pass: a table's runs one step, and any other segment's runs them all."""
        count = min(1, len(self.windows)) if self.is_table else len(self.windows)
        return count * _window_bytes(conditions, *self.widest)

    def longest_chunk(self, conditions: Conditions) -> int:
        """How many passes of a scan over this can have their inputs prepared together."""
        counts = [step.group.kind.count_numbers(step.group) for step in self.steps]
        numbers = max(counts) if self.is_table else sum(counts)
        # Each number has a cotangent too.
        number_bytes = 2 * numbers * conditions.batch * conditions.real_bytes
        pass_bytes = max(1, self.matrix_bytes(conditions) + number_bytes)
        return max(1, min(_LONGEST_CHUNK, conditions.matrix_budget // 2 // pass_bytes))


def _window_bytes(conditions: Conditions, width: int, blocks: int) -> int:
    """A window's matrix has 4**width entries, and it is held three times over.

    Differentiating its product of blocks keeps one more for each block.
    """
    return 4**width * conditions.real_bytes * (3 + blocks)


def case_of(placed: PlacedGroup, conditions: Conditions) -> Hashable:
    """Groups that agree in this compile alike, and so are one case of a table."""
    gather = GatherStep.signature_ahead_of(placed, conditions) if placed.gathers else None
    return gather, placed.group.kind.signature(placed, conditions)


def arrange(groups: Sequence[Group], order: Wires, conditions: Conditions) -> list[Segment]:
    """Segments for `groups`, from a state whose wires are in `order`."""
    cuts = _cut(groups, conditions)
    placed = WireOrders(groups, conditions, {}).place(order)
    uniform: dict[int, int] = {}
    for indices, is_table in cuts:
        steps = [placed[index] for index in indices]
        if is_table and len({case_of(step, conditions) for step in steps}) > _MOST_CASES:
            width, _ = Segment(steps).widest
            uniform |= dict.fromkeys(indices, width)
    if uniform:
        placed = WireOrders(groups, conditions, uniform).place(order)

    segments = []
    for indices, is_table in cuts:
        steps = [placed[index] for index in indices]
        group = steps[0].group
        if group.loop:
            segments.append(Segment(steps, body=arrange(group.loop.body, group.wires, conditions)))
        elif steps := [
            step for step in steps if step.group.ops or step.group.fresh or step.gathers
        ]:
            segments.append(Segment(steps, is_table))
    return segments


def _cut(groups: Sequence[Group], conditions: Conditions) -> list[tuple[list[int], bool]]:
    """The indices of each segment's groups, and whether it is a table."""
    in_table = _in_tables(groups) if _needs_tables(groups, conditions) else set()

    def key(index: int) -> tuple[bool, int | None]:
        return index in in_table, index if groups[index].loop else None

    runs = itertools.groupby(range(len(groups)), key)
    return [
        (part, is_table)
        for (is_table, _), indices in runs
        for part in _with_windows_alike(indices, groups)
    ]


def _with_windows_alike(indices: Iterable[int], groups: Sequence[Group]) -> list[list[int]]:
    """Parts whose windows are all real or all complex, since their matrices form one stack."""
    parts: list[list[int]] = [[]]
    are_real = None
    for index in indices:
        if groups[index].kind is WindowStep:
            if are_real not in (None, groups[index].is_real):
                parts.append([])
            are_real = groups[index].is_real
        parts[-1].append(index)
    return parts


def _needs_tables(groups: Sequence[Group], conditions: Conditions) -> bool:
    """Whether the groups, unrolled, would take too much memory or too long to compile."""
    windows = [group for group in groups if group.kind is WindowStep]
    width = max((len(group.bits) for group in windows), default=0)
    blocks = max((group.blocks for group in windows), default=0)
    matrix_bytes = len(windows) * _window_bytes(conditions, width, blocks)
    # It is not yet known which steps need a gather, so half are taken to.
    compile_time = len(groups) * GatherStep.compile_time / 2 + compile_time_of(groups)
    return matrix_bytes > 2 * conditions.matrix_budget or compile_time > _LONGEST_UNROLLED


def compile_time_of(groups: Sequence[Group]) -> float:
    """Seconds for their own steps, unrolled. Those that are alike share their kernels."""
    seen, seconds = set(), 0.0
    for group in groups:
        likeness = group.kind, len(group.wires), len(group.ops), len(group.fresh)
        seconds += group.kind.compile_time * (_ALIKE_COMPILE if likeness in seen else 1)
        seen.add(likeness)
    return seconds


def _in_tables(groups: Sequence[Group]) -> set[int]:
    """The indices of the groups that tables can hold."""
    # A table with a step that cannot be undone keeps a state for every step, or for twice the
    # square root of their number. Without it, each such step compiles by itself, and ends a table.
    irreversible = sum(not group.is_unitary for group in groups)
    has_jumps = any(isinstance(op.action, Noise) for group in groups for op in group.ops[:1])
    may_keep = has_jumps or 4 * irreversible > len(groups) or irreversible**2 > 4 * len(groups)

    def fits(index: int) -> bool:
        group = groups[index]
        # A scan carries a state of one size, so no wire can join in it.
        return bool(group.ops) and not group.fresh and (may_keep or group.is_unitary)

    found: set[int] = set()
    for all_fit, run in itertools.groupby(range(len(groups)), fits):
        indices = list(run)
        if all_fit and len(indices) >= _SHORTEST_TABLE:
            found.update(indices)
    return found
