"""Means of sums of words, read in the sector. A word's part that leaves the sector adds nothing."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.sums import row_products
from qjax._arrays.xla import HIGHEST, fence_anywhere, take_rows
from qjax._autodiff.primitive import run_rule
from qjax._autodiff.rule import Context
from qjax._backends.sector import cost
from qjax._backends.sector.basis import Sector
from qjax._backends.sector.frame import Frame, Move, SignForm, Term, bits_of, parities
from qjax._backends.sector.operators import (
    BlockTables,
    apply_blocks,
    build_block,
    in_blocks,
    sum_by,
)
from qjax._backends.sector.recognise import MOST_FLIPS, MOST_WIDE_TESTS
from qjax._backends.sector.tiles import diagonal_tables
from qjax._readout.moments import Means, own_overlap
from qjax._readout.observables import Numbers


def _unfolded(arrays: Any) -> Any:
    """`arrays`. If they are constant, XLA would else work on them, slowly, while it compiles."""
    return fence_anywhere(lax.optimization_barrier(arrays))


def with_signs(sector: Sector, form: SignForm, state: Array) -> Array:
    """A state of shape `(planes, rows, columns)`, times the form's sign for each label."""
    rows, columns = sector.rows.strings, sector.columns.strings
    # Pairs within a factor give one sign for each string, and those across the two give a matmul.
    left = [form.exponents(rows) ^ form.is_negated, np.ones(len(rows))]
    right = [np.ones(len(columns)), form.exponents(columns)]
    for bit in bits_of(sector.columns.mask):
        if across := form.partners[bit] & sector.moved & sector.rows.mask:
            left.append(parities(rows, across))
            right.append(parities(columns, 1 << bit))
    if len(left) == 2 and not left[0].any() and not right[1].any():
        return state
    left, right = _unfolded([np.array(table, state.dtype) for table in (left, right)])
    exponents = jnp.matmul(left.T, right, precision=HIGHEST).astype(np.int32)
    return jnp.where(exponents[None] & 1 == 1, -state, state)


class _MoveSum:
    """Distinct moves, each with an amplitude that is a sum of multiples of words' weights."""

    def __init__(self) -> None:
        self.moves: dict[Move, int] = {}
        self._shares: list[tuple[int, int, float]] = []

    def add(self, move: Move, word: int, multiple: float) -> None:
        self._shares.append((self.moves.setdefault(move, len(self.moves)), word, multiple))

    def _arrays(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moves, words, multiples = np.array(self._shares).reshape(-1, 3).T
        return moves.astype(np.int32), words.astype(np.int32), multiples.astype(dtype)

    def amplitudes(self, weights: Array) -> Array:
        moves, words, multiples = self._arrays(weights.dtype)
        shares = multiples * take_rows(weights, words, unique=False)
        return sum_by(shares, moves, len(self.moves))

    def by_word(self, by_move: Array, num_words: int) -> Array:
        """The transpose of `amplitudes`."""
        moves, words, multiples = self._arrays(by_move.dtype)
        shares = multiples * take_rows(by_move, moves, unique=False)
        return sum_by(shares, words, num_words)


class _Split(NamedTuple):
    """Words as `diagonal + real + i · imaginary`, on a state that has the signs of `gauge`."""

    gauge: SignForm
    diagonal: _MoveSum
    real: _MoveSum
    imaginary: _MoveSum


def _split(sector: Sector, words: Sequence[list[Term]], gauge: SignForm, is_real: bool) -> _Split:
    split = _Split(gauge, _MoveSum(), _MoveSum(), _MoveSum())
    patterns = functools.cache(sector.patterns)
    for number, terms in enumerate(words):
        for weight, move in terms:
            if is_real and weight.imag:
                continue  # An imaginary word has no mean in a real state.
            sign, move = gauge.conjugated(move)
            move = Move(move.flip, move.signs & sector.moved, move.tested, move.value)
            multiple = sign * (weight.real + weight.imag)
            if not move.flip:
                split.diagonal.add(move, number, multiple)
                continue
            own = split.imaginary if weight.imag else split.real
            for own_sign, part in map(move.onto, patterns(move.flip)):
                if sector.rows.count(part) and sector.columns.count(part):
                    own.add(part, number, own_sign * multiple)
    return split


def _fermionic_gauge(sector: Sector, frame: Frame) -> SignForm:
    """The signs that put the rows' fermions before the columns', and so part their strings of Z."""
    gauge, earlier = SignForm(len(frame.reads)), 0
    for bits in frame.reads:
        gauge.add_product(bits & sector.rows.mask & sector.moved, earlier)
        earlier ^= bits & sector.columns.mask
    return gauge


@dataclass(frozen=True)
class _WordMeans:
    """The `Rule` for each word's mean, given `image(state, weights)`, which applies their sum."""

    image: Callable[[Array, Array], Array]
    num_words: int

    is_linear: ClassVar[bool] = False

    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.num_words,)]

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        def means(state: Array) -> Array:
            # The sum's mean is linear in the weights, so its gradient has each word's own.
            zeros = jnp.zeros_like(state, shape=self.num_words)
            return jax.grad(lambda weights: (state * self.image(state, weights)).sum())(zeros)

        return [_over_batch(means, context)(*operands)]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Any,
        cotangent: Array,
        wanted: Any,
    ) -> list[Array]:
        return [2 * _over_batch(self.image, context)(*operands, cotangent)]


