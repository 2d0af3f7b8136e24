"""Building a window's matrix from its angles, in code whose size does not depend on its gates."""

import functools

import jax.numpy as jnp
from jax import Array, lax, vmap

from qjax._compiler.steps import SHARED_ANGLES, Pool, WindowTables
from qjax._runtime.arithmetic import HIGHEST, real_matrix, take_rows


def window_matrix(tables: WindowTables, values: dict[Pool, Array]) -> Array:
    """The real matrix of one window; `qjax._compiler.windows` describes its factors."""
    num_runs, length = tables.runs.shape[:2]
    depth, _, size, _ = tables.gates.shape
    reach = size.bit_length() - 1
    width = num_runs - depth * reach

    angles = values[SHARED_ANGLES] * tables.frequencies
    waves = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=-1)
    run_waves, gate_waves = jnp.split(waves, [num_runs * length])
    factors = _evaluate(tables.runs, run_waves.reshape(num_runs, length, 2))
    runs = functools.reduce(lambda done, new: _product(new, done), jnp.unstack(factors, axis=1))
    first, later = jnp.split(runs, [width])

    matrix = _kron(first)
    rows = jnp.concatenate([matrix.real, matrix.imag])
    if depth:
        gates = _evaluate(tables.gates, gate_waves)
        for pool, uses in tables.operators.items():
            gates = vmap(_operator_or)(values[pool], uses, gates)
        blocks = _product(vmap(_kron)(later.reshape(depth, reach, 2, 2)), gates)
        rows, _ = lax.scan(_apply_block, rows, (vmap(real_matrix)(blocks), tables.block_rows))
    real, imaginary = jnp.split(rows, 2)
    full = jnp.concatenate([rows, jnp.concatenate([-imaginary, real])], axis=1)
    return take_rows(full, tables.last_rows)


def _evaluate(parts: Array, waves: Array) -> Array:
    constant, with_cos, with_sin = (parts[..., index, :, :] for index in range(3))
    cos, sin = jnp.unstack(waves[..., None, None], axis=-3)
    return constant + with_cos * cos + with_sin * sin


def _product(left: Array, right: Array) -> Array:
    """Many tiny matmuls, which run faster elementwise."""
    return (left[..., :, :, None] * right[..., None, :, :]).sum(axis=-2)


def _kron_pair(left: Array, right: Array) -> Array:
    size = len(left) * len(right)
    return (left[:, None, :, None] * right[None, :, None, :]).reshape(size, size)


def _kron(factors: Array) -> Array:
    return functools.reduce(lambda right, left: _kron_pair(left, right), jnp.unstack(factors)[::-1])


def _operator_or(operator: Array, use: Array, gate: Array) -> Array:
    operator = jnp.where(use < 0, operator.conj().T, operator)
    widened = _kron_pair(operator, jnp.eye(len(gate) // len(operator), dtype=gate.dtype))
    return jnp.where(use == 0, gate, widened)


def _apply_block(rows: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
    matrix, order = block
    leading = take_rows(rows, order).reshape(len(matrix), -1)
    return jnp.matmul(matrix, leading, precision=HIGHEST).reshape(rows.shape), None
