"""Runs the statements of a program in order: its blocks, loops, branches and gates."""

from collections.abc import Iterable
from typing import Any

from openqasm3 import ast

from qjax._interop.qasm import qiskit_exports
from qjax._interop.qasm.text import INCLUDE
from qjax._interop.qasm.version3 import (
    assignments,
    braket,
    declarations,
    definitions,
    expressions,
    syntax,
)
from qjax._interop.qasm.version3.branches import choose_blocks
from qjax._interop.qasm.version3.calls import GateStatement, applications, gate_name
from qjax._interop.qasm.version3.library import ASSUMED_GATES, BUILT_IN_GATES, GateTable
from qjax._interop.qasm.version3.pragmas import pragma_instructions
from qjax._interop.qasm.version3.program import Program
from qjax._interop.qasm.version3.scope import InvalidProgram, RegisterKind, Scope
from qjax._interop.qiskit.assembly import build_circuit
from qjax._interop.qiskit.channels import reset_instruction
from qjax._interop.qiskit.limits import check_expansion, num_passes
from qjax._interop.qiskit.steps import Choice, needs_measurements

_REFUSED = {
    ast.WhileLoop: "`while`",
    ast.BreakStatement: "`break`",
    ast.ContinueStatement: "`continue`",
    ast.EndStatement: "`end`",
    ast.ExternDeclaration: "`extern`",
    ast.CalibrationGrammarDeclaration: "a calibration (`defcalgrammar`)",
    ast.CalibrationStatement: "a calibration (`cal`)",
    ast.CalibrationDefinition: "a calibration (`defcal`)",
}


def read_qasm3(code: str) -> Any:
    """The circuit of `code`, which has no comments. With inputs, a function that returns it."""
    program = Program(_starting_gates(code), syntax.count_physical_qubits(code))
    source = syntax.Source(qiskit_exports.mend_version_3(code), as_written=code)
    tree = source.parse()
    try:
        _run_program(program, tree.statements)
    except (ValueError, ArithmeticError) as error:
        span = program.statement.span
        message = source.with_place(span.start_line, span.start_column, str(error))
        title = "Invalid OpenQASM 3" if isinstance(error, InvalidProgram) else "OpenQASM 3"
        raise ValueError(f"{title}: {message}") from None
    inputs = sorted(program.inputs, key=lambda each: qiskit_exports.input_order(each.name))
    return build_circuit(program.num_qubits, program.steps, program.bits.names, inputs)


def _starting_gates(code: str) -> GateTable:
    """A program with no `include` may call Braket's gates, and may mean its exporter's `U`."""
    if INCLUDE.search(code):
        return GateTable(BUILT_IN_GATES, ASSUMED_GATES)
    built_in = dict(BUILT_IN_GATES)
    if braket.is_written_for_braket(code) or qiskit_exports.defines_cx_by_u(code):
        # Their `U` lacks the phase that the specification gives it, which shows under `ctrl`.
        built_in["U"] = ASSUMED_GATES["u"]
    return GateTable(built_in, ASSUMED_GATES | braket.GATES)


def _run_program(program: Program, statements: Iterable[Any]) -> None:
    for statement in statements:
        program.statement = statement
        check_expansion(program.size + program.forecast.size(statement), 0)
        _run_statement(program, statement, program.globals)
    if program.lost_assignment is not None and needs_measurements(program.steps):
        program.statement = program.lost_assignment
        raise ValueError(
            "The program measures in mid-circuit, so it keeps its bits, but this statement "
            "assigns to one. qjax sets a bit only by `measure`: measure straight into it."
        )


def _run_block(program: Program, statements: Iterable[Any], scope: Scope) -> None:
    outer_statement = program.statement
    with program.nested():
        for statement in statements:
            program.statement = statement
            _run_statement(program, statement, scope)
    program.statement = outer_statement


def _steps_of(program: Program, statements: Iterable[Any], scope: Scope) -> list[Any]:
    """Runs a block, and collects its steps apart from the program's."""
    outer_steps, program.steps = program.steps, []
    _run_block(program, statements, scope)
    own_steps, program.steps = program.steps, outer_steps
    return own_steps


