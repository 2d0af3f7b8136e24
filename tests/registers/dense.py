"""Register operations as explicit matrices, in plain NumPy."""

import itertools
import math

import numpy as np
from scipy.linalg import block_diag, expm

_PAULIS = {"X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}


def multiplexer(axis, angles):
    """On the select wires, then the target."""
    return block_diag(*(expm(-0.5j * angle * np.array(_PAULIS[axis])) for angle in angles))


def circulant(blocks):
    """The sum over frequencies of a block times the projector on that plane wave."""
    lattice = blocks.shape[:-2]
    sites = np.array(list(itertools.product(*map(range, lattice))))
    waves = np.exp(2j * np.pi * sites @ (sites / lattice).T) / math.sqrt(len(sites))
    flat = blocks.reshape(len(sites), *blocks.shape[-2:])
    return sum(np.kron(block, np.outer(wave, wave.conj())) for block, wave in zip(flat, waves))


def controlled(matrix, value):
    pair = [np.eye(len(matrix)), matrix]
    return block_diag(*(pair if value else pair[::-1]))


def random_blocks(rng, lattice, channels, unitary=False):
    shape = (*lattice, channels, channels)
    blocks = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return np.linalg.qr(blocks)[0] if unitary else blocks / channels


def slope(function, point, direction, step=1e-3):
    """The derivative of `function(*point)` along `direction`, by fourth-order differences."""
    f = [function(*(x + k * step * d for x, d in zip(point, direction))) for k in (2, 1, -1, -2)]
    return (8 * (f[1] - f[2]) - (f[0] - f[3])) / (12 * step)


def check_gradient(rng, gradients, function, point):
    """Checks JAX's `gradients` of a real function along a random direction of each argument."""
    for index, (x, gradient) in enumerate(zip(point, gradients)):
        direction = [np.zeros_like(each) for each in point]
        direction[index] = rng.normal(size=x.shape)
        if np.iscomplexobj(x):
            direction[index] = direction[index] + 1j * rng.normal(size=x.shape)
        found = np.sum(np.asarray(gradient) * direction[index]).real
        np.testing.assert_allclose(found, slope(function, point, direction, 1e-4), atol=1e-8)
