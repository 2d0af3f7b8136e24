"""From a chain's placed events to pieces that run: stages, tables, loops and checkpoints."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from qjax._arrays.xla import ROW_BITS
from qjax._backends.density.grouping import Group, is_per_sample
from qjax._backends.density.lifetimes import Join, Narrow, Read
from qjax._backends.density.placement import Bits, Placed
from qjax._backends.density.planner import Chain
from qjax._backends.density.recipes import RecipeWriter, Request, Stack, stack_of
from qjax._backends.density.steps import (
    DensityStep,
    KeepLetters,
    PerSampleWindow,
    Reorder,
    SharedWindow,
    WideStep,
)
from qjax._backends.density.sweep import (
    Checkpoint,
    OnPass,
    Piece,
    Reading,
    Scan,
    Series,
    Slot,
    Stage,
    TableRows,
    WithNumbers,
)
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.steps.gather import GatherStep, IndexMap
from qjax._backends.fused.steps.window import WindowStep
from qjax._program.operations import OpLoop

_MOST_UNROLLED = 64  # groups, past which runs of them become tables
_SHORTEST_TABLE = 16
_FEWEST_KEPT = 8  # states, which are not worth running anything twice to save


class Sized(NamedTuple):
    """A piece, and the memory that its gradient needs, counted in the chain's largest states."""

    piece: Piece
    kept: float  # from its forward run to its backward run
    extra: float = 0  # during its backward run


class Runnable(NamedTuple):
    piece: Piece
    kept_states: int
    read_words: np.ndarray  # the probe's words, in the order in which they are read
    reading_sizes: tuple[int, ...]
    tabled: frozenset[int]  # the identities of the steps that are rows of tables


def assemble(chain: Chain, conditions: Conditions, starts: Sequence[int]) -> Runnable:
    """`starts` says where each operand starts in its pool."""
    assembler = _Assembler(chain, conditions, starts)
    piece, kept, extra = assembler.block(chain.steps)
    reads = assembler.reads
    words = np.concatenate([np.zeros(0, int), *(read.words for read in reads)])
    sizes = tuple(len(read.words) for read in reads)
    return Runnable(piece, math.ceil(kept + extra), words, sizes, frozenset(assembler.tabled))


def _count_steps(steps: Sequence[Placed], peak: int) -> float:
    """Each counts for its share of the largest state."""
    return sum(
        loop.times * _count_steps(step.body, peak) if (loop := _loop(step)) else step.size / peak
        for step in steps
    )


def _loop(step: Placed) -> OpLoop | None:
    return step.event.loop if isinstance(step.event, Group) else None


def _chunk_length(count: int, ideal: float) -> int:
    """A length near `ideal` that leaves the least over."""
    lengths = range(max(1, math.ceil(ideal * 0.7)), max(1, math.floor(ideal * 1.4)) + 1)
    return min(lengths, key=lambda length: (count % length, abs(length - ideal)), default=1)


class _Requests:
    """The requests of some stages, sorted into recipes and stacks."""

    def __init__(self, is_table: bool = False) -> None:
        self._is_table, self._count = is_table, 0
        self.by_recipe: dict[bool, dict[Stack, list[Request | None]]] = {}

    def add(self, per_sample: bool, stack: Stack, request: Request) -> tuple[Slot, int]:
        """The request's slot, and its index there."""
        stacks = self.by_recipe.setdefault(per_sample, {})
        own = stacks.setdefault(stack, [])
        if self._is_table:  # Each row has an entry in every stack, so that a scan can take them.
            own += [None] * (self._count - len(own))
        own.append(request)
        self._count += 1
        return (list(self.by_recipe).index(per_sample), list(stacks).index(stack)), len(own) - 1

    def in_chunks(self, length: int) -> Iterator[list[dict[Stack, Sequence[Request | None]]]]:
        """For each recipe of a table, its chunks."""
        for stacks in self.by_recipe.values():
            full = {key: own + [None] * (self._count - len(own)) for key, own in stacks.items()}
            starts = range(0, self._count, length)
            yield [{key: own[at : at + length] for key, own in full.items()} for at in starts]


