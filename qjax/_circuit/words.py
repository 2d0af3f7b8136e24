"""Words of Paulis and projectors: their products, and their action as bit masks."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from qjax._circuit.actions import LETTERS
from qjax._circuit.wires import Wires


class Word(NamedTuple):
    """A product of letters on distinct wires, in ascending order; times i if `imaginary`."""

    letters: tuple[tuple[int, str], ...]
    imaginary: bool = False

    def without_identities(self) -> "Word":
        letters = tuple((wire, letter) for wire, letter in self.letters if letter != "I")
        return Word(letters, self.imaginary)

    def __str__(self) -> str:
        names = ["i"] if self.imaginary else []
        for wire, letter in self.letters:
            names.append(f"P{letter}({wire})" if letter in "01" else f"{letter}{wire}")
        return " ".join(names)


def make_word(letters: str, wires: Wires) -> Word:
    # An identity letter stays, so that its wire is checked against the circuit's.
    return Word(tuple(sorted(zip(wires, letters))))


def _expand(product: np.ndarray) -> list[tuple[complex, str]]:
    """A 2×2 matrix as a multiple of one letter if it is one, and otherwise as a sum of Paulis."""
    weights = {
        name: complex(np.vdot(letter, product) / np.vdot(letter, letter))
        for name, letter in LETTERS.items()
    }
    for name, weight in weights.items():
        if weight != 0 and np.array_equal(weight * LETTERS[name], product):
            return [(weight, name)]
    return [(weights[name], name) for name in "IXYZ" if weights[name] != 0]


_PRODUCTS = {(a, b): _expand(LETTERS[a] @ LETTERS[b]) for a in LETTERS for b in LETTERS}


def multiply_words(left: Word, right: Word) -> list[tuple[float, Word]]:
    """The product as a real sum of words."""
    a, b = dict(left.letters), dict(right.letters)
    wires = sorted(a | b)
    sums_by_wire = [_PRODUCTS[a.get(wire, "I"), b.get(wire, "I")] for wire in wires]
    phase = 1 + 0j
    for factor in left, right:
        if factor.imaginary:
            phase *= 1j
    products = []
    for choice in itertools.product(*sums_by_wire):
        weight = math.prod((weight for weight, _ in choice), start=phase)
        letters = tuple(zip(wires, (letter for _, letter in choice)))
        # Each letter's weight is real or imaginary, and so their product is one or the other.
        if weight.imag == 0:
            products.append((weight.real, Word(letters)))
        else:
            products.append((weight.imag, Word(letters, imaginary=True)))
    return products


class Masks(NamedTuple):
    """A word W, as the bits that it reads and flips:

    `(Wψ)[i] = (-1j)**ys · (-1)**popcount(i & signs) · [i & tested == value] · ψ[i ^ flip]`
    """

    flip: int
    signs: int
    tested: int
    value: int
    ys: int


def signed(weight: Any, index: Any, signs: Any, tested: Any, value: Any, xp: Any) -> Any:
    """`weight · (-1)**popcount(index & signs) · [index & tested == value]`, in NumPy or JAX."""
    is_odd = xp.bitwise_count(index & signs) & 1 == 1
    return xp.where(index & tested == value, xp.where(is_odd, -weight, weight), 0)


def word_masks(letters: Iterable[tuple[int, str]], shift: Mapping[int, int]) -> Masks:
    """The masks of a word, for a basis index that has each wire at bit `shift[wire]`."""
    bits = dict.fromkeys(LETTERS, 0)
    for wire, letter in letters:
        if letter != "I":
            bits[letter] |= 1 << shift[wire]
    return Masks(
        flip=bits["X"] | bits["Y"],
        signs=bits["Z"] | bits["Y"],
        tested=bits["0"] | bits["1"],
        value=bits["1"],
        ys=bits["Y"].bit_count(),
    )
