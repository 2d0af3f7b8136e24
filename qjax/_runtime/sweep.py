"""Running a plan's blocks, loops and tables: forward, and backward by the adjoint method.

With ψₖ = Uₖ ψₖ₋₁ and λ the cotangent of ψ, the backward sweep undoes one step at a time:

    ψₖ₋₁ = Uₖ† ψₖ        λₖ₋₁ = Uₖ† λₖ        cotangent of Uₖ = λₖ ψₖ₋₁†

Ordinary autodiff then takes the cotangents of a stretch's matrices on to its angles.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._compiler.steps import Block, Lookup, Loop, Part, Stage, Step
from qjax._runtime.arithmetic import SMALL_STATE, Setting
from qjax._runtime.inputs import Passes, Pools, add_at, addresses, prepare, read
from qjax._runtime.rules import Operand
from qjax._runtime.steps import is_reversible, step_backward, step_forward

States = tuple[Array, Array]  # ψ and λ


class Adjoint(NamedTuple):
    """What the backward sweep carries."""

    states: States
    gradients: Pools


@dataclass(frozen=True)
class Sweep:
    pools: Pools
    setting: Setting
    keeps: bool = False  # whether to keep the input of each step that cannot be undone
    trained: frozenset[int] = frozenset()  # the operands whose gradients are wanted

    def forward(self, parts: Sequence[Part], passes: Passes, state: Array) -> tuple[Array, Any]:
        kept = []
        for part in parts:
            if isinstance(part, Block):
                values = read(self.pools, addresses(part.inputs, passes))
                operands = prepare(self.setting, part.inputs, values)
                state, saved = self._run(part.stages, state, operands)
            else:
                state, saved = lax.scan(
                    partial(self._run_chunk, part, passes), state, _chunks(part)
                )
            kept.append(saved)
        return state, kept

    def backward(self, parts: Sequence[Part], passes: Passes, carry: Adjoint, kept: Any) -> Adjoint:
        for part, saved in reversed(list(zip(parts, kept or [None] * len(parts)))):
            if isinstance(part, Block):
                rows, make = (
                    addresses(part.inputs, passes),
                    partial(prepare, self.setting, part.inputs),
                )
                undo = partial(self._undo, part.stages, kept=saved, in_loop=bool(passes))
                carry = self._accumulate(rows, make, undo, carry)
            else:
                undo = partial(self._undo_chunk, part, passes)
                carry, _ = lax.scan(undo, carry, (_chunks(part), saved), reverse=True)
        return carry

    def _accumulate(
        self, rows: Pools, make: Callable[..., Any], undo: Callable[..., Any], carry: Adjoint
    ) -> Adjoint:
        operands, pull = jax.vjp(make, read(self.pools, rows))
        states, by_operand = undo(carry.states, operands)
        return Adjoint(states, add_at(carry.gradients, rows, *pull(by_operand)))

    # Stages

    def _run(self, stages: Sequence[Stage], state: Array, operands: list[Operand]) -> Any:
        kept = []
        for stage, operand in zip(stages, operands):
            saved = None
            for step in stage.steps:
                saved = state if self.keeps and not is_reversible(step) else None
                state = step_forward(step, operand, state, self.setting)
            kept.append(saved)
        return state, kept

    def _undo(
        self,
        stages: Sequence[Stage],
        states: States,
        operands: list[Operand],
        kept: Any,
        in_loop: bool = False,
    ) -> tuple[States, list[Operand]]:
        def undo_steps(steps: list[tuple[int, Step]], carry: Any) -> Any:
            (state, cotangent), found = carry[0], dict(carry[1])
            for index, step in steps:
                trained = step is stages[index].steps[-1] and bool(
                    stages[index].sources & self.trained
                )
                state = state if is_reversible(step) else kept[index]
                state, cotangent, gradient = step_backward(
                    step, operands[index], state, cotangent, trained, self.setting
                )
                found[index] = gradient if trained else found[index]
            return (state, cotangent), found

        steps = [(index, step) for index, stage in enumerate(stages) for step in stage.steps][::-1]
        found = jax.tree.map(jnp.zeros_like, operands)
        # Two steps go out to scratch memory and back. A loop's own buffers would otherwise sit
        # idle beside the two pairs of states that its steps pass between them.
        for two in (steps[start : start + 2] for start in range(0, len(steps), 2)):
            carry, undo = (
                (states, {index: found[index] for index, _ in two}),
                partial(undo_steps, two),
            )
            if in_loop and self._saves_copies(states):
                states, changed = _in_place(lax.optimization_barrier(True), undo, carry)
            else:
                states, changed = undo(carry)
            found = [changed.get(index, old) for index, old in enumerate(found)]
        return states, found

    def _saves_copies(self, carry: Any) -> bool:
        """Whether to use `_in_place`, which has no reverse rule, and would stall a GPU."""
        is_large = jax.tree.leaves(carry)[0].size >= SMALL_STATE
        return is_large and self.setting.is_final and self.setting.platform == "cpu"

    # Scans. A chunk of passes has its matrices built together, and then runs one pass at a time.

    def _run_chunk(self, part: Loop | Lookup, passes: Passes, state: Array, chunk: Any) -> Any:
        if isinstance(part, Loop) and part.chunk == 1:
            return self.forward(part.body, passes | {part.height: chunk}, state)

        def run(state: Array, each: Any) -> tuple[Array, Any]:
            operands, choice = each
            if isinstance(part, Loop):
                return self._run(_only_block(part).stages, state, operands)
            keeps = self.keeps and not all(is_reversible(case.steps[-1]) for case in part.cases)

            def run_case(stages: list[Stage], state: Array) -> tuple[Array, Any]:
                result, (saved,) = self._run(stages, state, operands)
                return result, [(state if saved is None else saved) if keeps else None]

            return self._choose(part, choice, run_case, state, [state if keeps else None])

        rows, make, choices = self._open_chunk(part, passes, chunk)
        return lax.scan(run, state, (make(read(self.pools, rows)), choices), _chunk_size(part))

    def _undo_chunk(self, part: Loop | Lookup, passes: Passes, carry: Adjoint, each: Any) -> Any:
        chunk, kept = each
        if isinstance(part, Loop) and part.chunk == 1:
            return self.backward(part.body, passes | {part.height: chunk}, carry, kept), None

        def undo_pass(states: States, each: Any) -> Any:
            operands, choice, saved = each
            undo = partial(self._undo, operands=operands, kept=saved)
            if isinstance(part, Loop):
                return undo(_only_block(part).stages, states, in_loop=True)
            return self._choose(part, choice, undo, states, jax.tree.map(jnp.zeros_like, operands))

        def undo(states: States, operands: Any) -> Any:
            return lax.scan(
                undo_pass, states, (operands, choices, kept), _chunk_size(part), reverse=True
            )

        rows, make, choices = self._open_chunk(part, passes, chunk)
        return self._accumulate(rows, make, undo, carry), None

    def _open_chunk(
        self, part: Loop | Lookup, passes: Passes, chunk: Any
    ) -> tuple[Pools, Any, Any]:
        """What a chunk reads, what makes each pass's operands of that, and each pass's case."""
        if isinstance(part, Lookup):
            inputs, *choices = chunk
            make = partial(jax.vmap(partial(prepare, self.setting)), inputs)
            return addresses(inputs, passes), make, choices
        inputs, indices = _only_block(part).inputs, chunk + lax.iota(jnp.int32, part.chunk)[:, None]
        make = jax.vmap(partial(prepare, self.setting, inputs), axis_size=part.chunk)
        return addresses(inputs, passes | {part.height: indices}), make, None

    def _choose(
        self, part: Lookup, choice: Any, run: Callable[..., Any], carry: Any, idle: Any
    ) -> Any:
        """`run` of the chosen stage and `carry`; or `(carry, idle)` on a pass that has no stage."""
        case, row = choice

        def run_case(stage: Stage, pair: Any) -> Any:
            steps = jax.tree.map(lambda t: lax.dynamic_index_in_dim(t, row, 0, False), stage.steps)
            return run([stage._replace(steps=steps)], pair[0])

        branches, pair = [partial(run_case, stage) for stage in part.cases], (carry, idle)
        branches += [lambda pair: pair] * bool(part.case.max() == len(part.cases))
        if not self._saves_copies(carry):
            return lax.switch(case, branches, pair)
        for index, branch in enumerate(branches[: len(part.cases)]):
            pair = _in_place(case == index, branch, pair)
        return pair


def _in_place(condition: Any, update: Callable[[Any], Any], carry: Any) -> Any:
    """`update(carry)` in the buffers of `carry`, if `condition`: a loop of one pass or none."""
    return lax.while_loop(lambda c: c[0], lambda c: (False, update(c[1])), (condition, carry))[1]


def _only_block(loop: Loop) -> Block:
    (block,) = loop.body
    assert isinstance(block, Block)
    return block


def _chunk_size(part: Loop | Lookup) -> int:
    return part.chunk if isinstance(part, Loop) else part.case.shape[1]


def _chunks(part: Loop | Lookup) -> Any:
    if isinstance(part, Lookup):
        return part.inputs, part.case, part.row
    return part.start + part.chunk * lax.iota(jnp.int32, part.chunks)
