"""Gates of Qiskit's library that it cannot decompose while their parameters are unbound."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from qiskit.circuit import library
from qiskit.quantum_info import SparsePauliOp

from qjax._circuit import gates
from qjax._circuit.actions import LETTERS
from qjax._circuit.gate import Gate
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind, Instruction
from qjax._interop.qiskit.parameters import as_angle

# Below this squared angle, three terms of the series of cos and sinc are exact in double precision.
_SERIES_LIMIT = 1e-4


def as_pauli_evolution(gate: library.HamiltonianGate) -> library.PauliEvolutionGate:
    matrix, time = gate.params
    return library.PauliEvolutionGate(SparsePauliOp.from_operator(matrix, atol=0, rtol=0), time)


def rv_instruction(gate: library.RVGate, wires: Wires) -> Instruction:
    vector = tuple(as_angle(value, gate.name) for value in gate.params)
    return Instruction(GateKind(_rotation_about), wires, vector)


def _rotation_about(x: Any, y: Any, z: Any, wire: int) -> Gate:
    """`exp(-i (x X + y Y + z Z) / 2)`, with a derivative at the zero vector too."""
    square = x**2 + y**2 + z**2
    is_small = square < _SERIES_LIMIT
    half_angle = jnp.sqrt(jnp.where(is_small, 1, square)) / 2
    cos = jnp.where(is_small, 1 - square / 8 + square**2 / 384, jnp.cos(half_angle))
    sinc = jnp.where(is_small, 1 - square / 24 + square**2 / 1920, jnp.sin(half_angle) / half_angle)
    coefficients = jnp.stack([cos, *(-0.5j * sinc * part for part in (x, y, z))])
    paulis = np.array([LETTERS[letter] for letter in "IXYZ"], coefficients.dtype)
    matrix = (coefficients[:, None, None] * paulis).sum(axis=0)
    return gates.Operator(matrix, wire, unitary=True)
