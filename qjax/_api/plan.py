"""The compiled program, for people to read."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax
import numpy as np
from jax.custom_batching import custom_vmap
from jax.sharding import Mesh
from jax.typing import DTypeLike

from qjax._api.arguments import Initial, check_source
from qjax._arrays.memory import Copies
from qjax._arrays.xla import PLATFORMS, Target
from qjax._autodiff.rule import Context
from qjax._backends.choice import choose_backend, with_start_as_gates
from qjax._backends.density.evolve import MIXED_COPIES
from qjax._backends.fused.backend import FusedBackend
from qjax._backends.protocol import Job, PlanStep
from qjax._circuit.actions import NO_BASIS
from qjax._circuit.circuit import Circuit, check_circuit
from qjax._circuit.mixed import batch_shape
from qjax._circuit.wires import as_count
from qjax._dynamic.methods import choose_method
from qjax._readout.amplitudes import Amplitudes, ReducedDensity
from qjax._readout.moments import Means
from qjax._readout.observables import (
    Observables,
    list_observables,
    measured_bases,
    pack_observables,
)

_PLATFORM_NAMES = (*PLATFORMS, "gpu")
_MOST_ROWS = 60  # that are printed


@dataclass(frozen=True)
class Plan:
    """What `plan` returns. Print it for a table."""

    steps: tuple[PlanStep, ...]
    num_wires: int
    batch: int
    platform: str
    state_bytes: int  # of the whole batch, on one device
    kept_states: int  # by a gradient, for the steps that are not known to be unitary
    backend: str  # "fused", "direct", "density", "sector" or "sharded"
    copies: Copies  # of the state, that a run and a gradient hold
    # For a circuit that measures in mid-circuit: "deferred", "extra wires" or "density matrix".
    method: str = ""

    @property
    def forward_bytes(self) -> int:
        """An estimate; `memory_analysis()` of a compiled function gives the exact figure."""
        return self.copies.forward * self.state_bytes

    @property
    def gradient_bytes(self) -> int:
        """An estimate, like `forward_bytes`."""
        return (self.copies.gradient + self.kept_states) * self.state_bytes

    def __repr__(self) -> str:
        rows = [("step", "kind", "gates", "wires"), *_printed_rows(self.steps)]
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        lines = ["  ".join([*map(str.ljust, row, widths), row[3]]) for row in rows]
        if len(lines) > _MOST_ROWS:
            lines[_MOST_ROWS - 6 : -5] = [f"… {len(lines) - _MOST_ROWS + 1} more"]
        title = f"Plan for {self.num_wires} wires, batch {self.batch}, on {self.platform}"
        if self.backend != FusedBackend.name:
            title += f", by the {self.backend} back end"
        memory = (
            f"memory: state {_size(self.state_bytes)}, forward about {_size(self.forward_bytes)}, "
            f"gradient about {_size(self.gradient_bytes)}"
        )
        method = [f"measurements: {self.method}"] if self.method else []
        return "\n".join([title, *method, *lines, memory])


def _printed_rows(
    steps: Sequence[PlanStep], prefix: str = ""
) -> Iterator[tuple[str, str, str, str]]:
    for index, step in enumerate(steps):
        kind = f"repeat ×{step.times}" if step.body else step.kind
        if step.method:
            kind = f"{kind} [{step.method}]"
        if step.reorders:
            kind = f"gather + {kind}"
        if step.tabled:
            kind = f"{kind} (table)"
        gates = f"{step.gates} + {step.channels} noise" if step.channels else str(step.gates)
        yield f"{prefix}{index}", kind, gates, " ".join(map(str, step.wires))
        yield from _printed_rows(step.body, f"{prefix}{index}.")


def _size(size: float) -> str:
    unit = min(4, max(0, (int(size).bit_length() - 1) // 10))
    return f"{size / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[unit]}"


def plan(
    circuit: Circuit | Callable[[Any], Circuit],
    batch: int | None = None,
    platform: str | None = None,
    *,
    observable: Observables | None = None,
    data: Any = None,
    initial: Initial = None,
    mesh: Mesh | None = None,
    dtype: DTypeLike | None = None,
) -> Plan:
    """What would run for `state(circuit)`, or for `expval(circuit, observable)`. Nothing is run.

    It is the compiled program, which is what runs under `jit`. Outside `jit`, a new circuit first
    runs on general programs, which need no plan, until it has run enough to repay compiling.
    For a noisy circuit, `density_matrix` of all wires stands in for `state`.

    Args:
        circuit: A circuit. With `data`, a function from one sample to its circuit.
        batch: The number of samples to plan for. The default is 1, or as many as `data` and
            `initial` hold.
        platform: "cpu", "cuda", "rocm" or "tpu". The default is this machine's.
        observable: What is measured. Gates that cannot affect it are left out.
        data: The samples that `jax.vmap` would map over, on the first axis of each array. An angle
            that depends on them is planned as per-sample.
        initial, mesh, dtype: As for `state`.

    >>> layers = [qj.RY(0.1, range(12)), qj.CNOT(qj.ring(12)), qj.CZ(qj.all_pairs(12))]
    >>> [(step.kind, step.gates) for step in qj.plan(qj.Circuit(12, layers)).steps[-2:]]
    [('permutation', 12), ('diagonal', 66)]
    >>> encode = lambda x: qj.Circuit(4, qj.RX(x, range(4)))
    >>> found = qj.plan(encode, data=jnp.ones((32, 4)), observable=qj.Z(0))
    >>> found.batch, [(step.kind, step.wires) for step in found.steps]
    (32, [('sequence', (0,))])
    """
    platform = jax.default_backend() if platform is None else platform
    if platform not in _PLATFORM_NAMES:
        raise ValueError(f"platform must be one of {_PLATFORM_NAMES}, but got {platform!r}.")

    methods: list[str] = []

    def make_job(circuit: Any) -> tuple[Job, list[Any]]:
        check_circuit(circuit)
        simulation = check_source(circuit, initial, dtype, mesh=mesh, any_rows=observable is None)
        if observable is None:
            wires = tuple(range(circuit.num_wires))
            readout, measured = ReducedDensity(wires), dict.fromkeys(wires, NO_BASIS)
        else:
            observables, is_list = list_observables(observable, circuit.num_wires)
            sums, _ = pack_observables(observables)
            readout, measured = Means(sums, is_list), measured_bases(observables)
        static = choose_method(simulation, measured, readout, as_under_jit=True)
        methods.append(static.method)
        if observable is None and not static.simulation.is_mixed:
            job, operands = static.simulation.job(Amplitudes())
        else:
            job, operands = static.simulation.job(readout, measured)
        return with_start_as_gates(job, static.simulation.initial)[0], operands

    if data is None:
        job, operands = make_job(circuit)
        samples, per_sample = 1, [False] * len(operands)
    else:
        samples = _count_samples(circuit, data)
        job, per_sample = _trace_one_sample(lambda x: make_job(cast(Any, circuit)(x)), data)
    if batch is not None:
        samples = as_count(batch, "batch", minimum=1)
    elif initial is not None:
        samples *= math.prod(batch_shape(initial))

    target = Target(platform, one_device=True, is_final=True)
    context = Context(target, (samples,), tuple(per_sample), samples)
    backend, steps, state_bytes, kept_states = choose_backend(job).describe(job, context)
    num_wires = job.program.num_wires
    copies = MIXED_COPIES if job.program.is_mixed else job.readout.copies()
    return Plan(
        steps, num_wires, samples, platform, state_bytes, kept_states, backend, copies, methods[0]
    )


def _count_samples(function: Any, data: Any) -> int:
    if not callable(function):
        raise TypeError(
            f"With data, circuit must be a function of one sample, but got {function!r}. "
            "Write plan(lambda x: Circuit(n, gates), data=xs)."
        )
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(data)}
    if len(lengths) != 1 or () in lengths:
        raise ValueError(
            "The arrays of data must have first axes of one length, which hold the samples, but "
            f"have shapes {[np.shape(leaf) for leaf in jax.tree.leaves(data)]}."
        )
    ((length,),) = lengths
    return length


def _trace_one_sample(
    make_job: Callable[[Any], tuple[Job, list[Any]]], data: Any
) -> tuple[Job, list[bool]]:
    """The job of one sample, and for each operand whether it depends on the sample."""
    jobs, per_sample = [], []

    # Its rule is told which operands are mapped, just as the simulation's own would be.
    @custom_vmap
    def probe(sample: Any, operands: list[Any]) -> Any:
        return sample

    @probe.def_vmap
    def record(size: int, is_mapped: Any, sample: Any, operands: list[Any]) -> Any:
        per_sample.extend(is_mapped[1])
        return sample, is_mapped[0]

    def trace(sample: Any) -> Any:
        job, operands = make_job(sample)
        jobs.append(job)
        return probe(sample, operands)

    jax.eval_shape(jax.vmap(trace), data)
    return jobs[0], per_sample
