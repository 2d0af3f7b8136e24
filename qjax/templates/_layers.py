"""Trainable layers."""

import itertools
from collections.abc import Sequence
from typing import Any

from jax.typing import ArrayLike

from qjax._circuit.blocks import name_gates
from qjax._circuit.circuit import Gates
from qjax._circuit.gates import CNOT, CZ, RX, RY, RZ, U3, CRot, IsingXX, IsingYY, IsingZZ, Rot
from qjax._circuit.measurements import Measure, cond
from qjax._circuit.names import Name
from qjax._circuit.repeat import repeat
from qjax._circuit.wires import as_count, chain, ring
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
def basic_entangler(
    weights: ArrayLike, wires: WireList | None = None, rotation: GateMaker = RX
) -> Gates:
    """Layers of one rotation a wire and a ring of CNOT. `weights` has shape `(layers, wires)`.

    >>> qj.Circuit(4, qj.templates.basic_entangler(jnp.ones((10, 4))))
    Circuit(4 wires, 80 gates)
    """
    angles = as_angles(weights, ("layers", "wires"), "weights of basic_entangler")
    on = wires_for(angles.shape[1], wires, "basic_entangler")
    rotation = as_gate_maker(rotation, "rotation of basic_entangler", "RY")
    return repeat(lambda w: [rotation(w, on), CNOT(ring(on))], angles)


@drawn_by_name
def strongly_entangling(
    weights: ArrayLike,
    wires: WireList | None = None,
    ranges: Sequence[int] | None = None,
    entangler: GateMaker = CNOT,
) -> Gates:
    """Layers of `Rot` on each wire, then `entangler` from each wire `q` to `q + ranges[layer]`.

    `weights` has shape `(layers, wires, 3)`. By default the ranges cycle from 1 to `wires - 1`.

    >>> qj.Circuit(4, qj.templates.strongly_entangling(jnp.ones((10, 4, 3))))
    Circuit(4 wires, 80 gates)
    """
    angles = as_angles(weights, ("layers", "wires", 3), "weights of strongly_entangling")
    depth, n, _ = angles.shape
    on = wires_for(n, wires, "strongly_entangling")
    entangler = as_gate_maker(entangler, "entangler of strongly_entangling", "CZ")
    steps = _ranges(ranges, depth, n)

    def layers(rows: Any) -> Gates:
        gates = []
        for row, step in zip(rows, steps):
            # Unlike `ring`, this keeps a pair whose reverse came before.
            pairs = [(on[q], on[(q + step) % n]) for q in range(n)] if n > 1 else []
            gates.append([Rot(*row.T, wires=on), entangler(pairs)])
        return gates

    # The passes of a repeat share their wires, so one pass is a whole cycle of the ranges.
    period = _period(steps)
    cycles, whole = depth // period, depth - depth % period
    if cycles < 2:
        return layers(angles)
    return [repeat(layers, angles[:whole].reshape(cycles, period, n, 3)), layers(angles[whole:])]


def _period(steps: list[int]) -> int:
    """The smallest shift that maps `steps` onto itself, by Knuth, Morris and Pratt's table."""
    # overlaps[i] is the length of the longest proper prefix of steps[: i + 1] that also ends it.
    overlaps = [0]
    for step in steps[1:]:
        overlap = overlaps[-1]
        while overlap and step != steps[overlap]:
            overlap = overlaps[overlap - 1]
        overlaps.append(overlap + 1 if step == steps[overlap] else 0)
    return len(overlaps) - overlaps[-1]


def _ranges(ranges: Sequence[int] | None, depth: int, n: int) -> list[int]:
    if ranges is None:
        return [1 + layer % max(1, n - 1) for layer in range(depth)]
    steps = [as_count(step, "A range of strongly_entangling") for step in ranges]
    if len(steps) != depth or (n > 1 and any(step % n == 0 for step in steps)):
        raise ValueError(
            f"ranges of strongly_entangling must have an entry for each of the {depth} layers, "
            f"none a multiple of the {n} wires, but got {steps}."
        )
    return steps


