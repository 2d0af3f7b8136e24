"""A program's steps as tables of one shape, so that one scan runs any circuit.

An excitation turns pairs of amplitudes, and those pairs are a product of its links on the two
factors. They are cut into *tiles*. Each line of a tile is one link of one factor, with a *strip* of
the other's links. Excitations with the same move share their tiles, and many share strips.

Phases that can run together make one pass. A *round* is such a pass, and then some tiles.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from qjax._backends.sector.basis import Factor, Links, Sector
from qjax._backends.sector.cost import Rates
from qjax._backends.sector.frame import Move, bits_of
from qjax._backends.sector.recognise import Step

_MOST_CANDIDATES = 12


class Level(NamedTuple):
    """Phases, and the excitations that follow them. Both are numbers of steps."""

    phases: list[int]
    excitations: list[int]


def in_levels(steps: Sequence[Step]) -> list[Level]:
    """The excitations keep their order, and each phase runs as early as it can."""
    levels = [Level([], [])]
    last_flip: dict[int, int] = {}  # of each bit, by its level
    last_phase: dict[int, int] = {}
    current = 0
    for number, step in enumerate(steps):
        if step.move.flip:
            bits = list(bits_of(step.move.flip))
            current = max(current, *(last_phase.get(bit, 0) for bit in bits))
            levels[current].excitations.append(number)
            last_flip.update(dict.fromkeys(bits, current))
            continue
        bits = list(bits_of(step.move.support))
        level = 1 + max((last_flip.get(bit, -1) for bit in bits), default=-1)
        if level == len(levels):
            levels.append(Level([], []))
        levels[level].phases.append(number)
        last_phase.update({bit: max(level, last_phase.get(bit, 0)) for bit in bits})
    return levels


class Layout(NamedTuple):
    """The shapes of the tables, which are chosen before any is built."""

    lines: int  # of a tile
    width: int  # of a strip
    phases: int  # of a round
    tiles: int  # of a round
    rounds: int


def _count_lines(counts: tuple[int, int], width: int) -> tuple[int, bool]:
    """The fewest lines that hold an excitation, and whether its strips are then of columns."""
    rows, columns = counts
    by_columns, by_rows = rows * math.ceil(columns / width), columns * math.ceil(rows / width)
    return min(by_columns, by_rows), by_columns <= by_rows


def _count_links(sector: Sector, move: Move) -> tuple[int, int]:
    return sector.rows.count(move), sector.columns.count(move)


def _candidates(sizes: Iterable[int], most: int) -> list[int]:
    """The commonest sizes, cut in a few ways into equal pieces of at most `most`."""
    found = {1}
    for size, _ in Counter(filter(None, sizes)).most_common(_MOST_CANDIDATES):
        fewest = math.ceil(size / most)
        found.update(math.ceil(size / (fewest * pieces)) for pieces in (1, 2, 3, 4, 7))
    return sorted(found)


def choose_layout(
    sector: Sector, steps: Sequence[Step], levels: Sequence[Level], rates: Rates
) -> Layout:
    links = {step.move: _count_links(sector, step.move) for step in steps if step.move.flip}
    uses = Counter(links[step.move] for step in steps if step.move.flip)

    def count_tiles(counts: tuple[int, int], lines: int, width: int) -> int:
        return math.ceil(_count_lines(counts, width)[0] / lines)

    def tiles_time(shape: tuple[int, int]) -> float:
        tiles = sum(times * count_tiles(counts, *shape) for counts, times in uses.items())
        return tiles * rates.tile_time(*shape)

    shapes = []
    for width in _candidates((n for counts in uses.elements() for n in counts), rates.most_pairs):
        needed = [_count_lines(counts, width)[0] for counts in uses]
        shapes += [(lines, width) for lines in _candidates(needed, rates.most_pairs // width)]
    lines, width = min(shapes, key=tiles_time)

    tiles_of = {move: count_tiles(counts, lines, width) for move, counts in links.items()}
    sizes = Counter(
        (len(level.phases), sum(tiles_of[steps[number].move] for number in level.excitations))
        for level in levels
    )
    most_phases, most_tiles = map(max, zip(*sizes))
    if not most_phases:
        return Layout(lines, width, 0, max(1, most_tiles), rounds=1)

    def with_rounds(phases: int, tiles: int) -> Layout:
        rounds = sum(times * _count_rounds(*size, phases, tiles) for size, times in sizes.items())
        return Layout(lines, width, phases, tiles, rounds)

    layouts = [
        with_rounds(phases, tiles)
        for phases in _candidates((size[0] for size in sizes.elements()), most_phases)
        for tiles in _candidates((size[1] for size in sizes.elements()), max(1, most_tiles))
    ]
    return min(layouts, key=lambda layout: layout_time(sector, layout, rates))


def _count_rounds(own_phases: int, own_tiles: int, phases: int, tiles: int) -> int:
    """The last round of a level's phases is also the first of its tiles."""
    return max(1, math.ceil(own_phases / phases)) + max(1, math.ceil(own_tiles / tiles)) - 1


