"""The fused back end, as the function that chooses among back ends sees it."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from qjax._arrays.memory import require_memory
from qjax._arrays.planes import MAX_WIRES, PLANE, to_planes
from qjax._autodiff.primitive import run_rule
from qjax._autodiff.rule import Context
from qjax._backends.fused.assemble import assemble
from qjax._backends.fused.checkpoints import count_kept, with_checkpoints
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.evolve import Evolve, conditions_of
from qjax._backends.fused.planner.search import plan_segments
from qjax._backends.fused.planner.segments import Segment
from qjax._backends.fused.rewrites import simplified
from qjax._backends.fused.steps.permutation import PermutationStep
from qjax._backends.protocol import Description, Job, PlanStep, over_states
from qjax._program.lowering import LoweredProgram, lower
from qjax._program.operations import all_ops
from qjax._readout.final_state import FinalState
from qjax._sharding.split import WHOLE, Split


class FusedBackend:
    """Runs any circuit on one device."""

    name = "fused"

    def suits(self, job: Job) -> bool:
        return True

    def check_limits(self, job: Job) -> None:
        if job.program.num_wires > MAX_WIRES:
            raise ValueError(
                f"The circuit has {job.program.num_wires} wires, but at most {MAX_WIRES} can be "
                "indexed on one device. Pass mesh= to split the state over several."
            )

    def run(self, job: Job, operands: list[Array], initial: Array | None, numbers: Any) -> Array:
        # |0…0⟩ starts as the state of no wires, and gains each wire when a gate first needs it.
        start = jnp.ones(1, job.dtype) if initial is None else initial
        return run_fused(job, simplified(lower(job.program)), WHOLE, operands, start, numbers)

    def describe(self, job: Job, context: Context) -> Description:
        return describe_fused(job, simplified(lower(job.program)), context)


def run_fused(
    job: Job,
    program: LoweredProgram,
    split: Split,
    operands: list[Array],
    start: Array,
    numbers: Any,
) -> Array:
    """The job's readout after `program`, for each state of `start`, or each device's part of it."""

    def one_sample(start: Array) -> Array:
        planes = first = start.real if program.is_real else to_planes(start)
        if job.program.gates or program.from_zero:
            planes = run_rule(Evolve(program, job.precision), *operands, planes)
        final = FinalState(planes, program, split, first, operands)
        if not job.readout.takes_real():
            final = final.as_complex()
        planes = require_memory(final.planes, job.readout.copies())
        return job.readout(final._replace(planes=planes), numbers)

    return over_states(one_sample, start)


def describe_fused(job: Job, program: LoweredProgram, context: Context) -> Description:
    conditions = conditions_of(program, context, job.real_dtype.itemsize)
    segments = plan_segments(program, conditions)
    kept_states = 0
    if not all(op.is_unitary for op in all_ops(program.items)):
        kept_states = count_kept(with_checkpoints(assemble(program, conditions).pieces))
    steps = tuple(_plan_steps(segments, conditions, passes=1))
    return Description(FusedBackend.name, steps, conditions.state_bytes, kept_states)


def _plan_steps(
    segments: Sequence[Segment], conditions: Conditions, passes: int
) -> Iterator[PlanStep]:
    for segment in segments:
        for placed in segment.steps:
            group = placed.group
            if group.loop:
                body = tuple(_plan_steps(segment.body, conditions, passes * group.loop.times))
                wires = tuple(sorted(set(group.wires) - {PLANE}))
                gates = sum(step.gates for step in body)
                yield PlanStep(
                    "repeat", wires, gates, placed.gathers, False, group.loop.times, body
                )
            elif group.ops:
                kind, wires, method = group.kind.label(placed, conditions)
                gates = passes * sum(op.gates for op in group.ops)
                reorders = placed.gathers and group.kind is not PermutationStep
                yield PlanStep(kind, wires, gates, reorders, segment.is_table, method=method)
