"""The readouts on the host, each with its gradient.

A state is `(2**width, columns)`, and a result and its cotangent are `(size, columns)`.
"""

import abc
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.extend.backend import register_backend_cache

from qjax._arrays.sums import Folding
from qjax._backends.general.words import WordRows, word_rows
from qjax._circuit.wires import Wires
from qjax._readout.amplitudes import Amplitudes, Marginals
from qjax._readout.final_state import Readout
from qjax._readout.moments import Means, Variances


class HostNumbers(NamedTuple):
    """Those of the observables."""

    weights: np.ndarray  # the joined coefficients, with a column for each of the state's, or one
    arrays: Sequence[np.ndarray]  # which all columns share


class HostReadout(abc.ABC):
    shape: tuple[int, ...]  # of one state's result
    passes: int = 1  # over the state, which a result takes
    calls: int = 0  # of the programs for words, among which the passes are shared out

    @abc.abstractmethod
    def read(self, state: np.ndarray, numbers: HostNumbers) -> np.ndarray: ...

    @abc.abstractmethod
    def dual(self, state: np.ndarray, numbers: HostNumbers, cotangent: np.ndarray) -> np.ndarray:
        """λ, such that a change dψ changes the loss by `Re⟨λ|dψ⟩`."""

    def add_weights_cotangent(
        self, state: np.ndarray, numbers: HostNumbers, cotangent: np.ndarray, totals: np.ndarray
    ) -> None:
        """Only a readout of observables has weights."""
        raise NotImplementedError


class _HostAmplitudes(HostReadout):
    def __init__(self, width: int) -> None:
        self.shape = (1 << width,)

    def read(self, state: np.ndarray, numbers: HostNumbers) -> np.ndarray:
        return state

    def dual(self, state: np.ndarray, numbers: HostNumbers, cotangent: np.ndarray) -> np.ndarray:
        return cotangent.conj()  # JAX holds a complex cotangent as the conjugate of λ.


class _HostMarginals(HostReadout):
    def __init__(self, places: Wires, width: int) -> None:
        self.shape = (1 << len(places),)
        self._folding = Folding.of(range(width), places)
        # The axis of each measured wire, while those are in the state's order.
        self._axes = [sorted(places).index(place) for place in places] + [len(places)]
        self._by_wire = (2,) * len(places) + (-1,)

    def read(self, state: np.ndarray, numbers: HostNumbers) -> np.ndarray:
        squares = (state.real**2 + state.imag**2).reshape(*self._folding.shape, -1)
        marginals = squares.sum(axis=self._folding.others, dtype=float)
        return marginals.reshape(self._by_wire).transpose(self._axes).reshape(*self.shape, -1)

    def dual(self, state: np.ndarray, numbers: HostNumbers, cotangent: np.ndarray) -> np.ndarray:
        shape, others = self._folding
        in_order = cotangent.reshape(self._by_wire).transpose(np.argsort(self._axes))
        kept = [1 if axis in others else size for axis, size in enumerate(shape)]
        return (2 * in_order.reshape(*kept, -1) * state.reshape(*shape, -1)).reshape(state.shape)


class _HostMeans(HostReadout):
    def __init__(self, readout: Means, wires: Wires, width: int) -> None:
        self._count = len(readout.observables)
        self._groups = word_rows(readout.observables, wires, width)
        self.shape = (self._count,) if readout.is_list else ()
        self.passes = sum(len(group.masks) for group in self._groups)
        self.calls = len(self._groups)

    def read(self, state: np.ndarray, numbers: HostNumbers) -> np.ndarray:
        totals = np.zeros((self._count, state.shape[1]))
        for group in self._groups:
            means = group.overlaps(state, group.apply_arrays(numbers.arrays, state))
            np.add.at(totals, group.owners, numbers.weights[group.sources] * means)
        return totals

    def dual(self, state: np.ndarray, numbers: HostNumbers, cotangent: np.ndarray) -> np.ndarray:
        total = np.zeros_like(state)
        for group in self._groups:
            weights = 2 * cotangent[group.owners] * numbers.weights[group.sources]
            total = group.add_image(weights, group.apply_arrays(numbers.arrays, state), total)
        return total

    def add_weights_cotangent(
        self, state: np.ndarray, numbers: HostNumbers, cotangent: np.ndarray, totals: np.ndarray
    ) -> None:
        for group in self._groups:
            means = group.overlaps(state, group.apply_arrays(numbers.arrays, state))
            np.add.at(totals, group.sources, cotangent[group.owners] * means)


