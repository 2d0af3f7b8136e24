"""Means and variances of observables as readouts."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from qjax._arrays.memory import Copies
from qjax._arrays.xla import take_rows
from qjax._autodiff.primitive import run_rule
from qjax._readout.final_state import FinalState, Readout, instantiated
from qjax._readout.images import SplitWord, image, local_sum
from qjax._readout.observables import Numbers, Product, Sum, count_words
from qjax._readout.word_sums import Expectations
from qjax._readout.word_tables import read_each

_NORM_ROUNDINGS = 100  # by which the squared norm of a normalised state may miss 1
# An offset is large if one rounding of its square is this part of the square of all the rest.
_LARGE_OFFSET = 1e-3


@dataclass(frozen=True)
class _OfObservables(Readout):
    observables: tuple[Sum, ...]
    is_list: bool

    def count_words(self) -> int:
        return count_words(self.observables)

    def without_offsets(self) -> Self:
        """The same readout, less each observable's *offset*: its multiples of the identity."""
        rests = tuple(_without_identity(observable)[0] for observable in self.observables)
        return dataclasses.replace(self, observables=rests)

    def offsets(self, weights: Array) -> Array:
        return _sum_rows(weights, [_without_identity(each)[1] for each in self.observables])


class Means(_OfObservables):
    """Reads out `⟨ψ|H|ψ⟩` for each observable."""

    def copies(self) -> Copies:
        products = [product for observable in self.observables for product in observable]
        letters = {letter for each in products for word in each.words for _, letter in word.letters}
        is_applied = any(each.arrays for each in products) or not letters.isdisjoint("XY")
        return Copies(forward=3) if is_applied else Copies()

    def takes_real(self) -> bool:
        return not any(each.arrays for observable in self.observables for each in observable)

    def __call__(self, state: FinalState, numbers: Numbers) -> Array:
        # Words that need no array and no other device's part are all measured together.
        words, rows, owners, others = [], [], [], {}
        for owner, observable in enumerate(self.observables):
            if observable and state.program.is_real:
                observable = (_without_imaginary_words(observable[0]),)
            if observable and not observable[0].arrays:
                own_words = [SplitWord.of(word, state.split) for word in observable[0].words]
                if not any(word.partner for word in own_words):
                    words += own_words
                    rows += observable[0].rows
                    owners += [owner] * len(own_words)
                    observable = observable[1:]
            if observable:
                others[owner] = observable

        planes, count = state.planes, len(self.observables)
        values = jnp.zeros_like(planes, shape=count)
        if words:
            local, weights = local_sum(state, words, rows, numbers.weights(planes.dtype))
            values = run_rule(Expectations(local, tuple(owners), count), weights, planes)

        def read_one(observable: Sum) -> Array:
            def apply(planes: Array, numbers: Numbers) -> Array:
                return image(state._replace(planes=planes), observable, numbers)

            return own_overlap(apply, planes, numbers)

        for own, found in read_each(state, others, numbers, lambda x: _dot(planes, x), read_one):
            values = values.at[own].add(found)
        return state.over_devices(values if self.is_list else values[0])


def _without_imaginary_words(product: Product) -> Product:
    """An odd number of Y's makes a word imaginary, and so its mean in a real state zero."""
    counts = [sum(letter == "Y" for _, letter in word.letters) for word in product.words]
    is_kept = [count % 2 == 0 for count in counts]
    words = tuple(itertools.compress(product.words, is_kept))
    return Product(words, tuple(itertools.compress(product.rows, is_kept)))


def _dot(left: Array, right: Array) -> Array:
    return (left * right).sum()


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def own_overlap(apply: Callable[[Array, Numbers], Array], planes: Array, numbers: Any) -> Array:
    """This device's share of `⟨ψ|Hψ⟩`."""
    return _dot(planes, apply(planes, numbers))


@functools.partial(own_overlap.defjvp, symbolic_zeros=True)
def _own_overlap_jvp(apply: Callable[[Array, Numbers], Array], primals: Any, tangents: Any) -> Any:
    """Summed over the devices, `⟨ψ|H dψ⟩` equals `⟨dψ|Hψ⟩`, which needs H only once."""
    planes, numbers = primals
    applied = apply(planes, numbers)
    d_planes, d_numbers = jax.tree.map(instantiated, tangents)
    slope = 2 * _dot(d_planes, applied)
    if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[1])):
        _, change = jax.jvp(functools.partial(apply, planes), (numbers,), (d_numbers,))
        slope += _dot(planes, change)
    return _dot(planes, applied), slope


