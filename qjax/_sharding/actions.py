"""The actions that exist only on a split state, and what a device does for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.indexing import flipped
from qjax._arrays.xla import Target
from qjax._circuit.actions import NO_BASIS, ArrayAction, ArrayKind, Rotation
from qjax._circuit.words import word_masks
from qjax._sharding.split import WHOLE, Split, device_bits, device_factors, from_partner

Letters = tuple[tuple[int, str], ...]  # of a word on global places


@dataclass(frozen=True)
class DeviceRotation(Rotation):
    """A rotation whose every term has a further factor: its `outer` word, on this device."""

    split: Split = WHOLE
    outer: tuple[Letters, ...] = ()


@dataclass(frozen=True)
class DeviceArray(ArrayAction):
    """Acts only where the `outer` controls hold, with a table cut down to this device's part."""

    split: Split = WHOLE
    outer: Letters = ()
    selects: tuple[int | None, ...] = ()  # for each wire of the array, its place if that is global


@dataclass(frozen=True)
class Exchange:
    """Swaps the wires in the global `places` with its own first wires, by one all-to-all."""

    split: Split
    places: tuple[int, ...]
    width: int

    @property
    def bases(self) -> str:
        return NO_BASIS * self.width


def device_part(action: DeviceArray, array: Array) -> Array:
    """The matrix or the phases that `action` comes to on this device."""
    split = action.split
    if action.kind is ArrayKind.PHASES:
        batch = array.shape[1:]
        index = tuple(
            slice(None) if place is None else device_bits(split, [place])[0]
            for place in action.selects
        )
        own_phases = array.reshape((2,) * len(index) + batch)[index].reshape(-1, *batch)
        array = jnp.broadcast_to(own_phases, (1 << action.width, *batch))
        idle = jnp.zeros((), array.dtype)
    else:
        idle = jnp.expand_dims(jnp.eye(len(array), dtype=array.dtype), range(2, array.ndim))
    masks = word_masks(action.outer, split.shifts)
    controls = np.array([masks.signs, masks.tested, masks.value], np.uint32)
    return jnp.where(device_factors(split, controls) == 1, array, idle)


def exchange_parts(exchange: Exchange, state: Array, target: Target) -> Array:
    """Swaps the leading wires of each device's part with global ones. It is its own inverse."""
    groups, axes = _trading_groups(exchange), exchange.split.axes
    blocks = state.reshape(len(groups[0]), len(state) // len(groups[0]), *state.shape[1:])
    if len(groups) == 1:
        swapped = lax.all_to_all(blocks, axes, 0, 0)
    elif target.is_final and not target.is_mapped:
        swapped = lax.all_to_all(blocks, axes, 0, 0, axis_index_groups=groups)
    else:
        swapped = _trade_in_pairs(exchange, groups[0], blocks)
    return swapped.reshape(state.shape)


def _trading_groups(exchange: Exchange) -> list[list[int]]:
    """The devices that differ only in the places exchanged, each group in ascending order."""
    split, count = exchange.split, len(exchange.places)
    numbers = np.arange(1 << split.wires).reshape((2,) * split.wires)
    return np.moveaxis(numbers, exchange.places, range(-count, 0)).reshape(-1, 1 << count).tolist()


def _trade_in_pairs(exchange: Exchange, partners: Sequence[int], blocks: Array) -> Array:
    """An all-to-all within groups, in a form that `jax.vmap` accepts, as it does not JAX's own.

    The device of rank r in its group trades its block `r ^ k` with its partner k.
    """
    bits = reversed(device_bits(exchange.split, exchange.places))
    rank = jnp.asarray(sum(bit << place for place, bit in enumerate(bits)))
    by_partner = flipped(blocks, rank)
    received = [from_partner(exchange.split, *pair) for pair in zip(partners, by_partner)]
    return flipped(jnp.stack(received), rank)
