"""The gates that Amazon Braket's programs call, with no `include` and no definitions."""

import re
from collections.abc import Sequence
from math import pi
from typing import Any

from qjax._circuit import gates
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind, Instruction
from qjax._interop.qasm.text import defined_names
from qjax._interop.qasm.version3.library import ASSUMED_GATES, Definition
from qjax._interop.qiskit.modifiers import controlled, inverted
from qjax._interop.qiskit.names import KINDS, phase_instruction


def _phase_where(*values: int) -> Definition:
    """A phase on the one basis state in which two qubits have `values`."""

    def instructions(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
        return controlled([phase_instruction(*angles)], wires, values)

    return Definition(1, 2, instructions)


def _cv(_: Sequence[Any], wires: Wires) -> list[Instruction]:
    return controlled([Instruction(KINDS["sx"], wires[1:])], wires[:1], [1])


def _xy(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    return [Instruction(GateKind(gates.IsingXY), wires, tuple(angles))]


def _pswap(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    (angle,) = angles
    phases = [phase_instruction(angle / 2), Instruction(KINDS["rzz"], wires, (angle,))]
    return [*phases, Instruction(KINDS["swap"], wires)]


def _prx(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    """A rotation about the axis of the XY plane that is at the angle `axis` from X."""
    angle, axis = angles
    return [Instruction(KINDS["u"], wires, (angle, axis - pi / 2, pi / 2 - axis))]


def _gpi(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    return [phase_instruction(pi / 2), *_prx([pi, *angles], wires)]


def _gpi2(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    return _prx([pi / 2, *angles], wires)


def _ms(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    """The Mølmer-Sørensen gate: RXX, with each X turned to its own axis of the XY plane."""
    *axes, angle = angles
    turns = [Instruction(KINDS["rz"], (wire,), (axis,)) for wire, axis in zip(wires, axes)]
    return [*inverted(turns), Instruction(KINDS["rxx"], wires, (angle,)), *turns]


# Braket's names for gates that Qiskit has, and Qiskit's.
_SPELLINGS = {
    "i": "id",
    "si": "sdg",
    "ti": "tdg",
    "v": "sx",
    "vi": "sxdg",
    "phaseshift": "p",
    "cnot": "cx",
    "ccnot": "ccx",
    "cphaseshift": "cp",
    "xx": "rxx",
    "yy": "ryy",
    "zz": "rzz",
}
GATES = {name: ASSUMED_GATES[usual] for name, usual in _SPELLINGS.items()}
GATES |= {
    "prx": Definition(2, 1, _prx),
    "gpi": Definition(1, 1, _gpi),
    "gpi2": Definition(1, 1, _gpi2),
    "cv": Definition(0, 2, _cv),
    "cphaseshift00": _phase_where(0, 0),
    "cphaseshift01": _phase_where(0, 1),
    "cphaseshift10": _phase_where(1, 0),
    "pswap": Definition(1, 2, _pswap),
    "xy": Definition(1, 2, _xy),
    "ms": Definition(3, 2, _ms),
}

_CALLED_NAME = re.compile(r"[;{}@]\s*(\w+)(?=\s*\(|\s+[\w$])")
_PRAGMA = re.compile(r"\bpragma\s+braket\b")
_START_OF_EXPORT = re.compile(r"\s*OPENQASM 3\.0;\s*(input float \w+;\s*)*bit\[\d+\] b;")


def is_written_for_braket(code: str) -> bool:
    """For a program with no `include`."""
    defined = defined_names(code)
    undefined = set(_CALLED_NAME.findall(code)) - defined
    if _PRAGMA.search(code) or not undefined.isdisjoint(GATES):
        return True
    # With no pragma, an export starts by declaring the bits `b`. It never defines a gate.
    return _START_OF_EXPORT.match(code) is not None and not defined
