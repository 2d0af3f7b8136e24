"""A list of Pauli words as tables, grouped by the amplitudes that they pair."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from qjax._circuit.wires import Wires
from qjax._circuit.words import Word
from qjax._compiler.bit_tables import RealWord, real_word, shifts, signed_terms
from qjax._compiler.layout import PLANE
from qjax._compiler.schedule import MAX_TERMS
from qjax._compiler.steps import SignedTerms, Table
from qjax._compiler.stretches import padded_size


class WordGroups(NamedTuple):
    """Groups of one size, stacked. The words of a group flip the same bits, or none."""

    terms: SignedTerms
    flip: Table | None
    words: Table  # the index of each term's word


@functools.lru_cache(maxsize=64)
def group_words(words: tuple[Word, ...], wires: Wires, dtype: np.dtype) -> tuple[WordGroups, ...]:
    """Tables that apply `words` to a state of `wires`."""
    shift = shifts((PLANE, *wires))
    by_flip: dict[int, list[tuple[int, RealWord]]] = {}
    for index, word in enumerate(words):
        real = real_word(word.letters, shift, times_i=False)
        by_flip.setdefault(real.masks.flip, []).append((index, real))

    by_size: dict[tuple[bool, int], list[WordGroups]] = {}
    for flip, members in by_flip.items():
        size = min(MAX_TERMS, padded_size(len(members)) if flip else len(members))
        for start in range(0, len(members), size):
            indices, group = zip(*members[start : start + size])
            terms = signed_terms(((1.0, real) for real in group), size, dtype)
            padded = np.array(indices + (0,) * (size - len(indices)), np.int32)
            groups = WordGroups(terms, np.uint32(flip) if flip else None, padded)
            by_size.setdefault((bool(flip), size), []).append(groups)
    return tuple(jax.tree.map(lambda *rows: np.stack(rows), *groups) for groups in by_size.values())
