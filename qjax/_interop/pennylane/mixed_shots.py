"""The shots of a tape that has noise or measures in mid-circuit."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportCallIssue=false

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from pennylane.devices.qubit_mixed import measure_final_state
from pennylane.measurements import (
    CountsMP,
    DensityMatrixMP,
    ExpectationMP,
    ProbabilityMP,
    SampleMP,
    VarianceMP,
)
from pennylane.ops import MeasurementValue, MidMeasure, Sum
from pennylane.tape import QuantumScript
from pennylane.transforms.dynamic_one_shot import fill_in_value
from pennylane.wires import Wires

from qjax._api.run import probs
from qjax._api.sampling import sample
from qjax._interop.pennylane import readout, tapes
from qjax._interop.pennylane.decomposition import decomposed
from qjax._interop.pennylane.execution import build_circuit
from qjax._interop.pennylane.outcomes import (
    bit_key,
    bit_names,
    in_time_order,
    mids_read,
    postselects,
    values_read,
)
from qjax._interop.pennylane.packing import pack
from qjax._interop.pennylane.recording import unrecorded
from qjax._interop.pennylane.values import UnsupportedError

# The density matrix of so many wires is small, and serves every basis from one simulation.
_WIDEST_SAMPLED_MATRIX = 8

# NumPy warns if it first learns a type's limits inside a callback, where JAX flushes subnormals.
np.finfo(np.float32)


class Options(NamedTuple):
    rng: np.random.Generator
    dtype: np.dtype
    postselect_mode: str | None


def samples_a_value(measurement: Any) -> bool:
    return type(measurement) is SampleMP and isinstance(measurement.mv, MeasurementValue)


@qml.transform
def sample_outcomes(tape: QuantumScript) -> Any:
    """Samples the outcomes behind each measurement value, and leaves its arithmetic to JAX.

    Under `jit` a result must have the shape and the type that PennyLane expects, and for a
    measurement value it expects a column of integers.
    """
    with unrecorded():
        measurements = [
            SampleMP([MeasurementValue([mid]) for mid in mids_read(m)]) if samples_a_value(m) else m
            for m in tape.measurements
        ]

    def finish(measurement: Any, result: Any) -> Any:
        if not samples_a_value(measurement):
            return result
        values = measurement.mv.processing_fn(*jnp.moveaxis(result, -1, 0))
        return jnp.where(result[..., 0] == fill_in_value, fill_in_value, values)

    def of_one_bin(results: Any) -> Any:
        results = (results,) if len(measurements) == 1 else results
        return tapes.as_result(list(map(finish, tape.measurements, results)))

    def read(results: Any) -> Any:
        is_partitioned = tape.shots.has_partitioned_shots
        return tuple(map(of_one_bin, results[0])) if is_partitioned else of_one_bin(results[0])

    return (QuantumScript(tape.operations, measurements, tape.shots, tape.trainable_params),), read


def draw_shots(tape: QuantumScript, options: Options, simulate: Callable[[Any], Any]) -> Any:
    """The result of a `prepared` tape. `simulate` runs one that `reads_directly`."""
    has_bits = bool(bit_names(tape.operations))
    reads_bits = has_bits and any(m.mv is not None for m in tape.measurements)
    labels = list(Wires.all_wires([m.wires for m in tape.measurements]))
    has_shadow = any(isinstance(m, tapes.SHADOWS) for m in tape.measurements)
    if has_shadow and reads_bits:
        raise UnsupportedError(
            "A classical shadow cannot be returned beside the statistics of mid-circuit "
            "measurements. Return them from separate QNodes."
        )
    is_small = 0 < len(labels) <= _WIDEST_SAMPLED_MATRIX
    if has_shadow or (is_small and not reads_bits and not _discarding(tape, options)):
        return _from_density_matrix(tape, labels, options.rng, simulate)
    with unrecorded():
        batch, combine = qml.transforms.broadcast_expand(tape)
    return combine([_from_outcomes(each, options) for each in batch])


def _from_density_matrix(
    tape: QuantumScript, labels: list[Any], rng: Any, simulate: Callable[[Any], Any]
) -> Any:
    with unrecorded():
        request = DensityMatrixMP(Wires(labels))
        on_matrix = QuantumScript([], readout.on_axes(tape.measurements, labels), tape.shots)
    rho = np.asarray(simulate(QuantumScript(tape.operations, [request])), np.complex128)
    traces = rho.trace(axis1=-2, axis2=-1).real[..., None, None]
    if np.isnan(traces).any() and any(map(postselects, tape.operations)):
        raise UnsupportedError(
            "The postselected outcomes have a chance of 0, so no shots can be filled. Select "
            "outcomes that can occur."
        )
    readout.check_norms(np.sqrt(np.abs(traces)))
    tensor = (rho / traces).reshape(*rho.shape[:-2], *[2] * (2 * len(labels)))
    with unrecorded():
        return measure_final_state(on_matrix, tensor, rho.ndim > 2, rng=rng)


def _discarding(tape: QuantumScript, options: Options) -> list[Any]:
    """The mid-circuit measurements that discard a shot with the wrong outcome, as hardware does."""
    if options.postselect_mode == "fill-shots":
        return []
    return list(filter(postselects, tape.operations))


class _Basis:
    """Measurements that can share shots, because they turn each wire in the same way."""

    def __init__(self) -> None:
        self.turns: dict[Hashable, Any] = {}  # of each wire
        self.gates: list[Any] = []
        self.samples = np.zeros((0, 0), int)  # with a column for each wire of `turns`

    def take(self, measurement: Any) -> bool:
        """Adds a measurement, if it fits."""
        gates, wires = measurement.diagonalizing_gates(), measurement.wires
        if all(len(gate.wires) == 1 for gate in gates):
            turns = {wire: [gate for gate in gates if wire in gate.wires] for wire in wires}
        else:
            turns = dict.fromkeys(wires, object())  # No other measurement has this one.
        if any(self.turns.get(wire, turn) != turn for wire, turn in turns.items()):
            return False
        self.gates += [gate for gate in gates if gate.wires[0] not in self.turns]
        self.turns |= turns
        return True


class _Term(NamedTuple):
    weight: Any
    measurement: Any
    basis: _Basis


def _terms(measurement: Any, bases: list[_Basis]) -> list[_Term]:
    """The mean of a sum is measured term by term. Each takes the first of `bases` that it fits."""
    parts = [(1, measurement)]
    if type(measurement) is ExpectationMP and isinstance(measurement.obs, Sum):
        weights, observables = measurement.obs.terms()
        parts = [(weight, ExpectationMP(each)) for weight, each in zip(weights, observables)]
    terms = []
    for weight, part in parts:
        basis = next((basis for basis in bases if basis.take(part)), None)
        if basis is None:
            bases.append(basis := _Basis())
            basis.take(part)
        terms.append(_Term(weight, part, basis))
    return terms


def _from_outcomes(tape: QuantumScript, options: Options) -> Any:
    """Draws bits and wires together, so that all results of a shot have the same outcomes."""
    bits, discarding = bit_names(tape.operations), _discarding(tape, options)
    read = [mid for m in tape.measurements for mid in mids_read(m)] if bits else []
    mids, bases = in_time_order([*read, *discarding], bits), [_Basis()]
    places = {label: wire for wire, label in enumerate(tape.wires)}
    with unrecorded():
        for m in tape.measurements:
            readout.check_observable(m, places)
        # A statistic of mid-circuit measurements has no terms.
        terms = [None if bits and m.mv is not None else _terms(m, bases) for m in tape.measurements]
        operations = [
            MidMeasure(op.wires, op.reset, None, op.meas_uid)
            if discarding and postselects(op)
            else op
            for op in tape.operations
        ]
    outcomes = _draw(operations, mids, bases, tape.shots.total_shots, options)
    columns = dict(zip(map(bit_key, mids), outcomes.T))
    is_kept = np.ones(len(outcomes), bool)
    for mid in discarding:
        is_kept &= columns[bit_key(mid)] == mid.postselect

    def result(measurement: Any, own_terms: list[_Term] | None, shots: np.ndarray) -> Any:
        # JAX needs samples of a fixed shape, so PennyLane marks the discarded ones there.
        pads = options.postselect_mode == "pad-invalid-samples" and type(measurement) is SampleMP
        rows = shots if pads else shots[is_kept[shots]]
        if len(rows) == 0 and type(measurement) not in (SampleMP, CountsMP):
            return np.full(measurement.shape(), np.nan)[()]
        if own_terms is None:
            found = _of_bits(measurement, {key: column[rows] for key, column in columns.items()})
        else:
            found = _of_wires(own_terms, rows)
        if pads and discarding:
            found = np.where(is_kept[shots], found.T, fill_in_value).T
        return found

    results = []
    with unrecorded():
        for lower, upper in tape.shots.bins():
            shots = np.arange(lower, upper)
            own = [result(m, each, shots) for m, each in zip(tape.measurements, terms)]
            results.append(tapes.as_result(own))
    return tuple(results) if tape.shots.has_partitioned_shots else results[0]


def _draw(
    operations: list[Any], mids: Sequence[Any], bases: list[_Basis], shots: int, options: Options
) -> np.ndarray:
    """Gives each basis its samples, and returns those of `mids`, which all the bases share."""
    bits, outcomes = bit_names(operations), None
    names = [bits[bit_key(mid)] for mid in mids]
    for basis in bases:
        with unrecorded():
            on_wires = [ProbabilityMP(wires=Wires(list(basis.turns)))] if basis.turns else []
        packed = pack(QuantumScript([*operations, *decomposed(basis.gates)], on_wires))
        circuit, initial = build_circuit(packed.form, packed.arrays)
        outputs = [*names, *(packed.form.measurements[0].wires if on_wires else ())]
        if outcomes is None or not names:
            key = jax.random.key(options.rng.integers(2**31 - 1))
            drawn = sample(key, circuit, shots, outputs, initial=initial, dtype=options.dtype)
            outcomes, basis.samples = np.split(np.asarray(drawn, np.int64), [len(names)], axis=1)
        else:
            chances = probs(circuit, outputs, initial=initial, dtype=options.dtype)
            basis.samples = _draw_given(outcomes, np.asarray(chances, float), options.rng)
    assert outcomes is not None
    return outcomes


def _draw_given(outcomes: np.ndarray, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row of `outcomes`, the further bits of a joint distribution that starts with it."""
    shots, num_bits = outcomes.shape
    table = chances.clip(min=np.finfo(float).tiny).reshape(1 << num_bits, -1)
    rows, drawn = outcomes @ (1 << np.arange(num_bits)[::-1]), np.zeros(shots, np.int64)
    for row in np.unique(rows):
        is_own = rows == row
        drawn[is_own] = rng.choice(table.shape[1], is_own.sum(), p=table[row] / table[row].sum())
    return drawn[:, None] >> np.arange(table.shape[1].bit_length() - 1)[::-1] & 1


