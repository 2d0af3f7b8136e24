"""Conversions and checks of the numbers that gates and observables hold."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from qjax._circuit.mistakes import explained, shown
from qjax._circuit.wires import is_sequence

# A computed number has been rounded several times, so it may be this many eps from the true one.
ROUNDINGS = 30


def is_under_jit() -> bool:
    """There, and only there, even an operation with no inputs is traced."""
    return is_traced(jax.lax.iota(np.int32, 1))


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def array_module(numbers: Any) -> Any:
    """`jax.numpy` if a leaf of the pytree is traced. Otherwise NumPy, which stays concrete."""
    return jnp if any(map(is_traced, jax.tree.leaves(numbers))) else np


def concatenate(pieces: list[Any]) -> Any:
    """The arrays joined on their first axis, in NumPy unless one is traced."""
    traced = [piece for piece in pieces if is_traced(piece) and piece.size]
    if len(pieces) > 1 and traced:
        # On explicit mesh axes, JAX joins per-sample arrays only with others that are per-sample.
        zero = sum(map(zero_like, traced))
        pieces = [piece + zero for piece in pieces]
    return array_module(pieces).concatenate(pieces)


def zero_like(array: jax.Array) -> jax.Array:
    """A scalar zero that `vmap` batches and shards as it does `array`."""
    return 0 * jax.lax.stop_gradient(array)[(0,) * array.ndim]


def widen(value: Any, keep_integers: bool = False) -> Any:
    """A number or array in a dtype in which arithmetic neither wraps nor rounds coarsely.

    Floats of under 32 bits become float32. Integers and booleans become weakly typed floats, so
    that they still have no say in a state's precision. What is concrete stays concrete.

    With `keep_integers`, for numbers that may be indices or masks, narrow integers become int32 and
    booleans stay as they are.
    """
    if not hasattr(value, "dtype"):
        return float(value) if isinstance(value, int) and not keep_integers else value
    dtype = value.dtype
    if jnp.issubdtype(dtype, jnp.floating):
        return value if dtype.itemsize >= 4 else _converted(value, np.float32)
    is_integer = jnp.issubdtype(dtype, jnp.integer)
    if keep_integers:
        return _converted(value, np.int32) if is_integer and dtype.itemsize < 4 else value
    if not is_integer and dtype != np.bool_:
        return value
    if not is_traced(value) and value.ndim == 0:
        return float(value)
    # NumPy has no weak types, but outside x64 mode no array has a say in the precision.
    if isinstance(value, np.ndarray) and jax.dtypes.canonicalize_dtype(float) == np.float32:
        return value.astype(float)
    with jax.ensure_compile_time_eval():
        return jnp.asarray(value) * 1.0


def _converted(value: Any, dtype: Any) -> Any:
    with jax.ensure_compile_time_eval():
        return value.astype(dtype)


def as_numbers(value: Any, what: str) -> Any:
    """A number or array as it is; nested lists as one array."""
    if isinstance(value, list | tuple | range):
        traced = any(map(is_traced, jax.tree.leaves(value)))
        try:
            # JAX would squeeze a list's Python numbers into the dtype of a narrow neighbour.
            widened = functools.partial(widen, keep_integers=True)
            value = jnp.array(jax.tree.map(widened, value)) if traced else np.array(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} must be a rectangular array of numbers: {error}") from None
    elif isinstance(value, np.ndarray):
        value = np.array(value)  # a copy: the caller may go on to change theirs
    if isinstance(value, int | float | complex):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array) and (
        jnp.issubdtype(value.dtype, jnp.number) or value.dtype == bool
    ):
        return value
    if isinstance(value, np.ndarray) and value.size:
        value = value.flat[0]  # An entry says more than an array of objects does.
    raise TypeError(f"{what} must be a number or an array of numbers, but got {explained(value)}")


def as_reals(value: Any, what: str) -> Any:
    value = as_numbers(value, what)
    if np.iscomplexobj(value):
        raise TypeError(f"{what} must be real, but is complex. Pass its real part.")
    return value


def real_dtype_of(values: Any) -> np.dtype:
    """The precision that the numbers in the pytree `values` ask for.

    It is single if JAX has no other, or if some array is single precision and none is double.
    """
    widest = np.dtype(jax.dtypes.canonicalize_dtype(np.float64))
    if widest == np.float32:
        return widest
    dtypes = {
        leaf.dtype
        for leaf in jax.tree.leaves(values)
        if hasattr(leaf, "dtype") and not getattr(leaf, "weak_type", False)
    }
    bits = {jnp.finfo(dtype).bits for dtype in dtypes if jnp.issubdtype(dtype, jnp.inexact)}
    return np.dtype(np.float32) if bits and max(bits) < 64 else widest


def check_key(key: Any) -> None:
    if not isinstance(key, jax.Array | np.ndarray):
        fix = " A seed is not one." if isinstance(key, int) else " In sample, the key comes first."
        raise TypeError(
            f"key must be a JAX key, such as jax.random.key(0), but got {shown(key)}.{fix}"
        )


def check_shape(value: Any, shape: tuple[int, ...], what: str) -> None:
    if np.shape(value) != shape:
        raise wrong_shape(value, shape, what)


def wrong_shape(value: Any, shape: tuple[int | str, ...], what: str) -> ValueError:
    """The error for a `value` that is not of `shape`, in which a name stands for any size."""
    found, wanted = np.shape(value), str(shape).replace("'", "")
    message = f"{what} must have shape {wanted}, but has shape {found}."
    if len(found) > len(shape):
        message += " Use jax.vmap for a batch."
    return ValueError(message)


def last_axis_size(value: Any) -> int:
    """The length of the vectors in a batch of them, and 0 for a scalar."""
    shape = np.shape(value)
    return shape[-1] if shape else 0


def broadcast_batches(arrays: Sequence[Any]) -> tuple[int, ...] | None:
    """The shape that the batch axes of vectors broadcast to, or None if there is none."""
    try:
        return jnp.broadcast_shapes(*(np.shape(array)[:-1] for array in arrays))
    except ValueError:
        return None


def check_unbatched(value: Any, shape: tuple[int, ...], owner: str) -> None:
    if (found := getattr(value, "shape", ())) != shape:
        raise ValueError(
            f"{owner} was built with an array of shape {shape}, which now has shape {found}. "
            "It describes one sample: run it inside jax.vmap, where its arrays have no batch axis."
        )


def check_still_real(value: Any, owner: str) -> None:
    """Refuses a real leaf of a pytree that has been replaced by a complex one."""
    if type(value) is not float and np.iscomplexobj(value):
        raise TypeError(
            f"{owner} was built with numbers that must be real, but one has become complex. "
            "Replace it by its real part."
        )


def as_bits(value: Any, what: str) -> Any:
    """A bit, a list of bits or a string such as "010", as a vector. Traced bits pass unchecked."""
    if isinstance(value, str):
        value = [{"0": 0, "1": 1}.get(letter, -1) for letter in value]
    bits = as_reals(value if is_sequence(value) else [value], what)
    if not is_traced(bits) and not _only_bits(np.asarray(bits)):
        raise ValueError(f"{what} must hold only the bits 0 and 1, but got {value!r}.")
    return bits


def _only_bits(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def frozen(array: Any) -> Any:
    """The result of `as_numbers`, made read-only so that a check on it can be remembered."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


