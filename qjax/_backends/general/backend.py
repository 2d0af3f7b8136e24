"""Which calls the general back end takes, and how it runs them."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from qjax._autodiff.primitive import run_rule
from qjax._backends.general.ledger import LEDGER, sweep_time
from qjax._backends.general.rows import has_rows
from qjax._backends.general.rules import MOST_NUMBERS, GeneralEvolve, GeneralMeans, RunJob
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
_NO_STATE = np.ones(1, np.float32)


def takes_call(job: Job, arrays: Any) -> bool:
    """Whether to run `job` on these arrays now, and not to compile it."""
    program = job.program
    if job.mesh is not None or LEDGER.is_repaid(hash(job)) or not _runs_now(arrays):
        return False
    if _has_evolution(program):
        # A variance needs the norm that the circuit started from.
        if isinstance(job.readout, Variances):
            return False
        items = lower(_whole_state(program)).items
        if not all(has_rows(op.action) for op in all_ops(items)):
            return False
        rows = count_ops(items)
    elif isinstance(job.readout, Means):
        if any(product.arrays for each in job.readout.observables for product in each):
            return False
        rows = job.readout.count_words()
    else:
        return False
    amplitudes = 1 << program.num_wires
    if rows > _MOST_ROWS or amplitudes > MOST_NUMBERS:
        return False
    return not LEDGER.is_repaid(hash(job), more=sweep_time(rows, amplitudes, is_backward=False))


def _runs_now(arrays: Any) -> bool:
    """Whether a call is outside `jit`, and its arrays on the one CPU device that NumPy's go to.

    On a GPU, a loop of unknown length waits for the host at every row.
    """
    # Under `jit`, and only there, even an operation with no inputs is traced.
    probe = lax.iota(np.int32, 1)
    if is_traced(probe) or probe.device.platform != "cpu":
        return False
    for array in jax.tree.leaves(arrays):
        if is_traced(array):
            if not jax.typeof(array).sharding.mesh.empty:
                return False
        elif isinstance(array, Array) and array.sharding != probe.sharding:
            return False
    return True


def _has_evolution(program: Program) -> bool:
    return bool(program.gates) or program.from_zero


@kept_with_first_argument
def _whole_state(program: Program) -> Program:
    """With no light cone, as each new width would compile the general programs again."""
    return dataclasses.replace(program, measured=None)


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
        return run_rule(rule, *numbers.coefficients, initial)

    evolution = dataclasses.replace(job, program=_whole_state(program), readout=Amplitudes())
    rule = GeneralEvolve(evolution, states, hash(job), run_compiled)
    final = run_rule(rule, *operands, _NO_STATE if initial is None else initial)
    if isinstance(job.readout, Amplitudes):
        return final
    no_gates = Program(program.num_wires, (), (), from_zero=False, measured=None)
    return run(dataclasses.replace(job, program=no_gates), [], final, numbers)
