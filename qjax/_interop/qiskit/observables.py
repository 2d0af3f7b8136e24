"""Qiskit's Pauli sums and sparse observables as qjax's."""

from typing import Any

import numpy as np
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from qjax._circuit.observables import Observable, PauliSum, Projector
from qjax._interop.qiskit.limits import MAX_GATES

# Each projector doubles a term's Pauli words. Past this many on |0⟩ and |1⟩, they stay projectors.
_MAX_EXPANDED_BITS = 4


def _real_coefficients(coefficients: Any, labels: Any, owner: str) -> np.ndarray:
    """The real parts, if the imaginary ones are no more than rounding."""
    coefficients = np.asarray(coefficients, complex)
    if not np.isfinite(coefficients).all():
        raise ValueError(f"The coefficients of the {owner} must be finite, but not all are.")
    sizes = np.abs(coefficients)
    largest = sizes.max(initial=0)
    # A huge term must not excuse the whole of another, but cancellation leaves traces of its size.
    rounding = 1e-8 * np.maximum(sizes, min(largest, 1)) + 1e-14 * largest
    is_complex = np.abs(coefficients.imag) > rounding
    if is_complex.any():
        index = int(is_complex.argmax())
        raise ValueError(
            f"The {owner} is not Hermitian: its term {labels[index]} has the complex coefficient "
            f"{coefficients[index]}. Pass its Hermitian part, (op + op.adjoint()) / 2."
        )
    return coefficients.real


def hermitian(operator: SparsePauliOp, owner: str) -> SparsePauliOp:
    """`operator`, whose coefficients are numbers, with real ones."""
    # This moves any phase that a Pauli holds into its coefficient.
    operator = SparsePauliOp(operator.paulis, np.asarray(operator.coeffs, complex))
    if np.iscomplex(np.asarray(operator.coeffs)).any():
        operator = operator.simplify(atol=0, rtol=0)  # Imaginary parts may cancel.
    coefficients = _real_coefficients(operator.coeffs, operator.paulis, owner)
    return SparsePauliOp(operator.paulis, coefficients)


def read_pauli_sum(operator: SparsePauliOp) -> Observable:
    if operator.parameters:
        raise ValueError("The SparsePauliOp has unbound parameters. Call assign_parameters first.")
    words, wires, coefficients = zip(*hermitian(operator, "SparsePauliOp").to_sparse_list())
    return PauliSum.from_words(np.real(coefficients), words, wires)


def as_pauli_sum(operator: SparseObservable) -> SparsePauliOp:
    words = [word for word, _, _ in operator.to_sparse_list()]
    size = sum(2 ** sum(letter not in "XYZ" for letter in word) for word in words)
    if size > MAX_GATES:
        raise ValueError(
            f"The projectors of the SparseObservable expand to {size:,} Pauli words, but the limit "
            f"is {MAX_GATES:,}. Change their basis with gates, and use qjax.Projector or qjax.ctrl."
        )
    return SparsePauliOp.from_sparse_observable(operator)


def read_sparse_observable(operator: SparseObservable) -> Observable:
    def expanded(terms: list[Any]) -> Observable:
        part = SparseObservable.from_sparse_list(terms, operator.num_qubits)
        return read_pauli_sum(as_pauli_sum(part))

    short_terms, products = [], []
    for word, wires, coefficient in operator.simplify(tol=0).to_sparse_list():
        bits = {wire: letter for wire, letter in zip(wires, word) if letter in "01"}
        if len(bits) <= _MAX_EXPANDED_BITS:
            short_terms.append((word, wires, coefficient))
            continue
        others = {wire: letter for wire, letter in zip(wires, word) if wire not in bits}
        rest = expanded([("".join(others.values()), list(others), coefficient)])
        products.append(Projector("".join(bits.values()), list(bits)) @ rest)
    parts = [expanded(short_terms), *products]
    return Observable(tuple(terms for part in parts for terms in part.terms))
