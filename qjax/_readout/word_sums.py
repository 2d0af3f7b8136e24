"""The rules for sums of Pauli words on a state: applying them, and their expectation values."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.indexing import flipped, in_rows
from qjax._arrays.memory import Copies, require_memory
from qjax._arrays.planes import over_batch, trailing, unbatched_like
from qjax._arrays.signs import SignedTerms, sign_tables, sum_terms, term_totals
from qjax._arrays.xla import take_rows, zeros_after
from qjax._autodiff.rule import Context
from qjax._caching import kept_with_first_argument
from qjax._circuit.wires import Wires
from qjax._circuit.words import Word
from qjax._readout.word_passes import WordPasses, places_of_words, plan_words

_WEIGHTS, _STATE = 0, 1  # the operands of each rule


@dataclass(frozen=True)
class WordSum:
    """Words on a state whose index has `bits`. Its rules take their weights, and then the state."""

    bits: Wires
    words: tuple[Word, ...]

    @kept_with_first_argument
    def _plan(self, samples: int, dtype: np.dtype) -> tuple[int, list[WordPasses]]:
        return plan_words(self.words, self.bits, max(1, samples), dtype)

    def apply(self, context: Context, weights: Array, state: Array) -> Array:
        """`Σ weights[w] · word_w · state`."""
        row, stacks = self._plan(context.samples, state.dtype)

        def add(total: Array, each: WordPasses) -> tuple[Array, None]:
            factors = _factors(
                context, each, take_rows(weights, each.words, False), len(state), row
            )
            for factor, partners in zip(factors, _partners(context, each, state, row)):
                total += trailing(factor, total.ndim) * partners
            return total, None

        # Per-sample weights make a batch of what was one state, so the memory is checked again.
        total = zeros_after(in_rows(require_memory(state, Copies()), row))
        for stack in stacks:
            if len(stack.words) == 1:  # XLA unrolls this loop, and would make its tables early.
                total, stack = context.target.fence((total, stack))
            total, _ = lax.scan(add, total, stack)
        return context.target.fence(total).reshape(state.shape)

    def overlaps(self, context: Context, left: Array, state: Array) -> Array:
        """`Re⟨left|word|state⟩` for each word."""
        row, stacks = self._plan(context.samples, state.dtype)
        target = context.target

        def measure(_: None, each: WordPasses) -> tuple[None, Array]:
            rows, totals = in_rows(left, row), []
            for index, partners in enumerate(_partners(context, each, state, row)):
                terms = SignedTerms(each.terms.masks[index], each.terms.weights[index])
                totals.append(term_totals(terms, (rows * partners).reshape(state.shape), target))
            return None, jnp.stack(totals)

        found = [
            lax.scan(measure, None, stack)[1].reshape(stack.words.size, *state.shape[1:])
            for stack in stacks
        ]
        return take_rows(jnp.concatenate(found), places_of_words(stacks))


def _factors(
    context: Context, each: WordPasses, weights: Array, size: int, row: int
) -> list[Array]:
    """For each group of a pass, what its words multiply each amplitude by, in rows."""
    if each.words.shape[1] > 1 or row == 1:
        sums = jax.vmap(functools.partial(sum_terms, size=size))(each.terms, weights)
        return [in_rows(factor, row) for factor in sums]
    # One word's factor is an outer product, which fuses into the pass and needs no table.
    high, low = jax.vmap(functools.partial(sign_tables, size=size, low=row))(each.terms)
    low = trailing(low[..., 0], weights.ndim) * weights
    high, low = context.target.fence((high, low))
    return [trailing(rows, columns.ndim + 1) * columns[None] for rows, columns in zip(high, low)]


def _partners(context: Context, each: WordPasses, state: Array, row: int) -> list[Array]:
    """For each group of a pass, the amplitudes that its words read, in rows."""
    if each.row_flips is None:
        return [in_rows(state, row)] * len(each.words)
    if each.inner_flip is not None:
        state = context.target.fence(flipped(state, each.inner_flip))
    return [flipped(in_rows(state, row), flip) for flip in each.row_flips]


@dataclass(frozen=True)
class ApplyWords:
    """The `Rule` of `Hψ`."""

    words: WordSum
    is_linear: ClassVar[bool] = True

    def shapes(self) -> list[tuple[int, ...]]:
        return [(1 << len(self.words.bits),)]

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        weights, state = operands
        return [self.words.apply(context, weights, over_batch(state, context.batch))]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        weights, state = operands
        found = []
        if _WEIGHTS in wanted:
            found.append(self.words.overlaps(context, cotangent, over_batch(state, context.batch)))
        if _STATE in wanted:
            found.append(self.words.apply(context, weights, cotangent))
        return [unbatched_like(operands[index], each) for index, each in zip(wanted, found)]


@dataclass(frozen=True)
class Expectations:
    """The `Rule` of `⟨ψ|H|ψ⟩` for `count` observables; word w belongs to `owners[w]`."""

    words: WordSum
    owners: tuple[int, ...]
    count: int
    is_linear: ClassVar[bool] = False

    @property
    def _keeps_product(self) -> bool:
        """One observable's `Hψ` gives both its value and its gradient; keep it if it was costly."""
        flips = any(letter in "XY" for word in self.words.words for _, letter in word.letters)
        return self.count == 1 and flips

    def shapes(self) -> list[tuple[int, ...]]:
        if self._keeps_product:
            return [(self.count,), (1 << len(self.words.bits),)]
        return [(self.count,)]

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        weights, state = operands[_WEIGHTS], over_batch(operands[_STATE], context.batch)
        if self._keeps_product:
            product = self.words.apply(context, weights, state)
            return [(state * product).sum(axis=0, keepdims=True), product]
        terms = trailing(weights, state.ndim) * self.words.overlaps(context, state, state)
        if self.count == 1:
            return [terms.sum(axis=0, keepdims=True)]
        return [jax.ops.segment_sum(terms, np.array(self.owners, np.int32), self.count)]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        weights, state = operands[_WEIGHTS], over_batch(operands[_STATE], context.batch)
        by_word = take_rows(cotangent, np.array(self.owners, np.int32), unique=False)
        found = []
        if _WEIGHTS in wanted:
            found.append(by_word * self.words.overlaps(context, state, state))
        if _STATE in wanted and self.count > 1:
            scaled = 2 * trailing(weights, state.ndim) * by_word
            found.append(self.words.apply(context, scaled, state))
        elif _STATE in wanted and self._keeps_product:
            found.append(2 * cotangent * outputs[1])
        elif _STATE in wanted:
            found.append(2 * cotangent * self.words.apply(context, weights, state))
        return [unbatched_like(operands[index], each) for index, each in zip(wanted, found)]
