"""Qiskit's circuits and Pauli sums as qjax's."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from qiskit import circuit as qc
from qiskit import quantum_info
from qiskit.circuit import library
from qiskit.synthesis import synth_permutation_basic

from qjax._circuit import gates
from qjax._circuit.circuit import Circuit
from qjax._circuit.gate import Gate
from qjax._circuit.observables import Observable, PauliSum
from qjax._circuit.wires import Wires, as_width
from qjax._interop.qiskit.limits import check_matrix_width
from qjax._interop.qiskit.names import OLD_NAMES, SHARED_GATES
from qjax._interop.qiskit.parameters import is_unbound, parametrised
from qjax._interop.steps import Kind, Step

_KINDS = {name: Kind(gate) for name, gate in SHARED_GATES.items()}
_KINDS |= {old: _KINDS[name] for name, old in OLD_NAMES.items()}
_KINDS |= {f"{name}dg": _KINDS[name].inverted() for name in ("s", "t", "sx")}
_KINDS["global_phase"] = _PHASE = Kind(gates.GlobalPhase).inverted()  # the signs are opposite

_REFUSED = {
    "reset": "`reset`",
    "if_else": "`if` (if_else)",
    "while_loop": "`while` (while_loop)",
    "switch_case": "`switch` (switch_case)",
    "break_loop": "`break`",
    "continue_loop": "`continue`",
    "store": "a classical assignment (store)",
    "kraus": "a noise channel (kraus)",
    "quantum_channel": "a noise channel (quantum_channel)",
}


def read(x: Any) -> Any:
    if isinstance(x, quantum_info.SparseObservable):
        return _observable(quantum_info.SparsePauliOp.from_sparse_observable(x))
    if isinstance(x, quantum_info.SparsePauliOp | quantum_info.Pauli):
        return _observable(quantum_info.SparsePauliOp(x))
    if not isinstance(x, qc.QuantumCircuit):
        raise TypeError(f"from_qiskit takes a QuantumCircuit or a SparsePauliOp, but got {x!r}.")
    width = as_width(x.num_qubits, "The number of qubits of the circuit")
    steps = list(_Reader().circuit(x, tuple(range(width))))
    if x.parameters:
        return parametrised(width, steps, list(x.parameters))
    return Circuit(width, [step.build() for step in steps])


def _observable(operator: Any) -> Observable:
    if operator.parameters:
        raise ValueError("The SparsePauliOp has unbound parameters. Call assign_parameters first.")
    if np.iscomplex(operator.coeffs.astype(complex)).any():
        operator = operator.simplify(atol=0, rtol=0)  # imaginary parts may cancel
    coefficients = operator.coeffs.astype(complex)
    worst = int(np.abs(coefficients.imag).argmax())
    if abs(coefficients[worst].imag) > 1e-8 * np.abs(coefficients).max():
        raise ValueError(
            f"The SparsePauliOp is not Hermitian: its term {operator.paulis[worst]} has the "
            f"complex coefficient {coefficients[worst]}."
        )
    words, wires, _ = zip(*operator.to_sparse_list())
    return PauliSum.from_words(coefficients.real, words, wires)


def _angle(value: Any, name: str) -> Any:
    if is_unbound(value):
        return value
    if not math.isfinite(value := float(value)):
        raise ValueError(f"The angles of `{name}` must be finite, but one is {value}.")
    return value


def _inverted(steps: Sequence[Step]) -> list[Step]:
    return [step._replace(kind=step.kind.inverted()) for step in reversed(steps)]


def _controlled(steps: Iterable[Step], controls: Wires, state: Any) -> list[Step]:
    values = [state >> bit & 1 for bit in range(len(controls))]
    return [step._replace(kind=step.kind.controlled(controls, values)) for step in steps]


def _matrix_step(matrix: Any, wires: Wires) -> Step:
    # In Qiskit's matrices the last qubit is the most significant.
    return Step(Kind(gates.Operator), wires[::-1], (matrix,))


class _Reader:
    """Walks a circuit and the definitions in it, and keeps track of what each wire has seen."""

    def __init__(self) -> None:
        self._used: set[int] = set()
        self._measured: set[int] = set()

    def circuit(self, circuit: Any, wires: Wires) -> Iterator[Step]:
        wire_of = dict(zip(circuit.qubits, wires))
        if is_unbound(circuit.global_phase) or circuit.global_phase != 0:
            yield Step(_PHASE, (), (_angle(circuit.global_phase, "gphase"),))
        for instruction in circuit.data:
            on, name = tuple(wire_of[qubit] for qubit in instruction.qubits), instruction.name
            if instruction.is_standard_gate() and name in _KINDS:
                steps = [Step(_KINDS[name], on, tuple(_angle(p, name) for p in instruction.params))]
            else:
                steps = self._operation(instruction.operation, on)
            for step in steps:
                touched = step.kind.controls + step.wires
                if not self._measured.isdisjoint(touched):
                    raise ValueError(
                        f"`{name}` acts on qubit {min(self._measured.intersection(touched))} after "
                        "`measure`, but qjax has no mid-circuit measurement. Measure at the end."
                    )
                self._used.update(touched)
                yield step

    def _alone(self, operation: Any, wires: Wires) -> list[Step]:
        circuit = qc.QuantumCircuit(len(wires))
        circuit.append(operation, circuit.qubits)
        return list(self.circuit(circuit, wires))

    def _operation(self, op: Any, wires: Wires) -> Iterable[Step]:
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
        if isinstance(op, library.UnitaryGate):
            return [_matrix_step(op.to_matrix(), wires)]
        if isinstance(op, library.DiagonalGate):
            return [Step(Kind(gates.Diagonal), wires[::-1], (np.angle(op.params),))]
        if isinstance(op, library.PauliEvolutionGate):
            return _evolution(op, wires)
        if isinstance(op, library.PermutationGate):
            return self.circuit(synth_permutation_basic(op.pattern), wires)
        if isinstance(op, quantum_info.Clifford):
            return self.circuit(op.to_circuit(), wires)
        if getattr(op, "definition", None) is not None:
            return self.circuit(op.definition, wires)
        if isinstance(op, qc.Gate) and hasattr(op, "__array__"):
            return [_matrix_step(op.to_matrix(), wires)]
        raise ValueError(
            f"`{op.name}` is unknown to qjax, and has neither a definition nor a matrix. "
            "Define it by other gates."
        )

    def _loop(self, op: Any, wires: Wires) -> Iterator[Step]:
        indices, counter, body = op.params
        is_read = counter is not None and counter in body.parameters
        for index in indices:
            bound = body.assign_parameters({counter: index}) if is_read else body
            yield from self.circuit(bound, wires)

    def _initialize(self, op: Any, wires: Wires) -> Iterable[Step]:
        if not self._used.isdisjoint(wires):
            raise ValueError(
                f"`initialize` on qubits {list(wires)} begins with a `reset`, which qjax does not "
                "simulate. Put it before every other gate on them."
            )
        return self._alone(op.definition.data[-1].operation, wires)

    def _modified(self, base: Any, modifiers: Sequence[Any], wires: Wires) -> list[Step]:
        """The last modifier is the outermost, and its controls come first."""
        if not modifiers:
            return self._alone(base, wires)
        *inner, last = modifiers
        if isinstance(last, qc.ControlModifier):
            controls, targets = wires[: last.num_ctrl_qubits], wires[last.num_ctrl_qubits :]
            return _controlled(self._modified(base, inner, targets), controls, last.ctrl_state)
        power = -1 if isinstance(last, qc.InverseModifier) else last.power
        if power == int(power):
            steps = self._modified(base, inner, wires)
            return (steps if power > 0 else _inverted(steps)) * abs(int(power))
        check_matrix_width(f"A fractional power of `{base.name}`", len(wires), "Use a whole power.")
        matrix = quantum_info.Operator(qc.AnnotatedOperation(base, list(modifiers))).data
        return [_matrix_step(matrix, wires)]


def _is_plainly_controlled(op: Any) -> bool:
    """Whether `base_gate` tells all. It lacks the phase of `cu`, and a custom one stays unbound."""
    base = op.base_gate
    is_library_gate = base.base_class.__module__.startswith("qiskit.circuit.library.standard_gates")
    return (
        (is_library_gate or isinstance(base, library.UnitaryGate))
        and op.num_qubits == op.num_ctrl_qubits + base.num_qubits
        and not (base.name == "u" and len(op.params) == 4)
    )


def _evolution(op: Any, wires: Wires) -> list[Step]:
    """`exp(-i t H)` exactly, as in Qiskit's `Statevector`: its definition is a product formula."""
    parts = op.operator if isinstance(op.operator, list) else [op.operator]
    sparse = quantum_info.SparsePauliOp
    hamiltonian = sparse.sum(
        [
            part if isinstance(part, sparse) else sparse.from_sparse_observable(part)
            for part in parts
        ]
    )
    time, paulis = _angle(op.time, op.name), hamiltonian.paulis
    if len(paulis.commutes_with_all(paulis)) == len(paulis):
        steps = []
        for word, qubits, weight in hamiltonian.to_sparse_list():
            angle = time * (weight if is_unbound(weight) else complex(weight).real)
            on = tuple(wires[qubit] for qubit in qubits)
            kind = Kind(gates.PauliRot, (word,)) if word else Kind(gates.GlobalPhase)
            steps.append(Step(kind, on, (2 * angle if word else angle,)))
        return steps
    fix = "Call decompose() on the circuit to accept its product formula."
    check_matrix_width("A PauliEvolutionGate of terms that do not commute", len(wires), fix)
    energies, basis = np.linalg.eigh(hamiltonian.to_matrix())

    def phases(time: Any, wires: Any) -> Gate:
        return gates.Diagonal(-time * energies.astype(getattr(time, "dtype", float)), wires)

    turn = Step(Kind(phases), wires[::-1], (time,))
    return [_matrix_step(basis.conj().T, wires), turn, _matrix_step(basis, wires)]
