"""Running a tape on the general back end, until its runs have repaid compiling it.

A tape has one account in the ledger for each batch size and each structure of its observables.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from qjax._api.run import expval, probs, state
from qjax._backends import choice
from qjax._backends.general.backend import run_general
from qjax._backends.general.ledger import LEDGER
from qjax._backends.general.rule import GeneralRule
from qjax._backends.protocol import Job
from qjax._circuit.circuit import Circuit
from qjax._circuit.gates import GlobalPhase
from qjax._interop.pennylane import execution
from qjax._interop.pennylane.packing import PackedTape, TapeForm
from qjax._readout.amplitudes import Amplitudes, Marginals
from qjax._readout.moments import Means, Variances
from qjax._readout.observables import list_observables, measured_bases, pack_observables

# From the cotangent of each measurement to those of the wanted arrays, by their numbers.
Pullback = Callable[[Sequence[np.ndarray]], dict[int, Any]]
Linearized = tuple[Sequence[Any], Pullback]
Result = TypeVar("Result")

# The seconds that it takes to build a circuit and its job, which a compiled tape does not need.
_CALL_TIME, _GATE_TIME = 1e-3, 2e-5


class _Declined(Exception):
    """The general back end cannot take the tape, or has run it often enough."""


class _Call(NamedTuple):
    """The arguments of `run_general`."""

    rule: GeneralRule
    job: Job
    operands: list[Any]
    initial: Any
    numbers: Any


def _is_one_job(form: TapeForm) -> bool:
    """Whether the back end reads the results out itself, and does not hand on the final state."""
    first = form.measurements[0]
    has_readout = first.is_listed or first.verb in (probs, state)
    return has_readout and len(execution.readout_members(form)) == 1


def _call(account: int, form: TapeForm, observables: list[Any], arrays: list[Any]) -> _Call:
    circuit, initial = execution.build_circuit(form, arrays)
    first, readout, measured, numbers = form.measurements[0], Amplitudes(), None, ()
    if _is_one_job(form) and first.is_listed:
        listed, _ = list_observables(observables, form.num_wires)
        sums, numbers = pack_observables(listed, form.num_wires)
        readout = (Means if first.verb is expval else Variances)(sums, is_list=True)
        measured = measured_bases(listed)
    elif _is_one_job(form) and first.verb is probs:
        readout, measured = Marginals(first.wires), dict.fromkeys(first.wires, "Z")

    job, operands = choice.Simulation(circuit, initial, form.dtype).job(readout, measured)
    rule = choice.general_rule(job, operands, initial, numbers, choice.simulate_compiled)
    if rule is None:
        raise _Declined
    # The runs count towards compiling the whole tape, for this batch size, and not the job alone.
    LEDGER.charge(account, _CALL_TIME + _GATE_TIME * form.size(), rule.price(is_backward=False))
    return _Call(dataclasses.replace(rule, account=account), job, operands, initial, numbers)


def _attempt(packed: PackedTape, function: Callable[[int], Result]) -> Result | None:
    """`function` of the tape's account, or None if the tape should be compiled."""
    if packed.form.is_mixed or not packed.form.measurements:
        return None
    account = hash(packed.structure())
    if LEDGER.is_repaid(account):
        return None
    try:
        return function(account)
    except _Declined:
        # Later runs then need not build the circuit to find that out.
        LEDGER.charge(account, math.inf, price=0.0)
        return None


def _read_sample(
    account: int, form: TapeForm, observables: list[Any], arrays: list[Any]
) -> list[Array]:
    if _is_one_job(form):
        return [run_general(*_call(account, form, observables, arrays))]
    readouts = execution.readout_members(form)
    if any(execution.needs_circuit(form, members) for members in readouts):
        raise _Declined
    final = run_general(*_call(account, form, observables, arrays))
    return [execution.read_out(form, observables, members, final) for members in readouts]


def _run_traceable(packed: PackedTape, account: int, changed: dict[int, Any]) -> tuple[Array, ...]:
    arrays = [changed.get(number, array) for number, array in enumerate(packed.arrays)]
    read_sample = functools.partial(_read_sample, account)
    return execution.run(packed.form, arrays, packed.observables, packed.validity, read_sample)


def run_in_jax(packed: PackedTape) -> tuple[Array, ...]:
    """The result of each measurement as JAX's array, under any transformation."""
    results = None
    # Under `jit` not even an empty circuit is taken, and the tape's is then traced only once.
    empty, _ = choice.Simulation(Circuit(1), None, packed.form.dtype).job(Marginals(()))
    if choice.general_rule(empty, [], None, (), choice.simulate_compiled):
        results = _attempt(packed, lambda account: _run_traceable(packed, account, {}))
    return _run_compiled(packed) if results is None else results


