"""A few register steps, run on states as callers hold them: complex, with the batch axes first.

Changing to the sweeps' layout and back costs several passes over the state. Windows earn that
back; a program that is only a few multiplexers, circulants or wide matrices does not.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import ArrayAction
from qjax._compiler.layout import PLANE
from qjax._compiler.lowering import lower
from qjax._compiler.nodes import MAX_BLOCK_WIRES
from qjax._compiler.operations import Op
from qjax._compiler.program import Program
from qjax._compiler.registers import multiplexer_step
from qjax._compiler.schedule import joins_multiplexer
from qjax._compiler.steps import Multiplexer, Pool, Register
from qjax._runtime.arithmetic import over_batch, unbatched_like
from qjax._runtime.evolve import Evolve
from qjax._runtime.multiplexer import MULTIPLEXER_RULES, multiplexer_method
from qjax._runtime.primitive import Context
from qjax._runtime.registers import REGISTER_RULES, circulant_method
from qjax._runtime.rules import Operand, Rules

_MAX_STEPS = 3


@kept_with_first_argument
def direct_groups(program: Program) -> tuple[tuple[Op, ...], ...]:
    """The operations of each step, or nothing if `program` is better run as a sweep."""
    groups: list[tuple[Op, ...]] = []
    for op in () if program.from_zero or program.split.wires else lower(program).items:
        if not isinstance(op, Op) or not isinstance(action := op.action, ArrayAction):
            return ()
        is_last = op.wires == tuple(range(program.num_wires))[-action.width :]
        is_wide = action.kind == "matrix" and action.width > MAX_BLOCK_WIRES
        if action.kind != "multiplexer" and not (
            is_last and (is_wide or action.kind == "circulant")
        ):
            return ()
        if groups and joins_multiplexer(groups[-1], op):
            groups[-1] += (op,)
        elif len(groups) == _MAX_STEPS:
            return ()
        else:
            groups.append((op,))
    return tuple(groups)


def to_planes(state: Array) -> Array:
    return jnp.concatenate([state.real, state.imag])


def from_planes(planes: Array) -> Array:
    return lax.complex(*jnp.split(planes, 2))


class _Stage(NamedTuple):
    step: Multiplexer | Register
    rules: Rules
    reads: tuple[tuple[Pool, int, int], ...]  # the pool, operand and item of each of its arrays


@dataclass(frozen=True)
class Direct:
    """The `Rule` of such a program, from a complex state to a complex state.

    Kernels take real states, so a program in which one applies still runs as a sweep.
    """

    evolve: Evolve
    is_linear: ClassVar[bool] = True

    def shapes(self) -> list[tuple[int, ...]]:
        return [(1 << self.evolve.program.num_wires,)]

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        *arrays, start = operands
        if not (stages := self._stages(context, start)):
            return [from_planes(self.evolve.forward(context, [*arrays, to_planes(start)])[0])]
        self.evolve.check_memory(context, start.real.dtype.itemsize)
        return [jnp.moveaxis(self._states(context, stages, operands)[-1], -1, 0)]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        *arrays, start = operands
        if not (stages := self._stages(context, start)):
            start, end, dual = map(to_planes, (start, outputs[0], cotangent.conj()))
            found = self.evolve.backward(context, [*arrays, start], [end], dual, wanted)
            return [from_planes(x).conj() if i == len(arrays) else x for i, x in zip(wanted, found)]

        # With so few steps, their inputs are recomputed and need not be undone.
        states = [*self._states(context, stages, operands)[:-1], jnp.moveaxis(outputs[0], 0, -1)]
        dual, totals = jnp.moveaxis(cotangent, 0, -1), [jnp.zeros_like(array) for array in arrays]
        for index, stage in reversed(list(enumerate(stages))):
            numbers, pull = jax.vjp(functools.partial(self._numbers, context, stage), arrays)
            state = states[index + isinstance(stage.step, Multiplexer)]
            _, dual, gradient = stage.rules.backward(
                stage.step, numbers, state, dual, self.evolve.setting(context)
            )
            totals = list(map(jnp.add, totals, pull(gradient())[0]))
        totals.append(unbatched_like(start, jnp.moveaxis(dual, -1, 0)))
        return [totals[index] for index in wanted]

    def _stages(self, context: Context, start: Array) -> list[_Stage]:
        """The steps to run, or none if a kernel applies."""
        program, setting, stages = self.evolve.program, self.evolve.setting(context), []
        wires, samples = tuple(range(program.num_wires)), math.prod(context.batch)
        pools = [
            Pool(operand.item, operand.is_complex, per_sample)
            for operand, per_sample in zip(program.operands, context.per_sample)
        ]
        for ops in direct_groups(program):
            reads = tuple((pools[r.operand], r.operand, r.offset) for _, _, r, _ in ops if r)
            action, own = ops[0].action, [pool for pool, _, _ in reads]
            assert isinstance(action, ArrayAction)
            if action.kind == "multiplexer":
                in_sweep = multiplexer_step(ops, (PLANE, *wires), own)
                if multiplexer_method(in_sweep, samples, setting) == "Pallas":
                    return []
                stages.append(_Stage(multiplexer_step(ops, wires, own), MULTIPLEXER_RULES, reads))
                continue
            step, reals = Register(action, own[0], unitary=False), 2 * samples * len(start)
            if action.kind == "circulant" and (
                circulant_method(step, reals, start.real.dtype.itemsize, setting) == "Pallas"
            ):
                return []
            stages.append(_Stage(step, REGISTER_RULES, reads))
        return stages

    def _numbers(self, context: Context, stage: _Stage, arrays: Sequence[Array]) -> Array:
        values: dict[Pool, list[Array]] = {}
        for pool, operand, item in stage.reads:
            count, batch = self.evolve.program.operands[operand].count, context.batch
            items = arrays[operand].reshape(count, *pool.item, *batch * pool.per_sample)
            values.setdefault(pool, []).append(items[item])
        return stage.rules.numbers(stage.step, Operand(None, values))  # type: ignore

    def _states(
        self, context: Context, stages: Sequence[_Stage], operands: Sequence[Array]
    ) -> list[Array]:
        """The input of each stage, then the result."""
        states = [jnp.moveaxis(over_batch(operands[-1], context.batch), 0, -1)]
        setting = self.evolve.setting(context)
        for stage in stages:
            numbers = self._numbers(context, stage, operands[:-1])
            # Fused into each other, passes would compute each amplitude several times.
            state = setting.fence(states[-1]) if len(states) > 1 else states[-1]
            states.append(stage.rules.forward(stage.step, numbers, state, setting))
        return states
