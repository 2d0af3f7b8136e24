"""The statements that name qubits, bits and numbers."""

from typing import Any

from openqasm3 import ast
from qiskit.circuit import Parameter

from qjax._interop.qasm.version3 import expressions
from qjax._interop.qasm.version3.assignments import assign_bits, measure_into
from qjax._interop.qasm.version3.program import Program
from qjax._interop.qasm.version3.scope import (
    InvalidProgram,
    Register,
    RegisterKind,
    Scope,
    Variable,
)
from qjax._interop.qiskit.limits import check_registers


def declare_qubits(program: Program, node: ast.QubitDeclaration) -> None:
    if program.has_physical_qubits:
        raise ValueError(
            "The program declares qubits and also uses physical ones such as $0, so their "
            "wires are unknown. Use one kind."
        )
    start = program.num_qubits
    program.num_qubits += expressions.register_size(node.size, program.globals)
    check_registers(program.num_qubits, len(program.bits.names))
    wires = tuple(range(start, program.num_qubits))
    qubits = Register(RegisterKind.QUBIT, wires, is_array=node.size is not None)
    program.globals.declare(node.qubit.name, qubits)


def declare_variable(program: Program, name: str, type: Any, initial: Any, scope: Scope) -> None:
    bits = None
    if isinstance(type, ast.BitType):
        size = None if type.size is None else expressions.register_size(type.size, scope)
        bits = program.bits.declare(name, size, is_global=scope is program.globals)
    variable = Variable(bits, type)
    if isinstance(initial, ast.Expression) and bits is not None:
        assign_bits(program, bits, initial, scope)
    elif isinstance(initial, ast.Expression):
        program.bits.set_number(variable, initial, scope, f"The value of {name!r}")
    scope.add(name, variable)
    if initial is not None and not isinstance(initial, ast.Expression):
        measure_into(program, ast.Identifier(name), initial, scope)


def declare_input(program: Program, node: ast.IODeclaration) -> None:
    name = node.identifier.name
    if not expressions.is_real_type(node.type):
        raise ValueError(f"The input {name!r} must be a `float` or an `angle`. Use a `const`.")
    parameter = Parameter(name)
    program.inputs.append(parameter)
    program.globals.declare(name, parameter)


def declare_constant(program: Program, node: ast.ConstantDeclaration, scope: Scope) -> None:
    name = node.identifier.name
    value = expressions.typed(node.init_expression, node.type, scope, f"The value of {name!r}")
    constant = Variable(value, node.type, is_constant=True)
    scope.add(name, constant)
    if scope is program.globals:
        program.constants.add(name, constant)
        program.forecast.add_constant(name, value)


def declare_alias(node: ast.AliasStatement, scope: Scope) -> None:
    value = expressions.value_of(node.value, scope, "The value of `let`")
    if not isinstance(value, Register):
        raise InvalidProgram("`let` names qubits or bits. For a number, use `const`.")
    scope.declare(node.target.name, value)