def run_in_numpy(packed: PackedTape) -> Sequence[Any]:
    """The result of each measurement of a tape of NumPy parameters."""
    linearized = linearize(packed, {})
    return _run_compiled(packed) if linearized is None else linearized[0]


def _run_compiled(packed: PackedTape) -> tuple[Array, ...]:
    return execution.run_compiled(packed.form, packed.arrays, packed.observables, packed.validity)


def linearize(packed: PackedTape, wanted: dict[int, np.ndarray]) -> Linearized | None:
    """The results of a tape of NumPy parameters, and their pullback to the arrays `wanted`.

    It is None if the tape should be compiled instead.
    """

    def attempt(account: int) -> Linearized:
        varying = {*wanted, *packed.form.broadcast_arrays}
        if _is_one_job(packed.form) and _are_angles(packed.form, varying):
            on_host = _HostRun(packed, account, wanted)
            return on_host.results(), on_host.pullback
        function = functools.partial(_run_traceable, packed, account)
        if not wanted:
            return function({}), lambda cotangents: {}
        results, pull = jax.vjp(function, jax.device_put(wanted))
        return results, lambda cotangents: pull(jax.device_put(tuple(cotangents)))[0]

    return _attempt(packed, attempt)


def _are_angles(form: TapeForm, arrays: Collection[int]) -> bool:
    """Whether gates take these arrays as they are, so that each is an operand of the job."""
    return all(
        layer.kind.forms_layers or layer.kind.make is GlobalPhase
        for layer in form.layers
        if any(slot.array in arrays for slot in layer.slots)
    )


class _HostRun:
    """A run by the rule's own sweeps, as JAX's `vjp` and `vmap` take longer than a small circuit.

    Each array of a sweep has a last axis of samples, whose size is 1 if they share it.
    """

    def __init__(self, packed: PackedTape, account: int, wanted: Collection[int]) -> None:
        self._form, self._wanted = packed.form, wanted
        self._broadcast = packed.form.broadcast_arrays
        self._samples = 1 if packed.batch_size is None else packed.batch_size
        if self._samples == 0:
            raise _Declined
        varying = {number: packed.arrays[number][..., None] for number in wanted}
        varying |= {number: packed.arrays[number] for number in self._broadcast}

        # A JAX array becomes an operand of its own, so one stands in for each array that varies.
        stand_ins = {number: jax.device_put(array[..., 0]) for number, array in varying.items()}
        arrays = [stand_ins.get(number, array) for number, array in enumerate(packed.arrays)]
        call = _call(account, packed.form, packed.observables, arrays)
        position_of = {id(operand): position for position, operand in enumerate(call.operands)}
        self._positions = {number: position_of[id(each)] for number, each in stand_ins.items()}

        initial = np.ones(1) if call.initial is None else call.initial
        operands = [*call.operands, *jax.tree.leaves(call.numbers), initial]
        self._rule, self._operands = call.rule, [np.asarray(each)[..., None] for each in operands]
        for number, position in self._positions.items():
            self._operands[position] = varying[number]
        self._outputs = self._sweep_forward()

    def _sweep_forward(self) -> list[np.ndarray]:
        rule, operands, samples = self._rule, self._operands, self._samples
        # The rule was chosen for one sample, so the whole batch may yet be too much for it.
        if not rule.accepts(operands, samples, is_backward=False):
            raise _Declined
        with np.errstate(all="ignore"):  # NumPy warns of an infinite angle, where JAX is silent.
            return rule.forward_on_host(operands, samples)

    def results(self) -> list[np.ndarray]:
        readout = self._outputs[0].astype(self._rule.dtypes()[0], copy=False)
        results = execution.by_measurement(self._form, [readout])
        return [each.T if self._broadcast else each[..., 0] for each in results]

    def pullback(self, cotangents: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        rule, operands, samples = self._rule, self._operands, self._samples
        if not self._wanted:
            return {}
        by_sample = [each.T if self._broadcast else each[..., None] for each in cotangents]
        cotangent = np.stack(by_sample) if self._form.measurements[0].is_listed else by_sample[0]
        positions = [self._positions[number] for number in self._wanted]
        # This charges the account. Whatever it answers, only this sweep can use the forward one.
        rule.accepts(operands, samples, is_backward=True)
        with np.errstate(all="ignore"):
            found = rule.backward_on_host(operands, self._outputs, cotangent, positions, samples)
        real_dtype = np.finfo(self._form.dtype).dtype
        return {
            number: (each if number in self._broadcast else each.sum(axis=-1)).astype(real_dtype)
            for number, each in zip(self._wanted, found)
        }
