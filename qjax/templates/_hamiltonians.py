"""Hamiltonians of common models, as Pauli sums whose strengths get gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from qjax._circuit.observables import Observable, PauliSum
from qjax._circuit.values import as_reals, widen
from qjax._circuit.wires import MAX_CIRCUIT_WIRES, Wires, as_layer, as_width, chain, check_in_range
from qjax.templates._arguments import PairList, as_angles


def ising(
    n: int, coupling: ArrayLike = 1.0, field: ArrayLike = 1.0, pairs: PairList | None = None
) -> Observable:
    """`-Σ coupling Z Z - Σ field X`, over `pairs` (default: a chain) and over `n` wires.

    `coupling` is a scalar or has an entry a pair, and `field` a scalar or an entry a wire.

    >>> qj.templates.ising(2, field=0.5)
    -1 Z0 Z1 + -0.5 X0 + -0.5 X1
    """
    sites, bonds = _lattice(n, pairs, "ising")
    return -(_sum(coupling, "ZZ", bonds, "coupling") + _sum(field, "X", sites, "field"))


def heisenberg(
    n: int,
    coupling: ArrayLike = 1.0,
    anisotropy: ArrayLike = 1.0,
    pairs: PairList | None = None,
) -> Observable:
    """`Σ coupling (X X + Y Y + anisotropy Z Z)`, over `pairs` (default: a chain of `n` wires).

    `coupling` is a scalar or has an entry a pair.

    >>> qj.templates.heisenberg(2, anisotropy=0.5)
    1 X0 X1 + 1 Y0 Y1 + 0.5 Z0 Z1
    """
    _, bonds = _lattice(n, pairs, "heisenberg")
    xx, yy, zz = (_sum(coupling, word, bonds, "coupling") for word in ("XX", "YY", "ZZ"))
    return xx + yy + zz * as_angles(anisotropy, (), "anisotropy of heisenberg")


def maxcut(edges: PairList, weights: ArrayLike = 1.0) -> Observable:
    """`Σ weight (Z Z - 1) / 2` over `edges`: minus the weight of the cut, so lower is better.

    `weights` is a scalar or has an entry an edge.

    >>> qj.expval(qj.basis_state([0, 1, 0]), qj.templates.maxcut(qj.chain(3)))
    Array(-2., dtype=float32)
    """
    bonds, _ = as_layer(edges, 2, "An edge of maxcut")
    each = _one_each(weights, len(bonds), "weights")
    return (_sum(each, "ZZ", bonds, "weights") - each.sum()) / 2


def _lattice(n: int, pairs: PairList | None, owner: str) -> tuple[list[Wires], Sequence[Wires]]:
    n = as_width(n, f"n of {owner}", MAX_CIRCUIT_WIRES)
    bonds, _ = as_layer(chain(n) if pairs is None else pairs, 2, f"A pair of {owner}")
    check_in_range((wire for bond in bonds for wire in bond), n, f"A pair of {owner}")
    return [(wire,) for wire in range(n)], bonds


def _one_each(strength: Any, count: int, what: str) -> Any:
    strength = widen(as_reals(strength, what))
    return as_angles(strength, (count,), what) if np.ndim(strength) else strength * np.ones(count)


def _sum(strength: Any, word: str, layer: Sequence[Wires], what: str) -> Observable:
    return PauliSum.from_words(_one_each(strength, len(layer), what), [word] * len(layer), layer)
