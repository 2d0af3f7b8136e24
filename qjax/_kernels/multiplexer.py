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

_MAX_LOOP = 64
_ENOUGH_BLOCKS = 2048  # to fill a card; past that, blocks loop


def _extents(roles: str, samples: int) -> tuple[int, int, int]:
    """The sizes before, between and after the plane and the target."""
    before, between, after = (1 << len(part) for part in roles.replace("p", "t").split("t"))
    return before, between, after * samples


def _tile(roles: str, samples: int) -> tuple[int, ...] | None:
    """A tile is a run of consecutive pairs, so that it reads whole lines of memory."""
    extents = _extents(roles, samples)
    tile = mosaic.minor_tile(extents, mosaic.LANES)
    return tile if tile and tile[-1] in (extents[-1], mosaic.LANES) else None


def applies(roles: str, samples: int) -> bool:
    return _tile(roles, samples) is not None


class _Tiling(NamedTuple):
    roles: str
    samples: int
    tile: tuple[int, ...]
    inner: str  # the roles of the wires inside a tile
    outer: tuple[tuple[int, bool], ...]  # digits of a tile's number: size, and if tables vary on it

    @classmethod
    def of(cls, roles: str, tables: Sequence[Array], state: Array) -> "_Tiling":
        samples = math.prod(state.shape[1:])
        tile = _tile(roles, samples)
        assert tile is not None
        lanes = math.gcd(samples, mosaic.LANES)
        free = roles.replace("p", "").replace("t", "")
        cut = len(free) + 1 - (mosaic.LANES // lanes).bit_length()
        varies = "s" in free[cut:] or any(table.ndim > 1 for table in tables)
        outer = (*((2, role == "s") for role in free[:cut]), (samples // lanes, varies))
        return cls(roles, samples, tile, free[cut:], outer)

    def radices(self, of_tables: bool) -> list[int]:
        return [size for size, varies in self.outer if varies == of_tables]

    @property
    def rows(self) -> int:
        return math.prod(self.radices(True))

    @property
    def loop(self) -> int:
        sharing = math.prod(self.radices(False))
        spare = max(1, self.rows * sharing // _ENOUGH_BLOCKS)
        return math.gcd(sharing, _MAX_LOOP, 1 << (spare.bit_length() - 1))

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
        digits = {
            varies: iter(mosaic.digits(number, self.radices(varies)))
            for varies, number in ((True, row), (False, sharer))
        }
        number = 0
        for size, varies in self.outer:
            number = number * size + next(digits[varies])
        starts = mosaic.tile_starts(number, self.shape[::2], self.tile)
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

    `change(half_angles, *all_reals)` gives the new all_reals, and a list of terms for the sums.
    """

    def body(block: Any, inputs: Any, outputs: Any) -> None:
        tables, sources = inputs
        group, row = mosaic.digits(block, (tiling.blocks // tiling.rows, tiling.rows))
        halves = [0.5 * mosaic.read(table, (row,)) for table in tables]
        half_angles = [(jnp.cos(half), jnp.sin(half)) for half in halves]

        def visit(turn: Any, sums: list[Array]) -> list[Array]:
            indices = list(tiling.indices(row, group * tiling.loop + turn))
            all_reals = ([mosaic.read(source, index) for index in indices] for source in sources)
            *changed, terms = change(half_angles, *all_reals)
            for output, reals in zip(outputs, changed):
                for index, value in zip(indices, reals):
                    output[index] = value
            return [total + term for total, term in zip(sums, terms)]

        sums = mosaic.for_each(tiling.loop, visit, [0 * half for half in halves[:num_sums]])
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
    spread, gather_up = jax.vjp(lambda *tables: list(map(tiling.spread, tables)), *tables)

    def change(half_angles: HalfAngles, *all_reals: Reals) -> Any:
        undone = (unrotate(axes, half_angles, reals) for reals in all_reals)
        return *undone, angle_gradients(axes, half_angles, axis_gradients(*all_reals))

    before, carried, *sums = _one_pass(
        "multiplexer_adjoint", change, tiling, spread, [state, cotangent], len(tables)
    )
    by_row = [total.reshape(-1, tiling.rows, *tiling.tile).sum(axis=0) for total in sums]
    return before, carried, list(gather_up(by_row))
