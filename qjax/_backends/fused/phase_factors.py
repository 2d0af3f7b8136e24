"""The cosine and sine of a sum of many terms, with no trigonometry for each amplitude.

With the state in rows, φ is a part that depends on the row alone, plus the terms that reach into
the row. Those read few of the other bits, so each part is a small table, and `exp(iφ)` a product.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from qjax._arrays.angles import cos_sin
from qjax._arrays.indexing import in_rows, outer_xor, set_bits, xor_tables
from qjax._arrays.planes import trailing
from qjax._arrays.signs import SignedTerms, sum_terms
from qjax._arrays.xla import take_rows
from qjax._backends.fused.pools import HostArray, Pool, Pools

Wave = tuple[Array, Array]  # a cosine and a sine


def reached_bits(term_masks: list[int], row: int) -> int:
    """A mask of the bits of a row's number that are read by terms which also reach into a row."""
    return functools.reduce(int.__or__, (mask // row for mask in term_masks if mask % row), 0)


class PhaseFactors(NamedTuple):
    """The terms twice over. Each has a weight of 1 in one of the two tables, and 0 in the other."""

    outer: dict[Pool, SignedTerms]  # over the number of a row
    inner: dict[Pool, SignedTerms]  # over the reached bits of that number, and the place in a row
    inner_rows: tuple[HostArray, ...]  # XOR tables, from the number of a row to its reached bits

    @classmethod
    def of(
        cls, terms: Mapping[Pool, SignedTerms], reached: int, num_bits: int, row: int
    ) -> "PhaseFactors":
        row_bits = row.bit_length() - 1
        places = {bit: place for place, bit in enumerate(set_bits(reached))}
        outer, inner = {}, {}
        for pool, (masks, weights) in terms.items():
            is_inner = (masks % row).any(axis=1)
            packed = masks % row
            for bit, place in places.items():
                packed |= (masks >> (row_bits + bit) & 1) << (row_bits + place)
            outer[pool] = SignedTerms(masks // row, (~is_inner).astype(weights.dtype))
            inner[pool] = SignedTerms(packed, is_inner.astype(weights.dtype))
        columns = [1 << places[bit] if bit in places else 0 for bit in range(num_bits - row_bits)]
        return cls(outer, inner, xor_tables(columns))

    def tables(self, turns: Pools, state: Array, row: int, inner_rows: int) -> tuple[Wave, Wave]:
        outer = cos_sin(phases(self.outer, turns, len(state) // row, state.ndim))
        cos, sin = cos_sin(phases(self.inner, turns, inner_rows * row, state.ndim))
        return outer, (in_rows(cos, row), in_rows(sin, row))

    def product(self, outer: Wave, inner: Wave) -> Wave:
        """Of the whole of φ, to broadcast against the state in rows."""
        rows = outer_xor(self.inner_rows)
        outer_cos, outer_sin = (each[:, None] for each in outer)
        inner_cos, inner_sin = (take_rows(each, rows, unique=False) for each in inner)
        cos = outer_cos * inner_cos - outer_sin * inner_sin
        return cos, outer_sin * inner_cos + outer_cos * inner_sin


def phases(terms: Mapping[Pool, SignedTerms], turns: Pools, size: int, ndim: int) -> Array:
    """φ at each of `size` indices, with axes for a batch."""
    sums = (sum_terms(terms[pool], turns[pool], size) for pool in turns)
    return functools.reduce(jnp.add, (trailing(each, ndim) for each in sums))
