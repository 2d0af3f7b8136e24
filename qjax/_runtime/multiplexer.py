"""The rules of a multiplexer step, and the XLA twins of its kernels."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from qjax._compiler.steps import Multiplexer, TableUse
from qjax._kernels import multiplexer as kernels
from qjax._kernels.mosaic import with_twin
from qjax._kernels.rotations import Quad, Waves, rotate, slopes, torques, unrotate
from qjax._runtime import sums
from qjax._runtime.arithmetic import Setting, cos_sin, reorder_wires
from qjax._runtime.dispatch import uses_kernel
from qjax._runtime.rules import Backward, Operand, Rules

_FEW_TERMS = 4  # are added one by one, which fuses where a reduction on the CPU does not


class _Folding(NamedTuple):
    """A state with one axis for each run of bits of one role, and "b" for each batch axis."""

    roles: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, roles: str, state: Array) -> "_Folding":
        runs = [(role, 1 << len(list(run))) for role, run in itertools.groupby(roles)]
        if "p" in roles:
            axes = runs + [("b", size) for size in state.shape[1:]]
        else:
            axes = [("b", size) for size in state.shape[:-1]] + runs
        return cls("".join(role for role, _ in axes), tuple(size for _, size in axes))

    def split(self, state: Array, sign: int = 1) -> Quad:
        """`sign` is -1 for a cotangent: JAX holds a complex one as its conjugate."""
        halves = jnp.split(state.reshape(self.shape), 2, self.roles.index("t"))
        if "p" not in self.roles:
            return [part for half in halves for part in (half.real, sign * half.imag)]
        return [part for half in halves for part in jnp.split(half, 2, self.roles.index("p"))]

    def join(self, quad: Quad, like: Array, sign: int = 1) -> Array:
        pairs = quad[:2], quad[2:]
        if "p" in self.roles:
            halves = [jnp.concatenate(pair, self.roles.index("p")) for pair in pairs]
        else:
            halves = [lax.complex(real, sign * imaginary) for real, imaginary in pairs]
        return jnp.concatenate(halves, self.roles.index("t")).reshape(like.shape)

    def _table_shape(self, table: Array) -> list[int]:
        varying = "sb" if table.ndim > 1 else "s"
        return [size if role in varying else 1 for role, size in zip(self.roles, self.shape)]

    def waves(self, tables: Sequence[Array]) -> Waves:
        return [cos_sin(t.reshape(self._table_shape(t)) * (1 / (4 * math.pi))) for t in tables]

    def total(self, terms: Array, table: Array) -> Array:
        """The sum of the `terms` that each entry of `table` has a part in, folded like it."""
        axes = [axis for axis, size in enumerate(self._table_shape(table)) if size == 1]
        if not 0 < math.prod(terms.shape[axis] for axis in axes) <= _FEW_TERMS:
            return sums.total(terms, axes)
        for axis in axes:
            terms = functools.reduce(jnp.add, jnp.split(terms, terms.shape[axis], axis))
        return terms


def xla_forward(axes: str, roles: str, tables: Sequence[Array], state: Array) -> Array:
    """The twin of the kernel. If `roles` has no plane, `state` is complex and batches lead."""
    folding = _Folding.of(roles, state)
    return folding.join(rotate(axes, folding.waves(tables), folding.split(state)), state)


def xla_backward(
    axes: str, roles: str, tables: Sequence[Array], state: Array, cotangent: Array
) -> tuple[Array, Array, list[Array]]:
    folding = _Folding.of(roles, state)
    quads = folding.split(state), folding.split(cotangent, -1)
    waves, finest = folding.waves(tables), max(tables, key=jnp.ndim)
    before = folding.join(unrotate(axes, waves, quads[0]), state)
    carried = folding.join(unrotate(axes, waves, quads[1]), state, -1)
    summed = {axis: folding.total(terms, finest) for axis, terms in torques(*quads).items()}
    found = zip(slopes(axes, waves, summed), tables)
    return before, carried, [folding.total(s, table).reshape(table.shape) for s, table in found]


def multiplexer_method(step: Multiplexer, samples: int, setting: Setting) -> str:
    fits = samples > 0 and kernels.applies(step.roles, samples)
    return "Pallas" if uses_kernel(step.tables[0].action.kernel, fits, setting) else "XLA"


def _chosen(
    kernel: Callable[..., Any],
    twin: Callable[..., Any],
    step: Multiplexer,
    state: Array,
    setting: Setting,
) -> Callable[..., Any]:
    axes = "".join(table.action.axis for table in step.tables)
    kernel, twin = (functools.partial(function, axes, step.roles) for function in (kernel, twin))
    if "p" in step.roles and multiplexer_method(step, state[0].size, setting) == "Pallas":
        return with_twin(kernel, twin)
    return twin


def _angles(use: TableUse, table: Array, batch_leads: bool) -> Array:
    """A gate's table as the state is addressed: controls are select wires with angles of zero."""
    action, batch = use.action, table.shape[1:]
    table = -table if action.inverse else table
    active, branches = int("0" + action.controls, 2), 1 << len(action.controls)
    padding = (active * len(table), (branches - active - 1) * len(table))
    table = jnp.pad(table, [padding] + [(0, 0)] * len(batch))
    table = reorder_wires(table, range(len(use.bits)), use.bits)
    return jnp.moveaxis(table, 0, -1) if batch_leads else table


def _multiplexer_numbers(step: Multiplexer, operand: Operand) -> list[Array]:
    tables, taken = [], Counter()
    for use in step.tables:
        table = operand.values[use.pool][taken[use.pool]]
        tables.append(_angles(use, table, "p" not in step.roles))
        taken[use.pool] += 1
    return tables


def _multiplexer(step: Multiplexer, tables: list[Array], state: Array, setting: Setting) -> Array:
    return _chosen(kernels.forward, xla_forward, step, state, setting)(tables, state)


def _multiplexer_back(
    step: Multiplexer, tables: list[Array], state: Array, cotangent: Array, setting: Setting
) -> Backward:
    undo = _chosen(kernels.backward, xla_backward, step, state, setting)
    before, carried, gradients = undo(tables, state, cotangent)
    return Backward(before, carried, lambda: gradients)


MULTIPLEXER_RULES = Rules(_multiplexer, _multiplexer_back, _multiplexer_numbers)
