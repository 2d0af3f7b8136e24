"""PennyLane's `default.mixed`, with backpropagation, under `jit` and `vmap`.

Given the batch as broadcast angles instead, it takes XLA minutes to compile.
"""

import pennylane as qml

from benchmarks.simulators.jitted import jitted_call, list_angles
from benchmarks.simulators.pennylane_ops import hamiltonian, operations


def prepare(workload, task):
    observable = hamiltonian(workload)
    device = qml.device("default.mixed", wires=workload.wires)

    @qml.qnode(device, interface="jax", diff_method="backprop")
    def node(weights, x):
        list(operations(workload, list_angles(workload, weights, x), x))
        return qml.expval(observable)

    return jitted_call(workload, task, node)
