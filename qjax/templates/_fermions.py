"""Fermionic excitations in the Jordan–Wigner encoding, with a wire a spin orbital."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from qjax._circuit.angles import AngleLayout
from qjax._circuit.circuit import Gates, adjoint, flatten
from qjax._circuit.gates import CZ, DoubleExcitation, SingleExcitation, X
from qjax._circuit.repeat import repeat
from qjax._circuit.values import as_reals, is_traced
from qjax._circuit.wires import MAX_CIRCUIT_WIRES, Wires, as_count, as_width, as_wires
from qjax.templates._arguments import WireList, as_angles, wire_list
from qjax.templates._naming import drawn_by_name, named_excitation


def excitations(electrons: int, orbitals: int) -> list[Wires]:
    """The single and then the double excitations of the Hartree–Fock state that keep its spin.

    Each lists the occupied orbitals, then the empty ones. Even orbitals have spin up.

    >>> qj.templates.excitations(2, 4)
    [(0, 2), (1, 3), (0, 1, 2, 3)]
    """
    orbitals = as_width(orbitals, "orbitals of excitations", MAX_CIRCUIT_WIRES)
    electrons = _as_electrons(electrons, orbitals)
    found = []
    for rank in (1, 2):
        for occupied in itertools.combinations(range(electrons), rank):
            for empty in itertools.combinations(range(electrons, orbitals), rank):
                if _count_spin_down(occupied) == _count_spin_down(empty):
                    found.append(occupied + empty)
    return found


def _count_spin_down(orbitals: Wires) -> int:
    return sum(orbital % 2 for orbital in orbitals)


@drawn_by_name
def fermionic_excitation(
    angle: ArrayLike, orbitals: Sequence[int], wires: WireList | None = None
) -> Gates:
    """A single or double excitation, with the sign that the orbitals in between give it.

    `orbitals` is `(r, p)` or `(s, r, q, p)`, ascending, and orbital `i` is on `wires[i]` (default:
    wire `i`). These are PennyLane's `FermionicSingleExcitation` and `FermionicDoubleExcitation`.

    >>> gates = [qj.X(0), qj.templates.fermionic_excitation(np.pi, (0, 2))]
    >>> int(qj.probs(qj.Circuit(3, gates)).argmax())
    1
    """
    return _excitation(angle, orbitals, wires)


def _excitation(angle: ArrayLike, orbitals: Sequence[int], wires: WireList | None) -> Gates:
    moved = as_wires(orbitals, "fermionic_excitation")
    on = wire_list(range(1 + max(moved, default=0)) if wires is None else wires, "an excitation")
    if len(moved) not in (2, 4) or list(moved) != sorted(moved) or moved[-1] >= len(on):
        raise ValueError(
            f"An excitation must be 2 or 4 of the {len(on)} orbitals, in ascending order, but got "
            f"{moved}."
        )
    ends = [on[orbital] for orbital in moved]
    between = []
    for low, high in zip(moved[::2], moved[1::2]):
        between += on[low + 1 : high]
    # Z on one end reverses the rotation, so these CZ reverse it where the parity between is odd.
    parity = CZ([(wire, ends[0]) for wire in between])
    if len(ends) == 2:
        return [parity, adjoint(SingleExcitation(angle, ends)), parity]
    return [parity, DoubleExcitation(angle, ends), parity]


@drawn_by_name
def uccsd(
    weights: ArrayLike,
    wires: WireList,
    electrons: int,
    moves: Sequence[Sequence[int]] | None = None,
) -> Gates:
    """The Hartree–Fock state from |0…0⟩, then the double and then the single excitations.

    `weights` has an angle for each of `moves`, which defaults to `excitations(electrons, n)` on
    `n` wires. With shape `(repeats, len(moves))`, the excitations run once for each row.

    >>> circuit = qj.Circuit(4, qj.templates.uccsd(jnp.zeros(3), range(4), electrons=2))
    >>> f"{int(qj.probs(circuit).argmax()):04b}"
    '1100'
    """
    on = wire_list(wires, "uccsd")
    electrons = _as_electrons(electrons, len(on))
    listed = excitations(electrons, len(on)) if moves is None else list(moves)
    angles = as_reals(weights, "weights of uccsd")
    shape = ("repeats", len(listed)) if np.ndim(angles) > 1 else (len(listed),)
    angles = as_angles(angles, shape, "weights of uccsd")

    def layer(row: Any) -> Gates:
        doubles_first = sorted(range(len(listed)), key=lambda index: -len(listed[index]))

        def with_angles(each: Any) -> Gates:
            return [
                named_excitation(listed[index], _excitation(each[index], listed[index], on))
                for index in doubles_first
            ]

        if not is_traced(row):
            return with_angles(jnp.unstack(row) if isinstance(row, jax.Array) else row)
        # Each gate reads its angle in place, since a slice for each would be slow to compile.
        gates = flatten(with_angles([0.0] * len(listed)))
        return AngleLayout(gates).with_vector(row[np.array(doubles_first, int)])

    return [X(on[:electrons]), repeat(layer, angles) if angles.ndim == 2 else layer(angles)]


def _as_electrons(electrons: int, orbitals: int) -> int:
    electrons = as_count(electrons, "electrons")
    if electrons > orbitals:
        raise ValueError(f"electrons is {electrons}, but {orbitals} spin orbitals hold no more.")
    return electrons