def _run_statement(program: Program, node: Any, scope: Scope) -> None:
    program.grow(1)
    match node:
        case ast.QuantumGate() | ast.QuantumPhase():
            _apply_gate(program, node, scope)
        case ast.QuantumMeasurementStatement():
            assignments.measure_into(program, node.target, node.measure, scope)
        case ast.QuantumReset():
            _reset(program, node, scope)
        case ast.QuantumBarrier() | ast.DelayInstruction():
            for operand in node.qubits:
                expressions.register(operand, RegisterKind.QUBIT, scope, "An operand")
        case ast.Include():
            program.gates.include(node.filename)
        case ast.Pragma():
            program.steps += pragma_instructions(node.command, scope)
        case ast.QubitDeclaration():
            declarations.declare_qubits(program, node)
        case ast.ClassicalDeclaration(identifier=identifier, init_expression=initial):
            declarations.declare_variable(program, identifier.name, node.type, initial, scope)
        case ast.IODeclaration() if node.io_identifier is ast.IOKeyword.output:
            declarations.declare_variable(program, node.identifier.name, node.type, None, scope)
        case ast.IODeclaration():
            declarations.declare_input(program, node)
        case ast.ConstantDeclaration():
            declarations.declare_constant(program, node, scope)
        case ast.AliasStatement():
            declarations.declare_alias(node, scope)
        case ast.ClassicalAssignment():
            assignments.assign(program, node, scope)
        case ast.QuantumGateDefinition():
            definitions.define_gate(program, node, _steps_of)
        case ast.SubroutineDefinition():
            definitions.define_subroutine(program, node, _run_block)
        case ast.ExpressionStatement():
            expressions.value_of(node.expression, scope, "The statement")
        case ast.ReturnStatement():
            raise definitions.Return(node.expression, scope)
        case ast.ForInLoop():
            _loop(program, node, scope)
        case ast.BranchingStatement() | ast.SwitchStatement():
            _branch(program, node, scope)
        case ast.Box(body=block) | ast.CompoundStatement(statements=block):
            _run_block(program, block, Scope(scope))
        case _:
            what = _REFUSED.get(type(node), "a kind of statement that qjax does not know")
            raise ValueError(
                f"The program holds {what}, but qjax simulates only gates, resets, "
                "measurements, `for`, `if` and `switch`. Remove it."
            )


def _loop(program: Program, node: ast.ForInLoop, scope: Scope) -> None:
    values = expressions.loop_values(node, scope)
    program.grow(num_passes(values))
    for value in values:
        body_scope = Scope(scope)
        counter = expressions.as_type(value, node.type, scope, "The counter of `for`")
        body_scope.declare(node.identifier.name, counter, node.type)
        _run_block(program, node.block, body_scope)


def _branch(
    program: Program, node: ast.BranchingStatement | ast.SwitchStatement, scope: Scope
) -> None:
    # In a subroutine that a condition calls, it is that condition which assumes the bits.
    is_inner, program.is_in_condition = program.is_in_condition, True
    try:
        blocks, decision = choose_blocks(node, scope, program.steps, may_assume=not is_inner)
    finally:
        program.is_in_condition = is_inner
    bits, patterns = decision
    if not bits:
        chosen = next(block for block, runs in zip(blocks, patterns) if runs)
        _run_block(program, chosen, Scope(scope))
        return
    try:
        bodies = [
            _steps_of(program, block if runs else [], Scope(scope, is_branch=True))
            for block, runs in zip(blocks, patterns)
        ]
    except definitions.Return:
        raise ValueError(
            "`return` cannot depend on a measured bit. Return after the `if` or `switch`."
        ) from None
    program.steps.append(Choice(bits, patterns, bodies))


def _apply_gate(program: Program, call: GateStatement, scope: Scope) -> None:
    size_before = program.size
    num_instructions = 0
    for instructions in applications(call, program.gates.find(gate_name(call)), scope):
        program.steps += instructions
        num_instructions += len(instructions)
    # The statements that ran are counted. A broadcast or a power gives more gates than those.
    counted = 1 + program.size - size_before
    program.grow(max(num_instructions - counted, 0))


def _reset(program: Program, node: ast.QuantumReset, scope: Scope) -> None:
    qubits = expressions.register(node.qubits, RegisterKind.QUBIT, scope, "The operand of `reset`")
    program.steps += [reset_instruction(wire) for wire in qubits.items]
    program.grow(len(qubits.items) - 1)
