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

    def __str__(self) -> str:
        names = [f"P{l}({wire})" if l in "01" else f"{l}{wire}" for wire, l in self.letters]
        return " ".join(["i"] * self.imaginary + names)


def make_word(letters: str, wires: Wires) -> Word:
    # An identity letter stays, so that its wire is checked against the circuit's.
    return Word(tuple(sorted(zip(wires, letters))))


def _expand(product: np.ndarray) -> list[tuple[complex, str]]:
    """A 2×2 matrix as a multiple of one letter if it is one, and otherwise as a sum of Paulis."""
    weights = {
        name: complex(np.vdot(letter, product) / np.vdot(letter, letter))
        for name, letter in LETTERS.items()
    }
    single = [
        (w, name) for name, w in weights.items() if w and (w * LETTERS[name] == product).all()
    ]
    return single or [(weights[name], name) for name in "IXYZ" if weights[name]]


_PRODUCTS = {(a, b): _expand(LETTERS[a] @ LETTERS[b]) for a in LETTERS for b in LETTERS}


def multiply_words(left: Word, right: Word) -> list[tuple[float, Word]]:
    """The product as a real sum of words."""
    a, b = dict(left.letters), dict(right.letters)
    wires = sorted(a | b)
    products = []
    for choice in itertools.product(*(_PRODUCTS[a.get(w, "I"), b.get(w, "I")] for w in wires)):
        weight = math.prod((w for w, _ in choice), start=1j ** (left.imaginary + right.imaginary))
        letters = tuple(zip(wires, (letter for _, letter in choice)))
        products.append((weight.real + weight.imag, Word(letters, weight.imag != 0)))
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
    y = bits["Y"]
    return Masks(bits["X"] | y, bits["Z"] | y, bits["0"] | bits["1"], bits["1"], y.bit_count())
