"""A circuit in the standard gates of a version of OpenQASM, printed by Qiskit."""

from typing import Any

from qiskit import QuantumCircuit, qasm2, qasm3

from qjax._circuit.circuit import Circuit
from qjax._interop.qasm.dialects import RESERVED_WORDS
from qjax._interop.qiskit.names import OLD_NAMES, QISKIT_CLASSES
from qjax._interop.qiskit.writer import write

_IN_BOTH = "id x y z h s sdg t tdg rx ry rz cx cy cz ch crz ccx"
_STANDARD_LIBRARY = {
    2: {*_IN_BOTH.split(), "u1", "u2", "u3", "cu1"},
    3: {*_IN_BOTH.split(), "p", "cp", "sx", "crx", "cry", "swap", "cswap"},
}
# A register cannot have these names. Qiskit itself avoids the other keywords of version 3.
_RESERVED = {
    *QISKIT_CLASSES,
    *(instruction.name for instruction in qasm2.LEGACY_CUSTOM_INSTRUCTIONS),
    *("phase", "cphase", "switch", "case", "default", "tau", "euler", "true", "false"),
    *RESERVED_WORDS,
}


def dumps(circuit: Circuit, version: int) -> str:
    source = write(circuit, _RESERVED, tests_registers=version == 2)
    flat = source.copy_empty_like()
    flat.global_phase = 0
    _write_flat(flat, source, flat.qubits, version)
    if version == 2:
        return _dumps_version_2(flat)
    # Qiskit's exporter drops the phase, and by default rounds angles to multiples of π.
    phase = f"gphase({float(flat.global_phase)!r});\n" if flat.global_phase else ""
    return qasm3.dumps(flat, disable_constants=True) + phase


def _dumps_version_2(flat: QuantumCircuit) -> str:
    """Qiskit 2.0 prints no `if`. So it prints bare gates, one a line, and each gets its test."""
    bare, tests = flat.copy_empty_like(), []
    for instruction in flat.data:
        parts, test = [instruction], ""
        if instruction.name == "if_else":
            register, value = instruction.operation.condition
            parts, test = instruction.operation.blocks[0].data, f"if({register.name}=={value}) "
        for part in parts:
            bare.append(part, copy=False)
            tests.append(test)
    lines = qasm2.dumps(bare).splitlines()
    declarations = [""] * (len(lines) - len(tests))
    return "".join(f"{test}{line}\n" for test, line in zip(declarations + tests, lines))


def _write_flat(flat: QuantumCircuit, circuit: QuantumCircuit, qubits: Any, version: int) -> None:
    """Appends `circuit` in the gates that every reader of the version knows."""
    flat.global_phase += circuit.global_phase
    placed = dict(zip(circuit.qubits, qubits))
    for instruction in circuit.data:
        name = instruction.name
        if version == 2:
            name = OLD_NAMES.get(name, name)
        on = [placed[qubit] for qubit in instruction.qubits]
        if instruction.is_standard_gate() and name in _STANDARD_LIBRARY[version]:
            flat.append(QISKIT_CLASSES[name](*instruction.params), on, copy=False)
        elif instruction.is_standard_gate() and name == "u":
            _write_euler_rotations(flat, instruction.params, on)
        elif name == "reset":
            flat.reset(on)
        elif name == "measure":
            flat.measure(on, instruction.clbits)
        elif name == "if_else":
            _write_if(flat, instruction.operation, on, version)
        else:
            _write_flat(flat, instruction.operation.definition, on, version)


def _write_if(flat: QuantumCircuit, op: Any, qubits: Any, version: int) -> None:
    bodies = []
    for block in op.blocks:
        body = QuantumCircuit(qubits, block.clbits, *block.cregs)
        _write_flat(body, block, qubits, version)
        body.global_phase = 0  # No result shows the phase of a branch.
        bodies.append(body)
    flat.append(op.replace_blocks(bodies), qubits, bodies[0].clbits)


def _write_euler_rotations(flat: QuantumCircuit, angles: list[float], qubits: Any) -> None:
    """Qiskit's U gate in version 3.

    The specification and Qiskit give `U` and `u3` different phases, but agree on `p` and `ry`.
    """
    theta, phi, lam = angles
    for name, angle in ("p", lam), ("ry", theta), ("p", phi):
        if angle != 0:
            flat.append(QISKIT_CLASSES[name](angle), qubits, copy=False)
