"""Amazon Braket's pragmas, in which it writes noise, matrices and the results that it wants."""

import re
from ast import literal_eval
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from openqasm3 import ast

from qjax._circuit import channels, gates
from qjax._circuit.values import is_unitary
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind, Instruction
from qjax._interop.qasm.version3.calls import applications
from qjax._interop.qasm.version3.library import Definition
from qjax._interop.qasm.version3.scope import InvalidProgram, Scope
from qjax._interop.qasm.version3.syntax import Source
from qjax._interop.qiskit.limits import MATRIX_TOLERANCE
from qjax._interop.qiskit.parameters import is_unbound

_NO_EFFECT_ON_STATE = re.compile(r"braket\s+(result|verbatim)\b")
_MATRICES = re.compile(r"braket\s+(unitary|noise\s+kraus)\s*\((.*)\)(.*)")
_NOISE = re.compile(r"braket\s+noise\s+((\w+).*)")


def _channel(make: Callable[..., Any], rates: Sequence[Any], wires: Wires) -> list[Instruction]:
    return [Instruction(GateKind(make, is_channel=True), wires, tuple(rates))]


def _of_one_rate(make: Callable[..., Any]) -> Definition:
    return Definition(1, 1, lambda rates, wires: _channel(make, rates, wires))


def _generalized_damping(rates: Sequence[Any], wires: Wires) -> list[Instruction]:
    gamma, ground_population = rates
    return _channel(channels.GeneralizedAmplitudeDamping, (gamma, 1 - ground_population), wires)


def _pauli_channel(rates: Sequence[Any], wires: Wires) -> list[Instruction]:
    """`rates` are the probabilities of all the Pauli words but the identity."""
    if any(map(is_unbound, rates)):
        raise ValueError("The rates of this noise cannot depend on an `input`. Use a `const`.")
    return _channel(channels.PauliChannel, [np.array([1 - sum(rates), *rates])], wires)


def _two_qubit_depolarizing(rates: Sequence[Any], wires: Wires) -> list[Instruction]:
    return _pauli_channel([rates[0] / 15] * 15, wires)


def _two_qubit_dephasing(rates: Sequence[Any], wires: Wires) -> list[Instruction]:
    words = [first + second for first in "IXYZ" for second in "IXYZ"]
    shares = [rates[0] / 3 if word in ("IZ", "ZI", "ZZ") else 0.0 for word in words[1:]]
    return _pauli_channel(shares, wires)


_CHANNELS = {
    "bit_flip": _of_one_rate(channels.BitFlip),
    "phase_flip": _of_one_rate(channels.PhaseFlip),
    "depolarizing": _of_one_rate(channels.DepolarizingChannel),
    "amplitude_damping": _of_one_rate(channels.AmplitudeDamping),
    "phase_damping": _of_one_rate(channels.PhaseDamping),
    "generalized_amplitude_damping": Definition(2, 1, _generalized_damping),
    "pauli_channel": Definition(3, 1, _pauli_channel),
    "two_qubit_depolarizing": Definition(1, 2, _two_qubit_depolarizing),
    "two_qubit_dephasing": Definition(1, 2, _two_qubit_dephasing),
}


def pragma_instructions(command: str, scope: Scope) -> list[Instruction]:
    command = command.strip()
    if _NO_EFFECT_ON_STATE.match(command):
        return []
    if match := _MATRICES.match(command):
        name, matrices, operands = match[1].split()[-1], match[2], match[3]
        return _call(f"{name} {operands}", _of_matrices(name, matrices), scope)
    if (match := _NOISE.match(command)) and match[2] in _CHANNELS:
        return _call(match[1], _CHANNELS[match[2]], scope)
    raise ValueError(
        "The program holds a `pragma` that qjax does not know, and which may stand for noise or "
        "for a gate. Remove it."
    )


def _call(text: str, gate: Definition, scope: Scope) -> list[Instruction]:
    """`text` has the form of a gate's call, so the reference parser reads it."""
    try:
        (call,) = Source(f"{text.removesuffix(';')};").parse().statements
    except ValueError:
        call = None
    if not isinstance(call, ast.QuantumGate):
        raise InvalidProgram("The `pragma` must end with its qubits, as in `(0.1) q[0], q[1]`.")
    return [each for instructions in applications(call, gate, scope) for each in instructions]


def _of_matrices(name: str, text: str) -> Definition:
    """The gate `unitary` of one matrix, or the channel `kraus` of several."""
    try:
        # Apart from the imaginary unit, Braket writes its matrices as Python does.
        matrices = np.array(literal_eval(f"[{text.replace('im', 'j')}]"), complex)
    except (SyntaxError, TypeError, ValueError):
        matrices = np.zeros(0)
    width = max(matrices.shape[-1].bit_length() - 1, 1)
    if matrices.shape[1:] != (2**width, 2**width):
        raise InvalidProgram(
            f"`{name}` takes square matrices of numbers, of size 2, 4, 8 or so on, such as "
            "[[0, -1im], [1im, 0]]."
        )
    if name == "kraus":
        return Definition(0, width, lambda _, wires: _channel(channels.Channel, [matrices], wires))
    if len(matrices) != 1 or not is_unitary(matrices[0], slack=MATRIX_TOLERANCE):
        raise InvalidProgram("`unitary` takes one unitary matrix. Correct its entries.")
    kind = GateKind(gates.Operator)
    return Definition(0, width, lambda _, wires: [Instruction(kind, wires, (matrices[0],))])
