"""TensorCircuit-NG on its JAX back end, under `jit` and `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import tensorcircuit as tc

from benchmarks.simulators.gate_by_gate import gate_matrix
from benchmarks.simulators.jitted import jitted_call, list_angles, sparse_energy
from benchmarks.simulators.paulis import has_many_words

tc.set_backend("jax")
tc.set_dtype("complex64")

_NAMES = {"IsingXX": "rxx", "IsingYY": "ryy", "IsingZZ": "rzz"}


def _energy(workload):
    """Z words as one vector of eigenvalues; otherwise a sparse matrix where it fits."""
    if has_many_words(workload):
        return sparse_energy(workload)
    n, terms = workload.wires, workload.terms
    diagonal = np.zeros(2**n, np.float32)
    index = np.arange(2**n)
    others = [term for term in terms if set(term[1]) != {"Z"}]
    for coefficient, word, wires in terms:
        if set(word) == {"Z"}:
            mask = sum(1 << (n - 1 - wire) for wire in wires)
            diagonal += coefficient * (1.0 - 2 * (np.bitwise_count(index & mask) & 1))
    if others:
        letters = [dict(zip(wires, word)) for _, word, wires in others]
        structures = [["IXYZ".index(word.get(wire, "I")) for wire in range(n)] for word in letters]
        coefficients = [term[0] for term in others]
        if len(others) > 2 * n:
            matrix = tc.quantum.PauliStringSum2COO(structures, coefficients)
            product = lambda state: matrix @ state  # noqa: E731
        else:
            product = tc.quantum.PauliStringSum2MVP(structures, coefficients)

    def energy(state):
        value = (state * state.conj()).real @ diagonal
        return value + jnp.vdot(state, product(state)).real if others else value

    return energy


def prepare(workload, task, greedy=False):
    """Contracting in the gates' order is mostly faster than its default, the `greedy` order."""
    workload.refuse_uccsd()
    tc.set_contractor("greedy" if greedy else "plain-experimental", preprocessing=True)
    energy = _energy(workload) if task in ("gradient", "expval") else None

    def one_sample(weights, x):
        angles = list_angles(workload, weights, x)
        loads = workload.amplitude_inputs and task != "unitary"
        circuit = tc.Circuit(workload.wires, inputs=x.astype(jnp.complex64) if loads else None)
        for gate in workload.gates():
            name = _NAMES.get(gate.name, gate.name.lower())
            if hasattr(circuit, name):
                getattr(circuit, name)(
                    *gate.wires, **dict(zip(["theta"], [angles[i] for i in gate.angles]))
                )
            else:
                circuit.any(*gate.wires, unitary=gate_matrix(gate, angles))
        if task == "sample":
            key = jax.random.key(0)
            return circuit.sample(
                workload.shots, allow_state=True, format="sample_bin", random_generator=key
            )
        if energy:
            return energy(circuit.state())
        return {"state": circuit.state, "probs": circuit.probability, "unitary": circuit.matrix}[
            task
        ]()

    return jitted_call(workload, task, one_sample)
