"""Qiskit Aer's statevector and unitary methods in single precision, with a batch as one job."""

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit_aer import AerSimulator

from benchmarks.simulators.aer_peer import qiskit_circuit

_SAVES = {"state": "statevector", "probs": "probabilities", "unitary": "unitary"}


def prepare(workload, task):
    workload.refuse_uccsd()
    if task in ("gradient", "expval"):
        raise NotImplementedError("it is timed on states, shots and unitaries")
    simulator = AerSimulator(
        method="unitary" if task == "unitary" else "statevector",
        precision="single",
        max_parallel_experiments=0 if workload.batch > 1 else 1,
    )
    # Qiskit counts wires from the least significant bit.
    samples = workload.angles_by_sample()[: 1 if task == "unitary" else None]
    circuits = [qiskit_circuit(workload, angles).reverse_bits() for angles in samples]
    circuits = transpile(circuits, simulator, optimization_level=1, num_processes=1)
    for circuit, x in zip(circuits, workload.inputs()[1].astype(float)):
        if workload.amplitude_inputs and task != "unitary":
            # Setting the state discards the phase that the circuit has given it.
            start = QuantumCircuit(workload.wires)
            start.set_statevector(np.exp(1j * circuit.global_phase) * x / np.linalg.norm(x))
            circuit.compose(start, front=True, inplace=True)
        if task == "sample":
            circuit.measure_all()
        else:
            getattr(circuit, f"save_{_SAVES[task]}")()

    def call():
        result = simulator.run(circuits, shots=workload.shots if task == "sample" else 1).result()
        if task == "sample":
            return result
        return [np.asarray(getattr(each.data, _SAVES[task])) for each in result.results]

    return call
