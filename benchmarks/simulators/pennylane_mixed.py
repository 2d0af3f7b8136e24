"""PennyLane's `default.mixed`, with backpropagation under `jit`."""

import dataclasses
import functools

import jax.numpy as jnp
import pennylane as qml

from benchmarks.simulators.jitted import jitted_call, list_angles
from benchmarks.simulators.pennylane_ops import hamiltonian, operations


def prepare(workload, task, broadcast=False):
    """A batch is mapped by `vmap`, or is given to the gates as a broadcast angle."""
    if broadcast and workload.batch == 1:
        raise NotImplementedError("no batch")
    observable = hamiltonian(workload)
    device = qml.device("default.mixed", wires=workload.wires)

    @qml.qnode(device, interface="jax", diff_method="backprop")
    def node(weights, x):
        list(operations(workload, list_angles(workload, weights, x), x))
        return qml.expval(observable)

    if not broadcast:
        return jitted_call(workload, task, node)
    # The whole batch goes in as one sample, each of whose features is a vector.
    call = jitted_call(dataclasses.replace(workload, batch=1), task, node)
    weights, data = map(jnp.asarray, workload.inputs())
    return functools.partial(call.func, call.args[0], weights, data.T[None])
