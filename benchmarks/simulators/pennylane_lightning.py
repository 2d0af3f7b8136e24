"""`lightning.qubit` in complex64, with its tapes built beforehand and handed to the device.

It takes a long Hamiltonian word by word, since it would copy a sparse matrix in every call.
"""

import numpy as np
import pennylane as qml

from benchmarks.simulators.pennylane_ops import hamiltonian, measurement


def _adjoint_ready(gate, angles):
    """Operations that Lightning's adjoint method takes, each with the index of its angle."""
    if gate.name == "Rot":
        return [
            (op(angles[i], gate.wires), i) for op, i in zip((qml.RZ, qml.RY, qml.RZ), gate.angles)
        ]
    arguments = [angles[index] for index in gate.angles] + [gate.word] * bool(gate.word)
    operation = getattr(qml, gate.name)(*arguments, wires=gate.wires)
    if gate.name != "PauliRot":
        return [(operation, *(gate.angles or [None]))]
    turns = {"X": qml.H, "Y": qml.SX}
    change = [turns[letter](wire) for letter, wire in zip(gate.word, gate.wires) if letter in turns]
    undo = [op if op.name == "Hadamard" else qml.adjoint(op) for op in change]
    rotation = (qml.MultiRZ(arguments[0], gate.wires), gate.angles[0])
    return [*((op, None) for op in change), rotation, *((op, None) for op in undo)]


def prepare(workload, task):
    workload.refuse_uccsd()
    if task == "unitary":
        raise NotImplementedError("it has no such call")
    weights, data = workload.inputs()
    device = qml.device("lightning.qubit", wires=workload.wires, c_dtype=np.complex64)
    measured = [measurement(workload, task, hamiltonian(workload))]
    tapes, trained = [], []
    for x in data:
        angles = np.concatenate([weights.ravel(), x])
        pairs = [pair for gate in workload.gates() for pair in _adjoint_ready(gate, angles)]
        start = [qml.StatePrep(x, range(workload.wires))] if workload.amplitude_inputs else []
        indices = [weights.size] * len(start) + [i for _, i in pairs if i is not None]
        trainable = [position for position, index in enumerate(indices) if index < weights.size]
        trained = [indices[position] for position in trainable]
        shots = workload.shots if task == "sample" else None
        operations = start + [op for op, _ in pairs]
        tapes.append(qml.tape.QuantumScript(operations, measured, shots, trainable))
    config = qml.devices.ExecutionConfig(gradient_method="adjoint", use_device_gradient=True)
    config = device.setup_execution_config(config)

    def gradient():
        values, jacobians = device.execute_and_compute_derivatives(tapes, config)
        by_weight = np.bincount(trained, np.mean(jacobians, axis=0).ravel(), weights.size)
        return np.mean(values), by_weight.reshape(weights.shape)

    def forward():
        results = np.array(device.execute(tapes))
        return results.mean() if task == "expval" else results

    return gradient if task == "gradient" else forward
