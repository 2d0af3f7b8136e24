"""Building a window's matrix from its angles, in code whose size does not depend on its gates."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.planes import real_matrix
from qjax._arrays.xla import Target, small_matmul, take_rows, tiny_matmuls
from qjax._backends.fused.pools import SHARED_ANGLES, Pools
from qjax._backends.fused.window_recipes import WindowRecipe


def window_matrix(recipe: WindowRecipe, values: Pools, target: Target) -> Array:
    """The real matrix of one window. `window_recipes` describes its factors."""
    angles = values[SHARED_ANGLES].reshape(recipe.frequencies.shape) * recipe.frequencies
    operators = {pool: values[pool] for pool in recipe.operators}
    block_matrix = functools.partial(_block_matrix, target=target)
    blocks = jax.vmap(block_matrix)(recipe._replace(orders=None), angles, operators)
    final_order = recipe.orders[-1]
    is_one_kronecker_product = blocks.shape[:2] == (1, len(final_order)) and not recipe.gates.size
    if is_one_kronecker_product:
        return take_rows(target.fence(blocks[0]), final_order)

    # Only the images of the real basis vectors are multiplied out.
    size = len(final_order) // 2
    basis = np.eye(2 * size, size, dtype=angles.dtype)
    start = jnp.zeros_like(blocks, shape=basis.shape) + basis
    images, _ = lax.scan(_apply_block, start, (blocks, recipe.orders[:-1]))

    # Those of the imaginary ones are i times these, and i takes (re, im) to (-im, re).
    rows, is_imaginary = final_order[:, None], np.array([[False, True]])
    signs = jnp.where(is_imaginary & (rows < size), -1, 1).astype(images.dtype)
    picked = take_rows(images, jnp.where(is_imaginary, rows ^ size, rows), unique=False)
    return (picked * signs[..., None]).reshape(2 * size, 2 * size)


def _block_matrix(recipe: WindowRecipe, angles: Array, operators: Pools, target: Target) -> Array:
    """The Kronecker product of a block's runs, times its gate."""
    reach, length = recipe.runs.shape[:2]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    shape = (reach, length, 1, 1)
    fixed, with_cos, with_sin = jnp.unstack(recipe.runs, axis=2)
    rotations = fixed + with_cos * cos[:-1].reshape(shape) + with_sin * sin[:-1].reshape(shape)
    runs, *later = jnp.unstack(rotations, axis=1)
    for rotation in later:
        runs = tiny_matmuls(rotation, runs)
    matrix = real_matrix(target.fence(_kron_all(jnp.unstack(target.fence(runs)))))
    if not len(recipe.gates):
        return matrix

    gate, *turning = jnp.unstack(recipe.gates)
    if turning:
        gate += turning[0] * cos[-1] + turning[1] * sin[-1]
    for pool, use in recipe.operators.items():
        operator = jnp.where(use < 0, operators[pool].conj().T, operators[pool])
        idle = jnp.eye(len(matrix) // (2 * len(operator)), dtype=operator.dtype)
        gate = jnp.where(use == 0, gate, real_matrix(jnp.kron(operator, idle)))
    return small_matmul(matrix, gate)


def _kron_all(factors: Sequence[Array]) -> Array:
    """As a tree, so that only the last product is large."""
    if len(factors) == 1:
        return factors[0]
    half = len(factors) // 2
    return jnp.kron(_kron_all(factors[:half]), _kron_all(factors[half:]))


def _apply_block(rows: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
    matrix, order = block
    leading = take_rows(rows, order).reshape(len(matrix), -1)
    return small_matmul(matrix, leading).reshape(rows.shape), None
