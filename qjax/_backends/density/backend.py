"""The density back end, as the function that chooses among back ends sees it."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from qjax._arrays.indexing import reorder_wires
from qjax._arrays.pauli_basis import to_pauli_vector
from qjax._arrays.planes import MAX_WIRES
from qjax._arrays.xla import Target
from qjax._autodiff.primitive import run_rule
from qjax._autodiff.rule import Context
from qjax._backends.density.evolve import TOO_WIDE, Transfer, conditions_of, prepare
from qjax._backends.density.grouping import Group
from qjax._backends.density.lifetimes import Join
from qjax._backends.density.placement import Placed
from qjax._backends.density.planner import plan_density, starting_wires
from qjax._backends.density.readouts import MixedReadout, mixed_readout
from qjax._backends.density.transfer import has_transfer_matrix
from qjax._backends.protocol import Description, Job, PlanStep, over_states
from qjax._caching import kept_with_first_argument
from qjax._circuit.mixed import DensityMatrix
from qjax._circuit.noise import Noise
from qjax._circuit.wires import Wires
from qjax._program.lowering import LoweredProgram, lower
from qjax._program.operations import all_ops
from qjax._readout.amplitudes import reduced_density


class DensityBackend:
    """Runs any circuit that has a channel, or that starts from a density matrix."""

    name = "density"

    def suits(self, job: Job) -> bool:
        return job.program.is_mixed

    def check_limits(self, job: Job) -> None:
        if job.mesh is not None:
            raise ValueError(
                "mesh splits a state vector, but this result is mixed. Leave mesh out, or shard "
                "the batch instead."
            )
        peak = peak_size(job)
        if peak > 1 << MAX_WIRES:
            raise ValueError(
                f"The exact result of this circuit needs the density matrix of "
                f"{peak.bit_length() // 2} wires at once, but at most {MAX_WIRES // 2} can be "
                f"indexed. {TOO_WIDE}"
            )

    def run(self, job: Job, operands: list[Array], initial: Any, numbers: Any) -> Array:
        program, readout = lower(job.program), _readout(job)
        rule = Transfer(program, readout.probe, job.precision)
        weights = readout.weights(numbers, job.real_dtype)

        def one_sample(initial: Any) -> Array:
            start = _first_vector(initial, program, job)
            return readout.finish(run_rule(rule, *operands, weights, start), numbers)

        return over_states(one_sample, initial)

    def describe(self, job: Job, context: Context) -> Description:
        program = lower(job.program)
        conditions = conditions_of(program, context, job.real_dtype.itemsize)
        prepared = prepare(program, _readout(job).probe, conditions, True)
        steps = []
        for chain, runnable in zip(prepared.plan.chains, prepared.runnables):
            is_backward = bool(prepared.plan.inputs) and chain is prepared.plan.main
            method = "Heisenberg" if is_backward else ""
            steps += _plan_steps(chain.steps, runnable.tabled, method, passes=1)
        return Description(self.name, tuple(steps), prepared.state_bytes(), prepared.kept_states())


def peak_size(job: Job) -> int:
    """The reals of one sample's largest state."""
    program = lower(job.program)
    one_sample = Context(Target(jax.default_backend()), (), (False,) * len(program.operands), 1)
    conditions = conditions_of(program, one_sample, job.real_dtype.itemsize)
    return plan_density(program, _readout(job).probe, conditions, True).main.peak


@kept_with_first_argument
def _readout(job: Job) -> MixedReadout:
    assert job.program.measured is not None
    measured = tuple(wire for wire, _ in job.program.measured)
    ops = all_ops(lower(job.program).items)
    keeps_trace = all(op.is_unitary or not op.may_change_norm for op in ops)
    return mixed_readout(job.readout, measured, keeps_trace)


def _first_vector(initial: Any, program: LoweredProgram, job: Job) -> Array:
    """The Pauli vector of the wires that the program starts with. The others are traced out."""
    if initial is None:
        return jnp.ones(1, job.real_dtype)
    held, wires = starting_wires(program), range(job.program.num_wires)
    if not isinstance(initial, DensityMatrix):
        return to_pauli_vector(reduced_density(initial, wires, held))
    order = [*held, *(wire for wire in wires if wire not in held)]
    size, rest = 1 << len(held), 1 << (len(wires) - len(held))
    rho = reorder_wires(reorder_wires(initial.matrix, wires, order).T, wires, order).T
    return to_pauli_vector(rho.reshape(size, rest, size, rest).trace(axis1=1, axis2=3))


def _plan_steps(
    steps: Sequence[Placed], tabled: frozenset[int], method: str, passes: int
) -> Iterator[PlanStep]:
    for step in steps:
        event = step.event
        if not isinstance(event, Group | Join) or not event.ops:
            continue
        wires: Wires = tuple(sorted(step.wires))
        if isinstance(event, Group) and event.loop:
            body = tuple(_plan_steps(step.body, tabled, method, passes * event.loop.times))
            gates, channels = sum(each.gates for each in body), sum(each.channels for each in body)
            yield PlanStep(
                "repeat", wires, gates, times=event.loop.times, body=body, channels=channels
            )
            continue
        kind = "window" if has_transfer_matrix(event.ops[0].action) else "register"
        channels = passes * sum(op.gates for op in event.ops if isinstance(op.action, Noise))
        gates = passes * sum(op.gates for op in event.ops) - channels
        reorders, is_tabled = step.reorder is not None, id(step) in tabled
        yield PlanStep(kind, wires, gates, reorders, is_tabled, method=method, channels=channels)
