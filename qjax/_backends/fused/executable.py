"""A plan as it is run: built steps and small NumPy arrays, in unrolled pieces, tables and loops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax import Array

from qjax._arrays.xla import Target, split_by_gathers, unstack_by_gathers
from qjax._backends.fused.pools import HostArray, Pool, Pools, StepInputs
from qjax._backends.fused.steps.step import Step, static
from qjax._backends.fused.window_matrix import WindowStack, window_matrices

Passes = dict[int, Array]  # the pass that each enclosing loop is on, by its nesting


class Stage(NamedTuple):
    """The steps of one group: any growing and gathering, and then the group's own step."""

    steps: tuple[Step, ...]
    operands: frozenset[int]  # those that the last step reads

    @property
    def is_reversible(self) -> bool:
        return all(step.is_reversible for step in self.steps)


class Share(NamedTuple):
    """Which of a segment's inputs one of its stages takes."""

    window: int | None
    spans: tuple[tuple[Pool, int, int], ...]  # a start and a stop in what is read of each pool


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SegmentInputs:
    """What a segment reads from each pool, and its windows, whose reads come first."""

    # (reads, 1 + nesting): an offset, then a stride for the enclosing loop of each nesting.
    reads: dict[Pool, HostArray]
    windows: WindowStack | None
    shares: tuple[Share, ...] = static()

    def addresses(self, passes: Passes) -> Pools:
        return {
            pool: reads[..., 0] + sum(reads[..., loop] * index for loop, index in passes.items())
            for pool, reads in self.reads.items()
        }

    def prepare(self, target: Target, values: Pools) -> list[StepInputs]:
        """Each stage's numbers, from the `values` that were read at `addresses`."""
        for_windows, for_stages = {}, {}
        for pool, array in values.items():
            starts = [start for share in self.shares for p, start, _ in share.spans if p == pool]
            for_windows[pool], *rest = split_by_gathers(array, tuple(starts), target)
            for_stages[pool] = iter(rest)

        matrices = []
        if self.windows is not None:
            matrices = unstack_by_gathers(window_matrices(self.windows, for_windows, target))
        return [
            StepInputs(
                None if share.window is None else matrices[share.window],
                {pool: next(for_stages[pool]) for pool, _, _ in share.spans},
            )
            for share in self.shares
        ]


class Unrolled(NamedTuple):
    """Stages that are compiled one by one."""

    inputs: SegmentInputs
    stages: tuple[Stage, ...]


class StepTable(NamedTuple):
    """A scan whose every pass picks one of a few compiled stages, and a row of its arrays."""

    inputs: SegmentInputs  # stacked as (chunks, passes of a chunk, ...), like `case` and `row`
    case: HostArray  # len(cases) for the idle passes that fill the last chunk
    row: HostArray
    cases: tuple[Stage, ...]  # with their arrays stacked by row

    @property
    def is_reversible(self) -> bool:
        return all(case.is_reversible for case in self.cases)


class Loop(NamedTuple):
    """Passes `start` to `start + chunks * chunk` of a repeat, prepared `chunk` at a time."""

    body: tuple["Piece", ...]
    nesting: int
    start: Any  # an int, or in an interval a traced one
    chunks: int
    chunk: int


class Intervals(NamedTuple):
    """A table or a loop in equal parts. A gradient keeps the input of each, and runs it again."""

    rows: Any  # NumPy arrays with a row for each interval
    interval: Callable[[Any], "StepTable | Loop"]  # makes an interval from its row


Piece = Unrolled | StepTable | Loop | Intervals


class Executable(NamedTuple):
    pieces: tuple[Piece, ...]
    starts: tuple[int, ...]  # where each operand starts in its pool
