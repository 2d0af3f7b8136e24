"""Circuits that each run once or a few times, with building and compiling included.

Run `python -m benchmarks.new_circuits`, or name some parts, as in `... ensemble widths`. Start with
`ensemble` for the first gradient of a process to be that.
"""

import argparse
import functools
import gc
import resource
import statistics
import time
from unittest import mock

import jax
import numpy as np
import pennylane as qml

import qjax as qj
from benchmarks import adapt
from qjax._backends.general.ledger import LEDGER

ENSEMBLE, STREAM, TRAINED_GATES = 300, 5_000, 100_000
WIDTHS = (4, 7, 10, 12, 14, 16, 19, 22)
TRAINING_LOOPS = ((6, 2000), (14, 400))  # wires and steps


def random_circuit(rng, wires, layers, scattered=False):
    """H, then layers of a random rotation a wire and a CZ chain, as (name, angles, wires).

    If `scattered`, each chain is of CNOTs, through the wires in a new random order.
    """
    gates = [("H", (), wire) for wire in range(wires)]
    for _ in range(layers):
        names, angles = rng.choice(["RX", "RY", "RZ"], wires), rng.uniform(0, 2 * np.pi, wires)
        gates += [(str(names[q]), (float(angles[q]),), q) for q in range(wires)]
        name, line = ("CNOT", rng.permutation(wires).tolist()) if scattered else ("CZ", wires)
        gates += [(name, (), pair) for pair in qj.chain(line)]
    return gates


