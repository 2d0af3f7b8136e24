"""Exact measurements of a mixed result, from reduced density matrices and the chances of bits."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportCallIssue=false

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pennylane as qml
from pennylane.devices.qubit_mixed import apply_operation
from pennylane.measurements import (
    DensityMatrixMP,
    ExpectationMP,
    MutualInfoMP,
    ProbabilityMP,
    PurityMP,
    VnEntropyMP,
)
from pennylane.ops import MeasurementValue
from pennylane.tape import QuantumScript

from qjax._analysis.states import entropy
from qjax._circuit.mixed import DensityMatrix
from qjax._interop.pennylane import readout, tapes
from qjax._interop.pennylane.outcomes import bit_key, bit_names, in_time_order, mids_read
from qjax._interop.pennylane.recording import unrecorded

# Each readout is a simulation, so the statistics of up to this many bits share one.
_MOST_SHARED_BITS = 10


def through_direct(
    tape: QuantumScript, is_direct: Callable[[Any], bool] = tapes.is_direct
) -> tuple[QuantumScript, readout.Postprocessing]:
    """An exact tape that `reads_directly`, and how to get the results of `tape` from it."""
    if not tapes.is_mixed(tape):
        return readout.through_state(tape, is_direct)
    bits = bit_names(tape.operations)
    direct: list[Any] = []
    readers: list[tuple[int, readout.Postprocessing]] = []
    numbers: dict[Any, int] = {}

    def request(key: Any, measurement: Any) -> int:
        if key not in numbers:
            numbers[key] = len(direct)
            direct.append(measurement)
        return numbers[key]

    with unrecorded():
        for m in tape.measurements:
            if is_direct(m) or type(m) is DensityMatrixMP:
                readers.append((request(id(m), m), lambda result: result))
            elif bits and m.mv is not None:
                every = [mid for other in tape.measurements for mid in mids_read(other)]
                mids = in_time_order(every, bits)
                if len(mids) > _MOST_SHARED_BITS:
                    mids = in_time_order(mids_read(m), bits)
                chances = ProbabilityMP([MeasurementValue([mid]) for mid in mids])
                number = request(("bits", *map(bit_key, mids)), chances)
                readers.append((number, functools.partial(_statistic, m, mids)))
            else:
                labels = list(m.wires or tapes.simulated_labels(tape)[:1])
                (mapped,) = readout.on_axes([m], labels)
                number = request(("wires", *labels), DensityMatrixMP(qml.wires.Wires(labels)))
                readers.append((number, functools.partial(_of_density_matrix, mapped)))

    def read(results: Any) -> Any:
        results = (results,) if len(direct) == 1 else results
        with unrecorded():
            return tapes.as_result([finish(results[number]) for number, finish in readers])

    return QuantumScript(tape.operations, direct, tape.shots), read


def _statistic(measurement: Any, mids: Sequence[Any], chances: Any) -> Any:
    """The mean or the variance of a measurement value, from the joint chances of `mids`."""
    shift_of = {bit_key(mid): shift for shift, mid in enumerate(reversed(mids))}
    outcomes, branches = np.arange(1 << len(mids)), 0
    for mid in mids_read(measurement):
        branches = 2 * branches + (outcomes >> shift_of[bit_key(mid)] & 1)
    return _moment_of(measurement, measurement.eigvals()[branches], chances)


def _moment_of(measurement: Any, values: Any, chances: Any) -> Any:
    if isinstance(values, np.ndarray):
        values = qml.math.convert_like(values.astype(qml.math.get_dtype_name(chances)), chances)
    values = values[(None,) * (qml.math.ndim(chances) - 1)]
    mean = qml.math.sum(chances * values, axis=-1)
    if type(measurement) is ExpectationMP:
        return mean
    return qml.math.sum((mean[..., None] - values) ** 2 * chances, axis=-1)


def _of_density_matrix(measurement: Any, rho: Any) -> Any:
    """`rho` is of the measurement's wires, which count from 0, in any framework."""
    *batch, size, _ = qml.math.shape(rho)
    num_wires = size.bit_length() - 1
    tensor = qml.math.reshape(rho, (*batch, *[2] * (2 * num_wires)))

    def diagonal(tensor: Any) -> Any:
        return qml.math.real(qml.math.reshape(tensor, (*batch, size * size))[..., :: size + 1])

    if readout.is_moment(measurement):
        # PennyLane would diagonalise the observable, which loses the gradient by its parameters.
        image = readout.applied(measurement.obs, tensor, bool(batch))
        mean = qml.math.sum(diagonal(image), axis=-1)
        if type(measurement) is ExpectationMP:
            return mean
        second_image = readout.applied(measurement.obs, image, bool(batch))
        return qml.math.sum(diagonal(second_image), axis=-1) - mean**2
    if type(measurement) is ProbabilityMP:
        for gate in measurement.diagonalizing_gates():
            tensor = apply_operation(gate, tensor, is_state_batched=bool(batch))
        return diagonal(tensor)
    if readout.is_eigenvalue_moment(measurement):
        return _moment_of(measurement, measurement.eigvals(), diagonal(tensor))
    if type(measurement) is PurityMP:
        return qml.math.real(qml.math.sum(rho * qml.math.conj(rho), axis=(-2, -1)))
    if type(measurement) in (VnEntropyMP, MutualInfoMP):
        return readout.information(measurement, functools.partial(_entropy, rho))
    return measurement.process_density_matrix(rho, qml.wires.Wires(range(num_wires)))


def _entropy(rho: Any, wires: list[int]) -> Any:
    if isinstance(rho, jax.Array):
        return entropy(DensityMatrix(rho), wires)
    return readout.entropy_of(qml.math.reduce_dm(rho, wires, c_dtype="complex128"))
