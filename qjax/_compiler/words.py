"""A list of Pauli words as tables, grouped by the amplitudes that they pair."""

import statistics
from typing import NamedTuple

import numpy as np

from qjax._circuit.wires import Wires
from qjax._circuit.words import Word
from qjax._compiler.bit_tables import RealWord, real_word, run_length, shifts, signed_terms
from qjax._compiler.layout import PLANE
from qjax._compiler.schedule import MAX_TERMS
from qjax._compiler.steps import SignedTerms, Table
from qjax._compiler.stretches import padded_size


class WordPasses(NamedTuple):
    """Passes over the state, stacked. Each applies a few groups of words.

    The words of a group flip the same bits. The groups of a pass agree in the bits that lie
    within a row, so that slow part of the flip is done once for them all.
    """

    terms: SignedTerms  # (passes, groups, terms)
    words: Table  # (passes, groups, terms): which word each term is
    row_flips: Table | None  # (passes, groups)
    inner_flip: Table | None  # (passes,)


_Group = tuple[int, list[tuple[int, RealWord]]]  # the flip of a row's index, and numbered words


def plan_words(
    words: tuple[Word, ...], wires: Wires, batch: int, dtype: np.dtype
) -> tuple[int, list[WordPasses]]:
    """The length of a row, and the passes that apply `words` to a state of `wires`."""
    shift = shifts((PLANE, *wires))
    run, is_large = run_length(2 << len(wires), batch), batch << len(wires) >= 1 << 15
    by_flip: dict[int, list[tuple[int, RealWord]]] = {}
    for index, word in enumerate(words):
        real = real_word(word.letters, shift, times_i=False)
        by_flip.setdefault(real.masks.flip, []).append((index, real))

    # Groups of one size that need the same kinds of flip share their compiled code.
    sorts: dict[tuple[int, bool, bool], dict[int, list[_Group]]] = {}
    for flip, members in by_flip.items():
        size = min(MAX_TERMS, padded_size(len(members)) if flip else len(members))
        by_inner = sorts.setdefault((size, flip > 0, flip % run > 0), {})
        for start in range(0, len(members), size):
            by_inner.setdefault(flip % run, []).append((flip // run, members[start : start + size]))

    stacks = []
    for (size, flips, flips_inner), by_inner in sorts.items():
        # A group of several terms holds a table as large as one sample's state.
        most = 4 if size == 1 or batch >= 8 else 1 if is_large else 8
        together = min(most, statistics.median_high(map(len, by_inner.values())))
        passes = [
            (inner, (groups[start : start + together] + [(0, [])] * together)[:together])
            for inner, groups in by_inner.items()
            for start in range(0, len(groups), together)
        ]
        groups = [group for _, chunk in passes for group in chunk]
        shape = (len(passes), together, size)
        tables = [
            signed_terms(((1.0, w) for _, w in members), size, dtype) for _, members in groups
        ]
        masks, weights = map(np.stack, zip(*tables))
        numbers = [
            [index for index, _ in members] + [0] * (size - len(members)) for _, members in groups
        ]
        row_flips = np.array([flip for flip, _ in groups], np.uint32).reshape(shape[:2])
        stacks.append(
            WordPasses(
                SignedTerms(masks.reshape(*shape, 3), weights.reshape(shape)),
                np.array(numbers, np.int32).reshape(shape),
                row_flips if flips else None,
                np.array([inner for inner, _ in passes], np.uint32) if flips_inner else None,
            )
        )
    return run, stacks
