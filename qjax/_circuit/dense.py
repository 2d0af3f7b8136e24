"""The dense matrix of an observable.

A word has one entry in each row, in the column `row ^ flip`, for the bits that it flips. Any matrix
is a sum of such lines. Factors on distinct wires multiply line by line, so the work is in
proportion to the entries that are not zero, and a traced program does not grow with them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._circuit.terms import MAX_DENSE_WIRES, Terms, join_terms
from qjax._circuit.values import concatenate, zero_like
from qjax._circuit.wires import Wires
from qjax._circuit.words import signed, word_masks


class Lines(NamedTuple):
    """The matrix that has `entries[line, row]` in the column `row ^ flips[line]`."""

    flips: np.ndarray
    entries: Any


def dense_matrix(all_terms: Sequence[Terms], wires: Wires, xp: Any) -> Any:
    """The matrix on `wires`, computed with `xp`, which is `numpy` or `jax.numpy`."""
    if len(wires) > MAX_DENSE_WIRES:
        raise ValueError(
            f"A dense observable has at most {MAX_DENSE_WIRES} wires, but this one needs "
            f"{len(wires)}. expval measures Pauli words, and matrices on distinct wires, without."
        )
    rows = xp.arange(2 ** len(wires), dtype=np.int32)[None, :]
    shift = {wire: len(wires) - 1 - position for position, wire in enumerate(wires)}
    plain = join_terms([terms for terms in all_terms if not terms.arrays])

    with_arrays = [terms for terms in all_terms if terms.arrays]
    # A generator, so that NumPy holds the lines of only one product at a time.
    all_lines = (
        _term_lines(terms, shift, rows, xp) for terms in [plain, *with_arrays] if terms.form.words
    )

    shape = (rows.size, rows.size)
    if xp is np:
        matrix = np.zeros(shape, complex)
        for lines in all_lines:
            matrix[rows, rows ^ lines.flips[:, None]] += lines.entries
        return matrix
    listed = list(all_lines)
    if not listed:
        return jnp.zeros(shape, complex)
    flips = np.concatenate([lines.flips for lines in listed])
    entries = concatenate([lines.entries for lines in listed])
    return _added(entries, (rows, rows ^ flips[:, None]), shape)


def _added(entries: Array, index: Any, shape: tuple[int, int]) -> Array:
    """The array of `shape` that sums `entries` at `index`."""
    # On explicit mesh axes, JAX adds per-sample entries only to zeros that are per-sample.
    return jnp.broadcast_to(zero_like(entries), shape).at[index].add(entries)


def _term_lines(terms: Terms, shift: Mapping[int, int], rows: Any, xp: Any) -> Lines:
    lines = _word_lines(terms, shift, rows, xp)
    for array, on in zip(terms.arrays, terms.form.array_wires):
        shifts = [shift[wire] for wire in on]
        lines = _times(lines, _array_lines(xp.asarray(array), shifts, rows))
    return lines


def _word_lines(terms: Terms, shift: Mapping[int, int], rows: Any, xp: Any) -> Lines:
    """The sum of the words, with one line for each distinct flip."""
    words = terms.form.words
    masks = np.array([word_masks(word.letters, shift) for word in words], np.int32)
    flip, signs, tested, value, ys = masks.T
    imaginary = np.array([word.imaginary for word in words])
    # Each Y brings a factor of -i, and an imaginary word one of i. These are the powers of -i.
    phases = np.array([1, -1j, -1, 1j])[(ys - imaginary) % 4]
    weights = xp.broadcast_to(xp.asarray(terms.coefficients), phases.shape) * phases
    flips, line_of = np.unique(flip, return_inverse=True)

    def entries(chosen: slice) -> Any:
        masks = (column[chosen, None] for column in (signs, tested, value))
        return signed(weights[chosen, None], rows, *masks, xp=xp)

    shape = (len(flips), rows.size)
    if xp is jnp:
        return Lines(flips, _added(entries(slice(None)), line_of, shape))
    # One word at a time, since the entries of all could be far larger than the matrix.
    totals = np.zeros(shape, complex)
    for index, line in enumerate(line_of):
        totals[line] += entries(slice(index, index + 1))[0]
    return Lines(flips, totals)


def _array_lines(array: Any, shifts: list[int], rows: Any) -> Lines:
    """A diagonal or a matrix, whose wires are at the bits `shifts` of a row's index."""
    # A diagonal is one line. The loop moves each bit between the array's index and the matrix's.
    own_flips = np.arange(len(array) if array.ndim == 2 else 1, dtype=np.int32)
    own_rows, flips = 0 * rows, 0 * own_flips
    for bit, shift in enumerate(reversed(shifts)):
        own_rows = own_rows | ((rows >> shift) & 1) << bit
        flips = flips | ((own_flips >> bit) & 1) << shift
    if array.ndim == 1:
        return Lines(flips, array[own_rows])
    return Lines(flips, array[own_rows, own_rows ^ own_flips[:, None]])


def _times(a: Lines, b: Lines) -> Lines:
    """The product of two matrices that act on distinct wires."""
    flips = (a.flips[:, None] ^ b.flips).ravel()
    return Lines(flips, (a.entries[:, None] * b.entries[None]).reshape(len(flips), -1))
