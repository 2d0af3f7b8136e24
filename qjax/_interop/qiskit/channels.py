"""A channel that is given by its numbers, as the cheapest of qjax's channels that equal it.

In every table and matrix here the first wire is the most significant.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qjax._circuit import channels, gates
from qjax._circuit.actions import LETTERS
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind, Instruction

# Two forms of a channel count as equal if they differ by no more than rounding can explain.
_ROUNDING = 1e-13
# The search for a cheaper form works on a matrix of 16ᵏ entries.
_MAX_SEARCHED_WIRES = 4


def is_close(first: Any, second: Any) -> bool:
    return bool(np.abs(np.subtract(first, second)).max() <= _ROUNDING)


def reset_instruction(wire: int) -> Instruction:
    return _channel(channels.Reset, (wire,))


def word_instruction(word: str, probability: float, wires: Wires) -> Instruction:
    return Instruction(GateKind(_word_error, (word,), is_channel=True), wires, (probability,))


def pauli_instructions(probabilities: np.ndarray, wires: Wires) -> list[Instruction]:
    """The mixture of all 4ᵏ words. A wire whose letter is independent of the rest stands alone."""
    if is_close(probabilities[0], 1):
        return []
    if len(wires) > 1:
        for position, wire in enumerate(wires):
            joint = np.moveaxis(probabilities.reshape((4,) * len(wires)), position, 0)
            joint = joint.reshape(4, -1)
            own, rest = joint.sum(axis=1), joint.sum(axis=0)
            if is_close(joint, np.outer(own, rest)):
                others = _without(wires, wire)
                return pauli_instructions(own, (wire,)) + pauli_instructions(rest, others)
    return [_channel(channels.PauliChannel, wires, probabilities)]


def kraus_instructions(kraus: np.ndarray, wires: Wires) -> list[Instruction]:
    if len(wires) > _MAX_SEARCHED_WIRES:
        return [_as_it_is(kraus, wires)]
    coefficients = np.einsum("wij,kji->kw", _words(len(wires)), kraus) / kraus.shape[-1]
    return _process_instructions(coefficients.T @ coefficients.conj(), wires)


def readout_instruction(assignment: np.ndarray, wires: Wires) -> Instruction:
    """`assignment[i, j]` is the probability of reading j when the outcome is i."""
    if len(wires) == 1:
        p01, p10 = float(assignment[0, 1]), float(assignment[1, 0])
        return _channel(channels.ReadoutError, wires, p01, p10)
    outcomes, readings = np.nonzero(assignment > 0)
    kraus = np.zeros((len(outcomes), *assignment.shape))
    kraus[np.arange(len(outcomes)), readings, outcomes] = np.sqrt(assignment[outcomes, readings])
    return _channel(channels.Channel, wires, kraus)


def _process_instructions(chi: np.ndarray, wires: Wires) -> list[Instruction]:
    """The channel `ρ ↦ Σ chi[v, w] Pᵥ ρ P_w`, where P runs over the Pauli words."""
    if is_close(chi, np.diag(chi.diagonal())):
        return pauli_instructions(chi.diagonal().real.clip(0), wires)
    if len(wires) > 1:
        for position, wire in enumerate(wires):
            digits = chi.reshape((4,) * 2 * len(wires))
            joint = np.moveaxis(digits, (position, len(wires) + position), (0, len(wires)))
            joint = joint.reshape(4, len(chi) // 4, 4, len(chi) // 4)
            own, rest = joint.trace(axis1=1, axis2=3), joint.trace(axis1=0, axis2=2)
            if is_close(joint.reshape(chi.shape), np.kron(own, rest)):
                others = _without(wires, wire)
                return _process_instructions(own, (wire,)) + _process_instructions(rest, others)

    # The eigenvectors give the fewest Kraus operators.
    weights, vectors = np.linalg.eigh(chi)
    is_kept = weights > _ROUNDING
    coefficients = vectors[:, is_kept] * np.sqrt(weights[is_kept])
    kraus = np.einsum("wk,wij->kij", coefficients, _words(len(wires)))
    relaxation = _as_relaxation(kraus, wires) if len(wires) == 1 else None
    return [relaxation or _as_it_is(kraus, wires)]


def _as_relaxation(kraus: np.ndarray, wires: Wires) -> Instruction | None:
    """A named channel, if all that this one does is move population and shrink coherence."""
    superoperator = np.einsum("kij,kab->iajb", kraus, kraus.conj()).reshape(4, 4)
    up, down, coherence = map(float, superoperator[[3, 0, 1], [0, 3, 1]].real)
    expected = np.diag([1 - up, coherence, coherence, 1 - down])
    expected[3, 0], expected[0, 3] = up, down
    if not is_close(superoperator, expected):
        return None

    unrelaxed = 1 - up - down
    if is_close(up, 0) and is_close(coherence, math.sqrt(max(unrelaxed, 0))):
        return _channel(channels.AmplitudeDamping, wires, min(down, 1.0))
    if unrelaxed >= -_ROUNDING and is_close(coherence, unrelaxed):
        return _channel(channels.ResetError, wires, down, up)
    if 0 < unrelaxed < 1 and 0 < coherence < 1 and coherence**2 <= unrelaxed + _ROUNDING:
        # Only the ratios of the times matter, so the gate's time is their unit.
        t1, t2 = -1 / math.log(unrelaxed), -1 / math.log(coherence)
        rates = up / (up + down), t1, min(t2, 2 * t1), 1.0
        return _channel(channels.ThermalRelaxationError, wires, *rates)
    return None


def _as_it_is(kraus: np.ndarray, wires: Wires) -> Instruction:
    # A coherent error is a gate, and leaves the state pure.
    if len(kraus) == 1:
        return Instruction(GateKind(gates.Operator), wires, (kraus[0],))
    return _channel(channels.Channel, wires, kraus)


def _channel(make: Callable[..., Any], wires: Wires, *parameters: Any) -> Instruction:
    return Instruction(GateKind(make, is_channel=True), wires, parameters)


def _word_error(probability: Any, word: str, wires: Any) -> Any:
    """`PauliError`, with its arguments in the order that `GateKind` passes them."""
    return channels.PauliError(word, probability, wires)


def _words(width: int) -> np.ndarray:
    """The matrices of all Pauli words, in the order of `PauliChannel`."""
    letters = np.array([LETTERS[letter] for letter in "IXYZ"], complex)
    return functools.reduce(np.kron, [letters] * width)


def _without(wires: Wires, wire: int) -> Wires:
    return tuple(other for other in wires if other != wire)
