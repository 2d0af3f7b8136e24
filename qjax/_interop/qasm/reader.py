"""Finds a program's version of OpenQASM, and hands it to the reader of that version."""

import re
from pathlib import Path
from typing import Any

from qjax._interop.extras import require
from qjax._interop.qasm import version2
from qjax._interop.qasm.text import INCLUDE, code_of, read_file

_VERSION = re.compile(r"\s*OPENQASM\s+(\d+)")


def load(path: Path) -> Any:
    try:
        return loads(read_file(path), path.parent)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def loads(text: str, folder: Path | None = None) -> Any:
    code = code_of(text)
    if ";" not in code:
        hint = "" if folder else " For a path, use load_qasm."
        raise ValueError(f"There is no OpenQASM statement in {text[:60]!r}.{hint}")
    try:
        if _version(code) == 2:
            return version2.read_qasm2(code, folder)
        require("openqasm3", "qiskit")
        from qjax._interop.qasm.version3.interpreter import read_qasm3

        return read_qasm3(code)
    except RecursionError:
        raise ValueError("The program nests too deeply to parse. Flatten it.") from None


def _version(code: str) -> int:
    header = _VERSION.match(code)
    if header is None:
        return 3 if version2.LIBRARIES.isdisjoint(INCLUDE.findall(code)) else 2
    version = int(header[1])
    if version not in (2, 3):
        raise ValueError(f"The version of OpenQASM must be 2 or 3, but is {version}.")
    return version
