"""Multiples, products, powers and commutators of sums of terms.

Coefficients are always real. A factor of i belongs to a word, so a complex number times a word is
two words, and a sum is Hermitian if those with an i cancel.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax._circuit.dense import dense_matrix
from qjax._circuit.hermiticity import with_checked_matrices, without_rounding
from qjax._circuit.merging import merge_words, rounding_of, uncancelled_words
from qjax._circuit.terms import (
    Terms,
    TermsForm,
    array_term,
    check_leaves,
    coefficients_at,
    has_imaginary_words,
    join_long_runs,
    wires_of,
    with_words,
    without_identities,
)
from qjax._circuit.values import array_module, frozen, is_hermitian, is_traced, widen
from qjax._circuit.wires import Wires
from qjax._circuit.word_products import Part, multiply_all
from qjax._circuit.words import Word

Sum = Sequence[Terms]


def scale(all_terms: Sum, factor: Any) -> list[Terms]:
    """The sum times a real or complex scalar."""
    if is_traced(factor):
        all_terms = join_long_runs(all_terms, traced_too=False)
    scaled = (Terms(_times(t.coefficients, factor), t.arrays, t.form) for t in all_terms)
    if type(factor) is float or not np.iscomplexobj(factor):
        return list(scaled)
    check_leaves(all_terms)
    return list(map(with_real_coefficients, scaled))


def _times(a: Any, b: Any) -> Any:
    """The product, concrete if both are, and with no JAX operation for a factor of 1."""
    if isinstance(a, float) and a == 1:
        return b
    if type(a) is float and type(b) in (float, complex):
        return a * b
    with jax.ensure_compile_time_eval():
        return widen(a) * widen(b)


def with_real_coefficients(terms: Terms) -> Terms:
    """The same terms, whose coefficients may be complex, with each factor of i moved to a word."""
    values, form = terms.coefficients, terms.form
    if type(values) is float or not np.iscomplexobj(values):
        return terms
    if form.shape == () and any(form.from_product):
        return _with_number_in_matrix(terms)
    # The imaginary part turns a word that has an i already into minus the word without.
    signs = np.array([-1 if word.imaginary else 1 for word in form.words], np.int8)
    xp = array_module(values)
    values = xp.broadcast_to(xp.asarray(values), signs.shape)
    parts = xp.stack([values.real, values.imag * signs], axis=1).ravel()
    if xp is jnp:
        words = [each for word in form.words for each in (word, _times_i(word))]
        return with_words(Terms(None, terms.arrays, form._replace(may_vanish=True)), parts, words)
    # A part that is only rounding, as the real part of exp(iπ/2) is, makes no word.
    rounding = rounding_of([Terms(parts, (), form)]) * np.repeat(abs(values), 2)
    is_kept = ~(np.isfinite(parts) & (abs(parts) <= rounding))
    is_kept[::2] |= ~is_kept[1::2]  # A zero keeps its word, as it does if it is real.
    kept = np.flatnonzero(is_kept).tolist()
    words = [_times_i(form.words[k // 2]) if k % 2 else form.words[k // 2] for k in kept]
    return with_words(terms, parts[is_kept], words)


def _times_i(word: Word) -> Word:
    """Up to a sign."""
    return Word(word.letters, not word.imaginary)


def _with_number_in_matrix(terms: Terms) -> Terms:
    """The matrix of a product need not be Hermitian, so it can take a complex factor itself."""
    arrays, index = list(terms.arrays), terms.form.from_product.index(True)
    arrays[index] = _times(terms.coefficients, arrays[index])
    return Terms(1.0, tuple(arrays), terms.form)


def multiply(left: Sum, right: Sum) -> list[Terms]:
    """The product, with a term for each pair of words."""
    # In the square of an observable the anti-Hermitian words cancel in pairs.
    is_square = left is right and not has_imaginary_words(left)
    pairs = _pairs(left, right)
    if _overlap(pairs):
        return [_dense_product(left, right)]
    part = Part.HERMITIAN if is_square else Part.ALL
    products = [_product(a, b, part, keep_identities=True) for a, b in pairs]
    if has_imaginary_words(products) and not uncancelled_words(products):
        # Words that cancel are dropped now. Once they are traced, nothing could tell.
        products = [_product(a, b, Part.HERMITIAN, keep_identities=True) for a, b in pairs]
    return products


def power(base: Sum, exponent: int) -> list[Terms]:
    """`base` to a positive power. Words are merged at each step, or their number would explode."""
    result = factor = simplify(base)
    # Every power of a Hermitian sum is Hermitian, so its words with an i need not be made.
    is_hermitian_sum = not has_imaginary_words(factor) and not any(t.arrays for t in factor)
    part, rounding = Part.HERMITIAN if is_hermitian_sum else Part.ALL, rounding_of(base)
    for _ in range(exponent - 1):
        pairs = _pairs(result, factor)
        if _overlap(pairs):
            result = [_dense_product(result, factor)]
        else:
            products = (_product(a, b, part, keep_identities=False) for a, b in pairs)
            result = merge_words(products, rounding)
    return result


def commute(left: Sum, right: Sum) -> list[Terms]:
    """`left right - right left`, merged. Pairs of words that commute are never multiplied."""
    pairs = _pairs(left, right)
    if _overlap(pairs):
        return [_dense_product(left, right), *scale([_dense_product(right, left)], -1.0)]
    halves = (_product(a, b, Part.ANTICOMMUTING, keep_identities=False) for a, b in pairs)
    return scale(merge_words(halves, rounding_of([*left, *right])), 2.0)


def simplify(all_terms: Sum, tolerance: float = 0.0) -> list[Terms]:
    check_leaves(all_terms)
    uncancelled = uncancelled_words(all_terms)
    merged = merge_words(map(without_identities, all_terms), rounding_of(all_terms), tolerance)
    # A sum that could be measured still can. Traced words with an i that may cancel each other
    # are now one word, whose coefficient may be zero.
    if any(uncancelled.values()):
        return [Terms(t.coefficients, t.arrays, t.form._replace(may_vanish=True)) for t in merged]
    # Words with an i that cancelled nearly, as in single precision, must leave no remainder.
    if not uncancelled and has_imaginary_words(merged):
        return [real for real in map(_hermitian_words, merged) if real.form.words]
    return merged


def _hermitian_words(terms: Terms) -> Terms:
    kept = [index for index, word in enumerate(terms.form.words) if not word.imaginary]
    words = [terms.form.words[index] for index in kept]
    return with_words(terms, coefficients_at(terms, kept), words)


def _pairs(left: Sum, right: Sum) -> list[tuple[Terms, Terms]]:
    """Each part of one sum with each of the other. A long run of words is one part."""
    if len(left) > 1 or len(right) > 1:
        left, right = (join_long_runs(each, traced_too=True) for each in (left, right))
    check_leaves([*left, *right])
    return list(itertools.product(left, right))


def _overlap(pairs: list[tuple[Terms, Terms]]) -> bool:
    return any(a.form.overlaps(b.form) for a, b in pairs)


def _product(a: Terms, b: Terms, part: Part, keep_identities: bool) -> Terms:
    """The product of two sums whose arrays share no wire with anything of the other."""
    from_a, from_b, weights, words = multiply_all(a.form.words, b.form.words, part, keep_identities)
    # One word keeps a scalar coefficient, for which `_times` may need no JAX operation.
    weights = weights[0] if len(weights) == 1 else np.asarray(weights, float)
    coefficients = _times(_times(weights, coefficients_at(a, from_a)), coefficients_at(b, from_b))
    form = TermsForm(
        tuple(words),
        np.shape(coefficients),
        a.form.array_wires + b.form.array_wires,
        a.form.array_ranks + b.form.array_ranks,
        a.form.from_product + b.form.from_product,
        a.form.may_vanish or b.form.may_vanish,
    )
    return Terms(coefficients, a.arrays + b.arrays, form)


def dense(all_terms: Sum, wires: Wires, xp: Any) -> Any:
    """The matrix of a sum that need not be Hermitian."""
    return dense_matrix(with_checked_matrices(all_terms, products_too=False), wires, xp)


def _dense_product(left: Sum, right: Sum) -> Terms:
    wires = wires_of([*left, *right])
    # A concrete factor of a traced product is traced too, or it would be a huge constant.
    xp = array_module([left, right])
    a, b = dense(left, wires, xp), dense(right, wires, xp)
    product = jnp.matmul(a, b, precision="highest") if xp is jnp else frozen(a @ b)
    if xp is jnp or not is_hermitian(product):
        # No entry of the product exceeds the length of a row of `a` times that of a column of `b`.
        size = xp.linalg.norm(a, axis=1).max() * xp.linalg.norm(b, axis=0).max()
        product = without_rounding(product, size)
    return array_term(product, wires, from_product=True)
