"""Checks on the numbers that gates and observables hold. None of them emits a JAX operation."""

from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from qjax._circuit.wires import is_sequence


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def as_numbers(value: Any, what: str) -> Any:
    """A number or array as it is; nested lists as one array."""
    if isinstance(value, list | tuple | range):
        traced = any(map(is_traced, jax.tree.leaves(value)))
        try:
            value = jnp.array(value) if traced else np.array(value)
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
    raise TypeError(f"{what} must be a number or an array of numbers, but got {value!r}.")


def as_reals(value: Any, what: str) -> Any:
    value = as_numbers(value, what)
    if np.iscomplexobj(value):
        raise TypeError(f"{what} must be real, but is complex. Pass its real part.")
    return value


def check_shape(value: Any, shape: tuple[int, ...], what: str) -> None:
    found = np.shape(value)
    if found != shape:
        hint = " Use jax.vmap for a batch." if len(found) > len(shape) else ""
        raise ValueError(f"{what} must have shape {shape}, but has shape {found}.{hint}")


def as_bits(value: Any, what: str) -> Any:
    """A bit, a list of bits or a string such as "010", as a vector. Traced bits pass unchecked."""
    if isinstance(value, str):
        value = [{"0": 0, "1": 1}.get(letter, -1) for letter in value]
    bits = as_reals(value if is_sequence(value) else [value], what)
    if not is_traced(bits) and not np.isin(bits, (0, 1)).all():
        raise ValueError(f"{what} must hold only the bits 0 and 1, but got {value!r}.")
    return bits


def _tolerance(matrix: np.ndarray) -> float:
    """How far rounding alone takes a computed matrix from an exact identity."""
    inexact = jnp.issubdtype(matrix.dtype, jnp.inexact)
    eps = float(jnp.finfo(matrix.dtype if inexact else np.float64).eps)
    return 30 * min(eps, float(np.finfo(np.float32).eps))


def is_unitary(matrix: Any, slack: float = 0.0) -> bool:
    """Whether a concrete matrix, or each of a stack, is unitary to rounding, or within `slack`."""
    matrix = np.asarray(matrix)
    exact = matrix.astype(complex)
    error = np.abs(exact.conj().mT @ exact - np.eye(matrix.shape[-1])).max()
    return bool(error <= max(slack, _tolerance(matrix)))


def is_hermitian(matrix: Any) -> bool:
    matrix = np.asarray(matrix)
    exact = matrix.astype(complex)
    error = np.abs(exact - exact.conj().T).max()
    return bool(error <= max(1e-6, _tolerance(matrix)) * np.abs(exact).max())
