"""States and unitaries from plain numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from qjax._api.arguments import complex_dtype
from qjax._arrays.exponential import unitary_exponential
from qjax._arrays.planes import MAX_WIRES
from qjax._caching import bounded_jit
from qjax._circuit.guards import nan_unless_bits
from qjax._circuit.values import as_bits, as_numbers, as_reals, is_traced, last_axis_size, widen
from qjax._circuit.wires import as_width

if TYPE_CHECKING:
    from jaxtyping import Complex


def amplitudes(
    x: ArrayLike | Sequence[ArrayLike], n: int | None = None, *, dtype: DTypeLike | None = None
) -> Complex[Array, "*batch 2**n"]:
    """The last axis of `x`, padded with zeros to `n` wires (default: the fewest) and normalised.

    >>> qj.amplitudes([3, 0, 4]).real
    Array([0.6, 0. , 0.8, 0. ], dtype=float32)
    """
    values = as_numbers(x, "x of amplitudes")
    size = last_axis_size(values)
    if size == 0:
        raise ValueError(
            f"x of amplitudes must have shape (..., size), but has {np.shape(values)}."
        )
    fewest_wires = max(1, (size - 1).bit_length())
    n = as_width(fewest_wires if n is None else n, "n of amplitudes", MAX_WIRES)
    if size > 1 << n:
        raise ValueError(
            f"x of amplitudes has {size} entries, but {n} wires hold {1 << n}. "
            f"Use n={fewest_wires} or more."
        )
    if not is_traced(values) and not np.asarray(values).any(axis=-1).all():
        raise ValueError("x of amplitudes is all zero, and cannot be normalised. Add a constant.")
    dtype = complex_dtype(values, dtype)
    if isinstance(values, np.ndarray):  # JAX would narrow it to 32 bits before it is scaled
        values = values / np.abs(values.astype(complex)).max(axis=-1, keepdims=True)
    return _normalised(values, n, dtype)


@bounded_jit(1, 2)
def _normalised(x: Array, n: int, dtype: np.dtype) -> Array:
    x = x.astype(dtype if jnp.iscomplexobj(x) else np.finfo(dtype).dtype)
    # Scaled first, so that the squares neither overflow nor vanish.
    largest = jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)).max(axis=-1, keepdims=True)
    x = x / lax.stop_gradient(largest)
    norm = jnp.sqrt((x * x.conj()).real.sum(axis=-1, keepdims=True))
    padding = [(0, 0)] * (x.ndim - 1) + [(0, (1 << n) - x.shape[-1])]
    return jnp.pad(x / norm, padding).astype(dtype)


def basis_state(
    bits: ArrayLike | Sequence[ArrayLike] | str, *, dtype: DTypeLike | None = None
) -> Complex[Array, "*batch 2**n"]:
    """The state in which wire `i` holds `bits[..., i]`. The bits may be traced.

    >>> qj.basis_state([1, 0]).real
    Array([0., 0., 1., 0.], dtype=float32)
    """
    given = as_bits(bits, "bits of basis_state")
    values = jnp.rint(widen(given)).astype(jnp.int32)
    n = as_width(values.shape[-1], "The number of bits of basis_state", MAX_WIRES)
    places = np.int32(1) << np.arange(n, dtype=np.int32)[::-1]
    index = (values * np.broadcast_to(places, values.shape)).sum(axis=-1)
    state = jax.nn.one_hot(index, 1 << n, dtype=complex_dtype((), dtype))
    return nan_unless_bits(given, state)


def unitary_from(params: ArrayLike) -> Complex[Array, "*batch d d"]:
    """Unitary matrices from real ones: `exp(i S + A)` of their symmetric and antisymmetric parts.

    The map is smooth, reaches all of U(d), and takes zero to the identity. Its error is a few
    roundings of the largest entry of `params`.

    >>> u = qj.unitary_from(jnp.arange(4.0).reshape(2, 2))
    >>> bool(jnp.allclose(u @ u.conj().T, jnp.eye(2), atol=1e-6))
    True
    """
    params = as_reals(params, "params of unitary_from")
    shape = np.shape(params)
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"params of unitary_from must have shape (..., d, d), but has {shape}.")
    return unitary_exponential(params, complex_dtype(params))
