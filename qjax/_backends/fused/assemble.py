"""From the planner's segments to an `Executable`: building steps, and addressing their numbers."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.executable import (
    Executable,
    Loop,
    Piece,
    SegmentInputs,
    Share,
    Stage,
    StepTable,
    Unrolled,
)
from qjax._backends.fused.planner.search import plan_segments
from qjax._backends.fused.planner.segments import Segment, case_of
from qjax._backends.fused.pools import Reads, pool_starts
from qjax._backends.fused.steps.gather import GatherStep
from qjax._backends.fused.steps.grow import GrowStep
from qjax._backends.fused.steps.step import GroupLoop, PlacedGroup, Step
from qjax._backends.fused.steps.window import WindowStep
from qjax._backends.fused.window_matrix import WindowStack
from qjax._backends.fused.window_recipes import window_recipes
from qjax._caching import kept_with_first_argument
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import OpLoop
from qjax._program.program import Ref


@kept_with_first_argument
def assemble(program: LoweredProgram, conditions: Conditions) -> Executable:
    assembler, segments = _Assembler(program, conditions), plan_segments(program, conditions)
    return Executable(tuple(assembler.pieces(segments)), assembler.starts)


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


class _Assembler:
    def __init__(self, program: LoweredProgram, conditions: Conditions) -> None:
        self._conditions = conditions
        loops = (item for item in program.items if isinstance(item, OpLoop))
        self._nesting = max((loop.nesting for loop in loops), default=0)
        self.starts = pool_starts(program.operands, conditions.pools)

    def pieces(self, segments: Sequence[Segment]) -> Iterator[Piece]:
        for segment in segments:
            yield self._table(segment) if segment.is_table else self._unrolled(segment)
            if segment.loop:
                yield from self._loops(segment.loop, segment.body)

    def _stage(self, placed: PlacedGroup, in_table: bool) -> tuple[Stage, Reads]:
        """A group's steps, and what they read besides a window's matrix."""
        group, conditions = placed.group, self._conditions
        steps: list[Step] = []
        if group.fresh and not group.kind.adds_wires:
            steps.append(GrowStep.build(placed, conditions, in_table))
        if placed.gathers:
            steps.append(GatherStep.build_ahead_of(placed, conditions, in_table))
        if (own := group.kind.build(placed, conditions, in_table)) is not None:
            steps.append(own)
        operands = frozenset(op.ref.operand for op in group.ops if op.ref)
        return Stage(tuple(steps), operands), group.kind.reads(placed, conditions, in_table)

    def _unrolled(self, segment: Segment) -> Unrolled:
        reads: Reads = {}
        stack = None
        if segment.windows:
            recipes, window_reads = window_recipes(segment.windows, self._conditions.real_dtype)
            stack = WindowStack.of(recipes)
            for each in window_reads:
                for pool, refs in each.items():
                    reads.setdefault(pool, []).extend(refs)

        stages, shares, window_numbers = [], [], itertools.count()
        for placed in segment.steps:
            stage, own_reads = self._stage(placed, in_table=False)
            spans = []
            for pool, refs in own_reads.items():
                start = len(reads.setdefault(pool, []))
                reads[pool] += refs
                spans.append((pool, start, start + len(refs)))
            window = next(window_numbers) if placed.group.kind is WindowStep else None
            stages.append(stage)
            shares.append(Share(window, tuple(spans)))
        addresses = {pool: self._addresses(refs, len(refs)) for pool, refs in reads.items()}
        return Unrolled(SegmentInputs(addresses, stack, tuple(shares)), tuple(stages))

    def _table(self, segment: Segment) -> StepTable:
        count = len(segment.steps)
        chunks = math.ceil(count / segment.longest_chunk(self._conditions))
        chunk = math.ceil(count / chunks)
        idle = chunks * chunk - count

        numbers: dict[Hashable, int] = {}
        stages_by_case: dict[int, list[Stage]] = {}
        cases, rows, reads = [], [], []
        for placed in segment.steps:
            stage, own_reads = self._stage(placed, in_table=True)
            case = numbers.setdefault(case_of(placed, self._conditions), len(numbers))
            alike = stages_by_case.setdefault(case, [])
            if alike and jax.tree.structure(stage.steps) != jax.tree.structure(alike[0].steps):
                kind = placed.group.kind.__name__
                raise AssertionError(f"{kind}.signature must tell steps of unlike fields apart.")
            cases.append(case)
            rows.append(len(alike))
            alike.append(stage)
            reads.append(own_reads)
        stacked = tuple(
            Stage(
                _stack([stage.steps for stage in alike]),
                frozenset().union(*(stage.operands for stage in alike)),
            )
            for alike in stages_by_case.values()
        )

        passes = (
            self._table_inputs([*segment.steps, *[None] * idle], reads + [{}] * idle),
            np.array(cases + [len(numbers)] * idle, np.int32),
            np.array(rows + [0] * idle, np.int32),
        )
        inputs, case, row = jax.tree.map(lambda a: a.reshape(chunks, chunk, *a.shape[1:]), passes)
        return StepTable(inputs, case, row, stacked)

    def _table_inputs(
        self, steps: Sequence[PlacedGroup | None], own_reads: Sequence[Reads]
    ) -> SegmentInputs:
        """The inputs of each pass, padded to one shape and stacked. None is an idle pass."""
        windows = [step if step and step.group.kind is WindowStep else None for step in steps]
        stacks, window_reads = None, [{}] * len(steps)
        if any(windows):
            recipes, window_reads = window_recipes(windows, self._conditions.real_dtype)
            # Each pass has a stack of one window.
            stacks = WindowStack.of(jax.tree.map(lambda array: array[:, None], recipes))

        addresses, spans = {}, []
        for pool in sorted({pool for each in (*window_reads, *own_reads) for pool in each}):
            start = len(window_reads[0].get(pool, []))
            stop = start + max(len(own.get(pool, [])) for own in own_reads)
            joined = (a.get(pool, []) + b.get(pool, []) for a, b in zip(window_reads, own_reads))
            addresses[pool] = np.stack([self._addresses(refs, stop) for refs in joined])
            if stop > start:
                spans.append((pool, start, stop))
        return SegmentInputs(addresses, stacks, (Share(0 if stacks else None, tuple(spans)),))

    def _loops(self, loop: GroupLoop, segments: Sequence[Segment]) -> Iterator[Loop]:
        body = tuple(self.pieces(segments))
        is_flat = len(body) == 1 and isinstance(body[0], Unrolled)
        longest = segments[0].longest_chunk(self._conditions) if is_flat else 1
        # A remainder compiles the body again, which is worth it only if every divisor is tiny.
        chunk = max(size for size in range(1, longest + 1) if loop.times % size == 0)
        if chunk < min(longest, loop.times) // 8:
            chunk = longest
        chunks, remainder = divmod(loop.times, chunk)
        yield Loop(body, loop.nesting, 0, chunks, chunk)
        if remainder:
            yield Loop(body, loop.nesting, chunks * chunk, 1, remainder)

    def _addresses(self, refs: Sequence[Ref | None], size: int) -> np.ndarray:
        addresses = np.zeros((size, 1 + self._nesting), np.int32)
        for index, ref in enumerate(refs):
            if ref is not None:
                addresses[index, 0] = self.starts[ref.operand] + ref.offset
                for nesting, stride in ref.strides:
                    addresses[index, nesting] = stride
        return addresses
