"""Qiskit's `PauliEvolutionGate` as `exp(-i t H)` exactly, rather than as its product formula."""

from typing import Any

import numpy as np
from qiskit.quantum_info import PauliList, SparsePauliOp

from qjax._circuit import gates
from qjax._circuit.actions import word_matrix
from qjax._circuit.gate import Gate
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind, Instruction
from qjax._interop.qiskit.limits import check_matrix_width
from qjax._interop.qiskit.observables import as_pauli_sum, hermitian
from qjax._interop.qiskit.parameters import as_angle, is_unbound

_Term = tuple[float, str, Wires]

_ROUNDING = 1e-14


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
    """Words that flip the same wires, and have Z on the same others, may be one excitation."""
    groups: dict[tuple[Wires, Wires], list[_Term]] = {}
    for word, qubits, weight in hamiltonian.to_sparse_list():
        on = tuple(wires[qubit] for qubit in qubits)
        flipped = tuple(wire for wire, letter in zip(on, word) if letter != "Z")
        between = tuple(wire for wire in on if wire not in flipped)
        groups.setdefault((flipped, between), []).append((float(weight.real), word, on))

    instructions = []
    for (flipped, between), terms in groups.items():
        if excitation := _as_excitation(terms, time, flipped):
            parity = [Instruction(GateKind(gates.CZ), (wire, flipped[0])) for wire in between]
            instructions += [*parity, excitation, *parity]
        else:
            instructions += [_rotation(term, time) for term in terms]
    return instructions


def _rotation(term: _Term, time: Any) -> Instruction:
    weight, word, wires = term
    if not word:
        return Instruction(GateKind(gates.GlobalPhase), (), (time * weight,))
    return Instruction(GateKind(gates.PauliRot, (word,)), wires, (2 * (time * weight),))


def _as_excitation(terms: list[_Term], time: Any, flipped: Wires) -> Instruction | None:
    """The terms' evolution less their Z letters, if it only moves one or two particles."""
    if (len(flipped), len(terms)) not in ((2, 2), (4, 8)):
        return None
    generator = sum(weight * word_matrix(word.replace("Z", "")) for weight, word, _ in terms)
    sizes = np.abs(np.triu(generator))
    entries = np.argwhere(sizes > _ROUNDING * sizes.max())
    if len(entries) != 1:
        return None
    row, column = entries[0]
    entry, bits = complex(np.asarray(generator)[row, column]), f"{row:0{len(flipped)}b}"
    if 2 * bits.count("1") != len(flipped):
        return None
    empty_first = tuple(wire for _, wire in sorted(zip(bits, flipped)))
    if abs(entry.imag) > abs(entry.real):
        gate = gates.SingleExcitation if len(flipped) == 2 else gates.DoubleExcitation
        return Instruction(GateKind(gate), empty_first, (time * (-2 * entry.imag),))
    if len(flipped) == 2:
        return Instruction(GateKind(gates.IsingXY), flipped, (time * (-2 * entry.real),))
    return None


def exchange_instructions(gate: Any, wires: Wires) -> list[Instruction]:
    """`XXPlusYYGate`, as gates that each keep the number of ones, which its definition's do not."""
    angle, phase = (as_angle(value, gate.name) for value in gate.params)
    exchange = Instruction(GateKind(gates.IsingXY), wires, (-angle,))
    if not is_unbound(phase) and phase == 0:
        return [exchange]
    before, after = (Instruction(GateKind(gates.RZ), wires[:1], (t,)) for t in (phase, -phase))
    return [before, exchange, after]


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
