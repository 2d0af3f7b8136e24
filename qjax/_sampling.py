"""Shots."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Int32

from qjax._circuit.values import as_bits, is_traced
from qjax._circuit.wires import WiresLike, as_count
from qjax._run import probs
from qjax._simulate import Source


def sample(
    key: Array,
    source: Source,
    shots: int,
    wires: WiresLike | None = None,
    *,
    initial: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
) -> Int32[Array, "*batch shots wires"]:
    """Measured bits of `wires` (default: all), from the normalised state.

    The states of a batch get independent shots from the one `key`.

    >>> qj.sample(jax.random.key(0), qj.Circuit(2, [qj.X(1)]), shots=2)
    Array([[0, 1],
           [0, 1]], dtype=int32)
    """
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a JAX key, such as jax.random.key(0), but got {key!r}.")
    shots = as_count(shots, "shots", minimum=1)
    weights = probs(source, wires, initial=initial, dtype=dtype, precision=precision)
    bits, possible = _draw(key, lax.stop_gradient(weights), shots)
    if not is_traced(possible) and not possible:
        raise ValueError("source must have a finite norm above zero to be sampled, but has not.")
    return bits


@functools.partial(jax.jit, static_argnums=2)
def _draw(key: Array, weights: Array, shots: int) -> tuple[Array, Array]:
    """Draws one wire at a time, down a tree of pairwise sums.

    A running sum over 2**20 float32 weights would lose the small ones, and could land on a zero.
    """
    levels = [weights]
    while levels[-1].shape[-1] > 1:
        levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
    total = levels[-1]
    tree = jnp.concatenate([total, *reversed(levels)], axis=-1)  # node i has children 2i, 2i + 1

    def descend(node: Array, uniform: Array) -> tuple[Array, Array]:
        zero, one = (jnp.take_along_axis(tree, 2 * node + bit, axis=-1) for bit in (0, 1))
        bit = ((uniform * (zero + one) < one) | (zero == 0)).astype(jnp.int32)
        return 2 * node + bit, bit

    shape = (*weights.shape[:-1], shots)
    uniforms = jax.random.uniform(key, (len(levels) - 1, *shape), weights.dtype)
    root = jnp.ones_like(total + uniforms.sum(axis=0), jnp.int32)
    bits = jnp.moveaxis(lax.scan(descend, root, uniforms)[1], 0, -1)
    # Under jit nothing can be raised, so a state with no outcomes gives -1, which is no bit.
    possible = (total > 0) & jnp.isfinite(total)
    return jnp.where(possible[..., None], bits, -1), possible.all()


def counts(bits: ArrayLike) -> dict[str, int]:
    """How often each bit string occurs in `bits`, of shape `(shots, wires)`.

    >>> qj.counts(np.array([[0, 1], [1, 1], [0, 1]]))
    {'01': 2, '11': 1}
    """
    if is_traced(bits):
        raise TypeError("counts makes a dict, which cannot be traced. Call it outside jax.jit.")
    bits = np.asarray(as_bits(bits, "bits of counts"), np.uint8)
    if bits.ndim != 2:
        raise ValueError(
            f"bits of counts must have shape (shots, wires), but has shape {bits.shape}. "
            "For a batch, call counts on each row."
        )
    rows, totals = np.unique(bits, axis=0, return_counts=True)
    return {"".join(map(str, row)): int(total) for row, total in zip(rows.tolist(), totals)}
