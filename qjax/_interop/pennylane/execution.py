"""A packed tape as a circuit and its readouts, and the program that compiles them together."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._analysis.states import density_matrix
from qjax._api.arguments import check_source
from qjax._api.run import expval, probs, reduced_state, state, variance
from qjax._caching import bounded_jit
from qjax._circuit.angles import AngleView, Places, Stride
from qjax._circuit.circuit import Circuit
from qjax._circuit.gate import Form, Gate
from qjax._circuit.mixed import DensityMatrix
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind
from qjax._interop.pennylane.noise import initial_matrix
from qjax._interop.pennylane.packing import LayerForm, Slot, TapeForm, Verb
from qjax._interop.pennylane.preparation import (
    amplitudes_of,
    product_matrix,
    product_state,
    reflection,
)
from qjax._interop.pennylane.sparse import mean_and_variance

# From a form, its observables and one sample's arrays to that sample's readouts.
ReadSample = Callable[[TapeForm, list[Any], list[Any]], list[Array]]

# The readouts of a mixed result share its density matrix up to this width. Beyond it each is a
# simulation of its own light cone.
_WIDEST_SHARED_MATRIX = 8


def build_circuit(form: TapeForm, arrays: list[Any]) -> tuple[Circuit, Any]:
    """The circuit of one sample, and the state that it starts from, or None for |0…0⟩."""
    gates, preparations, matrices = [], [], []
    for layer in form.layers:
        kind = layer.kind
        if kind.forms_layers:
            gates.append(_layer_gate(layer, arrays))
            continue
        parameters, wires = [arrays[slot.array] for slot in layer.slots], layer.layer[0]
        if kind.make is reflection:
            preparations.append((wires, amplitudes_of(*parameters, *kind.options)))
        elif kind.make is initial_matrix:
            matrices.append((wires, parameters[0]))
        else:
            gates.append(kind.build(parameters, wires))
    circuit = Circuit(form.num_wires, gates)
    if matrices:
        return circuit, product_matrix(preparations, matrices, form.num_wires)
    return circuit, product_state(preparations, form.num_wires)


def _layer_gate(layer: LayerForm, arrays: list[Any]) -> Gate:
    def angles(slot: Slot) -> Any:
        array, length = arrays[slot.array], len(layer.layer)
        if slot.start is None:
            return array
        if isinstance(array, np.ndarray):
            return array[slot.start : slot.start + length]
        return AngleView(array, len(array), Places(slot.start, (), Stride(length, 1)))

    parameters = tuple(map(angles, layer.slots))
    form = _layer_form(layer.kind, layer.layer, len(parameters))
    if not any(isinstance(each, list) for each in parameters):
        return Gate(parameters, form)
    # A list of scalars has the shape of one of them.
    shapes = tuple(() if isinstance(each, list) else (len(layer.layer),) for each in parameters)
    parameters = tuple(tuple(each) if isinstance(each, list) else each for each in parameters)
    return Gate(parameters, form._replace(shapes=shapes))


@functools.lru_cache(maxsize=1 << 12)
def _layer_form(kind: GateKind, layer: tuple[Wires, ...], num_angles: int) -> Form:
    # Any number serves as an angle, and this one also as every rate of every channel.
    return kind.build([np.full(len(layer), 0.5)] * num_angles, list(layer)).form


def readout_members(form: TapeForm) -> list[list[int]]:
    """For each readout, the numbers of the measurements that it serves.

    The expectation values of qjax's observables are one readout, and so are their variances.
    """
    members: dict[Verb | int, list[int]] = {}
    for number, (verb, _, is_listed) in enumerate(form.measurements):
        members.setdefault(verb if is_listed else number, []).append(number)
    return list(members.values())


def read_out(
    form: TapeForm, observables: list[Any], members: list[int], source: Any, initial: Any = None
) -> Array:
    """One readout, of a circuit or of its final state."""
    verb, wires, is_listed = form.measurements[members[0]]
    options = {"initial": initial, "dtype": form.dtype}
    if is_listed:
        return verb(source, [observables[number] for number in members], **options)
    if verb is probs:
        return probs(source, wires, **options)
    if verb is density_matrix:
        return reduced_state(check_source(source, **options), wires, "density_matrix")
    final = state(source, **options) if isinstance(source, Circuit) else source
    if verb is state:
        return final
    mean, spread = mean_and_variance(wires, form.keeps_norm, observables[members[0]], final)
    return mean if verb is expval else spread


def _read_mixed(form: TapeForm, observables: list[Any], circuit: Circuit, initial: Any) -> Any:
    readouts = readout_members(form)

    def reads_bits(members: list[int]) -> bool:
        return any(isinstance(each, str) for each in form.measurements[members[0]].wires)

    of_wires = [members for members in readouts if not reads_bits(members)]
    if len(of_wires) < 2 or form.num_wires > _WIDEST_SHARED_MATRIX:
        return [read_out(form, observables, members, circuit, initial) for members in readouts]
    every_wire = tuple(range(form.num_wires))
    simulation = check_source(circuit, initial, form.dtype)
    final = DensityMatrix(reduced_state(simulation, every_wire, "density_matrix"))
    return [
        read_out(form, observables, members, circuit, initial)
        if reads_bits(members)
        else read_out(form, observables, members, final)
        for members in readouts
    ]


def needs_circuit(form: TapeForm, members: list[int]) -> bool:
    """Given only a state, `variance` would take a small change of its norm for rounding."""
    verb, _, is_listed = form.measurements[members[0]]
    return verb is variance and is_listed and not form.keeps_norm


def _read_sample(form: TapeForm, observables: list[Any], arrays: list[Any]) -> list[Array]:
    circuit, initial = build_circuit(form, arrays)
    if form.is_mixed:
        return _read_mixed(form, observables, circuit, initial)
    readouts = readout_members(form)
    if len(readouts) == 1:
        return [read_out(form, observables, readouts[0], circuit, initial)]
    final = state(circuit, initial, dtype=form.dtype)
    return [
        read_out(form, observables, members, circuit, initial)
        if needs_circuit(form, members)
        else read_out(form, observables, members, final)
        for members in readouts
    ]


def by_measurement(form: TapeForm, readouts: Sequence[Any]) -> tuple[Any, ...]:
    """The result of each measurement. A readout of a list has that on its first axis."""
    results = {}
    for members, readout in zip(readout_members(form), readouts):
        if not form.measurements[members[0]].is_listed:
            results[members[0]] = readout
        else:
            entries = readout if isinstance(readout, np.ndarray) else jnp.unstack(readout)
            results.update(zip(members, entries))
    return tuple(results[number] for number in range(len(results)))


def run(
    form: TapeForm,
    arrays: list[Any],
    observables: list[Any],
    validity: Array | None = None,
    read_sample: ReadSample = _read_sample,
) -> tuple[Array, ...]:
    """The result of each measurement, with a leading axis if any parameter is broadcast."""

    def measure(arrays: list[Any]) -> tuple[Array, ...]:
        return by_measurement(form, read_sample(form, observables, arrays))

    if form.broadcast_arrays:
        results = jax.vmap(measure, in_axes=(list(form.batch_axes),))(arrays)
    else:
        results = measure(arrays)
    if validity is None:
        return results
    return tuple(validity * result for result in results)


run_compiled = bounded_jit(0, size=TapeForm.size)(run)
