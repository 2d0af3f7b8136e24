"""Rewriting a noisy program as a pure one, whose further operands are drawn for each trajectory.

A Pauli channel becomes rotations by 0 or π, which fuse and are undone as any gates are. Any other
channel becomes a jump. Each channel, on each pass of its loops, is a *site* with draws of its own.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import NO_BASIS, Rotation
from qjax._circuit.noise import KrausNoise, Noise, PauliNoise, Relaxation
from qjax._program.jumps import KrausJump, RelaxationJumps
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import Item, Op, OpLoop, all_ops
from qjax._program.program import OperandType, Ref

Loops = tuple[OpLoop, ...]  # those around an operation, outermost first

# At an angle of 1 each is its Pauli matrix, up to a phase.
_FLIPS = {letter: Rotation(((math.pi / 2, letter),)) for letter in "XYZ"}


class Sites(NamedTuple):
    """All the sites of one action."""

    noise: Noise
    operands: tuple[int, ...]  # those that hold their rates
    addresses: np.ndarray  # (rates, sites), in those operands laid end to end


class Unravelling(NamedTuple):
    """A pure program, and how to make the operands that it has after those of the noisy one.

    They are the jump layers, the uniform numbers of the Kraus jumps, and the angles of each of
    `paulis`, in that order.
    """

    program: LoweredProgram
    paulis: tuple[Sites, ...]
    relaxations: tuple[Sites, ...]
    layers: np.ndarray  # (layers, wires): a site, counting through `relaxations`; -1 if idle
    kraus_jumps: int


def flips_of(noise: PauliNoise) -> list[tuple[int, str]]:
    """Pairs of a position and a letter, whose products make every word of `noise`."""
    letters = (basis.replace(NO_BASIS, "XZ").replace("I", "") for basis in noise.bases)
    return [(position, letter) for position, own in enumerate(letters) for letter in own]


@kept_with_first_argument
def unravel(noisy: LoweredProgram) -> Unravelling:
    rewriter = _Rewriter(noisy)
    items = tuple(rewriter.items(noisy.items, ()))
    paulis, relaxations = rewriter.sites(PauliNoise), rewriter.sites(Relaxation)
    layers = rewriter.layer_sites(relaxations)
    drawn = [
        OperandType(rewriter.jumps.item, len(layers), False),
        OperandType((), rewriter.kraus_jumps, False),
        *(
            OperandType((), rewriter.found[noise].count * len(flips_of(noise)), False)
            for noise in rewriter.pauli_operands
        ),
    ]
    # With nothing said to be measured, no plan drops a jump that another plan keeps.
    program = LoweredProgram(items, noisy.wires, (*noisy.operands, *drawn), noisy.from_zero, None)
    return Unravelling(program, paulis, relaxations, layers, rewriter.kraus_jumps)


def _count_passes(loops: Loops) -> int:
    return math.prod(loop.times for loop in loops)


def _ref_to_run(operand: int, offset: int, loops: Loops, step: int = 1) -> Ref:
    """Reads an item for each pass of `loops`, each `step` after the last."""
    strides = (
        (loop.nesting, step * _count_passes(loops[depth + 1 :])) for depth, loop in enumerate(loops)
    )
    return Ref(operand, offset, tuple(strides))


def _items_read(ref: Ref, loops: Loops) -> np.ndarray:
    """The item that `ref` reads on each pass of `loops`."""
    items, strides = np.array([ref.offset]), dict(ref.strides)
    for loop in loops:
        items = np.add.outer(items, strides.get(loop.nesting, 0) * np.arange(loop.times)).ravel()
    return items


def _in_rounds(ops: Iterable[Op]) -> list[tuple[list[Op], list[Op]]]:
    """As few rounds as can be, each of some gates and then of jumps on distinct wires."""
    rounds: list[tuple[list[Op], list[Op]]] = []
    earliest: dict[int, int] = defaultdict(int)
    for op in ops:
        number = max(earliest[wire] for wire in op.wires)
        if number == len(rounds):
            rounds.append(([], []))
        gates, jumps = rounds[number]
        is_jump = isinstance(op.action, Relaxation | KrausNoise)
        (jumps if is_jump else gates).append(op)
        earliest.update(dict.fromkeys(op.wires, number + is_jump))
    return rounds


@dataclass
class _Found:
    """The channels of one action, each with its loops, and how many sites they make."""

    channels: list[tuple[Op, Loops]] = field(default_factory=list)
    count: int = 0

    def add(self, op: Op, loops: Loops) -> int:
        """Gives the number of the channel's first site."""
        self.channels.append((op, loops))
        first, self.count = self.count, self.count + _count_passes(loops)
        return first


