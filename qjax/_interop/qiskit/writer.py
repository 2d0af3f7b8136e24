"""qjax's circuits as Qiskit's. A gate that Qiskit lacks is written from its factors."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import library

from qjax._circuit.actions import LETTERS, ArrayAction, ArrayKind, Constant, Rotation
from qjax._circuit.angles import without_views
from qjax._circuit.circuit import Circuit, check_circuit, count_gates
from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Cond, Node, Record, Repeat, one_pass
from qjax._circuit.unitarity import DECLARED_SLACK
from qjax._circuit.values import is_traced, is_unitary
from qjax._circuit.wires import Wires
from qjax._dynamic.deferral import defer
from qjax._dynamic.liveness import check_measured
from qjax._dynamic.methods import is_dynamic
from qjax._interop.qiskit.control_writer import ControlWriter
from qjax._interop.qiskit.limits import MAX_GATES
from qjax._interop.qiskit.names import QISKIT_CLASSES, SHARED_GATES
from qjax._program.program import pack_circuit

_CLASSES = {gate: QISKIT_CLASSES[name] for name, gate in SHARED_GATES.items()}

# A matrix or a table doubles in size with each control. Past these numbers of controls it is
# cheaper to decompose it without them, and to control each gate of that.
_MAX_MATRIX_CONTROLS = 2
_MAX_TABLE_CONTROLS = 8


def write(
    circuit: Circuit, reserved: Collection[str] | None = None, tests_registers: bool = False
) -> QuantumCircuit:
    """OpenQASM has `reserved` words, and its version 2 only `tests_registers` for equality."""
    check_circuit(circuit)
    if any(map(is_traced, jax.tree.leaves(circuit))):
        raise TypeError(
            "A circuit is exported with its angles, but these are traced. Export it outside "
            "jax.jit, jax.grad and jax.vmap."
        )
    if circuit.num_gates > MAX_GATES:
        raise ValueError(
            f"At most {MAX_GATES:,} gates are exported, but circuit has {circuit.num_gates:,}."
        )
    circuit = jax.device_get(circuit)
    _check_runnable(circuit)
    result = QuantumCircuit(circuit.num_wires)
    control = ControlWriter(result, circuit.bits, reserved)
    write_cond = control.if_equal if tests_registers else control.if_else

    def write_nodes(nodes: Iterable[Node]) -> None:
        for node in _unrolled(nodes):
            if isinstance(node, Cond):
                write_cond(node, write_nodes)
            elif isinstance(node.form.option, Record):
                control.measure(node, node.form.option)
            else:
                _write_gate(result, node)

    write_nodes(without_views(circuit.gates))
    return result


def _check_runnable(circuit: Circuit) -> None:
    """Refuses a bit that is read before it is measured, and leaves with a batch axis."""
    if is_dynamic(circuit):
        check_measured(circuit.gates, ())
        circuit = defer(circuit, {}, frozenset(), from_zero=False, reuses=True).circuit
    pack_circuit(circuit)


def _unrolled(nodes: Iterable[Node]) -> Iterator[Gate | Cond]:
    """Single gates, whole measurements, and `cond`."""
    for node in nodes:
        if isinstance(node, Gate):
            yield from [node] if isinstance(node.form.option, Record) else node
        elif not isinstance(node, Repeat):
            assert isinstance(node, Cond), "A branch stands only in a cond."
            yield node
        elif count_gates(node.body) > 0:  # An empty body may have billions of passes.
            passes = range(node.times)
            for index in reversed(passes) if node.reverse else passes:
                yield from _unrolled(one_pass(node, index))


def _append(circuit: QuantumCircuit, operation: Any, wires: Iterable[int], controls: str) -> None:
    """`operation` on the last of `wires`, where the first hold the bits `controls`."""
    if controls:
        operation = operation.control(len(controls), ctrl_state=controls[::-1], annotated=False)
    circuit.append(operation, list(wires), copy=False)


def _append_in_parts(circuit: QuantumCircuit, operation: Any, wires: Wires, controls: str) -> None:
    """As `_append`, but puts the controls on each standard gate of the operation's definition."""
    control_wires, targets = wires[: len(controls)], wires[len(controls) :]
    definition = operation.definition
    if definition.global_phase != 0:
        _write_rotation(circuit, float(definition.global_phase), controls, control_wires)
    placed = dict(zip(definition.qubits, targets))
    for part in definition.data:
        on = control_wires + tuple(placed[qubit] for qubit in part.qubits)
        append = _append if part.is_standard_gate() else _append_in_parts
        append(circuit, part.operation, on, controls)


