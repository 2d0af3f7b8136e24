"""The general programs: six loops, each compiled once for a shape and dtype of state.

A state here is complex, of shape `(2**wires, columns)`. What a loop runs over comes in pages of a
fixed size, with the number in use as a traced bound. Callers pad the columns to a power of two, so
that few shapes occur.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.cpu_fence import cpu_fence
from qjax._arrays.indexing import outer_xor
from qjax._arrays.sums import long_dot
from qjax._arrays.xla import HIGHEST, in_place, put_rows, take_rows
from qjax._backends.general.rows import SPARSE_BITS, has_sparse_rows, is_sparse, open_row
from qjax._caching import bounded_jit
from qjax._circuit.words import signed

PAGE = 256  # rows: enough that a page's work outweighs a call, and few enough to pad cheaply
WINDOW_PAGE = 32
# Up to so many amplitudes, NumPy measures words about as fast as XLA, and compiles nothing.
_LARGEST_IN_NUMPY = 1 << 10


def _loop(count: Array, body: Any, carry: Any) -> Any:
    return lax.fori_loop(jnp.zeros_like(count), count, body, carry)


def _pages(size: int, *columns: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """The number of entries on each page, and its part of each column, padded."""
    for start in range(0, len(columns[0]), size):
        count, padded = min(size, len(columns[0]) - start), []
        for column in columns:
            page = np.zeros((size, *column.shape[1:]), column.dtype)
            page[:count] = column[start : start + count]
            padded.append(page)
        yield np.int32(count), *padded


def _for_columns(array: np.ndarray, dtype: np.dtype, state: np.ndarray) -> np.ndarray:
    """`array` with an entry on its last axis for each column of `state`."""
    return np.broadcast_to(array.astype(dtype), (*array.shape[:-1], state.shape[-1]))


# Rows


class _Reading(NamedTuple):
    """The amplitudes that a row reads, whose index is the second axis from the end."""

    own: Array
    partners: Array
    is_touched: Array
    is_odd: Array

    def mixed(self, factors: Array) -> Array:
        """What the row makes of them."""
        by_parity = lax.expand_dims(factors, range(2, 1 + self.own.ndim))
        own, other = (jnp.where(self.is_odd, odd, even) for even, odd in by_parity)
        return jnp.where(self.is_touched, own * self.own + other * self.partners, self.own)

    def halves(self) -> tuple["_Reading", "_Reading"]:
        first, second = zip(*(jnp.split(array, 2, axis=-2) for array in self))
        return _Reading(*first), _Reading(*second)

    def slope(self, phase: Array, dual: Array) -> Array:
        """`Re⟨λ|phase · word|ψ⟩`, from the same amplitudes of λ."""
        terms = (dual.conj() * (phase * self.partners)).real
        terms = jnp.where(self.is_touched, jnp.where(self.is_odd, -terms, terms), 0)
        return terms.reshape(-1, terms.shape[-1]).sum(axis=0)


def _read_all(masks: Array, state: Array) -> _Reading:
    index = lax.iota(jnp.uint32, len(state))
    partners, is_touched, is_odd = open_row(jnp.unstack(masks), index, jnp)
    return _Reading(state, take_rows(state, partners), is_touched[:, None], is_odd[:, None])


def _read_sparse(masks: Array, state: Array) -> tuple[Array, _Reading]:
    """The indices that a sparse row touches, as two halves that are partners, and their reading."""
    flip, _, tested, value = masks
    index = lax.iota(jnp.uint32, len(state) >> SPARSE_BITS)
    for _ in range(SPARSE_BITS):  # Each pass opens a gap at one tested bit, from the lowest up.
        higher = tested & (tested - 1)
        below = index & ((tested ^ higher) - 1)
        index, tested = ((index ^ below) << 1) | below, higher
    # Behind the fences, the reads finish first, and the writes can then be in place.
    index = cpu_fence(jnp.stack([index | value, (index | value) ^ flip]))
    own = cpu_fence(take_rows(state, index))
    _, is_touched, is_odd = open_row(jnp.unstack(masks), index, jnp)
    return index, _Reading(own, own[::-1], is_touched[..., None], is_odd[..., None])


def _by_density(masks: Array, size: int, dense: Any, sparse: Any, carry: Any) -> Any:
    """`sparse(carry)` if the row runs as a sparse one, and otherwise `dense(carry)`."""
    if not has_sparse_rows(size):
        return dense(carry)
    row_is_sparse = is_sparse(masks, jnp)
    return in_place(dense, in_place(sparse, carry, row_is_sparse), ~row_is_sparse)


@bounded_jit()
def _forward_rows(count: Array, masks: Array, factors: Array, state: Array) -> Array:
    def apply(row: Array, state: Array) -> Array:
        def dense(state: Array) -> Array:
            return _read_all(masks[row], state).mixed(factors[row])

        def sparse(state: Array) -> Array:
            index, reading = _read_sparse(masks[row], state)
            return put_rows(state, index, reading.mixed(factors[row]))

        return _by_density(masks[row], len(state), dense, sparse, state)

    return _loop(count, apply, state)


@bounded_jit()
def _backward_rows(count: Array, masks: Array, factors: Array, phases: Array, pair: Array) -> Any:
    """`pair` is ψ and then λ, as one state with a further wire, so one pass undoes both."""

    def undo(row: Array, carry: Any) -> Any:
        # A rotation commutes with its word, so the slope is the same on either side of it.
        def dense(carry: Any) -> Any:
            pair, slopes = carry
            pair = _read_all(masks[row], pair).mixed(factors[row])

            def slope() -> Array:
                state, dual = jnp.split(pair, 2)
                return _read_all(masks[row], state).slope(phases[row], dual)

            found = lax.cond(phases[row] != 0, slope, lambda: slopes[0])
            return pair, lax.dynamic_update_index_in_dim(slopes, found, row, 0)

        def sparse(carry: Any) -> Any:
            pair, slopes = carry
            index, reading = _read_sparse(masks[row], pair)
            of_state, of_dual = reading.halves()
            found = of_state.slope(phases[row], of_dual.own)
            pair = put_rows(pair, index, reading.mixed(factors[row]))
            return pair, lax.dynamic_update_index_in_dim(slopes, found, row, 0)

        return _by_density(masks[row], len(pair) // 2, dense, sparse, carry)

    return _loop(count, undo, (pair, jnp.zeros((PAGE, pair.shape[1]), np.finfo(pair.dtype).dtype)))


def run_rows(masks: np.ndarray, factors: np.ndarray, state: np.ndarray) -> np.ndarray:
    result: Any = state
    for page in _pages(PAGE, masks, _for_columns(factors, state.dtype, state)):
        result = _forward_rows(*page, result)
    return np.asarray(result)


def undo_rows(
    masks: np.ndarray, factors: np.ndarray, phases: np.ndarray, state: np.ndarray, dual: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The adjoint method: ψ and λ after the rows, and `Re⟨λ|phase · word|ψ⟩` at each row.

    That takes a pass over the state, so it is left out, and is zero, where the phase is zero.
    """
    pair: Any = np.concatenate([state, dual])
    slopes = [np.zeros((0, state.shape[1]))]
    factors = _for_columns(factors, state.dtype, state)
    for count, *page in _pages(PAGE, masks, factors, phases.astype(state.dtype)):
        pair, found = _backward_rows(count, *page, pair)
        slopes.append(np.asarray(found)[:count])
    all_slopes = np.where(phases[:, None] != 0, np.concatenate(slopes), 0)
    pair = np.asarray(pair)
    return pair[: len(state)], pair[len(state) :], all_slopes


