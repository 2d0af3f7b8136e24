"""`qml.snapshots`, with each gate simulated once for all the snapshots after it."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices.preprocess import null_postprocessing
from pennylane.measurements import StateMP
from pennylane.tape import QuantumScript

from qjax._interop.pennylane import tapes
from qjax._interop.pennylane.decomposition import decomposed
from qjax._interop.pennylane.recording import unrecorded
from qjax._interop.pennylane.wire_order import with_default_order

Execute = Callable[[QuantumScript], Any]


@qml.transform
def take_snapshots(tape: QuantumScript, wires: Any, found: dict[Any, Any], execute: Execute) -> Any:
    """Records each snapshot in `found`, as `default.qubit` does, and takes it off the tape."""
    tags = [op.tag for op in tape.operations if isinstance(op, qml.Snapshot)]
    if not tags:
        return (tape,), null_postprocessing
    if wires is None:
        wires = with_default_order(tape)[1] or [0]
    parts = list(_split(tape, wires))
    tape = _without_snapshots(tape)
    # Only a decomposition shows the numbers among an operator's options, such as an exponent.
    measurements = [part.measurements[0] for part in parts]
    whole = QuantumScript(decomposed(tape.operations), measurements)
    if tapes.is_mixed(whole):
        measurements = list(map(tapes.as_density_matrix, measurements))
    elif all(isinstance(number, Number | np.ndarray) for number in tapes.numbers_in(whole)):
        _record(found, tags, list(_run_in_turn(parts, wires, execute)))
        return (tape,), null_postprocessing

    # A framework follows only the tapes that PennyLane runs, and a state vector cannot carry a
    # mixed result on. So each of these starts from |0…0⟩.
    operations, from_start = [], []
    for part, measurement in zip(parts, measurements):
        operations = [*operations, *part.operations]
        from_start.append(QuantumScript(operations, [measurement], part.shots))

    def record(results: Sequence[Any]) -> Any:
        _record(found, tags, results[:-1])
        return results[-1]

    return (*from_start, tape), record


def _without_snapshots(tape: QuantumScript) -> QuantumScript:
    """An identity keeps each one's place in the order of the wires."""
    with unrecorded():
        operations = [
            qml.Identity(op.wires) if isinstance(op, qml.Snapshot) else op for op in tape.operations
        ]
    return QuantumScript(operations, tape.measurements, tape.shots)


def _split(tape: QuantumScript, wires: Any) -> Iterator[QuantumScript]:
    """For each snapshot, a tape of its measurement and of the gates since the one before."""
    gates = []
    for op in tape.operations:
        if not isinstance(op, qml.Snapshot):
            gates.append(op)
            continue
        measurement = tapes.on_all_wires(op.hyperparameters["measurement"], wires)
        shots = op.hyperparameters["shots"]
        yield QuantumScript(gates, [measurement], tape.shots if shots == "workflow" else shots)
        gates = []


def _run_in_turn(parts: list[QuantumScript], wires: Any, execute: Execute) -> Iterator[Any]:
    with unrecorded():
        whole_state, start = StateMP(wires=qml.wires.Wires(wires)), []
    for part in parts:
        state = execute(QuantumScript([*start, *part.operations], [whole_state]))
        with unrecorded():
            start = [qml.StatePrep(state, wires, validate_norm=False)]
        if type(part.measurements[0]) is StateMP:
            yield state
        else:
            yield execute(QuantumScript(start, part.measurements, part.shots))


def _record(found: dict[Any, Any], tags: list[Any], results: Sequence[Any]) -> None:
    """The results of a tag that comes more than once make a list."""
    for tag, result in zip(tags, results):
        if tag is None:
            found[len(found)] = result
        elif tag not in found:
            found[tag] = result
        elif isinstance(found[tag], list):
            found[tag].append(result)
        else:
            found[tag] = [found[tag], result]
