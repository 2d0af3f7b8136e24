"""Each readout of a mixed state, as a probe and a function of the probe's values."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.draws import quotient
from qjax._arrays.pauli_basis import from_pauli_vector, on_each_wire
from qjax._arrays.planes import to_planes
from qjax._backends.density.probes import AllWords, PauliWord, Probe, WordSums
from qjax._circuit.wires import Wires
from qjax._circuit.words import Word, multiply_words
from qjax._program.lowering import LoweredProgram
from qjax._readout.amplitudes import Marginals, ReducedDensity
from qjax._readout.final_state import FinalState, Readout
from qjax._readout.images import image
from qjax._readout.moments import Means, Variances
from qjax._readout.observables import Numbers, Sum
from qjax._sharding.split import WHOLE

# Past this many Pauli words from projectors or from squares, the density matrix is cheaper.
_MOST_NEW_WORDS = 20_000
_FROM_Z = np.array([[0.5, 0.5], [0.5, -0.5]])  # takes ⟨I⟩ and ⟨Z⟩ to the chances of 0 and 1
_AS_PAULIS = {"0": ((0.5, "I"), (0.5, "Z")), "1": ((0.5, "I"), (-0.5, "Z"))}


class MixedReadout(NamedTuple):
    probe: Probe
    finish: Callable[[Array, Any], Array]  # from the probe's values and the readout's numbers
    weights: Callable[[Any, np.dtype], Array] = lambda numbers, dtype: jnp.ones(1, dtype)


def mixed_readout(readout: Readout, measured: Wires, keeps_trace: bool) -> MixedReadout:
    """`keeps_trace` says whether all of the program's operations do."""
    if isinstance(readout, Marginals):
        return MixedReadout(AllWords(readout.wires, "IZ"), lambda values, _: _chances(values))
    if isinstance(readout, ReducedDensity):
        return MixedReadout(AllWords(readout.wires), lambda values, _: from_pauli_vector(values))
    if isinstance(readout, Means):
        return _means(readout, measured)
    assert isinstance(readout, Variances)
    return _variances(readout, measured, keeps_trace)


def _not_negative(values: Array) -> Array:
    """Rounding can leave a zero just below zero, where a logarithm or a root is NaN."""
    return values - jax.lax.stop_gradient(jnp.minimum(values, 0))


def _chances(values: Array) -> Array:
    """From the words of I and Z. A matrix that is not positive keeps its negative diagonal."""
    chances = on_each_wire(_FROM_Z, values)
    rounding = math.sqrt(jnp.finfo(values.dtype).eps) * jnp.abs(values[0])
    return jnp.where(chances > -rounding, _not_negative(chances), chances)


def _means(readout: Means, measured: Wires) -> MixedReadout:
    sums = readout.observables

    def from_words(values: Array, _: Numbers) -> Array:
        return values if readout.is_list else values[0]

    def from_matrix(values: Array, numbers: Numbers) -> Array:
        rho = _Matrix.of(values, measured)
        return from_words(jnp.stack([rho.times(each, numbers).trace() for each in sums]), numbers)

    terms = _terms(sums)
    if terms is None or not _are_few(terms, len(terms)):
        return MixedReadout(AllWords(measured), from_matrix)
    return _word_sums(terms, len(sums), from_words)


def _variances(readout: Variances, measured: Wires, keeps_trace: bool) -> MixedReadout:
    """As for a pure state, offsets are set aside, since their squares would blur a variance."""
    sums = readout.without_offsets().observables
    count = len(sums)

    def from_words(values: Array, numbers: Numbers) -> Array:
        totals, squares, trace = values[:count], values[count:-1], values[-1]
        means = quotient(totals, trace)
        spreads = _not_negative(squares - means * totals)
        return readout.from_spreads(spreads, means, trace, keeps_trace, numbers)

    def from_matrix(values: Array, numbers: Numbers) -> Array:
        # The first entry is the trace, without the rounding of a sum over the diagonal.
        rho, trace = _Matrix.of(values, measured), values[0]
        means, spreads = [], []
        for observable in sums:
            applied = rho.times(observable, numbers)
            mean = quotient(applied.trace(), trace)
            residual = rho._replace(planes=applied.planes - mean * rho.planes)
            spreads.append(residual.times(observable, numbers).trace() - mean * residual.trace())
            means.append(mean)
        found = _not_negative(jnp.stack(spreads))
        return readout.from_spreads(found, jnp.stack(means), trace, keeps_trace, numbers)

    terms = _terms_with_squares(sums)
    if terms is None:
        return MixedReadout(AllWords(measured), from_matrix)
    return _word_sums([*terms, _Term(Word(()), 2 * count, 1.0, ())], 2 * count + 1, from_words)


