"""How a state is split over devices, and what a device knows of that inside `shard_map`.

With 2**g devices, the first g bits of a basis index are *global*: they spell the number of the
device that holds the amplitude. A *place* is the position of a bit in the index.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from qjax._arrays.signs import mask_signs


class Split(NamedTuple):
    """The mesh axes whose index spells the first `wires` places of a state."""

    axes: tuple[Hashable, ...] = ()
    wires: int = 0

    @property
    def shifts(self) -> dict[int, int]:
        """The bit of a device's number that each global place is."""
        return {place: self.wires - 1 - place for place in range(self.wires)}


WHOLE = Split()


def device_number(split: Split) -> Array:
    return lax.axis_index(split.axes).astype(jnp.uint32)


def device_bits(split: Split, places: Sequence[int]) -> list[Array]:
    """What the global `places` hold on this device."""
    return [device_number(split) >> split.shifts[place] & 1 for place in places]


def device_factors(split: Split, masks: Any) -> Array:
    """The value, 0 or ±1, of each row (signs, tested, value) of `masks` on this device."""
    return mask_signs(device_number(split), masks)


def from_partner(split: Split, flip: int, state: Array) -> Array:
    """The part of the state that the device numbered `this ^ flip` holds."""
    pairs = [(number, number ^ flip) for number in range(1 << split.wires)]
    return lax.ppermute(state, split.axes, pairs) if flip else state
