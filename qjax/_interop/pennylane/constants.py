"""Hamiltonians whose coefficients are PennyLane's own arrays, as `qml.qchem` makes them.

PennyLane rebuilds such an observable in NumPy before each forward and each backward pass, which
takes many times as long as the simulation. So the device does that once, and keeps the result.
"""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.tape import QuantumScript

from qjax._interop.pennylane.observables import observable_numbers
from qjax._interop.pennylane.recording import unrecorded


@dataclass(frozen=True)
class _Key:
    """An observable by its identity and its present values. PennyLane's own hash is slow."""

    observable: Any = field(compare=False)  # Holding it keeps its identity from being reused.
    identity: int
    values: tuple[Any, ...]


def with_numpy_observables(tape: QuantumScript) -> QuantumScript:
    """The same tape, which must have no observable that is being differentiated."""
    if not any(map(_is_rebuilt, tape.measurements)):
        return tape
    with unrecorded():
        measurements = [_in_numpy(m) if _is_rebuilt(m) else m for m in tape.measurements]
    return QuantumScript(tape.operations, measurements, tape.shots, tape.trainable_params)


def _is_rebuilt(measurement: Any) -> bool:
    """Whether its observable has only numbers, and some are in PennyLane's arrays."""
    if not any(isinstance(x, qml.numpy.tensor) for x in observable_numbers(measurement.obs)):
        return False
    data = measurement.obs.data
    return all(np.isscalar(x) or (isinstance(x, np.ndarray) and x.ndim == 0) for x in data)


def _in_numpy(measurement: Any) -> Any:
    observable = measurement.obs
    values = tuple(np.asarray(value).item() for value in observable.data)
    return type(measurement)(obs=_rebuilt(_Key(observable, id(observable), values)))


@functools.lru_cache(maxsize=8)
def _rebuilt(key: _Key) -> Any:
    return qml.ops.functions.bind_new_parameters(key.observable, key.values)
