"""Amplitudes and probabilities as readouts."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from qjax._arrays.indexing import reorder_wires
from qjax._arrays.planes import from_planes
from qjax._arrays.sums import Folding, total
from qjax._circuit.wires import Wires
from qjax._readout.final_state import FinalState, Readout
from qjax._sharding.split import Split, device_bits


@dataclass(frozen=True)
class Amplitudes(Readout):
    """Reads out the complex state."""

    def __call__(self, state: FinalState, numbers: Any) -> Array:
        return from_planes(state.planes)

    def is_split(self, split: Split) -> bool:
        return True


@dataclass(frozen=True)
class Marginals(Readout):
    """Reads out the probabilities of the outcomes on `wires`."""

    wires: Wires

    def __call__(self, state: FinalState, numbers: Any) -> Array:
        real, imaginary = jnp.split(state.planes, 2)
        folding = Folding.of(state.wires, self.wires)
        squares = (real * real + imaginary * imaginary).reshape(folding.shape)
        marginal = total(squares, folding.others).ravel()
        order = [wire for wire in state.wires if wire in self.wires]
        if self.is_split(state.split):
            return reorder_wires(marginal, order, self.wires[state.split.wires :])

        # A device's share is zero but for the outcomes that its own number spells.
        global_wires = [wire for wire in self.wires if wire < state.split.wires]
        for bit in reversed(device_bits(state.split, global_wires)):
            marginal = jnp.concatenate([jnp.where(bit == value, marginal, 0) for value in (0, 1)])
        return state.over_devices(reorder_wires(marginal, global_wires + order, self.wires))

    def is_split(self, split: Split) -> bool:
        return self.wires[: split.wires] == tuple(range(split.wires))


@dataclass(frozen=True)
class ReducedDensity(Readout):
    """Reads out the density matrix of `wires`. Only a mixed program is asked for it."""

    wires: Wires