class _Assembler:
    def __init__(self, chain: Chain, conditions: Conditions, starts: Sequence[int]) -> None:
        self._conditions, self._starts = conditions, starts
        self._batch, self._peak = chain.batch, chain.peak
        self._nesting = max((loop.nesting for loop in map(_loop, chain.steps) if loop), default=0)
        # So many checkpoints, each of so many steps, cover the chain.
        self._budget = max(_FEWEST_KEPT, math.sqrt(_count_steps(chain.steps, chain.peak)))
        self.reads: list[Read] = []
        self.tabled: set[int] = set()

    def block(self, steps: Sequence[Placed]) -> Sized:
        """Steps whose matrices are built together, but for those of their tables and loops."""
        requests, parts = _Requests(), []
        is_long = sum(map(_fits_table, steps)) > _MOST_UNROLLED
        for is_uniform, run in itertools.groupby(steps, _fits_table):
            run = list(run)
            if is_uniform and is_long and len(run) >= _SHORTEST_TABLE:
                length = _chunk_length(len(run), math.sqrt(len(run)))
                end = len(run) // length * length
                parts.append(self._table(run[:end], length))
                run = run[end:]
            for step in run:
                parts += self._pieces(step, requests)

        body = self._with_checkpoints(parts)
        written = [self._writer().write([stacks]) for stacks in requests.by_recipe.values()]
        data = [jax.tree.map(lambda array: array[0], data) for _, data in written]
        return body._replace(piece=WithNumbers(body.piece, [recipe for recipe, _ in written], data))

    def _writer(self) -> RecipeWriter:
        return RecipeWriter(self._conditions, self._starts, self._nesting)

    def _with_checkpoints(self, parts: Sequence[Sized]) -> Sized:
        """The last run of stages is needed at once, and a scan has checkpoints of its own."""
        pieces: list[Sized] = []
        run: list[Sized] = []  # the last first

        def close_run() -> None:
            series, kept = Series([part.piece for part in reversed(run)]), sum(p.kept for p in run)
            if pieces and kept > 2:
                pieces.append(Sized(Checkpoint(series), max(part.kept for part in run), kept))
            elif run:
                pieces.append(Sized(series, kept) if pieces else Sized(series, 0, kept))
            run.clear()

        for part in reversed(parts):
            is_scan = isinstance(part.piece, Scan)
            if is_scan or sum(each.kept for each in run) >= self._budget:
                close_run()
            (pieces if is_scan else run).append(part)
        close_run()
        kept, extra = sum(p.kept for p in pieces), max((p.extra for p in pieces), default=0)
        return Sized(Series([part.piece for part in reversed(pieces)]), kept, extra)

    def _pieces(self, step: Placed, requests: _Requests) -> Iterator[Sized]:
        event, share = step.event, step.size / self._peak
        if isinstance(event, Read):
            self.reads.append(event)
            yield Sized(Reading(len(self.reads) - 1, np.array(step.picks, np.int32)), 0)
        elif loop := _loop(step):
            yield from self._loops(self.block(step.body), loop.times, loop.nesting, share)
        else:
            stage = self._stage(step, requests)
            yield Sized(stage, 0 if stage.slot is None else share)

    def _stage(self, step: Placed, requests: _Requests) -> Stage:
        event = step.event
        steps: list[DensityStep] = [self._reorder(*step.reorder)] if step.reorder else []
        if isinstance(event, Narrow):
            return Stage((KeepLetters(step.before, step.letters, tuple(step.picks)),))
        if not isinstance(event, Join | Group):
            return Stage(tuple(steps))

        adds_wire = isinstance(event, Join)
        request = Request(event.ops, step.wires, adds_wire)
        stack = stack_of(request, self._conditions)
        per_sample, rows = is_per_sample(event.ops, self._conditions), 4 ** len(step.wires)
        if not isinstance(stack, int):
            steps.append(WideStep(event.ops[0].action, per_sample))
        elif per_sample:
            steps.append(PerSampleWindow(step.before))
        else:
            steps.append(SharedWindow(WindowStep(step.before, rows, 1 if adds_wire else rows)))
        return Stage(tuple(steps), *requests.add(per_sample, stack, request), adds_wire)

    def _reorder(self, found: Bits, wanted: Bits) -> Reorder:
        keeps_rows = len(found) > ROW_BITS and found[-ROW_BITS:] == wanted[-ROW_BITS:]
        row_bits = ROW_BITS if keeps_rows and self._batch < 1 << ROW_BITS else 0
        source = tuple(range(len(found) - row_bits))
        target = tuple(map(found.index, wanted[: len(source)]))
        there, back = IndexMap.of([], source, target, False), IndexMap.of([], target, source, False)
        return Reorder(GatherStep(there, back, 1 << row_bits))

    def _table(self, steps: Sequence[Placed], length: int) -> Sized:
        """A scan over chunks of `length` rows, each chunk a checkpoint."""
        self.tabled.update(map(id, steps))
        requests, cases, rows = _Requests(is_table=True), [], []
        alike: dict[Hashable, list[Stage]] = {}
        for step in steps:
            stage = self._stage(step, requests)
            key = jax.tree.structure(stage.steps), stage.slot
            alike.setdefault(key, []).append(stage)
            cases.append(list(alike).index(key))
            rows.append(len(alike[key]) - 1)
        stacked = [
            Stage(jax.tree.map(lambda *a: np.stack(a), *(each.steps for each in own)), own[0].slot)
            for own in alike.values()
        ]
        recipes, data = zip(*(self._writer().write(each) for each in requests.in_chunks(length)))

        def chunk(arrays: Any) -> Piece:
            case, row, own_data = arrays
            return Checkpoint(WithNumbers(TableRows(stacked, case, row), recipes, own_data))

        case, row = (np.array(each, np.int32).reshape(-1, length) for each in (cases, rows))
        share = steps[0].size / self._peak
        return Sized(Scan(chunk, (case, row, data)), len(case) * share, length * share)

    def _loops(self, body: Sized, times: int, nesting: int, share: float) -> Iterator[Sized]:
        per_pass = max(body.kept + body.extra, share)
        length = _chunk_length(times, math.sqrt(times * share / per_pass))

        def passes(indices: Any) -> Scan:
            return Scan(lambda index: OnPass(body.piece, nesting, index), indices)

        def chunk(start: Any) -> Piece:
            if length == 1:
                return Checkpoint(OnPass(body.piece, nesting, start))
            return Checkpoint(passes(start + np.arange(length, dtype=np.int32)))

        end = times // length * length
        starts = np.arange(0, end, length, dtype=np.int32)
        yield Sized(Scan(chunk, starts), len(starts) * share, length * per_pass)
        if end < times:
            yield Sized(passes(np.arange(end, times, dtype=np.int32)), (times - end) * per_pass)


def _fits_table(step: Placed) -> bool:
    return isinstance(step.event, Group) and not step.event.loop
