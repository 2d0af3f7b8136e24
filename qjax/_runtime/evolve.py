"""A program as a differentiable map from its operands and initial state to its final state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from qjax._compiler.cost import Costs
from qjax._compiler.emit import Compiled, compile_program
from qjax._compiler.lowering import lower
from qjax._compiler.nodes import Facts
from qjax._compiler.program import Program
from qjax._compiler.steps import SHARED_ANGLES
from qjax._runtime.arithmetic import Setting, over_batch, unbatched_like
from qjax._runtime.inputs import Pools
from qjax._runtime.memory import FORWARD_COPIES, GRADIENT_COPIES, check_memory
from qjax._runtime.primitive import Context
from qjax._runtime.sweep import Adjoint, Sweep


@dataclass(frozen=True)
class Evolve:
    """The `Rule` of a circuit. Its states hold the real parts, then the imaginary parts."""

    program: Program
    precision: Any
    is_linear: ClassVar[bool] = True

    def shapes(self) -> list[tuple[int, ...]]:
        return [(2 << len(lower(self.program).wires),)]

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        compiled, pools = self._compile(context, operands)
        sweep = Sweep(pools, self.setting(context))
        state, _ = sweep.forward(compiled.parts, {}, over_batch(operands[-1], context.batch))
        return [sweep.setting.fence(state)]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        compiled, pools = self._compile(context, operands)
        setting = self.setting(context)
        sweep = Sweep(pools, setting, compiled.kept_states > 0, frozenset(wanted))
        kept = None
        if compiled.kept_states > 0:
            # Which states to keep depends on the plan, which the forward call's type cannot.
            _, kept = sweep.forward(compiled.parts, {}, over_batch(operands[-1], context.batch))
        homes = [compiled.homes[index] for index in wanted if index < len(compiled.homes)]
        zeros = {pool: jnp.zeros_like(pools[pool]) for pool, _ in homes}
        end = sweep.backward(compiled.parts, {}, Adjoint((outputs[0], cotangent), zeros), kept)

        found = []
        for index, (pool, start) in zip(wanted, homes):
            items = end.gradients[pool][start : start + self.program.operands[index].count]
            found.append(items.reshape(operands[index].shape))
        return found + [unbatched_like(operands[-1], end.states[1])] * (len(wanted) - len(homes))

    def setting(self, context: Context) -> Setting:
        return context.setting._replace(precision=self.precision)

    def check_memory(self, context: Context, real_bytes: int, kept_states: int = 0) -> None:
        """A gradient is refused at its forward sweep, before that has spent any time."""
        if context.placement is None:
            return
        state_bytes = context.samples * self.shapes()[0][0] * real_bytes
        what = f"{self.program.num_wires} wires and a batch of {context.samples}"
        if context.for_gradient:
            copies, what = GRADIENT_COPIES + kept_states, f"A derivative on {what}"
        else:
            copies, what = FORWARD_COPIES, f"A run on {what}"
        check_memory(context.placement, state_bytes, copies, what)

    def _compile(self, context: Context, operands: Sequence[Array]) -> tuple[Compiled, Pools]:
        facts, wires = Facts(context.per_sample[:-1]), lower(self.program).wires
        state = operands[-1]
        costs = Costs(
            context.setting.platform, max(1, context.samples), state.dtype.itemsize, len(wires)
        )
        compiled = compile_program(self.program, facts, costs)
        self.check_memory(context, costs.real_bytes, compiled.kept_states)

        pieces = {SHARED_ANGLES: [jnp.ones_like(state, shape=(1,))]}
        for array, operand, (pool, _) in zip(operands, self.program.operands, compiled.homes):
            batch = context.batch if pool.per_sample else ()
            pieces.setdefault(pool, []).append(array.reshape(operand.count, *pool.item, *batch))
        return compiled, {pool: jnp.concatenate(arrays) for pool, arrays in pieces.items()}
