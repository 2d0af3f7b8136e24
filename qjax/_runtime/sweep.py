"""Running a plan's blocks, loops and tables: forward, and backward by the adjoint method."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._compiler.steps import SHARED_ANGLES, Block, Inputs, Lookup, Loop, Part, Pool, Stage
from qjax._runtime.arithmetic import Setting, take_rows
from qjax._runtime.matrices import window_matrix
from qjax._runtime.rules import Operand
from qjax._runtime.steps import is_reversible, step_backward, step_forward

Pools = dict[Pool, Array]
Passes = dict[int, Array]  # the pass that each enclosing loop is on, by its height


class Adjoint(NamedTuple):
    """What the backward sweep carries."""

    state: Array
    cotangent: Array
    gradients: Pools


def _addresses(inputs: Inputs, passes: Passes) -> Pools:
    return {
        pool: reads[..., 0] + sum(reads[..., height] * index for height, index in passes.items())
        for pool, reads in inputs.reads.items()
    }


@jax.custom_jvp
def _unstack(matrices: Array) -> list[Array]:
    """By gathers, which share one kernel; XLA would compile a new one for each slice."""
    count, size, _ = matrices.shape
    if count == 1:
        return [matrices[0]]
    rows = np.arange(count * size, dtype=np.uint32).reshape(count, size)
    return [take_rows(matrices.reshape(-1, size), each) for each in rows]


_unstack.defjvp(lambda primals, tangents: (_unstack(*primals), list(jnp.unstack(*tangents))))


def _prepare(setting: Setting, inputs: Inputs, values: Pools) -> list[Operand]:
    """Each stage's numbers, from the `values` that its stretch read."""
    matrices, pieces = [], {}
    for pool, array in values.items():
        starts = [start for s in inputs.shares for p, start, _ in s.reads if p == pool]
        for_windows, *rest = jnp.split(array, starts)
        pieces[pool] = for_windows, iter(rest)
    if (tables := inputs.windows) is not None:
        count = len(tables.runs)
        used = {
            p: pieces[p][0].reshape(count, -1, *p.item) for p in (SHARED_ANGLES, *tables.operators)
        }
        matrices = _unstack(
            jax.vmap(functools.partial(window_matrix, setting=setting))(tables, used)
        )
    return [
        Operand(
            None if share.window is None else matrices[share.window],
            {pool: next(pieces[pool][1]) for pool, _, _ in share.reads},
        )
        for share in inputs.shares
    ]