class _Layer(NamedTuple):
    passes: int
    first_sites: dict[int, tuple[Noise, int]]  # by wire


class _Rewriter:
    def __init__(self, noisy: LoweredProgram) -> None:
        self._noisy = noisy
        self._layers: list[_Layer] = []
        self._layers_run = 0
        self._layer_operand, self._kraus_operand = len(noisy.operands), len(noisy.operands) + 1

        actions = dict.fromkeys(op.action for op in all_ops(noisy.items) if not op.is_unitary)
        paulis = (action for action in actions if isinstance(action, PauliNoise))
        self.pauli_operands = dict(zip(paulis, itertools.count(self._kraus_operand + 1)))
        self.found = {action: _Found() for action in actions if isinstance(action, Noise)}
        self.jumps = RelaxationJumps(NO_BASIS * len(noisy.wires))
        self.kraus_jumps = 0

    def items(self, items: Sequence[Item], loops: Loops) -> Iterator[Item]:
        for are_loops, run in itertools.groupby(items, lambda item: isinstance(item, OpLoop)):
            if not are_loops:
                for gates, jumps in _in_rounds(all_ops(run)):
                    yield from self._round(gates, jumps, loops)
                continue
            for loop in run:
                assert isinstance(loop, OpLoop)
                if body := tuple(self.items(loop.body, (*loops, loop))):
                    yield loop._replace(body=body)

    def _round(self, gates: list[Op], jumps: list[Op], loops: Loops) -> Iterator[Op]:
        for op in gates:
            if isinstance(op.action, PauliNoise):
                yield from self._pauli_flips(op, op.action, loops)
            else:
                yield op

        first_sites: dict[int, tuple[Noise, int]] = {}
        for op in jumps:
            if isinstance(op.action, KrausNoise):
                yield self._kraus_jump(op, op.action, loops)
            elif isinstance(op.action, Relaxation):
                first_sites[op.wires[0]] = op.action, self.found[op.action].add(op, loops)
        if first_sites:
            ref = _ref_to_run(self._layer_operand, self._layers_run, loops)
            self._layers.append(_Layer(_count_passes(loops), first_sites))
            self._layers_run += _count_passes(loops)
            yield Op(self.jumps, self._noisy.wires, ref)

    def _pauli_flips(self, op: Op, noise: PauliNoise, loops: Loops) -> Iterator[Op]:
        flips, first_site = flips_of(noise), self.found[noise].add(op, loops)
        ref = _ref_to_run(self.pauli_operands[noise], first_site * len(flips), loops, len(flips))
        for number, (position, letter) in enumerate(flips):
            yield Op(_FLIPS[letter], (op.wires[position],), ref.shifted(number))

    def _kraus_jump(self, op: Op, noise: KrausNoise, loops: Loops) -> Op:
        wires = tuple(dict.fromkeys(op.wires + self._noisy.wires))
        jump = KrausJump(self.jumps.bases, width=len(op.wires), count=noise.count)
        uniform = _ref_to_run(self._kraus_operand, self.kraus_jumps, loops)
        self.kraus_jumps += _count_passes(loops)
        return Op(jump, wires, op.ref, more_refs=(uniform,))

    def sites(self, kind: type[Noise]) -> tuple[Sites, ...]:
        return tuple(self._sites_of(noise) for noise in self.found if isinstance(noise, kind))

    def _sites_of(self, noise: Noise) -> Sites:
        channels = self.found[noise].channels
        operands = tuple(sorted({ref.operand for op, _ in channels for ref in op.refs}))
        sizes = (self._noisy.operands[operand].num_items for operand in operands)
        starts = dict(zip(operands, itertools.accumulate(sizes, initial=0)))
        columns = []
        for op, loops in channels:
            rows = [starts[ref.operand] + _items_read(ref, loops) for ref in op.refs]
            columns.append(np.array(rows, np.int32).reshape(len(rows), _count_passes(loops)))
        return Sites(noise, operands, np.concatenate(columns, axis=1))

    def layer_sites(self, relaxations: Sequence[Sites]) -> np.ndarray:
        noises = [sites.noise for sites in relaxations]
        counts = (self.found[noise].count for noise in noises)
        starts = dict(zip(noises, itertools.accumulate(counts, initial=0)))
        wires = self._noisy.wires
        table, row = np.full((self._layers_run, len(wires)), -1, np.int32), 0
        for passes, first_sites in self._layers:
            for wire, (noise, first) in first_sites.items():
                sites = starts[noise] + first + np.arange(passes)
                table[row : row + passes, wires.index(wire)] = sites
            row += passes
        return table
