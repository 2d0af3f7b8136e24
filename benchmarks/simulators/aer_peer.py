"""Qiskit Aer's density-matrix method in single precision, with a batch as one job."""

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import Kraus, Pauli, SparsePauliOp
from qiskit_aer import AerSimulator, noise

from benchmarks.simulators.paulis import pauli_rotations

_GATES = {"H": "h", "CNOT": "cx", "CZ": "cz", "IsingXX": "rxx", "IsingYY": "ryy", "IsingZZ": "rzz"}
_GATES |= {"X": "x", "Toffoli": "ccx"}
_GATES |= {name: name.lower() for name in ("RX", "RY", "RZ", "CRX", "CRY", "CRZ")}
_CHANNELS = {
    "DepolarizingChannel": lambda p: noise.depolarizing_error(4 * p / 3, 1),
    "BitFlip": lambda p: noise.pauli_error([("I", 1 - p), ("X", p)]),
    "PhaseFlip": lambda p: noise.pauli_error([("I", 1 - p), ("Z", p)]),
    "AmplitudeDamping": noise.amplitude_damping_error,
    "PhaseDamping": noise.phase_damping_error,
}


def qiskit_circuit(workload, angles):
    circuit = QuantumCircuit(workload.wires)
    for gate in workload.gates():
        if gate.name in _CHANNELS:
            # An appended QuantumError would be copied into a noise model in every call.
            circuit.append(Kraus(_CHANNELS[gate.name](gate.word)), gate.wires)
        elif gate.name in _GATES:
            getattr(circuit, _GATES[gate.name])(*(angles[i] for i in gate.angles), *gate.wires)
        else:
            for word, wires, scale, index in pauli_rotations(gate):
                rotation = PauliEvolutionGate(Pauli(word[::-1]), scale * angles[index] / 2)
                circuit.append(rotation, wires)
    return circuit


def prepare(workload, task):
    if task != "expval":
        raise NotImplementedError("no gradients")
    weights, data = workload.inputs()
    features = ParameterVector("x", workload.wires)
    simulator = AerSimulator(
        method="density_matrix", precision="single", max_parallel_experiments=0
    )
    # The weights are bound before the timed call, which can only favour Aer.
    circuit = qiskit_circuit(workload, [*weights.ravel().tolist(), *features])
    circuit = transpile(circuit, simulator, optimization_level=1)
    terms = [(word, wires, coefficient) for coefficient, word, wires in workload.terms]
    observable = SparsePauliOp.from_sparse_list(terms, workload.wires)
    circuit.save_expectation_value(observable, circuit.qubits)
    binds = {feature: data[:, feature.index].tolist() for feature in circuit.parameters}

    def call():
        result = simulator.run(
            circuit, parameter_binds=[binds] if binds else None, shots=1
        ).result()
        return np.mean([each.data.expectation_value for each in result.results])

    return call
