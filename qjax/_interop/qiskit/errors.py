"""Aer's errors, and Qiskit's `kraus` instruction, as instructions.

An error is a mixture: it runs one of several short circuits at random. Errors are read from their
`to_dict()`, which is also all that Aer's own simulators see of them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import Gate, library

from qjax._circuit.unitarity import DECLARED_SLACK, keeps_trace
from qjax._circuit.wires import Wires
from qjax._interop.instructions import Instruction
from qjax._interop.qiskit.channels import (
    is_close,
    kraus_instructions,
    pauli_instructions,
    word_instruction,
)
from qjax._interop.qiskit.limits import check_matrix_width
from qjax._interop.qiskit.names import QISKIT_CLASSES

_PAULI_GATES = {"id": "I", "x": "X", "y": "Y", "z": "Z"}
_RESET = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]])
# An error that has only one word needs no table of all words. Up to here the table is as cheap.
_MAX_SHORT_WORD = 2


class _Operation(NamedTuple):
    """One instruction in a circuit of an error. Its matrices are tuples, so that it is hashable."""

    name: str
    qubits: Wires
    parameters: tuple[Any, ...]


# The probability of each circuit.
_Mixture = dict[tuple[_Operation, ...], float]


def is_error(op: Any) -> bool:
    """Whether an instruction is Qiskit's `kraus`, or holds an error of Aer's."""
    return (op.name == "kraus" and not isinstance(op, Gate)) or hasattr(op, "_quantum_error")


class ErrorReader:
    """Converts each distinct error once, however often a circuit holds it."""

    def __init__(self) -> None:
        self._converted: dict[Any, list[Instruction]] = {}

    def described(self, description: dict[str, Any], wires: Wires) -> list[Instruction]:
        """The error of this `to_dict()`, with its qubit `i` on `wires[i]`."""
        key = description["id"]
        if key not in self._converted:
            self._converted[key] = _error_instructions(description)
        return _placed(self._converted[key], wires)

    def appended(self, op: Any, wires: Wires) -> list[Instruction]:
        """An instruction of a circuit for which `is_error` holds."""
        if op.name == "kraus":
            key = (_Operation("kraus", tuple(range(op.num_qubits)), _hashable(op.params)),)
            if key not in self._converted:
                self._converted[key] = _mixture_instructions({key: 1.0})
            return _placed(self._converted[key], wires)
        # The public `definition` would round small probabilities to 0, and takes 16ᵏ numbers.
        error = op._quantum_error
        if error.id not in self._converted:
            self._converted[error.id] = _error_instructions(error.to_dict())
        return _placed(self._converted[error.id], wires)


def _placed(instructions: Iterable[Instruction], wires: Wires) -> list[Instruction]:
    placed = []
    for instruction in instructions:
        if max(instruction.wires) >= len(wires):
            raise ValueError(
                f"noise_model puts an error of {max(instruction.wires) + 1} or more qubits on an "
                f"instruction that has only the qubits {list(wires)}. Give it one of its own size."
            )
        placed.append(instruction._replace(wires=tuple(wires[i] for i in instruction.wires)))
    return placed


def _hashable(parameters: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(
        tuple(map(tuple, np.asarray(value).tolist())) if np.ndim(value) == 2 else value
        for value in parameters
    )


def _error_instructions(description: dict[str, Any]) -> list[Instruction]:
    """On wires that are numbered as the error's own qubits."""
    circuits = map(_read_circuit, description["instructions"])
    if "rates" in description:
        # Each generator of a PauliLindbladError strikes independently of the others.
        instructions = []
        for circuit, rate in zip(circuits, description["rates"]):
            probability = -math.expm1(-2 * rate) / 2
            instructions += _mixture_instructions({(): 1 - probability, circuit: probability})
        return instructions
    mixture: _Mixture = defaultdict(float)
    for circuit, probability in zip(circuits, description["probabilities"]):
        mixture[circuit] += float(probability)
    return _mixture_instructions(mixture)


def _read_circuit(operations: Iterable[dict[str, Any]]) -> tuple[_Operation, ...]:
    return tuple(
        _Operation(each["name"], tuple(each["qubits"]), _hashable(each.get("params", ())))
        for each in operations
        if each["name"] not in ("barrier", "delay")
    )


