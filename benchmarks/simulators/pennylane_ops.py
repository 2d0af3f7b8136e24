"""A workload in PennyLane's terms."""

import pennylane as qml


def operations(workload, angles, x):
    """`angles` holds the flat weights, and then the sample's features."""
    if workload.amplitude_inputs:
        yield qml.StatePrep(x, wires=range(workload.wires))
    for gate in workload.gates():
        arguments = [angles[index] for index in gate.angles] + [gate.word] * bool(gate.word)
        yield getattr(qml, gate.name)(*arguments, wires=gate.wires)


def hamiltonian(workload):
    words = [qml.pauli.PauliWord(dict(zip(wires, word))) for _, word, wires in workload.terms]
    return qml.Hamiltonian(
        [term[0] for term in workload.terms], [word.operation() for word in words]
    )


def measurement(workload, task, observable):
    wires = range(workload.wires)
    if task in ("probs", "sample"):
        return getattr(qml, task)(wires=wires)
    return qml.state() if task == "state" else qml.expval(observable)
