"""`expval` from shots, and its derivative by parameter shift."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.flatten_util import ravel_pytree
from jax.interpreters import ad, batching, mlir

from qjax._arrays.indexing import reorder_wires
from qjax._arrays.planes import from_planes
from qjax._autodiff.sweep_call import replaced
from qjax._backends.choice import Simulation, runs_uncompiled, simulate
from qjax._backends.protocol import Job
from qjax._caching import bounded_jit
from qjax._circuit.mixed import DensityMatrix
from qjax._circuit.values import check_key, is_traced
from qjax._circuit.wires import Wires, as_count
from qjax._readout.amplitudes import ReducedDensity
from qjax._readout.final_state import FinalState, Readout
from qjax._readout.observables import (
    Observables,
    list_observables,
    measured_bases,
    pack_observables,
)
from qjax._shots.measurement import Measurement
from qjax._shots.shift_rules import (
    ShiftRule,
    Spectra,
    Spectrum,
    separate_angles,
    shift_table,
    vector_spectra,
)

# Outside `jit`, so many shifted circuits run at once, if their amplitudes or shots are few enough.
_BATCH_OF_SHIFTS, _BATCH_NUMBERS = 32, 1 << 18


def estimate(key: Any, shots: Any, simulation: Simulation, observable: Observables) -> Array:
    if key is None or shots is None:
        missing = "key" if key is None else "shots"
        raise ValueError(
            f"An estimate needs both key and shots, but {missing} is "
            "missing. Pass key=jax.random.key(0) and shots=1000, or neither for the exact value."
        )
    check_key(key)
    observables, is_list = list_observables(observable, simulation.circuit.num_wires)
    bases = measured_bases(observables)
    if not bases:
        bases = {0: "Z"}  # A constant acts on no wire, but shots need one to read.
    sums, numbers = pack_observables(observables)
    measurement = Measurement(sums, tuple(sorted(bases)), as_count(shots, "shots", minimum=1))
    if (spectra := vector_spectra(simulation.circuit)) is not None:
        circuit, rule_of = simulation.circuit, {id(cast(Any, simulation.circuit).vector): spectra}
    else:
        circuit, angle_rules = separate_angles(simulation.circuit)
        rule_of = dict(zip(map(id, jax.tree.leaves(circuit)), angle_rules))
    readout = (ReducedDensity if simulation.is_mixed else _MeasuredFirst)(measurement.wires)
    job, operands = simulation._replace(circuit=circuit).job(readout, bases)
    rules: list[ShiftRule | None] = [rule_of.get(id(array), "a matrix") for array in operands]
    if simulation.initial is not None:
        rules.append("a state")
    for leaf in jax.tree.leaves(numbers):
        rules.append("a Hermitian matrix" if np.ndim(leaf) == 2 else None)

    arrays, structure = jax.tree.flatten((operands, simulation.initial, numbers))
    values = _estimates(_Estimator(job, measurement, structure, tuple(rules)), key, arrays)
    return values if is_list else values[..., 0]


@dataclass(frozen=True)
class _Estimator:
    """Everything about an estimate but its key and its arrays."""

    job: Job
    measurement: Measurement
    structure: Any  # of the job's operands, the initial state, and the measurement's numbers
    rules: tuple[ShiftRule | None, ...]  # for each array; None where the estimate is linear in it
    # For each leading axis of the result, the arrays by whose entries it is a derivative.
    derivatives: tuple[tuple[int, ...], ...] = ()

    def run(self, key: Array, arrays: list[Any]) -> Array:
        value_key, derivative_key = jax.random.split(key)
        if len(self.derivatives) == 1 and _runs_uncompiled(self, key, arrays):
            return _shifts_in_batches(self, derivative_key, arrays)
        if self.derivatives:
            return _shift_derivatives(self, derivative_key, arrays)
        operands, initial, numbers = self.structure.unflatten(arrays)
        state = _sampled_p.bind(simulate(self.job, operands, initial, ()))
        if self.job.program.is_mixed:
            state = DensityMatrix.tree_unflatten(None, [state])
        return self.measurement(value_key, state, numbers)


@dataclass(frozen=True)
class _MeasuredFirst(Readout):
    """Reads out the amplitudes of the light cone, with `wires` moved to the front."""

    wires: Wires

    def __call__(self, state: FinalState, numbers: Any) -> Array:
        others = [wire for wire in state.wires if wire not in self.wires]
        return reorder_wires(from_planes(state.planes), state.wires, [*self.wires, *others])


def _refuse(what: str) -> NoReturn:
    raise ValueError(
        f"An estimate from shots is differentiated by parameter shift, which does not apply to "
        f"{what}. Leave out key and shots for the exact derivative, or hold that part fixed with "
        "jax.lax.stop_gradient."
    )


# The identity, which refuses autodiff: through the draws that would give zero. It is a primitive
# because JAX drops the rule of a custom_jvp from a scan that it has differentiated once.
_sampled_p = Primitive("qjax_sampled")
_sampled_p.def_impl(lambda state: state)
_sampled_p.def_abstract_eval(lambda state: state)
mlir.register_lowering(_sampled_p, lambda _, state: [state])
batching.fancy_primitive_batchers[_sampled_p] = lambda _, states, dims: (
    _sampled_p.bind(*states),
    dims[0],
)
ad.primitive_jvps[_sampled_p] = lambda *_: _refuse(
    "a second derivative through a scan, or after one by a coefficient"
)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _estimates(estimator: _Estimator, key: Array, arrays: list[Any]) -> Array:
    return estimator.run(key, arrays)


def _estimates_jvp(estimator: _Estimator, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (key, arrays), (_, changes) = primals, tangents
    moved = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]
    for index in moved:
        rule = estimator.rules[index]
        if isinstance(rule, str):
            _refuse(rule)
    value = _estimates(estimator, key, arrays)
    total = jnp.zeros_like(value)

    # The estimate is linear in coefficients and diagonals, so those need no new shots.
    linear = [index for index in moved if estimator.rules[index] is None]
    if linear:

        def with_numbers(*numbers: Array) -> Array:
            return estimator.run(key, replaced(arrays, linear, numbers))

        numbers = [arrays[index] for index in linear]
        directions = [changes[index] for index in linear]
        _, change = jax.jvp(with_numbers, numbers, directions)
        total += change
    angles = tuple(i for i in moved if estimator.rules[i] is not None and jnp.size(arrays[i]) > 0)
    if angles:
        direction = jnp.concatenate([jnp.ravel(changes[index]) for index in angles])
        further = dataclasses.replace(estimator, derivatives=(angles, *estimator.derivatives))
        jacobian = _estimates(further, key, arrays)
        total += jnp.tensordot(direction.astype(value.dtype), jacobian, 1, precision="highest")
    return value, total


_estimates.defjvp(_estimates_jvp, symbolic_zeros=True)


def _shifts(estimator: _Estimator, arrays: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `shift_table` of the first of `estimator.derivatives`."""
    spectra: list[Spectrum] = []
    sizes: list[int] = []
    for index in estimator.derivatives[0]:
        rule = estimator.rules[index]
        if isinstance(rule, Spectra):
            spectra += rule.of_entries
            sizes += [1] * len(rule.of_entries)
        elif isinstance(rule, Spectrum):
            spectra.append(rule)
            sizes.append(np.size(arrays[index]))
    mean_rules = {spectrum: spectrum.mean_rule() for spectrum in set(spectra)}
    entries, shifts, weights = shift_table([mean_rules[each] for each in spectra], sizes)
    return (
        entries,
        shifts.astype(estimator.job.real_dtype),
        weights.astype(estimator.job.real_dtype),
    )


