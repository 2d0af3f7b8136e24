"""The circulant layer: FFT, product with the blocks and inverse FFT, through shared memory.

A state is real, of shape `(2, channels, *lattice, *columns)`. Each side of the lattice is split
into digits, which become axes. A mixing combines the amplitudes along one axis, by a small Fourier
transform or by the product with the blocks. A thread holds that axis as a Python list, and the
lanes run over the others. Mixings work in place, so frequencies end up with their digits
reversed; the blocks are put in the same order, and the inverse mixings undo it.

A register that fits in shared memory takes one pass. A larger one takes three: its high digits,
then its low digits with the product, then its high digits again.
"""

import enum
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._kernels import mosaic
from qjax._kernels.butterflies import Pair, fourier, plus, times

Sizes = tuple[int, ...]

MAX_CHANNELS = 4
_SHARED_BYTES = 64 << 10  # of amplitudes; with padding this stays within an L4's 99 KiB
_GOOD_BYTES = 16 << 10  # a tile of this size leaves room for several blocks on a multiprocessor
_LINE_BYTES = 32  # the least that device memory moves at once
_THREAD_BYTES = 256  # of amplitudes in one thread's registers
# Padding the last digit by one spreads the lanes of its mixing over the banks of shared memory.
# A shorter digit is not padded, because the tile would grow by a quarter or more.
_SHORTEST_PADDED_DIGIT = 8


class _MixingKind(enum.Enum):
    FORWARD = enum.auto()  # the Fourier transform of one digit
    PRODUCT = enum.auto()  # the product with the blocks, which mixes the channels
    INVERSE = enum.auto()


class _Mixing(NamedTuple):
    kind: _MixingKind
    axis: int  # of `(channels, *digits, columns)`


class _Pass(NamedTuple):
    """One launch of the kernel, which reads and writes the state once."""

    tile: Sizes  # what a block holds in shared memory
    mixings: tuple[_Mixing, ...]

    def across(self, mixing: _Mixing) -> list[int]:
        """The tile without the axis that is mixed: what the threads share out."""
        return [1 if axis == mixing.axis else size for axis, size in enumerate(self.tile)]

    def lanes(self, mixing: _Mixing) -> Sizes | None:
        """The part of the tile that the threads take at once, or None if none fits."""
        return mosaic.minor_tile(self.across(mixing), mosaic.LANES)


class _Schedule(NamedTuple):
    sides: tuple[Sizes, ...]  # the digits of each side
    shape: Sizes
    passes: tuple[_Pass, ...]


