"""Qiskit's circuits as qjax's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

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
from qjax._interop.qiskit.assembly import build_circuit
from qjax._interop.qiskit.channels import reset_instruction
from qjax._interop.qiskit.conditions import Names, bit_names, decision_of
from qjax._interop.qiskit.errors import ErrorReader, is_error
from qjax._interop.qiskit.evolution import evolution_instructions, exchange_instructions
from qjax._interop.qiskit.library_gates import as_pauli_evolution, rv_instruction
from qjax._interop.qiskit.limits import MATRIX_TOLERANCE, MAX_MATRIX_WIRES
from qjax._interop.qiskit.loops import check_loops, loop_counters, loop_passes
from qjax._interop.qiskit.modifiers import controlled, inverted, powered
from qjax._interop.qiskit.names import KINDS, phase_instruction
from qjax._interop.qiskit.observables import read_pauli_sum, read_sparse_observable
from qjax._interop.qiskit.parameters import as_angle, is_unbound
from qjax._interop.qiskit.steps import (
    Choice,
    Measurement,
    Step,
    all_steps,
    needs_measurements,
    own_wires,
)

if TYPE_CHECKING:  # That module imports Aer, which is optional.
    from qjax._interop.qiskit.noise_model import ModelErrors

_REFUSED = {
    "while_loop": "`while` (while_loop)",
    "break_loop": "`break`",
    "continue_loop": "`continue`",
    "store": "a classical assignment (store)",
    "pauli_product_measurement": "a measurement of a Pauli word (pauli_product_measurement)",
    "roerror": "a readout error of its own (roerror), which belongs in noise_model",
}


def read_qiskit(x: Any, model: "ModelErrors | None" = None) -> Any:
    if model is not None and not isinstance(x, qc.QuantumCircuit):
        raise TypeError(f"noise_model needs a QuantumCircuit, but got {x!r}. Leave it out.")
    if isinstance(x, quantum_info.SparseObservable):
        return read_sparse_observable(x)
    if isinstance(x, quantum_info.SparsePauliOp | quantum_info.Pauli):
        return read_pauli_sum(quantum_info.SparsePauliOp(x))
    if isinstance(x, qc.Gate | qc.AnnotatedOperation):
        gate, x = x, qc.QuantumCircuit(max(x.num_qubits, 1))
        x.append(gate, range(gate.num_qubits))
    if not isinstance(x, qc.QuantumCircuit):
        hint = " For OpenQASM, use from_qasm." if isinstance(x, str) else ""
        raise TypeError(
            f"from_qiskit takes a gate, a QuantumCircuit or a SparsePauliOp, but got {x!r}.{hint}"
        )
    return read_circuit(x, bit_names(x), model)


def read_circuit(x: Any, bits: Sequence[str], model: "ModelErrors | None" = None) -> Any:
    """`bits` has a name for each of the circuit's bits."""
    if x.layout is not None and x.num_qubits > MAX_WIRES:
        raise ValueError(
            f"The transpiled circuit keeps all {x.num_qubits} physical qubits of its backend, but "
            f"at most {MAX_WIRES} can be simulated. Import the circuit from before transpiling."
        )
    if x.num_vars:
        raise ValueError(
            f"The circuit has the classical variable `{next(iter(x.iter_vars())).name}`, but qjax "
            "reads no variable or assignment (store). Test the measured bits themselves."
        )
    check_loops(x)
    walker, wires = _CircuitWalker(), tuple(range(x.num_qubits))
    if model is None:
        steps = list(walker.circuit(x, wires, bits))
    else:
        steps = list(walker.circuit(model.prepare(x), wires, bits, model))
        measured = {step.wire for step in all_steps(steps) if isinstance(step, Measurement)}
        if needs_measurements(steps):
            model.refuse_joint_readout(measured)
        else:
            # The measurements will be dropped, so their errors stand alone at the end.
            steps = [step for step in steps if not isinstance(step, Measurement)]
            steps += model.final_readout(measured)
    # Older versions of Qiskit list a loop's counter among the circuit's parameters.
    if only_counters := loop_counters(x):
        only_counters -= _parameters_in(steps)
    parameters = [parameter for parameter in x.parameters if parameter not in only_counters]
    return build_circuit(x.num_qubits, steps, bits, parameters)