def _of_wires(terms: list[_Term], rows: np.ndarray) -> Any:
    def value(term: _Term) -> Any:
        measurement, basis = term.measurement, term.basis
        if not measurement.wires:  # It is a multiple of the identity, so any wire in |0⟩ serves.
            weight = np.real(sum(measurement.obs.pauli_rep.values()))
            on_one_wire = type(measurement)(qml.s_prod(weight, qml.Z(0)))
            return on_one_wire.process_samples(np.zeros((len(rows), 1), int), Wires(0))
        return measurement.process_samples(basis.samples[rows], Wires(list(basis.turns)))

    if type(terms[0].measurement) is not ExpectationMP:
        return value(terms[0])
    return np.real(sum(term.weight * value(term) for term in terms))


def _of_bits(measurement: Any, columns: dict[Hashable, np.ndarray]) -> Any:
    """A statistic of measurement values, from the outcomes of each mid-circuit measurement."""
    if type(measurement) is ProbabilityMP:
        # As without shots, these are the chances of the outcomes themselves.
        samples = np.stack([columns[bit_key(mid)] for mid in mids_read(measurement)], axis=-1)
        return ProbabilityMP().process_samples(samples, Wires(range(samples.shape[1])))
    values = [
        np.asarray(value.processing_fn(*(columns[bit_key(mid)] for mid in value.measurements)))
        for value in values_read(measurement)
    ]
    is_list = not isinstance(measurement.mv, MeasurementValue)
    samples = np.stack(values, axis=-1) if is_list else values[0]
    if type(measurement) is ExpectationMP:
        return samples.mean()
    if type(measurement) is VarianceMP:
        return samples.var()
    if type(measurement) is not CountsMP:
        return samples
    if is_list:
        counts = CountsMP(all_outcomes=measurement.all_outcomes)
        return counts.process_samples(samples, Wires(range(len(values))))
    unseen = measurement.eigvals() if measurement.all_outcomes else ()
    seen, counts = np.unique(samples, return_counts=True)
    return dict.fromkeys(map(float, unseen), np.int64(0)) | dict(zip(map(float, seen), counts))
