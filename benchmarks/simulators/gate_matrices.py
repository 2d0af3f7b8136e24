"""The matrix of a gate, for simulators that lack it."""

import functools

import numpy as np

from benchmarks.simulators.paulis import pauli_rotations

FIXED = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
    "H": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "CNOT": np.eye(4)[[0, 1, 3, 2]],
    "CZ": np.diag([1, 1, 1, -1]),
    "SWAP": np.eye(4)[[0, 2, 1, 3]],
    "Toffoli": np.eye(8)[[0, 1, 2, 3, 4, 5, 7, 6]],
}


def gate_matrix(gate, angles, numpy=np):
    """`numpy` is NumPy, or `jax.numpy` for traced angles."""
    if not gate.angles:
        return FIXED[gate.name].astype(np.complex64)
    factors = []
    for word, _, scale, index in pauli_rotations(gate):
        pauli = functools.reduce(np.kron, map(FIXED.get, word.rjust(len(gate.wires), "I")))
        half = scale * angles[index] / 2
        factors.append(numpy.cos(half) * np.eye(len(pauli)) - 1j * numpy.sin(half) * pauli)
    return functools.reduce(lambda done, new: new @ done, factors)
