"""Qiskit's circuits as qjax's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from qiskit import circuit as qc
from qiskit import quantum_info
from qiskit.circuit import library
from qiskit.synthesis import synth_permutation_basic

from qjax._arrays.planes import MAX_WIRES
from qjax._circuit import gates
from qjax._circuit.values import is_unitary
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind, Instruction
from qjax._interop.qiskit.assembly import build_circuit, check_unmeasured
from qjax._interop.qiskit.evolution import evolution_instructions
from qjax._interop.qiskit.limits import MAX_MATRIX_WIRES, check_expansion, num_passes
from qjax._interop.qiskit.modifiers import controlled, inverted, powered
from qjax._interop.qiskit.names import KINDS, phase_instruction
from qjax._interop.qiskit.observables import read_pauli_sum, read_sparse_observable
from qjax._interop.qiskit.parameters import as_angle, is_unbound

# How far from unitary a matrix may be. Qiskit's own check allows as much.
_MATRIX_TOLERANCE = 1e-5

_REFUSED = {
    "reset": "`reset`",
    "if_else": "`if` (if_else)",
    "while_loop": "`while` (while_loop)",
    "switch_case": "`switch` (switch_case)",
    "break_loop": "`break`",
    "continue_loop": "`continue`",
    "store": "a classical assignment (store)",
    "pauli_product_measurement": "a measurement of a Pauli word (pauli_product_measurement)",
    "kraus": "a noise channel (kraus)",
    "quantum_channel": "a noise channel (quantum_channel)",
}


def read_qiskit(x: Any) -> Any:
    if isinstance(x, quantum_info.SparseObservable):
        return read_sparse_observable(x)
    if isinstance(x, quantum_info.SparsePauliOp | quantum_info.Pauli):
        return read_pauli_sum(quantum_info.SparsePauliOp(x))
    if not isinstance(x, qc.QuantumCircuit):
        raise TypeError(f"from_qiskit takes a QuantumCircuit or a SparsePauliOp, but got {x!r}.")
    if x.layout is not None and x.num_qubits > MAX_WIRES:
        raise ValueError(
            f"The transpiled circuit keeps all {x.num_qubits} physical qubits of its backend, but "
            f"at most {MAX_WIRES} can be simulated. Import the circuit from before transpiling."
        )
    _check_loops(x)
    reader = _CircuitWalker()
    instructions = list(reader.circuit(x, tuple(range(x.num_qubits))))
    # Older versions of Qiskit list a loop's counter among the circuit's parameters.
    only_counters = set()
    if reader.counters:
        only_counters = reader.counters - _parameters_in(instructions)
    parameters = [parameter for parameter in x.parameters if parameter not in only_counters]
    return build_circuit(x.num_qubits, instructions, parameters)


def _parameters_in(instructions: Iterable[Instruction]) -> set[Any]:
    expressions = [
        value
        for instruction in instructions
        for value in instruction.parameters
        if is_unbound(value)
    ]
    return {parameter for expression in expressions for parameter in expression.parameters}


def _check_loops(circuit: Any) -> int:
    """Refuses loops that expand too far. Returns how many instructions and passes they add."""
    size = 0
    for entry in circuit.data:
        if not entry.is_control_flow():
            continue
        op = entry.operation
        passes = num_passes(_loop_indices(op)) if isinstance(op, qc.ForLoopOp) else 1
        for block in op.blocks:
            size += passes * (1 + len(block.data) + _check_loops(block))
        check_expansion(size, 0)
    return size


def _loop_indices(loop: Any) -> Sequence[int]:
    indices, counter, _ = loop.params
    if not isinstance(indices, Sequence) or not isinstance(counter, qc.Parameter | None):
        raise ValueError(
            "The circuit holds a `for` over classical expressions, which qjax does not evaluate. "
            "Loop over a Python range."
        )
    return indices


def _matrix_instruction(gate: Any, wires: Wires) -> Instruction:
    if gate.is_parameterized():
        raise ValueError(
            f"`{gate.name}` is read as a matrix, but has unbound parameters. Assign them first."
        )
    matrix = gate.to_matrix()
    if not is_unitary(matrix, slack=_MATRIX_TOLERANCE):
        raise ValueError(
            f"The matrix of `{gate.name}` on qubits {list(wires)} is not unitary. Correct it, or "
            "apply it with qjax.Operator, which takes any matrix."
        )
    # In Qiskit's matrices the last qubit is the most significant.
    return Instruction(GateKind(gates.Operator), wires[::-1], (matrix,))


def _diagonal_instruction(gate: Any, wires: Wires) -> Instruction:
    entries = np.asarray(gate.params, complex)
    if not np.allclose(np.abs(entries), 1, rtol=0, atol=_MATRIX_TOLERANCE):
        raise ValueError(
            f"`{gate.name}` on qubits {list(wires)} is not unitary: its entries must have "
            "modulus 1. Correct them, or apply them with qjax.Operator."
        )
    return Instruction(GateKind(gates.Diagonal), wires[::-1], (np.angle(entries),))


class _CircuitWalker:
    """Walks a circuit and the definitions in it, and keeps track of what each wire has seen."""

    def __init__(self) -> None:
        self.counters: set[Any] = set()
        self._used: set[int] = set()
        self._measured: set[int] = set()

    def circuit(self, circuit: Any, wires: Wires) -> Iterator[Instruction]:
        wire_of = dict(zip(circuit.qubits, wires))
        if is_unbound(circuit.global_phase) or circuit.global_phase != 0:
            yield phase_instruction(as_angle(circuit.global_phase, "gphase"))
        for entry in circuit.data:
            on, name = tuple(wire_of[qubit] for qubit in entry.qubits), entry.name
            if entry.is_standard_gate() and name in KINDS:
                angles = tuple(as_angle(value, name) for value in entry.params)
                instructions = [Instruction(KINDS[name], on, angles)]
            else:
                instructions = self._operation(entry.operation, on)
            for instruction in instructions:
                check_unmeasured(name, [instruction], self._measured)
                self._used.update(instruction.kind.controls + instruction.wires)
                yield instruction

    def _alone(self, operation: Any, wires: Wires) -> list[Instruction]:
        circuit = qc.QuantumCircuit(len(wires))
        circuit.append(operation, circuit.qubits)
        return list(self.circuit(circuit, wires))

    def _operation(self, op: Any, wires: Wires) -> Iterable[Instruction]:
        if isinstance(op, qc.Barrier | qc.Delay):
            return []
        if isinstance(op, qc.Measure):
            self._measured.update(wires)
            return []
        if op.name in _REFUSED and not isinstance(op, qc.Gate):
            raise ValueError(
                f"The circuit holds {_REFUSED[op.name]} on qubits {list(wires)}, but qjax "
                "simulates only gates, with measurements at the end. Remove it."
            )
        if isinstance(op, qc.BoxOp):
            return self.circuit(op.body, wires)
        if isinstance(op, qc.ForLoopOp):
            return self._loop(op, wires)
        if isinstance(op, qc.AnnotatedOperation):
            return self._modified(op.base_op, op.modifiers, wires)
        if isinstance(op, qc.ControlledGate) and _is_plainly_controlled(op):
            modifier = qc.ControlModifier(op.num_ctrl_qubits, op.ctrl_state)
            return self._modified(op.base_gate, [modifier], wires)
        if isinstance(op, library.Initialize):
            return self._initialize(op, wires)
        if isinstance(op, library.UnitaryGate | library.HamiltonianGate):
            return [_matrix_instruction(op, wires)]
        if isinstance(op, library.DiagonalGate):
            return [_diagonal_instruction(op, wires)]
        if isinstance(op, library.PauliEvolutionGate):
            return evolution_instructions(op, wires)
        if isinstance(op, library.PermutationGate):
            return self.circuit(synth_permutation_basic([int(each) for each in op.pattern]), wires)
        if isinstance(op, quantum_info.Clifford):
            return self.circuit(op.to_circuit(), wires)
        if _has_users_matrix(op):
            return [_matrix_instruction(op, wires)]
        if getattr(op, "definition", None) is not None:
            return self.circuit(op.definition, wires)
        if isinstance(op, qc.Gate) and hasattr(op, "__array__"):
            return [_matrix_instruction(op, wires)]
        raise ValueError(
            f"`{op.name}` is unknown to qjax, and has neither a definition nor a matrix. "
            "Define it by other gates."
        )

    def _loop(self, op: Any, wires: Wires) -> Iterator[Instruction]:
        indices, counter, body = op.params
        is_read = counter is not None and counter in body.parameters
        if is_read:
            self.counters.add(counter)
        for index in indices:
            bound = body.assign_parameters({counter: index}) if is_read else body
            yield from self.circuit(bound, wires)

    def _initialize(self, op: Any, wires: Wires) -> Iterable[Instruction]:
        if not self._used.isdisjoint(wires):
            raise ValueError(
                f"`initialize` on qubits {list(wires)} begins with a `reset`, which qjax does not "
                "simulate. Put it before every other gate on them."
            )
        return self._alone(op.definition.data[-1].operation, wires)

    def _modified(self, base: Any, modifiers: Sequence[Any], wires: Wires) -> list[Instruction]:
        """The last modifier is the outermost, and its controls come first."""
        if not modifiers:
            return self._alone(base, wires)
        *inner, last = modifiers
        if isinstance(last, qc.ControlModifier):
            controls, targets = wires[: last.num_ctrl_qubits], wires[last.num_ctrl_qubits :]
            state: Any = last.ctrl_state
            values = [state >> bit & 1 for bit in range(len(controls))]
            return controlled(self._modified(base, inner, targets), controls, values)
        instructions = self._modified(base, inner, wires)
        if isinstance(last, qc.InverseModifier):
            return inverted(instructions)
        if is_unbound(last.power):
            raise ValueError(f"The power of `{base.name}` is unbound. Assign it a number first.")
        return powered(instructions, float(last.power), wires, base.name)


def _has_users_matrix(op: Any) -> bool:
    """Whether a class from outside Qiskit gives a matrix, which `Statevector` then prefers."""
    return (
        isinstance(op, qc.Gate)
        and hasattr(op, "__array__")
        and not op.base_class.__module__.startswith("qiskit.")
        and not op.is_parameterized()
        and op.num_qubits <= MAX_MATRIX_WIRES
    )


def _is_plainly_controlled(op: Any) -> bool:
    """Whether `base_gate` tells all. It lacks the phase of `cu`, and a custom one stays unbound."""
    base = op.base_gate
    is_library_gate = base.base_class.__module__.startswith("qiskit.circuit.library.standard_gates")
    return (
        (is_library_gate or isinstance(base, library.UnitaryGate))
        and op.num_qubits == op.num_ctrl_qubits + base.num_qubits
        and not (base.name == "u" and len(op.params) == 4)
    )
