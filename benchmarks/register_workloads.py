"""Single operations on large registers, as plain data, and how qjax runs each."""

import math
from typing import NamedTuple

import numpy as np


def _complex(rng, *shape):
    values = rng.standard_normal((2, *shape), np.float32)
    return (values[0] + 1j * values[1]) / np.float32(math.sqrt(2 * shape[-1]))


def _with_gradient(function):
    """The result, and the gradient by every input. The initial states serve as the cotangent."""
    import jax

    def both(state, *others):
        final, pull = jax.vjp(function, state, *others)
        return final, pull(state.conj())

    return both


class Multiplexer(NamedTuple):
    """RY then RZ on wire 0, addressed by the last `select` wires, with tables for each sample."""

    wires: int = 8
    select: int = 6
    batch: int = 8192
    gradient: bool = False

    def inputs(self):
        rng = np.random.default_rng(0)
        ry, rz = rng.standard_normal((2, self.batch, 2**self.select), np.float32)
        return _complex(rng, self.batch, 2**self.wires), ry, rz

    def function(self, kernel=None):
        import jax

        import qjax as qj

        def rotate(state, ry, rz):
            select = range(self.wires - self.select, self.wires)
            gate = qj.MuxRYRZ(ry, rz, select, 0, kernel=kernel)
            return qj.state(qj.Circuit(self.wires, gate), state)

        return _with_gradient(jax.vmap(rotate)) if self.gradient else jax.vmap(rotate)


class Lattice(NamedTuple):
    """One circulant layer on a square lattice."""

    side: int
    batch: int
    channels: int = 4
    gradient: bool = False

    def inputs(self):
        rng = np.random.default_rng(0)
        blocks = _complex(rng, self.side, self.side, self.channels, self.channels)
        return _complex(rng, self.batch, self.channels * self.side**2), blocks

    def function(self, kernel=None):
        import qjax as qj

        def apply(state, blocks):
            return qj.circulant_apply(blocks, state, kernel=kernel)

        return _with_gradient(apply) if self.gradient else apply


class Composed(NamedTuple):
    """Fixed layers of RY, RZ and a CNOT ring, made into one matrix before the timing starts."""

    wires: int = 8
    layers: int = 8
    batch: int = 8192

    def inputs(self):
        import qjax as qj

        rng, wires = np.random.default_rng(0), range(self.wires)
        angles = rng.standard_normal((self.layers, 2, self.wires), np.float32)
        layers = qj.repeat(
            lambda w: [qj.RY(w[0], wires), qj.RZ(w[1], wires), qj.CNOT(qj.ring(wires))], angles
        )
        matrix = np.array(qj.unitary(qj.Circuit(self.wires, layers)))
        return _complex(rng, self.batch, 2**self.wires), matrix

    def function(self):
        import qjax as qj

        def apply(state, matrix):
            return qj.state(qj.Circuit(self.wires, qj.Operator(matrix, range(self.wires))), state)

        return apply


WITH_KERNELS = {
    "multiplexer": Multiplexer(),
    "multiplexer-gradient": Multiplexer(gradient=True),
    "circulant-8": Lattice(8, 8192),
    "circulant-16": Lattice(16, 1024),
    "circulant-64": Lattice(64, 64),
}
REGISTERS = WITH_KERNELS | {"composed": Composed()}
