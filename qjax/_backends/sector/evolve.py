"""The sweeps over a sector, as a `Rule`.

The state has the shape `(amplitudes, copies, planes, *batch)`. It has one plane if it stays real.
The backward sweep undoes each step on two copies at once, ψ and its cotangent λ. A step `exp(t J)`
has the gradient `⟨λ|Jψ⟩`, on either side of it, so no state is kept.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.angles import cos_sin, to_turns
from qjax._arrays.planes import over_batch, trailing, unbatched_like
from qjax._arrays.xla import HIGHEST, Target, concatenate_many, take_rows
from qjax._autodiff.rule import Context
from qjax._backends.sector.tiles import Tables


@dataclass(frozen=True, eq=False)
class EvolveSector:
    """Its operands are vectors of angles, and then the first amplitude, which is 1."""

    tables: Callable[[bool], Tables]  # given whether they are for a CPU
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
        state, _ = _sweep(self, context.target, jnp.pad(first, padding), angles, is_backward=False)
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
        _, slopes = _sweep(self, context.target, jnp.moveaxis(both, 2, 0), undone, is_backward=True)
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
            return values * trailing(jnp.asarray(self.rates[steps], values.dtype), values.ndim)

        tables = self.tables(context.target.platform == "cpu")
        return read(tables.phase_steps), read(tables.tile_steps)


def _sweep(
    rule: EvolveSector, target: Target, state: Array, angles: tuple[Array, Array], is_backward: bool
) -> tuple[Array, Any]:
    """The state, and on the way back each angle's gradient."""
    tables, row = rule.tables(target.platform == "cpu"), state.shape[1:]
    phase_angles, tile_angles = angles
    tiles = (tables.tiles, *cos_sin(to_turns(tile_angles)), rule.is_imaginary[tables.tile_steps])
    phases = (tables.diagonals, to_turns(phase_angles))
    # Without the fence, XLA would work out sines and cosines again for each amplitude.
    phases, tiles = target.fence((phases, tiles))

    def run_phases(state: Array, phases: Any) -> tuple[Array, Any]:
        if not tables.diagonals.size:
            return state, jnp.zeros_like(phases[1])
        changed, slopes = _apply_phases(tables, target, state.reshape(len(state), *row), *phases)
        return changed.reshape(state.shape), slopes

    def run_tiles(state: Array, tiles: Any) -> tuple[Array, Any]:
        def run_tile(state: Array, tile: Any) -> tuple[Array, Any]:
            return _apply_tile(tables, target, row, state, *tile)

        return lax.scan(run_tile, state, tiles, reverse=is_backward)

    def run_round(state: Array, inputs: Any) -> tuple[Array, Any]:
        if not is_backward:
            return run_tiles(run_phases(state, inputs[0])[0], inputs[1])[0], None
        state, by_tiles = run_tiles(state, inputs[1])
        state, by_phases = run_phases(state, inputs[0])
        return state, (by_phases, by_tiles)

    # XLA gathers and scatters fastest on a matrix, but a sharded batch must keep its own axes.
    held = state.reshape(len(state), math.prod(row)) if target.one_device else state
    held, slopes = lax.scan(run_round, held, (phases, tiles), reverse=is_backward)
    return held.reshape(state.shape), slopes


def _times_i(amplitudes: Array) -> Array:
    """The planes are on axis 2."""
    signs = trailing(jnp.array([-1, 1], amplitudes.dtype), amplitudes.ndim - 2)
    return signs * jnp.flip(amplitudes, 2)


def _apply_tile(
    tables: Tables,
    target: Target,
    row: tuple[int, ...],
    state: Array,
    tile: Array,
    cos: Array,
    sin: Array,
    is_imaginary: Array,
) -> tuple[Array, Array | None]:
    """`row` is the shape of one amplitude's reals. Fused, the stages here would not vectorise."""
    lines = lax.dynamic_index_in_dim(tables.lines, tile, keepdims=False)
    strips = take_rows(jnp.asarray(tables.strips), lines[3], unique=False)
    ends = [(lines[end, :, None] + strips[:, end]).ravel() for end in (0, 1)]
    signs = (lines[2, :, None] * strips[:, 2]).ravel().astype(state.dtype)
    ends, signs = target.isolate((ends, signs))

    gathered = [state.at[end].get(mode="clip", wrap_negative_indices=False) for end in ends]
    gathered = target.isolate(gathered)
    # Arithmetic vectorises along the last axis. Without a batch, the pairs take its place.
    copies, planes, *batch = row
    is_transposed = not batch and copies * planes > 1
    if is_transposed:
        by_column = target.isolate([each.reshape(len(signs), -1).T for each in gathered])
        first, second = (each.reshape(1, *row, -1) for each in by_column)
    else:
        first, second = (each.reshape(len(signs), *row) for each in gathered)
        signs = trailing(signs, first.ndim)

    # These are the two ends of Jψ.
    to_first, to_second = signs * second, -signs * first
    if planes == 2:
        to_first = jnp.where(is_imaginary, _times_i(to_first), to_first)
        to_second = jnp.where(is_imaginary, -_times_i(to_second), to_second)
    turned = target.isolate([cos * first + sin * to_first, cos * second + sin * to_second])
    if is_transposed:
        turned = target.isolate([each.reshape(copies * planes, -1).T for each in turned])
    turned = [each.reshape(gathered[0].shape) for each in turned]

    slope = None
    if copies == 2:
        overlaps = first[:, 1] * to_first[:, 0] + second[:, 1] * to_second[:, 0]
        slope = target.isolate(overlaps).sum(axis=(0, 1)) if batch else overlaps.sum()
    for end, values in zip(ends, turned):
        state = state.at[end].set(
            values, mode="drop", unique_indices=True, wrap_negative_indices=False
        )
    return state, slope


def _apply_phases(
    tables: Tables, target: Target, state: Array, diagonals: Array, turns: Array
) -> tuple[Array, Array | None]:
    rows, columns = (
        take_rows(jnp.asarray(table), diagonals, unique=False).astype(state.dtype)
        for table in (tables.row_diagonals, tables.column_diagonals)
    )
    weighted = trailing(columns, turns.ndim + 1) * turns[:, None]
    total = jnp.tensordot(rows, weighted, (0, 0), precision=HIGHEST)
    total = total.reshape(len(state), *turns.shape[1:])
    cos, sin = (trailing(x[:, None, None], state.ndim) for x in target.fence(cos_sin(total)))

    turned = _times_i(state)
    slopes = None
    if state.shape[1] == 2:
        overlaps = unbatched_like(total, (state[:, 1] * turned[:, 0]).sum(axis=1))
        overlaps = overlaps.reshape(rows.shape[1], *weighted.shape[1:])
        by_column = jnp.tensordot(rows, overlaps, 1, precision=HIGHEST)
        slopes = (by_column * trailing(columns, by_column.ndim)).sum(axis=1)
    return cos * state + sin * turned, slopes
