"""The baseline that needs only JAX: one `tensordot` a gate, and ordinary autodiff."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.simulators.jitted import jitted_call, list_angles
from benchmarks.simulators.paulis import pauli_rotations
from benchmarks.workloads import SHOTS

_FIXED = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
    "H": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "CNOT": np.eye(4)[[0, 1, 3, 2]],
    "CZ": np.diag([1, 1, 1, -1]),
    "SWAP": np.eye(4)[[0, 2, 1, 3]],
    "Toffoli": np.eye(8)[[0, 1, 2, 3, 4, 5, 7, 6]],
}


def gate_matrix(gate, angles):
    if not gate.angles:
        return jnp.asarray(_FIXED[gate.name], jnp.complex64)
    factors = []
    for word, _, scale, index in pauli_rotations(gate):
        pauli = functools.reduce(np.kron, map(_FIXED.get, word.rjust(len(gate.wires), "I")))
        half = scale * angles[index] / 2
        factors.append(jnp.cos(half) * np.eye(len(pauli)) - 1j * jnp.sin(half) * pauli)
    return functools.reduce(lambda done, new: jnp.matmul(new, done, precision="highest"), factors)


def _apply(matrix, wires, tensor):
    count = len(wires)
    axes = (tuple(range(count, 2 * count)), wires)
    product = jnp.tensordot(matrix.reshape((2,) * 2 * count), tensor, axes, precision="highest")
    return jnp.moveaxis(product, range(count), wires)


def prepare(workload, task):
    n = workload.wires

    def evolve(weights, x, start):
        angles, tensor = list_angles(workload, weights, x), start.reshape((2,) * n) + 0j
        for gate in workload.gates():
            tensor = _apply(gate_matrix(gate, angles), gate.wires, tensor)
        return tensor

    def one_sample(weights, x):
        if task == "unitary":
            return jax.vmap(lambda start: evolve(weights, x, start).ravel())(jnp.eye(2**n)).T
        tensor = evolve(weights, x, x if workload.amplitude_inputs else jnp.eye(1, 2**n))
        probs = (tensor * tensor.conj()).real.ravel()
        if task == "sample":
            return jax.random.choice(jax.random.key(0), 2**n, (SHOTS,), p=probs)
        if task in ("state", "probs"):
            return tensor.ravel() if task == "state" else probs
        energy = 0
        for coefficient, word, wires in workload.terms:
            product = tensor
            for letter, wire in zip(word, wires):
                product = _apply(_FIXED[letter], (wire,), product)
            energy += coefficient * (tensor.conj() * product).real.sum()
        return energy

    return jitted_call(workload, task, one_sample)
