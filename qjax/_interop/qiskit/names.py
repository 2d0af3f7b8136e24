"""The gates that Qiskit and qjax share: equal matrices, phase included, first wire first."""

from typing import Any

from qiskit.circuit import library

from qjax._circuit import gates
from qjax._interop.instructions import GateKind, Instruction

QISKIT_CLASSES = {
    name: gate.base_class for name, gate in library.get_standard_gate_name_mapping().items()
}

SHARED_GATES: dict[str, Any] = {
    "id": gates.I,
    "x": gates.X,
    "y": gates.Y,
    "z": gates.Z,
    "h": gates.H,
    "s": gates.S,
    "t": gates.T,
    "sx": gates.SX,
    "rx": gates.RX,
    "ry": gates.RY,
    "rz": gates.RZ,
    "p": gates.PhaseShift,
    "u2": gates.U2,
    "u": gates.U3,
    "cx": gates.CNOT,
    "cy": gates.CY,
    "cz": gates.CZ,
    "ch": gates.CH,
    "swap": gates.SWAP,
    "iswap": gates.ISWAP,
    "ecr": gates.ECR,
    "dcx": gates.DCX,
    "crx": gates.CRX,
    "cry": gates.CRY,
    "crz": gates.CRZ,
    "cp": gates.CPhase,
    "rxx": gates.IsingXX,
    "ryy": gates.IsingYY,
    "rzz": gates.IsingZZ,
    "rzx": gates.IsingZX,
    "ccx": gates.Toffoli,
    "cswap": gates.CSWAP,
}

# OpenQASM 2's names for three of them.
OLD_NAMES = {"p": "u1", "u": "u3", "cp": "cu1"}

KINDS = {name: GateKind(gate) for name, gate in SHARED_GATES.items()}
KINDS |= {old: KINDS[name] for name, old in OLD_NAMES.items()}
KINDS |= {f"{name}dg": KINDS[name].inverted() for name in ("s", "t", "sx")}
KINDS["global_phase"] = GateKind(gates.GlobalPhase).inverted()  # The signs are opposite.


def phase_instruction(angle: Any) -> Instruction:
    """Multiplies the state by `exp(i angle)`."""
    return Instruction(KINDS["global_phase"], (), (angle,))
