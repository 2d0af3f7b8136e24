"""Many observables as rows of a table, which one compiled loop applies to a state in turn.

Code written for one observable is faster, but takes a tenth of a second to compile for each.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.indexing import flipped, shifts
from qjax._arrays.planes import PLANE, as_dtype
from qjax._arrays.signs import mask_signs, real_word
from qjax._arrays.xla import take_rows
from qjax._readout.final_state import FinalState
from qjax._readout.images import SplitWord
from qjax._readout.observables import Numbers, Sum
from qjax._sharding.split import device_factors, from_partner

_FEW_OBSERVABLES = 8  # which are compiled one by one
_FEW_WORDS = 4  # of an observable, which gain little from sharing a pass over the state


class _Row(NamedTuple):
    """One word. Stacked, each field has an axis of observables and then one of words."""

    flip: Any
    masks: Any
    device_masks: Any
    sign: Any  # 0 in the rows that pad an observable
    weight_row: Any


_Rows = dict[int, list[_Row]]  # an observable's words, by the partner whose part they read


def read_each(
    state: FinalState,
    observables: Mapping[int, Sum],
    numbers: Numbers,
    read_image: Callable[[Array], Array],
    read_one: Callable[[Sum], Array],
) -> Iterator[tuple[np.ndarray, Array]]:
    """Pairs of the numbers of some of `observables`, and a result for each.

    An observable in a table gives `read_image(Hψ)`, and any other gives `read_one(H)`.
    """
    alike: dict[Any, dict[int, _Rows]] = {}
    for owner, observable in observables.items():
        is_words = len(observable) == 1 and not observable[0].arrays
        if is_words and len(observables) > _FEW_OBSERVABLES:
            rows = _rows(state, observable)
            size = max(map(len, rows.values()))
            alike.setdefault((size, frozenset(rows)), {})[owner] = rows

    tabled: set[int] = set()
    for (size, _), members in alike.items():
        if size <= _FEW_WORDS or len(members) > _FEW_OBSERVABLES:
            tabled.update(members)
            table = _stacked(list(members.values()))
            yield np.array(list(members)), _read_table(state, table, numbers, read_image)
    if others := [owner for owner in observables if owner not in tabled]:
        yield np.array(others), _read_in_turn([observables[owner] for owner in others], read_one)


def _read_in_turn(observables: Sequence[Sum], read_one: Callable[[Sum], Array]) -> Array:
    """XLA would hold every observable's image at once. A loop and a checkpoint hold one."""
    if len(observables) <= 2:
        return jnp.stack(list(map(read_one, observables)))
    branches = [functools.partial(read_one, observable) for observable in observables]
    read = jax.checkpoint(lambda index: lax.switch(index, branches))
    return lax.map(read, lax.iota(jnp.int32, len(branches)))


def _rows(state: FinalState, observable: Sum) -> _Rows:
    """Each partner's words, padded to one power of two so that few sizes occur."""
    (product,), shift = observable, shifts((PLANE, *state.wires))
    found: _Rows = {}
    for word, weight_row in zip(product.words, product.rows):
        split_word = SplitWord.of(word, state.split)
        sign, masks = real_word(split_word.local.letters, shift, split_word.times_i)
        own_masks = masks.signs, masks.tested, masks.value
        row = _Row(
            masks.flip, own_masks, split_word.device_masks, sign * split_word.sign, weight_row
        )
        found.setdefault(split_word.partner, []).append(row)
    size = 1 << (max(map(len, found.values())) - 1).bit_length()
    for rows in found.values():
        rows += [rows[0]._replace(sign=0)] * (size - len(rows))
    return found


def _stacked(observables: Sequence[_Rows]) -> dict[int, _Row]:
    def column(partner: int, field: str, dtype: Any) -> np.ndarray:
        values = [[getattr(row, field) for row in each[partner]] for each in observables]
        return np.array(values, dtype)

    dtypes = _Row(np.uint32, np.uint32, np.uint32, np.int8, np.int32)._asdict()
    return {
        partner: _Row(*(column(partner, field, dtype) for field, dtype in dtypes.items()))
        for partner in observables[0]
    }


def _read_table(
    state: FinalState,
    table: dict[int, _Row],
    numbers: Numbers,
    read_image: Callable[[Array], Array],
) -> Array:
    planes, split = state.planes, state.split
    weights = numbers.weights(planes.dtype)

    # The checkpoints make a gradient recompute each image, where it would else store them all.
    @jax.checkpoint
    def word_image(source: Array, weight: Array, row: _Row) -> Array:
        signs = mask_signs(lax.iota(jnp.uint32, len(source)), row.masks)
        return weight * as_dtype(signs, planes.dtype) * flipped(source, row.flip)

    def sum_image(source: Array, rows: _Row) -> Array:
        signs = rows.sign.astype(jnp.int32)
        if split.wires:
            signs *= device_factors(split, rows.device_masks)
        own_weights = take_rows(weights, rows.weight_row, False) * as_dtype(signs, planes.dtype)

        def add(total: Array, each: tuple[Array, _Row]) -> tuple[Array, None]:
            return total + word_image(source, *each), None

        # Under `shard_map`, the carry must start out varying wherever its terms do.
        zeros = 0 * own_weights[0] * source
        return lax.scan(add, zeros, (own_weights, rows))[0]

    @jax.checkpoint
    def read(observable: dict[int, _Row]) -> Array:
        parts = [
            sum_image(from_partner(split, partner, planes), rows)
            for partner, rows in observable.items()
        ]
        return read_image(sum(parts[1:], parts[0]))

    return lax.map(read, table)
