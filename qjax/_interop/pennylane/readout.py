"""The measurements that are read from the final state once qjax has computed it."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportCallIssue=false

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pennylane as qml
from pennylane.devices.qubit import apply_operation, measure, measure_final_state
from pennylane.measurements import (
    DensityMatrixMP,
    ExpectationMP,
    MutualInfoMP,
    ProbabilityMP,
    PurityMP,
    StateMP,
    VarianceMP,
    VnEntropyMP,
)
from pennylane.ops import Prod, SProd, Sum
from pennylane.tape import QuantumScript

from qjax._analysis.states import density_matrix, entropy, purity
from qjax._api.run import probs
from qjax._circuit.values import is_traced
from qjax._interop.pennylane import tapes
from qjax._interop.pennylane.matrices import matrix_of
from qjax._interop.pennylane.moments import moments_from_image
from qjax._interop.pennylane.observables import read_observable
from qjax._interop.pennylane.operations import Places, keeps_norm, read_instructions
from qjax._interop.pennylane.recording import unrecorded
from qjax._interop.pennylane.values import Checks, UnsupportedError

# Rounding stays far below this. A state that misses norm 1 by more was not made by gates.
_NORM_TOLERANCE = 0.02

# These sum over the wires that they leave out.
_OF_SOME_WIRES = (ProbabilityMP, DensityMatrixMP, PurityMP, VnEntropyMP, MutualInfoMP)

Postprocessing = Callable[[Any], Any]


def through_state(
    tape: QuantumScript, is_direct: Callable[[Any], bool] = tapes.is_direct
) -> tuple[QuantumScript, Postprocessing]:
    """An exact tape of the direct measurements and the state, and how to get the others from it."""
    flags = [is_direct(m) for m in tape.measurements]
    direct = [m for m, flag in zip(tape.measurements, flags) if flag]
    others = [m for m, flag in zip(tape.measurements, flags) if not flag]
    others, state = _on_state(others, tape)
    has_variance = any(type(m) is VarianceMP for m in others)
    is_unitary = not has_variance or _is_unitary(tape)  # Only a variance needs to know.

    def read(results: Any) -> Any:
        *direct_results, amplitudes = results if direct else (results,)
        tensor, is_batched = _as_tensor(amplitudes, len(state.wires))
        with unrecorded():
            other_results = [_measure(m, tensor, is_batched, is_unitary) for m in others]
        from_direct, from_state = iter(direct_results), iter(other_results)
        return tapes.as_result([next(from_direct if flag else from_state) for flag in flags])

    return QuantumScript(tape.operations, [*direct, state], tape.shots), read


def through_samples(
    tape: QuantumScript, rng: np.random.Generator
) -> tuple[QuantumScript, Postprocessing]:
    """An exact tape of the state, and how PennyLane draws the tape's shots from that."""
    measurements, state = _on_state(tape.measurements, tape)
    readout = QuantumScript([], measurements, tape.shots)

    def read(amplitudes: Any) -> Any:
        if not is_traced(amplitudes):
            amplitudes = _normalised(amplitudes)
        tensor, is_batched = _as_tensor(amplitudes, len(state.wires))
        with unrecorded():
            return measure_final_state(readout, tensor, is_batched, rng=rng)

    return QuantumScript(tape.operations, [state]), read


def _on_state(measurements: list[Any], tape: QuantumScript) -> tuple[list[Any], StateMP]:
    """The measurements with wires that count the state's axes, and the request for that state."""
    labels = tapes.simulated_labels(tape)
    with unrecorded():
        return on_axes(measurements, labels), StateMP(wires=qml.wires.Wires(labels))


def on_axes(measurements: list[Any], labels: list[Any]) -> list[Any]:
    """The measurements, checked, with each wire numbered by its place in `labels`."""
    places = {label: wire for wire, label in enumerate(labels)}
    for m in measurements:
        check_observable(m, places)
    return [m.map_wires(places) for m in measurements]


def check_observable(measurement: Any, places: Places) -> None:
    """PennyLane would measure the real part of an observable that is not Hermitian."""
    observable = measurement.obs
    if is_moment(measurement) and observable.has_matrix and not tapes.is_applied(observable):
        read_observable(observable, places, Checks())


def _is_unitary(tape: QuantumScript) -> bool:
    places = {label: wire for wire, label in enumerate(tape.wires)}
    instructions = read_instructions(tape.operations, places, {}, Checks())
    return all(keeps_norm(instruction.kind) for instruction in instructions)


def _as_tensor(amplitudes: Any, num_wires: int) -> tuple[Any, bool]:
    batch = qml.math.shape(amplitudes)[:-1]
    return qml.math.reshape(amplitudes, (*batch, *[2] * num_wires)), bool(batch)


def _normalised(amplitudes: Any) -> np.ndarray:
    """PennyLane samples only probabilities that sum to 1 more closely than complex64 keeps them."""
    amplitudes = np.asarray(amplitudes, np.complex128)
    norms = np.linalg.norm(amplitudes, axis=-1, keepdims=True)
    check_norms(norms)
    return amplitudes / norms


def check_norms(norms: np.ndarray) -> None:
    errors = np.abs(norms - 1)
    if not (errors <= _NORM_TOLERANCE).all():
        raise UnsupportedError(
            f"Shots need a final state of norm 1, but its norm is {norms.flat[errors.argmax()]:g}. "
            "Normalise the states that the circuit prepares, and apply only unitary operators."
        )


