"""Which calls the general back end takes, and how it runs them."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from qjax._autodiff.host import are_on_one_cpu
from qjax._autodiff.primitive import run_rule
from qjax._autodiff.probe import probe_surroundings
from qjax._autodiff.rule import Rule
from qjax._backends.general.ledger import LEDGER, sweep_time
from qjax._backends.general.rows import has_rows
from qjax._backends.general.rules import (
    GeneralEvolve,
    GeneralMeans,
    RunJob,
    fits_host,
)
from qjax._backends.protocol import Job
from qjax._caching import kept_with_first_argument
from qjax._circuit.values import is_traced
from qjax._program.lowering import lower
from qjax._program.operations import all_ops, count_ops
from qjax._program.program import Program
from qjax._readout.amplitudes import Amplitudes
from qjax._readout.moments import Means, Variances

# Past this many, making rows in Python takes about as long as planning would.
_MOST_ROWS = 50_000
# Up to this many amplitudes times rows, it costs little to hold the wires outside a light cone.
_CHEAP_WORK = 1 << 26
_NO_STATE = np.ones(1, np.float32)


def takes_call(job: Job, operands: list[Any], initial: Any, numbers: Any) -> bool:
    """Whether to run `job` on these arrays now, and not to compile it."""
    if job.program.is_mixed:
        return False
    if job.mesh is not None or LEDGER.is_repaid(hash(job)) or not _is_eager_on_cpu():
        return False
    rows = _count_rows(job)
    if rows is None or rows > _MOST_ROWS:
        return False
    arrays = jax.tree.leaves((operands, initial, numbers))
    if not all(jax.typeof(array).sharding.mesh.empty for array in filter(is_traced, arrays)):
        return False
    found = probe_surroundings([array for array in arrays if isinstance(array, Array)])
    if found.values is None or not are_on_one_cpu(found.values):
        return False
    columns = math.prod((*found.vmap_sizes, *np.shape(initial)[:-1]))
    if not fits_host(job.program.num_wires, rows, columns):
        return False
    seconds = sweep_time(rows, columns << job.program.num_wires, is_backward=False)
    return not LEDGER.is_repaid(hash(job), more=seconds)


def _is_eager_on_cpu() -> bool:
    """On a GPU, a loop of unknown length would wait for the host at every row."""
    # Under `jit`, and only there, even an operation with no inputs is traced.
    made = lax.iota(np.int32, 1)
    return not is_traced(made) and are_on_one_cpu([made])


def _count_rows(job: Job) -> int | None:
    """About how many rows the job has, or None if it cannot be written as rows."""
    program, readout = job.program, job.readout
    if not _has_evolution(program):
        if not isinstance(readout, Means):
            return None
        has_arrays = any(product.arrays for each in readout.observables for product in each)
        return None if has_arrays else readout.count_words()
    if isinstance(readout, Variances):  # It needs the norm that the circuit started from.
        return None
    items = lower(_at_full_width(program)).items
    if not all(has_rows(op.action) for op in all_ops(items)):
        return None
    idle_wires = program.num_wires - len({wire for op in all_ops(items) for wire in op.wires})
    has_narrow_cone = program.from_zero and program.measured is not None and idle_wires > 2
    rows = count_ops(items)
    if has_narrow_cone and rows << program.num_wires > _CHEAP_WORK:
        return None
    return rows


def _has_evolution(program: Program) -> bool:
    return bool(program.gates) or program.from_zero


@kept_with_first_argument
def _at_full_width(program: Program) -> Program:
    """Each new width of a light cone would compile the general programs again."""
    return dataclasses.replace(program, full_width=True)


def _run(rule: Rule, *operands: Any) -> Array:
    # Left to itself, JAX compiles a copy for each new shape of NumPy array that a gradient keeps.
    return run_rule(rule, *(x if isinstance(x, Array) else jax.device_put(x) for x in operands))


def run_general(
    job: Job, operands: list[Any], initial: Any, numbers: Any, run: RunJob, run_compiled: RunJob
) -> Array:
    """The circuit runs here. Its readout is then a job of its own, which goes back to `run`.

    So a Hamiltonian that is measured after many different circuits is compiled when it has repaid
    that itself.
    """
    program, states = job.program, () if initial is None else np.shape(initial)[:-1]
    if not _has_evolution(program):
        rule = GeneralMeans(job, states, hash(job), run_compiled)
        return _run(rule, *numbers.coefficients, initial)

    evolution = dataclasses.replace(job, program=_at_full_width(program), readout=Amplitudes())
    rule = GeneralEvolve(evolution, states, hash(job), run_compiled)
    final = _run(rule, *operands, _NO_STATE if initial is None else initial)
    if isinstance(job.readout, Amplitudes):
        return final
    no_gates = Program(program.num_wires, (), (), from_zero=False, measured=None)
    return run(dataclasses.replace(job, program=no_gates), [], final, numbers)
