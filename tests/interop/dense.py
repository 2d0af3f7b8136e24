"""Matrices that need no compilation. `test_export` checks the export that they rely on."""

import pytest

import qjax as qj

quantum_info = pytest.importorskip("qiskit.quantum_info")

# Qiskit 2.0 warns about methods that it calls itself, whenever it controls a gate.
ignore_qiskits_own_warning = pytest.mark.filterwarnings(
    "ignore:The .*``qiskit:PendingDeprecationWarning"
)


def qiskit_matrix(circuit):
    """Of a `QuantumCircuit`, with qubit 0 most significant."""
    return quantum_info.Operator(circuit).reverse_qargs().data


def matrix(circuit):
    return qiskit_matrix(qj.to_qiskit(circuit))


def without_phase(actual, expected):
    """`actual`, turned to the global phase of `expected`."""
    overlap = (actual.conj() * expected).sum()
    return actual * overlap / abs(overlap)
