"""Circuits that measure in mid-circuit, beside `default.qubit` and Aer.

Run `python -m benchmarks.dynamic`, or name some of: pooling, rounds, gradients, shots.
"""

import functools
import sys

import jax
import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator

import qjax as qj
from benchmarks.timing import time_calls

SHOTS = 10_000


def numbers(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def timed_gradient(model, weights, xs):
    """Of the batch mean of `model(weights, x)`."""

    def prepare():
        def loss(weights):
            return jax.vmap(model, (None, 0))(weights, xs).mean()

        step = jax.jit(jax.value_and_grad(loss))
        return lambda: jax.block_until_ready(step(weights))

    return time_calls(prepare)


def print_row(name, timing, beside=None):
    ratio = f"{timing.seconds / beside.seconds:8.2f}x" if beside else ""
    print(f"{name:<52}{1e3 * timing.seconds:10.2f} ms{timing.first_call:8.1f} s first{ratio}")


# A model is a list of steps, which each simulator spells in its own way: ("RY", angle, wire),
# ("CNOT", None, pair), ("measure", (bit, reset), wire) and ("if", (bit, angle), wire).


def qcnn_steps(weights, x, n=12):
    """Two levels of convolution and pooling. Wires 0, 4, … are left."""
    steps = [("RY", x[q], q) for q in range(n)]
    for level, w in enumerate(weights):
        wires = range(0, n, 2**level)
        for layer in range(2):
            steps += [("RY", w[layer, q], q) for q in wires]
            steps += [("CNOT", None, pair) for pair in qj.chain(wires)]
        for kept, dropped in qj.chain(wires)[::2]:
            steps.append(("measure", (f"m{dropped}", False), dropped))
            steps.append(("if", (f"m{dropped}", w[2, kept]), kept))
    return steps


def reuse_steps(weights, x, n=4):
    """A recurrent model: each round loads a feature on wire 0, measures it and resets it."""
    steps = []
    for number, w in enumerate(weights):
        steps += [("RY", x[number], 0), *(("RY", w[q], q) for q in range(n))]
        steps += [("CNOT", None, pair) for pair in qj.ring(n)]
        steps += [("measure", (f"m{number}", True), 0), ("if", (f"m{number}", w[n]), 1)]
    return steps


def in_qjax(steps, n):
    spellings = {
        "RY": qj.RY,
        "CNOT": lambda _, pair: qj.CNOT(pair),
        "measure": lambda how, wire: qj.Measure(wire, *how),
        "if": lambda how, wire: qj.cond(how[0], qj.RX(how[1], wire)),
    }
    return qj.Circuit(n, [spellings[kind](argument, wires) for kind, argument, wires in steps])


def in_pennylane(steps):
    bits = {}
    for kind, argument, wires in steps:
        if kind == "measure":
            bits[argument[0]] = qml.measure(wires, reset=argument[1])
        elif kind == "if":
            qml.cond(bits[argument[0]], qml.RX)(argument[1], wires)
        else:
            qml.RY(argument, wires) if kind == "RY" else qml.CNOT(wires)


def in_qiskit(steps, n):
    names = [argument[0] for kind, argument, _ in steps if kind == "measure"]
    circuit = QuantumCircuit(n, len(names) + n)
    for kind, argument, wires in steps:
        if kind == "measure":
            circuit.measure(wires, names.index(argument[0]))
            if argument[1]:
                circuit.reset(wires)
        elif kind == "if":
            with circuit.if_test((names.index(argument[0]), 1)):
                circuit.rx(float(argument[1]), wires)
        else:
            circuit.ry(float(argument), wires) if kind == "RY" else circuit.cx(*wires)
    circuit.measure(range(n), range(len(names), len(names) + n))
    return circuit


def pooling(n=20):
    """`templates.qcnn`, with ten measurements or ten controlled rotations."""

    def model(weights, x, measure):
        network = qj.templates.qcnn(weights, range(n), measure=measure)
        return qj.expval(qj.Circuit(n, [qj.RY(x, range(n)), network]), sum(qj.Z(range(0, n, 2))))

    controlled, measured = (
        timed_gradient(functools.partial(model, measure=flag), numbers(1, 18), numbers(1, n))
        for flag in (False, True)
    )
    print_row("20 wires, pooled by controls", controlled)
    print_row("20 wires, pooled by 10 measurements", measured, controlled)


def rounds(n=4):
    def model(weights, x):
        loop = qj.repeat(lambda w, x: in_qjax(reuse_steps([w], [x]), n), weights, x)
        return qj.expval(qj.Circuit(n, loop), qj.Z(n - 1))

    for count in 200, 2000, 20_000:
        print_row(
            f"4 wires, {count} rounds",
            timed_gradient(model, numbers(count, n + 1), numbers(1, count)),
        )


def gradients(batch=16):
    """`default.qubit` defers its measurements, and runs backprop under jit."""
    models = {
        "QCNN, 12 wires": (qcnn_steps, 12, numbers(2, 3, 12), 12, (0, 4, 8)),
        "Reuse, 4 wires and 10 rounds": (reuse_steps, 4, numbers(10, 5), 10, (1, 2, 3)),
    }
    for name, (steps, n, weights, features, read) in models.items():

        def ours(weights, x, steps=steps, n=n, read=read):
            return qj.expval(in_qjax(steps(weights, x), n), sum(qj.Z(read)))

        @qml.qnode(qml.device("default.qubit"), diff_method="backprop", mcm_method="deferred")
        def theirs(weights, x, steps=steps, read=read):
            in_pennylane(steps(weights, x))
            return qml.expval(qml.sum(*map(qml.Z, read)))

        mine, peer = (timed_gradient(f, weights, numbers(batch, features)) for f in (ours, theirs))
        np.testing.assert_allclose(mine.result[1], peer.result[1], atol=1e-4)
        print_row(f"{name}: qjax", mine)
        print_row(f"{name}: default.qubit", peer, mine)


def shots(n=12):
    """Each round is RY and a CNOT ring, and then measures, resets and feeds back two wires."""
    for count in 4, 16:
        steps = []
        for number, w in enumerate(numbers(count, n + 2)):
            steps += [("RY", float(w[q]), q) for q in range(n)]
            steps += [("CNOT", None, pair) for pair in qj.ring(n)]
            for k, wire in enumerate((number % n, (number + n // 2) % n)):
                steps.append(("measure", (f"m{number}.{k}", True), wire))
                steps.append(("if", (f"m{number}.{k}", float(w[n + k])), (wire + 1) % n))

        def ours(steps=steps):
            circuit = in_qjax(steps, n)
            outputs = [*circuit.bits, *range(n)]
            return lambda: np.asarray(qj.sample(jax.random.key(0), circuit, SHOTS, outputs))

        def theirs(branching, steps=steps):
            aer = AerSimulator(
                method="statevector", precision="single", shot_branching_enable=branching
            )
            circuit = in_qiskit(steps, n)
            return lambda: aer.run(circuit, shots=SHOTS, memory=True).result().get_memory()

        mine = time_calls(ours)
        # Aer's shot branching pays only while there are fewer branches than shots.
        options = (False, True) if 4**count < SHOTS else (False,)
        peer = min((time_calls(theirs, flag) for flag in options), key=lambda t: t.seconds)
        their_bits = np.array([list(map(int, reversed(row))) for row in peer.result])
        np.testing.assert_allclose(mine.result.mean(axis=0), their_bits.mean(axis=0), atol=0.03)
        print_row(f"10,000 shots, {2 * count} measurements: qjax", mine)
        print_row(f"10,000 shots, {2 * count} measurements: Aer", peer, mine)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (pooling, rounds, gradients, shots)}
    for name in sys.argv[1:] or tables:
        tables[name]()
