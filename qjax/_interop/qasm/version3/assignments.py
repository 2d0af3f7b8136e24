"""The statements that give a value to bits or to a variable: `measure` and `=`."""

from typing import Any

from openqasm3 import ast

from qjax._interop.qasm.version3 import expressions
from qjax._interop.qasm.version3.program import Program
from qjax._interop.qasm.version3.scope import InvalidProgram, Register, RegisterKind, Scope, is_bits
from qjax._interop.qiskit.steps import Measurement


def measure_into(program: Program, target: Any, node: Any, scope: Scope) -> Register:
    """Returns the bits of the outcome, which are new ones if `target` is None."""
    if not isinstance(node, ast.QuantumMeasurement):
        raise ValueError("qjax knows no measurement but `measure`. Use that one.")
    qubits = expressions.register(node.qubit, RegisterKind.QUBIT, scope, "The operand of `measure`")
    if target is None:
        size = len(qubits.items) if qubits.is_array else None
        bits = program.bits.declare("measure", size, is_global=False)
    else:
        bits = expressions.register(target, RegisterKind.BIT, scope, "The target of `measure`")
    if len(bits.items) != len(qubits.items):
        raise InvalidProgram(
            f"`measure` needs a bit for each of its {len(qubits.items)} qubits, but got "
            f"{len(bits.items)}."
        )
    program.bits.overwrite(bits)
    program.steps += map(Measurement, qubits.items, bits.items)
    program.grow(len(bits.items) - 1)
    return bits


def assign(program: Program, node: ast.ClassicalAssignment, scope: Scope) -> None:
    if isinstance(node.lvalue, ast.IndexedIdentifier):
        what = "The target of an indexed assignment"
        bits = expressions.register(node.lvalue, RegisterKind.BIT, scope, what)
        assign_bits(program, bits, node.rvalue, scope, is_plain=node.op.name == "=")
        return
    name, value = node.lvalue.name, node.rvalue
    if node.op.name != "=":
        symbol = node.op.name.removesuffix("=")
        value = ast.BinaryExpression(ast.BinaryOperator[symbol], node.lvalue, node.rvalue)
    variable = scope.find(name)
    if variable.type is None or variable.is_constant:
        raise InvalidProgram(f"{name!r} cannot be assigned to. Declare a variable.")
    if isinstance(variable.type, ast.BitType) and is_bits(variable.value):
        assign_bits(program, variable.value, value, scope)
    else:
        program.bits.set_number(scope.find_to_assign(name), value, scope, "The assigned value")


def assign_bits(
    program: Program, bits: Register, node: Any, scope: Scope, is_plain: bool = True
) -> None:
    start = len(program.steps)
    first_new_bit = program.bits.num_declared
    value = expressions.value_of(node, scope, "The assigned value")
    steps = program.bits.assigned(bits, value, program.steps[start:], first_new_bit)
    if steps is not None and is_plain:
        program.steps[start:] = steps
    else:
        program.lose_assignment()
