"""The back end for a few register steps, on states as callers hold them: complex, batch first.

Changing to the fused back end's planes and back costs several passes over the state. Windows earn
that back. A program that is only a few multiplexers, circulants or wide matrices does not.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from qjax._arrays.memory import require_memory
from qjax._arrays.planes import PLANE, from_planes, over_batch, to_planes, unbatched_like
from qjax._arrays.xla import Target
from qjax._autodiff.primitive import run_rule
from qjax._autodiff.rule import Context
from qjax._backends.fused.backend import FusedBackend
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.evolve import Evolve, conditions_of
from qjax._backends.fused.planner.bundling import MAX_BLOCK_WIRES, own_kind
from qjax._backends.fused.pools import Pool, StepInputs
from qjax._backends.fused.steps.circulant import CirculantStep
from qjax._backends.fused.steps.multiplexer import MultiplexerStep, joins_multiplexer
from qjax._backends.fused.steps.register import RegisterStep
from qjax._backends.fused.steps.step import Group, PlacedGroup, Step
from qjax._backends.protocol import Description, Job, PlanStep, over_states
from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import ArrayAction, ArrayKind, is_array
from qjax._circuit.wires import Wires
from qjax._kernels.dispatch import Method
from qjax._program.lowering import LoweredProgram, lower
from qjax._program.operations import Op
from qjax._readout.amplitudes import Amplitudes
from qjax._readout.final_state import FinalState
from qjax._sharding.split import WHOLE

_MOST_STEPS = 3  # past which the faster passes on planes repay the change of layout


class DirectBackend(FusedBackend):
    """Kernels take planes, so a program in which one applies still runs as the fused one does."""

    name = "direct"

    def suits(self, job: Job) -> bool:
        return not job.program.from_zero and bool(_direct_groups(lower(job.program)))

    def run(self, job: Job, operands: list[Array], initial: Array | None, numbers: Any) -> Array:
        assert initial is not None
        program = lower(job.program)

        def one_sample(start: Array) -> Array:
            final = run_rule(DirectEvolve(program, job.precision), *operands, start)
            final = require_memory(final, job.readout.copies())
            if isinstance(job.readout, Amplitudes):
                return final
            state = FinalState(to_planes(final), program, WHOLE, to_planes(start), operands)
            return job.readout(state, numbers)

        return over_states(one_sample, initial)

    def describe(self, job: Job, context: Context) -> Description:
        program = lower(job.program)
        conditions = conditions_of(program, context, job.real_dtype.itemsize)
        if _uses_a_kernel(program, conditions, context.target):
            return super().describe(job, context)
        steps = []
        for placed in _placed_groups(program):
            kind, wires, method = placed.group.kind.label(placed, conditions)
            gates = sum(op.gates for op in placed.group.ops)
            steps.append(PlanStep(kind, wires, gates, method=method))
        return Description(self.name, tuple(steps), conditions.state_bytes)


@kept_with_first_argument
def _direct_groups(program: LoweredProgram) -> list[list[Op]]:
    """The operations of each step, or nothing if `program` is not for this back end."""
    groups: list[list[Op]] = []
    for op in program.items:
        if not isinstance(op, Op) or not _runs_in_place(op, program.wires):
            return []
        if groups and joins_multiplexer(groups[-1], op):
            groups[-1].append(op)
        elif len(groups) < _MOST_STEPS:
            groups.append([op])
        else:
            return []
    return groups


def _runs_in_place(op: Op, wires: Wires) -> bool:
    """A multiplexer runs on any wires. A matrix or a circulant must be on the last ones."""
    if is_array(op.action, ArrayKind.MULTIPLEXER):
        return True
    is_wide_matrix = is_array(op.action, ArrayKind.MATRIX) and op.action.width > MAX_BLOCK_WIRES
    if not is_wide_matrix and not is_array(op.action, ArrayKind.CIRCULANT):
        return False
    assert isinstance(op.action, ArrayAction)
    return op.wires == wires[-op.action.width :]


def _placed_groups(program: LoweredProgram) -> Iterator[PlacedGroup]:
    """The steps as the fused back end would have them, if it never changed the order."""
    order = (PLANE, *program.wires)
    for ops in _direct_groups(program):
        group = Group(own_kind(ops[0]), tuple(sorted(ops[0].wires)), ops)
        yield PlacedGroup(group, order, order, order, gathers=False)


def _uses_a_kernel(program: LoweredProgram, conditions: Conditions, target: Target) -> bool:
    for placed in _placed_groups(program):
        step, method = placed.group.kind.build(placed, conditions, in_table=False), None
        if isinstance(step, MultiplexerStep):
            method = step.method(conditions.batch, target)
        elif isinstance(step, CirculantStep):
            method = step.method(conditions.reals(placed.num_wires), conditions.real_bytes, target)
        if method is Method.PALLAS:
            return True
    return False


@dataclass(frozen=True)
class DirectEvolve:
    """The `Rule` of such a program, from a complex state to a complex state."""

    program: LoweredProgram
    precision: Any
    is_linear: ClassVar[bool] = True

    def shapes(self) -> list[tuple[int, ...]]:
        return [(1 << len(self.program.wires),)]

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        *arrays, start = operands
        conditions = conditions_of(self.program, context, start.real.dtype.itemsize)
        if _uses_a_kernel(self.program, conditions, context.target):
            (final,) = self._on_planes.forward(context, [*arrays, to_planes(start)])
            return [from_planes(final)]
        return [jnp.moveaxis(self._states(context, conditions, operands)[-1], -1, 0)]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        *arrays, start = operands
        conditions = conditions_of(self.program, context, start.real.dtype.itemsize)
        if _uses_a_kernel(self.program, conditions, context.target):
            # JAX holds a complex cotangent as the conjugate of its planes.
            start, final, dual = map(to_planes, (start, outputs[0], cotangent.conj()))
            found = self._on_planes.backward(context, [*arrays, start], [final], dual, wanted)
            return [from_planes(x).conj() if i == len(arrays) else x for i, x in zip(wanted, found)]

        # With so few steps, their inputs are recomputed and need not be undone.
        states = [
            *self._states(context, conditions, operands)[:-1],
            jnp.moveaxis(outputs[0], 0, -1),
        ]
        dual, totals = jnp.moveaxis(cotangent, 0, -1), [jnp.zeros_like(array) for array in arrays]
        target = context.target._replace(precision=self.precision)
        for index, ops in reversed(list(enumerate(_direct_groups(self.program)))):
            step = self._step(ops, conditions)
            read = functools.partial(self._numbers, step, ops, context, conditions)
            numbers, to_arrays = jax.vjp(read, arrays)
            state = states[index + 1] if step.is_reversible else states[index]
            _, dual, gradient = step.adjoint(numbers, state, dual, target)
            totals = list(map(jnp.add, totals, to_arrays(gradient())[0]))
        totals.append(unbatched_like(start, jnp.moveaxis(dual, -1, 0)))
        return [totals[index] for index in wanted]

    @property
    def _on_planes(self) -> Evolve:
        return Evolve(self.program, self.precision)

    def _step(self, ops: Sequence[Op], conditions: Conditions) -> Step:
        kind, action = own_kind(ops[0]), ops[0].action
        if not issubclass(kind, RegisterStep):
            return MultiplexerStep.of(ops, self.program.wires, conditions)
        assert isinstance(action, ArrayAction)
        return kind(action, conditions.pool(ops[0]), is_unitary=False)

    def _numbers(
        self,
        step: Step,
        ops: Sequence[Op],
        context: Context,
        conditions: Conditions,
        arrays: Sequence[Array],
    ) -> Any:
        """Reads a step's arrays straight from the operands, as a pool would copy them."""
        values: dict[Pool, Any] = {}
        for op in ops:
            assert op.ref is not None
            pool, count = conditions.pool(op), self.program.operands[op.ref.operand].num_items
            batch = context.batch if pool.per_sample else ()
            items = arrays[op.ref.operand].reshape(count, *pool.item, *batch)
            values.setdefault(pool, []).append(items[op.ref.offset])
        return step.numbers(StepInputs(None, values))

    def _states(
        self, context: Context, conditions: Conditions, operands: Sequence[Array]
    ) -> list[Array]:
        """The input of each step, and then the result."""
        *arrays, start = operands
        target = context.target._replace(precision=self.precision)
        states = [jnp.moveaxis(over_batch(start, context.batch), 0, -1)]
        for ops in _direct_groups(self.program):
            step = self._step(ops, conditions)
            numbers = self._numbers(step, ops, context, conditions, arrays)
            # Fused into each other, passes would compute each amplitude several times.
            state = target.fence(states[-1]) if len(states) > 1 else states[-1]
            states.append(step.forward(numbers, state, target))
        return states
