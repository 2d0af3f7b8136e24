"""Where an Aer `NoiseModel` puts its errors in a circuit, by the rules of Aer's simulators."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from qiskit import QiskitError
from qiskit import circuit as qc
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

from qjax._circuit.wires import Wires
from qjax._interop.instructions import Instruction
from qjax._interop.qiskit.channels import readout_instruction
from qjax._interop.qiskit.errors import ErrorReader
from qjax._interop.qiskit.loops import loop_passes
from qjax._interop.qiskit.steps import Measurement, Step

# Aer finds the errors of these by their names, even if they have labels.
_NEVER_LABELLED = ("reset", "initialize")
_NEVER_NOISY = ("barrier", "kraus", "quantum_channel")
# A readout error on k qubits has up to 4ᵏ Kraus operators of 4ᵏ entries.
_MAX_READOUT_WIRES = 5
_ALL_QUBITS: Wires = ()


class ModelErrors:
    """The errors of a model, by the instructions that they belong to."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model, NoiseModel):
            raise TypeError(
                f"noise_model must be a NoiseModel of qiskit_aer.noise, but got {model!r}. For a "
                "backend, pass NoiseModel.from_backend(backend)."
            )
        self._model = model
        self._reader = ErrorReader()
        self._errors: dict[str, dict[Wires, dict[str, Any]]] = {}  # by name or label, then qubits
        self._readouts: dict[Wires, np.ndarray] = {}
        for error in model.to_dict()["errors"]:
            (qubits,) = error.get("gate_qubits", [_ALL_QUBITS])
            (name,) = error["operations"]
            if name is None:
                raise ValueError(
                    "noise_model has an error for an Instruction with no label, which matches "
                    "nothing. Add the error by the instruction's name, such as 'cx'."
                )
            if error["type"] == "roerror":
                self._readouts[tuple(qubits)] = np.array(error["probabilities"])
            else:
                self._errors.setdefault(name, {})[tuple(qubits)] = error

    def prepare(self, circuit: Any) -> Any:
        """`circuit` with no loops or boxes, and with the errors that the model's passes insert.

        A backend's model has one pass, which relaxes each qubit during a `delay`.
        """
        flat = circuit.copy_empty_like()
        _append_flat(flat, circuit, flat.qubits, flat.clbits)
        return self._after_passes(_without_final_delays(flat))

    def prepare_branch(self, block: Any, wires: Wires) -> Any:
        """As `prepare`, but qubit `i` of the result is wire `i`, as the passes need."""
        qubits = [qc.Qubit() for _ in range(max(wires, default=-1) + 1)]
        flat = qc.QuantumCircuit(qubits, block.clbits, *block.cregs)
        _append_flat(flat, block, [qubits[wire] for wire in wires], flat.clbits)
        return self._after_passes(flat)

    def _after_passes(self, flat: Any) -> Any:
        passes = self._model._pass_manager()  # Aer has no public way to reach them.
        if passes is None:
            return flat
        try:
            noisy = passes.run(flat)
        except (QiskitError, TypeError, IndexError) as error:
            raise ValueError(
                f"A pass of noise_model, such as its relaxation during `delay`, failed: {error}. "
                "Give each delay a number as its duration, on a qubit that the model has."
            ) from error
        # Passes reorder even what they leave alone, and the given order forms longer layers.
        return flat if noisy == flat else noisy

    def with_measurement_errors(self, steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, Measurement):
                yield from self._error_on("measure", (step.wire,))
                step = step._replace(readout_error=self._own_readout(step.wire))
            yield step

    def after(self, entry: Any, wires: Wires) -> list[Instruction]:
        name = entry.name
        if name == "measure" or name in _NEVER_NOISY:
            return []
        key = name if name in _NEVER_LABELLED else entry.label or name
        is_known = entry.is_standard_gate() or key in self._errors
        if not is_known and name not in self._model.basis_gates and name not in _aer_names():
            raise ValueError(
                f"noise_model does not say what noise `{name}` has: it is made of other gates, "
                "and Aer does not run it whole. Call decompose() on the circuit first, or "
                "transpile(circuit, basis_gates=noise_model.basis_gates)."
            )
        return self._error_on(key, wires)

    def final_readout(self, measured: set[int]) -> list[Instruction]:
        """The readout errors of the measured wires. A joint one overrides those of its qubits."""
        instructions, remaining = [], set(measured)
        for qubits, assignment in self._readouts.items():
            if len(qubits) < 2 or measured.isdisjoint(qubits):
                continue
            if not remaining.issuperset(qubits) or len(qubits) > _MAX_READOUT_WIRES:
                raise ValueError(
                    f"The joint readout error on qubits {list(qubits)} needs at most "
                    f"{_MAX_READOUT_WIRES} qubits, all measured and in no other joint error. "
                    "Measure them all, or give each qubit an error of its own."
                )
            remaining.difference_update(qubits)
            instructions.append(readout_instruction(assignment, qubits[::-1]))
        own_errors = map(self._own_readout, sorted(remaining))
        return instructions + [error for error in own_errors if error is not None]

    def refuse_joint_readout(self, measured: set[int]) -> None:
        for qubits in self._readouts:
            if len(qubits) > 1 and not measured.isdisjoint(qubits):
                raise ValueError(
                    f"The joint readout error on qubits {list(qubits)} needs all measurements at "
                    "the end, but the circuit measures in mid-circuit. Give each qubit an error "
                    "of its own."
                )

    def _own_readout(self, wire: int) -> Instruction | None:
        assignment = self._readouts.get((wire,), self._readouts.get(_ALL_QUBITS))
        return None if assignment is None else readout_instruction(assignment, (wire,))

    def _error_on(self, key: str, wires: Wires) -> list[Instruction]:
        errors = self._errors.get(key, {})
        if key in ("measure", "reset"):
            _check_one_qubit(key, errors, wires[0])
        error = errors.get(wires, errors.get(_ALL_QUBITS))
        return [] if error is None else self._reader.described(error, wires)


