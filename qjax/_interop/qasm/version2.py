"""OpenQASM 2, parsed by Qiskit, with checks around what Qiskit takes on trust."""

import re
from pathlib import Path
from typing import Any

from qiskit import QiskitError, QuantumCircuit, qasm2
from qiskit import circuit as qc

from qjax._interop.qasm.dialects import QUANTINUUM_LIBRARIES, REGISTER, Reworded, reword
from qjax._interop.qasm.text import INCLUDE, code_of, read_file
from qjax._interop.qiskit.limits import check_expansion, check_registers
from qjax._interop.qiskit.reader import read_circuit

LIBRARIES = {"qelib1.inc", *QUANTINUUM_LIBRARIES}  # These need no file.


def read_qasm2(code: str, folder: Path | None) -> Any:
    code = _with_includes(code, folder, set())
    _check_sizes(code)
    reworded = reword(code)
    try:
        circuit = qasm2.loads(
            reworded.code,
            include_path=[],
            custom_instructions=reworded.added_gates,
            custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL,
        )
        _expansion(circuit, {})
        return read_circuit(circuit, _bit_names(circuit, reworded))
    except QiskitError as error:  # also from a definition, which is evaluated when it is opened
        reason = error.message.removeprefix("<input>:")
        for name, written in reworded.written_as.items():
            reason = reason.replace(f"'{name}'", f"'{written}'")
        raise ValueError(f"Invalid OpenQASM 2: {reason}") from None
    except TypeError as error:  # Qiskit does not count the angles of every call
        raise ValueError(f"Invalid OpenQASM 2: a gate's angles are wrong: {error}") from None
    except ArithmeticError as error:
        raise ValueError(f"Invalid OpenQASM 2: an angle has no value: {error}") from None


def _with_includes(code: str, folder: Path | None, seen: set[Path]) -> str:
    """`code`, with the code of each included file in place of its `include`.

    Qiskit could open the files itself, but would refuse a byte-order mark in them.
    """

    def included_code(statement: re.Match[str]) -> str:
        name = statement[1]
        if name in LIBRARIES:
            return statement[0]
        if folder is None or not (path := (folder / name).resolve()).is_file():
            raise ValueError(
                f"The included file {name!r} is not found. Put it beside the program, and read "
                "that with load_qasm."
            )
        if path in seen:
            raise ValueError(f"The file {name!r} is included twice, or by itself. Include it once.")
        seen.add(path)
        included = _with_includes(code_of(read_file(path)), folder, seen)
        # On one line, it leaves the line numbers of the program as they are.
        return included.replace("\n", " ")

    return INCLUDE.sub(included_code, code)


def _check_sizes(code: str) -> None:
    registers = REGISTER.findall(code)
    qubits = sum(int(size) for kind, _, size in registers if kind == "q")
    bits = sum(int(size) for kind, _, size in registers if kind == "c")
    check_registers(qubits, bits)


def _bit_names(circuit: QuantumCircuit, reworded: Reworded) -> list[str]:
    """The program's own names for the bits of `circuit`."""
    names = []
    for register in circuit.cregs:
        for place in range(register.size):
            name, index = reworded.stands_for.get(register.name, (register.name, place))
            names.append(f"{reworded.written_as.get(name, name)}[{index}]")
    return names


def _expansion(
    circuit: QuantumCircuit, known: dict[str, tuple[int, int]], level: int = 0
) -> tuple[int, int]:
    """The number of gates that `circuit` expands to, and its nesting. Each name is opened once."""
    gates = nesting = 0
    check_expansion(gates, level)
    for instruction in circuit.data:
        size, depth = 0, -1  # A gate with no definition adds no level.
        if not instruction.is_standard_gate():
            op = instruction.operation
            if instruction.is_control_flow():
                size, depth = _expansion(op.blocks[0], known, level + 1)
            elif op.name in known:
                size, depth = known[op.name]
            elif isinstance(op, qc.Gate) and op.definition is not None:
                size, depth = _expansion(op.definition, known, level + 1)
                known[op.name] = (size, depth)
        gates += 1 + size
        nesting = max(nesting, depth + 1)
        check_expansion(gates, nesting)
    return gates, nesting
