"""Trains a translation-equivariant model on a periodic lattice, to tell stripes' direction.

A picture on an 8×8 lattice is loaded by a multiplexer: the site addresses a rotation of a channel
wire. Circulant layers then mix channels and sites alike at every site, so shifting the picture
shifts the state, and a measurement of the channel does not change.

Run `python -m examples.lattice_model`.
"""

import jax
import jax.numpy as jnp
import optax

import qjax as qj

SIDE, LAYERS = 8, 2
CHANNEL, SITES = 0, range(1, 7)
OPTIMIZER = optax.adam(0.1)


def make_data(key, count):
    """Noisy stripes of random period and offset, labelled +1 if horizontal and -1 if vertical."""
    keys = jax.random.split(key, 4)
    waves = jax.random.randint(keys[0], (count, 1, 1), 1, 3)
    offsets = jax.random.uniform(keys[1], (count, 1, 1))
    labels = jax.random.rademacher(keys[2], (count,))
    rows, columns = jnp.indices((1, SIDE, SIDE))[1:] / SIDE
    along = jnp.where(labels[:, None, None] > 0, rows, columns)
    noise = 0.3 * jax.random.normal(keys[3], along.shape)
    return jnp.cos(2 * jnp.pi * (waves * along + offsets)) + noise, labels


def initial_parameters(key):
    blocks = 0.3 * jax.random.normal(key, (LAYERS, SIDE, SIDE, 2, 2))
    return {"gains": jnp.ones(LAYERS), "blocks": blocks}


def predict(parameters, picture):
    def layer(gain, blocks):
        return [
            qj.MuxRY(gain * picture.ravel(), SITES, CHANNEL),
            qj.Circulant(blocks, [CHANNEL, *SITES], unitary=True),
        ]

    stack = parameters["gains"], qj.unitary_from(parameters["blocks"])
    layers = [layer(gain, blocks) for gain, blocks in zip(*stack)]
    return qj.expval(qj.Circuit(1 + len(SITES), [qj.H(SITES), layers]), qj.Z(CHANNEL))


predict_all = jax.jit(jax.vmap(predict, (None, 0)))


@jax.jit
def train_step(parameters, optimizer_state, pictures, labels):
    def loss(parameters):
        return jax.nn.softplus(-8 * labels * predict_all(parameters, pictures)).mean()

    value, gradients = jax.value_and_grad(loss)(parameters)
    updates, optimizer_state = OPTIMIZER.update(gradients, optimizer_state)
    return optax.apply_updates(parameters, updates), optimizer_state, value


def main():
    """Returns the accuracy on new pictures, and the most that shifting one changes its score."""
    keys = jax.random.split(jax.random.key(0), 3)
    parameters, training = initial_parameters(keys[0]), make_data(keys[1], 128)
    optimizer_state = OPTIMIZER.init(parameters)
    for step in range(61):
        parameters, optimizer_state, loss = train_step(parameters, optimizer_state, *training)
        if step % 20 == 0:
            print(f"step {step:2}: loss {loss:.3f}")

    pictures, labels = make_data(keys[2], 128)
    scores = predict_all(parameters, pictures)
    shifted = predict_all(parameters, jnp.roll(pictures, (3, 5), axis=(1, 2)))
    accuracy, change = (scores * labels > 0).mean(), jnp.abs(shifted - scores).max()
    print(f"accuracy on new pictures {accuracy:.0%}; a shift changes a score by {change:.0e}")
    return accuracy, change


if __name__ == "__main__":
    main()
