"""Observables checked, and split into structure and numbers."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._circuit.actions import common_basis, word_matrix
from qjax._circuit.gate import Gate
from qjax._circuit.observables import Measurable, Observable
from qjax._circuit.terms import Terms, TermsForm
from qjax._circuit.values import array_module, widen
from qjax._circuit.wires import Wires, check_in_range
from qjax._circuit.words import Word
from qjax._compiler.program import Packer
from qjax._runtime.arithmetic import as_dtype

Observables = Measurable | Iterable["Observables"]

_FEW_ARRAYS = 8  # which are each compiled as a pass of their own
_MOST_WORDS_OF_AN_ARRAY = 64


def list_observables(observable: Any, num_wires: int) -> tuple[list[Observable], bool]:
    """The checked observables of a nested list, and whether there was a list at all."""
    is_layer = isinstance(observable, Gate) and observable.form.is_layer
    if isinstance(observable, Measurable) and not is_layer:
        observable = observable.as_observable()
        check_in_range(observable.wires, num_wires, "The observable")
        return [observable], False
    if (
        not isinstance(observable, Iterable)
        or hasattr(observable, "shape")
        or type(observable) is str
    ):
        raise TypeError(
            f"observable must be an observable, such as Z(0), or a list of them, but got "
            f"{observable!r}. For a matrix, write Hermitian(matrix, wires)."
        )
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


def pack_observables(observables: Sequence[Observable]) -> tuple[tuple[Sum, ...], Numbers]:
    """The hashable structure of each observable, and the numbers of them all.

    An observable's words that multiply no array make one product, which comes first.
    """
    packer, arrays = Packer(), []
    all_terms = [each.terms for each in observables]
    if sum(bool(terms.arrays) for own in all_terms for terms in own) > _FEW_ARRAYS:
        all_terms = [tuple(map(_as_words, own)) for own in all_terms]
    refs = [[packer.add(terms.coefficients) for terms in own] for own in all_terms]
    starts = [0, *itertools.accumulate(operand.count for operand in packer.operands())]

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
    return tuple(sums), Numbers(packer.arrays(), arrays)


def _as_words(terms: Terms) -> Terms:
    """The same terms with a small array written as words, which compile as rows of a table."""
    form = terms.form
    if len(terms.arrays) != 1:
        return terms
    (array,), (wires,) = terms.arrays, form.array_wires
    letters = "IXYZ" if array.ndim == 2 else "01"
    if len(letters) ** len(wires) > _MOST_WORDS_OF_AN_ARRAY:
        return terms

    xp = array_module(terms)
    factors = ["".join(each) for each in itertools.product(letters, repeat=len(wires))]
    weights = xp.asarray(widen(array))
    if array.ndim == 2:
        # A Pauli word's weight is Tr(word · matrix) / size.
        duals = np.stack([word_matrix(factor).T for factor in factors]) / len(array)
        weights = (duals * weights[None]).sum(axis=(1, 2)).real
    words = [
        Word(tuple(sorted((*word.letters, *zip(wires, factor)))), word.imaginary)
        for word in form.words
        for factor in factors
    ]
    coefficients = xp.broadcast_to(xp.asarray(terms.coefficients), (len(form.words),))
    return Terms(xp.outer(coefficients, weights).ravel(), (), TermsForm((*words,), (len(words),)))


def _real_words(terms: Terms, first_row: int) -> tuple[list[Word], list[int]]:
    """The words with no factor of i, as the others cancel, and the row of each's coefficient."""
    stride = 1 if terms.form.shape else 0
    kept = [index for index, word in enumerate(terms.form.words) if not word.imaginary]
    return [terms.form.words[i] for i in kept], [first_row + i * stride for i in kept]


def count_words(sums: Iterable[Sum]) -> int:
    return sum(len(product.words) for products in sums for product in products)
