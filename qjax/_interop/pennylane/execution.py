"""A tape as a static form and its arrays, so that tapes of one structure compile once."""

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
from qjax._interop.instructions import GateKind, Instruction, in_layers
from qjax._interop.pennylane.decomposition import decomposed
from qjax._interop.pennylane.observables import is_bit_projector, read_observable
from qjax._interop.pennylane.operations import Places, broadcast_flags, read_instruction
from qjax._interop.pennylane.preparation import amplitudes_of, product_state, reflection
from qjax._interop.pennylane.recording import unrecorded
from qjax._interop.pennylane.sparse import SparseMatrix, StateProjector, mean_and_variance
from qjax._interop.pennylane.values import Checks, plain
from qjax._interop.pennylane.wire_order import with_default_order

_VERBS = {ExpectationMP: expval, VarianceMP: variance, ProbabilityMP: probs, StateMP: state}
# A projector on a state of more wires is applied as a vector, and not as a matrix.
_WIDEST_DENSE_PROJECTOR = 4


def prepared(tape: QuantumScript, wires: Any, name: str) -> QuantumScript:
    """The tape decomposed, with the wires of every measurement spelled out."""
    if wires is None and any(m.obs is None and not m.wires for m in tape.measurements):
        tape, order = with_default_order(tape)
        wires = order if order else [0]  # A state has at least one wire.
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
    if len(tape.wires) == 0:
        return [0]  # A state has at least one wire.
    # Neighbours stay neighbours, whichever gate comes first.
    if all(isinstance(label, int | np.integer) for label in tape.wires):
        return sorted(tape.wires)
    return list(tape.wires)


def is_direct(measurement: Any) -> bool:
    """Whether qjax itself has an exact measurement."""
    kinds = (ProbabilityMP, StateMP) if measurement.obs is None else (ExpectationMP, VarianceMP)
    return type(measurement) in kinds


def reads_directly(tape: QuantumScript) -> bool:
    return not tape.shots and all(map(is_direct, tape.measurements))


def is_applied(observable: Any) -> bool:
    """Whether an observable is applied to the final state, instead of being converted."""
    if isinstance(observable, qml.Projector):
        return len(observable.wires) > _WIDEST_DENSE_PROJECTOR and not is_bit_projector(observable)
    return isinstance(observable, qml.SparseHamiltonian)


class _LayerForm(NamedTuple):
    """A gate, or a layer, which takes the form's next `len(is_broadcast)` arrays."""

    kind: GateKind
    layer: tuple[Wires, ...]
    is_broadcast: tuple[bool, ...]


class TapeForm(NamedTuple):
    """The structure of a tape. `verbs` has a function and its wires for each measurement."""

    num_wires: int
    layers: tuple[_LayerForm, ...]
    verbs: tuple[tuple[Callable[..., Array], Wires], ...]
    dtype: np.dtype

    @property
    def has_complex_result(self) -> bool:
        return any(verb is state for verb, _ in self.verbs)

    def size(self) -> int:
        """The number of its gates."""
        return sum(len(layer) for _, layer, _ in self.layers)


class PackedTape(NamedTuple):
    """The arguments of `run`, and the indices among the tape's parameters that each array holds.

    An array that holds a layer's angles has them on its last axis. Any other has one index.
    `validity` is the factor of `Checks`.
    """

    form: TapeForm
    arrays: list[Any]
    observables: list[Any]
    validity: Array | None
    sources: list[int | tuple[int, ...]]

    def run(self) -> tuple[Array, ...]:
        return _compiled_run(self.form, self.arrays, self.observables, self.validity)


def pack(tape: QuantumScript, dtype: Any = None) -> PackedTape:
    """The form of a tape that is `prepared` and `reads_directly`."""
    places = {label: wire for wire, label in enumerate(simulated_labels(tape))}
    values, instructions, checks = [], [], Checks()
    for op in tape.operations:
        instruction = read_instruction(op, places, checks)
        indices = range(len(values), len(values) + len(instruction.parameters))
        instructions.append(instruction._replace(parameters=indices))
        values += instruction.parameters

    def is_broadcast(instruction: Instruction) -> tuple[bool, ...]:
        return broadcast_flags(
            instruction.kind, [values[index] for index in instruction.parameters]
        )

    layers, arrays, sources = [], [], []
    for layer in in_layers(instructions, is_broadcast):
        kind = layer[0].kind
        layers.append(
            _LayerForm(
                kind, tuple(instruction.wires for instruction in layer), is_broadcast(layer[0])
            )
        )
        for column in zip(*(instruction.parameters for instruction in layer)):
            sources.append(column if kind.forms_layers else column[0])
            arrays.append(_joined([values[index] for index in column], kind.forms_layers))

    verbs, observables = [], []
    with unrecorded():
        for m in tape.measurements:
            verbs.append((_VERBS[type(m)], tuple(places[label] for label in m.wires)))
            observables.append(None if m.obs is None else _read_measured(m.obs, places, checks))
    form = TapeForm(len(places), tuple(layers), tuple(verbs), complex_dtype(values, dtype))
    return PackedTape(form, arrays, observables, checks.factor(), sources)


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
    form: TapeForm, arrays: list[Any], observables: list[Any], validity: Array | None = None
) -> tuple[Array, ...]:
    """The result of each measurement, with a leading axis if any parameter is broadcast."""
    is_broadcast = [flag for layer in form.layers for flag in layer.is_broadcast]
    simulate = functools.partial(_run_one, form, observables)
    if any(is_broadcast):
        axes = [0 if flag else None for flag in is_broadcast]
        simulate = jax.vmap(simulate, in_axes=(axes,))
    results = simulate(arrays)
    if validity is None:
        return results
    return tuple(validity * result for result in results)


_compiled_run = bounded_jit(0, size=TapeForm.size)(run)


def _run_one(form: TapeForm, observables: list[Any], arrays: list[Any]) -> tuple[Array, ...]:
    gates, preparations, remaining = [], [], iter(arrays)
    for kind, layer, is_broadcast in form.layers:
        parameters = list(itertools.islice(remaining, len(is_broadcast)))
        if kind.make is reflection:
            preparations.append((layer[0], amplitudes_of(*parameters, *kind.options)))
        else:
            gates.append(kind.build(parameters, list(layer) if kind.forms_layers else layer[0]))
    initial = product_state(preparations, form.num_wires)
    return _measure(form, observables, Circuit(form.num_wires, gates), initial)


def _measure(
    form: TapeForm, observables: list[Any], source: Any, initial: Any
) -> tuple[Array, ...]:
    # The expectation values of qjax's observables are one readout, and so are their variances.
    together: dict[Callable[..., Array], list[Observable]] = {}
    alone = []
    for (verb, _), observable in zip(form.verbs, observables):
        if isinstance(observable, Observable):
            together.setdefault(verb, []).append(observable)
        else:
            alone.append(observable)

    options = {"initial": initial, "dtype": form.dtype}
    if len(together) + len(alone) > 1 or any(each is not None for each in alone):
        # The circuit is simulated once, and every readout starts from its final state.
        source, options = state(source, **options), {"dtype": form.dtype}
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

    return tuple(result(*verb, each) for verb, each in zip(form.verbs, observables))


def as_result(values: Sequence[Any]) -> Any:
    """PennyLane gives a lone result bare, and several as a tuple."""
    return values[0] if len(values) == 1 else tuple(values)
