"""The reference parser's syntax tree of a program, and errors that name a place in it."""

# The reference parser has no public way to choose how ANTLR predicts.
# pyright: reportPrivateImportUsage=false, reportAttributeAccessIssue=false

import re
from typing import Any

import openqasm3
from antlr4 import BailErrorStrategy, CommonTokenStream, InputStream, PredictionMode
from antlr4.error.ErrorListener import ErrorListener
from antlr4.error.Errors import ParseCancellationException
from openqasm3 import ast
from openqasm3.parser import QASM3ParsingError, QASMNodeVisitor, qasm3Lexer, qasm3Parser

_PLACE_IN_MESSAGE = re.compile(r"L(\d+):C(\d+): (.*)", re.DOTALL)
# An annotation runs to the end of its line. Neither it nor a string names a qubit.
_TEXT_OR_PHYSICAL_QUBIT = re.compile(r"""@\w.*|"[^"\n]*"|\$(?P<number>\d+)""")


def parse(code: str) -> ast.Program:
    try:
        tree = _parse_quickly(code)
        if tree is None:
            tree = openqasm3.parse(code)
        return tree
    except QASM3ParsingError as error:
        raise ValueError(f"Invalid OpenQASM 3: {_syntax_error(code, error)}") from None


def count_physical_qubits(code: str) -> int:
    """One more than the highest `$i`, and 0 if there is none."""
    numbers = _TEXT_OR_PHYSICAL_QUBIT.findall(code)
    return max((int(digits) + 1 for digits in numbers if digits), default=0)


def with_place(code: str, line: int, column: int, reason: str) -> str:
    """`reason` with its place, and the code there."""
    start = max(column - 40, 0)
    excerpt = code.split("\n")[line - 1][start : column + 80].strip()
    return f"{line},{column}: {reason} See line {line}: {excerpt!r}"


class _GiveUp(ErrorListener):
    def syntaxError(self, *args: Any, **kwargs: Any) -> None:
        raise ParseCancellationException("A character is not one of OpenQASM's.")


def _parse_quickly(code: str) -> ast.Program | None:
    """The tree of `openqasm3.parse`, or None if only that function can tell.

    A gate call is ambiguous in the grammar, and ANTLR's default prediction takes ten times as long
    to settle that as to read the call. Its SLL prediction gives the same tree or fails.
    """
    lexer = qasm3Lexer(InputStream(code))
    lexer.removeErrorListeners()
    lexer.addErrorListener(_GiveUp())
    parser = qasm3Parser(CommonTokenStream(lexer))
    parser.removeErrorListeners()
    # ANTLR's runtime for Python has no setters for these two.
    parser._errHandler = BailErrorStrategy()
    parser._interp.predictionMode = PredictionMode.SLL
    try:
        return QASMNodeVisitor().visitProgram(parser.program())
    except ParseCancellationException:
        return None


def _syntax_error(code: str, error: QASM3ParsingError) -> str:
    if place := _PLACE_IN_MESSAGE.match(str(error)):
        return with_place(code, int(place[1]), int(place[2]), f"{place[3]}.")
    # For a token out of place, the parser's error is caused by one that wraps ANTLR's.
    for cause in getattr(error.__cause__, "args", ()):
        if token := getattr(cause, "offendingToken", None):
            reason = f"{token.text!r} is not expected here. Is a `;` or a bracket missing?"
            return with_place(code, token.line, token.column, reason)
    return str(error)