@dataclass(frozen=True)
class Sweep:
    """One pass over a plan."""

    pools: Pools
    setting: Setting
    keeps: bool = False  # whether to keep the input of each step that cannot be undone
    trained: frozenset[int] = frozenset()  # the operands whose gradients are wanted

    def forward(
        self, parts: Sequence[Part], passes: Passes, state: Array
    ) -> tuple[Array, list[Any]]:
        kept = []
        for part in parts:
            if isinstance(part, Block):
                operands = _prepare(
                    self.setting, part.inputs, self._read(_addresses(part.inputs, passes))
                )
                state, saved = self._stages_forward(part.stages, operands, state)
            else:
                chunk = functools.partial(self._chunk_forward, part, passes)
                state, saved = lax.scan(chunk, state, _chunks(part))
            kept.append(saved)
        return state, kept

    def backward(self, parts: Sequence[Part], passes: Passes, carry: Adjoint, kept: Any) -> Adjoint:
        for part, saved in reversed(list(zip(parts, kept or [None] * len(parts)))):
            if isinstance(part, Block):
                prepare = functools.partial(_prepare, self.setting, part.inputs)
                undo = functools.partial(self._stages_backward, part.stages, kept=saved)
                carry = self._differentiate(_addresses(part.inputs, passes), prepare, undo, carry)
            else:
                chunk = functools.partial(self._chunk_backward, part, passes)
                carry, _ = lax.scan(chunk, carry, (_chunks(part), saved), reverse=True)
        return carry

    def _read(self, addresses: Pools) -> Pools:
        return {p: take_rows(self.pools[p], rows, unique=False) for p, rows in addresses.items()}

    def _differentiate(
        self,
        addresses: Pools,
        prepare: Callable[..., Any],
        undo: Callable[..., Any],
        carry: Adjoint,
    ) -> Adjoint:
        """Undoes a stretch; autodiff takes the cotangents of its matrices on to its angles."""
        operands, pull = jax.vjp(prepare, self._read(addresses))
        (state, cotangent), found = undo((carry.state, carry.cotangent), operands)
        (by_read,) = pull(found)
        gradients = {
            pool: total.at[addresses[pool]].add(by_read[pool], mode="promise_in_bounds")
            if pool in addresses
            else total
            for pool, total in carry.gradients.items()
        }
        return Adjoint(state, cotangent, gradients)

    # Stages

    def _stages_forward(
        self, stages: Sequence[Stage], operands: Sequence[Operand], state: Array
    ) -> tuple[Array, list[Any]]:
        kept = []
        for stage, operand in zip(stages, operands):
            saved = None
            for step in stage.steps:
                saved = state if self.keeps and not is_reversible(step) else None
                state = step_forward(step, operand, state, self.setting)
            kept.append(saved)
        return state, kept

    def _stages_backward(
        self, stages: Sequence[Stage], pair: tuple[Array, Array], operands: list[Operand], kept: Any
    ) -> tuple[tuple[Array, Array], list[Operand]]:
        found = list(operands)
        for index, stage in reversed(list(enumerate(stages))):
            found[index] = jax.tree.map(jnp.zeros_like, operands[index])
            trained = bool(stage.sources & self.trained)
            for step in reversed(stage.steps):
                state = pair[0] if is_reversible(step) else kept[index]
                *pair, gradient = step_backward(  # type: ignore
                    step, operands[index], state, pair[1], trained, self.setting
                )
                if trained:
                    found[index], trained = gradient, False
        return tuple(pair), found

    # Scans. A chunk of passes has its matrices built together, and then runs one pass at a time.

    def _chunk_forward(self, part: Loop | Lookup, passes: Passes, state: Array, chunk: Any) -> Any:
        if isinstance(part, Loop) and part.chunk == 1:
            return self.forward(part.body, passes | {part.height: chunk}, state)
        addresses, prepare = _chunk_inputs(self.setting, part, passes, chunk)
        operands = prepare(self._read(addresses))
        if isinstance(part, Loop):
            stages = _only_block(part).stages
            return lax.scan(lambda s, each: self._stages_forward(stages, each, s), state, operands)

        def run(state: Array, each: Any) -> tuple[Array, Any]:
            operands, case, row = each

            def branch(stages: list[Stage], state: Array) -> tuple[Array, Any]:
                result, kept = self._stages_forward(stages, operands, state)
                return result, [(state if kept[0] is None else kept[0]) if keeps else None]

            return _switch(part, case, row, branch, state)

        keeps = self.keeps and not all(is_reversible(case.steps[-1]) for case in part.cases)
        return lax.scan(run, state, (operands, *chunk[1:]))

    def _chunk_backward(
        self, part: Loop | Lookup, passes: Passes, carry: Adjoint, each: Any
    ) -> Any:
        chunk, kept = each
        if isinstance(part, Loop) and part.chunk == 1:
            return self.backward(part.body, passes | {part.height: chunk}, carry, kept), None

        def run(pair: tuple[Array, Array], each: Any) -> Any:
            operands, saved, *choice = each
            undo = functools.partial(self._stages_backward, operands=operands, kept=saved)
            if isinstance(part, Loop):
                return undo(_only_block(part).stages, pair)
            return _switch(part, *choice, undo, pair)  # type: ignore

        def undo(pair: tuple[Array, Array], operands: Any) -> Any:
            choices = chunk[1:] if isinstance(part, Lookup) else ()
            return lax.scan(run, pair, (operands, kept, *choices), reverse=True)

        return self._differentiate(
            *_chunk_inputs(self.setting, part, passes, chunk), undo, carry
        ), None


def _only_block(loop: Loop) -> Block:
    (block,) = loop.body
    assert isinstance(block, Block)
    return block


def _chunks(part: Loop | Lookup) -> Any:
    if isinstance(part, Lookup):
        return part.inputs, part.case, part.row
    return part.start + part.chunk * lax.iota(np.int32, part.chunks)


def _chunk_inputs(
    setting: Setting, part: Loop | Lookup, passes: Passes, chunk: Any
) -> tuple[Pools, Any]:
    """What a chunk reads, and the function that makes each pass's operands from that."""
    if isinstance(part, Lookup):
        return _addresses(chunk[0], passes), functools.partial(
            jax.vmap(functools.partial(_prepare, setting)), chunk[0]
        )
    inputs = _only_block(part).inputs
    indices = chunk + lax.iota(np.int32, part.chunk)[:, None]
    prepare = jax.vmap(functools.partial(_prepare, setting, inputs), axis_size=part.chunk)
    return _addresses(inputs, passes | {part.height: indices}), prepare


def _switch(part: Lookup, case: Array, row: Array, run: Callable[..., Any], carry: Any) -> Any:
    def branch(stage: Stage, carry: Any) -> Any:
        steps = jax.tree.map(
            lambda table: lax.dynamic_index_in_dim(table, row, 0, False), stage.steps
        )
        return run([stage._replace(steps=steps)], carry)

    idle = [Stage((), frozenset())] * bool(part.case.max() == len(part.cases))
    return lax.switch(case, [functools.partial(branch, s) for s in (*part.cases, *idle)], carry)
