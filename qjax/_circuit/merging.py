"""Adding up the coefficients of equal words."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from qjax._circuit.terms import Terms, join_terms, with_words
from qjax._circuit.values import is_traced, zero_like
from qjax._circuit.words import Word

# A sum of coefficients is zero if it is within this many roundings of their sizes.
_ROUNDINGS = 8
# Coefficients cancel if their sum is this small beside their sizes, as single precision leaves it.
_CANCELLED = 1e-6


def _arrays_key(terms: Terms) -> frozenset[Any]:
    return frozenset(zip(terms.form.array_wires, map(id, terms.arrays)))


def by_arrays(all_terms: Iterable[Terms]) -> list[list[Terms]]:
    """Groups of terms that multiply the very same arrays, or none."""
    groups: dict[frozenset[Any], list[Terms]] = {}
    for terms in all_terms:
        groups.setdefault(_arrays_key(terms), []).append(terms)
    return list(groups.values())


def rounding_of(all_terms: Iterable[Terms]) -> float:
    """The relative error to expect in a sum of these coefficients, or of their products."""
    dtypes = {getattr(terms.coefficients, "dtype", None) for terms in all_terms}
    is_single = any(dtype is not None and dtype.itemsize < 8 for dtype in dtypes)
    precision = np.finfo(np.float32) if is_single else np.finfo(np.float64)
    return _ROUNDINGS * float(precision.eps)


def merge_words(all_terms: Iterable[Terms], rounding: float, tolerance: float = 0.0) -> list[Terms]:
    """The same sum with each word once. The words must have no I letters.

    A concrete coefficient is dropped if `rounding` explains it, or it is within `tolerance` of 0.
    """
    merged = []
    for alike in by_arrays(all_terms):
        # The concrete terms are merged apart first, since only their zeros can be seen.
        traced = [terms for terms in alike if is_traced(terms.coefficients)]
        concrete = join_terms([terms for terms in alike if not is_traced(terms.coefficients)])
        total = _merge_concrete(concrete, rounding, tolerance)
        if traced:
            total = merge_traced(join_terms([total, *traced]))
        if total.form.words:
            form = alike[0].form._replace(
                words=total.form.words, shape=total.form.shape, may_vanish=total.form.may_vanish
            )
            merged.append(Terms(total.coefficients, alike[0].arrays, form))
    return merged


def _distinct(words: Sequence[Word]) -> tuple[list[Word], np.ndarray]:
    """The distinct words, in order of first use, and the place among them of each of `words`."""
    place_of: dict[Word, int] = {}
    places = np.array([place_of.setdefault(word, len(place_of)) for word in words], int)
    distinct = list(place_of)
    if len({word.imaginary for word in distinct}) < 2:
        return distinct, places
    # The real and the imaginary part of a coefficient stay side by side, to be listed as one.
    first_use: dict[Any, int] = {}
    order = np.argsort(
        [first_use.setdefault(word.letters, len(first_use)) for word in distinct], kind="stable"
    )
    return [distinct[index] for index in order.tolist()], np.argsort(order)[places]


def _merge_concrete(joined: Terms, rounding: float, tolerance: float) -> Terms:
    words, places = _distinct(joined.form.words)
    totals = np.bincount(places, joined.coefficients, len(words)).astype(float)
    sizes = np.bincount(places, np.abs(joined.coefficients), len(words))
    is_zero = np.isfinite(totals) & (np.abs(totals) <= np.maximum(rounding * sizes, tolerance))
    return with_words(joined, totals[~is_zero], itertools.compress(words, (~is_zero).tolist()))


def merge_traced(joined: Terms) -> Terms:
    """The same sum with each word once, and no coefficient dropped."""
    words, places = _distinct(joined.form.words)
    if np.array_equal(places, np.arange(len(places))):
        return joined
    zeros = jnp.broadcast_to(zero_like(joined.coefficients), (len(words),))
    return with_words(joined, zeros.at[places].add(joined.coefficients), words)


def uncancelled_words(all_terms: Iterable[Terms]) -> dict[Word, bool]:
    """The words with a factor of i that are not known to cancel, as in a Hermitian sum they do.

    Each comes with whether it may yet cancel, by the values of traced coefficients.
    """
    totals: dict[Any, tuple[Word, list[Any]]] = {}
    for terms in all_terms:
        words = terms.form.words
        if not any(word.imaginary for word in words):
            continue
        if is_traced(terms.coefficients):
            known: list[Any] = [None] * len(words)
        else:
            known = np.full(len(words), np.asarray(terms.coefficients, float)).tolist()
        arrays = _arrays_key(terms)
        for word, value in zip(words, known):
            if word.imaginary:
                _, values = totals.setdefault((word.without_identities(), arrays), (word, []))
                values.append(value)
                if value is None and terms.form.may_vanish:
                    values.append(None)  # It stands for several, which may cancel each other.
    return {
        word: None in values and len(values) > 1
        for word, values in totals.values()
        if None in values or not _cancel(values)
    }


def _cancel(values: list[float]) -> bool:
    return abs(sum(values)) <= _CANCELLED * sum(map(abs, values))
