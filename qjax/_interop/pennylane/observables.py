"""PennyLane's observables as qjax's."""

import dataclasses
import functools
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.ops import Prod, SProd, Sum

from qjax._circuit.observables import Hermitian, Observable, PauliSum, Projector
from qjax._circuit.terms import MAX_DENSE_WIRES
from qjax._circuit.values import is_traced, widen
from qjax._interop.pennylane.matrices import matrix_of
from qjax._interop.pennylane.operations import Places, describe
from qjax._interop.pennylane.sparse import sparse_observable
from qjax._interop.pennylane.values import (
    HERMITIAN_TOLERANCE,
    Checks,
    is_real,
    known,
    numpy_unless_jax,
    plain,
)

_PAULIS = (qml.I, qml.X, qml.Y, qml.Z, qml.H)
_MATRICES = (qml.Hermitian, qml.Projector, qml.SparseHamiltonian)


def is_observable(op: Any) -> bool:
    """Whether an operator on its own is meant to be measured, not run."""
    if isinstance(op, Prod):
        return all(map(is_observable, op.operands))
    return isinstance(op, (Sum, SProd, *_PAULIS, *_MATRICES))


def is_bit_projector(op: Any) -> bool:
    return isinstance(op, qml.Projector) and np.shape(plain(op.data[0])) == (len(op.wires),)


def observable_numbers(op: Any) -> list[Any]:
    """Those that `read_observable` reads. A long sum takes milliseconds to give its `data`."""
    if op is None:
        return []
    return list(op.data if op.pauli_rep is None else op.pauli_rep.values())


def read_observable(op: Any, places: Places, checks: Checks) -> Observable:
    if op.pauli_rep is not None:
        return _pauli_sum(op.pauli_rep, places, checks)
    if isinstance(op, SProd):
        message = (
            f"The observable is not Hermitian: {describe(op.base)} has a complex coefficient. "
            "Measure its real and imaginary parts separately."
        )
        scalar = checks.real_part(plain(op.scalar), message)
        return read_observable(op.base, places, checks) * scalar
    if isinstance(op, Sum | Prod):
        operands = [read_observable(operand, places, checks) for operand in op.operands]
        if isinstance(op, Prod):
            return functools.reduce(operator.matmul, operands)
        return Observable(tuple(terms for operand in operands for terms in operand.terms))
    wires = tuple(places[label] for label in op.wires)
    if isinstance(op, qml.SparseHamiltonian):
        return sparse_observable(op, wires)
    if is_bit_projector(op):
        return Projector(plain(op.data[0]), wires)
    if not op.has_matrix or len(wires) > MAX_DENSE_WIRES:
        raise ValueError(
            f"{op.name} cannot be measured: it must be made of Pauli words, or have a matrix on "
            f"at most {MAX_DENSE_WIRES} wires."
        )
    matrix = plain(matrix_of(op))
    _check_hermitian(op, known(matrix), checks)
    return Hermitian(matrix, wires)


def _check_hermitian(op: Any, matrix: Any, checks: Checks) -> None:
    error = abs(matrix - matrix.conj().mT).max()
    checks.require(
        error <= HERMITIAN_TOLERANCE * abs(matrix).max(),
        f"The observable is not Hermitian: the matrix of {describe(op)} differs from its conjugate "
        "transpose. Measure (matrix + matrix.conj().T) / 2 for its Hermitian part.",
    )


def _pauli_sum(sentence: Any, places: Places, checks: Checks) -> Observable:
    values = [plain(value) for value in sentence.values()]
    coefficients = numpy_unless_jax(*values).array(values)
    if np.iscomplexobj(coefficients):
        numbers = known(coefficients)
        worst = 0 if is_traced(numbers) else np.abs(numbers.imag).argmax()
        checks.require(
            is_real(numbers),
            f"The observable is not Hermitian: its term {list(sentence)[worst]} has a complex "
            "coefficient. Measure its real and imaginary parts separately.",
        )
    (terms,) = _unit_sum(tuple(sentence), tuple(places.items())).terms
    return Observable((dataclasses.replace(terms, coefficients=widen(coefficients.real)),))


# A Hamiltonian is often measured after many circuits, and reading its words takes longer than they.
@functools.lru_cache(maxsize=16)
def _unit_sum(words: tuple[Any, ...], places: tuple[tuple[Hashable, int], ...]) -> Observable:
    wire_of = dict(places)
    letters = ["".join(word.values()) for word in words]
    wires = [tuple(wire_of[label] for label in word) for word in words]
    return PauliSum.from_words(np.ones(len(words)), letters, wires)
