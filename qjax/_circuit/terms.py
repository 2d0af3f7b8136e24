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


class TermsForm(NamedTuple):
    """The static half of `Terms`."""

    words: tuple[Word, ...]
    shape: tuple[int, ...]  # of the coefficients
    array_wires: tuple[Wires, ...] = ()
    array_ranks: tuple[int, ...] = ()  # 1 for a diagonal, 2 for a matrix
    from_product: tuple[bool, ...] = ()  # whether `@` made an array, which may not be Hermitian
    # Whether a traced coefficient may well be zero, as one part of a complex number or as a sum.
    may_vanish: bool = False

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


def with_words(terms: Terms, coefficients: Any, words: Iterable[Word]) -> Terms:
    """The arrays of `terms`, times another sum of words."""
    form = terms.form._replace(words=tuple(words), shape=np.shape(coefficients))
    return Terms(coefficients, terms.arrays, form)


def without_identities(terms: Terms) -> Terms:
    return with_words(terms, terms.coefficients, map(Word.without_identities, terms.form.words))


def has_imaginary_words(all_terms: Iterable[Terms]) -> bool:
    return any(word.imaginary for terms in all_terms for word in terms.form.words)


def coefficients_at(terms: Terms, indices: Any) -> Any:
    """The coefficients of the words at `indices`, or the scalar that serves them all."""
    if terms.form.shape == ():
        return terms.coefficients
    with jax.ensure_compile_time_eval():
        return terms.coefficients[np.asarray(indices, int)]


def array_term(array: Any, wires: Wires, from_product: bool = False) -> Terms:
    """A diagonal or a matrix, alone."""
    form = TermsForm(
        words=(Word(()),),
        shape=(),
        array_wires=(wires,),
        array_ranks=(np.ndim(array),),
        from_product=(from_product,),
    )
    return Terms(1.0, (array,), form)


def wires_of(all_terms: Iterable[Terms]) -> Wires:
    return tuple(sorted(set().union(*(terms.form.wires for terms in all_terms))))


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
        elif all(isinstance(values, float) and shape == (1,) for values, shape in sized):
            pieces.append(np.array([values for values, _ in sized]))  # This is most long sums.
        else:
            vectors = [np.full(shape, np.asarray(values, float)) for values, shape in sized]
            pieces.append(np.concatenate(vectors))
    words = tuple(word for terms in all_terms for word in terms.form.words)
    coefficients = concatenate(pieces) if pieces else np.zeros(0)
    may_vanish = any(terms.form.may_vanish for terms in all_terms)
    return Terms(coefficients, (), TermsForm(words, (len(words),), may_vanish=may_vanish))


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
