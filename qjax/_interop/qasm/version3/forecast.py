"""How far statements will expand, found without running them.

Running a program up to the limit on gates takes many seconds. Nested loops and definitions say
their size in advance, so most programs that would pass the limit are refused at once.
"""

from collections.abc import Iterable
from typing import Any

from openqasm3 import ast

from qjax._interop.qasm.version3.expressions import loop_values
from qjax._interop.qasm.version3.scope import Scope, built_in_constants
from qjax._interop.qiskit.limits import MAX_GATES, num_passes


class Forecast:
    """Counts statements and passes of loops. What depends on a variable counts as the least."""

    def __init__(self) -> None:
        self._constants = Scope(built_in_constants())
        self._body_sizes: dict[str, int] = {}

    def add_constant(self, name: str, value: Any) -> None:
        self._constants.declare(name, value)

    def add_definition(self, name: str, arguments: Iterable[str], body: list[Any]) -> None:
        self._body_sizes[name] = self._block_size(body, self._constants, dict.fromkeys(arguments))

    def size(self, statement: Any) -> int:
        """Of a statement at the top level of the program."""
        return self._size(statement, self._constants)

    def _size(self, statement: Any, scope: Scope) -> int:
        match statement:
            case ast.QuantumGate(name=callee, arguments=angles):
                return 1 + self._size_of_call(callee.name, angles)
            case (
                ast.ExpressionStatement(expression=expression)
                | ast.ReturnStatement(expression=expression)
                | ast.ClassicalAssignment(rvalue=expression)
                | ast.ClassicalDeclaration(init_expression=expression)
            ):
                return 1 + self._size_of_calls(expression)
            case ast.Box(body=block) | ast.CompoundStatement(statements=block):
                return 1 + self._block_size(block, scope, {})
            case ast.ForInLoop():
                return 1 + self._loop_size(statement, scope)
        return 1

    def _size_of_call(self, name: str, arguments: list[Any]) -> int:
        return self._body_sizes.get(name, 0) + sum(map(self._size_of_calls, arguments))

    def _size_of_calls(self, expression: Any) -> int:
        """Of the subroutines that `expression` is sure to call."""
        match expression:
            case ast.FunctionCall(name=callee, arguments=arguments):
                return self._size_of_call(callee.name, arguments)
            case ast.BinaryExpression(op=op, lhs=left, rhs=right) if op.name not in ("&&", "||"):
                return self._size_of_calls(left) + self._size_of_calls(right)
        return 0

    def _loop_size(self, loop: ast.ForInLoop, scope: Scope) -> int:
        try:
            values = loop_values(loop, scope)
        except (ValueError, ArithmeticError):
            return 0  # The range needs a variable. Any other fault is found when the loop runs.
        counter = loop.identifier.name
        least = num_passes(values) * (1 + self._block_size(loop.block, scope, {counter: None}))
        has_inner_loop = any(isinstance(each, ast.ForInLoop) for each in loop.block)
        if least > MAX_GATES or not has_inner_loop:
            return least
        # The range of an inner loop may depend on the counter, so each pass is counted.
        size = 0
        for value in values:
            size += 1 + self._block_size(loop.block, scope, {counter: value})
            if size > MAX_GATES:
                break
        return size

    def _block_size(self, block: list[Any], outer: Scope, variables: dict[str, Any]) -> int:
        # A name that the block declares hides any constant of that name, and has no value yet.
        declarations = ast.ClassicalDeclaration | ast.ConstantDeclaration
        declared = [each.identifier.name for each in block if isinstance(each, declarations)]
        scope = Scope(outer)
        for name, value in (variables | dict.fromkeys(declared)).items():
            scope.declare(name, value)
        return sum(self._size(statement, scope) for statement in block)
