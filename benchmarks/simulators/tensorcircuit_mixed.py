"""TensorCircuit-NG's `DMCircuit` on its JAX back end, under `jit` and `vmap`."""

import jax.numpy as jnp
import numpy as np
import tensorcircuit as tc

from benchmarks.simulators.gate_by_gate import gate_matrix
from benchmarks.simulators.jitted import jitted_call, list_angles
from benchmarks.simulators.tensorcircuit_peer import _NAMES

# Its method for each channel, and that method's arguments for a rate.
_CHANNELS = {
    "DepolarizingChannel": ("depolarizing", lambda p: {"px": p / 3, "py": p / 3, "pz": p / 3}),
    "BitFlip": ("depolarizing", lambda p: {"px": p, "py": 0.0, "pz": 0.0}),
    "PhaseFlip": ("depolarizing", lambda p: {"px": 0.0, "py": 0.0, "pz": p}),
    "AmplitudeDamping": ("amplitudedamping", lambda p: {"gamma": p, "p": 1.0}),
    "PhaseDamping": ("phasedamping", lambda p: {"gamma": p}),
}


def _energy(workload):
    """Reads only the entries of the density matrix at which the observable is not zero."""
    letters = [dict(zip(wires, word)) for _, word, wires in workload.terms]
    wires = range(workload.wires)
    structures = [["IXYZ".index(word.get(wire, "I")) for wire in wires] for word in letters]
    coefficients = [term[0] for term in workload.terms]
    matrix = tc.quantum.PauliStringSum2COO(structures, coefficients, numpy=True).tocoo()
    return lambda rho: (rho[matrix.col, matrix.row] @ matrix.data.astype(np.complex64)).real


def prepare(workload, task):
    energy = _energy(workload)

    def one_sample(weights, x):
        angles, circuit = list_angles(workload, weights, x), tc.DMCircuit(workload.wires)
        for gate in workload.gates():
            method = getattr(circuit, _NAMES.get(gate.name, gate.name.lower()), None)
            if gate.name in _CHANNELS:
                name, arguments = _CHANNELS[gate.name]
                getattr(circuit, name)(*gate.wires, **arguments(gate.word))
            elif method is None:
                circuit.any(*gate.wires, unitary=gate_matrix(gate, angles))
            elif gate.angles:
                method(*gate.wires, theta=angles[gate.angles[0]])
            else:
                method(*gate.wires)
        return energy(jnp.asarray(circuit.densitymatrix()))

    return jitted_call(workload, task, one_sample)
