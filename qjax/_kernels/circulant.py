"""The circulant layer: FFT, product with the blocks and inverse FFT, through shared memory.

A state is real, of shape `(2, channels, *lattice, *columns)`. Each side of the lattice is split
into digits, which become axes. A stage mixes one axis: a thread holds that axis as a Python list,
and the lanes run over the others. Stages work in place, so frequencies end up with their digits
reversed; the blocks are put in the same order, and the inverse stages undo it.

A register that fits in shared memory takes one pass. A larger one takes three: its high digits,
then its low digits with the product, then its high digits again.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._kernels import mosaic
from qjax._kernels.butterflies import Pair, fourier, plus, times

Shape = tuple[int, ...]

MAX_CHANNELS = 4
_SHARED_BYTES = 64 << 10  # of amplitudes; with padding this stays within an L4's 99 KiB
_GOOD_BYTES = 16 << 10  # a tile of this size leaves room for several blocks on a multiprocessor
_LINE_BYTES = 32  # the least that device memory moves at once
_THREAD_BYTES = 256  # of amplitudes in one thread's registers


class _Mixing(NamedTuple):
    kind: Literal["forward", "product", "inverse"]
    axis: int  # of `(channels, *digits, columns)`


class _Pass(NamedTuple):
    tile: Shape  # what a block holds in shared memory
    stages: tuple[_Mixing, ...]

    def lanes(self, stage: _Mixing) -> Shape | None:
        others = [1 if axis == stage.axis else size for axis, size in enumerate(self.tile)]
        return mosaic.minor_tile(others, mosaic.LANES)


class _Schedule(NamedTuple):
    sides: tuple[Shape, ...]  # the digits of each side
    shape: Shape
    passes: tuple[_Pass, ...]


def _split(side: int, radix: int) -> Shape:
    """`side` as the fewest digits of at most `radix`, as even as they can be."""
    bits = side.bit_length() - 1
    count = math.ceil(bits / math.log2(radix))
    return tuple(1 << (bits + index) // count for index in range(count))


def _pass(shape: Shape, stages: Sequence[_Mixing], real_bytes: int) -> _Pass | None:
    """Holds the axes that `stages` mix, and as much of the last axes as is worth holding."""
    mixed = {stage.axis for stage in stages}
    held = 2 * real_bytes * math.prod(shape[axis] for axis in mixed)
    others = [1 if axis in mixed else size for axis, size in enumerate(shape)]
    wanted = max(_GOOD_BYTES, min(_SHARED_BYTES, held * _LINE_BYTES // real_bytes)) // held
    width = math.gcd(max(1, wanted), math.prod(others))
    while held * width <= _SHARED_BYTES and (rest := mosaic.minor_tile(others, width)):
        tile = tuple(shape[axis] if axis in mixed else size for axis, size in enumerate(rest))
        found = _Pass(tile, tuple(stages))
        if all(map(found.lanes, stages)):
            return found
        width *= 2
    return None


@functools.lru_cache(maxsize=256)
def _schedule(state_shape: Shape, real_bytes: int) -> _Schedule | None:
    _, channels, *lattice, columns = state_shape
    if channels > MAX_CHANNELS or any(size.bit_count() != 1 for size in (channels, *lattice)):
        return None
    radices = [radix for radix in (32, 16, 8, 4, 2) if 2 * real_bytes * radix <= _THREAD_BYTES]
    for is_split, radix in itertools.product((False, True), radices):
        sides = tuple(_split(side, radix) for side in lattice)
        shape = (channels, *itertools.chain(*sides), columns)
        axes = range(1, len(shape) - 1)
        there = [_Mixing("forward", axis) for axis in axes]
        back = [_Mixing("inverse", axis) for axis in axes]
        for cut in sorted(axes, key=lambda cut: abs(2 * cut - len(axes))) if is_split else [0]:
            middle = [*there[cut:], _Mixing("product", 0), *back[cut:][::-1]]
            groups = filter(None, [there[:cut], middle, back[:cut][::-1]])
            passes = [_pass(shape, stages, real_bytes) for stages in groups]
            if all(passes):
                return _Schedule(sides, shape, tuple(filter(None, passes)))
    return None


def count_passes(state_shape: Shape, real_bytes: int) -> int:
    """Over device memory; 0 if there is no kernel for this shape."""
    schedule = _schedule(state_shape, real_bytes) if all(state_shape) else None
    return len(schedule.passes) if schedule else 0


def _twiddles(schedule: _Schedule, stage: _Mixing) -> np.ndarray | None:
    """The phases between one digit's transform and those of the lower digits of its side."""
    tails = [side[index:] for side in schedule.sides for index in range(len(side))]
    digit, *lower = tail = tails[stage.axis - 1]
    if not lower:
        return None
    turns = np.outer(np.arange(digit), np.arange(math.prod(lower))) / math.prod(tail)
    angles = (2 if stage.kind == "inverse" else -2) * np.pi * turns
    after = len(schedule.shape) - stage.axis - len(tail)
    phases = np.stack([np.cos(angles), np.sin(angles)])
    return phases.reshape(2, *[1] * stage.axis, *tail, *[1] * after)


def _reverse_digits(array: Array, first: int, sides: Sequence[Shape]) -> Array:
    """Reverses the order of each side's digits, whose axes start at `first`."""
    order = list(range(array.ndim))
    for side in sides:
        order[first : first + len(side)] = order[first : first + len(side)][::-1]
        first += len(side)
    return array.transpose(order)