def _parameters_in(steps: Iterable[Step]) -> set[Any]:
    expressions = [
        value
        for step in all_steps(steps)
        if isinstance(step, Instruction)
        for value in step.parameters
        if is_unbound(value)
    ]
    return {parameter for expression in expressions for parameter in expression.parameters}


def _matrix_instruction(gate: Any, wires: Wires) -> Instruction:
    if gate.is_parameterized():
        raise ValueError(
            f"`{gate.name}` is read as a matrix, but has unbound parameters. Assign them first."
        )
    matrix = gate.to_matrix()
    if not is_unitary(matrix, slack=MATRIX_TOLERANCE):
        raise ValueError(
            f"The matrix of `{gate.name}` on qubits {list(wires)} is not unitary. Correct it, or "
            "apply it with qjax.Operator, which takes any matrix."
        )
    # In Qiskit's matrices the last qubit is the most significant.
    return Instruction(GateKind(gates.Operator), wires[::-1], (matrix,))


def _diagonal_instruction(gate: Any, wires: Wires) -> Instruction:
    entries = np.asarray(gate.params, complex)
    if not np.allclose(np.abs(entries), 1, rtol=0, atol=MATRIX_TOLERANCE):
        raise ValueError(
            f"`{gate.name}` on qubits {list(wires)} is not unitary: its entries must have "
            "modulus 1. Correct them, or apply them with qjax.Operator."
        )
    return Instruction(GateKind(gates.Diagonal), wires[::-1], (np.angle(entries),))


