"""Noisy circuits by trajectories, beside Aer's statevector method with the same noise.

Run `python -m benchmarks.trajectories`, or name some workloads. Each figure is from a process of
its own. Aer has no gradient, and is left out if `qiskit-aer` is not installed.
"""

import argparse
import functools
from typing import NamedTuple

import numpy as np

from benchmarks.timing import time_isolated

DEPOLARIZING, DAMPING = 0.002, 0.005
T1, T2, GATE_TIME = 100.0, 80.0, 0.2


class Workload(NamedTuple):
    kind: str
    wires: int
    size: int  # layers, or gates
    trajectories: int


WORKLOADS = {
    "layers_8": Workload("layers", 8, 10, 512),
    "layers_20": Workload("layers", 20, 20, 2),
    "irregular_8": Workload("irregular", 8, 200, 512),
    "irregular_16": Workload("irregular", 16, 300, 4),
}


def gate_list(workload):
    """Pairs of a name and wires. In layers, "damping" marks where each one ends."""
    wires, gates = range(workload.wires), []
    if workload.kind == "layers":
        for _ in range(workload.size):
            gates += [(name, (wire,)) for name in ("RY", "RZ") for wire in wires]
            gates += [("CNOT", (wire, wire + 1)) for wire in wires[:-1]]
            gates.append(("damping", tuple(wires)))
        return gates
    rng = np.random.default_rng(0)
    for name in rng.choice(["RX", "RY", "RZ", "CNOT", "CZ"], workload.size):
        chosen = rng.choice(workload.wires, 1 if name.startswith("R") else 2, replace=False)
        gates.append((str(name), tuple(chosen.tolist())))
    return gates


def angles_of(gates):
    count = sum(name.startswith("R") for name, _ in gates)
    return np.random.default_rng(1).uniform(-0.3, 0.3, count).astype(np.float32)


def load_qjax():
    import jax

    import qjax as qj

    def noise_rule(kind, name, wires):
        if kind == "irregular":
            return qj.ThermalRelaxationError(0.0, T1, T2, GATE_TIME, wires)
        return qj.DepolarizingChannel(DEPOLARIZING, wires) if name == "CNOT" else []

    def prepare(workload, is_gradient):
        gates, built = gate_list(workload), []
        for name, wires in gates:
            if name == "damping":
                built.append(qj.AmplitudeDamping(DAMPING, wires))
            elif name.startswith("R"):
                built.append(getattr(qj, name)(0.0, wires[0]))
            else:
                built.append(getattr(qj, name)(wires))
        circuit, each_z = qj.Circuit(workload.wires, built), qj.Z(range(workload.wires))
        noisy = qj.add_noise(circuit, functools.partial(noise_rule, workload.kind))

        def mean_z(angles, key):
            trained = noisy.with_angles(angles)
            return qj.expval(trained, each_z, key=key, trajectories=workload.trajectories).mean()

        function = jax.jit(jax.grad(mean_z) if is_gradient else mean_z)
        angles, key = angles_of(gates), jax.random.key(0)
        return lambda: function(angles, key).block_until_ready()

    return prepare


def load_aer():
    from qiskit import QuantumCircuit
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer import AerSimulator, noise

    def noise_model(kind):
        model = noise.NoiseModel()
        if kind == "irregular":
            error = noise.thermal_relaxation_error(T1, T2, GATE_TIME)
            model.add_all_qubit_quantum_error(error, ["rx", "ry", "rz"])
            model.add_all_qubit_quantum_error(error.tensor(error), ["cx", "cz"])
        else:
            error = noise.depolarizing_error(4 * DEPOLARIZING / 3, 1)
            model.add_all_qubit_quantum_error(error.tensor(error), ["cx"])
            model.add_all_qubit_quantum_error(noise.amplitude_damping_error(DAMPING), ["id"])
        return model

    def prepare(workload, is_gradient):
        gates, width = gate_list(workload), workload.wires
        circuit, unused = QuantumCircuit(width), iter(angles_of(gates).tolist())
        for name, wires in gates:
            if name == "damping":
                circuit.id(wires)
            elif name.startswith("R"):
                getattr(circuit, name.lower())(next(unused), *wires)
            else:
                (circuit.cx if name == "CNOT" else circuit.cz)(*wires)
        terms = [("Z", [wire], 1 / width) for wire in range(width)]
        circuit.save_expectation_value(SparsePauliOp.from_sparse_list(terms, width), range(width))
        simulator = AerSimulator(
            method="statevector", precision="single", noise_model=noise_model(workload.kind)
        )

        def call():
            job = simulator.run(circuit, shots=workload.trajectories, seed_simulator=0)
            return job.result().data()["expectation_value"]

        return call

    return prepare


RUNS = {
    "value": (load_qjax, False),
    "gradient": (load_qjax, True),
    "aer": (load_aer, False),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    options = parser.parse_args()
    print("| Workload | Run | ms a trajectory | First call, s | Peak, GiB | Mean Z |")
    print("|---|---|---|---|---|---|")
    for name in options.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        for run in options.runs:
            load, is_gradient = RUNS[run]
            timing = time_isolated(load, workload, is_gradient)
            figures = timing.failure or (
                f"{1e3 * timing.seconds / workload.trajectories:.3g} | {timing.first_call:.1f} | "
                f"{timing.peak_bytes / 2**30:.2f} | {'' if is_gradient else f'{timing.result:.3f}'}"
            )
            print(f"| {name} | {run} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
