"""A rotation between two basis states of a few wires, such as a double excitation."""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.indexing import in_rows, outer_xor, shifts, xor_tables
from qjax._arrays.planes import PLANE, trailing
from qjax._arrays.sums import total
from qjax._arrays.xla import LONG_ROW, SMALL_STATE, Target, put_rows, take_rows
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import HostArray, Pool, StepInputs
from qjax._backends.fused.steps.step import PlacedGroup, Step, Undone, static
from qjax._circuit.actions import Rotation, word_matrix
from qjax._program.operations import AnyAction, Op

_FEWEST_WIRES = 3  # On fewer, half of the amplitudes change, and a whole pass is as fast.
_MOST_TARGETS = 4  # The generator of the wires that are not controls is looked at as a matrix.
_ROW_LENGTHS = (LONG_ROW, 8)  # in reals


class Coupling(NamedTuple):
    """A generator whose only entries are `entry` at (first, second), and its conjugate."""

    first: str
    second: str
    entry: complex


@functools.lru_cache(maxsize=1 << 12)
def coupling_of(action: AnyAction) -> Coupling | None:
    """Of a rotation that mixes just two basis states of its wires."""
    # A `DeviceRotation` is a rotation too, but has factors that only `RotationStep` applies.
    if type(action) is not Rotation or len(action.bases) < _FEWEST_WIRES:
        return None
    word = action.terms[0][1]
    controls = word[: len(word) - len(word.lstrip("01"))]
    width = len(word) - len(controls)
    if width > _MOST_TARGETS:
        return None
    generator = np.sum([c * word_matrix(word[len(controls) :]) for c, word in action.terms], axis=0)
    entries = np.argwhere(np.abs(generator) > 1e-14)
    if len(entries) != 2 or entries[0, 0] == entries[0, 1]:
        return None
    first, second = (f"{controls}{state:0{width}b}" for state in entries[0])
    return Coupling(first, second, complex(generator[tuple(entries[0])]))


def _row_bits(placed: PlacedGroup, conditions: Conditions) -> int:
    """How many of the last bits move together as a row. Each length compiles its own kernels."""
    (op,) = placed.group.ops
    moving = (*op.wires, PLANE) if _times_i(op) else op.wires
    idle = len(list(itertools.takewhile(lambda bit: bit not in moving, reversed(placed.order))))
    if conditions.reals(placed.num_wires) < SMALL_STATE // 2:
        return 0
    lengths = (((length - 1) // conditions.batch).bit_length() for length in _ROW_LENGTHS)
    return next((bits for bits in lengths if bits <= idle), 0)


def _times_i(op: Op) -> bool:
    """The rotation is exp(i t G). A real entry of G mixes the planes, an imaginary one does not."""
    coupling = coupling_of(op.action)
    assert coupling is not None
    return coupling.entry.real != 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PairStep(Step):
    """Turns the amplitudes of two basis states into each other, and reads no others.

    The first of `index_parts` has the two states, and both planes of each if those mix. The others
    run over the remaining bits. Reversed, the first gives each entry's partner.
    """

    index_parts: tuple[HostArray, ...]
    speeds: HostArray  # the angle's factor, for each entry of the first of those
    row: int = static()
    pool: Pool = static()

    name: ClassVar[str] = "pair"
    compile_time: ClassVar[float] = 0.1

    @classmethod
    def takes(cls, op: Op) -> bool:
        return coupling_of(op.action) is not None

    @classmethod
    def run_time(cls, placed: PlacedGroup, conditions: Conditions) -> float:
        # A gradient gathers and scatters three times, and a scatter costs about four gathers.
        machine, row = conditions.machine, conditions.batch << _row_bits(placed, conditions)
        per_real = 8 * machine.stream + 15 * machine.gather / math.sqrt(row)
        changed = conditions.reals(placed.num_wires + 1 - len(placed.group.wires))
        return 14 * machine.launch + changed * per_real

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        (op,) = placed.group.ops
        return cls, len(op.wires), _row_bits(placed, conditions), _times_i(op), conditions.pool(op)

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        (op,), row_bits = placed.group.ops, _row_bits(placed, conditions)
        coupling = coupling_of(op.action)
        assert coupling is not None
        shift = shifts(placed.order[: len(placed.order) - row_bits])
        places = [shift.pop(wire) for wire in op.wires]
        states = [
            sum(int(bit) << place for place, bit in zip(places, bits))
            for bits in (coupling.first, coupling.second)
        ]
        speeds = [-coupling.entry.imag, coupling.entry.imag]
        if _times_i(op):
            plane = 1 << shift.pop(PLANE)
            states = [state | part for state in states for part in (0, plane)]
            speeds = [-coupling.entry.real, coupling.entry.real] * 2
        index_parts = np.array(states, np.uint32), *xor_tables([1 << bit for bit in shift.values()])
        table = np.array(speeds, conditions.real_dtype)
        return cls(index_parts, table, 1 << row_bits, conditions.pool(op))

    def numbers(self, inputs: StepInputs) -> Array:
        return inputs.values[self.pool][0]

    def forward(self, numbers: Array, state: Array, target: Target) -> Array:
        (result,), _ = self._rotate(numbers, [state], target)
        return result

    def adjoint(self, numbers: Array, state: Array, cotangent: Array, target: Target) -> Undone:
        (before, carried), (pairs, duals) = self._rotate(-numbers, [state, cotangent], target)

        def gradient() -> Array:
            products = target.fence(duals * self._speeds(pairs) * jnp.flip(pairs, 0))
            return total(products, range(products.ndim - numbers.ndim)).reshape(numbers.shape)

        return Undone(before, carried, gradient)

    def _rotate(
        self, angle: Array, states: Sequence[Array], target: Target
    ) -> tuple[list[Array], list[Array]]:
        """Each of `states` turned by `angle`, and the amplitudes of each that took part."""
        index = outer_xor(self.index_parts).reshape(len(self.speeds), -1)
        rows = [in_rows(state, self.row) for state in states]
        # Fenced, the reads finish first, and the writes can then be in place.
        index, rows, taken = target.fence((index, rows, [take_rows(each, index) for each in rows]))
        leading = (1,) * (taken[0].ndim - angle.ndim)
        angles = self._speeds(taken[0]) * angle.reshape(leading + angle.shape)
        cos, sin = target.fence((jnp.cos(angles), jnp.sin(angles)))
        results = [
            put_rows(each, index, cos * pairs + sin * jnp.flip(pairs, 0)).reshape(state.shape)
            for state, each, pairs in zip(states, rows, taken)
        ]
        return results, taken

    def _speeds(self, pairs: Array) -> Array:
        return trailing(self.speeds, pairs.ndim)