class _CircuitWalker:
    """Walks a circuit and the definitions in it, and keeps track of the wires in use."""

    def __init__(self) -> None:
        self._used: set[int] = set()
        self._errors = ErrorReader()

    def circuit(
        self,
        circuit: Any,
        wires: Wires,
        bits: Sequence[str] = (),
        model: "ModelErrors | None" = None,
    ) -> Iterator[Step]:
        """The model's errors go on the circuit's own instructions, and not in their definitions."""
        wire_of, names = dict(zip(circuit.qubits, wires)), dict(zip(circuit.clbits, bits))
        if is_unbound(circuit.global_phase) or circuit.global_phase != 0:
            yield phase_instruction(as_angle(circuit.global_phase, "gphase"))
        for entry in circuit.data:
            on = tuple(wire_of[qubit] for qubit in entry.qubits)
            for step in self._entry(entry, on, names, model):
                self._used.update(own_wires(step))
                yield step

    def _entry(
        self, entry: Any, wires: Wires, names: Names, model: "ModelErrors | None"
    ) -> Iterator[Step]:
        bits = [names[bit] for bit in entry.clbits]
        if entry.is_standard_gate() and entry.name in KINDS:
            angles = tuple(as_angle(value, entry.name) for value in entry.params)
            yield Instruction(KINDS[entry.name], wires, angles)
        elif isinstance(entry.operation, qc.IfElseOp | qc.SwitchCaseOp):
            yield from self._choice(entry.operation, wires, bits, names, model)
            return
        else:
            steps = self._operation(entry.operation, wires, bits)
            yield from steps if model is None else model.with_measurement_errors(steps)
        if model is not None:
            yield from model.after(entry, wires)

    def _choice(
        self,
        op: Any,
        wires: Wires,
        bits: Sequence[str],
        names: Names,
        model: "ModelErrors | None",
    ) -> list[Step]:
        decision = decision_of(op, names)
        bodies = []
        for block in op.blocks:
            on = wires
            if model is not None:
                block = model.prepare_branch(block, wires)
                on = tuple(range(block.num_qubits))
            bodies.append(list(self.circuit(block, on, bits, model)))
        if decision.bits:
            return [Choice(decision.bits, decision.patterns[: len(bodies)], bodies)]
        # The condition is a constant, so at most one body has a pattern.
        return [step for body, runs in zip(bodies, decision.patterns) if runs for step in body]

    def _alone(self, operation: Any, wires: Wires) -> list[Instruction]:
        """An operation that has no bits, and so is only instructions."""
        circuit = qc.QuantumCircuit(len(wires))
        circuit.append(operation, circuit.qubits)
        return cast(list[Instruction], list(self.circuit(circuit, wires)))

    def _operation(self, op: Any, wires: Wires, bits: Sequence[str]) -> Iterable[Step]:
        if isinstance(op, qc.Barrier | qc.Delay) or _is_save_instruction(op):
            return []
        if isinstance(op, qc.Measure):
            return [Measurement(wires[0], bits[0])]
        if isinstance(op, qc.Reset):
            return map(reset_instruction, wires)
        if is_error(op):
            return self._errors.appended(op, wires)
        if op.name in _REFUSED and not isinstance(op, qc.Gate):
            raise ValueError(
                f"The circuit holds {_REFUSED[op.name]} on qubits {list(wires)}, but qjax "
                "simulates only gates, channels, measurements, `for`, `if` and `switch`. Remove it."
            )
        if isinstance(op, qc.BoxOp):
            return self.circuit(op.body, wires, bits)
        if isinstance(op, qc.ForLoopOp):
            return self._loop(op, wires, bits)
        if isinstance(op, qc.AnnotatedOperation):
            return self._modified(op.base_op, op.modifiers, wires)
        if isinstance(op, qc.ControlledGate) and _is_plainly_controlled(op):
            modifier = qc.ControlModifier(op.num_ctrl_qubits, op.ctrl_state)
            return self._modified(op.base_gate, [modifier], wires)
        if isinstance(op, library.Initialize):
            return self._initialize(op, wires)
        if isinstance(op, library.HamiltonianGate) and op.is_parameterized():
            return evolution_instructions(as_pauli_evolution(op), wires)
        if isinstance(op, library.RVGate) and op.is_parameterized():
            return [rv_instruction(op, wires)]
        if isinstance(op, library.UnitaryGate | library.HamiltonianGate):
            return [_matrix_instruction(op, wires)]
        if isinstance(op, library.DiagonalGate):
            return [_diagonal_instruction(op, wires)]
        if isinstance(op, library.PauliEvolutionGate):
            return evolution_instructions(op, wires)
        if isinstance(op, library.XXPlusYYGate):
            return exchange_instructions(op, wires)
        if isinstance(op, library.PermutationGate):
            return self.circuit(synth_permutation_basic([int(each) for each in op.pattern]), wires)
        if isinstance(op, quantum_info.Clifford):
            return self.circuit(op.to_circuit(), wires)
        if _has_users_matrix(op):
            return [_matrix_instruction(op, wires)]
        if getattr(op, "definition", None) is not None:
            return self.circuit(op.definition, wires, bits)
        if isinstance(op, qc.Gate) and hasattr(op, "__array__"):
            return [_matrix_instruction(op, wires)]
        raise ValueError(
            f"`{op.name}` is unknown to qjax, and has neither a definition nor a matrix. "
            "Define it by other gates."
        )

    def _loop(self, op: Any, wires: Wires, bits: Sequence[str]) -> Iterator[Step]:
        for body in loop_passes(op):
            yield from self.circuit(body, wires, bits)

    def _initialize(self, op: Any, wires: Wires) -> Iterable[Instruction]:
        # An unused qubit needs no reset, and without one the state stays pure.
        resets = [reset_instruction(wire) for wire in wires if wire in self._used]
        return resets + self._alone(op.definition.data[-1].operation, wires)

    def _modified(self, base: Any, modifiers: Sequence[Any], wires: Wires) -> list[Instruction]:
        """The last modifier is the outermost, and its controls come first."""
        if not modifiers:
            instructions = self._alone(base, wires)
            if any(instruction.kind.is_channel for instruction in instructions):
                raise ValueError(
                    f"`{base.name}` holds noise or a reset, so it has no inverse, power or "
                    "controlled form. Append it without modifiers."
                )
            return instructions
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


def _is_save_instruction(op: Any) -> bool:
    """Whether it only asks Aer for a result, as `save_density_matrix` does."""
    return op.name.startswith("save_") and type(op).__module__.startswith("qiskit_aer.")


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