def random_excitations(rng, wires, layers):
    """X on half of the wires, and then as many double excitations a layer, on random wires."""
    gates = [("X", (), wire) for wire in range(wires // 2)]
    for angle in rng.uniform(0, 2 * np.pi, layers * (wires // 2)).tolist():
        gates.append(("DoubleExcitation", (angle,), tuple(rng.permutation(wires)[:4].tolist())))
    return gates


def first_pair(library, wires):
    return library.Z(0) @ library.Z(1)


def every_wire(library, wires):
    """It leaves qjax no light cone to gain from."""
    return sum((library.Z(wire) for wire in range(1, wires)), library.Z(0))


def weighted_wires(library, wires):
    """Excitations conserve a plain sum of Z's, whose gradient would be zero."""
    return sum((library.Z(wire) * (1 + wire / wires) for wire in range(1, wires)), library.Z(0))


def build(gates, wires):
    return qj.Circuit(wires, [getattr(qj, name)(*angles, on) for name, angles, on in gates])


def with_qjax(gates, wires, measure=first_pair):
    circuit, observable = build(gates, wires), measure(qj, wires)
    gradient = jax.grad(lambda angles: qj.expval(circuit.with_angles(angles), observable))
    return np.asarray(gradient(circuit.angles))


def with_lightning(gates, wires, measure=first_pair):
    """Its tape goes straight to the device, which is faster than a QNode."""
    operations = [getattr(qml, name)(*angles, wires=on) for name, angles, on in gates]
    trained = range(sum(len(angles) for _, angles, _ in gates))
    tape = qml.tape.QuantumScript(operations, [qml.expval(measure(qml, wires))], None, trained)
    device = qml.device("lightning.qubit", wires=wires, c_dtype=np.complex64)
    config = qml.devices.ExecutionConfig(gradient_method="adjoint")
    return np.asarray(device.execute_and_compute_derivatives([tape], config)[1][0])


def with_qnode(gates, wires):
    """Lightning as its users call it."""

    @qml.qnode(qml.device("lightning.qubit", wires, c_dtype=np.complex64), diff_method="adjoint")
    def mean(vector):
        remaining = iter(vector)
        for name, angles, on in gates:
            getattr(qml, name)(*(next(remaining) for _ in angles), wires=on)
        return qml.expval(first_pair(qml, wires))

    return qml.grad(mean)(qml.numpy.array([angle for _, angles, _ in gates for angle in angles]))


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **options))
    return result, time.perf_counter() - start


def compare(circuits, wires, measure):
    """The seconds that each circuit takes, on qjax and on Lightning."""

    def run_all(simulator):
        gc.collect()  # Neither should pay for what was left before it.
        return zip(*(timed(simulator, gates, wires, measure) for gates in circuits))

    ours, our_times = run_all(with_qjax)
    theirs, their_times = run_all(with_lightning)
    np.testing.assert_allclose(ours, theirs, atol=3e-3)
    return our_times, their_times


def print_row(name, ours, theirs):
    print(f"{name:<48}{1e3 * ours:10.1f}{1e3 * theirs:15.1f}{theirs / ours:10.2f}", flush=True)


def ensemble(rng):
    circuits = [random_circuit(rng, 9, 8) for _ in range(ENSEMBLE)]
    ours, theirs = compare(circuits, 9, first_pair)
    print_row("The first gradient of the process", ours[0], theirs[0])
    print_row(f"{ENSEMBLE} circuits of 9 wires and 8 layers, in all", sum(ours), sum(theirs))
    by_qnode = sum(timed(with_qnode, gates, 9)[1] for gates in circuits)
    print_row("The same, with Lightning behind a QNode", sum(ours), by_qnode)


def widths(rng, make=random_circuit, kind="in a chain", measure=every_wire):
    for wires in WIDTHS:
        count = 20 if wires < 16 else 3 if wires < 22 else 1
        circuits = [make(rng, wires, 10) for _ in range(1 + count)]
        ours, theirs = compare(circuits, wires, measure)
        name = f"A later circuit of {wires} wires, {kind}"
        print_row(name, statistics.median(ours[1:]), statistics.median(theirs[1:]))


def scattered(rng):
    widths(rng, functools.partial(random_circuit, scattered=True), "scattered")


def excitations(rng):
    widths(rng, random_excitations, "of excitations", weighted_wires)


def adapt_vqe(rng):
    molecule = adapt.hydrogen_chain()
    expected, theirs = timed(adapt.on_pennylane, molecule, c_dtype=np.complex64)
    ways = {"with_angles": adapt.on_qjax, "a list of angles": adapt.on_qjax_gate_by_gate}
    for name, run in ways.items():
        energy, ours = timed(run, molecule)
        np.testing.assert_allclose(energy, expected, atol=1e-3)
        print_row(f"ADAPT-VQE on H6, by {name}", ours, theirs)


def training(rng):
    """A loop outside `jit`, as qjax runs it, and as it would with either choice fixed."""
    choices = {
        "as it is": LEDGER.is_repaid,
        "compiled at once": lambda account: True,
        "never compiled": lambda account: False,
    }
    for wires, steps in TRAINING_LOOPS:
        circuit, observable = build(random_circuit(rng, wires, 10), wires), every_wire(qj, wires)
        gradient = jax.grad(lambda v: qj.expval(circuit.with_angles(v), observable))  # noqa: B023
        elapsed, last = {}, {}
        for name, is_repaid in choices.items():
            jax.clear_caches()
            angles, times = np.asarray(circuit.angles), []
            with mock.patch.object(LEDGER, "is_repaid", is_repaid):
                for _ in range(steps):
                    slopes, seconds = timed(gradient, angles)
                    angles = angles - 0.01 * np.asarray(slopes)
                    times.append(seconds)
            elapsed[name], last[name] = np.cumsum(times), 1e3 * statistics.median(times[-20:])
        ours, *fixed = elapsed.values()
        worst = (ours / np.minimum(*fixed))[10:].max()
        print(f"Training {wires} wires, {steps} steps: at worst {worst:.2f}x the better choice")
        for name in choices:
            print(f"    {name}: {elapsed[name][-1]:.1f} s, ending at {last[name]:.1f} ms a step")


def memory(rng):
    for count in range(1, STREAM + 1):
        with_qjax(random_circuit(rng, 9, int(rng.integers(1, 9)), scattered=True), 9)
        if count in (STREAM // 10, STREAM // 2, STREAM):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"Peak memory after {count} different circuits: {peak:.0f} MiB")


def long_circuit(rng, wires=10):
    gates = random_circuit(rng, wires, TRAINED_GATES // wires)

    def first_call():
        circuit = build(gates, wires)
        gradient = jax.grad(lambda v: qj.expval(circuit.with_angles(v), every_wire(qj, wires)))
        return jax.jit(gradient)(circuit.angles)

    slopes, seconds = timed(first_call)
    print(f"The first gradient under jit of {len(slopes)} trained gates: {seconds:.1f} s")


PARTS = [ensemble, widths, scattered, excitations, adapt_vqe, training, memory, long_circuit]


def main():
    by_name = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(by_name)}")
    print(f"{'':<48}{'qjax, ms':>10}{'Lightning, ms':>15}{'speed-up':>10}")
    for name in parser.parse_args().parts or by_name:
        by_name[name](np.random.default_rng(0))


if __name__ == "__main__":
    main()