def is_moment(measurement: Any) -> bool:
    return type(measurement) in (ExpectationMP, VarianceMP) and measurement.obs is not None


def is_eigenvalue_moment(measurement: Any) -> bool:
    """Whether it has a value for each outcome of its wires, as a deferred measurement has."""
    return type(measurement) in (ExpectationMP, VarianceMP) and measurement.obs is None


def _measure(measurement: Any, state: Any, is_batched: bool, is_unitary: bool) -> Any:
    if is_moment(measurement):
        return _moment(measurement, state, is_batched, is_unitary)
    if type(measurement) not in _OF_SOME_WIRES:
        return measure(measurement, state, is_state_batched=is_batched)
    if isinstance(state, jax.Array):
        read = functools.partial(_reduced_by_qjax, measurement)
        return jax.vmap(read)(state) if is_batched else read(state)
    if qml.math.get_dtype_name(state) == "complex128":
        return _reduced_by_framework(measurement, state, is_batched)
    # Other frameworks lose digits in a long sum of single precision.
    result = _reduced_by_framework(measurement, qml.math.cast(state, "complex128"), is_batched)
    dtype = "complex64" if type(measurement) is DensityMatrixMP else "float32"
    return qml.math.cast(qml.math.expand_dims(result, 0), dtype)[0]  # Autograd casts no scalar.


def _reduced_by_qjax(measurement: Any, state: jax.Array) -> jax.Array:
    """PennyLane's sums lose digits in JAX, and its transposes are slow to compile."""
    wires = measurement.wires.tolist()
    if type(measurement) is ProbabilityMP:
        for gate in measurement.diagonalizing_gates():
            state = apply_operation(gate, state)
        return probs(state.ravel(), wires)
    if type(measurement) is DensityMatrixMP:
        return density_matrix(state.ravel(), wires)
    if type(measurement) is PurityMP:
        return purity(state.ravel(), wires)
    return information(measurement, functools.partial(entropy, state.ravel()))


def _reduced_by_framework(measurement: Any, state: Any, is_batched: bool) -> Any:
    """PennyLane would first build the density matrix of all the wires."""
    batch_ndim = 1 if is_batched else 0
    all_wires = range(qml.math.ndim(state) - batch_ndim)

    def reduced(wires: Sequence[int]) -> Any:
        others = [wire for wire in all_wires if wire not in wires]
        axes = [*range(batch_ndim), *(batch_ndim + wire for wire in (*wires, *others))]
        shape = (*qml.math.shape(state)[:batch_ndim], 1 << len(wires), 1 << len(others))
        rows = qml.math.reshape(qml.math.transpose(state, axes), shape)
        return rows @ qml.math.conj(qml.math.swapaxes(rows, -1, -2))

    def smaller_side(wires: Sequence[int]) -> Any:
        """The two sides of a pure state have the same eigenvalues, apart from zeros."""
        others = [wire for wire in all_wires if wire not in wires]
        return reduced(min(wires, others, key=len))

    wires = measurement.wires.tolist()
    if type(measurement) is ProbabilityMP:
        return measure(measurement, state, is_state_batched=is_batched)
    if type(measurement) is DensityMatrixMP:
        return reduced(wires)
    if type(measurement) is PurityMP:
        matrix = smaller_side(wires)
        return qml.math.real(qml.math.sum(matrix * qml.math.conj(matrix), axis=(-2, -1)))
    return information(measurement, lambda wires: entropy_of(smaller_side(wires)))


def entropy_of(rho: Any) -> Any:
    """In nats, under any framework."""
    weights = qml.math.eigvalsh(rho)
    return qml.math.entr(qml.math.where(weights > 0, weights, 1.0))


def information(measurement: Any, nats: Callable[[list[int]], Any]) -> Any:
    """An entropy or a mutual information, from a function that gives the entropy of wires."""
    result = nats(measurement.wires.tolist())
    if type(measurement) is MutualInfoMP:
        sides: Any = measurement.raw_wires
        first, second = (side.tolist() for side in sides)
        result = nats(first) + nats(second) - result
    base = measurement.log_base if measurement.log_base else math.e
    return result / math.log(base)


def _moment(measurement: Any, state: Any, is_batched: bool, is_unitary: bool) -> Any:
    batch_ndim = 1 if is_batched else 0
    wire_axes = tuple(range(batch_ndim, qml.math.ndim(state)))
    # PennyLane would diagonalise the observable, which loses the gradient by its parameters.
    image = applied(measurement.obs, state, is_batched)
    mean, variance = moments_from_image(state, image, wire_axes, is_unitary)
    return mean if type(measurement) is ExpectationMP else variance


def applied(observable: Any, state: Any, is_batched: bool) -> Any:
    """The observable times the state, in the framework of their arrays."""
    if isinstance(observable, Sum):
        return sum(applied(operand, state, is_batched) for operand in observable.operands)
    if isinstance(observable, SProd):
        product = applied(observable.base, state, is_batched)
        return qml.math.multiply(observable.scalar, product)
    if isinstance(observable, Prod):
        for operand in reversed(observable.operands):
            state = applied(operand, state, is_batched)
        return state
    if observable.data:
        observable = qml.QubitUnitary(matrix_of(observable), observable.wires)
    return apply_operation(observable, state, is_state_batched=is_batched)
