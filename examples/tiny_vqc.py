"""Trains fastQML's TinyVQC circuit to tell two kinds of noisy signal apart."""

import jax
import jax.numpy as jnp
import optax

import qjax as qj

WIRES, LAYERS, BATCH, STEPS = 8, 3, 32, 300

readout = qj.PauliSum([(1 + q / WIRES, "Z", (q,)) for q in range(WIRES)])
optimiser = optax.adam(0.05)


def make_batch(key, size):
    """A bump in the first half of 256 samples (label 0) or in the second (label 1), in noise."""
    label_key, noise_key = jax.random.split(key)
    labels = jax.random.bernoulli(label_key, shape=(size,))
    offsets = jnp.linspace(0, 1, 2**WIRES)[None] - jnp.where(labels, 0.7, 0.3)[:, None]
    signals = jnp.exp(-((offsets / 0.1) ** 2))
    return signals + 0.3 * jax.random.normal(noise_key, signals.shape), labels


def layer(angles):
    return [
        qj.RY(angles[0], range(WIRES)),
        qj.RZ(angles[1], range(WIRES)),
        qj.CRY(angles[2, 1:], qj.chain(WIRES)),
        qj.Toffoli((0, 1, 2)),
    ]


def loss(weights, signals, labels):
    circuit = qj.Circuit(WIRES, qj.repeat(layer, weights))
    logits = qj.expval(circuit, readout, initial=qj.amplitudes(signals))
    accuracy = ((logits > 0) == labels).mean()
    return optax.sigmoid_binary_cross_entropy(logits, labels).mean(), accuracy


@jax.jit
def train_step(weights, optimiser_state, key):
    gradient, _ = jax.grad(loss, has_aux=True)(weights, *make_batch(key, BATCH))
    updates, optimiser_state = optimiser.update(gradient, optimiser_state)
    return optax.apply_updates(weights, updates), optimiser_state


def main():
    weight_key, test_key, *batch_keys = jax.random.split(jax.random.key(0), STEPS + 3)
    weights = jax.random.uniform(weight_key, (LAYERS, 3, WIRES), maxval=2 * jnp.pi)
    optimiser_state, held_out = optimiser.init(weights), make_batch(test_key, 256)
    for step, key in enumerate(batch_keys):
        if step % 50 == 0:
            value, accuracy = loss(weights, *held_out)
            print(f"step {step:3d}  held-out loss {value:.3f}  accuracy {accuracy:.3f}", flush=True)
        weights, optimiser_state = train_step(weights, optimiser_state, key)


if __name__ == "__main__":
    main()
