"""Permutations and Pauli words as bit masks and short index tables."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from qjax._circuit.wires import Wires
from qjax._circuit.words import Masks, word_masks
from qjax._compiler.layout import PLANE
from qjax._compiler.steps import IndexMap, Partner, SignedTerms

_PART_BITS = 7

Flip = tuple[str, Wires]  # the values of an X gate's controls, and its wires, target last


def shifts(order: Sequence[int]) -> dict[int, int]:
    """The bit of an index that each of `order` stands for."""
    return {wire: bit for bit, wire in enumerate(reversed(order))}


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
    parts = []
    for low in range(0, constant, _PART_BITS):
        part = [columns[constant] if low == 0 else 0]
        for column in columns[low : min(low + _PART_BITS, constant)]:
            part += [entry ^ column for entry in part]
        parts.append(np.array(part, np.uint32))
    rest = [word_masks(zip(wires, values + "X"), from_source) for values, wires in flips[folded:]]
    rows = np.zeros((-(-len(rest) // 16) * 16 if padded else len(rest), 3), np.uint32)
    rows[: len(rest)] = np.reshape([(m.tested, m.value, m.flip) for m in rest], (-1, 3))
    return IndexMap(tuple(reversed(parts)), rows)


def partner(flip: int, times_i: bool, shift: Mapping[int, int], dtype: np.dtype) -> Partner:
    """`flip` is over the wires alone; the result's is over the index with the PLANE in it."""
    plane = shift[PLANE]
    low = flip & ((1 << plane) - 1)
    spread = ((flip ^ low) << 1) | (times_i << plane) | low
    return Partner(np.uint32(spread), np.array([-1 if times_i else 1, 1], dtype))


def signed_terms(terms: Iterable[tuple[float, Masks]], size: int, dtype: np.dtype) -> SignedTerms:
    """Tables for `size` terms, of which those past `terms` are zero."""
    masks, weights = np.zeros((size, 3), np.uint32), np.zeros(size, dtype)
    for index, (weight, word) in enumerate(terms):
        masks[index] = word.signs, word.tested, word.value
        weights[index] = weight * (-1) ** (word.ys // 2)  # the real factor of (-i)**ys
    return SignedTerms(masks, weights)
