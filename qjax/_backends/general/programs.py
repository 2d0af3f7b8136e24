"""The general programs: four loops over rows, each compiled once for a shape and dtype of state.

A state here is complex, of shape `(2**wires, samples)`. The rows come in pages of a fixed size,
with their number as a traced bound. Callers pad the samples to a power of two, so that few shapes
occur.
"""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.xla import take_rows
from qjax._caching import bounded_jit
from qjax._circuit.words import signed

PAGE = 256  # rows: enough that a page's work outweighs a call, and few enough to pad cheaply


def _open_row(masks: Array, state: Array) -> tuple[Array, Array, Array]:
    """Each amplitude's partner's index, whether the row touches it, and whether it is odd."""
    flip, signs, tested, value = jnp.unstack(masks)
    index = lax.iota(jnp.uint32, len(state))
    is_touched = (index & tested == value) | ((index ^ flip) & tested == value)
    is_odd = signed(1, index, signs, jnp.uint32(0), jnp.uint32(0), jnp) < 0
    return index ^ flip, is_touched[:, None], is_odd[:, None]


def _apply_row(masks: Array, factors: Array, state: Array) -> Array:
    partners, is_touched, is_odd = _open_row(masks, state)
    own, other = (jnp.where(is_odd, pair[1][None], pair[0][None]) for pair in factors)
    return jnp.where(is_touched, own * state + other * take_rows(state, partners), state)


def _apply_word(masks: Array, state: Array) -> Array:
    """A word, but for its phase."""
    partners, is_touched, is_odd = _open_row(masks, state)
    moved = take_rows(state, partners)
    return jnp.where(is_touched, jnp.where(is_odd, -moved, moved), 0)


def _overlap(masks: Array, phase: Array, left: Array, state: Array) -> Array:
    """`Re⟨left|phase · word|state⟩`."""
    return (left.conj() * (phase * _apply_word(masks, state))).real.sum(axis=0)


def _each_row(count: Array, body: Any, carry: Any) -> Any:
    return lax.fori_loop(jnp.zeros_like(count), count, body, carry)


@bounded_jit()
def _forward_page(count: Array, masks: Array, factors: Array, state: Array) -> Array:
    return _each_row(count, lambda row, state: _apply_row(masks[row], factors[row], state), state)


@bounded_jit()
def _backward_page(
    count: Array, masks: Array, factors: Array, phases: Array, state: Array, cotangent: Array
) -> Any:
    def undo(row: Array, carry: Any) -> Any:
        state, cotangent, slopes = carry
        slope = lax.cond(
            phases[row] != 0,
            lambda: _overlap(masks[row], phases[row], cotangent, state),
            lambda: slopes[0],
        )
        state, cotangent = (_apply_row(masks[row], factors[row], x) for x in (state, cotangent))
        return state, cotangent, lax.dynamic_update_index_in_dim(slopes, slope, row, 0)

    slopes = jnp.zeros((PAGE, state.shape[1]), state.real.dtype)
    return _each_row(count, undo, (state, cotangent, slopes))


@bounded_jit()
def _means_page(count: Array, masks: Array, phases: Array, state: Array) -> Array:
    def measure(row: Array, means: Array) -> Array:
        mean = _overlap(masks[row], phases[row], state, state)
        return lax.dynamic_update_index_in_dim(means, mean, row, 0)

    return _each_row(count, measure, jnp.zeros((PAGE, state.shape[1]), state.real.dtype))


@bounded_jit()
def _image_page(count: Array, masks: Array, weights: Array, state: Array, total: Array) -> Array:
    def add(row: Array, total: Array) -> Array:
        return total + weights[row][None] * _apply_word(masks[row], state)

    return _each_row(count, add, total)


def _pages(*columns: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """The number of rows on each page, and its part of each column, padded."""
    for start in range(0, len(columns[0]), PAGE):
        count, padded = min(PAGE, len(columns[0]) - start), []
        for column in columns:
            page = np.zeros((PAGE, *column.shape[1:]), column.dtype)
            page[:count] = column[start : start + count]
            padded.append(page)
        yield np.int32(count), *padded


def _for_samples(array: np.ndarray, state: np.ndarray) -> np.ndarray:
    """`array` in the dtype of `state`, with an entry on its last axis for each of its samples."""
    return np.broadcast_to(array.astype(state.dtype), (*array.shape[:-1], state.shape[-1]))


def run_rows(masks: np.ndarray, factors: np.ndarray, state: np.ndarray) -> np.ndarray:
    result: Any = state
    for page in _pages(masks, _for_samples(factors, state)):
        result = _forward_page(*page, result)
    return np.asarray(result)


def undo_rows(
    masks: np.ndarray, factors: np.ndarray, phases: np.ndarray, state: np.ndarray, dual: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The adjoint method: applies the rows to ψ and to λ, and gives the final λ.

    It also gives `Re⟨λ|phase · word|ψ⟩` before each row, which means nothing where the phase is 0.
    """
    pair: Any = state, dual
    slopes = [np.zeros((0, state.shape[1]))]
    for count, *page in _pages(masks, _for_samples(factors, state), phases.astype(state.dtype)):
        *pair, found = _backward_page(count, *page, *pair)
        slopes.append(np.asarray(found)[:count])
    return np.asarray(pair[1]), np.concatenate(slopes)


def word_means(masks: np.ndarray, phases: np.ndarray, state: np.ndarray) -> np.ndarray:
    """`⟨ψ|word|ψ⟩`, as `(words, samples)`."""
    means = [np.zeros((0, state.shape[1]))]
    for count, *page in _pages(masks, phases.astype(state.dtype)):
        means.append(np.asarray(_means_page(count, *page, state))[:count])
    return np.concatenate(means)


def word_image(masks: np.ndarray, weights: np.ndarray, state: np.ndarray) -> np.ndarray:
    """`Σ weight · word · ψ`, for weights that include the words' phases."""
    total: Any = np.zeros_like(state)
    for page in _pages(masks, _for_samples(weights, state)):
        total = _image_page(*page, state, total)
    return np.asarray(total)