def _check_one_qubit(name: str, all_qubits: Iterable[Wires], wire: int) -> None:
    for qubits in all_qubits:
        if len(qubits) > 1 and wire in qubits:
            raise ValueError(
                f"noise_model has an error for `{name}` on qubits {list(qubits)}, but `{name}` "
                "acts on one qubit at a time. Append the error to the circuit instead."
            )


@functools.cache
def _aer_names() -> frozenset[str]:
    """The instructions that Aer runs without taking them apart."""
    return frozenset(AerSimulator().configuration().basis_gates)


def _append_flat(flat: Any, circuit: Any, qubits: Any, clbits: Any) -> None:
    """Appends `circuit` on `qubits` and `clbits`."""
    placed = dict(zip([*circuit.qubits, *circuit.clbits], [*qubits, *clbits]))
    for entry in circuit.data:
        on, bits = [placed[bit] for bit in entry.qubits], [placed[bit] for bit in entry.clbits]
        blocks = None if entry.is_standard_gate() else _blocks(entry.operation)
        if blocks is not None:
            for block in blocks:
                flat.global_phase += block.global_phase
                _append_flat(flat, block, on, bits)
        elif entry.is_control_flow() and list(circuit.clbits) != list(clbits):
            # A condition names bits of `circuit`, which only `compose` moves to those of `flat`.
            alone = qc.QuantumCircuit(circuit.qubits, circuit.clbits, *circuit.cregs)
            alone.append(entry)
            flat.compose(alone, qubits, clbits, inplace=True)
        else:
            flat.append(entry.replace(qubits=on, clbits=bits), copy=False)


def _without_final_delays(circuit: Any) -> Any:
    """Drops the delays after a measurement that ends its qubit, as they change no outcome."""
    last_use = {}
    for place, entry in enumerate(circuit.data):
        if entry.name not in ("delay", "barrier"):
            last_use.update(dict.fromkeys(entry.qubits, (place, entry.name)))
    ends = {qubit: place for qubit, (place, name) in last_use.items() if name == "measure"}
    kept = circuit.copy_empty_like()
    for place, entry in enumerate(circuit.data):
        is_final_delay = entry.name == "delay" and place > ends.get(entry.qubits[0], place)
        if not is_final_delay:
            kept.append(entry, copy=False)
    return kept


def _blocks(op: Any) -> Iterable[Any] | None:
    """The circuits whose gates take noise in place of `op`, if there are any."""
    if isinstance(op, qc.ForLoopOp):
        return loop_passes(op)
    if isinstance(op, qc.BoxOp):
        return op.blocks
    # Aer runs a control on 0 as a control on 1 between two X gates, which have their own noise.
    if isinstance(op, qc.ControlledGate) and op.ctrl_state != 2**op.num_ctrl_qubits - 1:
        return [op.definition]
    return None
