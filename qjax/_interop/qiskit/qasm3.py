"""OpenQASM 3. Qiskit expands a program as it converts it, so its syntax tree is checked first."""

from collections.abc import Iterator
from typing import Any

import antlr4
import openqasm3.parser
import qiskit_qasm3_import
from antlr4.error.ErrorListener import ErrorListener
from openqasm3 import ast
from qiskit import QuantumCircuit
from qiskit.qasm3 import QASM3ImporterError

from qjax._interop.qiskit.limits import check_expansion, check_matrix_width, check_registers

# Qiskit controls a defined gate by controlling each gate in it, with up to about this many gates.
_GATES_PER_CONTROL = 20


def parse(text: str) -> QuantumCircuit:
    # ANTLR's quick mode is about seven times faster, and is right wherever it finds no error.
    try:
        program = _syntax_tree(text, antlr4.PredictionMode.SLL)
    except QASM3ImporterError:
        program = _syntax_tree(text, antlr4.PredictionMode.LL)
    _check_registers(program)
    sizes: dict[str, tuple[int, int]] = {}
    total = 0
    for statement in program.statements:
        gates, nesting = _expansion(statement, sizes)
        total += gates
        check_expansion(total, nesting)
        if isinstance(statement, ast.QuantumGateDefinition):
            sizes[statement.name.name] = gates, nesting + 1
            _name_in_order(statement)
    try:
        return qiskit_qasm3_import.convert(program)
    except (qiskit_qasm3_import.ConversionError, ArithmeticError, IndexError) as error:
        raise QASM3ImporterError(str(error)) from None


class _Raise(ErrorListener):
    def syntaxError(self, *arguments: Any, **_: Any) -> None:
        line, column, message = arguments[2:5]
        raise QASM3ImporterError(f"{line},{column}: {message}")


def _syntax_tree(text: str, mode: Any) -> ast.Program:
    """`openqasm3.parse`, in a mode of choice and with the place of an error in its message."""
    grammar: Any = openqasm3.parser
    lexer = grammar.qasm3Lexer(antlr4.InputStream(text))
    parser = grammar.qasm3Parser(antlr4.CommonTokenStream(lexer))
    parser._interp.predictionMode = mode
    for recognizer in lexer, parser:
        recognizer.removeErrorListeners()
        recognizer.addErrorListener(_Raise())
    try:
        return grammar.QASMNodeVisitor().visitProgram(parser.program())
    except grammar.QASM3ParsingError as error:
        raise QASM3ImporterError(str(error)) from None


def _nodes(tree: Any) -> Iterator[Any]:
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, ast.QASMNode):
            yield item
            pending += vars(item).values()


def _size(expression: Any) -> int:
    if expression is not None and not isinstance(expression, ast.IntegerLiteral):
        raise ValueError(
            "The size of a register must be a plain integer, but is "
            f"`{openqasm3.dumps(expression)}`. Write its value."
        )
    return 1 if expression is None else expression.value


def _check_registers(program: ast.Program) -> None:
    qubits = hardware_qubits = bits = 0
    for node in _nodes(program):
        if isinstance(node, ast.QubitDeclaration):
            qubits += _size(node.size)
        elif isinstance(node, ast.BitType):
            bits += _size(node.size)
        elif isinstance(node, ast.Identifier) and node.name.startswith("$"):
            hardware_qubits = max(hardware_qubits, int(node.name[1:]) + 1)
    check_registers(qubits + hardware_qubits, bits)


def _expansion(statement: Any, sizes: dict[str, tuple[int, int]]) -> tuple[int, int]:
    """About how many gates Qiskit builds for a statement, and how deep its definitions nest."""
    gates = nesting = 0
    for call in (node for node in _nodes(statement) if isinstance(node, ast.QuantumGate)):
        size, depth = sizes.get(call.name.name, (0, 0))
        for modifier in call.modifiers:
            if modifier.modifier is ast.GateModifierName.pow:
                check_matrix_width(f"`pow` of `{call.name.name}`", len(call.qubits), "Repeat it.")
            elif modifier.modifier is not ast.GateModifierName.inv:
                size *= _GATES_PER_CONTROL
        gates, nesting = gates + size + 1, max(nesting, depth)
    return gates, nesting


def _name_in_order(definition: ast.QuantumGateDefinition) -> None:
    """Qiskit binds a gate's angles in the order of their names, so the names are made to sort."""
    names = {
        each.name: f"#{index:06} {each.name}" for index, each in enumerate(definition.arguments)
    }
    callees = {id(node.name) for node in _nodes(definition) if isinstance(node, ast.QuantumGate)}
    for node in _nodes([definition.arguments, definition.body]):
        if isinstance(node, ast.Identifier) and id(node) not in callees:
            node.name = names.get(node.name, node.name)
