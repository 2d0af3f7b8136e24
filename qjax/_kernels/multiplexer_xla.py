"""The multiplexer in XLA, with the arguments of its Pallas kernel.

Each result is one formula for the whole state. Joined from its halves, it would read the state once
for each.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from qjax._arrays import sums
from qjax._arrays.angles import cos_sin
from qjax._kernels.rotations import HalfAngles, Reals, angle_gradients, axis_gradients, inverted
from qjax._kernels.storing_xla import Fence, no_fence, stored_in_pairs

# Up to this many terms are added one by one, which fuses where a reduction on the CPU does not.
_FEW_TERMS = 4
# Up to this many uses, computing a cosine for each costs about as much as storing it. And with no
# scratch memory to allocate, a call less often waits for fresh pages.
_FEW_USES = 4


class _RoleAxes(NamedTuple):
    """A state with one axis for each run of bits of one role, and "b" for each batch axis."""

    roles: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, roles: str, state: Array) -> "_RoleAxes":
        runs = [(role, 1 << len(list(run))) for role, run in itertools.groupby(roles)]
        if "p" in roles:
            axes = runs + [("b", size) for size in state.shape[1:]]
        else:
            axes = [("b", size) for size in state.shape[:-1]] + runs
        return cls("".join(role for role, _ in axes), tuple(size for _, size in axes))

    def split(self, state: Array) -> Reals:
        halves = jnp.split(state.reshape(self.shape), 2, self.roles.index("t"))
        if "p" not in self.roles:
            return [part for half in halves for part in (half.real, half.imag)]
        return [part for half in halves for part in jnp.split(half, 2, self.roles.index("p"))]

    def rotate(self, axes: str, half_angles: HalfAngles, state: Array) -> Array:
        """`exp(-i t P / 2)` for each of `axes` in turn. The result keeps an axis for each role."""
        state = state.reshape(self.shape)
        parts = [state] if "p" in self.roles else [state.real, state.imag]
        for axis, (cos, sin) in zip(axes, half_angles):
            # -iX and -iY flip the target, -iY and -iZ have its sign, and -iX and -iZ are imaginary.
            partners = parts if axis == "Z" else [self._flipped(part, "t") for part in parts]
            if axis == "Y":
                sin = self._negated_at_one(-sin, "t")
            elif axis == "Z":
                sin = self._negated_at_one(sin, "t")
            if axis != "Y":
                partners = self._times_minus_i(partners)
            parts = [cos * part + sin * partner for part, partner in zip(parts, partners)]
        return parts[0] if "p" in self.roles else lax.complex(*parts)

    def _flipped(self, array: Array, role: str) -> Array:
        return lax.rev(array, [self.roles.index(role)])

    def _negated_at_one(self, array: Array, role: str) -> Array:
        bit = lax.broadcasted_iota("int32", self.shape, self.roles.index(role))
        return jnp.where(bit == 0, array, -array)

    def _times_minus_i(self, parts: Sequence[Array]) -> list[Array]:
        if "p" in self.roles:
            return [self._negated_at_one(self._flipped(parts[0], "p"), "p")]
        real, imaginary = parts
        return [imaginary, -real]

    def _table_shape(self, table: Array) -> list[int]:
        varying = "sb" if table.ndim > 1 else "s"
        return [size if role in varying else 1 for role, size in zip(self.roles, self.shape)]

    def half_angle(self, table: Array, fence: Fence, reused: bool) -> tuple[Array, Array]:
        """The cosines and sines, folded like the state. Two loops read `reused` ones."""
        # `cos_sin` takes turns, and half of an angle t is t / 4π turns.
        cos, sin = cos_sin(table * (1 / (4 * math.pi)))
        if reused or math.prod(self.shape) > _FEW_USES * table.size:
            cos, sin = stored_in_pairs([cos, sin], fence)
        shape = self._table_shape(table)
        return cos.reshape(shape), sin.reshape(shape)

    def partial_sums(self, terms: Array) -> Array:
        """Adds up a few of the `terms` that differ only in wires that the gate leaves alone."""
        most = _FEW_TERMS
        for axis, role in enumerate(self.roles):
            if role == ".":
                count = min(most, self.shape[axis])
                terms = functools.reduce(jnp.add, jnp.split(terms, count, axis))
                most //= count
        return terms

    def total(self, terms: Array, table: Array) -> Array:
        """For each entry of `table`, the sum of the `terms` that it has a part in."""
        axes = [axis for axis, size in enumerate(self._table_shape(table)) if size == 1]
        return sums.total(terms, axes).reshape(table.shape)


def xla_forward(
    axes: str,
    roles: str,
    tables: Sequence[Array],
    state: Array,
    fence: Fence = no_fence,
    is_differentiated: bool = False,
) -> Array:
    """If `roles` has no plane, `state` is complex and batches lead."""
    role_axes = _RoleAxes.of(roles, state)
    half_angles = [role_axes.half_angle(table, fence, is_differentiated) for table in tables]
    rotated = role_axes.rotate(axes, half_angles, state)
    # A loop over the flat index would have to divide it by each axis, and could not vectorise.
    return fence(rotated).reshape(state.shape)


def xla_backward(
    axes: str,
    roles: str,
    tables: Sequence[Array],
    state: Array,
    cotangent: Array,
    fence: Fence = no_fence,
) -> tuple[Array, Array, list[Array]]:
    """The input of `xla_forward`, its cotangent and the tables' gradients, from the output's."""
    role_axes = _RoleAxes.of(roles, state)
    half_angles = [role_axes.half_angle(table, fence, reused=True) for table in tables]
    undo = functools.partial(role_axes.rotate, *inverted(axes, half_angles))
    dual = cotangent.conj()  # JAX holds a complex cotangent as its conjugate.
    before = fence(undo(state)).reshape(state.shape)
    carried = fence(undo(dual).conj()).reshape(state.shape)

    terms_by_axis = axis_gradients(role_axes.split(state), role_axes.split(dual))
    by_axis = {axis: role_axes.partial_sums(terms) for axis, terms in terms_by_axis.items()}
    by_angle = angle_gradients(axes, half_angles, by_axis)
    # Computed inside a reduction, the terms would not vectorise.
    stored = stored_in_pairs(by_angle, fence)
    return before, carried, list(map(role_axes.total, stored, tables))
