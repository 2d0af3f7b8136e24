"""Which calls the general back end takes, and how it runs them."""

import dataclasses
import functools
import math
import weakref
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.backend import register_backend_cache

from qjax._arrays.planes import MAX_WIRES
from qjax._autodiff.host import are_on_one_cpu
from qjax._autodiff.primitive import run_rule
from qjax._autodiff.probe import probe_surroundings
from qjax._backends.general.ledger import LEDGER, making_time
from qjax._backends.general.readouts import HOST_READOUTS
from qjax._backends.general.rows import CircuitRows
from qjax._backends.general.rule import GeneralRule, RunJob
from qjax._backends.protocol import Job
from qjax._caching import kept_with_first_argument
from qjax._circuit.values import ROUNDINGS, is_traced
from qjax._program.lowering import lower
from qjax._program.program import Program
from qjax._readout.amplitudes import Amplitudes
from qjax._readout.moments import Variances
from qjax._readout.observables import Numbers

# Each width compiles the general programs again, so a light cone is rounded up to one of a few.
_NARROWEST_CONE, _CONE_STEP = 12, 4
_FEWEST_WIRES_SAVED = 3
_LONGEST_KEPT_VECTOR = 1 << 12
_NO_STATE = np.ones(1, np.float32)
# A program of `with_angles` lasts from call to call, and so its rows are made and charged once.
_CHARGED_ROWS: weakref.WeakSet[CircuitRows] = weakref.WeakSet()


def general_rule(
    job: Job, operands: list[Any], initial: Any, numbers: Any, run_compiled: RunJob
) -> GeneralRule | None:
    """The rule that runs `job` on these arrays now, or None if the job is to be compiled."""
    if job.program.is_mixed:
        return None
    account = hash(job)
    if job.mesh is not None or job.program.num_wires > MAX_WIRES or LEDGER.is_repaid(account):
        return None
    arrays = [x for x in jax.tree.leaves((operands, initial, numbers)) if isinstance(x, Array)]
    if not _is_eager_on_cpu():
        return None
    if not all(jax.typeof(array).sharding.mesh.empty for array in filter(is_traced, arrays)):
        return None
    found = probe_surroundings(arrays)
    if found.values is None or not are_on_one_cpu(found.values):
        return None

    rule = _rule(job, operands, initial, numbers, run_compiled)
    if rule is None:
        return None
    # Under `vmap`, any traced operand may be per-sample.
    per_sample = [bool(found.vmap_sizes) and is_traced(operand) for operand in operands]
    seconds = rule.time(per_sample, math.prod(found.vmap_sizes), is_backward=False)
    return rule if seconds < rule.price(is_backward=False) else None


def _is_eager_on_cpu() -> bool:
    """On a GPU, a loop of unknown length would wait for the host at every row."""
    # Under `jit`, and only there, even an operation with no inputs is traced.
    made = lax.iota(np.int32, 1)
    return not is_traced(made) and are_on_one_cpu([made])


def _rule(
    job: Job, operands: list[Any], initial: Any, numbers: Any, run_compiled: RunJob
) -> GeneralRule | None:
    """For the whole job if the host can read it out, or else for its final state."""
    account, program = hash(job), job.program
    if not _is_read_on_host(job, operands, initial, numbers):
        has_evolution = bool(program.gates) or program.from_zero
        # A variance needs the norm that the circuit started from.
        if not has_evolution or isinstance(job.readout, Variances):
            return None
        program = dataclasses.replace(program, full_width=True)
        job, numbers = dataclasses.replace(job, program=program, readout=Amplitudes()), ()
    if (rows := _circuit_rows(program)) is None:
        LEDGER.charge(account, math.inf, price=0.0)  # Later calls need not look for rows.
        return None
    states = () if initial is None else np.shape(initial)[:-1]
    num_coefficients = len(numbers.coefficients) if numbers else 0
    rule = GeneralRule(job, states, num_coefficients, account, run_compiled, rows)
    # This is charged even if the call goes on to be compiled, or each later one would repeat it.
    if rows not in _CHARGED_ROWS:
        _CHARGED_ROWS.add(rows)
        LEDGER.charge(account, making_time(len(rows)), rule.price(is_backward=False))
    return rule


def _is_read_on_host(job: Job, operands: list[Any], initial: Any, numbers: Any) -> bool:
    if type(job.readout) not in HOST_READOUTS:
        return False
    if isinstance(numbers, Numbers) and any(map(is_traced, numbers.arrays)):
        return False
    if not isinstance(job.readout, Variances):
        return True
    # The host's variance is that of a normalised state, so no derivative may change the norm.
    matrices = [x for x, kind in zip(operands, job.program.operands) if kind.is_complex]
    if any(map(is_traced, [initial, *matrices])):
        return False
    return initial is None or _is_normalised(np.asarray(initial), job.real_dtype)


def _is_normalised(states: np.ndarray, dtype: np.dtype) -> bool:
    norms = np.square(np.abs(states.astype(complex))).sum(axis=-1)
    return bool((np.abs(norms - 1) < ROUNDINGS * np.finfo(dtype).eps).all())


# A cache of recent programs would age their many objects, and so cause full garbage collections.
@kept_with_first_argument
def _circuit_rows(program: Program) -> CircuitRows | None:
    lowered, num_wires = lower(program), program.num_wires
    width = max(_NARROWEST_CONE, len(lowered.wires) + -len(lowered.wires) % _CONE_STEP)
    if width <= num_wires - _FEWEST_WIRES_SAVED:
        return CircuitRows.of(lowered, tuple(sorted(lowered.wires)), width)
    return CircuitRows.of(lowered, tuple(range(num_wires)), num_wires)


def _on_device(array: Any) -> Array:
    """Left to itself, JAX compiles a copy for each new shape of NumPy array that `grad` keeps."""
    if not isinstance(array, np.ndarray):
        return array
    if array.ndim != 1 or len(array) > _LONGEST_KEPT_VECTOR:
        return jax.device_put(array)
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    return _kept_on_device(array.astype(dtype).tobytes(), dtype)


# An observable's coefficients, above all, are the same for many circuits.
@functools.lru_cache(maxsize=8)
def _kept_on_device(vector: bytes, dtype: np.dtype) -> Array:
    return jax.device_put(np.frombuffer(vector, dtype))


register_backend_cache(_kept_on_device, "qjax's constant vectors")


def run_general(
    rule: GeneralRule, job: Job, operands: list[Any], initial: Any, numbers: Any
) -> Array:
    """Runs a job by its `general_rule`. A readout that the host lacks is compiled by itself."""
    is_whole_job = rule.job is job
    own_numbers = jax.tree.leaves(numbers) if is_whole_job else []
    arrays = [*operands, *own_numbers, _NO_STATE if initial is None else initial]
    result = run_rule(rule, *map(_on_device, arrays))
    if is_whole_job:
        return result
    no_gates = Program(job.program.num_wires, (), (), from_zero=False, measured=None)
    return rule.run_compiled(dataclasses.replace(job, program=no_gates), [], result, numbers)
