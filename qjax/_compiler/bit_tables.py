"""Permutations and Pauli words as bit masks and short index tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qjax._circuit.wires import Wires
from qjax._circuit.words import Masks, word_masks
from qjax._compiler.layout import PLANE
from qjax._compiler.steps import IndexMap, SignedTerms

_PART_BITS = 7

Flip = tuple[str, Wires]  # the values of an X gate's controls, and its wires, target last


def shifts(order: Sequence[int]) -> dict[int, int]:
    """The bit of an index that each of `order` stands for."""
    return {wire: bit for bit, wire in enumerate(reversed(order))}


def run_length(size: int, batch: int) -> int:
    """How many neighbours of a state of `size` make a row long enough to vectorise."""
    return 1 if size < 1 << 9 else 1 << (63 // batch).bit_length()


def xor_tables(columns: Sequence[int], constant: int = 0) -> tuple[np.ndarray, ...]:
    """Short tables whose outer XOR, at i, is `constant` XOR the `columns` that i's bits pick."""
    parts = []
    for low in range(0, max(1, len(columns)), _PART_BITS):
        part = [constant if low == 0 else 0]
        for column in columns[low : low + _PART_BITS]:
            part += [entry ^ column for entry in part]
        parts.append(np.array(part, np.uint32))
    return tuple(reversed(parts))


def index_map(flips: Sequence[Flip], source: Wires, target: Wires, padded: bool) -> IndexMap:
    """For each index in the order `target`, where in the order `source` to read it from.

    `flips` are applied to the index in turn. Until one has two controls they are affine over
    GF(2), and cost nothing: they only change the tables.
    """
    from_source, from_target = shifts(source), shifts(target)
    constant = len(target)
    # Each wire's value, as the set of target bits that it is the parity of.
    parity = {wire: 1 << bit for wire, bit in from_target.items()}
    folded = 0
    for values, wires in flips:
        if len(values) > 1:
            break
        parity[wires[-1]] ^= (parity[wires[0]] if values else 0) ^ ((values != "1") << constant)
        folded += 1
    columns = [
        sum((mask >> bit & 1) << from_source[wire] for wire, mask in parity.items())
        for bit in range(constant + 1)
    ]
    rest = [word_masks(zip(wires, values + "X"), from_source) for values, wires in flips[folded:]]
    rows = np.zeros((-(-len(rest) // 16) * 16 if padded else len(rest), 3), np.uint32)
    rows[: len(rest)] = np.reshape([(m.tested, m.value, m.flip) for m in rest], (-1, 3))
    return IndexMap(xor_tables(columns[:-1], columns[-1]), rows)


class RealWord(NamedTuple):
    """A word on a real state: its masks cover the PLANE, and all that is left is a sign."""

    sign: int
    masks: Masks


def sign_and_i(power: int) -> tuple[int, bool]:
    """`i**power` as a sign, and whether that multiplies i."""
    return (1 if power % 4 < 2 else -1), power % 2 == 1


def real_word(
    letters: Iterable[tuple[int, str]], shift: Mapping[int, int], times_i: bool
) -> RealWord:
    masks = word_masks(letters, shift)
    sign, has_i = sign_and_i(times_i - masks.ys)
    if has_i:  # i takes (re, im) to (-im, re)
        plane = 1 << shift[PLANE]
        masks = masks._replace(flip=masks.flip | plane, signs=masks.signs | plane)
    return RealWord(-sign if has_i else sign, masks)


def signed_terms(
    terms: Iterable[tuple[float, RealWord]], size: int, dtype: np.dtype
) -> SignedTerms:
    """Tables for `size` terms, of which those past `terms` are zero."""
    masks, weights = np.zeros((size, 3), np.uint32), np.zeros(size, dtype)
    for index, (weight, (sign, word)) in enumerate(terms):
        masks[index], weights[index] = (word.signs, word.tested, word.value), sign * weight
    return SignedTerms(masks, weights)
