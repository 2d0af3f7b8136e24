"""`expval` from shots, and its derivative by parameter shift."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NoReturn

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
from qjax._backends.choice import Simulation, simulate
from qjax._backends.protocol import Job
from qjax._caching import bounded_jit
from qjax._circuit.mixed import DensityMatrix
from qjax._circuit.values import check_key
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
from qjax._shots.shift_rules import ShiftRule, Spectrum, separate_angles, shift_table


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
    circuit, angle_rules = separate_angles(simulation.circuit)
    readout = (ReducedDensity if simulation.is_mixed else _MeasuredFirst)(measurement.wires)
    job, operands = simulation._replace(circuit=circuit).job(readout, bases)
    rule_of = dict(zip(map(id, jax.tree.leaves(circuit)), angle_rules))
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


@bounded_jit(0, size=lambda estimator: estimator.job.size())
def _shift_derivatives(estimator: _Estimator, key: Array, arrays: list[Array]) -> Array:
    """Takes the first of `estimator.derivatives` by parameter shift, and the rest by recursion."""
    angles, real = estimator.derivatives[0], np.finfo(estimator.job.dtype).dtype
    inner = dataclasses.replace(estimator, derivatives=estimator.derivatives[1:])
    moved = [arrays[index].astype(real) for index in angles]
    rules = [estimator.rules[index] for index in angles]
    spectra = [rule for rule in rules if isinstance(rule, Spectrum)]
    entries, shifts, weights = shift_table([each.mean_rule() for each in spectra], moved)
    flat, unravel = ravel_pytree(moved)

    def term(row: tuple[Any, ...]) -> Array:
        key, entry, shift, weight = row
        shifted = unravel(flat.at[entry].add(shift))
        return weight * inner.run(key, replaced(arrays, angles, shifted))

    keys = jax.random.split(key, len(entries))
    terms = lax.map(term, (keys, entries, shifts.astype(real), weights.astype(real)))
    return jax.ops.segment_sum(terms, entries, len(flat))
