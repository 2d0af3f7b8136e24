"""Qiskit's `PauliEvolutionGate` as `exp(-i t H)` exactly, rather than as its product formula."""

from typing import Any

import numpy as np
from qiskit.quantum_info import PauliList, SparsePauliOp

from qjax._circuit import gates
from qjax._circuit.gate import Gate
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind, Instruction
from qjax._interop.qiskit.limits import check_matrix_width
from qjax._interop.qiskit.observables import as_pauli_sum, hermitian
from qjax._interop.qiskit.parameters import as_angle


def evolution_instructions(gate: Any, wires: Wires) -> list[Instruction]:
    parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    sums = [part if isinstance(part, SparsePauliOp) else as_pauli_sum(part) for part in parts]
    hamiltonian = hermitian(SparsePauliOp.sum(sums), "operator of the PauliEvolutionGate")
    time = as_angle(gate.time, gate.name)
    if _all_commute(hamiltonian.paulis):
        return _rotations(hamiltonian, time, wires)
    fix = "Call decompose() on the circuit to accept its product formula."
    check_matrix_width("A PauliEvolutionGate of terms that do not commute", len(wires), fix)
    return _in_eigenbasis(hamiltonian, time, wires)


def _all_commute(paulis: PauliList) -> bool:
    """Words commute if those that generate them do, so not every pair needs a comparison."""
    bits = np.hstack([paulis.x, paulis.z])
    generators = []
    # This is Gaussian elimination over the bits, in which adding rows multiplies their words.
    for column in range(bits.shape[1]):
        rows = np.flatnonzero(bits[:, column])
        if len(rows) > 0:
            generators.append(int(rows[0]))
            bits[rows] ^= bits[rows[0]].copy()
    return all(np.all(paulis.commutes(paulis[index])) for index in generators)


def _rotations(hamiltonian: SparsePauliOp, time: Any, wires: Wires) -> list[Instruction]:
    instructions = []
    for word, qubits, weight in hamiltonian.to_sparse_list():
        angle = time * float(weight.real)
        if word:
            on = tuple(wires[qubit] for qubit in qubits)
            instructions.append(Instruction(GateKind(gates.PauliRot, (word,)), on, (2 * angle,)))
        else:
            instructions.append(Instruction(GateKind(gates.GlobalPhase), (), (angle,)))
    return instructions


def _in_eigenbasis(hamiltonian: SparsePauliOp, time: Any, wires: Wires) -> list[Instruction]:
    energies, basis = np.linalg.eigh(hamiltonian.to_matrix())

    def phases(time: Any, wires: Any) -> Gate:
        return gates.Diagonal(-time * energies.astype(getattr(time, "dtype", float)), wires)

    # In Qiskit's matrices the last qubit is the most significant.
    on = wires[::-1]
    return [
        Instruction(GateKind(gates.Operator), on, (basis.conj().T,)),
        Instruction(GateKind(phases), on, (time,)),
        Instruction(GateKind(gates.Operator), on, (basis,)),
    ]
