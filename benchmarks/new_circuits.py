"""Gradients of circuits that each run once, beside Lightning, with building and compiling included.

Run `python -m benchmarks.new_circuits`.
"""

import statistics
import time

import jax
import numpy as np
import pennylane as qml

import qjax as qj

ENSEMBLE = 300
WIDTHS = (4, 7, 10, 13, 16, 19, 22)


def random_circuit(rng, wires, layers):
    """H, then layers of a random rotation a wire and a CZ chain, as (name, angles, wires)."""
    gates = [("H", (), wire) for wire in range(wires)]
    for _ in range(layers):
        names, angles = rng.choice(["RX", "RY", "RZ"], wires), rng.uniform(0, 2 * np.pi, wires)
        gates += [(str(names[q]), (float(angles[q]),), q) for q in range(wires)]
        gates += [("CZ", (), pair) for pair in qj.chain(wires)]
    return gates


def with_qjax(gates, wires):
    circuit = qj.Circuit(wires, [getattr(qj, name)(*angles, on) for name, angles, on in gates])
    observable = qj.Z(0) @ qj.Z(1)
    gradient = jax.grad(lambda angles: qj.expval(circuit.with_angles(angles), observable))
    return np.asarray(gradient(circuit.angles))


def with_lightning(gates, wires):
    """Its tape goes straight to the device, which is faster than a QNode."""
    operations = [getattr(qml, name)(*angles, wires=on) for name, angles, on in gates]
    tape = qml.tape.QuantumScript(operations, [qml.expval(qml.Z(0) @ qml.Z(1))])
    device = qml.device("lightning.qubit", wires=wires, c_dtype=np.complex64)
    config = qml.devices.ExecutionConfig(gradient_method="adjoint")
    return np.asarray(device.execute_and_compute_derivatives([tape], config)[1][0])


def compare(circuits, wires):
    """The seconds that each circuit takes, on qjax and on Lightning."""
    times = {with_qjax: [], with_lightning: []}
    for gates in circuits:
        gradients = []
        for simulator, own_times in times.items():
            start = time.perf_counter()
            gradients.append(simulator(gates, wires))
            own_times.append(time.perf_counter() - start)
        np.testing.assert_allclose(*gradients, atol=1e-3)
    return times.values()


def print_row(name, ours, theirs):
    print(f"{name:<44}{1e3 * ours:10.1f}{1e3 * theirs:15.1f}{theirs / ours:10.2f}", flush=True)


def main():
    rng = np.random.default_rng(0)
    print(f"{'':<44}{'qjax, ms':>10}{'Lightning, ms':>15}{'speed-up':>10}")
    ours, theirs = compare([random_circuit(rng, 9, 8) for _ in range(ENSEMBLE)], 9)
    print_row("The first gradient of the process", ours[0], theirs[0])
    print_row(f"{ENSEMBLE} circuits of 9 wires and 8 layers, in all", sum(ours), sum(theirs))
    for wires in WIDTHS:
        count = 20 if wires < 16 else 3
        ours, theirs = compare([random_circuit(rng, wires, 10) for _ in range(1 + count)], wires)
        name = f"A later circuit of {wires} wires and 10 layers"
        print_row(name, statistics.median(ours[1:]), statistics.median(theirs[1:]))


if __name__ == "__main__":
    main()