class _HostVariances(HostReadout):
    """`‖(H - m)ψ‖²` for the mean m, which is the variance only if ψ is normalised."""

    def __init__(self, readout: Variances, wires: Wires, width: int) -> None:
        self._each = [word_rows([observable], wires, width) for observable in readout.observables]
        self.shape = (len(self._each),) if readout.is_list else ()
        self.passes = sum(2 + len(group.masks) for groups in self._each for group in groups)
        self.calls = sum(2 + len(groups) for groups in self._each)

    def read(self, state: np.ndarray, numbers: HostNumbers) -> np.ndarray:
        variances = np.zeros((len(self._each), state.shape[1]))
        for index, groups in enumerate(self._each):
            residual, _ = _residual(groups, state, numbers)
            variances[index] = _inner(residual, residual)
        return variances

    def dual(self, state: np.ndarray, numbers: HostNumbers, cotangent: np.ndarray) -> np.ndarray:
        total = np.zeros_like(state)
        for groups, own_cotangent in zip(self._each, cotangent):
            residual, mean = _residual(groups, state, numbers)
            twice_applied = _varying_image(groups, residual, numbers) - mean * residual
            total += 2 * own_cotangent * twice_applied
        return total

    def add_weights_cotangent(
        self, state: np.ndarray, numbers: HostNumbers, cotangent: np.ndarray, totals: np.ndarray
    ) -> None:
        for groups, own_cotangent in zip(self._each, cotangent):
            residual, _ = _residual(groups, state, numbers)
            for group in groups:
                overlaps = group.overlaps(residual, group.apply_arrays(numbers.arrays, state))
                np.add.at(totals, group.sources, 2 * own_cotangent * overlaps * _is_varying(group))


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left.conj() * right).real.sum(axis=0, dtype=float)


def _is_varying(group: WordRows) -> np.ndarray:
    """Multiples of the identity add to the mean alone, and a large one would blur the rest."""
    return group.masks.any(axis=-1, keepdims=True) | bool(group.arrays)


def _varying_image(groups: list[WordRows], state: np.ndarray, numbers: HostNumbers) -> np.ndarray:
    total = np.zeros_like(state)
    for group in groups:
        weights = numbers.weights[group.sources] * _is_varying(group)
        total = group.add_image(weights, group.apply_arrays(numbers.arrays, state), total)
    return total


def _residual(
    groups: list[WordRows], state: np.ndarray, numbers: HostNumbers
) -> tuple[np.ndarray, np.ndarray]:
    """`(H - m)ψ`, and m."""
    image, norm = _varying_image(groups, state, numbers), _inner(state, state)
    mean = (_inner(state, image) / np.where(norm > 0, norm, 1)).astype(state.real.dtype)
    return image - mean * state, mean


HOST_READOUTS = (Amplitudes, Marginals, Means, Variances)


# The same Hamiltonian is often measured after many circuits.
@functools.lru_cache(maxsize=16)
def host_readout(readout: Readout, wires: Wires, width: int) -> HostReadout:
    """For a state of `width` that holds `wires` first."""
    if isinstance(readout, Means):
        return _HostMeans(readout, wires, width)
    if isinstance(readout, Variances):
        return _HostVariances(readout, wires, width)
    if isinstance(readout, Marginals):
        return _HostMarginals(tuple(map(wires.index, readout.wires)), width)
    return _HostAmplitudes(width)


register_backend_cache(host_readout, "qjax's rows of words")
