"""Functions of states with registers: circulants, post-selection, block encoding, Hadamard test."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from qjax._api.arguments import as_state, complex_dtype
from qjax._api.run import state as final_state
from qjax._caching import bounded_jit
from qjax._circuit.circuit import Circuit, check_circuit
from qjax._circuit.guards import nan_unless_bits
from qjax._circuit.register_gates import Circulant, TableLike, as_blocks, check_kernel
from qjax._circuit.values import as_bits, as_numbers, broadcast_batches, check_key, last_axis_size
from qjax._circuit.wires import Wires, WiresLike, as_count, as_wires, check_in_range
from qjax._kernels.circulant_xla import circulant_as_matrix, convolve_rows
from qjax._kernels.dispatch import NO_FIT, refusal

if TYPE_CHECKING:
    from jaxtyping import Complex, Float


def circulant_apply(
    blocks: TableLike, state: ArrayLike, *, kernel: bool | None = None
) -> Complex[Array, "*batch size"]:
    """`ifftn(U(k) · fftn(ψ))` over the lattice axes, with NumPy's signs and order.

    Args:
        blocks: U, of shape `(*lattice, A, A)`, as `[k…, out, in]`. The lattice has 1 to 3
            dimensions, of any sizes.
        state: Of shape `(..., A * N)`, with index `a * N + site` and the N sites row-major.
        kernel: As for `MuxRY`.

    >>> shift = np.exp(-2j * np.pi * np.arange(3) / 3).reshape(3, 1, 1)
    >>> qj.circulant_apply(shift, np.array([1, 2, 3])).real.round()
    Array([3., 1., 2.], dtype=float32)
    """
    check_kernel(kernel, "circulant_apply")
    state = as_numbers(state, "state of circulant_apply")
    size = last_axis_size(state)
    blocks = as_blocks(blocks, "circulant_apply", size, f"a state of shape {np.shape(state)}")
    if size > 1 and size.bit_count() == 1:
        n = size.bit_length() - 1
        return final_state(Circuit(n, Circulant(blocks, range(n), False, kernel=kernel)), state)
    if kernel:
        raise refusal(NO_FIT)
    return _convolved(blocks, state, complex_dtype((blocks, state)))


@bounded_jit(2)
def _convolved(blocks: Array, state: Array, dtype: np.dtype) -> Array:
    return convolve_rows(blocks.astype(dtype), blocks.ndim - 2, state.astype(dtype))[0]


def circulant_matrix(blocks: TableLike) -> Complex[Array, "size size"]:
    """The dense matrix of `circulant_apply(blocks, ·)`.

    >>> qj.circulant_matrix(np.array([3, 1]).reshape(2, 1, 1)).real
    Array([[2., 1.],
           [1., 2.]], dtype=float32)
    """
    blocks = as_blocks(blocks, "circulant_matrix")
    return _dense(jnp.asarray(blocks, complex_dtype(blocks)))


_dense = bounded_jit()(circulant_as_matrix)


def postselect(
    state: ArrayLike, wires: WiresLike, outcome: Any
) -> tuple[Complex[Array, "*batch rest"], Float[Array, "*batch"]]:
    """The other wires' state given that `wires` hold the bits `outcome`, and its probability.

    The state is normalised, with its wires in ascending order, and the probability is the squared
    norm of the part kept. An impossible outcome gives zeros for both, and finite gradients.

    >>> rest, probability = qj.postselect(np.array([0.6, 0, 0, 0.8]), [0], [1])
    >>> rest.real, round(float(probability), 3)
    (Array([0., 1.], dtype=float32), 0.64)
    """
    state, n = as_state(state, "state of postselect")
    chosen = as_wires(wires, "postselect")
    check_in_range(chosen, n, "postselect")
    bits = as_bits(outcome, "outcome of postselect")
    if np.shape(bits) != (len(chosen),):
        raise ValueError(
            f"outcome of postselect must have a bit for each of the {len(chosen)} wires, but has "
            f"shape {np.shape(bits)}. Use jax.vmap for a batch."
        )
    rest, probability = _postselected(state, bits, chosen, complex_dtype(state))
    return nan_unless_bits(bits, rest), nan_unless_bits(bits, probability)


@bounded_jit(2, 3)
def _postselected(state: Array, bits: Array, wires: Wires, dtype: np.dtype) -> tuple[Array, Array]:
    batch, kept = state.shape[:-1], state.astype(dtype)
    # The last wire goes first, so that the others keep their numbers.
    for position, wire in sorted(enumerate(wires), key=lambda pair: -pair[1]):
        size = kept.shape[-1] // 2
        halves = kept.reshape(*batch, 1 << wire, 2, size >> wire)
        half = jnp.where(bits[position] > 0.5, halves[..., 1, :], halves[..., 0, :])
        kept = half.reshape(*batch, size)
    probability = _real_overlap(kept, kept)
    # Scaled first, so that the squares of a rare outcome do not vanish. Below `tiny`, so would the
    # probability, and the derivative of the quotient would overflow.
    largest = lax.stop_gradient(jnp.abs(kept).max(axis=-1, keepdims=True))
    impossible = largest < math.sqrt(jnp.finfo(dtype).tiny)
    scaled = jnp.where(impossible, 1, kept * (1 / jnp.where(impossible, 1, largest)))
    unit = scaled * lax.rsqrt(_real_overlap(scaled, scaled))[..., None]
    return jnp.where(impossible, 0, unit), probability


def _real_overlap(a: Array, b: Array) -> Array:
    return (a.real * b.real + a.imag * b.imag).sum(axis=-1)


def block_encode(
    circuit: Circuit,
    state: ArrayLike,
    ancillas: WiresLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
) -> tuple[Complex[Array, "*batch size"], Float[Array, "*batch"]]:
    """Applies the block `⟨0|U|0⟩` of a circuit to `state`: the result, and its probability.

    The `ancillas` (default: the last wires, which `state` does not cover) start in |0⟩ and are
    post-selected on 0. `state` is on the other wires, in ascending order.

    >>> keep_zero = qj.Circuit(2, [qj.CNOT((0, 1))])
    >>> result, probability = qj.block_encode(keep_zero, np.array([0.6, 0.8]))
    >>> result.real, round(float(probability), 3)
    (Array([1., 0.], dtype=float32), 0.36)
    """
    check_circuit(circuit)
    state, n = as_state(state, "state of block_encode")
    width = circuit.num_wires
    extra = tuple(range(n, width)) if ancillas is None else as_wires(ancillas, "ancillas")
    check_in_range(extra, width, "ancillas of block_encode")
    if n + len(extra) != width:
        raise ValueError(
            f"state of block_encode has {n} wires, but a circuit of {width} wires with "
            f"{len(extra)} ancillas leaves {width - len(extra)} for it. Make the two equal."
        )
    final = final_state(circuit, _with_zeros(state, extra), dtype=dtype, precision=precision)
    return postselect(final, extra, [0] * len(extra))


@bounded_jit(1)
def _with_zeros(state: Array, wires: Wires) -> Array:
    """`state` with new wires in |0⟩, which get the numbers `wires`."""
    batch = state.shape[:-1]
    for wire in sorted(wires):
        size = state.shape[-1]
        half = state.reshape(*batch, 1 << wire, size >> wire)
        state = jnp.stack([half, jnp.zeros_like(half)], axis=-2).reshape(*batch, 2 * size)
    return state


def hadamard_test(
    a: ArrayLike,
    b: ArrayLike,
    imaginary: bool = False,
    key: Array | None = None,
    shots: int | None = None,
) -> Float[Array, "*batch"]:
    """`Re⟨a|b⟩`, or `Im⟨a|b⟩` if `imaginary`. Batches of states broadcast.

    With `key` and `shots` it is the mean of so many ±1 outcomes of the test's ancilla, for
    normalised states. The estimate is unbiased, and its gradient is that of the exact value.

    >>> float(qj.hadamard_test(np.array([1, 0]), np.array([0.5j, 0.75**0.5]), imaginary=True))
    0.5
    """
    a, n = as_state(a, "a of hadamard_test")
    b, _ = as_state(b, "b of hadamard_test", n)
    if broadcast_batches([a, b]) is None:
        raise ValueError(
            f"a and b of hadamard_test must have batches that broadcast, but have shapes "
            f"{np.shape(a)} and {np.shape(b)}. Use a[:, None] for every pair."
        )
    if (key is None) != (shots is None):
        raise ValueError(
            "key and shots of hadamard_test go together. Pass both for an estimate, or neither."
        )
    if shots is not None:
        check_key(key)
        shots = as_count(shots, "shots", minimum=1)
    return _ancilla_mean(a, b, key, bool(imaginary), shots, complex_dtype((a, b)))


@bounded_jit(3, 4, 5)
def _ancilla_mean(
    a: Array, b: Array, key: Any, imaginary: bool, shots: int | None, dtype: np.dtype
) -> Array:
    a, b = jnp.broadcast_arrays(a.astype(dtype), b.astype(dtype))
    exact = _real_overlap(1j * a if imaginary else a, b)
    if shots is None:
        return exact
    fixed = lax.stop_gradient(exact)
    chance = jnp.clip((1 + fixed) / 2, 0, 1)
    zeros = jax.random.binomial(key, float(shots), chance, dtype=exact.dtype)
    estimate = 2 * zeros / float(shots) - 1
    # The second term is zero, and gives the estimate the derivative of the exact value.
    return estimate + (exact - fixed)
