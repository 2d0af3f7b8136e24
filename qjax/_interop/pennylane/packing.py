"""A tape as a static form and a few arrays. NumPy packs every number that is not JAX's."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pennylane as qml
from jax import Array
from pennylane.measurements import (
    DensityMatrixMP,
    ExpectationMP,
    ProbabilityMP,
    StateMP,
    VarianceMP,
)
from pennylane.tape import QuantumScript

from qjax._analysis.states import density_matrix
from qjax._api.arguments import complex_dtype
from qjax._api.run import expval, probs, state, variance
from qjax._circuit.observables import Observable
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind, Instruction, in_layers
from qjax._interop.pennylane.observables import read_observable
from qjax._interop.pennylane.operations import Places, batch_flags, keeps_norm, read_instructions
from qjax._interop.pennylane.outcomes import bit_names, mids_read, name_of_bit
from qjax._interop.pennylane.recording import unrecorded
from qjax._interop.pennylane.sparse import SparseMatrix, StateProjector
from qjax._interop.pennylane.tapes import is_applied, is_mixed, simulated_labels
from qjax._interop.pennylane.values import Checks, is_jax, plain

Verb = Callable[..., Array]

_VERBS = {ExpectationMP: expval, VarianceMP: variance, ProbabilityMP: probs, StateMP: state}
_MIXED_VERBS = _VERBS | {StateMP: density_matrix, DensityMatrixMP: density_matrix}
# A gradient packs its tape twice, and a training loop or a parameter shift many times.
_RECENT = 16


class Slot(NamedTuple):
    """Where one parameter of a gate or a layer is."""

    array: int
    start: int | None = None  # in a vector of angles, or None if the whole array is the parameter


class LayerForm(NamedTuple):
    """A gate, or a layer, with a slot for each of its parameters."""

    kind: GateKind
    layer: tuple[Wires, ...]
    slots: tuple[Slot, ...]


class MeasurementForm(NamedTuple):
    verb: Verb
    wires: tuple[Any, ...]  # or, for `probs`, the names of bits
    is_listed: bool  # whether it has one of qjax's observables, which are measured as one list


class TapeForm(NamedTuple):
    """The structure of a tape, but for that of its observables."""

    num_wires: int
    layers: tuple[LayerForm, ...]
    batch_axes: tuple[int | None, ...]  # of each array, with None where it is not broadcast
    measurements: tuple[MeasurementForm, ...]
    dtype: np.dtype
    is_mixed: bool

    @property
    def has_complex_result(self) -> bool:
        return any(measurement.verb in (state, density_matrix) for measurement in self.measurements)

    @property
    def broadcast_arrays(self) -> list[int]:
        return [number for number, axis in enumerate(self.batch_axes) if axis is not None]

    @property
    def keeps_norm(self) -> bool:
        return all(keeps_norm(layer.kind) for layer in self.layers)

    def size(self) -> int:
        """The number of its gates."""
        return sum(len(layer.layer) for layer in self.layers)


class Source(NamedTuple):
    """The indices, among the tape's parameters, that one array holds."""

    indices: list[int]
    is_stacked: bool  # whether its first axis runs over them; if not, it is the only one


class PackedTape(NamedTuple):
    """A form and its numbers. `validity` is the factor of `Checks`."""

    form: TapeForm
    arrays: list[Any]
    observables: list[Any]
    validity: Array | None
    sources: list[Source]

    @property
    def batch_size(self) -> int | None:
        for array, axis in zip(self.arrays, self.form.batch_axes):
            if axis is not None:
                return np.shape(array[0] if isinstance(array, list) else array)[axis]
        return None

    def structure(self) -> Hashable:
        """Tapes that agree in this share a compiled program."""
        observables = tuple(
            tuple(terms.form for terms in each.terms)
            if isinstance(each, Observable)
            else tuple(map(np.shape, jax.tree.leaves(each)))
            for each in self.observables
        )
        return self.form, self.batch_size, observables


