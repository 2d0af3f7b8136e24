"""Running a simulation inside `shard_map`, where each device has a state of the local wires."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from qjax._caching import bounded_jit
from qjax._circuit.wires import MAX_WIRES
from qjax._compiler.device_actions import Split
from qjax._readout.final_state import Readout
from qjax._runtime.arithmetic import as_dtype
from qjax._runtime.devices import device_number
from qjax._runtime.evolve import Evolve
from qjax._simulate import Job, Simulation, simulate


def split_of(mesh: Any, num_wires: int) -> Split:
    """How `mesh` splits a state of `num_wires`."""
    if not isinstance(mesh, Mesh | jax.sharding.AbstractMesh):
        raise TypeError(
            f"mesh must be a jax.sharding.Mesh, but got {mesh!r}. "
            'Make one with jax.make_mesh((jax.device_count(),), ("state",)).'
        )
    wires = mesh.size.bit_length() - 1
    if mesh.size != 1 << wires:
        raise ValueError(
            f"mesh must have a power of two of devices, but has {mesh.size}. "
            f"Make it of {1 << wires} of them."
        )
    if not 1 <= num_wires - wires <= MAX_WIRES:
        fewest = 1 << max(0, num_wires - MAX_WIRES)
        raise ValueError(
            f"mesh has {mesh.size} devices, but each must hold 1 to {MAX_WIRES} of the "
            f"{num_wires} wires. Use {fewest} to {1 << (num_wires - 1)} devices."
        )
    return Split(tuple(mesh.axis_names), wires)


def run_split(
    mesh: Any,
    simulation: Simulation,
    readout: Readout,
    measured: Mapping[int, str] | None = None,
    arrays: Any = (),
) -> Array:
    """As `Simulation.run`, with the state split over `mesh`."""
    program, operands = simulation.program(measured)
    program = dataclasses.replace(program, split=split_of(mesh, program.num_wires))
    evolve = Evolve(program, simulation.precision)
    job = Job(evolve, readout, simulation.dtype)
    return _simulate_split(job, mesh, operands, simulation.initial, arrays)


def along_last(split: Split, ndim: int) -> PartitionSpec:
    return PartitionSpec(*[None] * (ndim - 1), split.axes)


def map_devices(function: Any, mesh: Any, in_specs: tuple[Any, ...], out_specs: Any) -> Any:
    """`shard_map`, for arguments that may not be laid out as `in_specs` yet."""
    mapped = jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs)
    if not mesh.explicit_axes:
        return mapped

    def placed(argument: Any, spec: PartitionSpec) -> Any:
        # An axis of an array is split over all of the mesh's axes, or over none.
        explicit = [None if axes is None else tuple(mesh.explicit_axes) for axes in spec]
        return jax.sharding.reshard(argument, NamedSharding(mesh, PartitionSpec(*explicit)))

    return lambda *arguments: mapped(*map(placed, arguments, in_specs))


@bounded_jit(0, 1, size=lambda job, mesh: job.size())
def _simulate_split(job: Job, mesh: Any, operands: Any, initial: Array | None, arrays: Any) -> Any:
    split, shared = job.evolve.program.split, PartitionSpec()

    def on_device(operands: Any, start: Array | None, arrays: Any) -> Any:
        if start is None:
            start = as_dtype(jnp.expand_dims(device_number(split) == 0, 0), job.dtype)
        return simulate(job, operands, start, arrays)

    states = along_last(split, 1 if initial is None else np.ndim(initial))
    results = states if job.readout.is_split(split) else shared
    return map_devices(on_device, mesh, (shared, states, shared), results)(
        operands, initial, arrays
    )