@bounded_jit(0, size=lambda estimator: estimator.job.size())
def _shift_derivatives(estimator: _Estimator, key: Array, arrays: list[Array]) -> Array:
    """Takes the first of `estimator.derivatives` by parameter shift, and the rest by recursion."""
    angles = estimator.derivatives[0]
    inner = dataclasses.replace(estimator, derivatives=estimator.derivatives[1:])
    flat, unravel = ravel_pytree(
        [arrays[index].astype(estimator.job.real_dtype) for index in angles]
    )
    entries, shifts, weights = _shifts(estimator, arrays)

    def term(row: tuple[Any, ...]) -> Array:
        key, entry, shift, weight = row
        shifted = unravel(flat.at[entry].add(shift))
        return weight * inner.run(key, replaced(arrays, angles, shifted))

    keys = jax.random.split(key, len(entries))
    terms = lax.map(term, (keys, entries, shifts, weights))
    return jax.ops.segment_sum(terms, entries, len(flat))


def _runs_uncompiled(estimator: _Estimator, key: Array, arrays: list[Any]) -> bool:
    """Whether the general back end would now take the circuit."""
    if any(map(is_traced, [key, *arrays])) or not len(_shifts(estimator, arrays)[0]):
        return False
    operands, initial, _ = estimator.structure.unflatten(arrays)
    return runs_uncompiled(estimator.job, operands, initial, ())


def _shifts_in_batches(estimator: _Estimator, key: Array, arrays: list[Any]) -> Array:
    """A first derivative as `_shift_derivatives` gives it, from batches that NumPy packs."""
    (angles,), inner = estimator.derivatives, dataclasses.replace(estimator, derivatives=())
    moved = [np.asarray(arrays[index], estimator.job.real_dtype) for index in angles]
    flat, ends = np.concatenate(moved, axis=None), np.cumsum([each.size for each in moved])
    entries, shifts, weights = _shifts(estimator, arrays)
    keys = jax.random.split(key, len(entries))
    run = jax.vmap(lambda key, *shifted: inner.run(key, replaced(arrays, angles, shifted)))

    # Every batch has one size, so that the measurement is compiled once.
    numbers_a_run = max(1 << estimator.job.program.num_wires, estimator.measurement.shots)
    size, terms = max(1, min(_BATCH_OF_SHIFTS, _BATCH_NUMBERS // numbers_a_run)), []
    for start in range(0, len(entries), size):
        rows = np.minimum(np.arange(start, start + size, dtype=np.int32), len(entries) - 1)
        batch = np.tile(flat, (size, 1))
        batch[np.arange(size), entries[rows]] += shifts[rows]
        parts = zip(np.split(batch, ends, axis=1), moved)
        shifted = jax.device_put([part.reshape(size, *each.shape) for part, each in parts])
        terms.append(np.asarray(run(keys[rows], *shifted)))
    found = np.concatenate(terms)[: len(entries)]
    totals = np.zeros((len(flat), *found.shape[1:]), found.dtype)
    np.add.at(totals, entries, (weights * found.T).T)
    return jax.device_put(totals)
