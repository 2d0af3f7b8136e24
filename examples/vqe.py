"""Finds the ground energy of a transverse-field Ising chain, beside the exact one."""

import jax
import numpy as np
import optax

import qjax as qj

WIRES, LAYERS, STEPS = 8, 8, 1000

couplings = sum(qj.Z(a) @ qj.Z(b) for a, b in qj.chain(WIRES))
hamiltonian = -couplings - 0.7 * sum(qj.X(range(WIRES)))
optimiser = optax.adam(optax.cosine_decay_schedule(0.05, STEPS))


def layer(angles):
    return [qj.IsingZZ(angles[0, 1:], qj.chain(WIRES)), qj.RX(angles[1], range(WIRES))]


def energy(weights):
    circuit = qj.Circuit(WIRES, [qj.H(range(WIRES)), qj.repeat(layer, weights)])
    return qj.expval(circuit, hamiltonian)


@jax.jit
def train_step(weights, optimiser_state):
    value, gradient = jax.value_and_grad(energy)(weights)
    updates, optimiser_state = optimiser.update(gradient, optimiser_state)
    return optax.apply_updates(weights, updates), optimiser_state, value


def main():
    weights = 0.1 * jax.random.normal(jax.random.key(0), (LAYERS, 2, WIRES))
    optimiser_state = optimiser.init(weights)
    for step in range(STEPS + 1):
        weights, optimiser_state, value = train_step(weights, optimiser_state)
        if step % 100 == 0:
            print(f"step {step:4d}  {value:.6f}", flush=True)
    print(f"VQE energy:   {value:.6f}")
    print(f"exact energy: {np.linalg.eigvalsh(qj.matrix(hamiltonian, WIRES))[0]:.6f}")


if __name__ == "__main__":
    main()
