"""PennyLane's `default.qubit`, with backpropagation, under `jit` and `vmap`."""

import jax
import pennylane as qml

from benchmarks.simulators.jitted import jitted_call, list_angles
from benchmarks.simulators.pennylane_ops import hamiltonian, measurement, operations
from benchmarks.workloads import SHOTS


def prepare(workload, task):
    observable = hamiltonian(workload)
    device = qml.device("default.qubit", wires=workload.wires, seed=jax.random.key(0))

    def gates(weights, x):
        return list(operations(workload, list_angles(workload, weights, x), x))

    def circuit(weights, x):
        gates(weights, x)
        return measurement(workload, task, observable)

    def unitary(weights, x):
        tape = qml.tape.QuantumScript(gates(weights, x)[workload.amplitude_inputs :])
        return qml.matrix(tape, wire_order=range(workload.wires))

    if task == "sample":
        node = qml.QNode(circuit, device, interface="jax", diff_method=None, shots=SHOTS)
    else:
        node = qml.QNode(circuit, device, interface="jax", diff_method="backprop")
    return jitted_call(workload, task, unitary if task == "unitary" else node)
