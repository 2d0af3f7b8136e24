"""What a plan is expected to cost: seconds for a gradient, seconds to compile, and bytes.

Each kind of step prices itself. This adds what lies between steps. The numbers were fitted to
timings, on the processor that `conditions.py` names.
"""

from collections.abc import Sequence
from typing import NamedTuple

from qjax._arrays.xla import LONG_ROW
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.planner.segments import Segment, case_of, compile_time_of
from qjax._backends.fused.steps.gather import GatherStep, gather_time
from qjax._backends.fused.steps.grow import GrowStep
from qjax._backends.fused.steps.step import PlacedGroup

# Seconds of compiling: for a scan, for building a segment's matrices, and more if they have blocks.
_SCAN_COMPILE, _MATRICES_COMPILE, _BLOCKS_COMPILE = 0.15, 0.4, 0.25
# Kernels that a gradient starts for each pass of a table: with one case, and with a choice of them.
_PASS_LAUNCHES, _CHOICE_LAUNCHES = 4, 10
# Kernels that it starts to build a stack of matrices: in all, and more for each block.
_MATRICES_LAUNCHES, _BLOCK_LAUNCHES = 40, 15
_CACHED_WIDTH = 5  # A wider window's factors overflow the cache, and take twice as long to build.


class Cost(NamedTuple):
    run: float = 0.0
    compile: float = 0.0
    matrix_bytes: int = 0  # the most that one segment holds in window matrices

    def then(self, other: "Cost") -> "Cost":
        matrix_bytes = max(self.matrix_bytes, other.matrix_bytes)
        return Cost(self.run + other.run, self.compile + other.compile, matrix_bytes)

    def repeated(self, times: int) -> "Cost":
        return self._replace(run=self.run * times)

    def score(self, conditions: Conditions) -> float:
        """Lower is better: the run time, weighed down by a slow first call or by large matrices."""
        # A call takes about ten launches whatever it does, so smaller gains are not worth a wait.
        run = self.run + 10 * conditions.machine.launch
        # Each second of compiling must buy a 15% faster step. Past three seconds, hardly any gain
        # is worth the wait, which the fourth power says without a hard limit.
        wait_penalty = 1 + 0.15 * self.compile + (self.compile / 3) ** 4
        memory_penalty = max(1, self.matrix_bytes / (2 * conditions.matrix_budget)) ** 4
        return run * wait_penalty * memory_penalty


def cost_of(segments: Sequence[Segment], conditions: Conditions) -> Cost:
    found = Cost()
    for segment in segments:
        found = found.then(_steps_cost(segment, conditions))
        if segment.windows:
            found = found.then(_matrices_cost(segment, conditions))
        if segment.loop:
            found = found.then(cost_of(segment.body, conditions).repeated(segment.loop.times))
    return found


def _steps_cost(segment: Segment, conditions: Conditions) -> Cost:
    steps = compiled = segment.steps
    run = sum(_run_time(step, conditions) for step in steps)
    if segment.is_table:
        compiled = list({case_of(step, conditions): step for step in steps}.values())
        launch = conditions.machine.launch
        if len(compiled) == 1:
            run += len(steps) * _PASS_LAUNCHES * launch
        else:
            # The chosen case's result is copied into the scan's carry.
            copy = (
                gather_time(conditions.machine, conditions.reals(steps[0].num_wires), LONG_ROW) / 2
            )
            run += len(steps) * (_CHOICE_LAUNCHES * launch + copy)

    compile_time = _SCAN_COMPILE if segment.is_table or segment.loop else 0.0
    compile_time += compile_time_of([step.group for step in compiled if not step.group.loop])
    compile_time += GatherStep.compile_time * sum(step.gathers for step in compiled)
    return Cost(run, compile_time)


def _run_time(placed: PlacedGroup, conditions: Conditions) -> float:
    group = placed.group
    time = group.kind.run_time(placed, conditions)
    if placed.gathers:
        time += GatherStep.time_ahead_of(placed, conditions)
    if group.fresh and not group.kind.adds_wires:
        time += GrowStep.run_time(placed, conditions)
    return time


def _matrices_cost(segment: Segment, conditions: Conditions) -> Cost:
    machine, (width, blocks) = conditions.machine, segment.widest
    columns = 2**width if segment.windows[0].group.is_real else 2**width // 2
    entries = 2**width // 2 * columns * (2 if width > _CACHED_WIDTH else 1)
    one_matrix = entries * machine.build * (2 + blocks) + 2 * blocks * machine.launch
    if segment.is_table:  # Every pass gets a matrix, whether or not its step is a window.
        matrices = len(segment.steps)
        stacks = 1 + matrices / segment.longest_chunk(conditions)
    else:
        matrices, stacks = len(segment.windows), 1
    launches = stacks * (_MATRICES_LAUNCHES + _BLOCK_LAUNCHES * blocks)
    compile_time = _MATRICES_COMPILE + (_BLOCKS_COMPILE if blocks else 0.0)
    run = matrices * one_matrix + launches * machine.launch
    return Cost(run, compile_time, segment.matrix_bytes(conditions))
