"""Pauli transfer matrices: entry (P, Q) of a map E is `Tr(P E(Q)) / 2**wires`.

Such a matrix is real, and takes one Pauli vector to the next. Its first row is (1, 0, …) if the map
keeps the trace, and that row is made exact, so that a trace does not drift with depth.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.pauli_basis import PAULIS, on_each_wire
from qjax._arrays.xla import HIGHEST
from qjax._circuit.actions import ArrayAction, ArrayKind, Constant, Rotation, word_matrix
from qjax._circuit.noise import KrausNoise, PauliNoise, Relaxation
from qjax._program.operations import AnyAction

# A transfer matrix on k wires has 16**k entries. One that is made from arrays takes 64**k products.
_MOST_WIRES, _MOST_WIRES_OF_ARRAYS = 4, 3
# 1 where two of the Paulis commute, and -1 where they anticommute.
_COMMUTES = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])

TO_ZERO = np.outer([1.0, 0, 0, 1], [1, 0, 0, 0])  # It replaces a wire's state by |0⟩.


def has_transfer_matrix(action: AnyAction) -> bool:
    if isinstance(action, ArrayAction) and action.kind is not ArrayKind.MATRIX:
        return False
    is_array = isinstance(action, ArrayAction | KrausNoise)
    return len(action.bases) <= (_MOST_WIRES_OF_ARRAYS if is_array else _MOST_WIRES)


@functools.cache
def _words(size: int) -> np.ndarray:
    """The conjugate of each word's matrix of `size`, flattened into a row."""
    words = itertools.product(PAULIS, repeat=size.bit_length() - 1)
    return np.stack([word_matrix("".join(word)).conj().ravel() for word in words])


def _of_sandwich(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of the Hermitian part of `ρ ↦ left ρ right†`."""
    words = _words(len(left))
    return (words @ np.kron(left, right.conj()) @ words.conj().T).real / len(left)


@functools.lru_cache(maxsize=256)
def harmonics(action: Rotation | Constant) -> np.ndarray:
    """The weights of 1, cos x, sin x, cos 2x and sin 2x in a gate's transfer matrix.

    x is the gate's angle times its frequency. A gate with no angle has only the first.
    """
    a, b, c = action.parts
    cos_cos, sin_sin = _of_sandwich(b, b), _of_sandwich(c, c)
    found = np.stack(
        [
            _of_sandwich(a, a) + (cos_cos + sin_sin) / 2,
            2 * _of_sandwich(a, b),
            2 * _of_sandwich(a, c),
            (cos_cos - sin_sin) / 2,
            _of_sandwich(b, c),
        ]
    )
    # Most entries are 0, ±1/2 or ±1 but for rounding.
    quarters = np.round(4 * found) / 4
    return np.where(np.abs(found - quarters) < 1e-14, quarters, found)


def of_rotations(weights: Array, radians: Array) -> Array:
    """For each of some gates, from its `harmonics` and its x."""
    cos, sin = jnp.cos(radians), jnp.sin(radians)
    waves = jnp.stack([jnp.ones_like(cos), cos, sin, (cos - sin) * (cos + sin), 2 * sin * cos], 1)
    return (weights * waves[:, :, None, None]).sum(axis=1)


def of_numbers(action: Any, numbers: Sequence[Array]) -> Array:
    """Of one channel or matrix, from its rates or its array."""
    if isinstance(action, PauliNoise):
        return jnp.diag(pauli_eigenvalues(action, numbers))
    if isinstance(action, Relaxation):
        return _of_relaxation(action.transitions(*numbers))
    (array,) = numbers
    if isinstance(action, KrausNoise):
        found = _of_kraus(array)
        return (
            found.at[0].set(np.eye(len(found), dtype=found.dtype)[0])
            if action.keeps_trace
            else found
        )
    matrix = array.conj().T if action.inverse else array
    active = word_matrix(action.controls).astype(matrix.dtype)
    idle = np.kron(np.eye(len(active)) - active, np.eye(len(matrix))).astype(matrix.dtype)
    return _of_kraus((jnp.kron(active, matrix) + idle)[None])


def pauli_eigenvalues(noise: PauliNoise, rates: Sequence[Array]) -> Array:
    """Pauli noise scales each word by the chance that it commutes, less the chance that not."""
    probabilities = noise.probabilities(*rates)
    if not noise.words:
        found = on_each_wire(_COMMUTES, probabilities)
        return found + (1 - found[0]) if noise.keeps_trace else found
    rows = [[_COMMUTES[PAULIS.index(letter)] for letter in word] for word in noise.words]
    anticommutes = np.stack([functools.reduce(np.kron, row) < 0 for row in rows])
    return 1 - 2 * (probabilities[:, None] * anticommutes).sum(axis=0)


# What each of a relaxation's transitions adds to the matrix that only measures Z.
_MEASURE_Z = np.diag([1.0, 0, 0, 1])
_BY_TRANSITION = np.zeros((3, 4, 4))
_BY_TRANSITION[0, 3, [0, 3]] = -1, -1
_BY_TRANSITION[1, 3, [0, 3]] = 1, -1
_BY_TRANSITION[2, [1, 2], [1, 2]] = 1


def _of_relaxation(transitions: Array) -> Array:
    dtype = transitions.dtype
    changes = transitions[:, None, None] * _BY_TRANSITION.astype(dtype)
    return changes.sum(axis=0) + _MEASURE_Z.astype(dtype)


def _of_kraus(operators: Array) -> Array:
    size = operators.shape[-1]
    words = _words(size).astype(operators.dtype)
    doubled = jnp.einsum("kab,kcd->acbd", operators, operators.conj(), precision=HIGHEST)
    doubled = doubled.reshape(size * size, size * size)
    return jnp.einsum("pi,ij,qj->pq", words, doubled, words.conj(), precision=HIGHEST).real / size


def swapped(matrices: Any) -> Any:
    """Transfer matrices of two wires, for those wires in the other order."""
    order = np.arange(16).reshape(4, 4).T.ravel()
    return matrices[..., order, :][..., order]
