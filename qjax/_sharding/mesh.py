"""A user's mesh: checking it, and mapping a function over its devices."""

from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from qjax._sharding.split import WHOLE, Split


def split_of(mesh: Any) -> Split:
    """How `mesh`, or None for one device, splits a state."""
    if mesh is None:
        return WHOLE
    if not isinstance(mesh, Mesh | AbstractMesh):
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
    return Split(tuple(mesh.axis_names), wires) if wires else WHOLE


def along_last(split: Split, ndim: int) -> PartitionSpec:
    """The sharding of states or probabilities that have so many axes."""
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
