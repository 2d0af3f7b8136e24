"""Walking an executable's pieces, forward and backward.

Tables and loops are two nested scans. The outer one prepares a chunk of passes, so that their
window matrices are built together, and the inner one runs a pass at a time.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.xla import Target, in_place
from qjax._autodiff.sweep_call import replaced
from qjax._backends.fused.adjoint import BoundStep, run_backward, run_forward
from qjax._backends.fused.executable import (
    Intervals,
    Loop,
    Passes,
    Piece,
    Stage,
    StepTable,
    Unrolled,
)
from qjax._backends.fused.pools import Pools, StepInputs, add_to_pools, read_pools

States = tuple[Array, Array]  # ψ and λ


class Carry(NamedTuple):
    """What the backward sweep hands from one piece to the one before."""

    states: States
    gradients: Pools


class _Chunk(NamedTuple):
    """Some passes of a scan, ready to be prepared."""

    addresses: Pools
    prepare: Callable[[Pools], list[StepInputs]]  # gives each pass's inputs, stacked
    choices: Any  # in a table, each pass's case and row
    length: int


@dataclass(frozen=True)
class Sweep:
    pools: Pools
    target: Target
    keeps: bool = False  # whether to keep the input of each step that cannot be undone
    trained: frozenset[int] = frozenset()  # the operands whose gradients are wanted

    def forward(self, pieces: Sequence[Piece], passes: Passes, state: Array) -> tuple[Array, Any]:
        """The final state, and for each piece the states that it kept."""
        all_kept = []
        for piece in pieces:
            if isinstance(piece, Unrolled):
                values = read_pools(self.pools, piece.inputs.addresses(passes))
                state, kept = self._run(
                    piece.stages, piece.inputs.prepare(self.target, values), state
                )
            elif isinstance(piece, Intervals):
                run_interval = functools.partial(self._run_interval, piece, passes)
                state, kept = lax.scan(run_interval, state, piece.rows)
            else:
                run_chunk = functools.partial(self._run_chunk, piece, passes)
                state, kept = lax.scan(run_chunk, state, _chunks(piece))
            all_kept.append(kept)
        return state, all_kept

    def backward(
        self, pieces: Sequence[Piece], passes: Passes, carry: Carry, all_kept: Any
    ) -> Carry:
        for piece, kept in reversed(list(zip(pieces, all_kept or [None] * len(pieces)))):
            if isinstance(piece, Unrolled):
                prepare = functools.partial(piece.inputs.prepare, self.target)
                undo = functools.partial(self._undo, piece.stages, kept, in_loop=bool(passes))
                carry = self._accumulate(piece.inputs.addresses(passes), prepare, undo, carry)
            elif isinstance(piece, Intervals):
                undo_interval = functools.partial(self._undo_interval, piece, passes)
                carry, _ = lax.scan(undo_interval, carry, (piece.rows, kept), reverse=True)
            else:
                undo_chunk = functools.partial(self._undo_chunk, piece, passes)
                carry, _ = lax.scan(undo_chunk, carry, (_chunks(piece), kept), reverse=True)
        return carry

    def _accumulate(
        self, addresses: Pools, prepare: Callable[..., Any], undo: Callable[..., Any], carry: Carry
    ) -> Carry:
        """Undoes some steps, and adds the gradients by their inputs to those by the pools."""
        inputs, to_values = jax.vjp(prepare, read_pools(self.pools, addresses))
        states, by_inputs = undo(inputs, carry.states)
        (by_values,) = to_values(by_inputs)
        return Carry(states, add_to_pools(carry.gradients, addresses, by_values))

    # Stages

    def _run(
        self, stages: Sequence[Stage], inputs: list[StepInputs], state: Array
    ) -> tuple[Array, list[Array | None]]:
        all_kept = []
        for stage, own_inputs in zip(stages, inputs):
            kept = None
            for step in stage.steps:
                if self.keeps and not step.is_reversible:
                    kept = state
                state = run_forward(BoundStep(step, own_inputs), state, self.target)
            all_kept.append(kept)
        return state, all_kept

    def _undo(
        self,
        stages: Sequence[Stage],
        kept: Any,
        inputs: list[StepInputs],
        states: States,
        in_loop: bool = False,
    ) -> tuple[States, list[StepInputs]]:
        """The states before `stages`, and the gradient by each stage's inputs."""
        last_first: list[tuple[int, BoundStep]] = []
        for index, stage in reversed(list(enumerate(stages))):
            for step in reversed(stage.steps):
                is_trained = step is stage.steps[-1] and not stage.operands.isdisjoint(self.trained)
                kept_input = None if step.is_reversible else kept[index]
                last_first.append((index, BoundStep(step, inputs[index], is_trained, kept_input)))

        def undo_steps(steps: list[tuple[int, BoundStep]], carry: Any) -> Any:
            (state, cotangent), found = carry[0], {}
            for index, bound in steps:
                state, cotangent, gradient = run_backward(bound, state, cotangent, self.target)
                if bound.is_trained:
                    found[index] = gradient
            return (state, cotangent), found

        gradients = jax.tree.map(jnp.zeros_like, inputs)
        # In a loop, XLA keeps the carry's ψ and λ apart from the two pairs that the steps pass
        # back and forth, which makes six states. Taken two at a time and in place, the first step
        # writes to a scratch pair and the second back to the carry, which makes four.
        for start in range(0, len(last_first), 2):
            two = last_first[start : start + 2]
            undo = functools.partial(undo_steps, two)
            carry = states, {index: gradients[index] for index, bound in two if bound.is_trained}
            if in_loop and self.target.saves_copies(states[0]):
                states, found = in_place(undo, carry)
            else:
                states, found = undo(carry)
            gradients = replaced(gradients, list(found), list(found.values()))
        return states, gradients

    # Intervals

    def _run_interval(self, piece: Intervals, passes: Passes, state: Array, row: Any) -> Any:
        """The interval's output, and its input as a checkpoint."""
        forgetful = dataclasses.replace(self, keeps=False)
        return forgetful.forward([piece.interval(row)], passes, state)[0], state

    def _undo_interval(self, piece: Intervals, passes: Passes, carry: Carry, pair: Any) -> Any:
        row, checkpoint = pair
        interval = [piece.interval(row)]
        _, kept = self.forward(interval, passes, checkpoint)
        return self.backward(interval, passes, carry, kept), None

    # Scans

    def _open_chunk(self, piece: Loop | StepTable, passes: Passes, each: Any) -> _Chunk:
        if isinstance(piece, StepTable):
            inputs, *choices = each
            prepare = jax.vmap(lambda inputs, values: inputs.prepare(self.target, values))
            length = piece.case.shape[1]
            return _Chunk(
                inputs.addresses(passes), functools.partial(prepare, inputs), choices, length
            )
        inputs, indices = _flat_body(piece).inputs, each + lax.iota(jnp.int32, piece.chunk)[:, None]
        prepare = jax.vmap(functools.partial(inputs.prepare, self.target), axis_size=piece.chunk)
        return _Chunk(
            inputs.addresses(passes | {piece.nesting: indices}), prepare, None, piece.chunk
        )

    def _run_chunk(self, piece: Loop | StepTable, passes: Passes, state: Array, each: Any) -> Any:
        if isinstance(piece, Loop) and piece.chunk == 1:
            return self.forward(piece.body, passes | {piece.nesting: each}, state)

        def run_pass(state: Array, one_pass: Any) -> tuple[Array, Any]:
            inputs, choice = one_pass
            if isinstance(piece, Loop):
                return self._run(_flat_body(piece).stages, inputs, state)
            # All cases must return the same, so if one keeps a state then every one does.
            keeps = self.keeps and not piece.is_reversible

            def run_case(stage: Stage, state: Array) -> tuple[Array, Any]:
                result, (kept,) = self._run([stage], inputs, state)
                if keeps and kept is None:
                    kept = state
                return result, [kept]

            return self._choose(piece, choice, run_case, state, [state if keeps else None])

        chunk = self._open_chunk(piece, passes, each)
        inputs = chunk.prepare(read_pools(self.pools, chunk.addresses))
        return lax.scan(run_pass, state, (inputs, chunk.choices), chunk.length)

    def _undo_chunk(self, piece: Loop | StepTable, passes: Passes, carry: Carry, pair: Any) -> Any:
        each, all_kept = pair
        if isinstance(piece, Loop) and piece.chunk == 1:
            return self.backward(piece.body, passes | {piece.nesting: each}, carry, all_kept), None

        def undo_pass(states: States, one_pass: Any) -> Any:
            inputs, choice, kept = one_pass
            if isinstance(piece, Loop):
                return self._undo(_flat_body(piece).stages, kept, inputs, states, in_loop=True)

            def undo_case(stage: Stage, states: States) -> Any:
                return self._undo([stage], kept, inputs, states)

            no_gradient = jax.tree.map(jnp.zeros_like, inputs)
            return self._choose(piece, choice, undo_case, states, no_gradient)

        chunk = self._open_chunk(piece, passes, each)

        def undo(inputs: Any, states: States) -> Any:
            stacked = inputs, chunk.choices, all_kept
            return lax.scan(undo_pass, states, stacked, chunk.length, reverse=True)

        return self._accumulate(chunk.addresses, chunk.prepare, undo, carry), None

    def _choose(
        self, table: StepTable, choice: Any, run: Callable[..., Any], states: Any, idle: Any
    ) -> Any:
        """`run(stage, states)` for the chosen stage, or `(states, idle)` on an idle pass."""
        case, row = choice

        def branch(stage: Stage, carry: Any) -> Any:
            steps = jax.tree.map(lambda a: lax.dynamic_index_in_dim(a, row, 0, False), stage.steps)
            return run(stage._replace(steps=steps), carry[0])

        branches: list[Any] = [functools.partial(branch, stage) for stage in table.cases]
        carry = states, idle
        if self.target.saves_copies(jax.tree.leaves(states)[0]):
            for number, each in enumerate(branches):
                carry = in_place(each, carry, case == number)
            return carry
        # The cases of an interval are traced, so it may have idle passes.
        if not isinstance(table.case, np.ndarray) or table.case.max() == len(table.cases):
            branches.append(lambda carry: carry)
        return lax.switch(case, branches, carry)


def _flat_body(loop: Loop) -> Unrolled:
    """Only a loop of one unrolled piece is run in chunks of several passes."""
    (piece,) = loop.body
    assert isinstance(piece, Unrolled)
    return piece


def _chunks(piece: Loop | StepTable) -> Any:
    """What the outer scan runs over: a table's arrays, or each chunk's first pass."""
    if isinstance(piece, StepTable):
        return piece.inputs, piece.case, piece.row
    return piece.start + piece.chunk * lax.iota(jnp.int32, piece.chunks)
