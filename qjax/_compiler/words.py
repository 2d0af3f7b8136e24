"""A list of Pauli words as tables, grouped by the amplitudes that they pair."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from qjax._circuit.wires import Wires
from qjax._circuit.words import Masks, Word, word_masks
from qjax._compiler.bit_tables import partner, shifts, signed_terms
from qjax._compiler.layout import PLANE
from qjax._compiler.schedule import MAX_TERMS
from qjax._compiler.steps import Partner, SignedTerms, Table
from qjax._compiler.stretches import padded_size


class WordGroups(NamedTuple):
    """Groups of one size, stacked. The words of a group share a partner, or are diagonal."""

    terms: SignedTerms
    partner: Partner | None
    words: Table  # the index of each term's word


@functools.lru_cache(maxsize=64)
def group_words(words: tuple[Word, ...], wires: Wires, dtype: np.dtype) -> tuple[WordGroups, ...]:
    """Tables that apply `words` to a state of `wires`."""
    shift, with_plane = shifts(wires), shifts((PLANE, *wires))
    by_partner: dict[tuple[int, bool], list[tuple[int, Masks]]] = {}
    for index, word in enumerate(words):
        masks = word_masks(word.letters, shift)
        by_partner.setdefault((masks.flip, masks.ys % 2 == 1), []).append((index, masks))

    by_size: dict[tuple[bool, int], list[WordGroups]] = {}
    for (flip, imaginary), members in by_partner.items():
        size = min(MAX_TERMS, padded_size(len(members)) if flip else len(members))
        pairs = partner(flip, imaginary, with_plane, dtype) if flip else None
        for start in range(0, len(members), size):
            indices, group = zip(*members[start : start + size])
            terms = signed_terms(((-1 if imaginary else 1, masks) for masks in group), size, dtype)
            padded = np.array(indices + (0,) * (size - len(indices)), np.int32)
            by_size.setdefault((bool(flip), size), []).append(WordGroups(terms, pairs, padded))
    return tuple(jax.tree.map(lambda *rows: np.stack(rows), *groups) for groups in by_size.values())
