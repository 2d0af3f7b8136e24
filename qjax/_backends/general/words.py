"""Observables as rows of words, which the general programs take as data."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qjax._backends.general import programs
from qjax._backends.general.rows import Row, word_row
from qjax._circuit.wires import Wires
from qjax._readout.observables import Product, Sum

WORDS_A_PASS = 8


class WordRows(NamedTuple):
    """Words that multiply the same arrays, as `(passes, WORDS_A_PASS)`.

    The words of a pass flip the same bits, and have the same phase but for its sign.
    """

    masks: np.ndarray
    phases: np.ndarray  # of each pass: 1 or i
    signs: np.ndarray  # 0 where a pass is padded
    owners: np.ndarray  # the observable that each word is of
    sources: np.ndarray  # where each word's coefficient is, among the joined coefficients
    arrays: tuple[tuple[int, Wires], ...]  # each one's number, and its places in the index

    def overlaps(self, left: np.ndarray, state: np.ndarray) -> np.ndarray:
        """`Re⟨left|word|ψ⟩` of each word, by column."""
        return self.signs[..., None] * programs.word_overlaps(self.masks, self.phases, left, state)

    def add_image(self, weights: np.ndarray, state: np.ndarray, total: np.ndarray) -> np.ndarray:
        """`total + Σ weight · word · ψ`."""
        weights = np.where(self.signs[..., None], self.signs[..., None] * weights, 0)
        return programs.word_image(self.masks, self.phases, weights, state, total)

    def apply_arrays(self, arrays: Sequence[np.ndarray], state: np.ndarray) -> np.ndarray:
        for number, places in self.arrays:
            array, front = arrays[number].astype(state.dtype), range(len(places))
            by_wire = state.reshape((2,) * (len(state).bit_length() - 1) + (-1,))
            moved = np.moveaxis(by_wire, places, front)
            rows = moved.reshape(len(array), -1)
            rows = array @ rows if array.ndim == 2 else array[:, None] * rows
            state = np.moveaxis(rows.reshape(moved.shape), front, places).reshape(state.shape)
        return state


def word_rows(observables: Sequence[Sum], wires: Wires, width: int) -> list[WordRows]:
    """For a state of `width` that holds `wires` first. All plain words go together."""
    owned = [(owner, product) for owner, each in enumerate(observables) for product in each]
    groups = [[pair] for pair in owned if pair[1].arrays]
    if plain := [pair for pair in owned if not pair[1].arrays]:
        groups.append(plain)
    return [_rows_of_group(group, wires, width) for group in groups]


@functools.lru_cache(maxsize=1 << 12)
def _placed_row(letters: tuple[tuple[int, str], ...], wires: Wires, width: int) -> Row:
    return word_row([(wires.index(wire), x) for wire, x in letters if x != "I"], width)


def _rows_of_group(group: list[tuple[int, Product]], wires: Wires, width: int) -> WordRows:
    by_pass: dict[tuple[int, complex], list[tuple[int, ...]]] = {}
    for owner, product in group:
        for word, source in zip(product.words, product.rows):
            row = _placed_row(word.letters, wires, width)
            phase = 1j if row.phase.imag else 1
            entry = (*row.masks, int((row.phase / phase).real), owner, source)
            by_pass.setdefault((row.masks[0], phase), []).append(entry)

    entries, phases = [], []
    for (_, phase), own in by_pass.items():
        # The padding is a copy of a word, with the sign 0.
        *masks, _, owner, source = own[-1]
        own += [(*masks, 0, owner, source)] * (-len(own) % WORDS_A_PASS)
        entries += own
        phases += [phase] * (len(own) // WORDS_A_PASS)
    table = np.array(entries, int).reshape(-1, WORDS_A_PASS, 7)
    signs, owners, sources = np.moveaxis(table[..., 4:], -1, 0)
    _, first = group[0]
    places = [tuple(map(wires.index, own)) for own in first.array_wires]
    arrays = tuple(zip(first.arrays, places))
    masks = table[..., :4].astype(np.uint32)
    return WordRows(masks, np.array(phases, complex), signs, owners, sources, arrays)
