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

from qjax._circuit.wires import Wires, as_count
from qjax._measurement import Observables, list_observables, measured_bases
from qjax._shifts import Rule, Spectrum, separate_angles, shift_table
from qjax._shots.bits import check_key
from qjax._shots.settings import Measurement
from qjax._simulate import Simulation


def estimate(key: Any, shots: Any, simulation: Simulation, observable: Observables) -> Array:
    if key is None or shots is None:
        raise ValueError(
            f"An estimate needs both key and shots, but {'key' if key is None else 'shots'} is "
            "missing. Pass key=jax.random.key(0) and shots=1000, or neither for the exact value."
        )
    check_key(key)
    observables, is_list = list_observables(observable, simulation.circuit.num_wires)
    bases = tuple(sorted((measured_bases(observables) or {0: "Z"}).items()))
    measurement, numbers = Measurement.of(
        observables, tuple(wire for wire, _ in bases), as_count(shots, "shots", minimum=1)
    )
    circuit, angle_rules = separate_angles(simulation.circuit)
    leaves, structure = jax.tree.flatten((circuit, simulation.initial, numbers))
    rules: list[Rule | None] = [*angle_rules, *["a state"] * (simulation.initial is not None)]
    rules += ["a Hermitian matrix" if np.ndim(x) == 2 else None for x in leaves[len(rules) :]]

    # Python's numbers stay on the host, where any number of them make one operand.
    constants = tuple(leaf if np.isscalar(leaf) else None for leaf in leaves)
    arrays, rules = ([x for x, c in zip(xs, constants) if c is None] for xs in (leaves, rules))
    bare = simulation._replace(circuit=None, initial=None)
    job = _Job(structure, constants, tuple(rules), measurement, bases, bare)
    values = _estimates(job, key, arrays)
    return values if is_list else values[..., 0]


@dataclass(frozen=True)
class _Job:
    """Everything about an estimate but its key and its arrays."""

    structure: Any
    constants: tuple[Any, ...]  # for each leaf, its value, or None if it is among the arrays
    rules: tuple[Rule | None, ...]  # for each array; None where the estimate is linear in it
    measurement: Measurement
    bases: tuple[tuple[int, str], ...]
    simulation: Simulation  # without its circuit and initial state, which are in the structure
    # For each leading axis of the result, the arrays by whose entries it is a derivative.
    derivatives: tuple[tuple[int, ...], ...] = ()

    def run(self, key: Array, arrays: list[Any]) -> Array:
        value_key, slope_key = jax.random.split(key)
        if self.derivatives:
            return _slopes(self, slope_key, arrays)
        rest = iter(arrays)
        leaves = [next(rest) if constant is None else constant for constant in self.constants]
        circuit, initial, numbers = self.structure.unflatten(leaves)
        simulation = self.simulation._replace(circuit=circuit, initial=initial)
        state = simulation.run(_MeasuredFirst(self.measurement.wires), dict(self.bases))
        return self.measurement(value_key, _sampled_p.bind(state), numbers)


@dataclass(frozen=True)
class _MeasuredFirst:
    """Reads out the amplitudes of the light cone, with `wires` moved to the front."""

    wires: Wires

    def __call__(self, planes: Array, held: Wires, arrays: Any) -> Array:
        tensor = lax.complex(*jnp.split(planes, 2)).reshape((2,) * len(held))
        axes = list(map(held.index, self.wires))
        return jnp.moveaxis(tensor, axes, range(len(axes))).ravel()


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
def _estimates(job: _Job, key: Array, arrays: list[Any]) -> Array:
    return job.run(key, arrays)


def _estimates_jvp(job: _Job, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (key, arrays), (_, changes) = primals, tangents
    moved = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]
    for index in moved:
        if isinstance(rule := job.rules[index], str):
            _refuse(rule)
    value = _estimates(job, key, arrays)
    total = jnp.zeros_like(value)

    if linear := [index for index in moved if job.rules[index] is None]:

        def with_numbers(*numbers: Array) -> Array:
            return job.run(key, _replaced(arrays, linear, numbers))

        numbers, directions = ([items[i] for i in linear] for items in (arrays, changes))
        total += jax.jvp(with_numbers, numbers, directions)[1]
    if angles := tuple(i for i in moved if job.rules[i] is not None and jnp.size(arrays[i])):
        direction = jnp.concatenate([jnp.ravel(changes[index]) for index in angles])
        further = dataclasses.replace(job, derivatives=(angles, *job.derivatives))
        slopes = _estimates(further, key, arrays)
        total += jnp.tensordot(direction.astype(value.dtype), slopes, 1, precision="highest")
    return value, total


_estimates.defjvp(_estimates_jvp, symbolic_zeros=True)


def _replaced(arrays: list[Any], indices: Any, values: Any) -> list[Any]:
    values = iter(values)
    return [next(values) if index in indices else array for index, array in enumerate(arrays)]


@functools.partial(jax.jit, static_argnums=0)
def _slopes(job: _Job, key: Array, arrays: list[Array]) -> Array:
    """The job's first derivative, by parameter shift, of what its others give."""
    angles, real = job.derivatives[0], np.finfo(job.simulation.dtype).dtype
    inner = dataclasses.replace(job, derivatives=job.derivatives[1:])
    moved = [arrays[index].astype(real) for index in angles]
    spectra = [rule for index in angles if isinstance(rule := job.rules[index], Spectrum)]
    entries, shifts, weights = shift_table([each.mean_rule() for each in spectra], moved)
    flat, unravel = ravel_pytree(moved)

    def term(row: tuple[Any, ...]) -> Array:
        key, entry, shift, weight = row
        shifted = unravel(flat.at[entry].add(shift))
        return weight * inner.run(key, _replaced(arrays, angles, shifted))

    keys = jax.random.split(key, len(entries))
    terms = lax.map(term, (keys, entries, shifts.astype(real), weights.astype(real)))
    return jax.ops.segment_sum(terms, entries, len(flat))
