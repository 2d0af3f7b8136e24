"""Building a window's matrix from its angles, in code whose size does not depend on its gates."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, vmap

from qjax._compiler.steps import SHARED_ANGLES, Pool, WindowTables
from qjax._runtime.arithmetic import HIGHEST, real_matrix, take_rows


def window_matrix(tables: WindowTables, values: dict[Pool, Array]) -> Array:
    """The real matrix of one window; `qjax._compiler.windows` describes its factors."""
    angles = values[SHARED_ANGLES].reshape(tables.frequencies.shape) * tables.frequencies
    operators = {pool: values[pool] for pool in tables.operators}
    blocks = vmap(_block_matrix)(tables._replace(orders=None), angles, operators)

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


def _block_matrix(tables: WindowTables, angles: Array, operators: dict[Pool, Array]) -> Array:
    reach, length = tables.runs.shape[:2]
    waves = jnp.stack([jnp.ones_like(angles), jnp.cos(angles), jnp.sin(angles)], axis=-1)
    weights = waves[:-1].reshape(reach, length, 3, 1, 1)
    factors = jnp.unstack((tables.runs * weights).sum(axis=2), axis=1)
    runs = functools.reduce(lambda done, new: _product(new, done), factors)
    matrix = real_matrix(functools.reduce(_kron, jnp.unstack(runs)))
    if not len(tables.gates):
        return matrix
    gate = (tables.gates * waves[-1, : len(tables.gates), None, None]).sum(axis=0)
    for pool, use in tables.operators.items():
        operator = jnp.where(use < 0, operators[pool].conj().T, operators[pool])
        idle = jnp.eye(len(matrix) // (2 * len(operator)), dtype=operator.dtype)
        gate = jnp.where(use == 0, gate, real_matrix(_kron(operator, idle)))
    return jnp.matmul(matrix, gate, precision=HIGHEST)


def _product(left: Array, right: Array) -> Array:
    """Many tiny matmuls, which run faster elementwise."""
    return (left[..., :, :, None] * right[..., None, :, :]).sum(axis=-2)


def _kron(left: Array, right: Array) -> Array:
    size = len(left) * len(right)
    return (left[:, None, :, None] * right[None, :, None, :]).reshape(size, size)


def _apply_block(rows: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
    matrix, order = block
    leading = take_rows(rows, order).reshape(len(matrix), -1)
    return jnp.matmul(matrix, leading, precision=HIGHEST).reshape(rows.shape), None