def _split(side: int, radix: int) -> Sizes:
    """`side` as the fewest digits of at most `radix`, as even as they can be."""
    bits = side.bit_length() - 1
    count = math.ceil(bits / math.log2(radix))
    digit_bits = [(bits + index) // count for index in range(count)]
    return tuple(1 << each for each in digit_bits)


def _pass(shape: Sizes, mixings: Sequence[_Mixing], real_bytes: int) -> _Pass | None:
    """Holds the axes that `mixings` mix, and as much of the last axes as is worth holding."""
    mixed = {mixing.axis for mixing in mixings}
    mixed_bytes = 2 * real_bytes * math.prod(shape[axis] for axis in mixed)
    others = [1 if axis in mixed else size for axis, size in enumerate(shape)]
    # A tile should be wide enough to read whole lines of memory, and no smaller than a good one.
    whole_lines_bytes = mixed_bytes * _LINE_BYTES // real_bytes
    wanted_bytes = max(_GOOD_BYTES, min(_SHARED_BYTES, whole_lines_bytes))
    width = math.gcd(max(1, wanted_bytes // mixed_bytes), math.prod(others))
    # It is then widened until every mixing has work for all the threads.
    while mixed_bytes * width <= _SHARED_BYTES:
        rest = mosaic.minor_tile(others, width)
        if rest is None:
            return None
        tile = tuple(shape[axis] if axis in mixed else size for axis, size in enumerate(rest))
        found = _Pass(tile, tuple(mixings))
        if all(map(found.lanes, mixings)):
            return found
        width *= 2
    return None


def _passes(shape: Sizes, cut: int, real_bytes: int) -> tuple[_Pass, ...] | None:
    """The passes if the first `cut` digits get two of their own, or None if one does not fit."""
    digit_axes = range(1, len(shape) - 1)
    forward = [_Mixing(_MixingKind.FORWARD, axis) for axis in digit_axes]
    inverse = [_Mixing(_MixingKind.INVERSE, axis) for axis in digit_axes]
    middle = [*forward[cut:], _Mixing(_MixingKind.PRODUCT, 0), *reversed(inverse[cut:])]
    groups = [middle]
    if cut > 0:
        groups = [forward[:cut], middle, inverse[:cut][::-1]]
    passes = []
    for mixings in groups:
        found = _pass(shape, mixings, real_bytes)
        if found is None:
            return None
        passes.append(found)
    return tuple(passes)


@functools.lru_cache(maxsize=256)
def _schedule(state_shape: Sizes, real_bytes: int) -> _Schedule | None:
    """The fewest passes, with the largest digits that allow them. None if there is no kernel."""
    _, channels, *lattice, columns = state_shape
    if channels > MAX_CHANNELS or any(size.bit_count() != 1 for size in (channels, *lattice)):
        return None
    radices = [radix for radix in (32, 16, 8, 4, 2) if 2 * real_bytes * radix <= _THREAD_BYTES]
    for is_split, radix in itertools.product((False, True), radices):
        sides = tuple(_split(side, radix) for side in lattice)
        shape = (channels, *itertools.chain(*sides), columns)
        num_digits = len(shape) - 2
        cuts = [0]
        if is_split:
            # The most even cut comes first, because it gives the smallest tiles.
            cuts = sorted(range(1, num_digits + 1), key=lambda cut: abs(2 * cut - num_digits))
        for cut in cuts:
            passes = _passes(shape, cut, real_bytes)
            if passes is not None:
                return _Schedule(sides, shape, passes)
    return None


def count_passes(state_shape: Sizes, real_bytes: int) -> int:
    """Over device memory; 0 if there is no kernel for this shape."""
    if 0 in state_shape:
        return 0
    schedule = _schedule(state_shape, real_bytes)
    return 0 if schedule is None else len(schedule.passes)


def _twiddles(schedule: _Schedule, mixing: _Mixing) -> np.ndarray | None:
    """The phases between one digit's transform and those of the lower digits of its side."""
    # A digit's tail is that digit and the lower ones of its side.
    tails = [side[index:] for side in schedule.sides for index in range(len(side))]
    tail = tails[mixing.axis - 1]
    digit, *lower = tail
    if not lower:
        return None
    turns = np.outer(np.arange(digit), np.arange(math.prod(lower))) / math.prod(tail)
    sign = 1 if mixing.kind is _MixingKind.INVERSE else -1
    angles = sign * 2 * np.pi * turns
    after = len(schedule.shape) - mixing.axis - len(tail)
    phases = np.stack([np.cos(angles), np.sin(angles)])
    return phases.reshape(2, *[1] * mixing.axis, *tail, *[1] * after)


def _reverse_digits(array: Array, first: int, sides: Sequence[Sizes]) -> Array:
    """Reverses the order of each side's digits, whose axes start at `first`."""
    order = list(range(array.ndim))
    for side in sides:
        order[first : first + len(side)] = order[first : first + len(side)][::-1]
        first += len(side)
    return array.transpose(order)


def _over_lanes(table: Any, lanes: Sizes) -> Array:
    """Kernels cannot broadcast, so a table repeats across the lanes where it does not vary."""
    leading, own = table.shape[: -len(lanes)], table.shape[-len(lanes) :]
    spread = [max(size, count) for size, count in zip(own, lanes)]
    return jnp.broadcast_to(table, (*leading, *spread))


class _LaneView(NamedTuple):
    """The lanes that a mixing is at, in an array that holds the whole state or just a tile."""

    reference: Any
    starts: Sequence[Any]
    lanes: Sizes
    axis: int

    def _index(self, item: int) -> tuple[Any, ...]:
        sizes = self.reference.shape[-len(self.lanes) :]
        index = []
        for axis, (start, lanes, size) in enumerate(zip(self.starts, self.lanes, sizes)):
            if axis == self.axis:
                index.append(item)
            elif size == lanes:
                # The lanes cover this axis. A table that does not vary along it has no more.
                index.append(mosaic.span(0, lanes))
            else:
                index.append(mosaic.span(start, lanes))
        return tuple(index)

    def read(self, item: int, *leading: int) -> Pair:
        index = self._index(item)
        real = mosaic.read(self.reference, (0, *leading, *index))
        imaginary = mosaic.read(self.reference, (1, *leading, *index))
        return real, imaginary

    def write(self, values: Sequence[Pair]) -> None:
        for item, pair in enumerate(values):
            for plane, value in enumerate(pair):
                self.reference[(plane, *self._index(item))] = value


def _mix(mixing: _Mixing, values: list[Pair], table: _LaneView) -> list[Pair]:
    """One thread's new amplitudes. `table` holds the blocks, or the twiddle factors if any."""
    if mixing.kind is _MixingKind.PRODUCT:
        mixed = []
        for out in range(len(values)):
            terms = (times(table.read(i, out), value) for i, value in enumerate(values))
            mixed.append(functools.reduce(plus, terms))
        return mixed

    def twiddled(values: list[Pair]) -> list[Pair]:
        if table.reference is None:
            return values
        first, *others = values  # The first factor is 1.
        return [first, *(times(value, table.read(k)) for k, value in enumerate(others, 1))]

    if mixing.kind is _MixingKind.FORWARD:
        return twiddled(fourier(values, -1))
    return fourier(twiddled(values), 1)


def _run_pass(
    schedule: _Schedule, this_pass: _Pass, blocks: Array, state: Array, keeps_spectrum: bool
) -> Sequence[Array]:
    """The new state, and then the spectrum if it is to be kept and this pass has the product."""
    tile, mixings = this_pass
    all_lanes, tables = [], []
    for mixing in mixings:
        lanes = this_pass.lanes(mixing)
        assert lanes is not None
        table = blocks if mixing.kind is _MixingKind.PRODUCT else _twiddles(schedule, mixing)
        if table is not None:
            table = _over_lanes(table.astype(state.dtype), lanes)
        all_lanes.append(lanes)
        tables.append(table)
    has_product = any(mixing.kind is _MixingKind.PRODUCT for mixing in mixings)
    writes_spectrum = keeps_spectrum and has_product

    def body(block: Any, inputs: Any, outputs: Any, shared: Any) -> None:
        source, tables = inputs
        origin = mosaic.tile_starts(block, schedule.shape, tile)

        def run_mixing(number: int, iteration: Any, _: None) -> None:
            mixing, lanes = mixings[number], all_lanes[number]
            local = mosaic.tile_starts(iteration, this_pass.across(mixing), lanes)
            starts = [corner + offset for corner, offset in zip(origin, local)]
            on_device = functools.partial(_LaneView, starts=starts, lanes=lanes, axis=mixing.axis)
            in_tile = _LaneView(shared, local, lanes, mixing.axis)
            # Only the first mixing reads device memory, and only the last writes the state there.
            reader = on_device(source) if number == 0 else in_tile
            writer = on_device(outputs[0]) if number == len(mixings) - 1 else in_tile
            values = [reader.read(item) for item in range(tile[mixing.axis])]
            if writes_spectrum and mixing.kind is _MixingKind.PRODUCT:
                on_device(outputs[1]).write(values)
            writer.write(_mix(mixing, values, on_device(tables[number])))

        for number, mixing in enumerate(mixings):
            iterations = math.prod(this_pass.across(mixing)) // mosaic.LANES
            mosaic.for_each(iterations, functools.partial(run_mixing, number))

    *leading, last_digit, columns = tile
    if last_digit >= _SHORTEST_PADDED_DIGIT:
        last_digit += 1
    scratch = (2, *leading, last_digit, columns)
    num_tiles = math.prod(schedule.shape) // math.prod(tile)
    shapes = [state.shape]
    if writes_spectrum:
        shapes.append(state.shape)
    return mosaic.launch("circulant", body, (state, tables), shapes, num_tiles, scratch)


def transform(dimensions: int, keeps_spectrum: bool, blocks: Array, state: Array) -> list[Array]:
    """`ifftn(blocks · fftn(state))`, and then `fftn(state)` if it is to be kept.

    `blocks` is complex, of shape `(out, in, *lattice, *columns)`, with ones for the columns if they
    share it. The lattice has so many `dimensions`.
    """
    head = state.shape[: 2 + dimensions]
    schedule = _schedule((*head, state.size // math.prod(head)), state.dtype.itemsize)
    assert schedule is not None
    low_first = [digit for side in schedule.sides for digit in side[::-1]]
    scaled = blocks / math.prod(low_first)  # The blocks carry the 1 / N of the inverse transform.
    planes = jnp.stack([scaled.real, scaled.imag])
    planes = planes.reshape(*planes.shape[:3], *low_first, -1)
    planes = _reverse_digits(planes, 3, schedule.sides)

    result, spectra = state.reshape(2, *schedule.shape), []
    for this_pass in schedule.passes:
        result, *kept = _run_pass(schedule, this_pass, planes, result, keeps_spectrum)
        spectra += [_reverse_digits(spectrum, 2, schedule.sides) for spectrum in kept]
    return [array.reshape(state.shape) for array in (result, *spectra)]
