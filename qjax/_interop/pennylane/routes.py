"""Running packed tapes: uncompiled at first, and compiled once that is repaid."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from qjax._interop.pennylane import uncompiled
from qjax._interop.pennylane.execution import run_compiled
from qjax._interop.pennylane.packing import PackedTape

# Tapes of one structure run as a batch of this size, which is fixed so that it compiles only once.
_MERGED_BATCH = 16
# With fewer tapes or more wires, the padding and the amplitudes outweigh the calls that are saved.
_FEWEST_MERGED = 4
_WIDEST_MERGED = 10


def _compiled(packed: PackedTape) -> tuple[Array, ...]:
    return run_compiled(packed.form, packed.arrays, packed.observables, packed.validity)


def run_in_jax(packed: PackedTape) -> tuple[Array, ...]:
    """The result of each measurement, under any JAX transformation."""
    results = uncompiled.run_in_jax(packed)
    return _compiled(packed) if results is None else results


def _run_in_numpy(packed: PackedTape) -> list[Any]:
    """The result of each measurement of a tape of NumPy parameters."""
    results = uncompiled.run_in_numpy(packed)
    return as_numpy(_compiled(packed) if results is None else results)


def as_numpy(results: Iterable[Any]) -> list[Any]:
    """Arrays that the user may write to, and NumPy's scalars."""
    return [np.array(result, order="C")[()] for result in results]


def alike_groups(batch: Iterable[PackedTape]) -> Iterator[list[PackedTape]]:
    """Runs of neighbouring tapes that can be one batch, as those of a parameter shift can."""
    group: list[PackedTape] = []
    for packed in batch:
        if group and (len(group) == _MERGED_BATCH or not _can_merge(group[0], packed)):
            yield group
            group = []
        group.append(packed)
    if group:
        yield group


def run_alike(group: list[PackedTape]) -> list[list[Any]]:
    """For each tape of one of `alike_groups`, the results of its measurements."""
    results = uncompiled.run_in_numpy(_merged(group)) if len(group) >= _FEWEST_MERGED else None
    if results is None:
        return list(map(_run_in_numpy, group))
    return [as_numpy(result[sample] for result in results) for sample in range(len(group))]


def _can_merge(first: PackedTape, other: PackedTape) -> bool:
    form = first.form
    if form.is_broadcast or form.num_wires > _WIDEST_MERGED or not first.arrays:
        return False
    return form == other.form and are_equal(first.observables, other.observables)


def _merged(group: list[PackedTape]) -> PackedTape:
    """One broadcast tape, in which the last of the group fills the rest of the batch."""
    padded = group + group[-1:] * (_MERGED_BATCH - len(group))
    arrays = [np.stack(column, axis=-1) for column in zip(*(each.arrays for each in padded))]
    form = group[0].form._replace(batch_axes=(-1,) * len(arrays))
    return group[0]._replace(form=form, arrays=arrays)


def are_equal(first: Any, second: Any) -> bool:
    """Whether two pytrees of NumPy's numbers have the same structure and values."""
    (leaves, structure), (others, other_structure) = map(jax.tree.flatten, (first, second))
    return structure == other_structure and all(map(np.array_equal, leaves, others))
