"""The product state that the first one-wire gates make, where they differ for each sample.

Shared gates need no such step, since a window adds its wires in whatever state it makes.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.planes import trailing
from qjax._arrays.sums import total
from qjax._arrays.xla import Target, as_a_tree
from qjax._backends.fused.angle_table import Speeds, angle_reads, joined_angles, speeds_by_pool
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import HostArray, Reads, StepInputs
from qjax._backends.fused.steps.step import Group, PlacedGroup, Step, Undone, static
from qjax._circuit.actions import Constant, Rotation
from qjax._program.operations import Item, Op, all_ops

_LONGEST_RUN = 6  # gates on one wire, as each place in a run is traced by itself


def split_product(items: Sequence[Item], conditions: Conditions) -> tuple[Group | None, list[Item]]:
    """For a program that starts from |0…0⟩: any group for this step, and the items after it."""
    runs: dict[int, list[int]] = {}
    closed: set[int] = set()
    for index, item in enumerate(items):
        if len(closed) == conditions.num_wires:
            break
        wires = {wire for op in all_ops([item]) for wire in op.wires}
        is_plain = isinstance(item, Op) and type(item.action) in (Rotation, Constant)
        if is_plain and len(wires) == 1 and wires.isdisjoint(closed):
            run = runs.setdefault(min(wires), [])
            run.append(index)
            if len(run) < _LONGEST_RUN:
                continue
        closed |= wires

    def is_per_sample(run: list[int]) -> bool:
        return any(conditions.pool(op).per_sample for op in all_ops(items[i] for i in run))

    chosen = {wire: run for wire, run in runs.items() if is_per_sample(run)}
    if len(chosen) < 2:
        return None, list(items)
    taken = {index for run in chosen.values() for index in run}
    ops, wires = list(all_ops(items[index] for index in sorted(taken))), tuple(sorted(chosen))
    rest = [item for index, item in enumerate(items) if index not in taken]
    return Group(ProductStep, wires, ops, fresh=wires), rest


def _by_place(group: Group) -> list[Op | None]:
    """The first operation on each wire, then the second on each, and so on."""
    runs = [[op for op in group.ops if op.wires == (wire,)] for wire in group.wires]
    return [op for place in itertools.zip_longest(*runs) for op in place]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProductStep(Step):
    """Takes the state of no wires to its product with a vector for each half of the wires."""

    parts: HostArray  # (places, 3, wires, 2, 2): A, B and C of each gate, as `Rotation.parts`
    frequencies: Speeds
    is_real: bool = static()

    name: ClassVar[str] = "product"
    compile_time: ClassVar[float] = 0.3
    adds_wires: ClassVar[bool] = True

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        ops, dtype = _by_place(placed.group), conditions.real_dtype
        parts = np.zeros((len(ops), 3, 2, 2), np.result_type(dtype, np.complex64))
        parts[:, 0], frequencies = np.eye(2), np.zeros(len(ops), dtype)
        for index, op in enumerate(ops):
            if op and isinstance(op.action, Rotation | Constant):
                parts[index] = op.action.parts
            if op and isinstance(op.action, Rotation):
                frequencies[index] = op.action.frequency
        parts = parts.reshape(-1, len(placed.group.wires), 3, 2, 2).swapaxes(1, 2)
        speeds = speeds_by_pool(angle_reads(ops, conditions), frequencies)
        return cls(parts.real if conditions.is_real else parts, speeds, conditions.is_real)

    @classmethod
    def reads(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Reads:
        return angle_reads(_by_place(placed.group), conditions)

    def numbers(self, inputs: StepInputs) -> Array:
        """The angle of each gate, as `(places, wires, *batch)`."""
        angles = joined_angles(self.frequencies, inputs.values)
        return angles.reshape(len(self.parts), self.parts.shape[2], *angles.shape[1:])

    def forward(self, numbers: Array, state: Array, target: Target) -> Array:
        high, low = target.fence(self._halves(numbers, target))
        high = target.fence(high * self._amplitudes(state))
        planes = high.real[None, :, None] * self._planes(low)[:, None]
        if not self.is_real:
            planes += high.imag[None, :, None] * self._planes(1j * low)[:, None]
        return target.fence(planes).reshape(len(state) * len(high) * len(low), *state.shape[1:])

    def adjoint(self, numbers: Array, state: Array, cotangent: Array, target: Target) -> Undone:
        halves, to_angles = jax.vjp(lambda angles: self._halves(angles, target), numbers)
        high, low = target.fence(halves)
        shape = (1 if self.is_real else 2, len(high), len(low), *state.shape[1:])

        def overlap(planes: Array, half: Array, axis: int) -> Array:
            """Of a state with one half, as amplitudes over the other."""
            factors = [half] if self.is_real else [half, 1j * half]
            spread = [jnp.expand_dims(self._planes(each), 3 - axis) for each in factors]
            sums = [total(planes.reshape(shape) * each, [axis]).sum((0, axis)) for each in spread]
            return sums[0] if self.is_real else lax.complex(*sums)

        def scalar(by_high: Array) -> Array:
            return (high.conj() * by_high).sum(axis=0)

        start, by_high = scalar(overlap(state, low, 2)), overlap(cotangent, low, 2)

        def gradient() -> Array:
            # JAX holds a complex cotangent as its conjugate.
            by_halves = by_high, overlap(cotangent, high, 1)
            return to_angles(tuple(each.conj() * start[None] for each in by_halves))[0]

        return Undone(self._planes(start), self._planes(scalar(by_high)), gradient)

    def _halves(self, angles: Array, target: Target) -> tuple[Array, Array]:
        """The states of the first and the last half of the wires."""
        cos, sin = target.fence((jnp.cos(angles), jnp.sin(angles)))
        parts = trailing(self.parts, angles.ndim + 3)
        waves = (each.astype(parts.dtype)[:, :, None, None] for each in (cos, sin))
        matrices = parts[:, 0] + parts[:, 1] * next(waves) + parts[:, 2] * next(waves)
        first, *later = jnp.unstack(target.fence(matrices))
        vectors = first[:, :, 0]
        for matrix in later:
            vectors = (matrix * vectors[:, None]).sum(axis=2)
        each_wire = jnp.unstack(target.fence(vectors))
        middle = len(each_wire) // 2
        return as_a_tree(_kron, each_wire[:middle]), as_a_tree(_kron, each_wire[middle:])

    def _planes(self, amplitudes: Array) -> Array:
        return amplitudes[None] if self.is_real else jnp.stack([amplitudes.real, amplitudes.imag])

    def _amplitudes(self, planes: Array) -> Array:
        return planes if self.is_real else lax.complex(planes[:1], planes[1:])


def _kron(left: Array, right: Array) -> Array:
    return (left[:, None] * right[None]).reshape(len(left) * len(right), *left.shape[1:])