def _over_lanes(table: Any, lanes: Shape) -> Array:
    """Kernels cannot broadcast, so a table repeats across the lanes where it does not vary."""
    leading = table.shape[: -len(lanes)]
    return jnp.broadcast_to(table, (*leading, *map(max, table.shape[len(leading) :], lanes)))


class _Cursor(NamedTuple):
    """The lanes that a stage is at, in an array that holds the whole state or just a tile."""

    reference: Any
    starts: Sequence[Any]
    lanes: Shape
    axis: int

    def _index(self, item: int) -> tuple[Any, ...]:
        sizes = self.reference.shape[-len(self.lanes) :]
        return tuple(
            item if axis == self.axis else mosaic.span(0 if size == lanes else start, lanes)
            for axis, (start, lanes, size) in enumerate(zip(self.starts, self.lanes, sizes))
        )

    def read(self, item: int, *leading: int) -> Pair:
        index = self._index(item)
        real, imaginary = (mosaic.read(self.reference, (p, *leading, *index)) for p in (0, 1))
        return real, imaginary

    def write(self, values: Sequence[Pair]) -> None:
        for item, pair in enumerate(values):
            for plane, value in enumerate(pair):
                self.reference[(plane, *self._index(item))] = value


def _mix(stage: _Mixing, values: list[Pair], table: _Cursor) -> list[Pair]:
    if stage.kind == "product":
        items = range(len(values))
        rows = ((times(table.read(i, out), values[i]) for i in items) for out in items)
        return [functools.reduce(plus, row) for row in rows]

    def twiddled(values: list[Pair]) -> list[Pair]:
        if table.reference is None:
            return values
        return [times(value, table.read(k)) if k else value for k, value in enumerate(values)]

    if stage.kind == "forward":
        return twiddled(fourier(values, -1))
    return fourier(twiddled(values), 1)


def _run_pass(
    schedule: _Schedule, each: _Pass, blocks: Array, state: Array, keeps_spectrum: bool
) -> Sequence[Array]:
    all_lanes = [each.lanes(stage) or () for stage in each.stages]
    tables = [blocks if s.kind == "product" else _twiddles(schedule, s) for s in each.stages]
    tables = [
        None if table is None else _over_lanes(table.astype(state.dtype), lanes)
        for table, lanes in zip(tables, all_lanes)
    ]
    keeps_spectrum &= any(stage.kind == "product" for stage in each.stages)

    def body(block: Any, inputs: Any, outputs: Any, shared: Any) -> None:
        source, tables = inputs
        origin = mosaic.tile_starts(block, schedule.shape, each.tile)

        def run_stage(number: int, turn: Any, _: None) -> None:
            stage, lanes = each.stages[number], all_lanes[number]
            extents = [1 if axis == stage.axis else size for axis, size in enumerate(each.tile)]
            local = mosaic.tile_starts(turn, extents, lanes)
            starts = [a + b for a, b in zip(origin, local)]
            on_device = functools.partial(_Cursor, starts=starts, lanes=lanes, axis=stage.axis)
            in_tile = _Cursor(shared, local, lanes, stage.axis)
            reader = on_device(source) if number == 0 else in_tile
            writer = on_device(outputs[0]) if number == len(each.stages) - 1 else in_tile
            values = [reader.read(item) for item in range(each.tile[stage.axis])]
            if stage.kind == "product" and keeps_spectrum:
                on_device(outputs[1]).write(values)
            writer.write(_mix(stage, values, on_device(tables[number])))

        for number, stage in enumerate(each.stages):
            turns = math.prod(each.tile) // (each.tile[stage.axis] * mosaic.LANES)
            mosaic.for_each(turns, functools.partial(run_stage, number))

    # Padding the last digit spreads the lanes of its stage over the banks of shared memory.
    *leading, last, columns = each.tile
    scratch = (2, *leading, last + (last >= 8), columns)
    count = math.prod(schedule.shape) // math.prod(each.tile)
    shapes = [state.shape] * (1 + keeps_spectrum)
    return mosaic.launch("circulant", body, (state, tables), shapes, count, scratch)


def transform(dimensions: int, keeps_spectrum: bool, blocks: Array, state: Array) -> list[Array]:
    """`ifftn(blocks · fftn(state))`, and then `fftn(state)` if it is to be kept.

    `blocks` is complex, of shape `(out, in, *lattice, *columns)`, with ones for the columns if they
    share it. The lattice has so many `dimensions`.
    """
    head = state.shape[: 2 + dimensions]
    schedule = _schedule((*head, state.size // math.prod(head)), state.dtype.itemsize)
    assert schedule is not None
    low_first = [digit for side in schedule.sides for digit in side[::-1]]
    scaled = blocks / math.prod(low_first)
    planes = jnp.stack([scaled.real, scaled.imag])
    planes = planes.reshape(*planes.shape[:3], *low_first, -1)
    planes = _reverse_digits(planes, 3, schedule.sides)

    result, spectra = state.reshape(2, *schedule.shape), []
    for each in schedule.passes:
        result, *kept = _run_pass(schedule, each, planes, result, keeps_spectrum)
        spectra += [_reverse_digits(spectrum, 2, schedule.sides) for spectrum in kept]
    return [array.reshape(state.shape) for array in (result, *spectra)]
