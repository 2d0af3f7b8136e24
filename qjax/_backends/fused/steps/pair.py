"""A rotation between two basis states of a few wires, such as a double excitation."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.indexing import in_rows, outer_xor, shifts, xor_tables
from qjax._arrays.planes import PLANE, trailing
from qjax._arrays.xla import HIGHEST, Target, put_rows, take_rows
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import HostArray, Pool, StepInputs
from qjax._backends.fused.steps.rotation import RotationStep
from qjax._backends.fused.steps.step import Group, PlacedGroup, Step, Undone, static, with_trailing
from qjax._circuit.actions import Rotation, word_matrix
from qjax._circuit.wires import Wires
from qjax._program.operations import AnyAction, Op

_FEWEST_WIRES = 3  # On fewer, half of the amplitudes change, and a whole pass is as fast.
_MOST_TARGETS = 4  # The generator of the wires that are not controls is looked at as a matrix.
_PAIRS_WORTH_A_GATHER = 6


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


def _row_of(placed: PlacedGroup) -> int:
    """If the PLANE is last, an amplitude's two reals are neighbours and move as one row."""
    return 2 if placed.order[-1] == PLANE else 1


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PairStep(Step):
    """Turns the amplitudes of two basis states into each other, and reads no others.

    The first of `index_parts` has the two states, and the next run over the other wires. The last
    has the planes, unless they make a `row` of 2.
    """

    index_parts: tuple[HostArray, ...]
    speeds: HostArray  # (2, 2): the angle's factor, for each state and plane
    row: int = static()
    times_i: bool = static()  # whether an amplitude's partner is in the other plane
    pool: Pool = static()

    name: ClassVar[str] = "pair"
    compile_time: ClassVar[float] = 0.1

    @classmethod
    def takes(cls, op: Op) -> bool:
        return coupling_of(op.action) is not None

    @classmethod
    def needs_order(cls, ahead: Sequence[Group], batch: int, is_uniform: bool) -> bool:
        """With no batch to make rows, the PLANE is better last. Many pairs pay for that gather."""
        kinds = (group.kind for group in ahead)
        run = itertools.takewhile(lambda kind: issubclass(kind, PairStep | RotationStep), kinds)
        return batch <= 2 and list(run).count(PairStep) >= _PAIRS_WORTH_A_GATHER

    @classmethod
    def preferred_order(cls, group: Group, order: Wires) -> Wires:
        return with_trailing([PLANE], order)

    @classmethod
    def run_time(cls, placed: PlacedGroup, conditions: Conditions) -> float:
        # A gradient gathers and scatters three times, and a scatter costs about seven gathers.
        machine = conditions.machine
        per_real = 6 * machine.stream + 24 * machine.gather / (_row_of(placed) * conditions.batch)
        changed = conditions.reals(placed.num_wires + 1 - len(placed.group.wires))
        return 14 * machine.launch + changed * per_real

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        (op,) = placed.group.ops
        coupling = coupling_of(op.action)
        assert coupling is not None
        return cls, len(op.wires), _row_of(placed), coupling.entry.real != 0, conditions.pool(op)

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        (op,), row = placed.group.ops, _row_of(placed)
        coupling = coupling_of(op.action)
        assert coupling is not None
        if row == 2:
            shift, planes = shifts(placed.order[:-1]), ()
        else:
            shift = shifts(placed.order)
            planes = () if conditions.is_real else xor_tables([1 << shift.pop(PLANE)])
        states = [
            sum(int(bit) << shift[wire] for wire, bit in zip(op.wires, bits))
            for bits in (coupling.first, coupling.second)
        ]
        others = xor_tables([1 << bit for wire, bit in shift.items() if wire not in op.wires])
        index_parts = (np.array(states, np.uint32), *others, *planes)

        # The rotation is exp(i t G). A real entry of G mixes the planes, an imaginary one does not.
        real, imaginary = coupling.entry.real, coupling.entry.imag
        speeds = [[-real, real]] * 2 if real else [[-imaginary] * 2, [imaginary] * 2]
        table = np.array(speeds, conditions.real_dtype)[:, : 1 if conditions.is_real else 2]
        return cls(index_parts, table, row, real != 0, conditions.pool(op))

    def numbers(self, inputs: StepInputs) -> Array:
        return inputs.values[self.pool][0]

    def forward(self, numbers: Array, state: Array, target: Target) -> Array:
        (result,), _ = self._rotate(numbers, [state], target)
        return result

    def adjoint(self, numbers: Array, state: Array, cotangent: Array, target: Target) -> Undone:
        (before, carried), (pairs, duals) = self._rotate(-numbers, [state, cotangent], target)

        def gradient() -> Array:
            derivatives = target.fence(self._speeds(pairs) * self._partners(pairs))
            summed = tuple(range(pairs.ndim - numbers.ndim))
            if self.pool.per_sample:
                return (duals * derivatives).sum(summed)
            return jnp.tensordot(duals, derivatives, (summed, summed), precision=HIGHEST)

        return Undone(before, carried, gradient)

    def _rotate(
        self, angle: Array, states: Sequence[Array], target: Target
    ) -> tuple[list[Array], list[Array]]:
        """Each of `states` turned by `angle`, and the amplitudes of each that took part."""
        planes = self.speeds.shape[1]
        index = outer_xor(self.index_parts).reshape((2, -1, planes) if self.row == 1 else (2, -1))
        rows = [in_rows(state, self.row) for state in states]
        # Fenced, the reads finish first, and the writes can then be in place.
        index, rows, taken = target.fence((index, rows, [take_rows(each, index) for each in rows]))
        leading = (1,) * (taken[0].ndim - angle.ndim)
        angles = self._speeds(taken[0]) * angle.reshape(leading + angle.shape)
        cos, sin = target.fence((jnp.cos(angles), jnp.sin(angles)))
        results = [
            put_rows(each, index, cos * pairs + sin * self._partners(pairs)).reshape(state.shape)
            for state, each, pairs in zip(states, rows, taken)
        ]
        return results, taken

    def _speeds(self, pairs: Array) -> Array:
        return trailing(self.speeds[:, None], pairs.ndim)

    def _partners(self, pairs: Array) -> Array:
        return jnp.flip(pairs, (0, 2) if self.times_i else 0)
