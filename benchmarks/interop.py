"""What a circuit costs when it comes from another tool. Run `python -m benchmarks.interop`."""

import argparse
import functools

import numpy as np

from benchmarks.timing import time_isolated
from benchmarks.workloads import STANDARD

WORKLOADS = ("classifier", "vqe")


def native():
    from benchmarks.simulators import qjax_native

    return lambda workload: qjax_native.prepare(workload, "gradient")


def _model(workload):
    """A quantum function that indexes its weights one gate at a time, as PennyLane's users do."""
    import pennylane as qml

    from benchmarks.simulators.pennylane_ops import hamiltonian

    observable, gates = hamiltonian(workload), list(workload.gates())

    def model(weights, x):
        flat = weights.reshape(-1)
        for gate in gates:
            angles = [flat[i] if i < len(flat) else x[..., i - len(flat)] for i in gate.angles]
            getattr(qml, gate.name)(*angles, wires=gate.wires)
        return qml.expval(observable)

    return model


def converted():
    import pennylane as qml

    import qjax as qj
    from benchmarks.simulators.jitted import jitted_call

    def prepare(workload):
        qnode = qml.QNode(_model(workload), qml.device("default.qubit", wires=workload.wires))
        return jitted_call(workload, "gradient", qj.from_pennylane(qnode))

    return prepare


def _compile_at_once():
    """Skips the first calls outside `jit`, which run on general programs."""
    from qjax._backends.general.ledger import LEDGER

    LEDGER.is_repaid = lambda *_, **__: True  # Each timing has a process of its own.


def training_step(device_name):
    """One step of PennyLane's gradient descent, on the device's default complex128.

    qjax compiles it at once, so that this is the step that a long training loop ends with.
    """
    import pennylane as qml

    _compile_at_once()

    def prepare(workload):
        device = qml.device(device_name, wires=workload.wires)
        qnode = qml.QNode(_model(workload), device, diff_method="adjoint")
        weights, data = (array.astype(float) for array in workload.inputs())
        weights, optimizer = qml.numpy.array(weights), qml.GradientDescentOptimizer(0.1)
        return lambda: optimizer.step(lambda w: qml.math.mean(qnode(w, data)), weights)

    return prepare


def random_program(version, wires=12, gates=20_000):
    rng = np.random.default_rng(0)
    library = {2: "qelib1.inc", 3: "stdgates.inc"}[version]
    lines = [f"OPENQASM {version}.0;", f'include "{library}";', f"qreg q[{wires}];"]
    for name in rng.choice(["h", "t", "rx", "ry", "rz", "cx", "cx", "cz"], gates):
        angle = f"({rng.uniform(-3, 3)})" * name.startswith("r")
        qubits = rng.choice(wires, 1 + name.startswith("c"), replace=False)
        lines.append(f"{name}{angle} {', '.join(f'q[{q}]' for q in qubits)};")
    return "\n".join(lines)


def from_text():
    import qjax as qj

    def prepare(text):
        circuit = qj.from_qasm(text)
        return lambda: np.asarray(qj.state(circuit))

    return prepare


def compiled_from_text():
    _compile_at_once()
    return from_text()


def _report(label, timing):
    figures = f"{1e3 * timing.seconds:9.1f} ms, first call {timing.first_call:5.1f} s"
    print(f"{label:46}{timing.failure or figures}", flush=True)
    return timing


def _compare(name, loads):
    """Times each way to run a workload, and checks that they agree."""
    timings = [
        _report(f"{name}: {label}", time_isolated(load, STANDARD[name]))
        for label, load in loads.items()
    ]
    for timing in timings[1:]:
        if not (timing.failure or timings[0].failure):
            for actual, expected in zip(timing.result, timings[0].result):
                np.testing.assert_allclose(actual, expected, atol=1e-4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["converter", "device", "qasm2", "qasm3", "compiled"])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    arguments = parser.parse_args()
    comparisons = {
        "converter": {"native": native, "from_pennylane": converted},
        "device": {
            "step on qjax.qubit": functools.partial(training_step, "qjax.qubit"),
            "step on lightning.qubit": functools.partial(training_step, "lightning.qubit"),
        },
    }
    for part, loads in comparisons.items():
        for name in arguments.workloads if arguments.only in (None, part) else ():
            _compare(name, loads)
    for version in 2, 3:
        if arguments.only in (None, f"qasm{version}"):
            timing = time_isolated(from_text, random_program(version))
            _report(f"OpenQASM {version}: 20,000 gates on 12 qubits", timing)
    if arguments.only in (None, "compiled"):
        timing = time_isolated(compiled_from_text, random_program(2))
        _report("OpenQASM 2: the same, compiled at once", timing)


if __name__ == "__main__":
    main()
