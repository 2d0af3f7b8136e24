"""Runs the statements of a program, and collects the steps that they take."""

from collections.abc import Iterable, Sequence
from typing import Any

from openqasm3 import ast
from qiskit.circuit import Parameter

from qjax._circuit.wires import Wires
from qjax._interop.instructions import Instruction
from qjax._interop.qasm.version3 import expressions, syntax
from qjax._interop.qasm.version3.arithmetic import FUNCTION_NAMES
from qjax._interop.qasm.version3.bits import Bits
from qjax._interop.qasm.version3.branches import choose_blocks
from qjax._interop.qasm.version3.calls import GateStatement, applications, gate_name
from qjax._interop.qasm.version3.forecast import Forecast
from qjax._interop.qasm.version3.library import BUILT_IN_GATES, STDGATES_INC, Definition
from qjax._interop.qasm.version3.scope import (
    InvalidProgram,
    Register,
    RegisterKind,
    Scope,
    Variable,
    built_in_constants,
    is_bits,
)
from qjax._interop.qiskit.assembly import build_circuit
from qjax._interop.qiskit.channels import reset_instruction
from qjax._interop.qiskit.limits import check_expansion, check_registers, num_passes
from qjax._interop.qiskit.steps import Choice, Measurement, Step, needs_measurements

_REFUSED = {
    ast.WhileLoop: "`while`",
    ast.BreakStatement: "`break`",
    ast.ContinueStatement: "`continue`",
    ast.EndStatement: "`end`",
    ast.ExternDeclaration: "`extern`",
    ast.CalibrationGrammarDeclaration: "a calibration (`defcalgrammar`)",
    ast.CalibrationStatement: "a calibration (`cal`)",
    ast.CalibrationDefinition: "a calibration (`defcal`)",
    ast.Pragma: "a `pragma`, which may stand for noise or for a gate",
}


def read_qasm3(code: str) -> Any:
    """The circuit of `code`, which has no comments. With inputs, a function that returns it."""
    tree = syntax.parse(code)
    interpreter = _Interpreter(syntax.count_physical_qubits(code))
    try:
        interpreter.run(tree.statements)
    except (ValueError, ArithmeticError) as error:
        span = interpreter.statement.span
        message = syntax.with_place(code, span.start_line, span.start_column, str(error))
        title = "Invalid OpenQASM 3" if isinstance(error, InvalidProgram) else "OpenQASM 3"
        raise ValueError(f"{title}: {message}") from None
    inputs = sorted(interpreter.inputs, key=lambda parameter: parameter.name)
    return build_circuit(interpreter.num_qubits, interpreter.steps, interpreter.bits.names, inputs)


class _Return(Exception):
    """Carries a `return` out of the blocks around it, to the call of its subroutine."""

    def __init__(self, expression: Any, scope: Scope) -> None:
        self.expression, self.scope = expression, scope