def _mixture_instructions(mixture: _Mixture) -> list[Instruction]:
    lowest, total = min(mixture.values()), sum(mixture.values())
    if not (lowest >= -DECLARED_SLACK and abs(total - 1) <= DECLARED_SLACK):
        raise ValueError(
            "The probabilities of an Aer error must not be negative and must sum to 1, but the "
            f"lowest is {lowest:g} and the sum is {total:g}. Use an error that is a channel."
        )
    operations = {operation for circuit in mixture for operation in circuit}
    if all(operation.name in (*_PAULI_GATES, "pauli") for operation in operations):
        return _pauli_mixture_instructions(mixture)

    # In Qiskit's matrices the last qubit is the most significant.
    wires = tuple(sorted({qubit for each in operations for qubit in each.qubits}, reverse=True))
    if len(wires) > 1 and (stages := _independent_stages(mixture)):
        return [instruction for stage in stages for instruction in _mixture_instructions(stage)]
    check_matrix_width("An Aer error", len(wires), "Split it into errors on fewer qubits.")
    kraus = np.concatenate(
        [math.sqrt(p) * _circuit_kraus(circuit, wires) for circuit, p in mixture.items() if p > 0]
    )
    if not keeps_trace(kraus):
        raise ValueError(
            "The operators of `kraus` must preserve the trace, but the sum of K†K is not the "
            "identity. Scale each by the square root of its probability."
        )
    return kraus_instructions(kraus, wires)


def _independent_stages(mixture: _Mixture) -> tuple[_Mixture, _Mixture] | None:
    """The two errors that `compose` or `tensor` made this one from, if its circuits show them.

    A backend's error on two qubits so comes apart into a Pauli channel and two relaxations.
    """
    for cut in range(1, min(map(len, mixture))):
        first: _Mixture = defaultdict(float)
        second: _Mixture = defaultdict(float)
        for circuit, probability in mixture.items():
            first[circuit[:cut]] += probability
            second[circuit[cut:]] += probability
        products = [first[circuit[:cut]] * second[circuit[cut:]] for circuit in mixture]
        if len(first) * len(second) == len(mixture) and is_close(products, list(mixture.values())):
            return first, second
    return None


def _pauli_mixture_instructions(mixture: _Mixture) -> list[Instruction]:
    words = [(_letters(circuit), p) for circuit, p in mixture.items() if p > 0]
    errors = [(letters, probability) for letters, probability in words if letters]
    wires = tuple(sorted({qubit for letters, _ in errors for qubit in letters}))
    if not errors:
        return []
    if len(errors) == 1 and len(wires) > _MAX_SHORT_WORD:
        ((letters, probability),) = errors
        word = "".join("IXYZ"[letters[wire]] for wire in wires)
        return [word_instruction(word, probability, wires)]
    check_matrix_width("A mixture of Pauli words", len(wires), "Append a PauliLindbladError.")
    table = np.zeros((4,) * len(wires))
    for letters, probability in words:
        table[tuple(letters.get(wire, 0) for wire in wires)] += probability
    return pauli_instructions(table.ravel(), wires)


def _letters(circuit: Sequence[_Operation]) -> dict[int, int]:
    """The product of Pauli gates, as a place in "IXYZ" for each qubit on which it is not I."""
    letters: dict[int, int] = defaultdict(int)
    for name, qubits, parameters in circuit:
        label = parameters[0].lstrip("-i") if name == "pauli" else _PAULI_GATES[name]
        for qubit, letter in zip(qubits, reversed(label)):
            # Up to a phase, letters multiply as their places do under exclusive or.
            letters[qubit] ^= "IXYZ".index(letter)
    return {qubit: letter for qubit, letter in letters.items() if letter}


def _circuit_kraus(circuit: Sequence[_Operation], wires: Wires) -> np.ndarray:
    size = 2 ** len(wires)
    kraus = np.eye(size, dtype=complex)[None]
    for operation in circuit:
        # The axes are the operator, the output of each wire, and the input.
        axes = [1 + wires.index(qubit) for qubit in reversed(operation.qubits)]
        front = range(1, 1 + len(axes))
        moved = np.moveaxis(kraus.reshape(-1, *(2,) * len(wires), size), axes, front)
        rows = moved.reshape(len(moved), 2 ** len(axes), -1)
        products = (_operation_kraus(operation)[:, None] @ rows).reshape(-1, *moved.shape[1:])
        kraus = np.moveaxis(products, front, axes).reshape(-1, size, size)
    return kraus


def _operation_kraus(operation: _Operation) -> np.ndarray:
    name, _, parameters = operation
    if name in ("kraus", "unitary"):
        return np.array(parameters, complex)
    if name == "reset":
        return _RESET
    if name == "pauli":
        return library.PauliGate(*parameters).to_matrix()[None]
    if name in QISKIT_CLASSES:
        return QISKIT_CLASSES[name](*parameters).to_matrix()[None]
    raise ValueError(
        f"An Aer error holds `{name}`, but may hold only standard gates, `unitary`, `pauli`, "
        "`kraus` and `reset`. Decompose it."
    )
