"""Choosing how a job runs, and running it.

`simulate` makes the whole choice. Whether to compile depends on the call, so it asks the general
back end each time. Which back end compiles depends only on the job, so that is asked only once.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from qjax._arrays.xla import HIGHEST
from qjax._backends.density.backend import DensityBackend
from qjax._backends.direct import DirectBackend
from qjax._backends.fused.backend import FusedBackend
from qjax._backends.general.backend import general_rule, run_general
from qjax._backends.protocol import Backend, Job
from qjax._backends.sector.backend import SectorBackend
from qjax._backends.sharded import ShardedBackend
from qjax._caching import bounded_jit
from qjax._circuit.circuit import Circuit, first_channel, structure_of
from qjax._circuit.gates import X
from qjax._circuit.mixed import DensityMatrix
from qjax._circuit.values import is_traced, is_under_jit
from qjax._program.program import PackedGate, pack_circuit
from qjax._readout.final_state import Readout

# The first that suits a job takes it. The last suits every job.
BACKENDS: tuple[Backend, ...] = (
    DensityBackend(),
    ShardedBackend(),
    DirectBackend(),
    SectorBackend(),
    FusedBackend(),
)


def choose_backend(job: Job) -> Backend:
    """The back end that compiles `job`."""
    backend = next(backend for backend in BACKENDS if backend.suits(job))
    backend.check_limits(job)
    return backend


def simulate(job: Job, operands: list[Array], initial: Array | None, numbers: Any) -> Array:
    """Runs a job: outside `jit` on the general back end, until that has repaid compiling it."""
    if rule := general_rule(job, operands, initial, numbers, simulate_compiled):
        return run_general(rule, job, operands, initial, numbers)
    # Outside `jit`, each basis state would compile a program of its own.
    if _is_one_known_state(initial) and is_under_jit():
        job, initial = with_start_as_gates(job, initial)
    return simulate_compiled(job, operands, initial, numbers)


def _is_one_known_state(initial: Any) -> bool:
    return isinstance(initial, np.ndarray | Array) and initial.ndim == 1 and not is_traced(initial)


def with_start_as_gates(job: Job, initial: Any) -> tuple[Job, Any]:
    """A job and its start. X gates replace a known basis state, if it then runs in its sector."""
    if not _is_one_known_state(initial) or job.mesh is not None or job.program.is_mixed:
        return job, initial
    amplitudes, program = np.asarray(initial), job.program
    if np.count_nonzero(amplitudes) != 1 or amplitudes.sum() != 1:
        return job, initial
    bits = f"{np.flatnonzero(amplitudes)[0]:0{program.num_wires}b}"
    start = PackedGate(X([wire for wire, bit in enumerate(bits) if bit == "1"]).form, ())
    program = dataclasses.replace(program, gates=(start, *program.gates), from_zero=True)
    from_zero = dataclasses.replace(job, program=program)
    return (from_zero, None) if SectorBackend().suits(from_zero) else (job, initial)


def runs_uncompiled(job: Job, operands: list[Array], initial: Array | None, numbers: Any) -> bool:
    """Whether `simulate` would now run a job on the general back end."""
    return general_rule(job, operands, initial, numbers, simulate_compiled) is not None


@bounded_jit(0, size=Job.size)
def simulate_compiled(
    job: Job, operands: list[Array], initial: Array | None, numbers: Any
) -> Array:
    """It is compiled once for a job, and so the choice of a back end too is made only once."""
    backend = choose_backend(job)
    operands, initial = job.in_precision(operands, initial)
    return backend.run(job, operands, initial, numbers)


class Simulation(NamedTuple):
    """A circuit and its checked options."""

    circuit: Circuit
    initial: Any
    dtype: np.dtype
    precision: Any = HIGHEST
    mesh: Any = None

    @property
    def is_mixed(self) -> bool:
        has_channel = first_channel(structure_of(self.circuit)) is not None
        return has_channel or isinstance(self.initial, DensityMatrix)

    def job(
        self, readout: Readout, measured: Mapping[int, str] | None = None
    ) -> tuple[Job, list[Any]]:
        """The job and its operands. `readout` may look only at the wires and bases `measured`."""
        program, operands = pack_circuit(self.circuit, self.initial is None, measured)
        if isinstance(self.initial, DensityMatrix):
            program = dataclasses.replace(program, from_mixed=True)
        return Job(program, readout, self.dtype, self.precision, self.mesh), operands

    def run(
        self, readout: Readout, measured: Mapping[int, str] | None = None, numbers: Any = ()
    ) -> Array:
        job, operands = self.job(readout, measured)
        return simulate(job, operands, self.initial, numbers)