class Variances(_OfObservables):
    """Reads out `⟨ψ|H²|ψ⟩ - ⟨ψ|H|ψ⟩²` for each observable.

    As written, that would lose a small variance in the rounding of a large mean. With the norm
    N = ⟨ψ|ψ⟩ and the mean m = ⟨ψ|H|ψ⟩ / N, it equals ‖(H - m)ψ‖² + m² N (1 - N).
    """

    def copies(self) -> Copies:
        return Copies(forward=3, gradient=6)

    def __call__(self, state: FinalState, numbers: Numbers) -> Array:
        planes, count = state.planes, len(self.observables)
        norm = state.over_devices(_dot(planes, planes))

        def read_image(applied: Array) -> Array:
            mean = state.over_devices(_dot(planes, applied)) / jnp.where(norm > 0, norm, 1)
            residual = applied - mean * planes
            return jnp.stack([state.over_devices(_dot(residual, residual)), mean])

        def read_one(observable: Sum) -> Array:
            return read_image(image(state, observable, numbers))

        # An offset adds to the mean alone, so it is never applied.
        rests = self.without_offsets().observables
        varying = {owner: rest for owner, rest in enumerate(rests) if rest}
        moments = jnp.zeros_like(norm, shape=(count, 2))
        for own, found in read_each(state, varying, numbers, read_image, read_one):
            moments = moments.at[own].add(found)
        spreads, means = moments.T
        return self.from_spreads(spreads, means, state.exact_norm(), state.keeps_norm, numbers)

    def from_spreads(
        self, spreads: Array, means: Array, norm: Array, keeps_norm: bool, numbers: Numbers
    ) -> Array:
        """The variances, from each `⟨(H - m)²⟩` and m of the observables without their offsets."""
        weights, rests = numbers.weights(spreads.dtype), self.without_offsets().observables
        other_rows = [[row for each in rest for row in each.rows] for rest in rests]
        sizes = jnp.maximum(_sum_rows(jnp.abs(weights), other_rows) ** 2, spreads + means**2)
        values = spreads + _norm_term(norm, keeps_norm, means, self.offsets(weights), sizes)
        return values if self.is_list else values[0]


def norm_slack(eps: float, keeps_norm: bool) -> float:
    """By how much a squared norm may miss 1 through rounding alone."""
    # In single precision, 10,000 unitary gates can move a norm by 1e-3, and a state may have come
    # from as many. Where a gate is not unitary, a change of norm is the user's own.
    return 3 * math.sqrt(eps) if keeps_norm else _NORM_ROUNDINGS * eps


def _norm_term(norm: Array, keeps_norm: bool, means: Array, offsets: Array, sizes: Array) -> Array:
    """`m² N (1 - N)`, for means without their offsets, and the squared size of those parts."""
    eps = jnp.finfo(norm.dtype).eps
    is_normalised = jnp.abs(norm - 1) < norm_slack(float(eps), keeps_norm)
    deficit = (1 - norm) - lax.stop_gradient(jnp.where(is_normalised, 1 - norm, 0))
    if keeps_norm:
        # At N = 1 the term is zero, but its gradient is m² along ψ. If unitary gates made ψ, their
        # gradients cancel that and keep only its rounding, which a large offset would make large.
        is_large = (sizes > 0) & (jnp.square(offsets) * eps > _LARGE_OFFSET * sizes)
        offsets = jnp.where(is_large & is_normalised, 0, offsets)
    means = means + offsets
    return means * (means * norm * deficit)


def _sum_rows(weights: Array, all_rows: list[list[int]]) -> Array:
    """For each list of rows, the sum of those `weights`."""
    rows = np.array([row for own in all_rows for row in own], np.int32)
    owners = np.repeat(np.arange(len(all_rows), dtype=np.int32), [len(own) for own in all_rows])
    totals = jnp.zeros_like(weights, shape=len(all_rows))
    return totals.at[owners].add(take_rows(weights, rows, unique=False)) if len(rows) else totals


def _without_identity(observable: Sum) -> tuple[Sum, list[int]]:
    """The observable less its multiples of the identity, and the rows of their coefficients."""
    if not observable or observable[0].arrays:
        return observable, []
    words, rows, constant_rows = [], [], []
    for word, row in zip(observable[0].words, observable[0].rows):
        if all(letter == "I" for _, letter in word.letters):
            constant_rows.append(row)
        else:
            words.append(word)
            rows.append(row)
    plain = (Product(tuple(words), tuple(rows)),) if words else ()
    return plain + observable[1:], constant_rows
