"""Running a tape on the general back end, until its runs have repaid compiling it.

Each function here gives None where the tape should be compiled instead.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from qjax._api.run import state
from qjax._backends import choice
from qjax._backends.general.backend import run_general
from qjax._backends.general.ledger import LEDGER
from qjax._circuit.circuit import Circuit
from qjax._interop.pennylane import execution
from qjax._interop.pennylane.packing import PackedTape, TapeForm
from qjax._readout.amplitudes import Amplitudes
from qjax._readout.observables import measured_bases

Pullback = Callable[[Sequence[np.ndarray]], dict[int, Any]]
Result = TypeVar("Result")


class _Declined(Exception):
    """The general back end cannot take the circuit, or has run it often enough."""


@dataclass(frozen=True)
class _StateOfTape(Amplitudes):
    """The final state. Each batch size and each set of observables is a job with its own account."""

    structure: int


def _measured_bases(form: TapeForm, observables: list[Any]) -> dict[int, str] | None:
    """What the light cone starts from, or None if the whole state is read."""
    if all(measurement.is_listed for measurement in form.measurements):
        return measured_bases(observables)
    if any(measurement.verb is state for measurement in form.measurements):
        return None
    return {wire: "?" for measurement in form.measurements for wire in measurement.wires}


def _read_sample(
    structure: int, form: TapeForm, observables: list[Any], arrays: list[Any]
) -> list[Array]:
    readouts = execution.readout_members(form)
    if any(execution.needs_circuit(form, members) for members in readouts):
        raise _Declined
    circuit, initial = execution.build_circuit(form, arrays)
    simulation = choice.Simulation(circuit, initial, form.dtype)
    job, operands = simulation.job(_StateOfTape(structure), _measured_bases(form, observables))
    if not choice.takes_call(job, operands, initial, ()):
        raise _Declined
    final = run_general(job, operands, initial, (), choice.simulate, choice.simulate_compiled)
    return [execution.read_out(form, observables, members, final) for members in readouts]


def _attempt(
    packed: PackedTape, function: Callable[[execution.ReadSample], Result]
) -> Result | None:
    structure = hash(packed.structure())
    if LEDGER.is_repaid(structure):
        return None
    try:
        return function(functools.partial(_read_sample, structure))
    except _Declined:
        # From now on the tape goes to its compiled program without building its circuit first.
        LEDGER.charge(structure, math.inf, is_backward=False)
        return None


def run_in_jax(packed: PackedTape) -> tuple[Array, ...] | None:
    """The results as JAX's arrays, under any transformation."""
    form, arrays, observables, validity, _ = packed
    # Under `jit` not even an empty circuit is taken, and the tape's is then traced only once.
    empty, _ = choice.Simulation(Circuit(form.num_wires), None, form.dtype).job(_StateOfTape(0))
    if not choice.takes_call(empty, [], None, ()):
        return None
    return _attempt(packed, functools.partial(execution.run, form, arrays, observables, validity))


# The rest is for tapes of NumPy parameters. NumPy splits their readouts and moves their batch from
# the last axis, where the back end leaves it, because JAX would compile that for each shape.


def _readouts(
    packed: PackedTape, read_sample: execution.ReadSample, changed: dict[int, Any]
) -> list[Array]:
    arrays = [changed.get(number, array) for number, array in enumerate(packed.arrays)]
    read = functools.partial(read_sample, packed.form, packed.observables)
    return execution.over_batch(packed.form, read, out_axis=-1)(arrays)


def _results(form: TapeForm, readouts: Sequence[Array]) -> tuple[np.ndarray, ...]:
    results = execution.by_measurement(form, [np.asarray(readout) for readout in readouts])
    return tuple(np.moveaxis(each, -1, 0) for each in results) if form.is_broadcast else results


def _as_readouts(form: TapeForm, results: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The inverse of `_results`."""
    if form.is_broadcast:
        results = [np.moveaxis(each, 0, -1) for each in results]
    return [
        np.stack([results[number] for number in members])
        if form.measurements[members[0]].is_listed
        else results[members[0]]
        for members in execution.readout_members(form)
    ]


def run_in_numpy(packed: PackedTape) -> tuple[np.ndarray, ...] | None:
    return _attempt(packed, lambda read: _results(packed.form, _readouts(packed, read, {})))


def linearize(
    packed: PackedTape, wanted: dict[int, np.ndarray]
) -> tuple[tuple[np.ndarray, ...], Pullback] | None:
    """The results, and the function from their cotangents to those of the arrays `wanted`."""

    def with_pullback(read_sample: execution.ReadSample) -> tuple[tuple[np.ndarray, ...], Pullback]:
        function = functools.partial(_readouts, packed, read_sample)
        readouts, pull = jax.vjp(function, jax.device_put(wanted))

        def pullback(cotangents: Sequence[np.ndarray]) -> dict[int, Any]:
            return pull(jax.device_put(_as_readouts(packed.form, cotangents)))[0]

        return _results(packed.form, readouts), pullback

    return _attempt(packed, with_pullback)