# Windows. Their loops hold a state as `(columns, 2**wires, 2)` reals, whose lowest wires are the
# window's, since XLA's matmul is fastest so.


def _moved(bits: Array, state: Array) -> Array:
    """`state`, with bit b of each amplitude's index taken from bit `bits[b]`."""

    def table(bits: Array) -> Array:
        index = lax.iota(jnp.uint32, 1 << len(bits))[:, None]
        is_set = (index >> lax.iota(jnp.uint32, len(bits))[None]) & 1
        return (is_set << bits[None]).sum(axis=1, dtype=jnp.uint32)

    (columns, size, _), half = state.shape, len(bits) // 2
    starts = lax.iota(jnp.uint32, columns) * np.uint32(size)
    index = outer_xor([starts, table(bits[half:]), table(bits[:half])])
    return take_rows(state.reshape(-1, 2), index).reshape(state.shape)


def _times(state: Array, matrix: Array) -> Array:
    rows = state.reshape(-1, len(matrix))
    return jnp.matmul(rows, matrix, precision=HIGHEST).reshape(state.shape)


@bounded_jit()
def _forward_windows(count: Array, bits: Array, matrices: Array, state: Array) -> Array:
    return _loop(count, lambda i, state: _times(_moved(bits[i], state), matrices[i]), state)