def pack(tape: QuantumScript, dtype: Any = None, trainable: Sequence[int] = ()) -> PackedTape:
    """The form of a tape that is `prepared` and `reads_directly`.

    The angles numbered `trainable` get vectors of their own, so that no other is differentiated.
    """
    places = {label: wire for wire, label in enumerate(simulated_labels(tape))}
    values, outline, checks = [], [], Checks()
    mixed = is_mixed(tape)
    bits = bit_names(tape.operations) if mixed else {}
    for kind, wires, parameters in read_instructions(tape.operations, places, bits, checks):
        outline.append((kind, wires, len(parameters)))
        values += parameters
    ranks = tuple([getattr(value, "ndim", 0) for value in values])
    layout = _lay_out(tuple(outline), ranks, tuple(map(is_jax, values)), frozenset(trainable))
    arrays = [
        _joined([values[index] for index in source.indices], source.is_stacked)
        for source in layout.sources
    ]

    # A mixed result has no state vector to apply an observable to.
    verbs, read_measured = (_MIXED_VERBS, read_observable) if mixed else (_VERBS, _read_measured)
    measurements, observables = [], []
    with unrecorded():
        for m in tape.measurements:
            observable = None if m.obs is None else read_measured(m.obs, places, checks)
            if bits and m.mv is not None:
                wires = tuple(name_of_bit(mid, bits) for mid in mids_read(m))
            else:
                wires = tuple(places[label] for label in m.wires)
            is_listed = isinstance(observable, Observable)
            measurements.append(MeasurementForm(verbs[type(m)], wires, is_listed))
            observables.append(observable)
    dtype = complex_dtype(values, dtype)
    form = TapeForm(
        len(places), layout.layers, layout.batch_axes, tuple(measurements), dtype, mixed
    )
    return PackedTape(form, arrays, observables, checks.factor(), layout.sources)


class _Layout(NamedTuple):
    layers: tuple[LayerForm, ...]
    batch_axes: tuple[int | None, ...]
    sources: list[Source]


@functools.lru_cache(maxsize=_RECENT)
def _lay_out(
    outline: tuple[tuple[GateKind, Wires, int], ...],
    ranks: tuple[int, ...],
    are_jax: tuple[bool, ...],
    trainable: frozenset[int],
) -> _Layout:
    """Forms layers of the gates of `outline`, each a kind, wires and a number of parameters.

    Layers' angles and rates in NumPy go in at most four vectors: broadcast or not, and trainable
    or not. A broadcast vector has its batch last, as the back ends do. Any other array has its
    batch first.
    """
    instructions, count = [], 0
    for kind, wires, num_parameters in outline:
        instructions.append(Instruction(kind, wires, tuple(range(count, count + num_parameters))))
        count += num_parameters

    def are_broadcast(instruction: Instruction) -> tuple[bool, ...]:
        return batch_flags(instruction.kind, [ranks[index] for index in instruction.parameters])

    sources: list[Source] = []
    batch_axes: list[int | None] = []
    vectors: dict[tuple[bool, bool], int] = {}

    def add_array(source: Source, batch_axis: int | None) -> int:
        sources.append(source)
        batch_axes.append(batch_axis)
        return len(sources) - 1

    def add_column(column: list[int], is_layer: bool, is_broadcast: bool) -> Slot:
        if not is_layer or any(are_jax[index] for index in column):
            return Slot(add_array(Source(column, is_layer), 0 if is_broadcast else None))
        key = is_broadcast, not trainable.isdisjoint(column)
        if key not in vectors:
            vectors[key] = add_array(Source([], is_stacked=True), 1 if is_broadcast else None)
        held = sources[vectors[key]].indices
        held += column
        return Slot(vectors[key], start=len(held) - len(column))

    layers = []
    for layer in in_layers(instructions, are_broadcast):
        kind, columns = layer[0].kind, zip(*(instruction.parameters for instruction in layer))
        slots = tuple(
            add_column(list(column), kind.forms_layers, is_broadcast)
            for column, is_broadcast in zip(columns, are_broadcast(layer[0]))
        )
        layers.append(LayerForm(kind, tuple(instruction.wires for instruction in layer), slots))
    return _Layout(tuple(layers), tuple(batch_axes), sources)


def _read_measured(observable: Any, places: Places, checks: Checks) -> Any:
    if not is_applied(observable):
        return read_observable(observable, places, checks)
    if isinstance(observable, qml.SparseHamiltonian):
        return SparseMatrix.of(observable)
    return StateProjector(_joined([plain(observable.data[0])], is_stacked=False))


def _joined(values: list[Any], is_stacked: bool) -> Any:
    if any(map(is_jax, values)):
        # Stacked, they would all be per-sample under a vmap of one.
        return values if is_stacked else values[0]
    array = np.array(values) if is_stacked else np.asarray(values[0])
    return array.astype(complex if np.iscomplexobj(array) else float)
