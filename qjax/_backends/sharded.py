"""The back end for a state split over a mesh: each device runs the fused one on its own part."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from qjax._arrays.planes import MAX_WIRES, as_dtype
from qjax._autodiff.rule import Context
from qjax._backends.fused.backend import describe_fused, run_fused
from qjax._backends.protocol import Description, Job
from qjax._sharding.mesh import along_last, map_devices, split_of
from qjax._sharding.routing import localise
from qjax._sharding.split import WHOLE, device_number


class ShardedBackend:
    name = "sharded"

    def suits(self, job: Job) -> bool:
        return split_of(job.mesh) != WHOLE

    def check_limits(self, job: Job) -> None:
        num_wires = job.program.num_wires
        if not 1 <= num_wires - split_of(job.mesh).wires <= MAX_WIRES:
            fewest = 1 << max(0, num_wires - MAX_WIRES)
            raise ValueError(
                f"mesh has {job.mesh.size} devices, but each must hold 1 to {MAX_WIRES} of the "
                f"{num_wires} wires. Use {fewest} to {1 << (num_wires - 1)} devices."
            )

    def run(self, job: Job, operands: list[Array], initial: Array | None, numbers: Any) -> Array:
        split, replicated = split_of(job.mesh), PartitionSpec()

        def on_device(operands: list[Array], start: Array | None, numbers: Any) -> Array:
            if start is None:  # The first device holds the one amplitude of |0…0⟩.
                start = as_dtype(jnp.expand_dims(device_number(split) == 0, 0), job.dtype)
            return run_fused(job, localise(job.program, split), split, operands, start, numbers)

        states = along_last(split, 1 if initial is None else initial.ndim)
        results = states if job.readout.is_split(split) else replicated
        mapped = map_devices(on_device, job.mesh, (replicated, states, replicated), results)
        return mapped(operands, initial, numbers)

    def describe(self, job: Job, context: Context) -> Description:
        local = localise(job.program, split_of(job.mesh))
        return describe_fused(job, local, context)._replace(backend=self.name)
