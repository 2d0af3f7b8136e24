"""The gates that a program may call. The standard ones have the specification's phases."""

from collections.abc import Callable, Mapping, Sequence
from math import pi
from typing import Any, NamedTuple

from qjax._circuit.wires import Wires
from qjax._interop.instructions import Instruction
from qjax._interop.qasm.version3.scope import InvalidProgram
from qjax._interop.qiskit.modifiers import controlled
from qjax._interop.qiskit.names import KINDS, phase_instruction


class Definition(NamedTuple):
    """A gate that a program may call."""

    num_angles: int
    num_qubits: int
    # From a call's angles and wires to what it applies.
    instructions: Callable[[Sequence[Any], Wires], list[Instruction]]


def _as_in_qiskit(name: str, num_angles: int, num_qubits: int) -> Definition:
    def instructions(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
        return [Instruction(KINDS[name], wires, tuple(angles))]

    return Definition(num_angles, num_qubits, instructions)


def _qiskit_gates(names: Mapping[tuple[int, int], str]) -> dict[str, Definition]:
    """The keys of `names` are the numbers of angles and of qubits."""
    return {
        name: _as_in_qiskit(name, *counts) for counts in names for name in names[counts].split()
    }


def _qiskit_u_with_phase(phase: Any, angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    return [phase_instruction(phase), Instruction(KINDS["u"], wires, tuple(angles))]


def _u(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    theta, _, _ = angles
    return _qiskit_u_with_phase(theta / 2, angles, wires)


def _u3(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    _, phi, lam = angles
    return _qiskit_u_with_phase(-(phi + lam) / 2, angles, wires)


def _u2(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    return _u3([pi / 2, *angles], wires)


def _cu(angles: Sequence[Any], wires: Wires) -> list[Instruction]:
    *euler_angles, gamma = angles
    control, target = wires
    return controlled(_qiskit_u_with_phase(gamma, euler_angles, (target,)), (control,), [1])


BUILT_IN_GATES = {
    "U": Definition(3, 1, _u),
    "gphase": _as_in_qiskit("global_phase", 1, 0),
}

# These have Qiskit's names and matrices.
_SHARED = {
    (0, 1): "id x y z h s sdg t tdg sx",
    (1, 1): "p rx ry rz u1",
    (0, 2): "cx cy cz ch swap",
    (1, 2): "cp crx cry crz",
    (0, 3): "ccx cswap",
}
STDGATES_INC = _qiskit_gates(_SHARED)
STDGATES_INC |= {
    "CX": STDGATES_INC["cx"],
    "phase": STDGATES_INC["p"],
    "cphase": STDGATES_INC["cp"],
    "u2": Definition(2, 1, _u2),
    "u3": Definition(3, 1, _u3),
    "cu": Definition(4, 2, _cu),
}

# Cirq calls `sxdg` without defining it, and Qiskit does so with any gate of its `basis_gates`.
_UNDEFINED_BY_EXPORTERS = {
    (0, 1): "sxdg",
    (3, 1): "u",
    (0, 2): "dcx ecr iswap",
    (1, 2): "rxx ryy rzx rzz",
}
ASSUMED_GATES = STDGATES_INC | _qiskit_gates(_UNDEFINED_BY_EXPORTERS)


class GateTable:
    """The gates that are defined so far. An `assumed` one stands in until its name is defined."""

    def __init__(
        self, built_in: Mapping[str, Definition], assumed: Mapping[str, Definition]
    ) -> None:
        self._defined, self._assumed = dict(built_in), assumed

    def find(self, name: str) -> Definition:
        if gate := self._defined.get(name) or self._assumed.get(name):
            return gate
        raise InvalidProgram(f"The gate {name!r} is not defined. Define it with `gate` first.")

    def add(self, name: str, gate: Definition) -> None:
        if name in self._defined:
            raise InvalidProgram(f"The gate {name!r} is already defined. Define it once.")
        self._defined[name] = gate

    def include(self, filename: str) -> None:
        if filename != "stdgates.inc":
            raise ValueError(
                f"Version 3 may include only 'stdgates.inc', but includes {filename!r}. Put that "
                "file's definitions in the program."
            )
        for name, gate in STDGATES_INC.items():
            self.add(name, gate)
