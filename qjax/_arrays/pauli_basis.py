"""Density matrices as real vectors: entry P of the *Pauli vector* of ρ is `Tr(Pρ)`.

The words are in the order of `itertools.product("IXYZ", repeat=n)`, so each wire is a digit in base
4. Any further axes of an array come last, and are left alone.
"""

import numpy as np
from jax import Array, lax

from qjax._arrays.indexing import reorder_wires
from qjax._arrays.xla import HIGHEST
from qjax._circuit.actions import LETTERS

PAULIS = "IXYZ"
# `Tr(Pρ)` is the dot product of P's conjugate with ρ, when both are flattened.
_TRACES = np.stack([LETTERS[letter].conj().ravel() for letter in PAULIS])


def on_each_wire(matrix: np.ndarray, array: Array) -> Array:
    """Applies a Kronecker power of a small square `matrix` to the first axis of `array`."""
    shape, done = array.shape, 1
    while done < shape[0]:
        # Two wires at a time halve the passes, and still make a small matrix.
        factor = np.kron(matrix, matrix) if done * len(matrix) < shape[0] else matrix
        size = len(factor)
        # The digits that are done move to the end, so they are back in order after the last.
        digits = array.reshape(size, shape[0] // size, *shape[1:])
        axes = (((1,), (0,)), ((), ()))
        product = lax.dot_general(factor.astype(array.dtype), digits, axes, precision=HIGHEST)
        array, done = product.swapaxes(0, 1).reshape(shape), done * size
    return array


def _index_bits(size: int) -> tuple[list[int], list[int]]:
    """The bits of a flat matrix's index, and the same with each wire's row and column together."""
    num_wires = size.bit_length() - 1
    paired = [bit for wire in range(num_wires) for bit in (wire, num_wires + wire)]
    return list(range(2 * num_wires)), paired


def to_pauli_vector(rho: Array) -> Array:
    """From a complex matrix on the first two axes. Only its Hermitian part counts."""
    size = len(rho)
    flat, paired = _index_bits(size)
    entries = reorder_wires(rho.reshape(size * size, *rho.shape[2:]), flat, paired)
    return on_each_wire(_TRACES, entries).real


def from_pauli_vector(vector: Array) -> Array:
    size = 1 << (len(vector).bit_length() // 2)
    flat, paired = _index_bits(size)
    entries = on_each_wire(_TRACES.conj().T / 2, lax.complex(vector, 0 * vector))
    return reorder_wires(entries, paired, flat).reshape(size, size, *vector.shape[1:])