def _tolerance(dtype: Any) -> float:
    """How far rounding alone takes a computed matrix from an exact identity."""
    if not jnp.issubdtype(dtype, jnp.inexact):
        dtype = np.float64
    # Half precision gets no more room than single, or almost any matrix would pass.
    eps = min(float(jnp.finfo(dtype).eps), float(np.finfo(np.float32).eps))
    return ROUNDINGS * eps


def hermitian_tolerance(dtype: Any) -> float:
    """How far a matrix may be from its conjugate transpose, relative to its largest entry."""
    # A matrix of doubles may well have been computed in single precision.
    return max(1e-6, _tolerance(dtype))


def is_unitary(matrix: Any, slack: float = 0.0) -> bool:
    """Whether a concrete matrix, or each of a stack, is unitary to rounding, or within `slack`."""
    matrix = matrix if hasattr(matrix, "dtype") else np.asarray(matrix)
    return _distance_from_unitary(matrix) <= max(slack, _tolerance(matrix.dtype))


def is_hermitian(matrix: Any, slack: float = 0.0) -> bool:
    """Whether a concrete matrix is Hermitian to rounding, or within a relative `slack`."""
    matrix = matrix if hasattr(matrix, "dtype") else np.asarray(matrix)
    return _distance_from_hermitian(matrix) <= max(slack, hermitian_tolerance(matrix.dtype))


def _once_an_array(measure: Callable[[np.ndarray], float]) -> Callable[[Any], float]:
    """Remembers `measure` of an array that cannot change, for as long as the array lives.

    Every run checks its matrices, and that can cost more than applying them.
    """
    results: dict[int, float] = {}

    def remembered(array: Any) -> float:
        key = id(array)
        is_frozen = isinstance(array, jax.Array) or (
            isinstance(array, np.ndarray) and array.flags.owndata and not array.flags.writeable
        )
        if not is_frozen:
            return measure(np.asarray(array, complex))
        if key not in results:
            results[key] = measure(np.asarray(array, complex))
            weakref.finalize(array, results.pop, key, None)
        return results[key]

    return remembered


@_once_an_array
def _distance_from_unitary(matrix: np.ndarray) -> float:
    return float(np.abs(matrix.conj().mT @ matrix - np.eye(matrix.shape[-1])).max())


@_once_an_array
def distance_from_complete(kraus: np.ndarray) -> float:
    """How far `Σ K†K` is from the identity, for Kraus operators or a stack of such sets."""
    return float(np.abs((kraus.conj().mT @ kraus).sum(axis=-3) - np.eye(kraus.shape[-1])).max())


@_once_an_array
def _distance_from_hermitian(matrix: np.ndarray) -> float:
    largest = float(np.abs(matrix).max())
    return float(np.abs(matrix - matrix.conj().mT).max()) / largest if largest else 0.0
