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
from pennylane.measurements import ExpectationMP, ProbabilityMP, StateMP, VarianceMP
from pennylane.tape import QuantumScript

from qjax._api.arguments import complex_dtype
from qjax._api.run import expval, probs, state, variance
from qjax._caching import bounded_jit
from qjax._circuit.circuit import Circuit
from qjax._circuit.observables import Observable
from qjax._circuit.wires import Wires
from qjax._interop.pennylane.decomposition import decomposed
from qjax._interop.pennylane.observables import is_bit_projector, read_observable
from qjax._interop.pennylane.operations import Places, broadcast_flags, read_step
from qjax._interop.pennylane.preparation import amplitudes_of, product_state, reflection
from qjax._interop.pennylane.recording import unrecorded
from qjax._interop.pennylane.sparse import SparseMatrix, StateProjector, mean_and_variance
from qjax._interop.pennylane.values import Checks, plain
from qjax._interop.pennylane.wire_order import with_default_order
from qjax._interop.steps import Kind, Step, in_layers

_VERBS = {ExpectationMP: expval, VarianceMP: variance, ProbabilityMP: probs, StateMP: state}
# A projector on a state of more wires is applied as a vector, and not as a matrix.
_WIDEST_DENSE_PROJECTOR = 4


def prepared(tape: QuantumScript, wires: Any, name: str) -> QuantumScript:
    """The tape decomposed, with the wires of every measurement spelled out."""
    if wires is None and any(m.obs is None and not m.wires for m in tape.measurements):
        tape, order = with_default_order(tape)
        wires = order or [0]
    if wires is not None:
        validated: Any = validate_device_wires(tape, qml.wires.Wires(wires), name=name)
        (tape,), _ = validated
    operations = decomposed(tape.operations)
    if len(operations) == len(tape.operations) and all(
        new is old for new, old in zip(operations, tape.operations)
    ):
        return tape
    return tape.copy(operations=operations)


def simulated_labels(tape: QuantumScript) -> list[Any]:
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


def is_direct(measurement: Any) -> bool:
    """Whether qjax itself has an exact measurement."""
    kinds = (ProbabilityMP, StateMP) if measurement.obs is None else (ExpectationMP, VarianceMP)
    return type(measurement) in kinds


def reads_directly(tape: QuantumScript) -> bool:
    return not tape.shots and all(map(is_direct, tape.measurements))


def is_applied(observable: Any) -> bool:
    """Whether a job applies an observable to the final state, instead of converting it."""
    if isinstance(observable, qml.Projector):
        return len(observable.wires) > _WIDEST_DENSE_PROJECTOR and not is_bit_projector(observable)
    return isinstance(observable, qml.SparseHamiltonian)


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

    @property
    def has_complex_result(self) -> bool:
        return any(verb is state for verb, _ in self.verbs)

    def size(self) -> int:
        """The number of its gates."""
        return sum(len(layer) for _, layer, _ in self.calls)


class Packed(NamedTuple):
    """The arguments of `run`, and the indices among the tape's parameters that each array holds.

    An array that holds a layer's angles has them on its last axis. Any other has one index.
    `validity` is the factor of `Checks`.
    """

    job: Job
    arrays: list[Any]
    observables: list[Any]
    validity: Array | None
    sources: list[int | tuple[int, ...]]

    def run(self) -> tuple[Array, ...]:
        return _compiled_run(self.job, self.arrays, self.observables, self.validity)