class _Term(NamedTuple):
    """`factor` times a word, times the coefficients in `rows`, is a part of the sum `owner`."""

    word: Word
    owner: int
    factor: float
    rows: tuple[int, ...]


def _terms(sums: Sequence[Sum]) -> list[_Term] | None:
    """None if an observable holds an array."""
    if any(product.arrays for each in sums for product in each):
        return None
    return [
        _Term(word.without_identities(), owner, 1.0, (row,))
        for owner, each in enumerate(sums)
        for product in each
        for word, row in zip(product.words, product.rows)
    ]


def _terms_with_squares(sums: Sequence[Sum]) -> list[_Term] | None:
    """Those of each sum, and then of each one's square. None if there would be too many."""
    if (terms := _terms(sums)) is None:
        return None
    by_owner = [list(own) for _, own in itertools.groupby(terms, lambda term: term.owner)]
    if sum(len(own) ** 2 // 2 for own in by_owner) > _MOST_NEW_WORDS:
        return None
    found = terms + [square for own in by_owner for square in _squared(own, len(sums))]
    return found if _are_few(found, len(terms)) else None


def _are_few(terms: Sequence[_Term], given: int) -> bool:
    """Whether they make few more Pauli words than the observables were `given` with."""
    projectors = (sum(letter in "01" for _, letter in term.word.letters) for term in terms)
    return sum(2**count for count in projectors) <= given + _MOST_NEW_WORDS


def _squared(terms: Sequence[_Term], count: int) -> list[_Term]:
    squares = []
    for a, b in itertools.combinations_with_replacement(terms, 2):
        # In `ab + ba` the imaginary words cancel, and the others double.
        for factor, word in multiply_words(a.word, b.word):
            if not word.imaginary:
                weight = factor if a is b else 2 * factor
                squares.append(
                    _Term(word.without_identities(), count + a.owner, weight, a.rows + b.rows)
                )
    return squares


def _as_paulis(word: Word) -> list[tuple[float, PauliWord]]:
    wires = [wire for wire, _ in word.letters]
    choices = (_AS_PAULIS.get(letter, ((1.0, letter),)) for _, letter in word.letters)
    return [
        (
            math.prod(weight for weight, _ in choice),
            tuple((wire, letter) for wire, (_, letter) in zip(wires, choice) if letter != "I"),
        )
        for choice in itertools.product(*choices)
    ]


def _word_sums(
    terms: Sequence[_Term], size: int, finish: Callable[[Array, Any], Array]
) -> MixedReadout:
    # Row -1 is a coefficient of 1. A probe needs a word, so one is added that counts for nothing.
    words: list[PauliWord] = [()]
    rows: list[tuple[int, ...]] = [(-1, -1)]
    owners, factors = [0], [0.0]
    for term in terms:
        for factor, word in _as_paulis(term.word):
            words.append(word)
            owners.append(term.owner)
            factors.append(term.factor * factor)
            rows.append((*term.rows, -1, -1)[:2])

    def weights(numbers: Numbers, dtype: np.dtype) -> Array:
        coefficients = jnp.append(numbers.weights(dtype), np.ones(1, dtype))
        first, second = np.array(rows, np.int32).T
        return coefficients[first] * coefficients[second] * np.array(factors, dtype)

    return MixedReadout(WordSums(tuple(words), tuple(owners), size), finish, weights)


class _Matrix(NamedTuple):
    """A matrix on the `measured` wires, held as a state whose further wires are its columns."""

    planes: Array
    measured: Wires

    @classmethod
    def of(cls, pauli_vector: Array, measured: Wires) -> "_Matrix":
        return cls(to_planes(from_pauli_vector(pauli_vector).ravel()), measured)

    def trace(self) -> Array:
        """Its real part."""
        size = 1 << len(self.measured)
        return self.planes.reshape(2, size, size)[0].trace()

    def times(self, observable: Sum, numbers: Numbers) -> "_Matrix":
        """With `observable` applied from the left."""
        first_column = 1 + max(self.measured, default=0)
        wires = (*self.measured, *range(first_column, first_column + len(self.measured)))
        no_gates = LoweredProgram((), wires, (), False, None)
        state = FinalState(self.planes, no_gates, WHOLE, self.planes, [])
        return self._replace(planes=image(state, observable, numbers))
