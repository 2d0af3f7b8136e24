"""What a device does with its part of a split state, inside `shard_map`."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._circuit.words import word_masks
from qjax._compiler.device_actions import DeviceArray, Exchange, Split
from qjax._compiler.steps import AllToAll
from qjax._runtime.arithmetic import Setting, flipped, mask_signs
from qjax._runtime.rules import Backward, Rules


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


def device_part(action: DeviceArray, array: Array) -> Array:
    """The matrix or the phases that `action` comes to on this device."""
    idle = jnp.zeros((), array.dtype)
    if action.kind == "phases":
        batch, split = array.shape[1:], action.split
        index = [slice(None) if p is None else device_bits(split, [p])[0] for p in action.selects]
        array = array.reshape((2,) * len(index) + batch)[tuple(index)].reshape(-1, *batch)
        array = jnp.broadcast_to(array, (1 << action.width, *batch))
    else:
        idle = jnp.expand_dims(jnp.eye(len(array), dtype=array.dtype), range(2, array.ndim))
    masks = np.array(word_masks(action.outer, action.split.shifts)[1:4], np.uint32)
    return jnp.where(device_factors(action.split, masks) == 1, array, idle)


def _groups(exchange: Exchange) -> list[list[int]]:
    """The devices that differ only in the places exchanged, each group in ascending order."""
    split, count = exchange.split, len(exchange.places)
    numbers = np.arange(1 << split.wires).reshape((2,) * split.wires)
    return np.moveaxis(numbers, exchange.places, range(-count, 0)).reshape(-1, 1 << count).tolist()


def _all_to_all(step: AllToAll, _: None, state: Array, setting: Setting) -> Array:
    groups = _groups(step.exchange)
    blocks = state.reshape(len(groups[0]), len(state) // len(groups[0]), *state.shape[1:])
    axes = step.exchange.split.axes
    if len(groups) == 1:
        swapped = lax.all_to_all(blocks, axes, 0, 0)
    elif setting.is_final and not setting.is_mapped:
        swapped = lax.all_to_all(blocks, axes, 0, 0, axis_index_groups=groups)
    else:
        swapped = _trade_in_pairs(step.exchange, groups[0], blocks)
    return swapped.reshape(state.shape)


def _trade_in_pairs(exchange: Exchange, partners: Sequence[int], blocks: Array) -> Array:
    """An all-to-all within groups, in a form that `jax.vmap` accepts, as it does not JAX's own.

    The device of rank r in its group trades its block `r ^ k` with its partner k.
    """
    bits = reversed(device_bits(exchange.split, exchange.places))
    rank = jnp.asarray(sum(bit << place for place, bit in enumerate(bits)))
    by_partner = flipped(blocks, rank)
    received = [from_partner(exchange.split, *pair) for pair in zip(partners, by_partner)]
    return flipped(jnp.stack(received), rank)


def _all_to_all_back(
    step: AllToAll, _: None, state: Array, cotangent: Array, setting: Setting
) -> Backward:
    # One after the other: each holds a copy to send and a copy received.
    state, cotangent = setting.fence((_all_to_all(step, None, state, setting), cotangent))
    return Backward(state, _all_to_all(step, None, cotangent, setting))


ALL_TO_ALL_RULES = Rules(_all_to_all, _all_to_all_back)
