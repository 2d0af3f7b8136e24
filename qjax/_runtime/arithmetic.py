"""Array operations that steps and measurements share. States have their batch axes last."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._compiler.bit_tables import shifts, xor_tables
from qjax._compiler.steps import SignedTerms
from qjax._runtime.sums import long_dot

HIGHEST = lax.Precision.HIGHEST
# XLA transposes many axes slowly, and in JAX 0.11 can take minutes to compile eight of them.
_MOST_TRANSPOSED_AXES = 4
SMALL_STATE = 1 << 15  # reals, below which starting a kernel costs more than running it


class Setting(NamedTuple):
    """What every step of one sweep shares."""

    platform: str
    precision: Any = HIGHEST
    # Matmuls are faster with the batch merged into their columns, which a sharded batch forbids.
    one_device: bool = False
    is_final: bool = False  # whether the code is being lowered, and will be transformed no more
    is_mapped: bool = False  # whether a `jax.vmap` is applied around the sweep
    is_portable: bool = False  # whether it is exported or for several platforms, so for any card

    @property
    def sums_in_turn(self) -> bool:
        """How `long_dot` should take its pieces."""
        return self.is_final and self.platform == "cpu"

    def fence(self, arrays: Any) -> Any:
        """`arrays`, all finished before anything that uses one of them starts.

        Without it XLA fuses one pass into the next pass's gather, which then cannot vectorise,
        and starts later steps' tables early, which holds them all in memory.
        """
        return _empty_loop(arrays) if self.platform == "cpu" else lax.optimization_barrier(arrays)


@jax.custom_jvp
def _empty_loop(arrays: Any) -> Any:
    """A barrier that lasts: XLA's CPU compiler drops its own before it fuses or schedules."""
    body = functools.partial(jax.tree.map, lax.optimization_barrier)
    return lax.while_loop(lambda _: lax.optimization_barrier(False), body, arrays)


_empty_loop.defjvp(lambda primals, tangents: (_empty_loop(*primals), *tangents))


def as_dtype(array: Array, dtype: Any) -> Array:
    if jnp.iscomplexobj(array) and not jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError("Angles and coefficients must be real, but one has become complex.")
    return array if array.dtype == dtype else array.astype(dtype)


# These use lax, since jax.numpy's indexing would need 64 bits for the 2**31 reals of 30 wires.
_IN_BOUNDS = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def take_rows(array: Array, rows: Any, unique: bool = True) -> Array:
    """`array[rows]`."""
    within = tuple(range(rows.ndim, rows.ndim + array.ndim - 1))
    axes, sizes = lax.GatherDimensionNumbers(within, (0,), (0,)), (1, *array.shape[1:])
    return lax.gather(array, rows[..., None], axes, sizes, unique_indices=unique, mode=_IN_BOUNDS)


def put_rows(array: Array, rows: Array, values: Array) -> Array:
    """`array.at[rows].set(values)`, for distinct rows."""
    axes = lax.ScatterDimensionNumbers(tuple(range(rows.ndim, values.ndim)), (0,), (0,))
    return lax.scatter(array, rows[..., None], values, axes, unique_indices=True, mode=_IN_BOUNDS)


def trailing(array: Array, ndim: int) -> Array:
    """`array` with axes of size 1 appended up to `ndim`, to broadcast over a batch."""
    return jnp.reshape(array, array.shape + (1,) * (ndim - array.ndim))


def over_batch(vector: Array, batch: tuple[int, ...]) -> Array:
    """A vector, shared or per-sample, as one copy a sample."""
    return jnp.broadcast_to(trailing(vector, 1 + len(batch)), (len(vector), *batch))


def unbatched_like(primal: Array, cotangent: Array) -> Array:
    """A per-sample cotangent, summed over the batch if its primal is shared."""
    return cotangent.sum(axis=range(primal.ndim, cotangent.ndim))


def outer_xor(parts: Sequence[Any]) -> Array:
    return functools.reduce(
        lambda high, low: (high[:, None] ^ low[None]).ravel(), map(jnp.asarray, parts)
    )


def reorder_wires(array: Array, source: Sequence[int], target: Sequence[int]) -> Array:
    """`array`, whose first axis is indexed by the wires `source`, indexed by `target` instead."""
    runs: list[list[int]] = []  # of positions in `source` that stay together
    for position in map(source.index, target):
        if runs and runs[-1][-1] == position - 1:
            runs[-1].append(position)
        else:
            runs.append([position])
    if len(runs) > _MOST_TRANSPOSED_AXES:
        columns = [1 << shifts(source)[wire] for wire in reversed(target)]
        return take_rows(array, outer_xor(xor_tables(columns)))
    in_source = sorted(runs)
    folded = array.reshape((*(1 << len(run) for run in in_source), *array.shape[1:]))
    axes = [*map(in_source.index, runs), *range(len(runs), folded.ndim)]
    return folded.transpose(axes).reshape(array.shape)


