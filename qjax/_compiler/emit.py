"""Turning the chosen stretches into the steps and tables that the runtime runs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import Rotation
from qjax._circuit.words import word_masks
from qjax._compiler.bit_tables import (
    RealWord,
    index_map,
    real_word,
    run_length,
    shifts,
    signed_terms,
    xor_tables,
)
from qjax._compiler.cost import Costs
from qjax._compiler.device_actions import DeviceRotation, Exchange, Letters
from qjax._compiler.layout import PLANE, RUN_BITS, Placed
from qjax._compiler.nodes import Facts, pair_form
from qjax._compiler.operations import Op
from qjax._compiler.planner import choose_stretches
from qjax._compiler.program import Program, Ref, RepeatedCalls
from qjax._compiler.registers import multiplexer_step
from qjax._compiler.schedule import flips_of
from qjax._compiler.steps import (
    SHARED_ANGLES,
    AllToAll,
    Block,
    Gather,
    Grow,
    Inputs,
    Lookup,
    Loop,
    Pair,
    Part,
    Pool,
    Register,
    Share,
    Stage,
    Step,
    Turn,
    Window,
)
from qjax._compiler.stretches import Stretch, chunk_limit, kept_states, padded_size
from qjax._compiler.windows import Reads, window_tables


class Compiled(NamedTuple):
    parts: tuple[Part, ...]
    homes: tuple[tuple[Pool, int], ...]  # each operand's pool, and where in it the operand starts
    kept_states: int  # by a gradient, before the steps that it cannot undo


@kept_with_first_argument
def compile_program(program: Program, facts: Facts, costs: Costs) -> Compiled:
    emitter = _Emitter(program, facts, costs)
    stretches = choose_stretches(program, facts, costs)
    return Compiled(tuple(emitter.parts(stretches)), emitter.homes, kept_states(stretches, facts))


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


class _Emitter:
    def __init__(self, program: Program, facts: Facts, costs: Costs) -> None:
        self._facts, self._costs, self._split = facts, costs, program.split
        self._real = np.dtype(f"f{costs.real_bytes}")
        loops = (call for call in program.calls if isinstance(call, RepeatedCalls))
        self._height = max((loop.height for loop in loops), default=0)
        sizes, homes = {SHARED_ANGLES: 1}, []
        for (item, count, is_complex), per_sample in zip(program.operands, facts.per_sample):
            pool = Pool(item, is_complex, per_sample)
            homes.append((pool, sizes.get(pool, 0)))
            sizes[pool] = sizes.get(pool, 0) + count
        self.homes = tuple(homes)

    def parts(self, stretches: Sequence[Stretch]) -> Iterator[Part]:
        for stretch in stretches:
            if stretch.tabled:
                yield self._lookup(stretch)
                continue
            yield self._block(stretch)
            if stretch.body:
                yield from self._loops(stretch)

    def _loops(self, stretch: Stretch) -> Iterator[Loop]:
        loop, body = stretch.steps[0].group, tuple(self.parts(stretch.body))
        is_flat = len(body) == 1 and isinstance(body[0], Block)
        limit = chunk_limit(stretch.body[0], self._costs) if is_flat else 1
        chunk = max(size for size in range(1, limit + 1) if loop.times % size == 0)
        if chunk < min(limit, loop.times) // 8:  # no good divisor: the remainder runs apart
            chunk = limit
        chunks, rest = divmod(loop.times, chunk)
        yield Loop(body, loop.height, 0, chunks, chunk)
        if rest:
            yield Loop(body, loop.height, chunks * chunk, 1, rest)

    def _block(self, stretch: Stretch) -> Block:
        tables, window_reads = None, []
        if stretch.windows:
            tables, window_reads = window_tables(stretch.windows, self._real)
        reads: Reads = {}
        for each in window_reads:
            for pool, refs in each.items():
                reads.setdefault(pool, []).extend(refs)
        stages, shares, windows = [], [], iter(range(len(window_reads)))
        for placed in stretch.steps:
            stage, own = self._stage(placed, padded=False)
            spans = []
            for pool, refs in own.items():
                start = len(reads.setdefault(pool, []))
                reads[pool] += refs
                spans.append((pool, start, start + len(refs)))
            stages.append(stage)
            shares.append(Share(next(windows) if placed.span else None, tuple(spans)))
        addresses = {pool: self._addresses(refs, len(refs)) for pool, refs in reads.items()}
        return Block(Inputs(addresses, tables, tuple(shares)), tuple(stages))

    def _lookup(self, stretch: Stretch) -> Lookup:
        count = len(stretch.steps)
        chunks = math.ceil(count / chunk_limit(stretch, self._costs))
        chunk = math.ceil(count / chunks)
        idle = chunks * chunk - count

        cases: dict[Any, list[Stage]] = {}
        keys, rows, own_reads = [], [], []
        for placed in stretch.steps:
            stage, own = self._stage(placed, padded=True)
            leaves, structure = jax.tree.flatten(stage.steps)
            keys.append((structure, *(leaf.shape for leaf in leaves)))
            rows.append(len(cases.setdefault(keys[-1], [])))
            cases[keys[-1]].append(stage)
            own_reads.append(own)
        numbers = {key: number for number, key in enumerate(cases)}
        case = np.array([numbers[key] for key in keys] + [len(cases)] * idle, np.int32)
        stacked = tuple(
            Stage(
                _stack([s.steps for s in stages]), frozenset().union(*(s.sources for s in stages))
            )
            for stages in cases.values()
        )

        tables, window_reads = None, [{}] * (count + idle)
        if stretch.windows:
            steps = [step if step.span else None for step in stretch.steps] + [None] * idle
            tables, window_reads = window_tables(steps, self._real)
            tables = jax.tree.map(lambda table: table[:, None], tables)
        own_reads += [{}] * idle
        reads, spans = {}, []
        for pool in sorted({pool for each in (*window_reads, *own_reads) for pool in each}):
            start = len(window_reads[0].get(pool, []))
            stop = start + max(len(own.get(pool, [])) for own in own_reads)
            joined = (a.get(pool, []) + b.get(pool, []) for a, b in zip(window_reads, own_reads))
            reads[pool] = np.stack([self._addresses(refs, stop) for refs in joined])
            spans += [(pool, start, stop)] * (stop > start)
        inputs = Inputs(reads, tables, (Share(0 if tables else None, tuple(spans)),))
        passes = (inputs, case, np.array(rows + [0] * idle, np.int32))
        chunked = jax.tree.map(lambda a: a.reshape(chunks, chunk, *a.shape[1:]), passes)
        return Lookup(*chunked, stacked)  # type: ignore

    def _addresses(self, refs: Sequence[Ref | None], size: int) -> np.ndarray:
        addresses = np.zeros((size, 1 + self._height), np.int32)
        for index, ref in enumerate(refs):
            if ref is not None:
                addresses[index, 0] = self.homes[ref.operand][1] + ref.offset
                for height, stride in ref.strides:
                    addresses[index, height] = stride
        return addresses

    def _stage(self, placed: Placed, padded: bool) -> tuple[Stage, Reads]:
        """A group's steps, and what they read besides a window's matrix."""
        group, reads = placed.group, {}
        steps: list[Step] = []
        if group.fresh and group.kind != "window":
            steps.append(Grow(2 << placed.source.index(PLANE), 1 << len(group.fresh)))
        if placed.moves:
            steps.append(_gather(placed, padded))
        if group.kind == "window":
            columns = 1 << len(placed.span)
            steps.append(Window(1 << placed.span.start, columns << len(group.fresh), columns))
        elif group.kind in ("diagonal", "rotation"):
            turn, reads = self._turn(placed, padded)
            steps.append(turn)
        elif group.kind == "pair":
            pair, reads = self._pair(placed)
            steps.append(pair)
        elif group.ops and isinstance(group.ops[0].action, Exchange):
            steps.append(AllToAll(group.ops[0].action))
        elif group.kind == "multiplexer":
            steps.append(multiplexer_step(group.ops, placed.order, [*map(self._pool, group.ops)]))
            for op in group.ops:
                reads.setdefault(self._pool(op), []).append(op.ref)
        elif group.kind == "register":
            ((action, _, ref, _),) = group.ops
            assert not isinstance(action, Rotation | Exchange)
            pool = self.homes[ref.operand][0] if ref else None
            steps.append(Register(action, pool, self._facts.is_unitary(action)))
            reads = {pool: [ref]} if pool else {}
        return Stage(tuple(steps), frozenset(op.ref.operand for op in group.ops if op.ref)), reads

    def _turn(self, placed: Placed, padded: bool) -> tuple[Turn, Reads]:
        shift, split = shifts(placed.order), self._split
        found: dict[Pool, list[tuple[Ref | None, float, RealWord, Letters]]] = {}
        for op in placed.group.ops:
            action = op.action
            assert isinstance(action, Rotation)
            outers = action.outer if isinstance(action, DeviceRotation) else itertools.repeat(())
            for (speed, word), outer in zip(action.terms, outers):
                real = real_word(zip(op.wires, word), shift, times_i=True)
                found.setdefault(self._pool(op), []).append((op.ref, speed, real, outer))
        terms, reads, outer_masks = {}, {}, {}
        for pool, entries in found.items():
            size = padded_size(len(entries)) if padded else len(entries)
            refs, speeds, words, outers = zip(*entries)
            terms[pool] = signed_terms(zip(speeds, words), size, self._real)
            reads[pool] = [*refs] + [None] * (size - len(entries))
            if any(outers):
                on_device = ((1.0, RealWord(1, word_masks(each, split.shifts))) for each in outers)
                outer_masks[pool] = signed_terms(on_device, size, self._real).masks
        flip = next(iter(found.values()))[0][2].masks.flip
        run = run_length(1 << len(shift), self._costs.batch)
        run = 1 if flip % run else run
        return Turn(terms, np.uint32(flip // run), outer_masks, run, split), reads

    def _pool(self, op: Op) -> Pool:
        return self.homes[op.ref.operand][0] if op.ref else SHARED_ANGLES

    def _pair(self, placed: Placed) -> tuple[Pair, Reads]:
        (op,) = placed.group.ops
        in_rows = placed.order[-1] == PLANE
        shift, coupling = shifts(placed.order[: -1 if in_rows else None]), pair_form(op.action)
        planes = () if in_rows else xor_tables([1 << shift.pop(PLANE)])
        assert coupling is not None
        states = [
            sum(int(bit) << shift[wire] for wire, bit in zip(op.wires, bits))
            for bits in (coupling.first, coupling.second)
        ]
        others = xor_tables([1 << bit for wire, bit in shift.items() if wire not in op.wires])
        real, imaginary = coupling.entry.real, coupling.entry.imag
        speeds = [[-real, real]] * 2 if real else [[-imaginary] * 2, [imaginary] * 2]
        parts = (np.array(states, np.uint32), *others, *planes)
        pair = Pair(parts, np.array(speeds, self._real), 1 + in_rows, bool(real), self._pool(op))
        return pair, {pair.pool: [op.ref]}


def _gather(placed: Placed, padded: bool) -> Gather:
    ops = placed.group.ops if placed.group.kind == "permutation" else ()
    flips = [
        (values, tuple(op.wires[position] for position in positions))
        for op in ops
        for values, positions in flips_of(op.action)
    ]
    # Each length of run is one more kernel, and in a table one more case.
    kept = min(placed.unmoved, 6) if not padded else RUN_BITS * (placed.unmoved >= RUN_BITS)
    kept *= kept > 1 and not placed.uniform
    source, order = (wires[: len(wires) - kept] for wires in (placed.source, placed.order))
    there = index_map(flips[::-1], source, order, padded)
    return Gather(there, index_map(flips, order, source, padded), 1 << kept)
