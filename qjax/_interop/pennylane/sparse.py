"""Observables whose dense matrix would be far larger than they are.

In a tape, a sparse matrix or a projector on a state is applied straight to the final state. Where
an `Observable` is needed, a sparse matrix becomes Pauli words.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.indexing import reorder_wires
from qjax._caching import bounded_jit
from qjax._circuit.observables import DiagonalObservable, Hermitian, Observable, PauliSum
from qjax._circuit.wires import Wires
from qjax._interop.pennylane.moments import moments_from_image
from qjax._interop.pennylane.operations import describe
from qjax._interop.pennylane.values import HERMITIAN_TOLERANCE, UnsupportedError

# Up to this width, a matrix of too many words becomes a dense one, of at most 256 MiB.
_WIDEST_DENSE = 12
_MOST_WORDS = 100_000  # A wider matrix of more words than this is refused.


class SparseMatrix(NamedTuple):
    """The entries of a Hermitian matrix that are not zero."""

    rows: Any
    columns: Any
    values: Any

    @classmethod
    def of(cls, op: Any) -> "SparseMatrix":
        matrix = op.data[0].astype(complex)  # This copies, so the user's matrix is left alone.
        matrix.sum_duplicates()
        if not abs(matrix - matrix.conj().T).max() <= HERMITIAN_TOLERANCE * abs(matrix).max():
            raise UnsupportedError(
                f"The observable is not Hermitian: the matrix of {describe(op)} differs from its "
                "conjugate transpose. Measure (H + H.conj().T) / 2 for its Hermitian part."
            )
        entries = matrix.tocoo()
        return cls(entries.row, entries.col, entries.data)

    def times(self, columns: Array) -> Array:
        terms = self.values.astype(columns.dtype)[:, None] * columns[self.columns]
        return jnp.zeros_like(columns).at[self.rows].add(terms, indices_are_sorted=True)


class StateProjector(NamedTuple):
    """`|vector⟩⟨vector|`."""

    vector: Any

    def times(self, columns: Array) -> Array:
        vector = self.vector.astype(columns.dtype)[:, None]
        return vector * (vector.conj() * columns).sum(axis=0, keepdims=True)


@bounded_jit(0, 1)
def mean_and_variance(
    wires: Wires, keeps_norm: bool, matrix: SparseMatrix | StateProjector, state: Array
) -> tuple[Array, Array]:
    held = range(len(state).bit_length() - 1)
    leading = [*wires, *(wire for wire in held if wire not in wires)]
    columns = reorder_wires(state, held, leading).reshape(1 << len(wires), -1)
    return moments_from_image(columns, matrix.times(columns), (0, 1), keeps_norm)


def sparse_observable(op: Any, wires: Wires) -> Observable:
    """A `SparseHamiltonian` as Pauli words, or as a dense matrix if that is smaller.

    The entries whose row and column differ in the same bits belong to the words that flip those
    bits. The coefficients of these words are the Walsh-Hadamard transform of the entries.
    """
    rows, columns, values = SparseMatrix.of(op)
    size = 1 << len(wires)
    # A dense matrix costs about as much to apply as a word for each of its rows.
    most_words = max(64, size) if len(wires) <= _WIDEST_DENSE else _MOST_WORDS
    all_flips = rows ^ columns
    distinct_flips = np.unique(all_flips)
    coefficients, words, diagonal = [], [], Observable(())
    for flips in distinct_flips.tolist():
        line, is_on_line = np.zeros(size, complex), all_flips == flips
        line[rows[is_on_line]] = values[is_on_line]
        weights = _walsh_hadamard(line) / size
        # Weights that are only the transform's rounding give no word.
        (all_signs,) = np.nonzero(np.abs(weights) > 1e-15 * np.abs(line).max())
        if flips == 0 and len(all_signs) > len(wires) ** 2:
            # A diagonal of more words than an Ising model has is cheaper as one table.
            diagonal = DiagonalObservable(np.real(line), wires)
            continue
        if len(words) + len(all_signs) > most_words:
            return _dense_observable(op, wires)
        for signs in all_signs.tolist():
            # Y is -i times Z X.
            num_ys = (flips & signs).bit_count()
            coefficients.append((weights[signs] * 1j ** (num_ys % 4)).real)
            words.append(_word_of_masks(flips, signs, len(wires)))
    on = [tuple(wire for wire, letter in zip(wires, word) if letter != "I") for word in words]
    words = [word.replace("I", "") for word in words]
    return PauliSum.from_words(np.array(coefficients), words, on) + diagonal


def _word_of_masks(flips: int, signs: int, width: int) -> str:
    """The Pauli word that flips the bits `flips`, and takes its sign from the bits `signs`."""
    letters = []
    for bit in reversed(range(width)):
        is_flipped, is_signed = (flips >> bit) & 1, (signs >> bit) & 1
        if is_flipped:
            letters.append("Y" if is_signed else "X")
        else:
            letters.append("Z" if is_signed else "I")
    return "".join(letters)


def _dense_observable(op: Any, wires: Wires) -> Observable:
    if len(wires) > _WIDEST_DENSE:
        raise UnsupportedError(
            f"{describe(op)} is a sum of over {_MOST_WORDS} Pauli words, which is too many for an "
            "observable. Measure it alone in a QNode, which applies the sparse matrix as it is."
        )
    return Hermitian(op.data[0].toarray(), wires)


def _walsh_hadamard(line: np.ndarray) -> np.ndarray:
    for bit in range(len(line).bit_length() - 1):
        pairs = line.reshape(-1, 2, 1 << bit)
        line = np.stack([pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]], axis=1).ravel()
    return line
