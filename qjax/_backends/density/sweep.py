"""Running a chain forward, and its gradient backward from checkpoints.

A channel cannot be undone: a reset has no inverse, and that of any other amplifies rounding. So the
backward sweep needs each step's input. A `Checkpoint`, and each chunk of a scan, keeps only its own
first state, and runs forward again when its turn comes.

Each piece has `forward`, which gives the next state and what it keeps, and `backward`. If nothing
is trained, `backward` only applies the transpose, and needs nothing kept.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.xla import SMALL_STATE, Target, take_rows, unstack_by_gathers
from qjax._autodiff.sweep_call import replaced
from qjax._backends.density.recipes import Recipe, RecipeData
from qjax._backends.density.steps import DensityStep
from qjax._backends.fused.pools import Pool, Pools, add_to_pools

Slot = tuple[int, int]  # the number of a recipe, and of one of its stacks


@dataclass(frozen=True)
class Scope:
    """What a piece runs in."""

    pools: Pools
    target: Target
    trained: frozenset[int] = frozenset()  # the operands that the gradient is by
    # The entries that each `Reading` finds; going backward, their cotangents.
    readings: dict[int, Array] = field(default_factory=dict)
    passes: dict[int, Array] = field(default_factory=dict)  # of each enclosing loop, by its nesting
    numbers: dict[Slot, Sequence[Array]] = field(default_factory=dict)
    gradients: dict[Slot, list[Array]] = field(default_factory=dict)  # by those that are trained

    def replace(self, **changes: Any) -> "Scope":
        return dataclasses.replace(self, **changes)


class Back(NamedTuple):
    """What the backward sweep hands from one piece to the one before."""

    cotangent: Array
    totals: Pools  # the gradient by each trained pool


class Piece(Protocol):
    def forward(self, scope: Scope, state: Array) -> tuple[Array, Any]: ...

    def backward(self, scope: Scope, kept: Any, back: Back) -> Back: ...


class Stage(NamedTuple):
    """Steps, of which only the last may take numbers."""

    steps: tuple[DensityStep, ...]
    slot: Slot | None = None
    position: int = 0  # among the slot's numbers
    adds_wire: bool = False  # It then takes only the first column of its matrix.

    def _numbers(self, scope: Scope, step: DensityStep) -> Array | None:
        if self.slot is None or step is not self.steps[-1]:
            return None
        numbers = scope.numbers[self.slot][self.position]
        return numbers[:, :1] if self.adds_wire else numbers

    def forward(self, scope: Scope, state: Array) -> tuple[Array, Any]:
        target, kept = scope.target, None
        for step in self.steps:
            numbers = self._numbers(scope, step)
            step, numbers, (kept,) = target.before_step(step, numbers, [state], step.is_matmul)
            state = step.forward(numbers, kept, target)
        return state, None if self.slot is None else kept

    def backward(self, scope: Scope, kept: Any, back: Back) -> Back:
        target, cotangent = scope.target, back.cotangent
        for step in reversed(self.steps):
            numbers = self._numbers(scope, step)
            step, numbers, (after,) = target.before_step(step, numbers, [cotangent], step.is_matmul)
            cotangent = step.transposed(numbers, after, target)
            if numbers is not None and self.slot in scope.gradients:
                gradient = step.gradient(numbers, kept, after, target)
                # Left for later, the gradient would keep both of its states in memory.
                if cotangent.size >= SMALL_STATE:
                    gradient, cotangent = target.fence((gradient, cotangent))
                if self.adds_wire:
                    gradient = jnp.concatenate([gradient, *[jnp.zeros_like(gradient)] * 3], axis=1)
                scope.gradients[self.slot][self.position] = gradient
        return back._replace(cotangent=cotangent)


class Reading(NamedTuple):
    number: int
    entries: np.ndarray

    def forward(self, scope: Scope, state: Array) -> tuple[Array, Any]:
        found = take_rows(state, self.entries, unique=False)
        # Left for later, the reading would keep this state in memory.
        scope.readings[self.number], state = scope.target.fence((found, state))
        return state, None

    def backward(self, scope: Scope, kept: Any, back: Back) -> Back:
        added = back.cotangent.at[self.entries].add(scope.readings[self.number])
        return back._replace(cotangent=added)


class Series(NamedTuple):
    pieces: Sequence[Piece]

    def forward(self, scope: Scope, state: Array) -> tuple[Array, Any]:
        all_kept = []
        for piece in self.pieces:
            state, kept = piece.forward(scope, state)
            all_kept.append(kept)
        return state, all_kept

    def backward(self, scope: Scope, kept: Any, back: Back) -> Back:
        for index, piece in reversed(list(enumerate(self.pieces))):
            back = piece.backward(scope, kept and kept[index], back)
        return back


class Checkpoint(NamedTuple):
    body: Piece

    def forward(self, scope: Scope, state: Array) -> tuple[Array, Any]:
        return self.body.forward(scope, state)[0], state

    def backward(self, scope: Scope, kept: Any, back: Back) -> Back:
        if scope.trained:
            # Without the fence, XLA could run every checkpoint again at the start.
            state, cotangent = scope.target.fence((kept, back.cotangent))
            _, kept = self.body.forward(scope.replace(readings={}), state)
            back = back._replace(cotangent=cotangent)
        return self.body.backward(scope, kept, back)


class Scan(NamedTuple):
    """`body(row)` for each row of the arrays `rows`."""

    body: Callable[[Any], Piece]
    rows: Any

    def forward(self, scope: Scope, state: Array) -> tuple[Array, Any]:
        return lax.scan(lambda state, row: self.body(row).forward(scope, state), state, self.rows)

    def backward(self, scope: Scope, kept: Any, back: Back) -> Back:
        def one_row(back: Back, pair: Any) -> tuple[Back, None]:
            return self.body(pair[0]).backward(scope, pair[1], back), None

        return lax.scan(one_row, back, (self.rows, kept), reverse=True)[0]


class OnPass(NamedTuple):
    """The body of a loop, on the pass `number`."""

    body: Piece
    nesting: int
    number: Array

    def _scope(self, scope: Scope) -> Scope:
        return scope.replace(passes=scope.passes | {self.nesting: self.number})

    def forward(self, scope: Scope, state: Array) -> tuple[Array, Any]:
        return self.body.forward(self._scope(scope), state)

    def backward(self, scope: Scope, kept: Any, back: Back) -> Back:
        return self.body.backward(self._scope(scope), kept, back)


class TableRows(NamedTuple):
    """A scan whose every pass picks one of a few stages, and a row of its arrays and numbers."""

    cases: Sequence[Stage]  # with their arrays stacked by row
    case: Array
    row: Array

    def _choose(self, run: Callable[..., Any], case: Array, row: Array, *arguments: Any) -> Any:
        def branch(stage: Stage, *arguments: Any) -> Any:
            steps = jax.tree.map(lambda a: lax.dynamic_index_in_dim(a, row, 0, False), stage.steps)
            return run(stage._replace(steps=steps), *arguments)

        return lax.switch(
            case, [functools.partial(branch, each) for each in self.cases], *arguments
        )

    def forward(self, scope: Scope, state: Array) -> tuple[Array, Any]:
        def run(stage: Stage, numbers: dict[Slot, Array], state: Array) -> Array:
            own = {slot: [each] for slot, each in numbers.items()}
            return stage.forward(scope.replace(numbers=own), state)[0]

        def one_row(state: Array, row: Any) -> tuple[Array, Array]:
            return self._choose(run, *row, state), state

        return lax.scan(one_row, state, (self.case, self.row, scope.numbers))

    def backward(self, scope: Scope, kept: Any, back: Back) -> Back:
        def run(stage: Stage, numbers: dict[Slot, Array], state: Any, cotangent: Array) -> Any:
            gradients = {slot: [jnp.zeros_like(numbers[slot])] for slot in scope.gradients}
            own_numbers = {slot: [each] for slot, each in numbers.items()}
            own = scope.replace(numbers=own_numbers, gradients=gradients)
            if stage.slot in gradients:
                for step in stage.steps[:-1]:
                    state = step.forward(None, state, scope.target)
            cotangent = stage.backward(own, state, Back(cotangent, {})).cotangent
            return cotangent, {slot: each for slot, (each,) in gradients.items()}

        rows = self.case, self.row, scope.numbers, kept
        cotangent, gradients = lax.scan(
            lambda cotangent, row: self._choose(run, *row, cotangent),
            back.cotangent,
            rows,
            reverse=True,
        )
        scope.gradients.update(gradients)
        return back._replace(cotangent=cotangent)


class WithNumbers(NamedTuple):
    """A body, and the recipes for its stages' numbers: for shared ones, and for per-sample ones."""

    body: Piece
    recipes: Sequence[Recipe]
    data: Sequence[RecipeData]

    def _addresses(self, scope: Scope, number: int) -> list[list[tuple[Pool, Array]]]:
        def at_pass(reads: Any) -> Array:
            return reads[:, 0] + sum(reads[:, loop] * at for loop, at in scope.passes.items())

        pairs = zip(self.recipes[number].batches, self.data[number].batches)
        return [list(zip(batch.pools, map(at_pass, data.reads))) for batch, data in pairs]

    def _build(self, number: int, values: Any) -> dict[Slot, Any]:
        recipe = self.recipes[number]
        build: Any = functools.partial(recipe.build, self.data[number])
        axes = [[-1 if pool.per_sample else None for pool in each.pools] for each in recipe.batches]
        if jax.tree.leaves(axes):
            build = jax.vmap(build, (axes,), out_axes=-1)
        stacks = build(values)
        if not isinstance(self.body, TableRows):
            stacks = [_unstack(stack) for stack in stacks]
        return {(number, index): stack for index, stack in enumerate(stacks)}

    def forward(self, scope: Scope, state: Array) -> tuple[Array, Any]:
        numbers = {}
        for number in range(len(self.recipes)):
            numbers |= self._build(number, _read(scope, self._addresses(scope, number)))
        return self.body.forward(scope.replace(numbers=numbers), state)

    def _build_and_pull(self, scope: Scope, number: int) -> tuple[dict[Slot, Any], Any]:
        """A recipe's numbers, and what adds their gradients to the totals, if it reads any."""
        addresses, operands = self._addresses(scope, number), self.recipes[number].operands
        values = _read(scope, addresses)
        # Most channels have fixed rates, whose gradients would be slow to compile.
        moved = [index for index, own in enumerate(operands) if own & scope.trained]
        if not moved:
            return self._build(number, values), None
        numbers, pull = jax.vjp(
            lambda own: self._build(number, replaced(values, moved, own)),
            [values[index] for index in moved],
        )

        def add_gradients(totals: Pools, gradients: dict[Slot, Any]) -> Pools:
            (by_values,) = pull({slot: gradients[slot] for slot in numbers})
            for index, own_values in zip(moved, by_values):
                for (pool, rows), by_rows in zip(addresses[index], own_values):
                    totals = add_to_pools(totals, {pool: rows}, {pool: by_rows})
            return totals

        return numbers, add_gradients

    def backward(self, scope: Scope, kept: Any, back: Back) -> Back:
        numbers, gradients, pullbacks = {}, {}, []
        for number in range(len(self.recipes)):
            own, add_gradients = self._build_and_pull(scope, number)
            numbers |= own
            if add_gradients:
                gradients |= jax.tree.map(jnp.zeros_like, own)
                pullbacks.append(add_gradients)

        back = self.body.backward(scope.replace(numbers=numbers, gradients=gradients), kept, back)
        totals = back.totals
        for add_gradients in pullbacks:
            totals = add_gradients(totals, gradients)
        return back._replace(totals=totals)


def _read(scope: Scope, addresses: list[list[tuple[Pool, Array]]]) -> list[list[Array]]:
    return [[take_rows(scope.pools[pool], rows, False) for pool, rows in own] for own in addresses]


def _unstack(stack: Array) -> list[Array]:
    return unstack_by_gathers(stack) if stack.ndim == 3 else list(jnp.unstack(stack))
