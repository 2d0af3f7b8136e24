"""Each readout of a mixed state, as a probe and a function of the probe's values."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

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


def mixed_readout(readout: Readout, measured: Wires) -> MixedReadout:
    if isinstance(readout, Marginals):
        # Rounding can leave an impossible outcome just below zero, where a logarithm is NaN.
        def finish(values: Array, _: Any) -> Array:
            chances = on_each_wire(_FROM_Z, values)
            return chances - jax.lax.stop_gradient(jnp.minimum(chances, 0))

        return MixedReadout(AllWords(readout.wires, "IZ"), finish)
    if isinstance(readout, ReducedDensity):
        return MixedReadout(AllWords(readout.wires), lambda values, _: from_pauli_vector(values))
    assert isinstance(readout, Means | Variances)
    return _by_words(readout) or _by_density_matrix(readout, measured)


class _Term(NamedTuple):
    """`factor` times a word, times the coefficients in `rows`, is a part of the sum `owner`."""

    word: Word
    owner: int
    factor: float
    rows: tuple[int, ...]


def _by_words(readout: Means | Variances) -> MixedReadout | None:
    sums, count = readout.observables, len(readout.observables)
    if any(product.arrays for each in sums for product in each):
        return None
    terms = [
        _Term(word.without_identities(), owner, 1.0, (row,))
        for owner, each in enumerate(sums)
        for product in each
        for word, row in zip(product.words, product.rows)
    ]
    budget = len(terms) + _MOST_NEW_WORDS
    if isinstance(readout, Variances):
        # A multiple of the identity has no part in a variance, but its square would blur one.
        varying = [term for term in terms if term.word.letters]
        by_owner = [list(own) for _, own in itertools.groupby(varying, lambda term: term.owner)]
        if sum(len(own) ** 2 // 2 for own in by_owner) > _MOST_NEW_WORDS:
            return None
        terms = varying + [square for own in by_owner for square in _squared(own, count)]
    if sum(2 ** sum(letter in "01" for _, letter in term.word.letters) for term in terms) > budget:
        return None
    return _reading(terms, readout)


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


def _reading(terms: Sequence[_Term], readout: Means | Variances) -> MixedReadout:
    count, is_variance = len(readout.observables), isinstance(readout, Variances)
    # Row -1 is a coefficient of 1. A probe needs a word, so one is added that counts for nothing.
    words: list[PauliWord] = [()]
    rows: list[tuple[int, ...]] = [(-1, -1)]
    owners, factors = [0], [0.0]
    for term in terms:
        for factor, word in _as_paulis(term.word):
            words.append(word)
            owners.append(term.owner)
            factors.append(term.factor * factor)
            rows.append((*term.rows, -1)[:2])

    def weights(numbers: Numbers, dtype: np.dtype) -> Array:
        coefficients = jnp.append(numbers.weights(dtype), np.ones(1, dtype))
        first, second = np.array(rows, np.int32).T
        found = coefficients[first] * np.array(factors, dtype)
        return found * coefficients[second] if is_variance else found

    def finish(values: Array, numbers: Numbers) -> Array:
        values = values[count:] - values[:count] ** 2 if is_variance else values
        return values if readout.is_list else values[0]

    size = 2 * count if is_variance else count
    return MixedReadout(WordSums(tuple(words), tuple(owners), size), finish, weights)


def _by_density_matrix(readout: Means | Variances, measured: Wires) -> MixedReadout:
    """Applies each observable to ρ, as to a state whose further wires are ρ's columns."""
    size = 1 << len(measured)
    first_column = 1 + max(measured, default=0)
    wires = (*measured, *range(first_column, first_column + len(measured)))
    no_gates = LoweredProgram((), wires, (), False, None)

    def trace(planes: Array) -> Array:
        return planes.reshape(2, size, size)[0].trace()

    def one_value(observable: Sum, rho: Array, numbers: Numbers) -> Array:
        def apply(planes: Array) -> Array:
            return image(FinalState(planes, no_gates, WHOLE, planes, []), observable, numbers)

        applied = apply(rho)
        mean = trace(applied)
        if isinstance(readout, Means):
            return mean
        # This is `Tr (H - m)² ρ`, and then what a trace other than 1 adds to `Tr H²ρ - m²`.
        residual = applied - mean * rho
        return trace(apply(residual) - mean * residual) + mean**2 * (1 - trace(rho))

    def finish(values: Array, numbers: Numbers) -> Array:
        rho = to_planes(from_pauli_vector(values).ravel())
        found = jnp.stack([one_value(each, rho, numbers) for each in readout.observables])
        return found if readout.is_list else found[0]

    return MixedReadout(AllWords(measured), finish)
