"""The check that an observable is Hermitian, made each time that it is measured.

A check when it is built would not do. Its numbers may be traced or replaced, and the terms of a sum
such as `A @ B + B @ A` are Hermitian only together.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._circuit.guards import SLACK, nan_unless
from qjax._circuit.merging import by_arrays, merge_traced, uncancelled_words
from qjax._circuit.terms import (
    Terms,
    TermsForm,
    coefficients_at,
    has_imaginary_words,
    join_long_runs,
    join_terms,
    without_identities,
)
from qjax._circuit.values import (
    array_module,
    hermitian_tolerance,
    is_hermitian,
    is_traced,
    widen,
)
from qjax._circuit.wires import Wires
from qjax._circuit.words import Word

# Traced words with a factor of i cancel if they leave this share of the largest coefficient.
_TRACED_CANCELLED = 1e-4
_PRODUCT_RULE = (
    "To be measured, a coefficient must be real and the factors of a product must commute. "
    "For a commutator, measure 1j * commutator(a, b)."
)
_MATRIX_RULE = "Use (matrix + matrix.conj().T) / 2 to measure its Hermitian part."


def hermitian_terms(all_terms: Sequence[Terms]) -> tuple[Terms, ...]:
    """The same sum with every matrix Hermitian. One that is not raises, or is NaN if traced."""
    all_terms = _with_products_added(all_terms)
    uncancelled = uncancelled_words(all_terms)
    for word, may_cancel in uncancelled.items():
        if not may_cancel:
            raise _not_hermitian(f"its term {word}", _PRODUCT_RULE)
    if uncancelled:
        all_terms = _nan_unless_cancelled(all_terms)
    # Words with a factor of i have just been found to cancel.
    kept = [terms for terms in all_terms if not _is_all_imaginary(terms)]
    return with_checked_matrices(kept, products_too=True)


def _is_all_imaginary(terms: Terms) -> bool:
    return bool(terms.form.words) and all(word.imaginary for word in terms.form.words)


def _with_products_added(all_terms: Sequence[Terms]) -> list[Terms]:
    """Adds up the matrices that `@` made, if they are on the same wires and times the same word.

    Only their sum need be Hermitian.
    """
    kept = [terms for terms in all_terms if terms.form.from_product != (True,)]
    products = [terms for terms in all_terms if terms.form.from_product == (True,)]
    num_products = Counter(terms.form.array_wires for terms in products)
    alike: dict[tuple[Word, tuple[Wires, ...]], list[Terms]] = {}
    for terms in products:
        form, (matrix,) = terms.form, terms.arrays
        is_alone = num_products[form.array_wires] == 1
        needs_no_sum = is_alone or (not is_traced(matrix) and is_hermitian(matrix))
        # Many words that share a matrix are measured faster together, so they stay so if they can.
        if form.shape and needs_no_sum and not has_imaginary_words([terms]):
            kept.append(terms)
            continue
        for single in _word_by_word(terms):
            (word,) = single.form.words
            alike.setdefault((word.without_identities(), form.array_wires), []).append(single)
    return [*kept, *map(_added, alike.values())]


def _word_by_word(terms: Terms) -> Iterator[Terms]:
    """A term for each word that multiplies a matrix. The matrix takes any factor of i."""
    (matrix,), form = terms.arrays, terms.form
    for index, word in enumerate(form.words):
        coefficient = coefficients_at(terms, index)
        single = form._replace(words=(Word(word.letters),), shape=())
        with jax.ensure_compile_time_eval():
            own_matrix = 1j * matrix if word.imaginary else matrix
        yield Terms(coefficient, (own_matrix,), single)


def _nan_unless_cancelled(all_terms: Sequence[Terms]) -> list[Terms]:
    """The same sum, which is NaN unless its traced words with a factor of i cancel."""
    is_valid = True
    for alike in by_arrays(all_terms):
        joined = without_identities(join_terms(alike))
        imaginary_words = [word for word in joined.form.words if word.imaginary]
        if not imaginary_words or not is_traced(joined.coefficients):
            continue
        merged = merge_traced(joined)
        left_over = merged.coefficients[np.flatnonzero([w.imaginary for w in merged.form.words])]
        is_valid &= abs(left_over).max() <= _TRACED_CANCELLED * abs(joined.coefficients).max()
    one = nan_unless(is_valid, 1.0)
    joined_runs = join_long_runs(all_terms, traced_too=True)
    checked = [Terms(widen(t.coefficients) * one, t.arrays, t.form) for t in joined_runs]
    # This constant carries the NaN if every word has an i.
    return [*checked, Terms(0 * one, (), TermsForm((Word(()),), ()))]


def with_checked_matrices(all_terms: Sequence[Terms], products_too: bool) -> tuple[Terms, ...]:
    """The terms, with the matrices of `Hermitian` checked, and those of products if asked."""
    checked: dict[int, Any] = {}  # By identity, since many terms may share one matrix.

    def check(array: Any, wires: Wires, is_product: bool) -> Any:
        if np.ndim(array) < 2 or (is_product and not products_too):
            return array
        if id(array) not in checked:
            checked[id(array)] = _checked_matrix(array, wires, is_product)
        return checked[id(array)]

    def with_checked(terms: Terms) -> Terms:
        arrays = map(check, terms.arrays, terms.form.array_wires, terms.form.from_product)
        return Terms(terms.coefficients, tuple(arrays), terms.form)

    return tuple(with_checked(terms) if terms.arrays else terms for terms in all_terms)


def without_rounding(matrix: Any, scale: Any) -> Any:
    """`matrix`, less an anti-Hermitian part that rounding numbers of size `scale` explains.

    Where a product or a sum cancels, as that of two orthogonal projectors does, rounding is all
    that is left. The matrix alone could not then be told from one that is not Hermitian.
    """
    skew = (matrix - matrix.conj().T) / 2
    if is_traced(skew):
        skew = lax.stop_gradient(skew)  # The derivative stays that of the true product.
    is_rounding = abs(skew).max() <= hermitian_tolerance(matrix.dtype) * scale
    # This is a product and not an `if`, because `is_rounding` may be traced.
    return matrix - is_rounding * skew


def _added(alike: list[Terms]) -> Terms:
    """The sum of terms that differ only in their coefficient and their one matrix."""
    if len(alike) == 1:
        return alike[0]
    xp = array_module(alike)
    matrices = [xp.asarray(terms.coefficients) * xp.asarray(terms.arrays[0]) for terms in alike]
    scale = sum(abs(matrix).max() for matrix in matrices)
    return Terms(1.0, (without_rounding(sum(matrices), scale),), alike[0].form)


def _checked_matrix(matrix: Any, wires: Wires, is_product: bool) -> Any:
    if is_traced(matrix):
        return _hermitian_part_or_nan(widen(matrix))
    if is_hermitian(matrix):
        return matrix
    if is_product:
        raise _not_hermitian(f"its product on wires {wires}", _PRODUCT_RULE)
    # This matrix has replaced the one that `Hermitian` was given, so it gets a traced one's slack.
    if not is_hermitian(matrix, SLACK):
        raise _not_hermitian(f"its matrix on wires {wires}", _MATRIX_RULE)
    matrix = np.asarray(widen(matrix))
    return (matrix + matrix.conj().T) / 2


@jax.jit
def _hermitian_part_or_nan(matrix: Array) -> Array:
    # The gradient of the Hermitian part is Hermitian, so training keeps the matrix valid.
    adjoint = matrix.conj().T
    error = jnp.abs(lax.stop_gradient(matrix - adjoint))
    size = jnp.abs(lax.stop_gradient(matrix))
    return nan_unless(error.max() <= SLACK * size.max(), (matrix + adjoint) / 2)


def _not_hermitian(cause: str, rule: str) -> ValueError:
    return ValueError(f"The observable is not Hermitian, because of {cause}. {rule}")
