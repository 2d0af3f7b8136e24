"""The reference parser's syntax tree of a program, and errors that name a place in it."""

import re

import openqasm3
from openqasm3 import ast
from openqasm3.parser import QASM3ParsingError

from qjax._interop.qasm3.library import BUILT_IN_GATES, STANDARD_GATES

# The grammar can also read a bare gate call as a custom measurement, and the parser takes ten
# times as long to rule that out as to read the call. A modifier that changes nothing settles it.
_NO_CHANGE = "inv @ inv @ "
_DEFINED_GATE = re.compile(r"\bgate\s+(\w+)")
# What follows a statement's end: a name, perhaps angles, and the start of an operand.
_CALL = re.compile(r"(?<=[;{}])(\s*)(\w+)(?=(?:\s*\([^;{}]*\)\s*|\s+)[\w$])")

_PLACE_IN_MESSAGE = re.compile(r"L(\d+):C(\d+): (.*)", re.DOTALL)


def modifiers_of(call: ast.QuantumGate | ast.QuantumPhase) -> list[ast.QuantumGateModifier]:
    """The call's modifiers, less a leading pair of `inv` such as `Source` adds."""
    leading = [each.modifier.name for each in call.modifiers[:2]]
    return call.modifiers[2:] if leading == ["inv", "inv"] else call.modifiers


class Source:
    """The code of a program, which has no comments."""

    def __init__(self, code: str) -> None:
        gates = {*BUILT_IN_GATES, *STANDARD_GATES, *_DEFINED_GATE.findall(code)}

        def mark(call: re.Match[str]) -> str:
            space, name = call.groups()
            return space + _NO_CHANGE + name if name in gates else call[0]

        self._marked = _CALL.sub(mark, code)

    def parse(self) -> ast.Program:
        try:
            return openqasm3.parse(self._marked)
        except QASM3ParsingError as error:
            raise ValueError(f"Invalid OpenQASM 3: {self._syntax_error(error)}") from None

    def at(self, line: int, column: int, reason: str) -> str:
        """`reason` with its place, and the code there as the user wrote it."""
        marked = self._marked.split("\n")[line - 1]
        column = len(marked[:column].replace(_NO_CHANGE, ""))
        start = max(column - 40, 0)
        excerpt = marked.replace(_NO_CHANGE, "")[start : column + 80].strip()
        return f"{line},{column}: {reason} See line {line}: {excerpt!r}"

    def _syntax_error(self, error: QASM3ParsingError) -> str:
        if place := _PLACE_IN_MESSAGE.match(str(error)):
            return self.at(int(place[1]), int(place[2]), f"{place[3]}.")
        # For a token out of place, the parser's error is caused by one that wraps ANTLR's.
        for cause in getattr(error.__cause__, "args", ()):
            if token := getattr(cause, "offendingToken", None):
                reason = f"{token.text!r} is not expected here. Is a `;` or a bracket missing?"
                return self.at(token.line, token.column, reason)
        return str(error)
