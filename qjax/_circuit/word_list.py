"""A sum's words as one list, and their coefficients as one vector."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from qjax._circuit.terms import Terms, check_leaves, join_terms
from qjax._circuit.values import is_traced
from qjax._circuit.wires import Wires
from qjax._circuit.words import Word


def list_words(all_terms: Sequence[Terms]) -> tuple[Any, list[Word]]:
    """The coefficients, in NumPy unless one is traced, and the words without their I letters.

    The sum must be Hermitian: words with a factor of i then cancel, and are left out.
    """
    joined = join_terms(all_terms)
    real = [index for index, word in enumerate(joined.form.words) if not word.imaginary]
    words = [joined.form.words[index].without_identities() for index in real]
    if len(real) == len(joined.form.words):
        return joined.coefficients, words
    return joined.coefficients[np.array(real, int)], words


def _complex_terms(words: Sequence[Word]) -> Iterator[list[int]]:
    """The indices of each term's words. A term has several if its coefficient is complex."""
    for _, group in itertools.groupby(range(len(words)), lambda index: words[index].letters):
        run = list(group)
        if len({words[index].imaginary for index in run}) == 2:
            yield run
        else:
            yield from ([index] for index in run)


def count_terms(all_terms: Iterable[Terms]) -> int:
    count = 0
    for terms in all_terms:
        words = terms.form.words
        is_complex = len({word.imaginary for word in words}) == 2
        count += sum(1 for _ in _complex_terms(words)) if is_complex else len(words)
    return count


def list_terms(all_terms: Sequence[Terms]) -> Iterator[tuple[Any, str, Wires]]:
    """Each term as `(coefficient, word, wires)`, with a Python number unless that is traced."""
    check_leaves(all_terms)
    for terms in all_terms:
        if terms.arrays:
            raise TypeError(
                f"Only a sum of words can be listed, but this observable holds an array on wires "
                f"{terms.form.array_wires[0]}. Use matrix(observable, n) to see its entries."
            )
        words, vector = terms.form.words, join_terms([terms]).coefficients
        if not words:
            continue
        values = jnp.unstack(vector) if is_traced(vector) else vector.tolist()
        for indices in _complex_terms(words):
            parts = [1j * values[i] if words[i].imaginary else values[i] for i in indices]
            letters = words[indices[0]].letters
            word, wires = "".join(letter for _, letter in letters), tuple(w for w, _ in letters)
            yield sum(parts), word, wires
