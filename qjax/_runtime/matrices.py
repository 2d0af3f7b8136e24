"""Building a window's matrix from its angles, in code whose size does not depend on its gates."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, vmap

from qjax._compiler.steps import SHARED_ANGLES, Pool, WindowTables
from qjax._runtime.arithmetic import HIGHEST, Setting, real_matrix, take_rows


def window_matrix(tables: WindowTables, values: dict[Pool, Array], setting: Setting) -> Array:
    """The real matrix of one window; `qjax._compiler.windows` describes its factors."""
    angles = values[SHARED_ANGLES].reshape(tables.frequencies.shape) * tables.frequencies
    operators = {pool: values[pool] for pool in tables.operators}
    block_matrix = functools.partial(_block_matrix, setting=setting)
    blocks = vmap(block_matrix)(tables._replace(orders=None), angles, operators)
    if blocks.shape[:2] == (1, tables.orders.shape[-1]) and not tables.gates.size:
        return take_rows(setting.fence(blocks[0]), tables.orders[-1])

    # The images of the real basis vectors; multiplying by i gives those of the imaginary ones.
    size = tables.orders.shape[-1] // 2
    start = jnp.zeros_like(blocks, shape=(2 * size, size)) + np.eye(
        2 * size, size, dtype=angles.dtype
    )
    images, _ = lax.scan(_apply_block, start, (blocks, tables.orders[:-1]))
    rows = tables.orders[-1][:, None]
    imaginary_column = np.array([[False, True]])
    signs = jnp.where(imaginary_column & (rows < size), -1, 1).astype(images.dtype)
    picked = take_rows(images, jnp.where(imaginary_column, rows ^ size, rows), unique=False)
    return (picked * signs[..., None]).reshape(2 * size, 2 * size)


def _block_matrix(
    tables: WindowTables, angles: Array, operators: dict[Pool, Array], setting: Setting
) -> Array:
    reach, length = tables.runs.shape[:2]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    shape = (reach, length, 1, 1)
    parts = jnp.unstack(tables.runs, axis=2)
    factors = parts[0] + parts[1] * cos[:-1].reshape(shape) + parts[2] * sin[:-1].reshape(shape)
    runs = functools.reduce(lambda done, new: _product(new, done), jnp.unstack(factors, axis=1))
    matrix = real_matrix(setting.fence(_kron_all(jnp.unstack(setting.fence(runs)))))
    if not len(tables.gates):
        return matrix
    gate, *turning = jnp.unstack(tables.gates)
    if turning:
        gate += turning[0] * cos[-1] + turning[1] * sin[-1]
    for pool, use in tables.operators.items():
        operator = jnp.where(use < 0, operators[pool].conj().T, operators[pool])
        idle = jnp.eye(len(matrix) // (2 * len(operator)), dtype=operator.dtype)
        gate = jnp.where(use == 0, gate, real_matrix(_kron(operator, idle)))
    return _matmul(matrix, gate)


@jax.custom_jvp
def _matmul(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=HIGHEST)


@_matmul.defjvp
def _matmul_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Written so that its transpose has no transposed left operand, which is slow on a CPU."""
    (left, right), (d_left, d_right) = primals, tangents
    left_t = jnp.flip(jnp.flip(left, 0).T, 1)
    moved = lax.dot_general(left_t, d_right, (((0,), (0,)), ((), ())), precision=HIGHEST)
    return _matmul(left, right), jnp.matmul(d_left, right, precision=HIGHEST) + moved


def _product(left: Array, right: Array) -> Array:
    """Many tiny matmuls, which run faster elementwise."""
    return (left[..., :, :, None] * right[..., None, :, :]).sum(axis=-2)


def _kron(left: Array, right: Array) -> Array:
    size = len(left) * len(right)
    return (left[:, None, :, None] * right[None, :, None, :]).reshape(size, size)


def _kron_all(factors: Sequence[Array]) -> Array:
    half = len(factors) // 2
    return _kron(_kron_all(factors[:half]), _kron_all(factors[half:])) if half else factors[0]


def _apply_block(rows: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
    matrix, order = block
    leading = take_rows(rows, order).reshape(len(matrix), -1)
    return _matmul(matrix, leading).reshape(rows.shape), None
