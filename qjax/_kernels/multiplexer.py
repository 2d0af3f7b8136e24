"""The multiplexer in one pass forward and one pass backward.

A state is real, of shape `(2**len(roles), *batch)`, and `roles` has a letter for each bit of its
index: "p" picks the real or imaginary plane, "t" is the target, "s" a select wire, "." any other.
A table has shape `(addresses,)` or `(addresses, *batch)`.

A thread holds the four reals of one pair of amplitudes. Kernels cannot gather, so XLA first
spreads each table over the lanes of a tile. A block then takes one row of that, and loops over
tiles that share the row; going backward it sums their gradients in registers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from qjax._kernels import mosaic
from qjax._kernels.rotations import (
    HalfAngles,
    Reals,
    angle_gradients,
    axis_gradients,
    rotate,
    unrotate,
)

# This many blocks fill a card. Past that, a block loops over tiles, so that they share its sines.
_ENOUGH_BLOCKS = 2048
_MAX_LOOP = 64  # the most tiles that one block takes


def _extents(roles: str, samples: int) -> tuple[int, int, int]:
    """The sizes before, between and after the plane and the target."""
    before, between, after = (1 << len(part) for part in roles.replace("p", "t").split("t"))
    return before, between, after * samples


def _tile(roles: str, samples: int) -> tuple[int, ...] | None:
    """A tile is a run of consecutive pairs, so that it reads whole lines of memory."""
    extents = _extents(roles, samples)
    tile = mosaic.minor_tile(extents, mosaic.LANES)
    if tile is None or tile[-1] not in (extents[-1], mosaic.LANES):
        return None
    return tile


def applies(roles: str, samples: int) -> bool:
    return _tile(roles, samples) is not None


class _Digit(NamedTuple):
    """A digit of a tile's number: a wire outside the tile, or the tile's place in the batch."""

    size: int
    varies: bool  # whether the tables' angles depend on it


class _Tiling(NamedTuple):
    """How the pairs of amplitudes are cut into tiles, and the tiles shared out among blocks."""

    roles: str
    samples: int
    tile: tuple[int, ...]
    inner: str  # the roles of the wires inside a tile
    outer: tuple[_Digit, ...]  # the last is that of the batch

    @classmethod
    def of(cls, roles: str, tables: Sequence[Array], state: Array) -> "_Tiling":
        samples = math.prod(state.shape[1:])
        tile = _tile(roles, samples)
        assert tile is not None
        # The lanes take as many samples as they can, and then the least significant wires.
        samples_in_tile = math.gcd(samples, mosaic.LANES)
        wires_in_tile = (mosaic.LANES // samples_in_tile).bit_length() - 1
        others = roles.replace("p", "").replace("t", "")
        cut = len(others) - wires_in_tile
        inner = others[cut:]
        outer = [_Digit(2, varies=role == "s") for role in others[:cut]]
        is_per_sample = any(table.ndim > 1 for table in tables)
        outer.append(_Digit(samples // samples_in_tile, varies="s" in inner or is_per_sample))
        return cls(roles, samples, tile, inner, tuple(outer))

    def radices(self, of_tables: bool) -> list[int]:
        """The sizes of the digits that the tables vary on, or of those that they do not."""
        return [size for size, varies in self.outer if varies == of_tables]

    @property
    def rows(self) -> int:
        """How many tiles differ in their angles."""
        return math.prod(self.radices(of_tables=True))

    @property
    def loop(self) -> int:
        """How many tiles a block takes: a power of two that leaves enough blocks."""
        tiles_per_row = math.prod(self.radices(of_tables=False))
        spare = max(1, self.rows * tiles_per_row // _ENOUGH_BLOCKS)
        spare_power_of_two = 1 << (spare.bit_length() - 1)
        return math.gcd(tiles_per_row, _MAX_LOOP, spare_power_of_two)

    @property
    def blocks(self) -> int:
        return math.prod(size for size, _ in self.outer) // self.loop

    @property
    def shape(self) -> tuple[int, ...]:
        before, between, after = _extents(self.roles, self.samples)
        return before, 2, between, 2, after

    def spread(self, table: Array) -> Array:
        """`table` with a value for each lane: `(rows, *tile)`."""
        repeats, varies = self.outer[-1]
        inner = [2 if role == "s" else 1 for role in self.inner]
        table = table.reshape(len(table) // math.prod(inner), *inner, table[0].size)
        columns = self.samples if varies else self.samples // repeats
        full = jnp.broadcast_to(table, (len(table), *[2] * len(inner), columns))
        return full.reshape(self.rows, *self.tile)

    def indices(self, row: Any, sharer: Any) -> Iterator[tuple[Any, ...]]:
        """The four parts of one of the tiles that use `row` of the tables."""
        row_digits = iter(mosaic.digits(row, self.radices(of_tables=True)))
        sharer_digits = iter(mosaic.digits(sharer, self.radices(of_tables=False)))
        number = 0
        for size, varies in self.outer:
            number = number * size + next(row_digits if varies else sharer_digits)
        starts = mosaic.tile_starts(number, _extents(self.roles, self.samples), self.tile)
        before, between, after = map(mosaic.span, starts, self.tile)
        plane_leads = self.roles.index("p") < self.roles.index("t")
        for target, plane in ((0, 0), (0, 1), (1, 0), (1, 1)):
            first, second = (plane, target) if plane_leads else (target, plane)
            yield before, first, between, second, after


def _one_pass(
    name: str,
    change: Callable[..., Any],
    tiling: _Tiling,
    tables: Sequence[Array],
    states: Sequence[Array],
    num_sums: int = 0,
) -> list[Array]:
    """The changed `states`, then the sums, each `(blocks, *tile)`.

    `change` takes the half angles and a tile's `Reals` from each state. It returns the new `Reals`
    of each, and then a list with a term for each sum.
    """

    def body(block: Any, inputs: Any, outputs: Any) -> None:
        tables, sources = inputs
        group, row = mosaic.digits(block, (tiling.blocks // tiling.rows, tiling.rows))
        halves = [0.5 * mosaic.read(table, (row,)) for table in tables]
        half_angles = [(jnp.cos(half), jnp.sin(half)) for half in halves]

        def visit(iteration: Any, sums: list[Array]) -> list[Array]:
            indices = list(tiling.indices(row, group * tiling.loop + iteration))
            tiles = []
            for source in sources:
                tiles.append([mosaic.read(source, index) for index in indices])
            *changed, terms = change(half_angles, *tiles)
            for output, reals in zip(outputs, changed):
                for index, value in zip(indices, reals):
                    output[index] = value
            return [total + term for total, term in zip(sums, terms)]

        # A product with zero has the layout over the threads that the terms will have.
        zeros = [0 * half for half in halves[:num_sums]]
        sums = mosaic.for_each(tiling.loop, visit, zeros)
        for output, total in zip(outputs[len(sources) :], sums):
            output[block] = total

    inputs = (tables, [state.reshape(tiling.shape) for state in states])
    shapes = [tiling.shape] * len(states) + [(tiling.blocks, *tiling.tile)] * num_sums
    outputs = mosaic.launch(name, body, inputs, shapes, tiling.blocks)
    changed = [output.reshape(state.shape) for output, state in zip(outputs, states)]
    return [*changed, *outputs[len(states) :]]


def forward(axes: str, roles: str, tables: Sequence[Array], state: Array) -> Array:
    """Rotates the target about each of `axes` in turn, by the angles in `tables`."""
    tiling = _Tiling.of(roles, tables, state)

    def change(half_angles: HalfAngles, reals: Reals) -> tuple[Reals, list[Array]]:
        return rotate(axes, half_angles, reals), []

    spread = [tiling.spread(table) for table in tables]
    return _one_pass("multiplexer", change, tiling, spread, [state])[0]


def backward(
    axes: str, roles: str, tables: Sequence[Array], state: Array, cotangent: Array
) -> tuple[Array, Array, list[Array]]:
    """From the output of `forward` and its cotangent: the input, its cotangent, and the tables'."""
    tiling = _Tiling.of(roles, tables, state)
    # The transpose of spreading a table adds up the gradients of the copies of each angle.
    spread, sum_copies = jax.vjp(lambda *tables: list(map(tiling.spread, tables)), *tables)

    def change(half_angles: HalfAngles, state: Reals, cotangent: Reals) -> Any:
        before = unrotate(axes, half_angles, state)
        carried = unrotate(axes, half_angles, cotangent)
        gradients = angle_gradients(axes, half_angles, axis_gradients(state, cotangent))
        return before, carried, gradients

    before, carried, *sums = _one_pass(
        "multiplexer_adjoint", change, tiling, spread, [state, cotangent], len(tables)
    )
    by_row = [total.reshape(-1, tiling.rows, *tiling.tile).sum(axis=0) for total in sums]
    return before, carried, list(sum_copies(by_row))
