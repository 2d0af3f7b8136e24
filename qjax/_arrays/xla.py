"""The workarounds for XLA, each with its reason. They are worth measuring again when JAX changes.

None of them changes a value. Code elsewhere only says where it applies one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.cpu_fence import cpu_fence

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
# By default a GPU multiplies float32 with 10 bits, which errs by 1e-3 after 500 gates.
HIGHEST = lax.Precision.HIGHEST
# Below this many reals, starting a kernel costs more than running it.
SMALL_STATE = 1 << 15
# XLA transposes many axes slowly, and in JAX 0.11 can take minutes to compile eight of them.
MOST_TRANSPOSED_AXES = 4
ROW_BITS = 4  # Rows of this many bits fill a line of the cache.
LONG_ROW = 64  # reals. A CPU gathers shorter rows one real at a time.
_MOST_FUSED_PARTS = 8  # of a concatenation that XLA fuses with whatever makes them


class Target(NamedTuple):
    """What is known of the machine and the program that a sweep is traced for."""

    platform: str
    precision: Any = HIGHEST
    # Matmuls are faster with the batch merged into their columns, which a sharded batch forbids.
    one_device: bool = False
    is_final: bool = False  # whether the code is being lowered, and will be transformed no more
    is_mapped: bool = False  # whether a `jax.vmap` is applied around the sweep
    is_portable: bool = False  # whether it is exported or for several platforms, so for any card
    is_differentiated: bool = False  # whether the sweep is one of the two of a gradient

    def fence(self, arrays: Any) -> Any:
        """`arrays`, all finished before anything that uses one of them starts.

        Without it XLA fuses one pass into the next pass's gather, which then cannot vectorise,
        and starts later steps' tables early, which holds them all in memory.
        """
        return cpu_fence(arrays) if self.platform == "cpu" else lax.optimization_barrier(arrays)

    def isolate(self, arrays: Any) -> Any:
        """A fence whose only use is to make kernels alike, so that a CPU compiles them once."""
        return cpu_fence(arrays, only_if_free=True) if self.platform == "cpu" else arrays

    def before_step(self, step: Any, numbers: Any, states: list[Array], is_matmul: bool) -> Any:
        """Holds a step back until the one before it is done, where that is worth a fence."""
        if states[0].size >= SMALL_STATE:
            # The step's own arrays wait too, or the indices made from them would come early.
            return self.fence((step, numbers, states))
        if is_matmul:
            return step, numbers, states
        return step, *self.fence((numbers, states))

    def after_step(self, gradient: Any, state: Array, cotangent: Array, is_matmul: bool) -> Any:
        """Finishes a step's gradient now. Left for later, it would keep its states in memory."""
        if is_matmul and state.size < SMALL_STATE:
            return gradient, state, cotangent
        return self.fence((gradient, state, cotangent))

    @property
    def has_cheap_loops(self) -> bool:
        """A GPU would stall on a loop's condition, and reverse mode is slow or fails on a loop."""
        return self.is_final and self.platform == "cpu"

    def saves_copies(self, state: Array) -> bool:
        """Whether `in_place` pays for an update of `state`."""
        return self.has_cheap_loops and state.size >= SMALL_STATE


def fence_anywhere(arrays: Any) -> Any:
    """`Target.fence`, for code that is traced before its platform is known."""
    return lax.platform_dependent(arrays, cpu=cpu_fence, default=lax.optimization_barrier)


def kept_apart(array: Array) -> Array:
    """`array`. XLA would else merge the sum or broadcast that made it with the next one."""
    return lax.optimization_barrier(array)


def concatenate_many(arrays: Sequence[Array]) -> Array:
    """`jnp.concatenate`, by groups. At once, each slice among `arrays` would be its own kernel."""
    if len(arrays) <= _MOST_FUSED_PARTS:
        return jnp.concatenate(arrays)
    starts = range(0, len(arrays), _MOST_FUSED_PARTS)
    groups = [jnp.concatenate(arrays[start : start + _MOST_FUSED_PARTS]) for start in starts]
    return jnp.concatenate(list(map(kept_apart, groups)))


def as_a_tree(multiply: Callable[[Any, Any], Array], factors: Sequence[Any]) -> Array:
    """The Kronecker product of `factors`, in an order that makes only the last product large."""
    if len(factors) == 1:
        return factors[0]
    half = len(factors) // 2
    return multiply(as_a_tree(multiply, factors[:half]), as_a_tree(multiply, factors[half:]))


def zeros_after(array: Array) -> Array:
    """Zeros that wait for `array`. XLA would make plain ones at the start, and hold them."""
    return 0 * array


def after(first: Array, array: Array) -> Array:
    """`array`, once `first` is done. Unlike a fence, this needs no knowledge of the platform."""
    return array + zeros_after(lax.stop_gradient(first[0]))


