"""Observables checked, and split into structure and numbers."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.planes import as_dtype
from qjax._circuit.actions import common_basis, word_matrix
from qjax._circuit.gate import Gate
from qjax._circuit.mistakes import foreign_owner
from qjax._circuit.observables import Measurable, Observable, not_an_observable
from qjax._circuit.terms import Terms, TermsForm
from qjax._circuit.values import array_module, widen
from qjax._circuit.wires import Wires, check_in_range
from qjax._circuit.words import Word
from qjax._program.program import Packer

Observables = Measurable | Iterable["Observables"]

_FEW_ARRAYS = 8  # which are each compiled as a pass of their own
_MOST_WORDS_OF_ARRAYS = 256
# Words pass over so many amplitudes in a tenth of the time that one array takes to compile.
_AMPLITUDES_A_COMPILE = 1 << 22


def list_observables(observable: Any, num_wires: int) -> tuple[list[Observable], bool]:
    """The checked observables of a nested list, and whether there was a list at all."""
    is_layer = isinstance(observable, Gate) and observable.form.is_layer
    if isinstance(observable, Measurable) and not is_layer:
        observable = observable.as_observable()
        check_in_range(observable.wires, num_wires, "The observable")
        return [observable], False
    is_one_object = hasattr(observable, "shape") or type(observable) is str
    if not isinstance(observable, Iterable) or is_one_object or foreign_owner(observable):
        rule = "observable must be an observable, such as Z(0), or a list of them"
        raise not_an_observable(observable, rule)
    return [each for item in observable for each in list_observables(item, num_wires)[0]], True


def measured_bases(observables: Iterable[Observable]) -> dict[int, str]:
    """For each wire that is measured, the basis that every observable is diagonal in there."""
    letters: dict[int, set[str]] = {}
    for terms in (terms for observable in observables for terms in observable.terms):
        pairs = [pair for word in terms.form.words for pair in word.letters if pair[1] != "I"]
        for wires, rank in zip(terms.form.array_wires, terms.form.array_ranks):
            pairs += [(wire, "Z" if rank == 1 else "?") for wire in wires]
        for wire, letter in pairs:
            letters.setdefault(wire, set()).add(letter)
    return {wire: common_basis("".join(found)) for wire, found in letters.items()}


class Product(NamedTuple):
    """A weighted sum of words, times any arrays on other wires."""

    words: tuple[Word, ...]
    rows: tuple[int, ...]  # where each word's coefficient is, in `Numbers.weights`
    array_wires: tuple[Wires, ...] = ()
    arrays: tuple[int, ...] = ()  # where each array is, in `Numbers.arrays`


Sum = tuple[Product, ...]  # the structure of one observable


class Numbers(NamedTuple):
    """The numbers of a list of observables."""

    coefficients: list[Any]
    arrays: list[Any]

    def weights(self, dtype: np.dtype) -> Array:
        """Every coefficient, in one vector."""
        vectors = [as_dtype(array, dtype).ravel() for array in self.coefficients]
        return jnp.concatenate(vectors) if vectors else jnp.zeros(0, dtype)


def pack_observables(
    observables: Sequence[Observable], num_wires: int | None = None
) -> tuple[tuple[Sum, ...], Numbers]:
    """The hashable structure of each observable, and the numbers of them all.

    An observable's words that multiply no array make one product, which comes first. Given the
    `num_wires` of the state, many arrays are written as words where that is the cheaper way.
    """
    packer, arrays = Packer(), []
    all_terms = [each.terms for each in observables]
    num_arrays = sum(len(terms.arrays) for own in all_terms for terms in own)
    if num_arrays > _FEW_ARRAYS and num_wires is not None:
        most_words = min(_MOST_WORDS_OF_ARRAYS, _AMPLITUDES_A_COMPILE >> num_wires)
        all_terms = [tuple(_as_words(terms, most_words) for terms in own) for own in all_terms]
    refs = [[packer.add(terms.coefficients) for terms in own] for own in all_terms]
    starts = [0, *itertools.accumulate(operand.num_items for operand in packer.types())]

    sums = []
    for own_terms, own_refs in zip(all_terms, refs):
        plain_words, plain_rows, products = [], [], []
        for terms, ref in zip(own_terms, own_refs):
            words, rows = _real_words(terms, starts[ref.operand] + ref.offset)
            if not terms.arrays:
                plain_words += words
                plain_rows += rows
            elif words:
                places = range(len(arrays), len(arrays) + len(terms.arrays))
                arrays += terms.arrays
                products.append(Product((*words,), (*rows,), terms.form.array_wires, (*places,)))
        if plain_words:
            products.insert(0, Product(tuple(plain_words), tuple(plain_rows)))
        sums.append(tuple(products))
    return tuple(sums), Numbers(packer.operands(), arrays)


def _as_words(terms: Terms, most_words: int) -> Terms:
    """The same terms with small arrays written as words, which compile as rows of a table."""
    form = terms.form
    if not terms.arrays or math.prod(np.size(array) for array in terms.arrays) > most_words:
        return terms
    xp, words = array_module(terms), list(form.words)
    coefficients = xp.broadcast_to(xp.asarray(terms.coefficients), (len(words),))
    for array, wires in zip(terms.arrays, form.array_wires):
        letters = "IXYZ" if array.ndim == 2 else "01"
        factors = ["".join(each) for each in itertools.product(letters, repeat=len(wires))]
        weights = xp.asarray(widen(array))
        if array.ndim == 2:
            weights = (_pauli_duals(len(wires)) * weights[None]).sum(axis=(1, 2)).real
        coefficients = xp.outer(coefficients, weights).ravel()
        words = [
            Word(tuple(sorted((*word.letters, *zip(wires, factor)))), word.imaginary)
            for word in words
            for factor in factors
        ]
    return Terms(coefficients, (), TermsForm(tuple(words), (len(words),)))


@functools.cache
def _pauli_duals(width: int) -> np.ndarray:
    """A word's weight in a matrix is `Tr(word · matrix) / size`, which is its dot with these."""
    words = map("".join, itertools.product("IXYZ", repeat=width))
    return np.stack([word_matrix(word).T for word in words]) / 2**width


def _real_words(terms: Terms, first_row: int) -> tuple[list[Word], list[int]]:
    """The words with no factor of i, as the others cancel, and the row of each's coefficient."""
    stride = 1 if terms.form.shape else 0
    kept = [index for index, word in enumerate(terms.form.words) if not word.imaginary]
    return [terms.form.words[i] for i in kept], [first_row + i * stride for i in kept]


def count_words(sums: Iterable[Sum]) -> int:
    return sum(len(product.words) for products in sums for product in products)
