"""Shots drawn from a sector's own probabilities, where the outcomes are too many to list."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.xla import zeros_after
from qjax._backends.choice import Simulation, simulate_compiled
from qjax._backends.sector.backend import SectorBackend, SectorChances, outcome_bits
from qjax._circuit.wires import Wires
from qjax._shots.bits import draw_bits

# Up to here the marginals are cheap, and a new circuit may get them without being compiled.
_MOST_LISTED_WIRES = 22


def draw_in_sector(
    key: Array, simulation: Simulation, wires: Wires, shots: int
) -> tuple[Array, Array] | None:
    """As `draw_bits`, or None if the circuit is not to run in its sector."""
    if len(wires) <= _MOST_LISTED_WIRES or simulation.mesh is not None or simulation.is_mixed:
        return None
    job, operands = simulation.job(SectorChances(), dict.fromkeys(wires, "Z"))
    if not SectorBackend().suits(job):
        return None
    chances = lax.stop_gradient(simulate_compiled(job, operands, None, ()))
    width = max(1, (len(chances) - 1).bit_length())
    digits, possible = draw_bits(key, jnp.pad(chances, (0, (1 << width) - len(chances))), shots)
    drawn = digits @ (1 << np.arange(width, dtype=np.int32)[::-1])

    # A gather by a sharded batch of draws needs a table that is batched as they are.
    zero = zeros_after(drawn[0]).astype(np.int8)
    rows, columns = (zero + table for table in outcome_bits(job, wires))
    bits = rows[drawn // len(columns)] ^ columns[drawn % len(columns)]
    return jnp.where(possible, bits.astype(np.int32), -1), possible
