"""Shots from probabilities that are split over devices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from qjax._caching import bounded_jit
from qjax._circuit.wires import Wires
from qjax._sharding.mesh import along_last, map_devices
from qjax._sharding.split import Split, device_bits, device_number
from qjax._shots.bits import draw_bits


@bounded_jit(0, 1, 4, 5)
def draw_split(
    mesh: Any, split: Split, key: Array, weights: Array, shots: int, wires: Wires
) -> Any:
    """As `draw_bits`: each shot picks a device by its total, and takes that device's own draw."""

    def on_device(key: Array, weights: Array) -> Any:
        outer_key, inner_key = jax.random.split(key)
        number, everyone = device_number(split), np.arange(1 << split.wires, dtype=np.uint32)
        is_mine = jnp.expand_dims(everyone == number, range(weights.ndim - 1))
        totals = lax.psum(jnp.where(is_mine, weights.sum(-1, keepdims=True), 0), split.axes)
        outer, possible = draw_bits(outer_key, totals, shots)
        # Every device draws the same `outer`, and adds its own bits only to the shots it won.
        own_bits = jnp.array(device_bits(split, range(split.wires)), jnp.int32)
        chosen = (outer == jnp.broadcast_to(own_bits, outer.shape)).all(-1, keepdims=True)
        own_draw, _ = draw_bits(inner_key, weights, shots)
        inner = lax.psum(jnp.where(chosen, own_draw, 0), split.axes)
        # Where no device can be picked, every bit is -1.
        inner = jnp.where((outer < 0).any(-1, keepdims=True), -1, inner)
        return jnp.concatenate([outer, inner], axis=-1)[..., np.array(wires, int)], possible

    specs = (PartitionSpec(), along_last(split, weights.ndim))
    return map_devices(on_device, mesh, specs, PartitionSpec())(key, weights)
