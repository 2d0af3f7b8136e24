"""qsim through `qsimcirq`, in complex64 on every core, with its circuits built beforehand."""

import os

import cirq
import numpy as np
import qsimcirq

from benchmarks.simulators.gate_matrices import gate_matrix

_FIXED = {"H": cirq.H, "X": cirq.X, "CNOT": cirq.CNOT, "CZ": cirq.CZ}
_ROTATIONS = {"RX": cirq.rx, "RY": cirq.ry, "RZ": cirq.rz}


def _gate(gate, angles):
    if gate.name in _ROTATIONS:
        return _ROTATIONS[gate.name](angles[gate.angles[0]])
    return _FIXED.get(gate.name) or cirq.MatrixGate(gate_matrix(gate, angles))


def prepare(workload, task):
    workload.refuse_uccsd()
    if task not in ("state", "probs", "sample"):
        raise NotImplementedError("it has no gradient and no unitary")
    qubits = cirq.LineQubit.range(workload.wires)
    circuits = [
        cirq.Circuit(
            _gate(gate, angles).on(*(qubits[wire] for wire in gate.wires))
            for gate in workload.gates()
        )
        for angles in workload.angles_by_sample()
    ]
    # Wider fusion, and threads, pay on wide states only.
    is_wide = workload.wires > 16
    options = qsimcirq.QSimOptions(
        max_fused_gate_size=3 if is_wide else 2, cpu_threads=os.cpu_count() if is_wide else 1
    )
    # It keeps the translations of this many circuits, which otherwise take most of a call.
    simulator = qsimcirq.QSimSimulator(options, circuit_memoization_size=workload.batch)
    if task == "sample" and not workload.amplitude_inputs:
        circuits = [circuit + cirq.measure(*qubits) for circuit in circuits]
        return lambda: [simulator.run(each, repetitions=workload.shots) for each in circuits]
    read = {
        "state": lambda state: state,
        "probs": lambda state: np.abs(state) ** 2,
        # `run` takes no initial state.
        "sample": lambda state: cirq.sample_state_vector(
            state, range(workload.wires), repetitions=workload.shots
        ),
    }[task]
    _, data = workload.inputs()
    starts = data.astype(np.complex64) if workload.amplitude_inputs else [0] * workload.batch

    def final_state(circuit, start):
        return simulator.simulate(circuit, qubit_order=qubits, initial_state=start).state_vector()

    return lambda: [read(final_state(circuit, start)) for circuit, start in zip(circuits, starts)]
