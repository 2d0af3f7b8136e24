"""PennyLane's `default.qubit`, with backpropagation, under `jit` and `vmap`."""

import jax
import pennylane as qml

from benchmarks.simulators.jitted import jitted_call, list_angles, sparse_energy
from benchmarks.simulators.paulis import has_many_words
from benchmarks.simulators.pennylane_ops import hamiltonian, measurement, operations


def prepare(workload, task):
    workload.refuse_uccsd()
    # Word by word, a long Hamiltonian would take minutes to compile.
    by_matrix = task in ("gradient", "expval") and has_many_words(workload)
    observable = None if by_matrix else hamiltonian(workload)
    device = qml.device("default.qubit", wires=workload.wires, seed=jax.random.key(0))

    def gates(weights, x):
        return list(operations(workload, list_angles(workload, weights, x), x))

    def circuit(weights, x):
        gates(weights, x)
        return measurement(workload, "state" if by_matrix else task, observable)

    def unitary(weights, x):
        tape = qml.tape.QuantumScript(gates(weights, x)[workload.amplitude_inputs :])
        return qml.matrix(tape, wire_order=range(workload.wires))

    if task == "sample":
        node = qml.QNode(circuit, device, interface="jax", diff_method=None, shots=workload.shots)
    else:
        node = qml.QNode(circuit, device, interface="jax", diff_method="backprop")
    if by_matrix:
        energy = sparse_energy(workload)
        return jitted_call(workload, task, lambda weights, x: energy(node(weights, x)))
    return jitted_call(workload, task, unitary if task == "unitary" else node)
