"""Every word of one list times every word of another."""

import enum
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qjax._circuit.words import Word, multiply_words

_MANY_PAIRS = 32  # Fewer are multiplied faster one by one than NumPy can start.
# A letter's code has a bit for X and one for Z, so the code of a product is an exclusive or.
_LETTERS = "IXZY"
_CODES = bytes.maketrans(_LETTERS.encode(), bytes(range(4)))
# The power of i in the product of two letters, by their codes. For example, X Z is -i Y.
_POWERS_OF_I = np.array([[0, 0, 0, 0], [0, 0, 3, 1], [0, 1, 0, 3], [0, 3, 1, 0]], np.uint8)


class Part(enum.Enum):
    """Which words of a product `a b` are wanted."""

    ALL = enum.auto()
    HERMITIAN = enum.auto()  # those with no factor of i
    ANTICOMMUTING = enum.auto()  # those that change sign in `b a`, which make `(a b - b a) / 2`


class Products(NamedTuple):
    """For each k, `left[from_left[k]] right[from_right[k]]` holds `weights[k] words[k]`."""

    from_left: Any
    from_right: Any
    weights: Any
    words: list[Word]


def multiply_all(
    left: Sequence[Word], right: Sequence[Word], part: Part, keep_identities: bool
) -> Products:
    """With `keep_identities`, a word has a letter on each wire of its factors, if only an I."""
    if len(left) * len(right) >= _MANY_PAIRS:
        wires = sorted({wire for word in (*left, *right) for wire, _ in word.letters})
        a, b = _tabulate(left, wires), _tabulate(right, wires)
        if a is not None and b is not None:
            return _multiply_tables(a, b, wires, part, keep_identities)
    products = Products([], [], [], [])
    for (i, first), (j, second) in itertools.product(enumerate(left), enumerate(right)):
        for weight, word in multiply_words(first, second):
            if part is Part.HERMITIAN and word.imaginary:
                continue
            # Letters are Hermitian, so just the factors of i that they make change sign in `b a`.
            letters_make_i = word.imaginary ^ first.imaginary ^ second.imaginary
            if part is Part.ANTICOMMUTING and not letters_make_i:
                continue
            products.from_left.append(i)
            products.from_right.append(j)
            products.weights.append(weight)
            products.words.append(word if keep_identities else word.without_identities())
    return products


class _Table(NamedTuple):
    """Pauli words as arrays, with a row for each word and a column for each wire."""

    codes: np.ndarray
    is_written: np.ndarray  # whether the word has a letter there, if only an I
    imaginary: np.ndarray


def _tabulate(words: Sequence[Word], wires: list[int]) -> _Table | None:
    """None if a word has a projector, whose products are sums of words."""
    pairs = [pair for word in words for pair in word.letters]
    letters = "".join([letter for _, letter in pairs])
    if "0" in letters or "1" in letters:
        return None
    codes = np.frombuffer(letters.encode().translate(_CODES), np.uint8)
    rows = np.repeat(np.arange(len(words)), [len(word.letters) for word in words])
    columns = np.searchsorted(wires, [wire for wire, _ in pairs])
    shape = len(words), len(wires)
    imaginary = np.array([word.imaginary for word in words], np.uint8)
    table = _Table(np.zeros(shape, np.uint8), np.zeros(shape, bool), imaginary)
    table.codes[rows, columns] = codes
    table.is_written[rows, columns] = True
    return table


def _multiply_tables(
    a: _Table, b: _Table, wires: list[int], part: Part, keep_identities: bool
) -> Products:
    # One matmul sums the powers of i over the wires for all pairs, so only the wanted are built.
    is_letter = np.eye(4, dtype=np.float32)[a.codes].reshape(len(a.codes), -1)
    with_letter = _POWERS_OF_I.T[b.codes].reshape(len(b.codes), -1).astype(np.float32)
    of_letters = (is_letter @ with_letter.T).astype(np.int32)
    powers = of_letters + a.imaginary[:, None] + b.imaginary
    if part is Part.ANTICOMMUTING:
        is_wanted = of_letters & 1
    elif part is Part.HERMITIAN:
        is_wanted = ~powers & 1
    else:
        is_wanted = np.ones(powers.shape, bool)
    from_a, from_b = np.nonzero(is_wanted)
    powers = powers[from_a, from_b]
    codes = a.codes[from_a] ^ b.codes[from_b]
    is_written = a.is_written[from_a] | b.is_written[from_b] if keep_identities else codes != 0
    words = _words(_Table(codes, is_written, powers & 1 == 1), wires)
    return Products(from_a, from_b, np.where(powers & 2, -1.0, 1.0), words)


def _words(table: _Table, wires: list[int]) -> list[Word]:
    # All words share one object for each letter on each wire.
    every_pair = np.fromiter(itertools.product(wires, _LETTERS), object, 4 * len(wires))
    numbers = table.codes + 4 * np.arange(len(wires), dtype=np.int32)
    pairs = tuple(every_pair[numbers[table.is_written]].tolist())
    ends = [0, *table.is_written.sum(axis=1).cumsum().tolist()]
    letters = [pairs[start:end] for start, end in itertools.pairwise(ends)]
    return list(map(Word._make, zip(letters, table.imaginary.tolist())))
