"""One call of a gate: its angles, its broadcast over registers, and its modifiers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from openqasm3 import ast

from qjax._circuit.wires import Wires
from qjax._interop.instructions import Instruction
from qjax._interop.qasm.version3.expressions import constant_number, integer, number, register
from qjax._interop.qasm.version3.library import Definition
from qjax._interop.qasm.version3.scope import InvalidProgram, Register, RegisterKind, Scope
from qjax._interop.qiskit.modifiers import controlled, inverted, powered
from qjax._interop.qiskit.parameters import as_angle

GateStatement = ast.QuantumGate | ast.QuantumPhase


class _Modifier(NamedTuple):
    name: str
    num_controls: int = 0
    exponent: float = 1


def gate_name(call: GateStatement) -> str:
    return "gphase" if isinstance(call, ast.QuantumPhase) else call.name.name


def applications(
    call: GateStatement, gate: Definition, scope: Scope
) -> Iterator[list[Instruction]]:
    """The instructions of each gate that `call` applies: several, if an operand is an array."""
    name = gate_name(call)
    arguments = [call.argument] if isinstance(call, ast.QuantumPhase) else call.arguments
    if len(arguments) != gate.num_angles:
        raise InvalidProgram(f"`{name}` takes {gate.num_angles} angles, but got {len(arguments)}.")
    angles = [
        as_angle(number(each, scope, f"An angle of `{name}`", wants_real=True), name)
        for each in arguments
    ]
    modifiers = [_modifier(each, scope) for each in call.modifiers]
    num_controls = sum(modifier.num_controls for modifier in modifiers)
    operands = [
        register(each, RegisterKind.QUBIT, scope, f"An operand of `{name}`") for each in call.qubits
    ]
    if len(operands) != num_controls + gate.num_qubits:
        raise InvalidProgram(
            f"`{name}` with {num_controls} added controls takes {num_controls + gate.num_qubits} "
            f"qubits, but got {len(operands)}."
        )
    for wires in _broadcast(operands, name):
        instructions = gate.instructions(angles, wires[num_controls:])
        yield _modified(instructions, modifiers, wires, name)


def _modifier(node: ast.QuantumGateModifier, scope: Scope) -> _Modifier:
    name = node.modifier.name
    if name == "inv":
        return _Modifier(name)
    if name == "pow":
        exponent = constant_number(node.argument, scope, "The exponent of `pow`", wants_real=True)
        return _Modifier(name, exponent=exponent)
    if node.argument is None:
        return _Modifier(name, num_controls=1)
    count = integer(node.argument, scope, f"The number of controls of `{name}`", minimum=1)
    return _Modifier(name, num_controls=count)


def _broadcast(operands: Sequence[Register], name: str) -> Iterator[Wires]:
    sizes = {len(operand.items) for operand in operands if operand.is_array}
    if len(sizes) > 1:
        raise InvalidProgram(
            f"The registers of `{name}` must be of one size, but have {sorted(sizes)} qubits."
        )
    for index in range(max(sizes, default=1)):
        wires = tuple(operand.items[index if operand.is_array else 0] for operand in operands)
        if len(set(wires)) < len(wires):
            raise InvalidProgram(f"`{name}` needs distinct qubits, but {wires} has a duplicate.")
        yield wires


def _modified(
    instructions: list[Instruction], modifiers: Sequence[_Modifier], wires: Wires, name: str
) -> list[Instruction]:
    """The last modifier applies first. Each `ctrl` takes the wires just before those in use."""
    start = sum(modifier.num_controls for modifier in modifiers)
    for modifier in reversed(modifiers):
        if modifier.name == "inv":
            instructions = inverted(instructions)
        elif modifier.name == "pow":
            instructions = powered(instructions, modifier.exponent, wires[start:], name)
        else:
            controls = wires[start - modifier.num_controls : start]
            value = 1 if modifier.name == "ctrl" else 0
            instructions = controlled(instructions, controls, [value] * len(controls))
            start -= modifier.num_controls
    return instructions