class _Interpreter:
    """The state of a program while it runs."""

    def __init__(self, num_physical_qubits: int) -> None:
        check_registers(num_physical_qubits, 0)
        self.num_qubits = num_physical_qubits
        self.steps: list[Step] = []
        self.bits = Bits()
        self.inputs: list[Any] = []  # Qiskit's parameters
        self.statement: Any = None  # the one that is running, for the place of an error

        self._has_physical_qubits = num_physical_qubits > 0
        self._is_in_condition = False
        self._lost_assignment: Any = None  # the first statement that sets bits as no step can
        self._gates = dict(BUILT_IN_GATES)
        # The body of a gate or a subroutine sees the first of these scopes, and not the second.
        self._constants = Scope(built_in_constants())
        self._globals = Scope(self._constants)
        for wire in range(num_physical_qubits):
            self._globals.declare(f"${wire}", Register(RegisterKind.QUBIT, (wire,), is_array=False))

        self._forecast = Forecast()
        self._size = 0  # statements, passes of loops and gates so far
        self._nesting = 0

    def run(self, statements: Iterable[Any]) -> None:
        for statement in statements:
            self.statement = statement
            check_expansion(self._size + self._forecast.size(statement), 0)
            self._run_statement(statement, self._globals)
        if self._lost_assignment is not None and needs_measurements(self.steps):
            self.statement = self._lost_assignment
            raise ValueError(
                "The program measures in mid-circuit, so it keeps its bits, but this statement "
                "assigns to one. qjax sets a bit only by `measure`: measure straight into it."
            )

    def _grow(self, size: int) -> None:
        self._size += size
        check_expansion(self._size, self._nesting)

    def _run_block(self, statements: Iterable[Any], scope: Scope) -> None:
        outer_statement = self.statement
        self._nesting += 1
        try:
            for statement in statements:
                self.statement = statement
                self._run_statement(statement, scope)
        finally:
            self._nesting -= 1
        self.statement = outer_statement

    def _steps_of(self, statements: Iterable[Any], scope: Scope) -> list[Any]:
        """Runs a block, and collects its steps apart from the program's."""
        outer_steps, self.steps = self.steps, []
        self._run_block(statements, scope)
        own_steps, self.steps = self.steps, outer_steps
        return own_steps

    def _run_statement(self, node: Any, scope: Scope) -> None:
        self._grow(1)
        match node:
            case ast.QuantumGate() | ast.QuantumPhase():
                self._apply_gate(node, scope)
            case ast.QuantumMeasurementStatement():
                self._measure_into(node.target, node.measure, scope)
            case ast.QuantumReset():
                self._reset(node, scope)
            case ast.QuantumBarrier() | ast.DelayInstruction():
                for operand in node.qubits:
                    expressions.register(operand, RegisterKind.QUBIT, scope, "An operand")
            case ast.Include():
                self._include(node.filename)
            case ast.QubitDeclaration():
                self._declare_qubits(node)
            case ast.ClassicalDeclaration():
                self._declare_variable(node.identifier.name, node.type, node.init_expression, scope)
            case ast.IODeclaration() if node.io_identifier is ast.IOKeyword.output:
                self._declare_variable(node.identifier.name, node.type, None, scope)
            case ast.IODeclaration():
                self._declare_input(node)
            case ast.ConstantDeclaration():
                self._declare_constant(node, scope)
            case ast.AliasStatement():
                self._declare_alias(node, scope)
            case ast.ClassicalAssignment():
                self._assign(node, scope)
            case ast.QuantumGateDefinition():
                self._define_gate(node)
            case ast.SubroutineDefinition():
                self._define_subroutine(node)
            case ast.ExpressionStatement():
                expressions.value_of(node.expression, scope, "The statement")
            case ast.ReturnStatement():
                raise _Return(node.expression, scope)
            case ast.ForInLoop():
                self._loop(node, scope)
            case ast.BranchingStatement() | ast.SwitchStatement():
                self._branch(node, scope)
            case ast.Box(body=block) | ast.CompoundStatement(statements=block):
                self._run_block(block, Scope(scope))
            case _:
                what = _REFUSED.get(type(node), "a kind of statement that qjax does not know")
                raise ValueError(
                    f"The program holds {what}, but qjax simulates only gates, resets, "
                    "measurements, `for`, `if` and `switch`. Remove it."
                )

    def _loop(self, node: ast.ForInLoop, scope: Scope) -> None:
        values = expressions.loop_values(node, scope)
        self._grow(num_passes(values))
        for value in values:
            body_scope = Scope(scope)
            counter = expressions.as_type(value, node.type, scope, "The counter of `for`")
            body_scope.declare(node.identifier.name, counter, node.type)
            self._run_block(node.block, body_scope)

    def _branch(self, node: ast.BranchingStatement | ast.SwitchStatement, scope: Scope) -> None:
        # In a subroutine that a condition calls, it is that condition which assumes the bits.
        is_inner, self._is_in_condition = self._is_in_condition, True
        try:
            blocks, (bits, patterns) = choose_blocks(
                node, scope, self.steps, may_assume=not is_inner
            )
        finally:
            self._is_in_condition = is_inner
        if not bits:
            chosen = next(block for block, runs in zip(blocks, patterns) if runs)
            self._run_block(chosen, Scope(scope))
            return
        try:
            bodies = [
                self._steps_of(block if runs else [], Scope(scope, is_branch=True))
                for block, runs in zip(blocks, patterns)
            ]
        except _Return:
            raise ValueError(
                "`return` cannot depend on a measured bit. Return after the `if` or `switch`."
            ) from None
        self.steps.append(Choice(bits, patterns, bodies))

    # Gates and measurements

    def _find_gate(self, name: str) -> Definition:
        if name in self._gates:
            return self._gates[name]
        fix = 'Add `include "stdgates.inc";`' if name in STDGATES_INC else "Define it with `gate`"
        raise InvalidProgram(f"The gate {name!r} is not defined. {fix} before its use.")

    def _apply_gate(self, call: GateStatement, scope: Scope) -> None:
        name = gate_name(call)
        size_before = self._size
        num_instructions = 0
        for instructions in applications(call, self._find_gate(name), scope):
            self.steps += instructions
            num_instructions += len(instructions)
        # The statements that ran are counted. A broadcast or a power gives more gates than those.
        counted = 1 + self._size - size_before
        self._grow(max(num_instructions - counted, 0))

    def _reset(self, node: ast.QuantumReset, scope: Scope) -> None:
        what = "The operand of `reset`"
        qubits = expressions.register(node.qubits, RegisterKind.QUBIT, scope, what)
        instructions = [reset_instruction(wire) for wire in qubits.items]
        self.steps += instructions
        self._grow(len(instructions) - 1)

    def _measure_into(self, target: Any, node: Any, scope: Scope) -> Register:
        """Returns the bits of the outcome, which are new ones if `target` is None."""
        if not isinstance(node, ast.QuantumMeasurement):
            raise ValueError("qjax knows no measurement but `measure`. Use that one.")
        qubits = expressions.register(
            node.qubit, RegisterKind.QUBIT, scope, "The operand of `measure`"
        )
        if target is None:
            size = len(qubits.items) if qubits.is_array else None
            bits = self.bits.declare("measure", size, is_global=False)
        else:
            bits = expressions.register(target, RegisterKind.BIT, scope, "The target of `measure`")
        if len(bits.items) != len(qubits.items):
            raise InvalidProgram(
                f"`measure` needs a bit for each of its {len(qubits.items)} qubits, but got "
                f"{len(bits.items)}."
            )
        self.bits.overwrite(bits)
        self.steps += map(Measurement, qubits.items, bits.items)
        self._grow(len(bits.items) - 1)
        return bits

    # Assignments

    def _assign(self, node: ast.ClassicalAssignment, scope: Scope) -> None:
        if isinstance(node.lvalue, ast.IndexedIdentifier):
            what = "The target of an indexed assignment"
            bits = expressions.register(node.lvalue, RegisterKind.BIT, scope, what)
            self._assign_bits(bits, node.rvalue, scope, is_plain=node.op.name == "=")
            return
        name, value = node.lvalue.name, node.rvalue
        if node.op.name != "=":
            symbol = node.op.name.removesuffix("=")
            value = ast.BinaryExpression(ast.BinaryOperator[symbol], node.lvalue, node.rvalue)
        variable = scope.find(name)
        if variable.type is None:
            raise InvalidProgram(f"{name!r} cannot be assigned to. Declare a variable.")
        if isinstance(variable.type, ast.BitType) and is_bits(variable.value):
            self._assign_bits(variable.value, value, scope)
        else:
            self.bits.set_number(scope.find_to_assign(name), value, scope, "The assigned value")

    def _assign_bits(self, bits: Register, node: Any, scope: Scope, is_plain: bool = True) -> None:
        start = len(self.steps)
        first_new_bit = self.bits.num_declared
        value = expressions.value_of(node, scope, "The assigned value")
        steps = self.bits.assigned(bits, value, self.steps[start:], first_new_bit)
        if steps is not None and is_plain:
            self.steps[start:] = steps
        else:
            self._lost_assignment = self._lost_assignment or self.statement

    # Declarations

    def _declare_qubits(self, node: ast.QubitDeclaration) -> None:
        if self._has_physical_qubits:
            raise ValueError(
                "The program declares qubits and also uses physical ones such as $0, so their "
                "wires are unknown. Use one kind."
            )
        start = self.num_qubits
        self.num_qubits += expressions.register_size(node.size, self._globals)
        check_registers(self.num_qubits, len(self.bits.names))
        qubits = Register(
            RegisterKind.QUBIT, tuple(range(start, self.num_qubits)), node.size is not None
        )
        self._globals.declare(node.qubit.name, qubits)

    def _declare_variable(self, name: str, type: Any, initial: Any, scope: Scope) -> None:
        bits = None
        if isinstance(type, ast.BitType):
            size = None if type.size is None else expressions.register_size(type.size, scope)
            bits = self.bits.declare(name, size, is_global=scope is self._globals)
        variable = Variable(bits, type)
        if isinstance(initial, ast.Expression) and bits is not None:
            self._assign_bits(bits, initial, scope)
        elif isinstance(initial, ast.Expression):
            self.bits.set_number(variable, initial, scope, f"The value of {name!r}")
        scope.add(name, variable)
        if initial is not None and not isinstance(initial, ast.Expression):
            self._measure_into(ast.Identifier(name), initial, scope)

    def _declare_input(self, node: ast.IODeclaration) -> None:
        name = node.identifier.name
        if not expressions.is_real_type(node.type):
            raise ValueError(f"The input {name!r} must be a `float` or an `angle`. Use a `const`.")
        self.inputs.append(Parameter(name))
        self._globals.declare(name, self.inputs[-1])

    def _declare_constant(self, node: ast.ConstantDeclaration, scope: Scope) -> None:
        name = node.identifier.name
        value = expressions.typed(node.init_expression, node.type, scope, f"The value of {name!r}")
        scope.declare(name, value)
        if scope is self._globals:
            self._constants.declare(name, value)
            self._forecast.add_constant(name, value)

    def _declare_alias(self, node: ast.AliasStatement, scope: Scope) -> None:
        value = expressions.value_of(node.value, scope, "The value of `let`")
        if not isinstance(value, Register):
            raise InvalidProgram("`let` names qubits or bits. For a number, use `const`.")
        scope.declare(node.target.name, value)

    # Definitions

    def _include(self, filename: str) -> None:
        if filename != "stdgates.inc":
            raise ValueError(
                f"Version 3 may include only 'stdgates.inc', but includes {filename!r}. Put that "
                "file's definitions in the program."
            )
        for name, gate in STDGATES_INC.items():
            self._add_gate(name, gate)

    def _add_gate(self, name: str, gate: Definition) -> None:
        if name in self._gates:
            raise InvalidProgram(f"The gate {name!r} is already defined. Define it once.")
        self._gates[name] = gate

    def _define_gate(self, node: ast.QuantumGateDefinition) -> None:
        names = [argument.name for argument in node.arguments + node.qubits]

        def instructions(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
            qubits = [Register(RegisterKind.QUBIT, (wire,), is_array=False) for wire in wires]
            scope = Scope(self._constants)
            for name, value in zip(names, [*angles, *qubits]):
                scope.declare(name, value)
            # The body's gates are collected apart, because the call's modifiers apply to them.
            return self._steps_of(node.body, scope)

        self._forecast.add_definition(node.name.name, names, node.body)
        self._add_gate(
            node.name.name, Definition(len(node.arguments), len(node.qubits), instructions)
        )

    def _define_subroutine(self, node: ast.SubroutineDefinition) -> None:
        name = node.name.name
        if name in FUNCTION_NAMES:
            raise InvalidProgram(f"`{name}` is a built-in function. Give the `def` another name.")

        def call(arguments: Sequence[Any], caller: Scope) -> Any:
            scope = _bind_arguments(node, arguments, caller, self._constants)
            call_statement = self.statement
            result, start = None, len(self.steps)
            first_new_bit = self.bits.num_declared
            try:
                self._run_block(node.body, scope)
            except _Return as returned:
                result = self._returned_value(returned, node)
            self.statement = call_statement
            # Bits are passed by value, but here a subroutine shares them with its caller.
            if self.bits.changes_older(self.steps[start:], first_new_bit):
                self._lost_assignment = self._lost_assignment or call_statement
            return result

        argument_names = [argument.name.name for argument in node.arguments]
        self._forecast.add_definition(name, argument_names, node.body)
        self._constants.declare(name, call)

    def _returned_value(self, returned: _Return, subroutine: ast.SubroutineDefinition) -> Any:
        if returned.expression is None:
            return None
        if not isinstance(returned.expression, ast.Expression):
            return self._measure_into(None, returned.expression, returned.scope)
        what = f"The result of `{subroutine.name.name}`"
        if subroutine.return_type is None:
            raise InvalidProgram(f"{what} has no type. Declare one after `->`.")
        return expressions.typed(returned.expression, subroutine.return_type, returned.scope, what)


def _bind_arguments(
    subroutine: ast.SubroutineDefinition, arguments: Sequence[Any], caller: Scope, constants: Scope
) -> Scope:
    """The scope in which the body of `subroutine` runs."""
    name = subroutine.name.name
    if len(arguments) != len(subroutine.arguments):
        raise InvalidProgram(
            f"`{name}` takes {len(subroutine.arguments)} arguments, but got {len(arguments)}."
        )
    scope = Scope(constants)
    for formal, actual in zip(subroutine.arguments, arguments):
        what = f"The argument {formal.name.name!r} of `{name}`"
        if isinstance(formal, ast.ClassicalArgument):
            value = expressions.typed(actual, formal.type, caller, what)
            scope.declare(formal.name.name, value, formal.type)
            continue
        qubits = expressions.register(actual, RegisterKind.QUBIT, caller, what)
        size = expressions.register_size(formal.size, constants)
        if len(qubits.items) != size:
            raise InvalidProgram(f"{what} must be {size} qubits, but is {len(qubits.items)}.")
        scope.declare(formal.name.name, qubits._replace(is_array=formal.size is not None))
    return scope
