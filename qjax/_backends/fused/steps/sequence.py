"""Gates one at a time in a tight loop, for a state smaller than a window's matrix would be."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.indexing import shifts
from qjax._arrays.planes import PLANE, trailing, unbatched_like
from qjax._arrays.signs import real_word
from qjax._arrays.xla import Target, take_rows
from qjax._backends.fused.angle_table import Speeds, angle_reads, joined_angles, speeds_by_pool
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import HostArray, Reads, StepInputs
from qjax._backends.fused.steps.step import PlacedGroup, Step, Undone
from qjax._circuit.actions import Constant, Rotation
from qjax._circuit.wires import Wires
from qjax._circuit.words import signed
from qjax._program.operations import Op
from qjax._program.real_gates import HADAMARD, is_real

MOST_REALS = 1 << 10  # of the batch's states, past which windows always win
_LAUNCHES = 1.2  # for each gate of a gradient. Those of a loop are cheap, and some fuse.


class _Row(NamedTuple):
    """A gate as `ψ ↦ (kept + turned² cos) ψ + turned sin ψ[partners]`, with an entry for each real.

    A gate with no angle has a cosine of 0 and a sine of 1.
    """

    kept: HostArray
    turned: HostArray
    partners: HostArray


@functools.lru_cache(maxsize=1 << 10)
def _is_symmetric_pairing(action: Constant) -> bool:
    """Whether a real matrix is its own inverse, and mixes each amplitude with at most one other."""
    matrix = action.target
    others = np.count_nonzero(matrix - np.diag(matrix.diagonal()), axis=1)
    return is_real(action) and np.array_equal(matrix, matrix.T) and others.max() <= 1


def _rotation_row(action: Rotation, wires: Wires, order: Wires) -> tuple[_Row, float]:
    """The row, and the speed of its angle."""
    index, shift = np.arange(1 << len(order)), shifts(order)
    # With no PLANE, a diagonal gate is a sign, which is the cosine of its phase.
    times_i, speeds, flip = PLANE in order or not action.is_diagonal, np.zeros(len(index)), 0
    for speed, letters in action.terms:
        sign, (flip, signs, tested, value, _) = real_word(zip(wires, letters), shift, times_i)
        speeds += signed(sign * speed, index, signs, tested, value, np)
    if action.fixed:
        # Rounding leaves the exact zeros and ones of a multiple of π/2.
        return _Row(np.cos(speeds).round(15), np.sin(speeds).round(15), index ^ flip), 0.0
    fastest = np.abs(speeds).max()
    turned = np.rint(speeds / fastest)
    return _Row(1 - turned**2, turned, index ^ flip), fastest


def _constant_row(matrix: np.ndarray, wires: Wires, order: Wires) -> _Row:
    index, shift = np.arange(1 << len(order)), shifts(order)
    places = np.array([shift[wire] for wire in reversed(wires)])
    own = (index[:, None] >> places & 1) @ (1 << np.arange(len(wires)))
    off_diagonal = matrix - np.diag(matrix.diagonal())
    mixes = off_diagonal.any(axis=1)
    other = np.where(mixes, np.abs(off_diagonal).argmax(axis=1), range(len(matrix)))
    flips = ((own ^ other[own])[:, None] >> np.arange(len(wires)) & 1) @ (1 << places)
    return _Row(matrix.diagonal()[own], off_diagonal[own, other[own]], index ^ flips)


def _hadamard_scales(ops: Sequence[Op]) -> np.ndarray:
    """For each gate, √2 and 1/√2 on pairs of Hadamards, which makes their entries exact, or 1.

    Rounded to float32, each would shrink the state by the same small factor, and that adds up.
    """
    found = [index for index, op in enumerate(ops) if op.action == HADAMARD]
    scales = np.ones(len(ops))
    for first, second in zip(found[::2], found[1::2]):
        scales[first], scales[second] = np.sqrt(2), np.sqrt(0.5)
    return scales


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SequenceStep(Step):
    """A scan over the gates. It builds no matrix, and so it also compiles soonest."""

    rows: _Row  # stacked, for each distinct gate
    row_numbers: HostArray  # The rest have an entry for each gate.
    has_angle: HostArray
    inverse_signs: HostArray  # of the sine: -1 for a rotation, 1 for a gate that undoes itself
    gradient_factors: HostArray  # 2 between a pair of Hadamards, which halves the product λψ, or 1
    speeds: Speeds

    name: ClassVar[str] = "sequence"
    compile_time: ClassVar[float] = 0.25

    @classmethod
    def takes(cls, op: Op) -> bool:
        action = op.action
        return type(action) is Rotation or (
            type(action) is Constant and _is_symmetric_pairing(action)
        )

    @classmethod
    def run_time(cls, placed: PlacedGroup, conditions: Conditions) -> float:
        machine, reals = conditions.machine, conditions.reals(placed.num_wires)
        # It gathers on one thread, forward and on ψ and λ, and sums a product for the gradient.
        one_gate = _LAUNCHES * machine.launch + reals * 12 * machine.gather
        return len(placed.group.ops) * one_gate + 14 * machine.launch

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        ops, dtype = placed.group.ops, conditions.real_dtype
        scales = _hadamard_scales(ops)
        gates = [(op.action, op.wires, scale) for op, scale in zip(ops, scales)]
        numbers = {gate: number for number, gate in enumerate(dict.fromkeys(gates))}
        row_numbers = [numbers[gate] for gate in gates]
        rows, speeds = [], np.zeros(len(numbers), dtype)
        for (action, wires, scale), number in numbers.items():
            if isinstance(action, Constant):
                row = _constant_row(scale * action.parts[0].real, wires, placed.order)
            else:
                assert isinstance(action, Rotation)
                row, speeds[number] = _rotation_row(action, wires, placed.order)
            rows.append(row)
        kept, turned, partners = map(np.stack, zip(*rows))
        return cls(
            _Row(kept.astype(dtype), turned.astype(dtype), partners.astype(np.uint32)),
            np.array(row_numbers, np.uint32),
            speeds[row_numbers] > 0,
            np.array([1 if isinstance(op.action, Constant) else -1 for op in ops], dtype),
            np.rint(np.cumprod(scales) ** 2).astype(dtype),
            speeds_by_pool(angle_reads(ops, conditions), speeds[row_numbers]),
        )

    @classmethod
    def reads(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Reads:
        return angle_reads(placed.group.ops, conditions)

    def numbers(self, inputs: StepInputs) -> Array:
        return joined_angles(self.speeds, inputs.values)

    def forward(self, numbers: Array, state: Array, target: Target) -> Array:
        def run_gate(state: Array, gate: Any) -> tuple[Array, None]:
            number, cos, sin = gate
            return _apply(self._row(number), cos, sin, state), None

        gates = self.row_numbers, *self._cos_sin(numbers, target)
        return lax.scan(run_gate, state, gates)[0]

    def adjoint(self, numbers: Array, state: Array, cotangent: Array, target: Target) -> Undone:
        def undo_gate(pair: tuple[Array, Array], gate: Any) -> tuple[Any, Array]:
            (state, cotangent), (number, cos, sin) = pair, gate
            row = self._row(number)
            # The derivative of the output by the angle is the output's own partner.
            slopes = trailing(row.turned, state.ndim) * take_rows(state, row.partners)
            gradient = unbatched_like(cos, (cotangent * slopes).sum(axis=0))
            return tuple(_apply(row, cos, sin, each) for each in pair), gradient

        cos, sin = self._cos_sin(numbers, target)
        gates = self.row_numbers, cos, trailing(self.inverse_signs, sin.ndim) * sin
        (before, carried), gradients = lax.scan(undo_gate, (state, cotangent), gates, reverse=True)
        factors = trailing(self.gradient_factors, gradients.ndim)
        return Undone(before, carried, lambda: factors * gradients)

    def _cos_sin(self, angles: Array, target: Target) -> tuple[Array, Array]:
        has_angle = trailing(self.has_angle, angles.ndim)
        waves = jnp.where(has_angle, jnp.cos(angles), 0), jnp.where(has_angle, jnp.sin(angles), 1)
        return target.fence(waves)

    def _row(self, number: Array) -> _Row:
        return _Row(*(lax.dynamic_index_in_dim(each, number, keepdims=False) for each in self.rows))


def _apply(row: _Row, cos: Array, sin: Array, state: Array) -> Array:
    kept, turned = (trailing(each, state.ndim) for each in row[:2])
    cos, sin = (trailing(each[None], state.ndim) for each in (cos, sin))
    partners = take_rows(state, row.partners)
    return (kept + turned * turned * cos) * state + turned * sin * partners