def pack(tape: QuantumScript, dtype: Any = None) -> Packed:
    """The job of a tape that is `prepared` and `reads_directly`."""
    places = {label: wire for wire, label in enumerate(simulated_labels(tape))}
    values, steps, checks = [], [], Checks()
    for op in tape.operations:
        step = read_step(op, places, checks)
        indices = range(len(values), len(values) + len(step.parameters))
        steps.append(step._replace(parameters=indices))
        values += step.parameters

    def is_broadcast(step: Step) -> tuple[bool, ...]:
        return broadcast_flags(step.kind, [values[index] for index in step.parameters])

    calls, arrays, sources = [], [], []
    for layer in in_layers(steps, is_broadcast):
        kind = layer[0].kind
        calls.append(_Call(kind, tuple(step.wires for step in layer), is_broadcast(layer[0])))
        for column in zip(*(step.parameters for step in layer)):
            sources.append(column if kind.forms_layers else column[0])
            arrays.append(_joined([values[index] for index in column], kind.forms_layers))

    verbs, observables = [], []
    with unrecorded():
        for m in tape.measurements:
            verbs.append((_VERBS[type(m)], tuple(places[label] for label in m.wires)))
            observables.append(None if m.obs is None else _read_measured(m.obs, places, checks))
    job = Job(len(places), tuple(calls), tuple(verbs), complex_dtype(values, dtype))
    return Packed(job, arrays, observables, checks.factor(), sources)


def _read_measured(observable: Any, places: Places, checks: Checks) -> Any:
    if not is_applied(observable):
        return read_observable(observable, places, checks)
    if isinstance(observable, qml.SparseHamiltonian):
        return SparseMatrix.of(observable)
    return StateProjector(_joined([plain(observable.data[0])], is_layer=False))


def _joined(values: list[Any], is_layer: bool) -> Any:
    if any(isinstance(value, jax.Array) for value in values):
        # Stacked, they would all be per-sample under a vmap of one.
        return values if is_layer else values[0]
    array = np.array(values).T if is_layer else np.asarray(values[0])
    return array.astype(complex if np.iscomplexobj(array) else float)


def run(
    job: Job, arrays: list[Any], observables: list[Any], validity: Array | None = None
) -> tuple[Array, ...]:
    """The result of each measurement, with a leading axis if any parameter is broadcast."""
    axes = [0 if flag else None for call in job.calls for flag in call.is_broadcast]
    one_sample = functools.partial(_run_one, job, observables)
    results = jax.vmap(one_sample, (axes,))(arrays) if 0 in axes else one_sample(arrays)
    return results if validity is None else tuple(validity * result for result in results)


_compiled_run = bounded_jit(0, size=Job.size)(run)


def _run_one(job: Job, observables: list[Any], arrays: list[Any]) -> tuple[Array, ...]:
    gates, preparations, remaining = [], [], iter(arrays)
    for kind, layer, is_broadcast in job.calls:
        parameters = list(itertools.islice(remaining, len(is_broadcast)))
        if kind.make is reflection:
            preparations.append((layer[0], amplitudes_of(*parameters, *kind.options)))
        else:
            gates.append(kind.build(parameters, list(layer) if kind.forms_layers else layer[0]))
    initial = product_state(preparations, job.num_wires)
    return _measure(job, observables, Circuit(job.num_wires, gates), initial)


def _measure(job: Job, observables: list[Any], source: Any, initial: Any) -> tuple[Array, ...]:
    # The expectation values of qjax's observables are one readout, and so are their variances.
    together: dict[Callable[..., Array], list[Observable]] = {}
    alone = []
    for (verb, _), observable in zip(job.verbs, observables):
        if isinstance(observable, Observable):
            together.setdefault(verb, []).append(observable)
        else:
            alone.append(observable)

    options = {"initial": initial, "dtype": job.dtype}
    if len(together) + len(alone) > 1 or any(each is not None for each in alone):
        source, options = state(source, **options), {"dtype": job.dtype}
    values = {
        verb: iter(jnp.unstack(verb(source, listed, **options)))
        for verb, listed in together.items()
    }

    def result(verb: Callable[..., Array], wires: Wires, observable: Any) -> Array:
        if isinstance(observable, Observable):
            return next(values[verb])
        if observable is not None:
            mean, spread = mean_and_variance(observable, wires, source)
            return mean if verb is expval else spread
        return probs(source, wires, **options) if verb is probs else state(source, **options)

    return tuple(result(*verb, each) for verb, each in zip(job.verbs, observables))


def as_result(values: Sequence[Any]) -> Any:
    """PennyLane gives a lone result bare, and several as a tuple."""
    return values[0] if len(values) == 1 else tuple(values)
