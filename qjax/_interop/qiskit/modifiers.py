"""The inverse, the controlled form and the powers of a list of instructions."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from qiskit import quantum_info

from qjax._circuit import gates
from qjax._circuit.circuit import Circuit
from qjax._circuit.gate import Gate
from qjax._circuit.wires import Wires
from qjax._interop.eigenphases import eigenphases
from qjax._interop.instructions import GateKind, Instruction
from qjax._interop.qiskit.limits import MAX_MATRIX_WIRES, check_expansion, check_matrix_width
from qjax._interop.qiskit.parameters import is_unbound
from qjax._interop.qiskit.writer import write

# A whole power that would take more instructions than this becomes one matrix, where it can.
_MAX_REPEATED_INSTRUCTIONS = 1000

# The gates of one angle t whose eigenvalues are exp(i rate t), and otherwise 1 or the conjugate.
_PHASE_RATES: dict[Any, float] = {gates.PhaseShift: 1, gates.CPhase: 1, gates.GlobalPhase: -1}
_PHASE_RATES |= dict.fromkeys([gates.RX, gates.RY, gates.RZ, gates.CRX, gates.CRY, gates.CRZ], 0.5)
_PHASE_RATES |= dict.fromkeys([gates.IsingXX, gates.IsingYY, gates.IsingZZ, gates.IsingZX], 0.5)


def inverted(instructions: Sequence[Instruction]) -> list[Instruction]:
    return [
        Instruction(instruction.kind.inverted(), instruction.wires, instruction.parameters)
        for instruction in reversed(instructions)
    ]


def controlled(
    instructions: Iterable[Instruction], controls: Wires, values: Sequence[int]
) -> list[Instruction]:
    return [
        instruction._replace(kind=instruction.kind.controlled(controls, values))
        for instruction in instructions
    ]


def powered(
    instructions: list[Instruction], exponent: float, wires: Wires, name: str
) -> list[Instruction]:
    """The principal power: each eigenvalue's phase, taken in (-π, π], is scaled."""
    if not math.isfinite(exponent):
        raise ValueError(f"The power of `{name}` must be finite, but is {exponent}.")
    if exponent == 1 or not instructions:
        return instructions
    is_whole = exponent == int(exponent)
    has_unbound = any(
        is_unbound(value) for instruction in instructions for value in instruction.parameters
    )
    is_rotation = len(instructions) == 1 and instructions[0].kind.make in _PHASE_RATES

    if is_rotation and is_whole:
        angle = exponent * instructions[0].parameters[0]
        # A large angle would lose its digits in single precision.
        if not has_unbound:
            angle = math.remainder(angle, 4 * math.pi)
        return [instructions[0]._replace(parameters=(angle,))]
    if is_rotation and has_unbound:
        return [_root_of_rotation(instructions[0], exponent)]
    if is_whole:
        times = abs(int(exponent))
        is_long = times > 1 and times * len(instructions) > _MAX_REPEATED_INSTRUCTIONS
        if not is_long or has_unbound or len(wires) > MAX_MATRIX_WIRES:
            check_expansion(times * len(instructions), 0)
            return (instructions if exponent > 0 else inverted(instructions)) * times
    if has_unbound:
        raise ValueError(
            f"A fractional power of `{name}` needs its matrix, but an angle is an unbound "
            "parameter or an input. Give it a value, or use a whole power."
        )
    check_matrix_width(f"A fractional power of `{name}`", len(wires), "Use a whole power.")
    matrix = _matrix_power(_matrix(instructions, wires), exponent)
    if not wires:
        return [Instruction(GateKind(gates.GlobalPhase), (), (-float(np.angle(matrix.item())),))]
    return [Instruction(GateKind(gates.Operator), wires, (matrix,))]


def _root_of_rotation(instruction: Instruction, exponent: float) -> Instruction:
    """A fractional power of a rotation whose angle is not known until the circuit is built."""
    make = instruction.kind.make
    rate = -_PHASE_RATES[make] if instruction.kind.inverse else _PHASE_RATES[make]

    def make_power(angle: Any, *wires: Any) -> Gate:
        phase = rate * angle
        # This takes whole turns off the phase, which leaves it in (-π, π].
        principal = phase - math.tau * jnp.ceil(phase / math.tau - 0.5)
        return make(exponent * principal / rate, *wires)

    return instruction._replace(kind=instruction.kind._replace(make=make_power))


def _matrix_power(unitary: np.ndarray, exponent: float) -> np.ndarray:
    phases, basis = eigenphases(unitary)
    return (basis * np.exp(1j * exponent * phases)) @ basis.conj().T


def _matrix(instructions: Iterable[Instruction], wires: Wires) -> np.ndarray:
    """In double precision whatever JAX's setting, with the first wire most significant."""
    size = 2 ** len(wires)
    # There is an axis for each wire of the output, and a last one for the input.
    product = np.eye(size, dtype=complex).reshape((2,) * len(wires) + (size,))
    for instruction in instructions:
        controls = [wires.index(wire) for wire in instruction.kind.controls]
        targets = [wires.index(wire) for wire in instruction.wires]
        in_order = np.moveaxis(product, controls + targets, range(len(controls + targets)))
        changed = in_order[instruction.kind.control_values]  # This is a view of the product.
        columns = changed.reshape(2 ** len(targets), -1)
        changed[...] = (_target_matrix(instruction) @ columns).reshape(changed.shape)
    return product.reshape(size, size)


def _target_matrix(instruction: Instruction) -> np.ndarray:
    """The matrix of `instruction` without its added controls."""
    width = len(instruction.wires)
    kind = instruction.kind._replace(controls=(), control_values=())
    # Qiskit's last qubit is its most significant, and a circuit has at least one wire.
    gate = kind.build(instruction.parameters, tuple(reversed(range(width))))
    matrix = np.asarray(quantum_info.Operator(write(Circuit(max(width, 1), gate))).data)
    return matrix[: 2**width, : 2**width]
