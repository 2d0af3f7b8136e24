"""The terms that an observable sums."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax._circuit.values import check_still_real, check_unbatched, concatenate, is_traced, widen
from qjax._circuit.wires import Wires
from qjax._circuit.words import Word

MAX_DENSE_WIRES = 14
# A shorter run is left as it is written, since joining it would save few JAX operations.
_LONG_RUN = 8
# Coefficients cancel if their sum is this small beside their sizes, as single precision leaves it.
_CANCELLED = 1e-6


class TermsForm(NamedTuple):
    """The static half of `Terms`."""

    words: tuple[Word, ...]
    shape: tuple[int, ...]  # of the coefficients
    array_wires: tuple[Wires, ...] = ()
    array_ranks: tuple[int, ...] = ()  # 1 for a diagonal, 2 for a matrix
    from_product: tuple[bool, ...] = ()  # whether `@` made an array, which may not be Hermitian

    @property
    def wires(self) -> set[int]:
        in_words = {wire for word in self.words for wire, _ in word.letters}
        return in_words.union(*self.array_wires)

    def overlaps(self, other: "TermsForm") -> bool:
        """Whether an array of either shares a wire with anything of the other."""
        return self._has_array_on(other) or other._has_array_on(self)

    def _has_array_on(self, other: "TermsForm") -> bool:
        return any(not other.wires.isdisjoint(wires) for wires in self.array_wires)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Terms:
    """`sum(coefficient * word)`, times `arrays` on other wires. A scalar serves all words."""

    coefficients: Any
    arrays: tuple[Any, ...]
    form: TermsForm = field(metadata={"static": True})


def uncancelled_words(all_terms: Iterable[Terms]) -> list[Word]:
    """The words with a factor of i that are not known to cancel, as in a Hermitian sum they do."""
    totals: dict[Any, tuple[Word, list[Any]]] = {}
    for terms in all_terms:
        words = terms.form.words
        if not any(word.imaginary for word in words):
            continue
        # A traced coefficient counts as NaN, which cancels with nothing.
        known = np.nan if is_traced(terms.coefficients) else np.asarray(terms.coefficients, float)
        for word, value in zip(words, np.full(len(words), known)):
            if word.imaginary:
                key = (word.without_identities(), *map(id, terms.arrays))
                _, values = totals.setdefault(key, (word, []))
                values.append(value)
    return [word for word, values in totals.values() if not _cancel(values)]


def _cancel(values: list[Any]) -> bool:
    return abs(sum(values)) <= _CANCELLED * sum(map(abs, values))


def check_leaves(all_terms: Iterable[Terms]) -> None:
    """Refuses numbers that have been replaced by ones of another shape, or by complex ones."""
    for terms in all_terms:
        form = terms.form
        check_unbatched(terms.coefficients, form.shape, "An observable")
        check_still_real(terms.coefficients, "An observable")
        for array, wires, rank in zip(terms.arrays, form.array_wires, form.array_ranks):
            check_unbatched(array, (1 << len(wires),) * rank, "An observable")
            if rank == 1:
                check_still_real(array, "A DiagonalObservable")


def join_terms(all_terms: Sequence[Terms]) -> Terms:
    """The words of `all_terms`, without arrays, and one vector of their coefficients.

    The vector is in NumPy unless a coefficient is traced.
    """
    pieces = []
    for traced, run in itertools.groupby(all_terms, lambda terms: is_traced(terms.coefficients)):
        sized = [(terms.coefficients, (len(terms.form.words),)) for terms in run]
        if traced:
            pieces += [jnp.broadcast_to(widen(values), shape) for values, shape in sized]
        else:
            vectors = [np.full(shape, np.asarray(values, float)) for values, shape in sized]
            pieces.append(np.concatenate(vectors))
    words = tuple(word for terms in all_terms for word in terms.form.words)
    coefficients = concatenate(pieces) if pieces else np.zeros(0)
    return Terms(coefficients, (), TermsForm(words, (len(words),)))


def join_long_runs(all_terms: Iterable[Terms], traced_too: bool) -> list[Terms]:
    """The same sum, with each long run of plain words joined into one `Terms`.

    Traced arithmetic on a run is then one JAX operation, and not one for each word.
    """

    def kind(terms: Terms) -> tuple[bool, bool]:
        return bool(terms.arrays), is_traced(terms.coefficients)

    joined: list[Terms] = []
    for (has_arrays, traced), group in itertools.groupby(all_terms, kind):
        run = list(group)
        if len(run) >= _LONG_RUN and not has_arrays and (traced_too or not traced):
            check_leaves(run)
            run = [join_terms(run)]
        joined += run
    return joined