def in_place(update: Callable[[Any], Any], carry: Any, condition: Any = None) -> Any:
    """`update(carry)` if `condition` holds, as a loop of one pass or none.

    XLA copies the operands of a conditional, but updates those of a loop in their own buffers.
    """

    if condition is None:  # XLA would unroll a loop whose one pass it could foresee.
        condition = lax.optimization_barrier(True)

    def one_pass(pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return False, update(pair[1])

    return lax.while_loop(lambda pair: pair[0], one_pass, (condition, carry))[1]


# These use lax, since jax.numpy's indexing would need 64 bits for the 2**31 reals of 30 wires.
_IN_BOUNDS = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def as_indices(rows: Any) -> Any:
    """`rows[..., None]`, the form that a gather takes. Indexing is ten times slower to trace."""
    return lax.expand_dims(rows, [-1]) if isinstance(rows, Array) else rows[..., None]


def take_rows(array: Array, rows: Any, unique: bool = True) -> Array:
    """`array[rows]`."""
    within = tuple(range(rows.ndim, rows.ndim + array.ndim - 1))
    axes, sizes = lax.GatherDimensionNumbers(within, (0,), (0,)), (1, *array.shape[1:])
    return lax.gather(array, as_indices(rows), axes, sizes, unique_indices=unique, mode=_IN_BOUNDS)


def move_rows(array: Array, rows: Array, target: Target) -> Array:
    """`array[rows]` for a large array, finished before anything reshapes it."""
    if target.one_device and array.ndim > 2:
        array = array.reshape(len(array), -1)
    moved = take_rows(array, rows)
    if target.platform == "cpu" and LONG_ROW <= array.size // len(array) < 2 * LONG_ROW:
        # LLVM would unroll so short a copy into scalars. With a product in it, it vectorises.
        moved = moved * target.isolate(np.ones((), array.dtype))
    return target.fence(moved)


def put_rows(array: Array, rows: Array, values: Array) -> Array:
    """`array.at[rows].set(values)`, for distinct rows."""
    axes = lax.ScatterDimensionNumbers(tuple(range(rows.ndim, values.ndim)), (0,), (0,))
    return lax.scatter(array, as_indices(rows), values, axes, unique_indices=True, mode=_IN_BOUNDS)


def scatter_rows(zeros: Array, indices: Array, values: Array) -> Array:
    """Row i of the matrix `values`, moved to `indices[i, 0]`.

    XLA scatters slowly. But a tangent that is written so has a gather for its gradient.
    """
    axes = lax.ScatterDimensionNumbers((1,), (0,), (0,))
    return lax.scatter_add(zeros, indices, values, axes, unique_indices=True, mode=_IN_BOUNDS)


@jax.custom_jvp
def permute_rows(matrix: Array, order: Any, inverse: Any) -> Array:
    """`matrix[order]`, whose gradient is a gather too: by the `inverse` of that order."""
    return take_rows(matrix, order)


@permute_rows.defjvp
def _permute_rows_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Array, Array]:
    matrix, _, inverse = primals
    moved = scatter_rows(lax.full_like(matrix, 0), as_indices(inverse), tangents[0])
    return permute_rows(*primals), moved


@jax.custom_jvp
def unstack_by_gathers(matrices: Array) -> list[Array]:
    """`list(matrices)`. The gathers share one kernel, where each slice would compile its own."""
    count, size, _ = matrices.shape
    if count == 1:
        return [lax.squeeze(matrices, [0])]
    all_rows = matrices.reshape(-1, size)
    rows = np.arange(count * size, dtype=np.uint32).reshape(count, size)
    return [take_rows(all_rows, each) for each in rows]


unstack_by_gathers.defjvp(
    lambda primals, tangents: (unstack_by_gathers(*primals), list(jnp.unstack(*tangents)))
)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def split_by_gathers(array: Array, starts: tuple[int, ...], target: Target) -> list[Array]:
    """`jnp.split(array, starts)`. Parts of one length share their kernels, as slices do not."""
    if len(starts) < 2:
        return jnp.split(array, starts)
    # XLA would turn a gather of one row, at an index that it can see, back into a slice.
    all_indices = target.isolate(np.split(np.arange(len(array), dtype=np.uint32), starts))
    return [take_rows(array, indices) for indices in all_indices]


@split_by_gathers.defjvp
def _split_by_gathers_jvp(starts: Any, target: Target, primals: Any, tangents: Any) -> Any:
    (array,), (change,) = primals, tangents
    return split_by_gathers(array, starts, target), jnp.split(change, starts)


def repeated(matrix: Array, count: int, target: Target) -> Array:
    """A stack of copies. LLVM would unroll a matrix's rows, which triples its compile time."""
    copies = lax.broadcast(lax.reshape(matrix, [matrix.size]), [count])
    return lax.reshape(target.isolate(copies), (count, *matrix.shape))


def stored_transpose(matrix: Array, target: Target) -> Array:
    """`matrix.T`. Folded into a matmul as its left operand, it would leave XLA's fast path."""
    return target.fence(matrix.T)


def stacked_dot(left: Array, right: Array, is_transposed: bool = False) -> Array:
    """`left @ right`, or `left.mT @ right`, for stacks of one shape."""
    rows, stack = left.ndim - 2, tuple(range(left.ndim - 2))
    summed = rows if is_transposed else rows + 1
    return lax.dot_general(left, right, (((summed,), (rows,)), (stack, stack)), precision=HIGHEST)


@jax.custom_jvp
def small_matmul(left: Array, right: Array) -> Array:
    """`left @ right` for stacks of one shape, whose gradient too has no transposed left operand."""
    return stacked_dot(left, right)


@small_matmul.defjvp
def _small_matmul_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (left, right), (d_left, d_right) = primals, tangents
    # The two flips cancel, but they keep XLA from folding the transpose into the matmul.
    left_t = lax.rev(lax.rev(left, [left.ndim - 2]).mT, [left.ndim - 1])
    by_right = stacked_dot(left_t, d_right, is_transposed=True)
    return small_matmul(left, right), lax.add(stacked_dot(d_left, right), by_right)


def tiny_matmuls(left: Array, right: Array) -> Array:
    """`left @ right` for stacks of 2×2 matrices, which run faster elementwise."""
    products = lax.mul(lax.expand_dims(left, [-1]), lax.expand_dims(right, [-3]))
    return lax.reduce_sum(products, [left.ndim - 1])
