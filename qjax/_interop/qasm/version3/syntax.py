"""The reference parser's syntax tree of a program, and errors that name a place in it."""

import re

import openqasm3
from openqasm3 import ast
from openqasm3.parser import QASM3ParsingError

_PLACE_IN_MESSAGE = re.compile(r"L(\d+):C(\d+): (.*)", re.DOTALL)
# An annotation runs to the end of its line. Neither it nor a string names a qubit.
_TEXT_OR_PHYSICAL_QUBIT = re.compile(r"""@\w.*|"[^"\n]*"|\$(?P<number>\d+)""")

# A gate call with no modifier is ambiguous in the grammar of openqasm3 1.0.2, whose parser then
# takes ten times as long, and has no public option to avoid that. So such calls get this modifier,
# which changes nothing. A call that the pattern misses is only slower. The modifier's odd spelling
# tells it from those of the program, so that an error's column can leave it out.
_NEUTRAL_MODIFIER = "pow(0x1) @ "
_KEYWORDS = """
    OPENQASM include defcalgrammar def cal defcal gate extern box let break continue if else end
    return for while in switch case default pragma input output const readonly mutable qreg qubit
    creg bool bit int uint float angle complex array void duration stretch gphase inv pow ctrl
    negctrl durationof delay reset measure barrier nop
"""
_ANY_KEYWORD = "|".join(_KEYWORDS.split())
_START_OF_CALL_OR_TEXT = re.compile(
    rf"""
    (?P<before_call> \A\s* | [;{{}}]\s* | \bpragma\b.*\n\s* )  # A statement starts after this.
    (?! (?:{_ANY_KEYWORD}) \b )
    (?= [^\W\d]\w* (?: \s*\([^;{{}}\n]*\)\s* | \s+ ) [\w$] )  # A call has a name and an operand.
    | "[^"\n]*" | '[^'\n]*' | @\w.* | \bpragma\b.*  # Strings, annotations and pragmas are skipped.
    """,
    re.VERBOSE,
)


class Source:
    """The code of a program, and the text that the parser gets for it."""

    def __init__(self, code: str, as_written: str | None = None) -> None:
        """If `code` was reworded, errors quote the same lines of `as_written`."""
        self._as_written = as_written or code
        self._parsed_text = _START_OF_CALL_OR_TEXT.sub(_with_neutral_modifier, code)

    def parse(self) -> ast.Program:
        try:
            return openqasm3.parse(self._parsed_text)
        except QASM3ParsingError as error:
            raise ValueError(f"Invalid OpenQASM 3: {self._syntax_error(error)}") from None

    def with_place(self, line: int, column: int, reason: str) -> str:
        """`reason` with a place that the parser gave, and the code there."""
        before = self._parsed_text.split("\n")[line - 1][:column]
        column = len(before.replace(_NEUTRAL_MODIFIER, ""))
        start = max(column - 40, 0)
        excerpt = self._as_written.split("\n")[line - 1][start : column + 80].strip()
        return f"{line},{column}: {reason} See line {line}: {excerpt!r}"

    def _syntax_error(self, error: QASM3ParsingError) -> str:
        if place := _PLACE_IN_MESSAGE.match(str(error)):
            return self.with_place(int(place[1]), int(place[2]), f"{place[3]}.")
        # For a token out of place, the parser's error is caused by one that wraps ANTLR's.
        for cause in getattr(error.__cause__, "args", ()):
            if token := getattr(cause, "offendingToken", None):
                is_added = self._parsed_text.startswith(_NEUTRAL_MODIFIER, token.start)
                what = "A gate" if is_added else repr(token.text)
                reason = f"{what} is not expected here. Is a `;` or a bracket missing?"
                return self.with_place(token.line, token.column, reason)
        return str(error)


def _with_neutral_modifier(match: re.Match[str]) -> str:
    is_call = match["before_call"] is not None
    return match[0] + _NEUTRAL_MODIFIER if is_call else match[0]


def count_physical_qubits(code: str) -> int:
    """One more than the highest `$i`, and 0 if there is none."""
    numbers = _TEXT_OR_PHYSICAL_QUBIT.findall(code)
    return max((int(digits) + 1 for digits in numbers if digits), default=0)
