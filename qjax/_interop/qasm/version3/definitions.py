"""A program's own gates (`gate`) and subroutines (`def`), and what a call of one does."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from openqasm3 import ast

from qjax._circuit.wires import Wires
from qjax._interop.instructions import Instruction
from qjax._interop.qasm.version3 import expressions
from qjax._interop.qasm.version3.arithmetic import FUNCTION_NAMES
from qjax._interop.qasm.version3.assignments import measure_into
from qjax._interop.qasm.version3.library import Definition
from qjax._interop.qasm.version3.program import Program
from qjax._interop.qasm.version3.scope import InvalidProgram, Register, RegisterKind, Scope

# The size of a recursion cannot be forecast, so it has a limit that takes little time to reach.
MAX_RECURSIVE_CALLS = 10_000

# One of the interpreter's functions that run the statements of a block.
_RunBlock = Callable[[Program, Iterable[Any], Scope], Any]


class Return(Exception):
    """Carries a `return` out of the blocks around it, to the call of its subroutine."""

    def __init__(self, expression: Any, scope: Scope) -> None:
        self.expression, self.scope = expression, scope


def define_gate(program: Program, node: ast.QuantumGateDefinition, steps_of: _RunBlock) -> None:
    names = [argument.name for argument in node.arguments + node.qubits]

    def instructions(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
        qubits = [Register(RegisterKind.QUBIT, (wire,), is_array=False) for wire in wires]
        scope = Scope(program.constants)
        for name, value in zip(names, [*angles, *qubits]):
            scope.declare(name, value)
        # The body's gates are collected apart, because the call's modifiers apply to them.
        return steps_of(program, node.body, scope)

    gate = Definition(len(node.arguments), len(node.qubits), instructions)
    program.forecast.add_definition(node.name.name, names, node.body)
    program.gates.add(node.name.name, gate)


def define_subroutine(
    program: Program, node: ast.SubroutineDefinition, run_block: _RunBlock
) -> None:
    name = node.name.name
    if name in FUNCTION_NAMES:
        raise InvalidProgram(f"`{name}` is a built-in function. Give the `def` another name.")

    depth = 0  # of the calls of this subroutine that are running
    num_inner_calls = 0  # since the outermost of those began

    def call(arguments: Sequence[Any], caller: Scope) -> Any:
        nonlocal depth, num_inner_calls
        scope = _bind_arguments(node, arguments, caller, program.constants)
        num_inner_calls = num_inner_calls + 1 if depth > 0 else 0
        _check_recursion(name, num_inner_calls)
        call_statement = program.statement
        result, start = None, len(program.steps)
        first_new_bit = program.bits.num_declared
        depth += 1
        try:
            run_block(program, node.body, scope)
        except Return as returned:
            # The result may call subroutines too, and those are a level deeper.
            with program.nested():
                result = _returned_value(program, returned, node)
        finally:
            depth -= 1
        program.statement = call_statement
        # Bits are passed by value, but here a subroutine shares them with its caller.
        if program.bits.changes_older(program.steps[start:], first_new_bit):
            program.lose_assignment()
        return result

    argument_names = [argument.name.name for argument in node.arguments]
    program.forecast.add_definition(name, argument_names, node.body)
    program.constants.declare(name, call)


def _check_recursion(name: str, num_calls: int) -> None:
    if num_calls > MAX_RECURSIVE_CALLS:
        raise ValueError(
            f"`{name}` calls itself past the limit of {MAX_RECURSIVE_CALLS:,} recursive calls. "
            "Write it as a loop."
        )


def _returned_value(
    program: Program, returned: Return, subroutine: ast.SubroutineDefinition
) -> Any:
    if returned.expression is None:
        return None
    if not isinstance(returned.expression, ast.Expression):
        return measure_into(program, None, returned.expression, returned.scope)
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
