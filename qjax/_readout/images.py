"""The image `Hψ` of a state under one observable. Devices trade parts with a partner."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.indexing import reorder_wires
from qjax._arrays.planes import PLANE, as_dtype, index_bits, real_matrix
from qjax._arrays.signs import sign_and_i
from qjax._arrays.sums import Folding, long_matmul, spread
from qjax._arrays.xla import after, fence_anywhere, take_rows
from qjax._autodiff.primitive import run_rule
from qjax._circuit.wires import Wires
from qjax._circuit.words import Word, word_masks
from qjax._readout.final_state import FinalState
from qjax._readout.observables import Numbers, Product, Sum
from qjax._readout.word_sums import ApplyWords, WordSum
from qjax._sharding.split import Split, device_bits, device_factors, from_partner


class SplitWord(NamedTuple):
    """A word as its letters on local wires, and what its other letters do between devices."""

    local: Word
    partner: int  # the bits of a device's number that it flips
    device_masks: tuple[int, int, int]  # for `device_factors`
    sign: int
    times_i: bool  # an odd number of global Y's leaves a factor of i

    @classmethod
    def of(cls, word: Word, split: Split) -> "SplitWord":
        if not split.wires:
            return cls(word, 0, (0, 0, 0), 1, False)
        local = Word(tuple(pair for pair in word.letters if pair[0] >= split.wires))
        masks = word_masks([pair for pair in word.letters if pair[0] < split.wires], split.shifts)
        sign, times_i = sign_and_i(-masks.ys)
        return cls(local, masks.flip, (masks.signs, masks.tested, masks.value), sign, times_i)


def local_sum(
    state: FinalState, words: Sequence[SplitWord], rows: Sequence[int], weights: Array
) -> tuple[WordSum, Array]:
    """The local halves of `words`, and their weights on this device."""
    if list(rows) != list(range(len(weights))):
        weights = take_rows(weights, np.array(rows, np.int32), unique=False)
    if state.split.wires:
        masks = np.array([word.device_masks for word in words], np.uint32)
        signs = np.array([word.sign for word in words], weights.dtype)
        weights = weights * signs * as_dtype(device_factors(state.split, masks), weights.dtype)
    bits = index_bits(state.wires, state.program.is_real)
    return WordSum(bits, tuple(word.local for word in words)), weights


def image(state: FinalState, observable: Sum, numbers: Numbers) -> Array:
    """`Hψ`, as planes."""
    weights, total = numbers.weights(state.planes.dtype), None
    for product in observable:
        term = state
        if total is not None and product.arrays:
            # Each term waits for the sum so far, or XLA would hold them all at once.
            total, planes = fence_anywhere((total, state.planes))
            term = state._replace(planes=planes)
        for index, wires in zip(product.arrays, product.array_wires):
            term = term._replace(planes=_apply_array(term, numbers.arrays[index], wires))
        applied = _apply_words(term, product, weights)
        total = applied if total is None else total + applied
    return 0 * state.planes if total is None else total


def _apply_words(state: FinalState, product: Product, weights: Array) -> Array:
    """Makes one trade for each set of global wires that the words flip."""
    if [word.letters for word in product.words] == [()]:
        return weights[product.rows[0]] * state.planes
    by_trade: dict[tuple[int, bool], list[tuple[SplitWord, int]]] = {}
    for word, row in zip(product.words, product.rows):
        split_word = SplitWord.of(word, state.split)
        by_trade.setdefault((split_word.partner, split_word.times_i), []).append((split_word, row))

    total = None
    for (partner, times_i), members in sorted(by_trade.items()):
        words, rows = zip(*members)
        local, own_weights = local_sum(state, words, rows, weights)
        sent = state.planes
        if total is not None:
            # Waiting for the last trade keeps one partner's part in memory at a time.
            sent = after(total, sent)
        term = run_rule(ApplyWords(local), own_weights, from_partner(state.split, partner, sent))
        if times_i:
            real, imaginary = jnp.split(term, 2)
            term = jnp.concatenate([-imaginary, real])
        total = term if total is None else total + term
    assert total is not None
    return total


def _apply_array(state: FinalState, array: Array, wires: Wires) -> Array:
    """Applies this device's rows of a matrix or a diagonal: a block for each part they read."""
    split = state.split
    global_wires = [wire for wire in wires if wire < split.wires]
    local_wires = [wire for wire in wires if wire >= split.wires]
    tensor = array.reshape((2,) * (len(wires) * array.ndim))
    own_bits = dict(zip(global_wires, device_bits(split, global_wires)))
    own_rows = tuple(own_bits.get(wire, slice(None)) for wire in wires)
    if array.ndim == 1:
        return _apply_diagonal(state, tensor[own_rows], local_wires)

    terms = []
    for flips in itertools.product((0, 1), repeat=len(global_wires)):
        partner_bits = {wire: own_bits[wire] ^ flip for wire, flip in zip(global_wires, flips)}
        columns = tuple(partner_bits.get(wire, slice(None)) for wire in wires)
        block = tensor[own_rows + columns].reshape((1 << len(local_wires),) * 2)
        partner = sum(flip << split.shifts[wire] for wire, flip in zip(global_wires, flips))
        received = state._replace(planes=from_partner(split, partner, state.planes))
        terms.append(_apply_matrix(received, block, local_wires))
    return functools.reduce(jnp.add, terms)


def _apply_diagonal(state: FinalState, tensor: Array, wires: list[int]) -> Array:
    folding = Folding.of((PLANE, *state.wires), wires)
    in_order = reorder_wires(tensor.ravel(), wires, [w for w in state.wires if w in wires])
    shape = [1 if axis in folding.others else size for axis, size in enumerate(folding.shape)]
    factors = spread(as_dtype(in_order, state.planes.dtype).reshape(shape), folding.shape)
    return factors.ravel() * state.planes


def _apply_matrix(state: FinalState, matrix: Array, wires: list[int]) -> Array:
    real = real_matrix(as_dtype(matrix, jnp.result_type(state.planes, 1j)))
    held = (PLANE, *state.wires)
    leading = (PLANE, *wires, *(wire for wire in state.wires if wire not in wires))
    rows = reorder_wires(state.planes, held, leading).reshape(len(real), -1)
    return reorder_wires(long_matmul(real, rows).ravel(), leading, held)
