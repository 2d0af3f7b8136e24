"""Qulacs, which has complex128 only, with `backprop_inner_product`."""

import numpy as np
import qulacs

from benchmarks.simulators.paulis import pauli_rotations


def _circuit(workload):
    """The circuit, and the scale and the index of the angle of each of its parameters."""
    circuit, parameters = qulacs.ParametricQuantumCircuit(workload.wires), []
    for gate in workload.gates():
        # Qulacs counts wires from the least significant bit, and turns the other way.
        gate = gate._replace(wires=[workload.wires - 1 - wire for wire in gate.wires])
        if not gate.angles:
            circuit.add_gate(getattr(qulacs.gate, gate.name.upper())(*gate.wires))
            continue
        for word, wires, scale, index in pauli_rotations(gate):
            if len(word) == 1:
                getattr(circuit, f"add_parametric_R{word}_gate")(wires[0], 0.0)
            else:
                circuit.add_parametric_multi_Pauli_rotation_gate(
                    wires, list(map("IXYZ".index, word)), 0.0
                )
            parameters.append((-scale, index))
    return circuit, *map(np.array, zip(*parameters))


def prepare(workload, task):
    workload.refuse_uccsd()
    if task == "unitary" or (task == "gradient" and workload.amplitude_inputs):
        raise NotImplementedError("it has no such call")
    weights, data = workload.inputs()
    circuit, scales, indices = _circuit(workload)
    observable = qulacs.Observable(workload.wires)
    for coefficient, word, wires in workload.terms:
        letters = (f"{letter} {workload.wires - 1 - wire}" for letter, wire in zip(word, wires))
        observable.add_operator(coefficient, " ".join(letters))
    state, work, product = (qulacs.QuantumState(workload.wires) for _ in range(3))
    of_weights, of_data = (
        np.flatnonzero((indices < weights.size) == flag) for flag in (True, False)
    )

    def set_angles(positions, angles):
        for position, angle in zip(positions.tolist(), (scales[positions] * angles).tolist()):
            circuit.set_parameter(position, angle)

    def gradient():
        observable.apply_to_state(work, state, product)
        value = qulacs.state.inner_product(state, product).real
        return value, *circuit.backprop_inner_product(product)

    read = {
        "gradient": gradient,
        "expval": lambda: observable.get_expectation_value(state),
        "state": state.get_vector,
        "probs": lambda: np.abs(state.get_vector()) ** 2,
        "sample": lambda: state.sampling(workload.shots),
    }[task]

    def call():
        set_angles(of_weights, weights.ravel()[indices[of_weights]])
        results = []
        for x in data:
            set_angles(of_data, x[indices[of_data] - weights.size])
            state.load(x) if workload.amplitude_inputs else state.set_zero_state()
            circuit.update_quantum_state(state)
            results.append(read())
        if task != "gradient":
            return np.mean(results) if task == "expval" else results
        mean = np.mean(results, axis=0)
        by_weight = np.bincount(indices, 2 * scales * mean[1:], weights.size)[: weights.size]
        return mean[0], by_weight.reshape(weights.shape)

    return call
