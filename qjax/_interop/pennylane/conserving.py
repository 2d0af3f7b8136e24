"""PennyLane's operations that keep the number of ones, written as gates that each keep it.

PennyLane's own decompositions change basis in between, which would hide the circuit's sector.
"""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

import math
from collections.abc import Callable, Sequence
from typing import Any

import pennylane as qml
from pennylane.operation import Operator


def _with_parity(excitation: Operator, between: Sequence[Any]) -> list[Operator]:
    """Z on one end reverses the rotation, so the CZ reverse it where `between` has odd parity."""
    parity = [qml.CZ([label, excitation.wires[0]]) for label in between]
    return [*parity, excitation, *parity]


def _fermionic_single(op: Any) -> list[Operator]:
    first, *between, last = op.wires
    return _with_parity(qml.SingleExcitation(op.data[0], [last, first]), between)


def _fermionic_double(op: Any) -> list[Operator]:
    occupied, empty = list(op.hyperparameters["wires1"]), list(op.hyperparameters["wires2"])
    if not set(occupied).isdisjoint(empty):
        return op.decomposition()
    ends = [occupied[0], occupied[-1], empty[0], empty[-1]]
    return _with_parity(qml.DoubleExcitation(op.data[0], ends), occupied[1:-1] + empty[1:-1])


def _orbital_rotation(op: Any) -> list[Operator]:
    (angle,), (a, b, c, d) = op.data, op.wires
    sign = qml.CZ([b, c])
    return [sign, qml.SingleExcitation(angle, [a, c]), qml.SingleExcitation(angle, [b, d]), sign]


def _fermionic_swap(op: Any) -> list[Operator]:
    (angle,) = op.data
    return [
        qml.IsingXY(-angle, op.wires),
        *(qml.PhaseShift(angle / 2, label) for label in op.wires),
    ]


def _phased_excitation(op: Any) -> list[Operator]:
    (angle,) = op.data
    phase = -angle if type(op) is qml.SingleExcitationPlus else angle
    outside = [qml.IsingZZ(phase / 2, op.wires), qml.GlobalPhase(phase / 4)]
    return [qml.SingleExcitation(angle, op.wires), *outside]


def _particle_conserving_u1(op: Any) -> list[Operator]:
    (weights,), labels = op.data, list(op.wires)
    pairs = [labels[start : start + 2] for start in range(len(labels) - 1)]
    parts: list[Operator] = [qml.BasisState(op.hyperparameters["init_state"], labels)]
    for layer in range(qml.math.shape(weights)[0]):
        for index, pair in enumerate(pairs[::2] + pairs[1::2]):
            phase, angle = weights[layer, index, 0], weights[layer, index, 1]
            reflection = [qml.Z(pair[0]), qml.CZ(pair), qml.SingleExcitation(2 * angle, pair)]
            parts += [qml.PhaseShift(-phase, pair[0]), *reflection, qml.PhaseShift(phase, pair[0])]
    return parts


DECOMPOSITIONS: dict[type, Callable[[Any], list[Operator]]] = {
    qml.FermionicSingleExcitation: _fermionic_single,
    qml.FermionicDoubleExcitation: _fermionic_double,
    qml.OrbitalRotation: _orbital_rotation,
    qml.FermionicSWAP: _fermionic_swap,
    qml.SingleExcitationPlus: _phased_excitation,
    qml.SingleExcitationMinus: _phased_excitation,
    qml.SISWAP: lambda op: [qml.IsingXY(math.pi / 2, op.wires)],
    qml.ParticleConservingU1: _particle_conserving_u1,
}
_MOVERS = (
    *DECOMPOSITIONS,
    *(qml.SingleExcitation, qml.DoubleExcitation, qml.IsingXY, qml.ParticleConservingU2),
    *(qml.UCCSD, qml.kUpCCGSD, qml.AllSinglesDoubles, qml.GateFabric),
)
_BREAKERS = (qml.H, qml.RX, qml.RY, qml.Rot, qml.U3, qml.operation.Channel)


def seems_conserving(operations: Sequence[Any]) -> bool:
    """Whether they move particles, and hold none of the usual gates that make them."""
    kinds = set(map(type, operations))
    has_mover = any(issubclass(kind, _MOVERS) for kind in kinds)
    return has_mover and not any(issubclass(kind, _BREAKERS) for kind in kinds)
