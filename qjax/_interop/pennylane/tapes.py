"""Getting a tape ready to run, and what qjax can measure of it."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

import copy
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices.preprocess import validate_device_wires
from pennylane.measurements import (
    ClassicalShadowMP,
    DensityMatrixMP,
    ExpectationMP,
    ProbabilityMP,
    ShadowExpvalMP,
    StateMP,
    VarianceMP,
)
from pennylane.tape import QuantumScript

from qjax._interop.pennylane.decomposition import decomposed
from qjax._interop.pennylane.observables import is_bit_projector, observable_numbers
from qjax._interop.pennylane.operations import MIXING, labels_of
from qjax._interop.pennylane.recording import unrecorded
from qjax._interop.pennylane.wire_order import with_default_order

SHADOWS = (ClassicalShadowMP, ShadowExpvalMP)
# A projector on a state of more wires is applied as a vector, and not as a matrix.
_WIDEST_DENSE_PROJECTOR = 4


def prepared(tape: QuantumScript, wires: Any, name: str) -> QuantumScript:
    """The tape decomposed, with the wires of every measurement spelled out."""
    measures_all = any(m.obs is None and not m.wires for m in tape.measurements)
    if wires is None and measures_all:
        tape, order = with_default_order(tape)
        wires = order if order else [0]  # A state has at least one wire.
    if wires is not None and not _used_labels(tape).keys() <= set(wires):
        validate_device_wires(tape, qml.wires.Wires(wires), name=name)  # This raises its error.
    if measures_all:
        measurements = [on_all_wires(m, wires) for m in tape.measurements]
        tape = QuantumScript(tape.operations, measurements, tape.shots, tape.trainable_params)
    operations = decomposed(tape.operations)
    if len(operations) == len(tape.operations) and all(
        map(operator.is_, operations, tape.operations)
    ):
        return tape
    # `tape.copy` would copy each term of a Hamiltonian, or each gate, which is slow.
    return QuantumScript(operations, tape.measurements, tape.shots)


def on_all_wires(measurement: Any, wires: Any) -> Any:
    """A measurement that names no wires is of all the device's."""
    if measurement.obs is not None or measurement.wires:
        return measurement
    spelled_out = copy.copy(measurement)
    spelled_out._wires = qml.wires.Wires(wires)  # as PennyLane's `validate_device_wires` does
    return spelled_out


def _used_labels(tape: QuantumScript) -> dict[Any, None]:
    """As `tape.wires`, in a fraction of the time."""
    return {label: None for item in tape.circuit for label in labels_of(item)}


def simulated_labels(tape: QuantumScript) -> list[Any]:
    """The label of each simulated wire. A state that is read out fixes their order."""
    used = _used_labels(tape)
    for measurement in tape.measurements:
        if type(measurement) is StateMP:
            if extra := set(used) - set(measurement.wires):
                raise ValueError(
                    f"The state is read on wires {measurement.wires.tolist()}, but the circuit "
                    f"also uses {extra}. List those among the device's wires."
                )
            return list(measurement.wires)
    if not used:
        return [0]  # A state has at least one wire.
    # Neighbours stay neighbours, whichever gate comes first.
    if all(isinstance(label, int | np.integer) for label in used):
        return sorted(used)
    return list(used)


def numbers_in(tape: QuantumScript) -> list[Any]:
    """The parameters of its gates, and then the numbers of its observables."""
    found = [value for op in tape.operations for value in op.data]
    for measurement in tape.measurements:
        found += observable_numbers(measurement.obs)
    return found


def is_direct(measurement: Any) -> bool:
    """Whether qjax itself has an exact measurement."""
    kinds = (ProbabilityMP, StateMP) if measurement.obs is None else (ExpectationMP, VarianceMP)
    return type(measurement) in kinds


def is_mixed(tape: QuantumScript) -> bool:
    """Whether a decomposed tape has noise, or measures in mid-circuit."""
    return not MIXING.isdisjoint(map(type, tape.operations))


def reads_directly(tape: QuantumScript) -> bool:
    if tape.shots:
        return False
    others = {type(m) for m in tape.measurements if not is_direct(m)}
    return not others or (others == {DensityMatrixMP} and is_mixed(tape))


def as_density_matrix(measurement: Any) -> Any:
    """`qml.state()` as `default.mixed` reads it. Any other measurement stays as it is."""
    if type(measurement) is not StateMP:
        return measurement
    with unrecorded():
        return DensityMatrixMP(measurement.raw_wires)


def is_applied(observable: Any) -> bool:
    """Whether an observable is applied to the final state, instead of being converted."""
    if isinstance(observable, qml.Projector):
        return len(observable.wires) > _WIDEST_DENSE_PROJECTOR and not is_bit_projector(observable)
    return isinstance(observable, qml.SparseHamiltonian)


def as_numpy(results: Sequence[Any]) -> Any:
    """A tape's result, of NumPy's scalars and of arrays that the user may write to."""
    return as_result([np.array(result, order="C")[()] for result in results])


def as_result(values: Sequence[Any]) -> Any:
    """PennyLane gives a lone result bare, and several as a tuple."""
    return values[0] if len(values) == 1 else tuple(values)
