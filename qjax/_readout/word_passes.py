"""A list of Pauli words as tables, grouped by the amplitudes that they pair."""

import math
import statistics
from typing import Any, NamedTuple

import numpy as np

from qjax._arrays.indexing import row_length, shifts
from qjax._arrays.signs import (
    MAX_TERMS,
    RealWord,
    SignedTerms,
    padded_size,
    real_word,
    signed_terms,
)
from qjax._circuit.wires import Wires
from qjax._circuit.words import Word


class WordPasses(NamedTuple):
    """Passes over the state, stacked. Each applies a few groups of words.

    The words of a group flip the same bits. The groups of a pass agree in the bits that lie
    within a row, so that slow part of the flip is done once for them all.
    """

    terms: SignedTerms  # (passes, groups, terms)
    words: Any  # (passes, groups, terms): which word each term is
    row_flips: Any | None  # (passes, groups)
    inner_flip: Any | None  # (passes,)


class _WordGroup(NamedTuple):
    row_flip: int
    members: list[tuple[int, RealWord]]  # each with its number


_MANY_REALS = 1 << 16  # in the batch, past which a table of that size counts


class _Sort(NamedTuple):
    """Groups of one size that need the same kinds of flip share their compiled code."""

    size: int
    flips: bool
    flips_within_rows: bool


def plan_words(
    words: tuple[Word, ...], bits: Wires, batch: int, dtype: np.dtype
) -> tuple[int, list[WordPasses]]:
    """The length of a row, and the passes that apply `words` to a state whose index has `bits`."""
    shift, row = shifts(bits), row_length(1 << len(bits), batch)
    by_flip: dict[int, list[tuple[int, RealWord]]] = {}
    for index, word in enumerate(words):
        real = real_word(word.letters, shift, times_i=False)
        by_flip.setdefault(real.masks.flip, []).append((index, real))

    sorts: dict[_Sort, dict[int, list[_WordGroup]]] = {}
    for flip, members in by_flip.items():
        row_flip, inner_flip = divmod(flip, row)
        # There is one diagonal group, so padding it would share nothing.
        size = min(MAX_TERMS, padded_size(len(members)) if flip else len(members))
        by_inner = sorts.setdefault(_Sort(size, flip > 0, inner_flip > 0), {})
        for start in range(0, len(members), size):
            group = _WordGroup(row_flip, members[start : start + size])
            by_inner.setdefault(inner_flip, []).append(group)

    stacks = []
    for sort, by_inner in sorts.items():
        usual = statistics.median_high(map(len, by_inner.values()))
        together = min(usual, _most_groups_a_pass(sort, batch, len(bits)))
        stacks.append(_stacked_passes(sort, by_inner, together, dtype))
    return row, stacks


def places_of_words(stacks: list[WordPasses]) -> np.ndarray:
    """Where each word is among the terms of `stacks`, laid end to end."""
    words = np.concatenate([stack.words for stack in stacks], axis=None)
    # The terms that pad a group have no weight.
    places = np.flatnonzero(np.concatenate([stack.terms.weights for stack in stacks], axis=None))
    return places[np.argsort(words[places])].astype(np.uint32)


def _most_groups_a_pass(sort: _Sort, batch: int, num_bits: int) -> int:
    """A group of several words holds a table as large as one sample's state, which limits them."""
    if sort.size == 1 or batch >= 8:
        return 4
    return 1 if batch << num_bits >= _MANY_REALS else 8


def _stacked_passes(
    sort: _Sort, by_inner: dict[int, list[_WordGroup]], together: int, dtype: np.dtype
) -> WordPasses:
    inner_flips, groups = [], []
    for inner_flip, alike in by_inner.items():
        passes = math.ceil(len(alike) / together)
        inner_flips += [inner_flip] * passes
        groups += alike + [_WordGroup(0, [])] * (passes * together - len(alike))

    shape = (len(inner_flips), together, sort.size)
    tables = [signed_terms(((1.0, w) for _, w in g.members), sort.size, dtype) for g in groups]
    masks, weights = map(np.stack, zip(*tables))
    numbers = np.zeros((len(groups), sort.size), np.int32)
    for own_numbers, group in zip(numbers, groups):
        own_numbers[: len(group.members)] = [index for index, _ in group.members]
    row_flips = np.array([group.row_flip for group in groups], np.uint32).reshape(shape[:2])
    return WordPasses(
        SignedTerms(masks.reshape(*shape, 3), weights.reshape(shape)),
        numbers.reshape(shape),
        row_flips if sort.flips else None,
        np.array(inner_flips, np.uint32) if sort.flips_within_rows else None,
    )
