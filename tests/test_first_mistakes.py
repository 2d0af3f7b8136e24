"""The mistakes of a PennyLane or Qiskit user in their first hour, and what each is told."""

import re

import jax
import numpy as np
import pennylane as qml
import pytest

import qjax as qj

CIRCUIT, KEY = qj.Circuit(2, qj.H(0)), jax.random.key(0)


def qiskit(module="qiskit"):
    return pytest.importorskip(module)


def records_nothing(angle):
    qj.RX(angle, 0)


def load_utf16():
    qiskit()
    with open("bell.qasm", "w", encoding="utf-16") as file:
        file.write("OPENQASM 2.0; qreg q[2];")
    qj.load_qasm("bell.qasm")


MISTAKES = [
    # Gates
    (lambda: qj.CNOT(0, 1), "wires as one argument", "CNOT((0, 1))"),
    (lambda: qj.CRX(0.1, control=0, target=1), "control=0", "CRX(angle, (0, 1))"),
    (lambda: qj.Rot(np.ones((4, 3)), range(4)), "takes 3 angles", "Rot(*w.T, wires)"),
    (lambda: qj.RX(0, 0.5), "must be an integer", "after a gate's angles"),
    (lambda: qj.H("ancilla"), "no labels", "0 to n - 1"),
    (lambda: qj.RY(np.ones((32, 4)), range(4)), "has shape (32, 4)", "jax.vmap"),
    (lambda: qj.RX(qiskit("qiskit.circuit").Parameter("t"), 0), "Qiskit's", "function of its"),
    (lambda: qj.BitFlip(0.1, 0, 1), "one argument", "BitFlip(0.01, (0, 1))"),
    (lambda: qj.Measure(0), "missing", 'Measure(0, "m")'),
    (lambda: qj.cond(qj.Measure(0, "m"), qj.X(1)), "must be a name", 'cond("m", gates)'),
    # Names
    (lambda: qj.Hadamard, "'Hadamard'", "qjax.H."),
    (lambda: qj.CXGate, "'CXGate'", "qjax.CNOT."),
    (lambda: qj.AngleEmbedding, "'AngleEmbedding'", "qjax.templates.angle_embedding"),
    (lambda: qj.templates.QFT, "'QFT'", "qjax.templates.qft"),
    (lambda: qj.device("default.qubit"), "no devices", "Circuit(n, gates)"),
    (lambda: qj.Tofoli, "'Tofoli'", "qjax.Toffoli"),
    # Circuits
    (lambda: qj.Circuit([qj.H(0)]), "number of wires first", "Circuit(n, gates)"),
    (lambda: qj.Circuit(2, qj.H(0), qj.H(1)), "4 were given", "one list"),
    (lambda: qj.Circuit(2, qj.H(2)), "out of range", "3 wires"),
    (lambda: qj.Circuit(1, records_nothing(0.1)), "records nothing", "must return"),
    (lambda: qj.Circuit(1, [qml.H(0)]), "PennyLane's Hadamard", "from_pennylane"),
    (lambda: qj.Circuit(2, qj.X(0) @ qj.X(1)), "is an observable", "expval"),
    (lambda: qj.adjoint(qj.RX)(0.1, 0), "qjax.RX", "RX(angle, 0)"),
    (lambda: CIRCUIT.cx(0, 1), "immutable", "CNOT((0, 1))"),
    (lambda: CIRCUIT.measure_all(), "'measure_all'", "qjax.sample(key"),
    (lambda: qj.named([qj.H(0)], "U"), "must be a string", 'named("U", gates)'),
    (load_utf16, "UTF-16", "UTF-8"),
    # Observables
    (lambda: qj.expval(CIRCUIT, qml.Z(0)), "PennyLane's PauliZ", "qjax.Z(0)"),
    (lambda: qj.expval(CIRCUIT, qml.Z(0) + qml.X(1)), "PennyLane's Sum", "from_pennylane"),
    (lambda: qj.expval(CIRCUIT, "ZZ"), "needs its wires", "PauliSum([(1.0, 'ZZ', range(2))])"),
    (lambda: qj.Z(0) * qj.Z(1), "by a number", "with @"),
    (lambda: qj.Z(0) ^ qj.Z(1), "not a tensor product", "Z(0) @ Z(1)"),
    (lambda: qj.X(0) ** 0.5, "integer", "RX"),
    (lambda: qj.PauliSum([1.0], [qj.Z(0)]), "3 were given", '(0.5, "XZ", (0, 1))'),
    (lambda: qj.expval(CIRCUIT, qj.commutator(qj.X(0), qj.Y(0))), "not Hermitian", "1j *"),
    # Running
    (lambda: qj.expval(qj.Z(0)), "circuit comes first", "expval(circuit, Z(0))"),
    (lambda: qj.expval(records_nothing, qj.Z(0)), "the function records_nothing", "Call it"),
    (lambda: qj.state(qiskit().QuantumCircuit(2)), "Qiskit's QuantumCircuit", "from_qiskit"),
    (lambda: qj.expval(CIRCUIT, qj.Z(0), shots=100), "key is missing", "jax.random.key(0)"),
    (lambda: qj.sample(CIRCUIT, shots=100), "need a key", "sample(jax.random.key(0), circuit"),
    (lambda: qj.sample(CIRCUIT, KEY, 100), "must be a JAX key", "key comes first"),
    (lambda: qj.counts(CIRCUIT), "not a circuit", "sample(key, circuit, shots)"),
    (lambda: qml.grad(lambda t: qj.RX(t, 0))(qml.numpy.array(0.1)), "autograd's", "jax.grad"),
]


@pytest.mark.parametrize(("mistake", "cause", "fix"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_a_message_names_the_cause_and_the_fix(mistake, cause, fix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((TypeError, ValueError, AttributeError)) as raised:
        mistake()
    message = str(raised.value)
    assert cause in message
    assert fix in message
    assert not re.search(r"\b_[A-Za-z_]| at 0x", message), "It shows nothing private."
