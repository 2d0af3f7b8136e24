"""The multiplexer in XLA, with the arguments of its Pallas kernel."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from qjax._arrays import sums
from qjax._arrays.angles import cos_sin
from qjax._kernels.rotations import (
    HalfAngles,
    Reals,
    angle_gradients,
    axis_gradients,
    rotate,
    unrotate,
)

# Up to this many terms are added one by one, which fuses where a reduction on the CPU does not.
_FEW_TERMS = 4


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

    def split(self, state: Array, sign: int = 1) -> Reals:
        """`sign` is -1 for a cotangent: JAX holds a complex one as its conjugate."""
        halves = jnp.split(state.reshape(self.shape), 2, self.roles.index("t"))
        if "p" not in self.roles:
            return [part for half in halves for part in (half.real, sign * half.imag)]
        return [part for half in halves for part in jnp.split(half, 2, self.roles.index("p"))]

    def join(self, reals: Reals, like: Array, sign: int = 1) -> Array:
        pairs = reals[:2], reals[2:]
        if "p" in self.roles:
            halves = [jnp.concatenate(pair, self.roles.index("p")) for pair in pairs]
        else:
            halves = [lax.complex(real, sign * imaginary) for real, imaginary in pairs]
        return jnp.concatenate(halves, self.roles.index("t")).reshape(like.shape)

    def _table_shape(self, table: Array) -> list[int]:
        varying = "sb" if table.ndim > 1 else "s"
        return [size if role in varying else 1 for role, size in zip(self.roles, self.shape)]

    def half_angles(self, tables: Sequence[Array]) -> HalfAngles:
        half_angles = []
        for table in tables:
            angles = table.reshape(self._table_shape(table))
            # `cos_sin` takes turns, and half of an angle t is t / 4π turns.
            half_angles.append(cos_sin(angles * (1 / (4 * math.pi))))
        return half_angles

    def total(self, terms: Array, table: Array) -> Array:
        """The sum of the `terms` that each entry of `table` has a part in, folded like it."""
        axes = [axis for axis, size in enumerate(self._table_shape(table)) if size == 1]
        if not 0 < math.prod(terms.shape[axis] for axis in axes) <= _FEW_TERMS:
            return sums.total(terms, axes)
        for axis in axes:
            terms = functools.reduce(jnp.add, jnp.split(terms, terms.shape[axis], axis))
        return terms


def xla_forward(axes: str, roles: str, tables: Sequence[Array], state: Array) -> Array:
    """If `roles` has no plane, `state` is complex and batches lead."""
    role_axes = _RoleAxes.of(roles, state)
    half_angles = role_axes.half_angles(tables)
    rotated = rotate(axes, half_angles, role_axes.split(state))
    return role_axes.join(rotated, state)


def xla_backward(
    axes: str, roles: str, tables: Sequence[Array], state: Array, cotangent: Array
) -> tuple[Array, Array, list[Array]]:
    role_axes = _RoleAxes.of(roles, state)
    state_reals = role_axes.split(state)
    cotangent_reals = role_axes.split(cotangent, sign=-1)
    half_angles = role_axes.half_angles(tables)
    before = role_axes.join(unrotate(axes, half_angles, state_reals), state)
    carried = role_axes.join(unrotate(axes, half_angles, cotangent_reals), state, sign=-1)

    # Amplitudes that share all their angles are summed first, so that the rest is small work.
    finest_table = max(tables, key=jnp.ndim)
    by_axis = {
        axis: role_axes.total(terms, finest_table)
        for axis, terms in axis_gradients(state_reals, cotangent_reals).items()
    }
    gradients = []
    for terms, table in zip(angle_gradients(axes, half_angles, by_axis), tables):
        gradients.append(role_axes.total(terms, table).reshape(table.shape))
    return before, carried, gradients
