"""A trainable block encoding."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from qjax._circuit.circuit import Gates
from qjax._circuit.gates import CRY, RY, Rot
from qjax._circuit.repeat import repeat
from qjax._circuit.values import as_reals, widen
from qjax._circuit.wires import WiresLike, chain
from qjax.templates._arguments import as_angles, wire_list
from qjax.templates._naming import drawn_by_name


@drawn_by_name
def block_encoding(
    rotations: ArrayLike,
    ancilla_angles: ArrayLike,
    chain_angles: ArrayLike,
    final_rotations: ArrayLike,
    wires: WiresLike | None = None,
) -> Gates:
    """Layers on n data wires and an ancilla, which is the last wire, for `block_encode`.

    A layer rotates every wire, then applies CRY from the ancilla to each data wire, then a chain
    of CRY along the data wires. One more rotation of every wire follows the last layer.

    Args:
        rotations: Of shape `(layers, n + 1)` for RY, which keeps a real state real, or
            `(layers, n + 1, 3)` for Rot.
        ancilla_angles: Of shape `(layers, n)`.
        chain_angles: Of shape `(layers, n - 1)`.
        final_rotations: Of the shape of one layer of `rotations`.
        wires: The data wires, then the ancilla. The default is `range(n + 1)`.

    >>> angles = jnp.ones((5, 4)), jnp.ones((5, 3)), jnp.ones((5, 2)), jnp.ones(4)
    >>> qj.Circuit(4, qj.templates.block_encoding(*angles))
    Circuit(4 wires, 49 gates)
    """
    rotations = widen(as_reals(rotations, "rotations of block_encoding"))
    shape = np.shape(rotations)
    if len(shape) < 2 or shape[1] < 2 or shape[2:] not in ((), (3,)):
        raise ValueError(
            "rotations of block_encoding must have shape (layers, wires) for RY or (layers, wires, "
            f"3) for Rot, with a data wire and the ancilla at least, but has shape {shape}."
        )
    layers, width = shape[:2]
    on = wire_list(range(width) if wires is None else wires, "block_encoding")
    if len(on) != width:
        raise ValueError(
            f"wires of block_encoding must list the {width} wires that rotations has angles for, "
            f"the ancilla last, but is {on}."
        )
    *data, ancilla = on

    def rotate(angles: Any) -> Gates:
        return RY(angles, on) if angles.ndim == 1 else Rot(*angles.T, wires=on)

    def layer(own: Any, from_ancilla: Any, along: Any) -> Gates:
        spokes = [(ancilla, wire) for wire in data]
        return [rotate(own), CRY(from_ancilla, spokes), CRY(along, chain(data))]

    from_ancilla = as_angles(
        ancilla_angles, (layers, width - 1), "ancilla_angles of block_encoding"
    )
    along = as_angles(chain_angles, (layers, width - 2), "chain_angles of block_encoding")
    final = as_angles(final_rotations, shape[1:], "final_rotations of block_encoding")
    return [repeat(layer, rotations, from_ancilla, along), rotate(final)]
