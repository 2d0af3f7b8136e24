"""Shots."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike, DTypeLike

from qjax._api.arguments import Initial, Source, check_source
from qjax._api.outputs import OutputsLike, measured_outputs
from qjax._circuit.circuit import Circuit
from qjax._circuit.mistakes import explains_calls
from qjax._circuit.values import as_bits, check_key, is_traced
from qjax._circuit.wires import as_count
from qjax._dynamic.methods import choose_method, is_cheaper_by_shots
from qjax._dynamic.shot_by_shot import sample_shot_by_shot
from qjax._readout.amplitudes import Marginals
from qjax._sharding.mesh import split_of
from qjax._shots.bits import draw_bits
from qjax._shots.counts import count_bit_strings
from qjax._shots.sector_bits import draw_in_sector
from qjax._shots.split_bits import draw_split

if TYPE_CHECKING:
    from jaxtyping import Int32


@explains_calls("Shots need a key, as in sample(jax.random.key(0), circuit, shots=100).")
def sample(
    key: Array,
    source: Source,
    shots: int,
    wires: OutputsLike | None = None,
    *,
    initial: Initial = None,
    dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    mesh: Mesh | None = None,
) -> Int32[Array, "*batch shots wires"]:
    """Measured bits of `wires` (default: all), from the normalised state.

    The names of bits that were measured in mid-circuit may stand among the wires. The states of a
    batch get independent shots from the one `key`.

    >>> qj.sample(jax.random.key(0), qj.Circuit(2, [qj.X(1)]), shots=2)
    Array([[0, 1],
           [0, 1]], dtype=int32)
    """
    check_key(key)
    shots = as_count(shots, "shots", minimum=1)
    simulation = check_source(source, initial, dtype, precision, mesh)
    outputs = measured_outputs(wires, simulation.circuit.num_wires)
    static = choose_method(simulation, {}, outputs=outputs)
    if is_cheaper_by_shots(simulation, static, shots):
        bits = sample_shot_by_shot(key, simulation, outputs, shots)
        if not is_traced(bits) and (np.asarray(bits) < 0).any():
            raise ValueError(
                "source must have a finite norm above zero to be sampled, and shot by shot its "
                "postselect must keep at least one run in 1,000. Select a likelier outcome."
            )
        return bits

    if not static.method and (drawn := draw_in_sector(key, simulation, static.wires, shots)):
        return _checked(*drawn)

    simulation, chosen = static.widened().simulation, static.wires
    # On a mesh each device draws from its own part, so every wire is read there.
    read = chosen if simulation.mesh is None else tuple(range(simulation.circuit.num_wires))
    weights = simulation.run(Marginals(read), dict.fromkeys(read, "Z"))
    weights = static.normalised(lax.stop_gradient(weights))
    if simulation.mesh is None:
        bits, possible = draw_bits(key, weights, shots)
    else:
        bits, possible = draw_split(mesh, split_of(mesh), key, weights, shots, chosen)
    return static.columns(_checked(bits, possible), weights)


def _checked(bits: Array, possible: Array) -> Array:
    if not is_traced(possible) and not possible:
        raise ValueError("source must have a finite norm above zero to be sampled, but has not.")
    return bits


def counts(bits: ArrayLike) -> dict[str, int]:
    """How often each bit string occurs in `bits`, of shape `(shots, wires)`.

    >>> qj.counts(np.array([[0, 1], [1, 1], [0, 1]]))
    {'01': 2, '11': 1}
    """
    if is_traced(bits):
        raise TypeError("counts makes a dict, which cannot be traced. Call it outside jax.jit.")
    if isinstance(bits, Circuit):
        raise TypeError("counts takes bits, not a circuit. Pass sample(key, circuit, shots).")
    is_array = isinstance(bits, np.ndarray | Array)
    table = np.asarray(bits if is_array else as_bits(bits, "bits of counts"))
    if table.ndim != 2:
        raise ValueError(
            f"bits of counts must have shape (shots, wires), but has shape {table.shape}. "
            "For a batch, call counts on each row."
        )
    return count_bit_strings(table)
