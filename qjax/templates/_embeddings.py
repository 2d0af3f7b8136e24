"""Templates that put one sample's features in a circuit."""

import numpy as np
from jax.typing import ArrayLike

from qjax._circuit.circuit import Gates
from qjax._circuit.gates import CZ, RX, RZ, H, IsingZZ, Rot
from qjax._circuit.repeat import repeat
from qjax._circuit.wires import all_pairs, as_count, as_layer, ring
from qjax.templates._arguments import (
    GateMaker,
    PairList,
    WireList,
    as_angles,
    as_gate_maker,
    wire_list,
    wires_for,
)
from qjax.templates._naming import drawn_by_name


@drawn_by_name
def angle_embedding(x: ArrayLike, wires: WireList | None = None, rotation: GateMaker = RX) -> Gates:
    """Rotates wire `i` by `x[i]`. Wires beyond the last feature are left alone.

    >>> qj.templates.angle_embedding(np.array([0.1, 0.2]), rotation=qj.RY)
    RY(f32[2], wires=[0, 1])
    """
    features = as_angles(x, ("features",), "x of angle_embedding")
    if wires is not None:
        wires = wire_list(wires, "angle_embedding")[: len(features)]
    rotation = as_gate_maker(rotation, "rotation of angle_embedding", "RY")
    return rotation(features, wires_for(len(features), wires, "angle_embedding"))


@drawn_by_name
def iqp_embedding(
    x: ArrayLike, wires: WireList | None = None, repeats: int = 1, pairs: PairList | None = None
) -> Gates:
    """H and `RZ(x[i])` on each wire, then `IsingZZ(x[i] * x[j])` on `pairs` (default: all).

    >>> qj.Circuit(3, qj.templates.iqp_embedding(jnp.ones(3), repeats=2))
    Circuit(3 wires, 18 gates)
    """
    features = as_angles(x, ("wires",), "x of iqp_embedding")
    on = wires_for(len(features), wires, "iqp_embedding")
    layer, _ = as_layer(all_pairs(on) if pairs is None else pairs, 2, "A pair of iqp_embedding")
    if strays := {wire for pair in layer for wire in pair} - set(on):
        raise ValueError(
            f"pairs of iqp_embedding must be of its wires {on}, but one has wire {min(strays)}."
        )
    position = {wire: index for index, wire in enumerate(on)}
    first = np.array([position[wire] for wire, _ in layer], int)
    second = np.array([position[wire] for _, wire in layer], int)
    gates = [H(on), RZ(features, on), IsingZZ(features[first] * features[second], layer)]
    return repeat(lambda: gates, times=as_count(repeats, "repeats of iqp_embedding"))


@drawn_by_name
def data_reuploading(x: ArrayLike, weights: ArrayLike, wires: WireList | None = None) -> Gates:
    """Layers of `RX(x)`, a trainable `Rot` on each wire, and a ring of CZ.

    `x` has shape `(wires,)`, and `weights` has shape `(layers, wires, 3)`.

    >>> qj.Circuit(3, qj.templates.data_reuploading(jnp.ones(3), jnp.ones((5, 3, 3))))
    Circuit(3 wires, 45 gates)
    """
    features = as_angles(x, ("wires",), "x of data_reuploading")
    on = wires_for(len(features), wires, "data_reuploading")
    weights = as_angles(weights, ("layers", len(on), 3), "weights of data_reuploading")
    return repeat(lambda w: [RX(features, on), Rot(*w.T, wires=on), CZ(ring(on))], weights)
