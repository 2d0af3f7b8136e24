"""The terms that an observable sums, and their dense matrix."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax._circuit.values import is_traced
from qjax._circuit.wires import Wires
from qjax._circuit.words import Word, word_entries

MAX_DENSE_WIRES = 14


class TermsForm(NamedTuple):
    """The static half of `Terms`."""

    words: tuple[Word, ...]
    shape: tuple[int, ...]  # of the coefficients
    array_wires: tuple[Wires, ...] = ()
    array_ranks: tuple[int, ...] = ()  # 1 for a diagonal, 2 for a matrix
    fault: str = ""  # why these terms cannot be measured, if they cannot

    @property
    def wires(self) -> set[int]:
        in_words = {wire for word in self.words for wire, _ in word.letters}
        return in_words.union(*self.array_wires)

    def overlaps(self, other: "TermsForm") -> bool:
        """Whether an array of either shares a wire with anything of the other."""
        pairs = ((self, other), (other, self))
        return any(not b.wires.isdisjoint(wires) for a, b in pairs for wires in a.array_wires)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Terms:
    """`sum(coefficient * word)`, times `arrays` on other wires. A scalar serves all words."""

    coefficients: Any
    arrays: tuple[Any, ...]
    form: TermsForm = field(metadata={"static": True})


def uncancelled_words(all_terms: Iterable[Terms]) -> list[Word]:
    """The words with a factor of i that are not known to cancel, as in a Hermitian sum they do."""
    totals: dict[Any, tuple[Word, list[Any]]] = {}
    for terms in all_terms:
        for index, word in enumerate(terms.form.words):
            if word.imaginary:
                known, position = not is_traced(terms.coefficients), index * bool(terms.form.shape)
                value = np.ravel(terms.coefficients)[position] if known else np.nan
                letters = tuple(pair for pair in word.letters if pair[1] != "I")
                totals.setdefault((letters, *map(id, terms.arrays)), (word, []))[1].append(value)
    return [
        w for w, values in totals.values() if not abs(sum(values)) <= 1e-6 * sum(map(abs, values))
    ]


def dense_matrix(all_terms: tuple[Terms, ...], wires: Wires) -> Any:
    """The matrix on `wires`: in NumPy, and so concrete and exact, unless a number is traced."""
    if len(wires) > MAX_DENSE_WIRES:
        raise ValueError(
            f"A dense observable has at most {MAX_DENSE_WIRES} wires, but this one needs "
            f"{len(wires)}. expval measures Pauli words, and matrices on distinct wires, without."
        )
    xp: Any = jnp if any(map(is_traced, jax.tree.leaves(all_terms))) else np
    index = np.arange(2 ** len(wires))
    shift = {wire: len(wires) - 1 - position for position, wire in enumerate(wires)}
    # Indexed [flipped bits, row]; a word, with one entry a row, fills one line of that.
    lines: dict[int, Any] = {}
    for terms in all_terms:
        factor_lines: dict[int, Any] = {0: np.ones(len(index))}
        for array, on in zip(terms.arrays, terms.form.array_wires):
            factor_lines = _times_array(factor_lines, xp.asarray(array), index, map(shift.get, on))
        coefficients = xp.broadcast_to(xp.asarray(terms.coefficients), (len(terms.form.words),))
        for coefficient, word in zip(coefficients, terms.form.words):
            flip, entries = word_entries(word, shift, index)
            for other, line in factor_lines.items():
                lines[flip ^ other] = lines.get(flip ^ other, 0) + coefficient * entries * line
    table = xp.stack([0j * index, *lines.values()])
    line_of = np.zeros(len(index), np.int32)
    line_of[list(lines)] = 1 + np.arange(len(lines))
    return table[line_of[index[:, None] ^ index], index[:, None]]


def _times_array(
    lines: dict[int, Any], array: Any, index: np.ndarray, shifts: Iterable[Any]
) -> dict[int, Any]:
    bits = list(enumerate(reversed(list(shifts))))
    row = sum((((index >> shift) & 1) << bit for bit, shift in bits), 0 * index)
    if array.ndim == 1:
        return {flip: line * array[row] for flip, line in lines.items()}
    return {
        flip ^ sum(((local >> bit) & 1) << shift for bit, shift in bits): (
            line * array[row, row ^ local]
        )
        for local in range(len(array))
        for flip, line in lines.items()
    }
