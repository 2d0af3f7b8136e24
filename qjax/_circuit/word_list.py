"""A sum's words as one list, and their coefficients as one vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qjax._circuit.terms import Terms, join_terms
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
