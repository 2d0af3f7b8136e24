"""The sweeps over a sector, as a `Rule`.

The state has the shape `(amplitudes, copies, planes, *batch)`. It has one plane if it stays real.
The backward sweep undoes each step on two copies at once, ψ and its cotangent λ. A step `exp(t J)`
has the gradient `⟨λ|Jψ⟩`, on either side of it, so no state is kept.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.angles import cos_sin, to_turns
from qjax._arrays.planes import over_batch, trailing, unbatched_like
from qjax._arrays.xla import HIGHEST, concatenate_many, take_rows
from qjax._autodiff.rule import Context
from qjax._backends.sector.tiles import Tables


@dataclass(frozen=True, eq=False)
class EvolveSector:
    """Its operands are vectors of angles, and then the first amplitude, which is 1."""

    tables: Tables
    shape: tuple[int, int, int]  # planes, rows and columns
    # For each step, and last for the padding. An address counts through a 1 and then the operands.
    addresses: np.ndarray
    rates: np.ndarray
    is_imaginary: np.ndarray

    is_linear: ClassVar[bool] = False

    def shapes(self) -> list[tuple[int, ...]]:
        return [self.shape]

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        planes, rows, columns = self.shape
        first = over_batch(operands[-1], context.batch)[:, None, None]
        padding = [(0, rows * columns - 1), (0, 0), (0, planes - 1)] + [(0, 0)] * len(context.batch)
        angles = self._angles(context, *operands)
        state, _ = self._sweep(context, jnp.pad(first, padding), angles, is_backward=False)
        return [jnp.moveaxis(state[:, 0], 1, 0).reshape(*self.shape, *context.batch)]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        planes, rows, columns = self.shape
        both = jnp.stack([outputs[0], cotangent]).reshape(2, planes, rows * columns, *context.batch)
        angles, to_operands = jax.vjp(functools.partial(self._angles, context), *operands)
        undone = jax.tree.map(jnp.negative, angles)
        _, slopes = self._sweep(context, jnp.moveaxis(both, 2, 0), undone, is_backward=True)
        found = to_operands(jax.tree.map(unbatched_like, angles, slopes))
        return [found[index] for index in wanted]

    def _angles(self, context: Context, *operands: Array) -> tuple[Array, Array]:
        """Of each round's phases, and of its tiles. Each is per-sample only if it has to be."""
        vectors = [jnp.ones(1, operands[-1].dtype), *operands[:-1]]
        starts = np.cumsum([len(vector) for vector in vectors])

        def read(steps: np.ndarray) -> Array:
            addresses = self.addresses[steps]
            used = np.unique(np.searchsorted(starts, addresses, side="right"))
            batch = context.batch if any(vectors[index].ndim > 1 for index in used) else ()
            parts = [
                over_batch(vector, batch)
                if batch or vector.ndim == 1
                else jnp.zeros(len(vector), vector.dtype)
                for vector in vectors
            ]
            values = take_rows(concatenate_many(parts), addresses, unique=False)
            return values * trailing(self.rates[steps].astype(values.dtype), values.ndim)

        return read(self.tables.phase_steps), read(self.tables.tile_steps)

    def _sweep(
        self, context: Context, state: Array, angles: tuple[Array, Array], is_backward: bool
    ) -> tuple[Array, Any]:
        """The state, and on the way back each angle's gradient."""
        tables = self.tables
        phase_angles, tile_angles = angles
        kinds = self.is_imaginary[tables.tile_steps]
        tiles = (tables.tiles, *cos_sin(to_turns(tile_angles)), kinds)
        phases = (tables.diagonals, to_turns(phase_angles))
        # Without the fence, XLA would work out sines and cosines again for each amplitude.
        phases, tiles = context.target.fence((phases, tiles))

        def run_phases(state: Array, phases: Any) -> tuple[Array, Any]:
            if not tables.diagonals.size:
                return state, jnp.zeros_like(phases[1])
            return _apply_phases(tables, context, state, *phases)

        def run_tiles(state: Array, tiles: Any) -> tuple[Array, Any]:
            def run_tile(state: Array, tile: Any) -> tuple[Array, Any]:
                return _apply_tile(tables, state, *tile)

            return lax.scan(run_tile, state, tiles, reverse=is_backward)

        def run_round(state: Array, inputs: Any) -> tuple[Array, Any]:
            if not is_backward:
                return run_tiles(run_phases(state, inputs[0])[0], inputs[1])[0], None
            state, by_tiles = run_tiles(state, inputs[1])
            state, by_phases = run_phases(state, inputs[0])
            return state, (by_phases, by_tiles)

        return lax.scan(run_round, state, (phases, tiles), reverse=is_backward)


def _times_i(amplitudes: Array, plane_axis: int) -> Array:
    signs = trailing(np.array([-1, 1], amplitudes.dtype), amplitudes.ndim - plane_axis)
    return signs * jnp.flip(amplitudes, plane_axis)


def _apply_tile(
    tables: Tables, state: Array, tile: Array, cos: Array, sin: Array, is_imaginary: Array
) -> tuple[Array, Array | None]:
    lines = lax.dynamic_index_in_dim(tables.lines, tile, keepdims=False)
    strips = take_rows(jnp.asarray(tables.strips), lines[3], unique=False)
    ends = (lines[:2, :, None] + jnp.moveaxis(strips[:, :2], 1, 0)).reshape(2, -1)
    signs = (lines[2, :, None] * strips[:, 2]).ravel().astype(state.dtype)
    pairs = state.at[ends].get(mode="clip", wrap_negative_indices=False)

    # This is Jψ. A real excitation gives the two ends of a pair opposite signs.
    partners = trailing(signs, state.ndim) * jnp.flip(pairs, 0)
    turned = trailing(np.array([1, -1], state.dtype), pairs.ndim) * partners
    if state.shape[2] == 2:
        turned = jnp.where(is_imaginary, _times_i(partners, plane_axis=3), turned)
    slope = None
    if state.shape[1] == 2:
        slope = (pairs[:, :, 1] * turned[:, :, 0]).sum(axis=(0, 1, 2))
    updated = state.at[ends].set(
        cos * pairs + sin * turned, mode="drop", unique_indices=True, wrap_negative_indices=False
    )
    return updated, slope


def _apply_phases(
    tables: Tables, context: Context, state: Array, diagonals: Array, turns: Array
) -> tuple[Array, Array | None]:
    rows, columns = (
        take_rows(jnp.asarray(table), diagonals, unique=False).astype(state.dtype)
        for table in (tables.row_diagonals, tables.column_diagonals)
    )
    weighted = trailing(columns, turns.ndim + 1) * turns[:, None]
    total = jnp.tensordot(rows, weighted, (0, 0), precision=HIGHEST)
    total = total.reshape(len(state), *turns.shape[1:])
    cos, sin = (
        trailing(x[:, None, None], state.ndim) for x in context.target.fence(cos_sin(total))
    )

    turned = _times_i(state, plane_axis=2)
    slopes = None
    if state.shape[1] == 2:
        overlaps = unbatched_like(total, (state[:, 1] * turned[:, 0]).sum(axis=1))
        overlaps = overlaps.reshape(rows.shape[1], *weighted.shape[1:])
        by_column = jnp.tensordot(rows, overlaps, 1, precision=HIGHEST)
        slopes = (by_column * trailing(columns, by_column.ndim)).sum(axis=1)
    return cos * state + sin * turned, slopes
