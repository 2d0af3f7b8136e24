"""MindQuantum in single precision: `mqvector`, and for UCCSD its simulator for chemistry."""

import itertools
import os

import mindquantum as mq
import numpy as np
from mindquantum.core import gates
from mindquantum.simulator import mqchem

from benchmarks.simulators.paulis import has_many_words, ladder_order, sparse_matrix

_FIXED = {"H": gates.H, "X": gates.X, "CNOT": gates.X, "Toffoli": gates.X, "CZ": gates.Z}
_ROTATIONS = {"IsingXX": gates.Rxx, "IsingYY": gates.Ryy, "IsingZZ": gates.Rzz}


def _gates(gate, wires, angle):
    """`angle(index, scale)` gives a parameter or a number."""
    *controls, target = wires
    if not gate.angles:
        return [_FIXED[gate.name].on(target, controls)]
    if gate.name == "Rot":
        return [r(angle(i)).on(target) for r, i in zip((mq.RZ, mq.RY, mq.RZ), gate.angles)]
    (index,) = gate.angles
    if gate.name == "PauliRot":
        return [gates.RotPauliString(gate.word, angle(index)).on(wires)]
    if gate.name in _ROTATIONS:
        return [_ROTATIONS[gate.name](angle(index)).on(wires)]
    if gate.name == "SingleExcitation":
        return [gates.Givens(angle(index, 0.5)).on(wires[::-1])]
    if gate.name == "DoubleExcitation":
        a, b, c, d = wires
        flips = [gates.X.on(d, a), gates.X.on(b, c)]
        return [*flips, gates.Givens(angle(index, 0.5)).on([c, a], [b, d]), *flips]
    return [getattr(gates, gate.name.removeprefix("C"))(angle(index)).on(target, controls)]


def _circuit(workload, angle):
    circuit = mq.Circuit()
    for gate in workload.gates():
        # MindQuantum counts wires from the least significant bit.
        for each in _gates(gate, [workload.wires - 1 - wire for wire in gate.wires], angle):
            circuit += each
    return circuit


def _hamiltonian(workload):
    if has_many_words(workload):
        return mq.Hamiltonian(sparse_matrix(workload), dtype=mq.complex64)
    operator = mq.QubitOperator()
    for coefficient, word, wires in workload.terms:
        letters = (f"{letter}{workload.wires - 1 - wire}" for letter, wire in zip(word, wires))
        operator += mq.QubitOperator(" ".join(letters), coefficient)
    return mq.Hamiltonian(operator, dtype=mq.complex64)


def _gradient(workload, simulator):
    weights, data = workload.inputs()
    circuit = _circuit(workload, lambda index, scale=1: {str(index): scale})
    features = [name for name in circuit.params_name if int(name) >= weights.size]

    def parameter(index, scale=1):
        resolver = mq.ParameterResolver({str(index): scale})
        return resolver.no_grad().as_encoder() if index >= weights.size else resolver

    if features:
        circuit = _circuit(workload, parameter)
    trained = [int(name) for name in circuit.ansatz_params_name]
    arguments = [weights.ravel()[trained]]
    if features:
        arguments.insert(0, data[:, [int(name) - weights.size for name in features]])
    value_and_grad = simulator.get_expectation_with_grad(
        _hamiltonian(workload), circuit, parallel_worker=os.cpu_count()
    )

    def from_state(x):
        simulator.set_qs(x)
        return value_and_grad(*arguments)

    def call():
        if workload.amplitude_inputs:
            values, slopes = zip(*map(from_state, data))
        else:
            values, *_, slopes = value_and_grad(*arguments)
        mean = np.reshape(slopes, (workload.batch, -1)).real.mean(axis=0)
        return np.mean(values).real, np.bincount(trained, mean, weights.size).reshape(weights.shape)

    return call


def _fermion(orbitals, coefficient):
    half = len(orbitals) // 2
    ladders = [f"{q}^" for q in orbitals[:half]] + [f"{q}" for q in orbitals[half:]]
    return mq.FermionOperator(" ".join(ladders), coefficient)


def _fermionic_hamiltonian(molecule):
    """In normal order, with each pair of orbitals descending."""
    spin_orbitals = range(2 * len(molecule.one_body))
    terms = {}
    for p, q in itertools.product(spin_orbitals, repeat=2):
        terms[p, q] = molecule.one_body[p // 2, q // 2] * (p % 2 == q % 2)

    def coulomb(p, q, r, s):
        keeps_spins = p % 2 == s % 2 and q % 2 == r % 2
        return molecule.two_body[p // 2, s // 2, q // 2, r // 2] * keeps_spins

    pairs = itertools.combinations(reversed(spin_orbitals), 2)
    for (p, q), (r, s) in itertools.product(pairs, repeat=2):
        terms[p, q, r, s] = coulomb(p, q, r, s) - coulomb(p, q, s, r)
    operator = mq.FermionOperator()
    for orbitals, coefficient in terms.items():
        if abs(coefficient) > 1e-8:
            operator += _fermion(orbitals, float(coefficient))
    return mqchem.CIHamiltonian(operator)


def _uccsd_gradient(workload):
    molecule, (weights, _) = workload.molecule, workload.inputs()
    circuit = mq.Circuit()
    for gate in workload.gates():
        if gate.angles:
            circuit += mqchem.UCCExcitationGate(
                _fermion(ladder_order(gate.wires), f"{gate.angles[0]}")
            )
    simulator = mqchem.MQChemSimulator(workload.wires, molecule.electrons, dtype="float")
    value_and_grad = simulator.get_expectation_with_grad(_fermionic_hamiltonian(molecule), circuit)

    def call():
        energy, slopes = value_and_grad(weights.ravel() / 2)
        return np.real(energy) - molecule.mean_energy, np.real(slopes).reshape(weights.shape) / 2

    return call


def prepare(workload, task):
    if workload.is_uccsd and task == "gradient":
        return _uccsd_gradient(workload)
    workload.refuse_uccsd()
    simulator = mq.Simulator("mqvector", workload.wires, dtype=mq.complex64)
    if task == "gradient":
        return _gradient(workload, simulator)
    circuits = [
        _circuit(workload, lambda index, scale=1, angles=angles: scale * angles[index])
        for angles in workload.angles_by_sample()
    ]
    if task == "unitary":
        return lambda: circuits[0].matrix(dtype=mq.complex64)
    hamiltonian = _hamiltonian(workload) if task == "expval" else None
    measurements = mq.Circuit([gates.Measure().on(wire) for wire in range(workload.wires)])
    read = {
        "expval": lambda: simulator.get_expectation(hamiltonian).real,
        "state": simulator.get_qs,
        "probs": lambda: np.abs(simulator.get_qs()) ** 2,
        "sample": lambda: simulator.sampling(measurements, shots=workload.shots),
    }[task]
    _, data = workload.inputs()

    def call():
        results = []
        for circuit, x in zip(circuits, data):
            simulator.set_qs(x) if workload.amplitude_inputs else simulator.reset()
            simulator.apply_circuit(circuit)
            results.append(read())
        return np.mean(results) if task == "expval" else results

    return call