def _over_batch(function: Callable[..., Array], context: Context) -> Callable[..., Array]:
    for _ in context.batch:
        function = jax.vmap(function, in_axes=-1, out_axes=-1)
    return function


class SectorMeans:
    """Reads out `Means`. It builds no table until it is called."""

    @classmethod
    def of(
        cls, readout: Means, sector: Sector, frame: Frame, is_real: bool
    ) -> "SectorMeans | None":
        """None if an observable holds an array, or a word that has too many parts."""
        words, rows, owners = [], [], []
        for owner, observable in enumerate(readout.observables):
            for product in observable:
                if product.arrays:
                    return None
                for word, row in zip(product.words, product.rows):
                    if frame.count_wide_tests(word.letters) > MOST_WIDE_TESTS:
                        return None
                    terms = frame.renamed(word.letters)
                    flip = terms[0][1].flip
                    if not sector.can_flip(flip):
                        continue
                    if flip.bit_count() > MOST_FLIPS:
                        return None
                    words.append(terms)
                    rows.append(row)
                    owners.append(owner)
        return cls(readout, sector, frame, is_real, words, rows, owners)

    def __init__(
        self,
        readout: Means,
        sector: Sector,
        frame: Frame,
        is_real: bool,
        words: Sequence[list[Term]],
        rows: Sequence[int],
        owners: Sequence[int],
    ) -> None:
        self._readout, self._sector = readout, sector
        self._rows, self._owners = np.array(rows, np.int32), np.array(owners, np.int32)

        def count_picks(gauge: SignForm) -> int:
            moves = (gauge.conjugated(move)[1] for terms in words for _, move in terms)
            return len({move.within(sector.rows.mask & sector.moved) for move in moves})

        gauge = min(SignForm(len(frame.reads)), _fermionic_gauge(sector, frame), key=count_picks)
        self._split = split = _split(sector, words, gauge, is_real)
        self._blocks = [in_blocks(sector, list(own.moves)) for own in (split.real, split.imaginary)]

    def time(self) -> float:
        diagonals = cost.dense_time(self._sector.size, len(self._split.diagonal.moves))
        return diagonals + sum(min(block.times()) for own in self._blocks for block in own)

    def table_bytes(self) -> int:
        entries = sum(block.count_entries() for own in self._blocks for block in own)
        return 12 * entries + len(self._split.diagonal.moves) * sum(self._sector.shape)

    @functools.cached_property
    def _tables(self) -> list[list[BlockTables]]:
        return [[build_block(self._sector, block) for block in own] for own in self._blocks]

    def __call__(self, state: Array, numbers: Numbers) -> Array:
        count, split = len(self._readout.observables), self._split
        values = jnp.zeros_like(state, shape=count)
        if len(self._rows):
            weights = _unfolded(numbers.weights(state.dtype))
            weights = take_rows(weights, self._rows, unique=False)
            means = split.diagonal.by_word(self._diagonal_means(state), len(weights))
            if any(self._blocks):
                state = with_signs(self._sector, split.gauge, state)
                if count == 1:
                    values += own_overlap(self._image, state, weights)
                else:
                    means += run_rule(_WordMeans(self._image, len(weights)), state)
            if count == 1:
                values += (weights * means).sum()
            else:
                values += sum_by(weights * means, self._owners, count)
        return values if self._readout.is_list else values[0]

    def _diagonal_means(self, state: Array) -> Array:
        tables = _unfolded(diagonal_tables(self._sector, list(self._split.diagonal.moves)))
        rows, columns = (table.astype(state.dtype) for table in tables)
        chances = jnp.square(state).sum(axis=0)
        return (row_products(rows, chances.T) * columns).sum(axis=1)

    def _image(self, state: Array, weights: Array) -> Array:
        """The words that flip bits, applied to the state, and cut to the sector."""

        def apply(moves: _MoveSum, blocks: list[BlockTables]) -> Array:
            amplitudes = moves.amplitudes(weights)
            return jax.vmap(functools.partial(apply_blocks, blocks, amplitudes))(state)

        real_blocks, imaginary_blocks = self._tables
        image = apply(self._split.real, real_blocks)
        if imaginary_blocks:
            real, imaginary = apply(self._split.imaginary, imaginary_blocks)
            image += jnp.stack([-imaginary, real])
        return image
