"""A tape as a static job and its arrays, so that tapes of one structure compile once."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax import Array
from pennylane.devices.preprocess import validate_device_wires
from pennylane.devices.qubit import measure_final_state
from pennylane.measurements import ExpectationMP, ProbabilityMP, StateMP, VarianceMP
from pennylane.tape import QuantumScript

from qjax._circuit.circuit import Circuit
from qjax._circuit.observables import Observable
from qjax._circuit.wires import Wires
from qjax._interop.pennylane.observables import read_observable
from qjax._interop.pennylane.operations import decomposed, preparation, rank, read_step
from qjax._interop.steps import Kind, in_layers
from qjax._run import expval, probs, state, variance
from qjax._simulate import complex_dtype


def _default_order(tape: QuantumScript) -> list[Any]:
    """The order in which PennyLane reads out a tape on a device without wires."""
    acted_on = qml.wires.Wires.all_wires([op.wires for op in tape.operations])
    order = list(dict.fromkeys([*acted_on, *tape.wires]))
    is_counted = all(set(labels) == set(range(len(labels))) for labels in (acted_on, order))
    return list(range(len(order))) if is_counted else order


def prepared(tape: QuantumScript, wires: Any, name: str) -> QuantumScript:
    """The tape decomposed, with the wires of every measurement spelled out."""
    order = qml.wires.Wires(_default_order(tape) or [0] if wires is None else wires)
    validated: Any = validate_device_wires(tape, order, name=name)
    (tape,), _ = validated
    operations = decomposed(tape.operations)
    if len(operations) == len(tape.operations) and all(
        new is old for new, old in zip(operations, tape.operations)
    ):
        return tape
    return tape.copy(operations=operations)


def _labels(tape: QuantumScript) -> list[Any]:
    """The label of each simulated wire. A state that is read out fixes their order."""
    for measurement in tape.measurements:
        if type(measurement) is StateMP:
            if extra := set(tape.wires) - set(measurement.wires):
                raise ValueError(
                    f"The state is read on wires {measurement.wires.tolist()}, but the circuit "
                    f"also uses {extra}. List those among the device's wires."
                )
            return list(measurement.wires)
    # Neighbours stay neighbours, whichever gate comes first.
    is_numbered = all(isinstance(label, int | np.integer) for label in tape.wires)
    return (sorted(tape.wires) if is_numbered else list(tape.wires)) or [0]


def reads_directly(tape: QuantumScript) -> bool:
    """Whether qjax itself has all of the tape's measurements."""
    return not tape.shots and all(
        type(m) in ((ProbabilityMP, StateMP) if m.obs is None else (ExpectationMP, VarianceMP))
        for m in tape.measurements
    )


def through_state(
    tape: QuantumScript, rng: np.random.Generator | None = None
) -> tuple[QuantumScript, Callable[[Any], Any]]:
    """A tape that gives the state, and PennyLane's own readout of the measurements from that."""
    labels = _labels(tape)
    places = {label: wire for wire, label in enumerate(labels)}
    readout = QuantumScript([], [m.map_wires(places) for m in tape.measurements], tape.shots)

    def read(amplitudes: Any) -> Any:
        batch = qml.math.shape(amplitudes)[:-1]
        tensor = qml.math.reshape(amplitudes, (*batch, *[2] * len(labels)))
        return measure_final_state(readout, tensor, bool(batch), rng=rng)

    return tape.copy(measurements=[StateMP(wires=qml.wires.Wires(labels))], shots=None), read


class _Call(NamedTuple):
    """A gate, or a layer, which takes the job's next `len(is_broadcast)` arrays."""

    kind: Kind
    layer: tuple[Wires, ...]
    is_broadcast: tuple[bool, ...]


class Job(NamedTuple):
    """The structure of a tape. `verbs` has a function and its wires for each measurement."""

    num_wires: int
    calls: tuple[_Call, ...]
    verbs: tuple[tuple[Callable[..., Array], Wires], ...]
    dtype: np.dtype


class Packed(NamedTuple):
    """The arguments of `run`, and the indices among the tape's parameters that each array holds.

    An array that holds a layer's angles has them on its last axis. Any other has one index.
    """

    job: Job
    arrays: list[Any]
    observables: list[Observable | None]
    sources: list[int | tuple[int, ...]]


