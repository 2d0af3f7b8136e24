"""OpenQASM, read and written by Qiskit, with checks around what Qiskit takes on trust."""

import re
from pathlib import Path
from typing import Any

from qiskit import QiskitError, QuantumCircuit, qasm2, qasm3
from qiskit import circuit as qc
from qiskit.circuit import library

from qjax._circuit.circuit import Circuit
from qjax._interop.extras import require
from qjax._interop.qiskit.limits import check_expansion, check_registers
from qjax._interop.qiskit.names import OLD_NAMES
from qjax._interop.qiskit.reader import read
from qjax._interop.qiskit.writer import STANDARD_GATES, write

_STRING_OR_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_VERSION = re.compile(r"\s*OPENQASM\s+(\d+)")
_INCLUDE = re.compile(r"""\binclude\s*["']([^"'\n]*)["']""")
_REGISTER = re.compile(r"\b([qc])reg\s+\w+\s*\[\s*(\d+)")
_DEFINITION = re.compile(r"\bgate\s+(\w+)")

_IN_BOTH = "id x y z h s sdg t tdg rx ry rz cx cy cz ch crz ccx"
_STANDARD_LIBRARY = {
    2: {*_IN_BOTH.split(), "u1", "u2", "u3", "cu1"},
    3: {*_IN_BOTH.split(), "p", "u", "cp", "sx", "crx", "cry", "swap", "cswap"},
}


def _read_text(path: Path) -> str:
    # Only comments hold other characters than ASCII, so one that does not decode does no harm.
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)


def load(path: Path) -> Any:
    try:
        return loads(_read_text(path), path.parent)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def loads(text: str, folder: Path | None = None) -> Any:
    code = _without_comments(text)
    if ";" not in code:
        hint = "" if folder else " For a path, use load_qasm."
        raise ValueError(f"There is no OpenQASM statement in {text[:60]!r}.{hint}")
    header = _VERSION.match(code)
    version = header[1] if header else "2" if "qelib1.inc" in _INCLUDE.findall(code) else "3"
    if version not in ("2", "3"):
        raise ValueError(f"The version of OpenQASM must be 2 or 3, but is {version}.")
    try:
        circuit = _parse_version_2(text, code, folder) if version == "2" else _parse_version_3(text)
        _expansion(circuit, {})
        return read(circuit)
    except QiskitError as error:  # also from a definition, which is evaluated when it is opened
        reason = error.message.removeprefix("<input>:")
        raise ValueError(f"Invalid OpenQASM {version}: {reason}") from None
    except TypeError as error:  # Qiskit does not count the angles of every call
        raise ValueError(
            f"Invalid OpenQASM {version}: a gate's angles are wrong: {error}"
        ) from None
    except RecursionError:
        raise ValueError("An expression of the program nests too deeply to parse.") from None


def _parse_version_3(text: str) -> QuantumCircuit:
    require("qiskit_qasm3_import", "qiskit")
    from qjax._interop.qiskit.qasm3 import parse

    return parse(text)


def _with_includes(code: str, folder: Path | None, seen: set[Path]) -> str:
    """`code`, followed by that of all the files that it includes."""
    parts = [code]
    for name in _INCLUDE.findall(code):
        if name == "qelib1.inc":
            continue
        if folder is None or not (path := (folder / name).resolve()).is_file():
            raise ValueError(
                f"The included file {name!r} is not found. Put it beside the program, and read "
                "that with load_qasm."
            )
        if path in seen:
            raise ValueError(f"The file {name!r} is included twice, or by itself. Include it once.")
        seen.add(path)
        parts.append(_with_includes(_without_comments(_read_text(path)), folder, seen))
    return "\n".join(parts)


def _parse_version_2(text: str, code: str, folder: Path | None) -> QuantumCircuit:
    code = _with_includes(code, folder, set())
    sizes = _REGISTER.findall(code)
    check_registers(*(sum(int(n) for kind, n in sizes if kind == wanted) for wanted in "qc"))
    # Qiskit's additions to qelib1.inc would replace a program's own gates of the same names.
    own = set(_DEFINITION.findall(code))
    idle = qasm2.CustomInstruction("u0", 1, 1, lambda *_: library.IGate(), builtin=True)
    additions = {each.name: each for each in (*qasm2.LEGACY_CUSTOM_INSTRUCTIONS, idle)}
    return qasm2.loads(
        text,
        include_path=[folder] if folder else [],
        custom_instructions=[each for name, each in additions.items() if name not in own],
        custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL,
    )


def _expansion(
    circuit: QuantumCircuit, known: dict[str, tuple[int, int]], level: int = 0
) -> tuple[int, int]:
    """The number of gates that `circuit` expands to, and its nesting. Each name is opened once."""
    gates = nesting = 0
    check_expansion(gates, level)
    for instruction in circuit.data:
        size, depth = 0, -1
        if not instruction.is_standard_gate():
            op = instruction.operation
            if isinstance(op, qc.ControlFlowOp):
                size, depth = _expansion(op.blocks[0], known, level + 1)
                size = (size + 1) * _passes(op)
            elif op.name in known:
                size, depth = known[op.name]
            elif not isinstance(op, library.UnitaryGate) and op.definition is not None:
                size, depth = known[op.name] = _expansion(op.definition, known, level + 1)
        gates, nesting = gates + size + 1, max(nesting, depth + 1)
        check_expansion(gates, nesting)
    return gates, nesting


def _passes(op: Any) -> int:
    return len(op.params[0][: 1 << 32]) if isinstance(op, qc.ForLoopOp) else 1


def dumps(circuit: Circuit, version: int) -> str:
    source = write(circuit)
    flat = source.copy_empty_like()
    flat.global_phase = 0
    _write_flat(flat, source, flat.qubits, version)
    if version == 2:
        return qasm2.dumps(flat) + "\n"
    # Qiskit's exporter drops the phase, and by default rounds angles to multiples of π.
    phase = f"gphase({float(flat.global_phase)!r});\n" if flat.global_phase else ""
    return qasm3.dumps(flat, disable_constants=True) + phase


def _write_flat(flat: QuantumCircuit, circuit: QuantumCircuit, qubits: Any, version: int) -> None:
    """Appends `circuit` in the gates that every reader of the version knows."""
    flat.global_phase += circuit.global_phase
    placed = dict(zip(circuit.qubits, qubits))
    for instruction in circuit.data:
        name = (
            OLD_NAMES.get(instruction.name, instruction.name) if version == 2 else instruction.name
        )
        on = [placed[qubit] for qubit in instruction.qubits]
        if instruction.is_standard_gate() and name in _STANDARD_LIBRARY[version]:
            flat.append(STANDARD_GATES[name](*instruction.params), on, copy=False)
        else:
            _write_flat(flat, instruction.operation.definition, on, version)
