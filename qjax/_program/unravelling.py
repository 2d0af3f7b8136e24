"""Rewriting a noisy program as a pure one, whose further operands are drawn for each trajectory.

A Pauli channel becomes flips, each of which a random bit turns on or off. They are rotations by 0
or π, which fuse and are undone as any gates are. Any other channel becomes a jump. Each channel, on
each pass of its loops, is a *site* with draws of its own.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import NO_BASIS, Rotation
from qjax._circuit.noise import KrausNoise, Noise, PauliNoise, Relaxation
from qjax._program.jumps import KrausJump, RelaxationJumps
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import Item, Op, OpLoop, all_ops, count_ops
from qjax._program.pauli_frame import Flip, Parity, PauliFrame, flips_in
from qjax._program.program import OperandType, Ref

Loops = tuple[OpLoop, ...]  # those around an operation, outermost first

# At an angle of 1 each is its Pauli matrix, up to a phase.
_ROTATIONS = {letter: Rotation(((math.pi / 2, letter),)) for letter in "XZ"}


class Sites(NamedTuple):
    """All the sites of one action."""

    noise: Noise
    operands: tuple[int, ...]  # those that hold their rates
    addresses: np.ndarray  # (rates, sites), in those operands laid end to end


class Unravelling(NamedTuple):
    """A pure program, and how to make the three operands that it has after the noisy one's.

    They are the parities, the rows of the jump layers, and a uniform number for each Kraus jump.
    """

    program: LoweredProgram
    paulis: tuple[Sites, ...]  # Each gives bits of shape (flips, sites), and those are joined.
    relaxations: tuple[Sites, ...]
    parity_terms: np.ndarray  # (terms, 2): a parity, and one of its bits. Parity 0 has none.
    # (layers, wires, 3): a site, counting from 1 through `relaxations`, or 0 for an idle wire;
    # and the parities of the X and the Z that come just before it.
    layers: np.ndarray

    @property
    def drawn(self) -> tuple[OperandType, ...]:
        return self.program.operands[-3:]

    @property
    def has_channels(self) -> bool:
        return bool(self.paulis or self.relaxations or self.drawn[-1].num_items)


def flips_of(noise: PauliNoise) -> list[Flip]:
    """The flips that any word of `noise` may have."""
    return flips_in(noise.bases.replace(NO_BASIS, "Y"))


@kept_with_first_argument
def unravel(noisy: LoweredProgram) -> Unravelling:
    return _Rewriter(noisy).unravelling()


def _count_passes(loops: Loops) -> int:
    return math.prod(loop.times for loop in loops)


def _ref_to_run(operand: int, offset: int, loops: Loops) -> Ref:
    """Reads the next item on each pass of `loops`."""
    strides = (
        (loop.nesting, _count_passes(loops[depth + 1 :])) for depth, loop in enumerate(loops)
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


class _Rewriter:
    def __init__(self, noisy: LoweredProgram) -> None:
        self._noisy = noisy
        self._jumps = RelaxationJumps(NO_BASIS * len(noisy.wires))
        first = len(noisy.operands)
        self._parity_operand, self._layer_operand, self._uniform_operand = range(first, first + 3)
        self._num_parities, self._num_layers, self._num_uniforms = 1, 0, 0
        self._parity_terms = [np.zeros((0, 2), int)]
        self._layers = [np.zeros((0, len(noisy.wires), 3), int)]

        actions = dict.fromkeys(op.action for op in all_ops(noisy.items))
        self._paulis = [action for action in actions if isinstance(action, PauliNoise)]
        self._relaxations = [action for action in actions if isinstance(action, Relaxation)]
        self._channels: dict[Noise, list[tuple[Op, Loops]]] = defaultdict(list)
        self._num_sites = {
            noise: count_ops(noisy.items, lambda op, noise=noise: op.action == noise)
            for noise in (*self._paulis, *self._relaxations)
        }
        # The number of each action's next site: among the bits, or among the relaxations.
        bits = (self._num_sites[noise] * len(flips_of(noise)) for noise in self._paulis)
        sites = (self._num_sites[noise] for noise in self._relaxations)
        self._next_site: dict[Noise, int] = {}
        self._next_site.update(zip(self._paulis, itertools.accumulate(bits, initial=0)))
        self._next_site.update(zip(self._relaxations, itertools.accumulate(sites, initial=1)))

    def unravelling(self) -> Unravelling:
        noisy = self._noisy
        items = tuple(self._items(noisy.items, ()))
        operands = (
            *noisy.operands,
            OperandType((), self._num_parities, False),
            OperandType(self._jumps.item, self._num_layers, False),
            OperandType((), self._num_uniforms, False),
        )
        return Unravelling(
            # With nothing said to be measured, no plan drops a jump that another plan keeps.
            LoweredProgram(items, noisy.wires, operands, noisy.from_zero, measured=None),
            tuple(map(self._sites, self._paulis)),
            tuple(map(self._sites, self._relaxations)),
            np.concatenate(self._parity_terms, dtype=np.int32),
            np.concatenate(self._layers, dtype=np.int32),
        )

    def _items(self, items: Sequence[Item], loops: Loops) -> Iterator[Item]:
        for are_loops, run in itertools.groupby(items, lambda item: isinstance(item, OpLoop)):
            if not are_loops:
                yield from self._straight_line(all_ops(run), loops)
                continue
            for loop in run:
                assert isinstance(loop, OpLoop)
                if body := tuple(self._items(loop.body, (*loops, loop))):
                    yield loop._replace(body=body)

    def _straight_line(self, ops: Iterable[Op], loops: Loops) -> Iterator[Op]:
        frame = PauliFrame()
        for gates, jumps in _in_rounds(ops):
            for op in gates:
                if isinstance(op.action, PauliNoise):
                    self._add_errors(frame, op, op.action, loops)
                else:
                    yield from self._rotations(frame.move_past(op), loops)
                    yield op
            if relaxing := [op for op in jumps if isinstance(op.action, Relaxation)]:
                yield self._layer(relaxing, frame.take(self._noisy.wires), loops)
            for op in jumps:
                if isinstance(op.action, KrausNoise):
                    yield from self._rotations(frame.take(op.wires), loops)
                    yield self._kraus_jump(op, op.action, loops)
        yield from self._rotations(frame.take(self._noisy.wires), loops)

    # Each pass of the enclosing loops takes the next site, parity, layer or uniform number.

    def _first_site(self, op: Op, loops: Loops) -> int:
        assert isinstance(op.action, Noise)
        self._channels[op.action].append((op, loops))
        site = self._next_site[op.action]
        self._next_site[op.action] += _count_passes(loops)
        return site

    def _first_parity(self, bits: Parity, loops: Loops) -> int:
        parity, passes = self._num_parities, np.arange(_count_passes(loops))
        terms = np.array([(parity, bit) for bit in sorted(bits)])
        self._parity_terms.append((terms + passes[:, None, None]).reshape(-1, 2))
        self._num_parities += len(passes)
        return parity

    def _add_errors(self, frame: PauliFrame, op: Op, noise: PauliNoise, loops: Loops) -> None:
        site = self._first_site(op, loops)
        for number, (position, letter) in enumerate(flips_of(noise)):
            bit = site + number * self._num_sites[noise]
            frame.add((op.wires[position], letter), frozenset([bit]))

    def _rotations(self, flips: Mapping[Flip, Parity], loops: Loops) -> Iterator[Op]:
        for (wire, letter), bits in flips.items():
            ref = _ref_to_run(self._parity_operand, self._first_parity(bits, loops), loops)
            yield Op(_ROTATIONS[letter], (wire,), ref)

    def _layer(self, relaxing: list[Op], flips: Mapping[Flip, Parity], loops: Loops) -> Op:
        """A jump of all wires, which makes `flips` first at no cost."""
        wires = self._noisy.wires
        first = np.zeros((len(wires), 3), int)
        for op in relaxing:
            first[wires.index(op.wires[0]), 0] = self._first_site(op, loops)
        for (wire, letter), bits in flips.items():
            first[wires.index(wire), 1 if letter == "X" else 2] = self._first_parity(bits, loops)
        passes = np.arange(_count_passes(loops))
        self._layers.append(np.where(first > 0, first + passes[:, None, None], 0))
        ref = _ref_to_run(self._layer_operand, self._num_layers, loops)
        self._num_layers += len(passes)
        return Op(self._jumps, wires, ref)

    def _kraus_jump(self, op: Op, noise: KrausNoise, loops: Loops) -> Op:
        wires = tuple(dict.fromkeys(op.wires + self._noisy.wires))
        jump = KrausJump(self._jumps.bases, width=len(op.wires), count=noise.count)
        uniform = _ref_to_run(self._uniform_operand, self._num_uniforms, loops)
        self._num_uniforms += _count_passes(loops)
        return Op(jump, wires, op.ref, more_refs=(uniform,))

    def _sites(self, noise: Noise) -> Sites:
        channels = self._channels[noise]
        operands = tuple(sorted({ref.operand for op, _ in channels for ref in op.refs}))
        sizes = (self._noisy.operands[operand].num_items for operand in operands)
        starts = dict(zip(operands, itertools.accumulate(sizes, initial=0)))
        columns = []
        for op, loops in channels:
            rows = [starts[ref.operand] + _items_read(ref, loops) for ref in op.refs]
            columns.append(np.array(rows, np.int32).reshape(len(rows), _count_passes(loops)))
        return Sites(noise, operands, np.concatenate(columns, axis=1))
