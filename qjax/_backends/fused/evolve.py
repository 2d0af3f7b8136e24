"""A program as a differentiable map from its operands and initial state to its final state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from qjax._arrays.memory import Copies, require_memory
from qjax._arrays.planes import index_bits, over_batch, unbatched_like
from qjax._autodiff.rule import Context
from qjax._backends.fused.assemble import assemble
from qjax._backends.fused.checkpoints import count_kept, with_checkpoints
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.executable import Executable
from qjax._backends.fused.pools import Pool, Pools, join_pools, pools_of
from qjax._backends.fused.sweep import Carry, Sweep
from qjax._program.lowering import LoweredProgram


def conditions_of(program: LoweredProgram, context: Context, real_bytes: int) -> Conditions:
    """`context` has the program's operands first, and then the state."""
    pools = pools_of(program.operands, context.per_sample)
    batch = max(1, context.samples)
    platform, num_wires = context.target.platform, len(program.wires)
    return Conditions(platform, batch, real_bytes, num_wires, pools, program.is_real)


@dataclass(frozen=True)
class Evolve:
    """The `Rule` of a program. Its states are planes."""

    program: LoweredProgram
    precision: Any
    is_linear: ClassVar[bool] = True

    def shapes(self) -> list[tuple[int, ...]]:
        return [(1 << len(index_bits(self.program.wires, self.program.is_real)),)]

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        executable, _, pools = self._prepare(context, operands)
        sweep = Sweep(pools, context.target._replace(precision=self.precision))
        state, _ = sweep.forward(executable.pieces, {}, over_batch(operands[-1], context.batch))
        return [sweep.target.fence(state)]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        executable, pool_of, pools = self._prepare(context, operands)
        target, initial = context.target._replace(precision=self.precision), operands[-1]
        pieces = with_checkpoints(executable.pieces)
        kept_states = count_kept(pieces)
        sweep = Sweep(pools, target, kept_states > 0, frozenset(wanted))
        final, kept = outputs[0], None
        if sweep.keeps:
            copies = Copies().gradient + kept_states
            final = require_memory(final, Copies(copies, copies))
            # Which states to keep depends on the plan, which the forward call's type cannot.
            _, kept = sweep.forward(pieces, {}, over_batch(initial, context.batch))

        trained = [index for index in wanted if index < len(pool_of)]
        zeros = {pool_of[index]: jnp.zeros_like(pools[pool_of[index]]) for index in trained}
        end = sweep.backward(pieces, {}, Carry((final, cotangent), zeros), kept)

        found = []
        for index in trained:
            start, count = executable.starts[index], self.program.operands[index].num_items
            items = end.gradients[pool_of[index]][start : start + count]
            found.append(items.reshape(operands[index].shape))
        if len(trained) < len(wanted):
            found.append(unbatched_like(initial, end.states[1]))
        return found

    def _prepare(
        self, context: Context, operands: Sequence[Array]
    ) -> tuple[Executable, tuple[Pool, ...], Pools]:
        """The plan for this context, the pool of each operand, and the pools themselves."""
        *arrays, initial = operands
        conditions = conditions_of(self.program, context, initial.dtype.itemsize)
        executable = assemble(self.program, conditions)

        pools = join_pools(arrays, self.program.operands, conditions.pools, context.batch, initial)
        return executable, conditions.pools, pools
