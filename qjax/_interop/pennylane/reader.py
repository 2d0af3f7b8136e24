"""`from_pennylane`, for each kind of argument."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
import pennylane as qml
from pennylane.measurements import MeasurementProcess
from pennylane.tape import QuantumScript

from qjax._circuit.circuit import Circuit
from qjax._circuit.gates import Operator
from qjax._circuit.observables import Observable
from qjax._circuit.wires import MAX_CIRCUIT_WIRES, as_width
from qjax._interop.pennylane import tapes
from qjax._interop.pennylane.decomposition import decomposed
from qjax._interop.pennylane.marginals import through_direct
from qjax._interop.pennylane.observables import is_observable, read_observable
from qjax._interop.pennylane.operations import Places, batch_flags, name_of, read_instructions
from qjax._interop.pennylane.outcomes import bit_names
from qjax._interop.pennylane.packing import pack
from qjax._interop.pennylane.recording import unrecorded
from qjax._interop.pennylane.uncompiled import run_in_jax
from qjax._interop.pennylane.values import Checks

# In a circuit, a prepared state is a dense matrix up to this width, and rotations beyond it.
_WIDEST_PREPARATION = 10

Order = Sequence[Hashable] | None


def read_pennylane(x: Any, wire_order: Iterable[Hashable] | None) -> Any:
    order = None if wire_order is None else list(wire_order)
    if order is not None and len(set(order)) < len(order):
        raise ValueError(f"The labels of wire_order must be distinct, but got {order}.")
    if isinstance(x, qml.pauli.PauliWord | qml.pauli.PauliSentence):
        with unrecorded():
            x = x.operation()
    if isinstance(x, qml.operation.Operator):
        return _observable(x, order) if is_observable(x) else _circuit(QuantumScript([x]), order)
    if isinstance(x, QuantumScript):
        return _circuit(x, order)
    if isinstance(x, qml.QNode):
        return _measuring_function(x, order)
    if callable(x):
        return _like(x, lambda *args, **kwargs: _circuit(_record(x, args, kwargs)[0], order))
    if isinstance(x, list | tuple):
        return _circuit(QuantumScript(x), order)
    raise TypeError(
        "from_pennylane takes an operator, a list of operators, a tape, a quantum function or a "
        f"QNode, but got {x!r}."
    )


def _like(original: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """With the original's name and signature, which `static_argnames` of `jax.jit` reads."""
    return functools.update_wrapper(function, original, updated=())


def _places(labels: Iterable[Hashable], order: Order) -> Places:
    places: dict[Hashable, int] = {}
    if order is not None:
        places = {label: wire for wire, label in enumerate(order)}
    for label in labels:
        if order is None and isinstance(label, int | np.integer) and label >= 0:
            places[label] = int(label)
        elif label not in places:
            rule = "is not a wire's number" if order is None else f"is not in wire_order={order}"
            raise ValueError(f"The wire label {label!r} {rule}. List every label in wire_order.")
    return places


def _record(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[QuantumScript, Any]:
    with qml.queuing.AnnotatedQueue() as queue:
        returned = function(*args, **kwargs)
    return QuantumScript.from_queue(queue), returned


def _observable(op: Any, order: Order) -> Observable:
    checks = Checks()
    with unrecorded():
        observable = read_observable(op, _places(op.wires, order), checks)
    validity = checks.factor()
    return observable if validity is None else observable * validity


def _circuit(tape: QuantumScript, order: Order) -> Circuit:
    operations = decomposed(tape.operations, _WIDEST_PREPARATION, fixed_bits=True)
    places = _places([*tape.wires, *(label for op in operations for label in op.wires)], order)
    width = as_width(
        1 + max(places.values(), default=0), "The number of wires of the circuit", MAX_CIRCUIT_WIRES
    )
    checks = Checks()
    instructions = read_instructions(operations, places, bit_names(operations), checks)
    for op, instruction in zip(operations, instructions):
        if any(batch_flags(instruction.kind, map(np.ndim, instruction.parameters))):
            raise ValueError(
                f"{name_of(op)} is broadcast over a batch, but a Circuit describes one sample. "
                "Use jax.vmap for a batch, or convert a QNode."
            )
    gates = [instruction.build() for instruction in instructions]
    if (validity := checks.factor()) is not None:
        # The compiler cannot know that this matrix is unitary, so it never leaves it out.
        gates.insert(0, Operator(validity * np.eye(2, dtype=bool), min(places.values(), default=0)))
    return Circuit(width, gates)


def _measuring_function(qnode: Any, order: Order) -> Callable[..., Any]:
    if qnode.shots:
        raise ValueError(
            f"from_pennylane gives exact results, but the QNode has shots={qnode.shots.total_shots}"
            ". Convert qml.set_shots(qnode, None), or run the QNode on the device qjax.qubit."
        )
    wires = qnode.device.wires if order is None else order
    is_mixed_device = qnode.device.name == "default.mixed"

    def measure(*args: Any, **kwargs: Any) -> Any:
        tape, returned = _record(qnode.func, args, kwargs)
        if not tape.measurements:
            raise ValueError("A QNode must return measurements, but this one makes none.")
        with unrecorded():
            batch, combine = qnode.compile_pipeline((tape,))
        executed = [_execute(each, wires, is_mixed_device) for each in batch]
        with unrecorded():
            (result,) = combine(executed)
        results = [result] if len(tape.measurements) == 1 else result
        result_of = dict(zip(map(id, tape.measurements), results))
        leaves, structure = jax.tree.flatten(returned, lambda x: isinstance(x, MeasurementProcess))
        if not all(id(leaf) in result_of for leaf in leaves):
            return result
        return structure.unflatten(result_of[id(leaf)] for leaf in leaves)

    return _like(qnode.func, measure)


def _execute(tape: QuantumScript, wires: Any, is_mixed_device: bool) -> Any:
    tape = tapes.prepared(tape, wires, "from_pennylane")
    if is_mixed_device:
        tape = QuantumScript(tape.operations, map(tapes.as_density_matrix, tape.measurements))
    for measurement in tape.measurements:
        if not isinstance(measurement, qml.measurements.StateMeasurement):
            raise ValueError(
                f"{measurement} needs shots, but from_pennylane gives exact results. Convert the "
                "quantum function and call qjax.sample, or use the device qjax.qubit."
            )
    if tapes.reads_directly(tape):
        return tapes.as_result(run_in_jax(pack(tape)))
    tape, finish = through_direct(tape)
    return finish(tapes.as_result(run_in_jax(pack(tape))))
