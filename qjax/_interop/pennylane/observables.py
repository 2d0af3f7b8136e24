"""PennyLane's observables as qjax's."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from pennylane.ops import Prod, SProd, Sum

from qjax._circuit.observables import Hermitian, Observable, PauliSum, Projector
from qjax._circuit.terms import MAX_DENSE_WIRES
from qjax._interop.pennylane.operations import Places, plain, real_if_close

_PAULIS = (qml.I, qml.X, qml.Y, qml.Z, qml.H)
_MATRICES = (qml.Hermitian, qml.Projector, qml.SparseHamiltonian)


def is_observable(op: Any) -> bool:
    """Whether an operator on its own is meant to be measured, not run."""
    if isinstance(op, Prod):
        return all(map(is_observable, op.operands))
    return isinstance(op, (Sum, SProd, *_PAULIS, *_MATRICES))


def read_observable(op: Any, places: Places) -> Observable:
    if isinstance(op, qml.SparseHamiltonian):
        sentence = qml.pauli_decompose(op.data[0], wire_order=op.wires, pauli=True)
        return _pauli_sum(sentence, places)
    if op.pauli_rep is not None:
        return _pauli_sum(op.pauli_rep, places)
    if isinstance(op, SProd):
        return read_observable(op.base, places) * real_if_close(plain(op.scalar))
    if isinstance(op, Sum | Prod):
        operands = (read_observable(operand, places) for operand in op.operands)
        return functools.reduce(operator.add if isinstance(op, Sum) else operator.matmul, operands)
    wires = [places[label] for label in op.wires]
    if isinstance(op, qml.Projector) and np.shape(plain(op.data[0])) == (len(wires),):
        return Projector(plain(op.data[0]), wires)
    if not op.has_matrix or len(wires) > MAX_DENSE_WIRES:
        raise ValueError(
            f"{op.name} cannot be measured: it must be made of Pauli words, or have a matrix on "
            f"at most {MAX_DENSE_WIRES} wires."
        )
    return Hermitian(plain(op.matrix()), wires)


def _pauli_sum(sentence: Any, places: Places) -> Observable:
    values = [plain(value) for value in sentence.values()]
    xp = jnp if any(isinstance(value, jax.Array) for value in values) else np
    coefficients = real_if_close(xp.array(values))
    if np.iscomplexobj(coefficients):
        word = list(sentence)[np.abs(coefficients.imag).argmax()]
        raise ValueError(
            f"The observable is not Hermitian: its term {word} has the complex coefficient "
            f"{sentence[word]}."
        )
    words = ["".join(word.values()) for word in sentence]
    wires = [tuple(places[label] for label in word) for word in sentence]
    return PauliSum.from_words(coefficients, words, wires)