def layout_time(sector: Sector, layout: Layout, rates: Rates) -> float:
    phases = rates.phases_time(sector.size, layout.phases) if layout.phases else 0.0
    return layout.rounds * (phases + layout.tiles * rates.tile_time(layout.lines, layout.width))


class Tables(NamedTuple):
    """Entry 0 of each table does nothing, and so does step -1. They pad the others."""

    strips: np.ndarray  # (strips, 3, width): offsets of the pairs' two ends, and signs
    lines: np.ndarray  # (tiles, 4, lines): the same, and the number of a strip
    row_diagonals: np.ndarray  # (diagonals, rows)
    column_diagonals: np.ndarray
    # The rest have a row for each round.
    tiles: np.ndarray
    tile_steps: np.ndarray
    diagonals: np.ndarray
    phase_steps: np.ndarray


def diagonal_tables(sector: Sector, moves: Sequence[Move]) -> tuple[np.ndarray, np.ndarray]:
    """Each move's diagonal is the outer product of its row in these two."""
    rows, columns = (
        np.array([factor.diagonal(move) for move in moves], np.int8).reshape(-1, factor.size)
        for factor in (sector.rows, sector.columns)
    )
    return rows, columns


class _TileCutter:
    def __init__(self, sector: Sector, layout: Layout) -> None:
        self._sector, self._layout = sector, layout
        self.strips = [self._padded(np.zeros((3, 0), np.int32), layout.width, at_least=1)]
        self.lines = [self._padded(np.zeros((4, 0), np.int32), layout.lines, at_least=1)]
        self._num_strips = self._num_tiles = 1
        self._strips_of: dict[tuple[Factor, Move], np.ndarray] = {}
        self._tiles_of: dict[Move, range] = {}

    def _padded(self, entries: np.ndarray, length: int, at_least: int = 0) -> np.ndarray:
        """Pieces of `length` entries. Padding points past the state's end, and has the sign 0."""
        pieces = max(at_least, math.ceil(entries.shape[1] / length))
        padded = np.zeros((len(entries), pieces * length), np.int32)
        padded[:2] = self._sector.size
        padded[:, : entries.shape[1]] = entries
        return padded.reshape(len(entries), pieces, length).swapaxes(0, 1)

    def _offsets(self, factor: Factor, links: Links) -> np.ndarray:
        stride = self._sector.columns.size if factor is self._sector.rows else 1
        return np.stack([stride * links.rows, stride * links.columns, links.signs])

    def _strips(self, factor: Factor, move: Move) -> np.ndarray:
        key = factor, move.within(factor.mask)
        if key not in self._strips_of:
            strips = self._padded(self._offsets(factor, factor.links(move)), self._layout.width)
            self.strips.append(strips)
            self._strips_of[key] = self._num_strips + np.arange(len(strips))
            self._num_strips += len(strips)
        return self._strips_of[key]

    def tiles(self, move: Move) -> range:
        if move not in self._tiles_of:
            outer, inner = self._sector.rows, self._sector.columns
            if not _count_lines(_count_links(self._sector, move), self._layout.width)[1]:
                outer, inner = inner, outer
            offsets, strips = self._offsets(outer, outer.links(move)), self._strips(inner, move)
            lines = [*np.repeat(offsets, len(strips), axis=1), np.tile(strips, offsets.shape[1])]
            tiles = self._padded(np.stack(lines), self._layout.lines)
            self.lines.append(tiles)
            self._tiles_of[move] = range(self._num_tiles, self._num_tiles + len(tiles))
            self._num_tiles += len(tiles)
        return self._tiles_of[move]


def build_tables(
    sector: Sector, steps: Sequence[Step], levels: Sequence[Level], layout: Layout
) -> Tables:
    cutter = _TileCutter(sector, layout)
    diagonals = {Move(): 0}
    padding = (0, -1)
    all_phases: list[tuple[int, int]] = []
    all_tiles: list[tuple[int, int]] = []
    rounds = 0
    for level in levels:
        all_phases += [
            (diagonals.setdefault(steps[n].move, len(diagonals)), n) for n in level.phases
        ]
        if level.phases:
            # The level's tiles wait for the round that holds the last of its phases.
            rounds = math.ceil(len(all_phases) / layout.phases) - 1
            all_tiles += [padding] * (rounds * layout.tiles - len(all_tiles))
        all_tiles += [(tile, n) for n in level.excitations for tile in cutter.tiles(steps[n].move)]
        rounds = max(rounds + 1, math.ceil(len(all_tiles) / layout.tiles))
        all_phases += [padding] * (rounds * layout.phases - len(all_phases))
        all_tiles += [padding] * (rounds * layout.tiles - len(all_tiles))

    def by_round(entries: list[tuple[int, int]], length: int) -> np.ndarray:
        return np.array(entries, np.int32).T.reshape(2, rounds, length)

    return Tables(
        np.concatenate(cutter.strips),
        np.concatenate(cutter.lines),
        *diagonal_tables(sector, list(diagonals)),
        *by_round(all_tiles, layout.tiles),
        *by_round(all_phases, layout.phases),
    )