@bounded_jit()
def _backward_windows(count: Array, bits: Array, matrices: Array, state: Array, dual: Array) -> Any:
    columns, side = len(state), matrices.shape[-1]

    def outer_product(left: Array, right: Array) -> Array:
        return jnp.einsum("cra,crb->cab", left, right, precision=HIGHEST)

    def undo(i: Array, carry: Any) -> Any:
        *pair, products = carry
        state, dual = (_times(each, matrices[i]) for each in pair)
        rows = [each.reshape(columns, -1, side) for each in (dual, state)]
        product = long_dot(outer_product, rows[0], rows[1], (1, 1), side)
        products = lax.dynamic_update_index_in_dim(products, product, i, 0)
        return _moved(bits[i], state), _moved(bits[i], dual), products

    products = jnp.zeros((WINDOW_PAGE, columns, side, side), state.dtype)
    return _loop(count, undo, (state, dual, products))


def _as_reals(state: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(state.T)[..., None].view(state.real.dtype)


def _as_complex(reals: Array, like: np.ndarray) -> np.ndarray:
    return np.asarray(reals).view(like.dtype)[..., 0].T


def _real_factors(matrices: np.ndarray, state: np.ndarray) -> np.ndarray:
    """What a row of amplitudes, as pairs of reals, is multiplied by to apply each matrix."""
    transposed = matrices.mT.astype(state.dtype)
    by_part = np.stack([transposed, 1j * transposed], axis=2)
    side = 2 * matrices.shape[-1]
    return np.ascontiguousarray(by_part).view(state.real.dtype).reshape(-1, side, side)


def run_windows(bits: np.ndarray, matrices: np.ndarray, state: np.ndarray) -> np.ndarray:
    """For each window of one page, moves the index's `bits` and then applies its matrix."""
    (page,) = _pages(WINDOW_PAGE, bits.astype(np.uint32), _real_factors(matrices, state))
    return _as_complex(_forward_windows(*page, _as_reals(state)), state)


def undo_windows(
    bits: np.ndarray, matrices: np.ndarray, state: np.ndarray, dual: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The adjoint method: ψ and λ before the windows, and `Σ conj(λ[a]) ψ[b]` at each's input."""
    inverses = _real_factors(matrices[::-1].conj().mT, state)
    ((count, *page),) = _pages(WINDOW_PAGE, np.argsort(bits[::-1]).astype(np.uint32), inverses)
    *pair, found = _backward_windows(count, *page, _as_reals(state), _as_reals(dual))
    by_part = np.asarray(found)[:count][::-1].copy().view(state.dtype)
    products = by_part[:, :, ::2] - 1j * by_part[:, :, 1::2]
    return _as_complex(pair[0], state), _as_complex(pair[1], state), products


# Words. Those that flip the same bits share a pass. A word's sign at an index is the product of its
# signs at the index's two halves, so a small matmul combines them. The same code runs one pass in
# XLA, or a whole page of them, on a leading axis, in NumPy.


def _sign_tables(masks: Any, state: Any, xp: Any) -> tuple[Any, Any]:
    """Each word's sign at each high half of an index, and at each low half."""
    signs, tested, value = (masks[..., column, None] for column in (1, 2, 3))
    low_size = 1 << (len(state).bit_length() // 2)
    lows = xp.arange(low_size, dtype=np.uint32)[None]
    highs = xp.arange(len(state) // low_size, dtype=np.uint32)[None] * np.uint32(low_size)
    one, low_bits = np.ones((), np.finfo(state.dtype).dtype), np.uint32(low_size - 1)
    high = signed(one, highs, signs, tested & ~low_bits, value & ~low_bits, xp)
    return high, signed(one, lows, signs, tested & low_bits, value & low_bits, xp)


def _partners(masks: Any, phase: Any, state: Any, xp: Any) -> Any:
    index = xp.arange(len(state), dtype=np.uint32) ^ masks[..., 0, :1]
    return phase[..., None, None] * (state[index] if xp is np else take_rows(state, index))


def _pass_overlaps(masks: Any, phase: Any, left: Any, state: Any, xp: Any) -> Any:
    high, low = _sign_tables(masks, state, xp)
    terms = (left.conj() * _partners(masks, phase, state, xp)).real
    by_low = high @ terms.reshape(*phase.shape, high.shape[-1], -1)
    return (by_low.reshape(*low.shape, -1) * low[..., None]).sum(axis=-2)


def _pass_image(masks: Any, phase: Any, weights: Any, state: Any, xp: Any) -> Any:
    high, low = _sign_tables(masks, state, xp)
    weighted = (low[..., None] * weights[..., None, :]).reshape(*low.shape[:-1], -1)
    diagonal = (high.mT @ weighted).reshape(*phase.shape, *state.shape)
    return diagonal * _partners(masks, phase, state, xp)


@bounded_jit()
@jax.default_matmul_precision("highest")
def _overlaps(count: Array, masks: Array, phases: Array, left: Array, state: Array) -> Array:
    def measure(i: Array, overlaps: Array) -> Array:
        found = _pass_overlaps(masks[i], phases[i], left, state, jnp)
        return lax.dynamic_update_index_in_dim(overlaps, found, i, 0)

    return _loop(count, measure, jnp.zeros((*masks.shape[:2], state.shape[1]), state.real.dtype))


@bounded_jit()
@jax.default_matmul_precision("highest")
def _image(
    count: Array, masks: Array, phases: Array, weights: Array, state: Array, total: Array
) -> Array:
    def add(i: Array, total: Array) -> Array:
        return total + _pass_image(masks[i], phases[i], weights[i], state, jnp)

    with jax.numpy_dtype_promotion("standard"):
        return _loop(count, add, total)


def word_overlaps(
    masks: np.ndarray, phases: np.ndarray, left: np.ndarray, state: np.ndarray
) -> np.ndarray:
    """`Re⟨left|word|ψ⟩`, as `(passes, words of a pass, columns)`."""
    found = []
    for count, *page in _pages(PAGE, masks, phases.astype(state.dtype)):
        if state.size <= _LARGEST_IN_NUMPY:
            found.append(_pass_overlaps(page[0][:count], page[1][:count], left, state, np))
        else:
            found.append(np.asarray(_overlaps(count, *page, left, state))[:count])
    return np.concatenate(found)


def word_image(
    masks: np.ndarray, phases: np.ndarray, weights: np.ndarray, state: np.ndarray, total: Any
) -> np.ndarray:
    """`total + Σ weight · word · ψ`."""
    weights = _for_columns(weights, state.real.dtype, state)
    for count, *page in _pages(PAGE, masks, phases.astype(state.dtype), weights):
        if state.size <= _LARGEST_IN_NUMPY:
            own_masks, own_phases, own_weights = (column[:count] for column in page)
            total = total + _pass_image(own_masks, own_phases, own_weights, state, np).sum(axis=0)
        else:
            total = _image(count, *page, state, total)
    return np.asarray(total)
