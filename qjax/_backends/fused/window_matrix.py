"""Building windows' matrices from their angles, in code whose size does not depend on their gates.

`window_recipes` describes the factors. Whatever holds no angle is arranged beforehand, in NumPy,
since XLA would compile a kernel for each such operation and run it on every call.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.planes import real_matrix
from qjax._arrays.xla import (
    Target,
    as_a_tree,
    permute_rows,
    scatter_rows,
    small_matmul,
    stacked_dot,
    take_rows,
    tiny_matmuls,
)
from qjax._backends.fused.pools import SHARED_ANGLES, HostArray, Pool, Pools
from qjax._backends.fused.window_recipes import WindowRecipe


class _Orders(NamedTuple):
    """Permutations of the rows of all the windows, laid end to end."""

    there: HostArray
    back: HostArray

    @classmethod
    def of(cls, orders: np.ndarray) -> "_Orders":
        return cls(orders, np.argsort(orders).astype(orders.dtype))


class WindowStack(NamedTuple):
    """Recipes as they are run. Their factors have the axes `(blocks, windows)` in front."""

    runs: tuple[tuple[HostArray, ...], ...]  # for each place in a run, A, B and C: (wires, 2, 2)
    gates: tuple[HostArray, ...]  # none, or A, or A, B and C
    frequencies: HostArray
    operators: dict[Pool, HostArray]
    orders: _Orders  # (blocks, windows * rows)
    # Where each half of each row of the matrices is among two copies of the images, and its sign.
    # A real window's rows are those of the images, with no signs. If a window is one Kronecker
    # product, `orders` is its final order and both are None.
    halves: _Orders | None
    signs: HostArray | None

    @classmethod
    def of(cls, recipes: WindowRecipe) -> "WindowStack":
        """For a stack of recipes. Any axis before that of the windows stays in front."""
        *passes, count, depth, reach = recipes.runs.shape[:-4]

        def by_block(array: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(array.swapaxes(len(passes), len(passes) + 1))

        rows = recipes.orders.shape[-1]
        first_rows = rows * np.arange(count, dtype=np.uint32)[:, None, None]
        orders = by_block(recipes.orders + first_rows).reshape(*passes, depth + 1, -1)
        is_real = np.isrealobj(recipes.runs)
        if depth == 1 and (1 if is_real else 2) << reach == rows and not recipes.gates.size:
            orders, halves, signs = orders[..., 1:, :], None, None
        elif is_real:
            orders, halves, signs = orders[..., :-1, :], _Orders.of(orders[..., -1, :]), None
        else:
            # Only the images of the real basis vectors are multiplied out. Those of the imaginary
            # ones are i times these, and i takes (re, im) to (-im, re).
            last, plane = recipes.orders[..., -1, :], np.uint32(rows // 2)
            orders = orders[..., :-1, :]
            sources = np.stack([last, (last ^ plane) + count * rows], axis=-1) + first_rows
            halves = _Orders.of(sources.reshape(*passes, -1))
            signs = np.ones(sources.shape, recipes.frequencies.dtype)
            signs[last < plane, 1] = -1
            signs = signs.reshape(*passes, -1, 1)

        places = np.moveaxis(recipes.runs, (-4, -3), (0, 1))
        return cls(
            tuple(tuple(map(by_block, parts)) for parts in places),
            tuple(map(by_block, np.moveaxis(recipes.gates, -3, 0))),
            by_block(recipes.frequencies),
            {pool: by_block(uses) for pool, uses in recipes.operators.items()},
            _Orders.of(orders),
            halves,
            signs,
        )


def window_matrices(stack: WindowStack, values: Pools, target: Target) -> Array:
    """The real matrix of each window. `values` has what they read, window after window."""
    depth, count = stack.frequencies.shape[:2]

    def by_block(pool: Pool, shape: tuple[int, ...]) -> Array:
        return values[pool].reshape(count, depth, *shape).swapaxes(0, 1)

    angles = lax.mul(by_block(SHARED_ANGLES, stack.frequencies.shape[2:]), stack.frequencies)
    operators = {pool: by_block(pool, pool.item) for pool in stack.operators}
    blocks = _block_matrices(stack, angles, operators, target)
    rows = stack.orders.there.shape[1] // count
    if stack.halves is None:
        (order,), (inverse,) = stack.orders
        matrices = permute_rows(target.fence(blocks).reshape(-1, rows), order, inverse)
    elif stack.signs is None:
        matrices = permute_rows(_images(target, rows, blocks, stack.orders), *stack.halves)
    else:
        images = _images(target, rows // 2, blocks, stack.orders)
        twice = lax.broadcast(images, [2]).reshape(2 * len(images), -1)
        matrices = lax.mul(permute_rows(twice, *stack.halves), stack.signs)
    return target.fence(matrices).reshape(count, rows, rows)


def _block_matrices(stack: WindowStack, angles: Array, operators: Pools, target: Target) -> Array:
    """For each block, the Kronecker product of its runs, times its gate."""
    # Without the fence, each entry of each matrix would compute its own cosine.
    phases = target.fence(lax.complex(lax.cos(angles), lax.sin(angles)))
    cos, sin = lax.real(phases), lax.imag(phases)

    def wave(parts: Sequence[HostArray], start: int, stop: int, stride: int) -> Array:
        """`A + B cos(t) + C sin(t)`, for these angles of each block."""
        total, *turning = parts
        for part, factors in zip(turning, (cos, sin)):
            own = lax.slice_in_dim(factors, start, stop, stride, axis=2)
            own = lax.reshape(own.astype(part.dtype), (*part.shape[:-2], 1, 1))
            total = lax.add(total, lax.mul(part, own))
        return total

    length, last = len(stack.runs), angles.shape[2] - 1
    runs, *later = (wave(parts, place, last, length) for place, parts in enumerate(stack.runs))
    for rotations in later:
        runs = tiny_matmuls(rotations, runs)
    products = as_a_tree(_kron, jnp.unstack(target.fence(runs), axis=2))
    matrices = target.fence(products)
    if jnp.iscomplexobj(matrices):
        matrices = real_matrix(matrices, axis=2)
    if not stack.gates:
        return matrices

    gates = wave(stack.gates, last, last + 1, 1)
    for pool, uses in stack.operators.items():
        use, operator = uses[..., None, None], operators[pool]
        operator = jnp.where(use < 0, operator.conj().mT, operator)
        idle = np.eye(matrices.shape[-1] // (2 * pool.item[0]), dtype=operator.dtype)
        widened = real_matrix(_kron(operator, idle[None, None]), axis=2)
        gates = jnp.where(use == 0, gates, widened)
    return small_matmul(matrices, gates)


def _kron(left: Any, right: Any) -> Array:
    """For each block and window."""
    product = lax.mul(lax.expand_dims(left, [3, 5]), lax.expand_dims(right, [2, 4]))
    size = left.shape[-1] * right.shape[-1]
    return lax.reshape(product, (*product.shape[:2], size, size))


# The product of a window's blocks


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _images(target: Target, columns: int, blocks: Array, orders: _Orders) -> Array:
    """The images of the first basis vectors as `columns`, with the windows' rows end to end."""
    return _apply_blocks(target, columns, blocks, orders.there)[0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _apply_blocks(
    target: Target, columns: int, blocks: Array, orders: Array
) -> tuple[Array, Array]:
    """The images, and what each block was applied to."""
    _, count, size, _ = blocks.shape
    rows = orders.shape[1] // count

    def apply_block(images: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        matrices, order = block
        leading = target.fence(take_rows(images, order)).reshape(count, size, -1)
        return stacked_dot(matrices, leading).reshape(images.shape), leading

    basis = lax.broadcast(np.eye(rows, columns, dtype=blocks.dtype), [count])
    # Under `shard_map`, the carry must start out varying wherever the blocks do.
    start = lax.add(lax.full_like(blocks, 0, shape=basis.shape), basis)
    return lax.scan(apply_block, start.reshape(count * rows, -1), (blocks, orders))


@_images.defjvp
def _images_jvp(target: Target, columns: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The product rule, written so that its transpose is one loop of gathers and plain matmuls.

    That loop would store the result of any operation in it that is not on a tangent.
    """
    (blocks, orders), (d_blocks, _) = primals, tangents
    images, all_leading = _apply_blocks(target, columns, blocks, orders.there)
    zeros = lax.full_like(images, 0)

    def apply_block(d_images: Array, block: tuple[Array, ...]) -> tuple[Array, None]:
        transposes, d_matrices, leading, back = block
        d_leading = scatter_rows(zeros, back, d_images).reshape(leading.shape)
        by_images = stacked_dot(transposes, d_leading, is_transposed=True)
        return lax.add(by_images, stacked_dot(d_matrices, leading)).reshape(images.shape), None

    stacked = target.fence(blocks.mT), d_blocks, all_leading, lax.expand_dims(orders.back, [-1])
    return images, lax.scan(apply_block, zeros, stacked)[0]
