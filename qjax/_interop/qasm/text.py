"""The text of a program, without what editors and comments add to it."""

import re
from pathlib import Path

INCLUDE = re.compile(r"""\binclude\s*["']([^"'\n]*)["']\s*;""")

_LINE_END = re.compile(r"\r\n?")
# Code that is copied from a web page often has no-break spaces, which are blanked as comments are.
_STRING_OR_COMMENT = re.compile(
    r'(?P<string>"[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|(?P<unclosed>\Z))|\xa0', re.DOTALL
)
_DEFINED_NAME = re.compile(r"\b(?:gate|opaque|def)\s+(\w+)")


def read_file(path: Path) -> str:
    # A byte that does not decode is harmless in a comment, and a syntax error anywhere else.
    return path.read_text(encoding="utf-8", errors="replace")


def code_of(text: str) -> str:
    """`text` with plain line ends, and spaces for its comments so that positions stay the same."""
    if "\0" in text:
        raise ValueError(
            "The program holds NUL characters, as a UTF-16 or binary file does. Save it as UTF-8."
        )
    text = _LINE_END.sub("\n", text.removeprefix("\ufeff"))
    return _STRING_OR_COMMENT.sub(_blank_comment, text)


def defined_names(code: str) -> set[str]:
    """Those of the program's own gates and subroutines."""
    return set(_DEFINED_NAME.findall(code))


def blank(text: str) -> str:
    """Spaces that take the same lines and columns as `text`."""
    return "\n".join(" " * len(line) for line in text.split("\n"))


def _blank_comment(match: re.Match[str]) -> str:
    if match["string"]:
        return match[0]
    if match["unclosed"] is not None:
        line = match.string.count("\n", 0, match.start()) + 1
        raise ValueError(f"The comment that opens on line {line} never ends. Close it with `*/`.")
    return blank(match[0])
