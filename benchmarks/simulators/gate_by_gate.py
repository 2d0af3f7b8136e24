"""The baseline that needs only JAX: one `tensordot` a gate, and ordinary autodiff."""

import jax
import jax.numpy as jnp

from benchmarks.simulators import gate_matrices
from benchmarks.simulators.jitted import jitted_call, list_angles


def gate_matrix(gate, angles):
    with jax.default_matmul_precision("highest"):
        return jnp.asarray(gate_matrices.gate_matrix(gate, angles, jnp))


def _apply(matrix, wires, tensor):
    count = len(wires)
    axes = (tuple(range(count, 2 * count)), wires)
    product = jnp.tensordot(matrix.reshape((2,) * 2 * count), tensor, axes, precision="highest")
    return jnp.moveaxis(product, range(count), wires)


def prepare(workload, task):
    workload.refuse_uccsd()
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
            return jax.random.choice(jax.random.key(0), 2**n, (workload.shots,), p=probs)
        if task in ("state", "probs"):
            return tensor.ravel() if task == "state" else probs
        energy = 0
        for coefficient, word, wires in workload.terms:
            product = tensor
            for letter, wire in zip(word, wires):
                product = _apply(gate_matrices.FIXED[letter], (wire,), product)
            energy += coefficient * (tensor.conj() * product).real.sum()
        return energy

    return jitted_call(workload, task, one_sample)