def in_rows(state: Array, run: int) -> Array:
    """Runs of neighbours as rows. A gather of rows vectorises, and one of elements hardly does."""
    return state if run == 1 else state.reshape(len(state) // run, run, *state.shape[1:])


def flipped(state: Array, flip: Array) -> Array:
    """`state[i ^ flip]`."""
    return take_rows(state, lax.iota(jnp.uint32, len(state)) ^ flip)


def mask_signs(index: Array, masks: Any) -> Array:
    """The value, 0 or ±1, at `index` of each row (signs, tested, value) of `masks`."""
    signs, tested, value = jnp.unstack(jnp.asarray(masks), axis=-1)
    odd = lax.population_count(index & signs) & 1 == 1
    return jnp.where(index & tested == value, jnp.where(odd, -1, 1), 0)


def real_matrix(matrix: Any) -> Array:
    """The real matrix that acts on (real parts, imaginary parts) as `matrix` does."""
    real, imaginary = matrix.real, matrix.imag
    rows = (jnp.concatenate([real, -imaginary], 1), jnp.concatenate([imaginary, real], 1))
    return jnp.concatenate(rows)


@jax.custom_jvp
def to_turns(radians: Array) -> Array:
    """An angle in turns, less its whole turns, so that adding it to others does not blur them."""

    def fraction(turns: Array) -> Array:
        return turns - jnp.rint(turns)

    if radians.dtype != jnp.float32:
        return fraction(radians / math.tau)
    # Two numbers of 12 bits have an exact product, so a large angle keeps its own digits too.
    high = lax.reduce_precision(radians, exponent_bits=8, mantissa_bits=11)
    low = radians - high
    first, second, rest = _PER_RADIAN
    small = fraction(low * second + radians * rest)
    middle = fraction(high * second) + fraction(low * first)
    return fraction(high * first) + (middle + small)


to_turns.defjvp(lambda primals, tangents: (to_turns(*primals), tangents[0] / math.tau))

# 1 / 2π, as two parts of 12 bits and the remainder.
_PER_RADIAN = (2607 / 2**14, 2435 / 2**26, 1 / math.tau - 2607 / 2**14 - 2435 / 2**26)


def cos_sin(turns: Array) -> tuple[Array, Array]:
    """Of an angle in turns. Exact at each quarter, and vectorised where XLA's own are not."""
    quarters = jnp.rint(4 * turns)
    angle = (turns - quarters / 4) * (2 * math.pi)
    if angle.dtype == jnp.float32:
        cos, sin, square = 1.0, 1.0, angle * angle
        for power in range(10, 0, -2):  # Taylor series, by Horner's rule
            cos = 1 - square * (1 / (power * (power - 1))) * cos
            sin = 1 - square * (1 / (power * (power + 1))) * sin
        sin = angle * sin
    else:
        cos, sin = jnp.cos(angle), jnp.sin(angle)
    quadrant = quarters - 4 * jnp.floor(quarters / 4)
    odd = (quadrant == 1) | (quadrant == 3)
    cos, sin = jnp.where(odd, -sin, cos), jnp.where(odd, cos, sin)
    return jnp.where(quadrant < 2, cos, -cos), jnp.where(quadrant < 2, sin, -sin)


def _low_size(terms: SignedTerms, size: int, batch: Sequence[int]) -> int:
    # With more samples than terms, one full table is smaller than the states that it meets.
    is_whole = math.prod(batch) >= 2 * max(len(terms.weights), 8)
    return 1 if is_whole else 1 << (size.bit_length() // 2)


def sign_tables(terms: SignedTerms, size: int, low: int) -> tuple[Array, Array]:
    """Two tables, `(size // low, terms)` and `(low, terms)`, whose outer product is the terms."""
    signs, tested, value = (terms.masks[None, :, column] for column in range(3))

    def table(count: int, step: int, weights: Any) -> Array:
        index = lax.iota(jnp.uint32, count)[:, None] * jnp.uint32(step)
        matches = ((index & tested) ^ value) & jnp.uint32((count - 1) * step) == 0
        odd = lax.population_count(index & signs) & 1 == 1
        return jnp.where(matches, jnp.where(odd, -weights, weights), 0)

    weights = jnp.asarray(terms.weights)[None]
    return table(size // low, low, weights), table(low, 1, jnp.ones_like(weights))


def sum_terms(terms: SignedTerms, values: Array, size: int) -> Array:
    """`Σ_t values[t] · term_t(i)` for each basis index i: `(terms, *batch)` to `(size, *batch)`."""
    batch = values.shape[1:]
    high, low = sign_tables(terms, size, _low_size(terms, size, batch))
    scaled = trailing(low.T, values.ndim + 1) * values[:, None]
    return jnp.tensordot(high, scaled, 1, precision=HIGHEST).reshape(size, *batch)


def term_totals(terms: SignedTerms, weights: Array, setting: Setting) -> Array:
    """`Σ_i weights[i] · term_t(i)` for each term: the transpose of `sum_terms`."""
    size, *batch = weights.shape
    high, low = sign_tables(terms, size, _low_size(terms, size, batch))
    halves = weights.reshape(len(high), len(low), *batch)
    dot = functools.partial(jnp.tensordot, axes=1, precision=HIGHEST)
    width = min(len(terms.weights), halves[0].size)
    partial = long_dot(dot, setting.fence(high.T), halves, (1, 0), width, setting.sums_in_turn)
    return (partial * trailing(low.T, partial.ndim)).sum(axis=1)
