"""A sum's words as one list, and their coefficients as one vector."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from qjax._circuit.terms import Terms
from qjax._circuit.values import is_traced
from qjax._circuit.words import Word


def list_words(all_terms: Sequence[Terms]) -> tuple[Any, list[Word]]:
    """The coefficients, in NumPy unless one is traced, and the words without their I letters.

    The sum must be Hermitian: words with a factor of i then cancel, and are left out.
    """
    xp: Any = jnp if any(is_traced(terms.coefficients) for terms in all_terms) else np
    pieces, words = [], []
    for terms in all_terms:
        real = [index for index, word in enumerate(terms.form.words) if not word.imaginary]
        values = terms.coefficients
        values = values if is_traced(values) else np.asarray(values, float)
        pieces.append(values.reshape(-1)[np.array(real, int) * bool(terms.form.shape)])
        for index in real:
            words.append(Word(tuple(p for p in terms.form.words[index].letters if p[1] != "I")))
    return xp.concatenate(pieces or [np.zeros(0)]), words