@drawn_by_name
def hardware_efficient(
    weights: ArrayLike,
    wires: WireList | None = None,
    rotations: Sequence[GateMaker] = (RY, RZ),
    entangler: GateMaker = CNOT,
    pairs: PairList | None = None,
) -> Gates:
    """Layers of each of `rotations` on each wire, then `entangler` on `pairs` (default: a chain).

    `weights` has shape `(layers, len(rotations), wires)`.

    >>> qj.Circuit(4, qj.templates.hardware_efficient(jnp.ones((10, 2, 4))))
    Circuit(4 wires, 110 gates)
    """
    makers = [as_gate_maker(each, "A rotation of hardware_efficient", "RY") for each in rotations]
    angles = as_angles(weights, ("layers", len(makers), "wires"), "weights of hardware_efficient")
    on = wires_for(angles.shape[2], wires, "hardware_efficient")
    entangler = as_gate_maker(entangler, "entangler of hardware_efficient", "CZ")
    entangle = entangler(chain(on) if pairs is None else pairs)

    def layer(rows: Any) -> Gates:
        rotate = [make(row, on) for make, row in zip(makers, rows)]
        return [rotate, entangle]

    return repeat(layer, angles)


@drawn_by_name
def simplified_two_design(
    initial_weights: ArrayLike, weights: ArrayLike, wires: WireList | None = None
) -> Gates:
    """RY on each wire, then layers of CZ and two RY on the even and then the odd neighbours.

    `initial_weights` has shape `(wires,)`, and `weights` has shape `(layers, wires - 1, 2)`.

    >>> qj.Circuit(3, qj.templates.simplified_two_design(jnp.ones(3), jnp.ones((5, 2, 2))))
    Circuit(3 wires, 33 gates)
    """
    first = as_angles(initial_weights, ("wires",), "initial_weights of simplified_two_design")
    on = wires_for(len(first), wires, "simplified_two_design")
    angles = as_angles(weights, ("layers", len(on) - 1, 2), "weights of simplified_two_design")
    even, odd = chain(on)[::2], chain(on)[1::2]

    def layer(w: Any) -> Gates:
        halves = (even, w[: len(even)]), (odd, w[len(even) :])
        return [[CZ(pairs), RY(rows.ravel(), itertools.chain(*pairs))] for pairs, rows in halves]

    return [RY(first, on), repeat(layer, angles)]


@drawn_by_name
def qcnn(weights: ArrayLike, wires: WireList, *, measure: bool = False) -> Gates:
    """A quantum convolutional network. `weights` has shape `(levels, 18)`.

    A level's convolution is one general two-wire gate (15 angles: U3 on each wire, IsingXX, YY and
    ZZ, then U3 on each) on the even and then the odd neighbours. Its pooling is a `CRot` (3 angles)
    from every second wire to the one before it, which alone goes on. So `wires[:: 2**levels]` are
    left to be measured.

    With `measure`, each dropped wire q is measured into the bit `f"pool{q}"`, and the `Rot` runs if
    that is 1. The wires that go on have the same state either way.

    >>> circuit = qj.Circuit(4, qj.templates.qcnn(jnp.zeros((2, 18)), range(4)))
    >>> qj.expval(circuit, qj.Z(0))
    Array(1., dtype=float32)
    """
    angles, on = as_angles(weights, ("levels", 18), "weights of qcnn"), wire_list(wires, "qcnn")
    most = max(0, len(on) - 1).bit_length()  # Each level halves the wires, rounding up.
    if len(angles) > most:
        raise ValueError(
            f"weights of qcnn has {len(angles)} levels, but {len(on)} wires are pooled to one in "
            f"{most}. Use fewer levels or more wires."
        )
    gates = []
    for level, row in enumerate(angles):
        w, neighbours = list(row), chain(on[:: 2**level])
        for pairs in neighbours[::2], neighbours[1::2]:
            left, right = [a for a, _ in pairs], [b for _, b in pairs]
            convolution = [U3(*w[0:3], wires=left), U3(*w[3:6], wires=right)]
            convolution += [IsingXX(w[6], pairs), IsingYY(w[7], pairs), IsingZZ(w[8], pairs)]
            convolution += [U3(*w[9:12], wires=left), U3(*w[12:15], wires=right)]
            gates += name_gates(Name(f"conv{level + 1}", in_parts=True), convolution)
        pooled = [(dropped, kept) for kept, dropped in neighbours[::2]]
        if not measure:
            gates.append(CRot(*w[15:], wires=pooled))
            continue
        for dropped, kept in pooled:
            bit = f"pool{dropped}"
            gates += [Measure(dropped, bit), cond(bit, Rot(*w[15:], wires=kept))]
    return gates