def _write_gate(circuit: QuantumCircuit, gate: Gate) -> None:
    form = gate.form
    wires = form.controls + form.layer[0]
    if gate.is_channel:
        if gate.name != "Reset":
            raise ValueError(
                f"{gate.name} on wires {list(wires)} cannot be exported: it is a channel, and only "
                "gates, Measure and Reset are. Export the circuit from before its noise was added."
            )
        circuit.reset(wires[0])
        return
    if not all(np.isfinite(value).all() for value in gate.parameters):
        raise ValueError(f"{gate!r} cannot be exported, because its numbers are not all finite.")
    if form.type in _CLASSES:
        operation = _CLASSES[form.type](*map(float, gate.parameters))
        operation = operation.inverse() if form.inverse else operation
        _append(circuit, operation, wires, form.control_values)
        return
    for action, parameter in form.factors(len(form.layer[0])):
        value: Any = 1.0 if parameter is None else gate.parameters[parameter]
        if isinstance(action, Rotation) and _commute(word for _, word in action.terms):
            for weight, word in action.terms:
                _write_rotation(circuit, weight * float(value), word, wires)
        elif isinstance(action, Constant) and np.array_equal(action.target, LETTERS["X"]):
            _append(circuit, library.XGate(), wires, action.controls)
        elif isinstance(action, ArrayAction) and not action.holds_matrices:
            _write_table(circuit, action, np.asarray(value, float), wires)
        elif isinstance(action, ArrayAction) and action.kind is ArrayKind.MATRIX:
            _write_matrix(circuit, action, value, wires)
        else:
            raise ValueError(
                f"{gate.name} cannot be exported: it has no decomposition into Qiskit's gates. "
                "If it is unitary, export its matrix as an Operator."
            )


def _commute(words: Iterable[str]) -> bool:
    """Two words commute if their letters anticommute on an even number of wires."""
    for first, second in itertools.combinations(words, 2):
        clashes = [(a, b) for a, b in zip(first, second) if a != b and "I" not in (a, b)]
        if len(clashes) % 2 == 1:
            return False
    return True


def _write_rotation(circuit: QuantumCircuit, angle: float, word: str, wires: Wires) -> None:
    """`exp(i angle word)`, whose letters "0" and "1" are controls."""
    controls = [wire for wire, letter in zip(wires, word) if letter in "01"]
    values = "".join(letter for letter in word if letter in "01")
    paulis = [(wire, letter) for wire, letter in zip(wires, word) if letter in "XYZ"]
    if not paulis:
        if controls and values[-1] == "1":
            _append(circuit, library.PhaseGate(angle), controls, values[:-1])
        elif controls:
            circuit.x(controls[-1])
            _append(circuit, library.PhaseGate(angle), controls, values[:-1])
            circuit.x(controls[-1])
        else:
            circuit.global_phase += angle
        return

    # Gather the word's parity on one wire, turn that wire, and undo the gathering.
    *others, (target, axis) = paulis
    gather = QuantumCircuit(circuit.qubits)
    if others:
        axis = "Z"
        for wire, letter in paulis:
            if letter == "X":
                gather.h(wire)
            elif letter == "Y":
                gather.rx(np.pi / 2, wire)
        gather.cx([wire for wire, _ in others], target)
    circuit.compose(gather, inplace=True)
    _append(circuit, QISKIT_CLASSES[f"r{axis.lower()}"](-2 * angle), [*controls, target], values)
    circuit.compose(gather.inverse(), inplace=True)


def _write_table(circuit: QuantumCircuit, action: ArrayAction, angles: Any, wires: Wires) -> None:
    """Phases, or a multiplexer's angles. Controls lengthen the address, and zeros fill the rest."""
    is_in_parts = len(action.controls) > _MAX_TABLE_CONTROLS
    address = "" if is_in_parts else action.controls
    table = np.zeros((1 << len(address), len(angles)))
    active_row = int(address, 2) if address else 0
    table[active_row] = -angles if action.inverse else angles
    if action.kind is ArrayKind.PHASES:
        operation = library.DiagonalGate(np.exp(1j * table.ravel()).tolist())
    else:
        operation = library.UCPauliRotGate(table.ravel().tolist(), action.bases[-1])
    if is_in_parts:
        controls, targets = wires[: len(action.controls)], wires[len(action.controls) :]
        _append_in_parts(circuit, operation, controls + targets[::-1], action.controls)
    else:
        circuit.append(operation, wires[::-1])


def _write_matrix(circuit: QuantumCircuit, action: ArrayAction, matrix: Any, wires: Wires) -> None:
    if not is_unitary(matrix, slack=DECLARED_SLACK):
        raise ValueError(
            f"The Operator on wires {wires} cannot be exported, because it is not unitary."
        )
    matrix = np.asarray(matrix, complex)
    if not is_unitary(matrix):  # as after rounding to single precision, which Qiskit refuses
        left, _, right = np.linalg.svd(matrix)
        matrix = left @ right
    controls, targets = wires[: len(action.controls)], wires[len(action.controls) :]
    operation = library.UnitaryGate(matrix.conj().T if action.inverse else matrix)
    append = _append_in_parts if len(controls) > _MAX_MATRIX_CONTROLS else _append
    append(circuit, operation, controls + targets[::-1], action.controls)