_VERBS = {ExpectationMP: expval, VarianceMP: variance, ProbabilityMP: probs, StateMP: state}


def pack(tape: QuantumScript, dtype: Any = None) -> Packed:
    """The job of a tape that is `prepared` and `reads_directly`."""
    places = {label: wire for wire, label in enumerate(_labels(tape))}
    values, steps = [], []
    for op in tape.operations:
        step = read_step(op, places)
        steps.append(step._replace(parameters=range(len(values), len(values) + len(op.data))))
        values += step.parameters

    def is_broadcast(step: Any) -> tuple[bool, ...]:
        return tuple(getattr(values[i], "ndim", 0) > rank(step.kind) for i in step.parameters)

    calls, arrays, sources = [], [], []
    for layer in in_layers(steps, is_broadcast):
        kind = layer[0].kind
        calls.append(_Call(kind, tuple(step.wires for step in layer), is_broadcast(layer[0])))
        for column in zip(*(step.parameters for step in layer)):
            sources.append(column if kind.forms_layers else column[0])
            arrays.append(_joined([values[index] for index in column], kind.forms_layers))

    verbs, observables = [], []
    for m in tape.measurements:
        verbs.append((_VERBS[type(m)], tuple(places[label] for label in m.wires)))
        observables.append(None if m.obs is None else read_observable(m.obs, places))
    job = Job(len(places), tuple(calls), tuple(verbs), complex_dtype(values, dtype))
    return Packed(job, arrays, observables, sources)


def _joined(values: list[Any], is_layer: bool) -> Any:
    if any(isinstance(value, jax.Array) for value in values):
        # Stacked, they would all be per-sample under a vmap of one.
        return values if is_layer else values[0]
    array = np.array(values).T if is_layer else np.asarray(values[0])
    return array.astype(complex if np.iscomplexobj(array) else float)


@functools.partial(jax.jit, static_argnums=0)
def run(job: Job, arrays: list[Any], observables: list[Any]) -> tuple[Array, ...]:
    """The result of each measurement, with a leading axis if any parameter is broadcast."""
    axes = [0 if flag else None for call in job.calls for flag in call.is_broadcast]
    one_sample = functools.partial(_run_one, job, observables)
    return jax.vmap(one_sample, (axes,))(arrays) if 0 in axes else one_sample(arrays)


def _run_one(job: Job, observables: list[Any], arrays: list[Any]) -> tuple[Array, ...]:
    gates, preparations, remaining = [], [], iter(arrays)
    for kind, layer, is_broadcast in job.calls:
        parameters = list(itertools.islice(remaining, len(is_broadcast)))
        if kind.make is preparation:
            preparations.append((layer[0], *parameters))
        else:
            gates.append(kind.build(parameters, list(layer) if kind.forms_layers else layer[0]))
    source: Any = Circuit(job.num_wires, gates)
    options = {"initial": _product_state(preparations, job.num_wires), "dtype": job.dtype}

    # Expectation values are measured together. Any other mixture shares one final state.
    means = [each for (verb, _), each in zip(job.verbs, observables) if verb is expval]
    if len(job.verbs) - len(means) + bool(means) > 1:
        source, options = state(source, **options), {"dtype": job.dtype}
    values = iter(jnp.unstack(expval(source, means, **options)) if means else ())

    def result(verb: Callable[..., Array], wires: Wires, observable: Any) -> Array:
        if verb is expval:
            return next(values)
        arguments = {probs: [wires], variance: [observable]}.get(verb, [])
        return verb(source, *arguments, **options)

    return tuple(result(*verb, each) for verb, each in zip(job.verbs, observables))


def _product_state(parts: Sequence[tuple[Wires, Array]], num_wires: int) -> Array | None:
    """The state in which each part's wires hold its amplitudes, and the other wires hold 0."""
    if not parts:
        return None
    order = [wire for wires, _ in parts for wire in wires]
    others = [wire for wire in range(num_wires) if wire not in order]
    product = functools.reduce(jnp.kron, (amplitudes for _, amplitudes in parts))
    padded = jnp.pad(product, (0, (1 << num_wires) - len(product)))
    return padded.reshape((2,) * num_wires).transpose(np.argsort(others + order)).ravel()


def as_result(values: Sequence[Any]) -> Any:
    """PennyLane gives a lone result bare, and several as a tuple."""
    return values[0] if len(values) == 1 else tuple(values)
