"""Checks on traced numbers. Nothing can be raised under `jit`, so a failed check gives NaN."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._circuit.values import is_traced, widen

# How far a traced number may be from a valid one, relative to its scale. This leaves room for a
# finite-difference step, and for the rounding that an optimiser accumulates.
SLACK = 5e-3


def nan_unless(is_valid: Any, value: Any) -> Array:
    """The floats `value` if the scalar `is_valid` holds, and otherwise NaN."""
    # A product makes the gradient NaN too, where a selection would make it zero.
    # The factor is √1 or √-1, because `where` fails in a batch on explicit mesh axes.
    return value * jnp.sqrt(2.0 * is_valid - 1.0)


def are_bits(values: Any) -> Array:
    """Whether each of the traced floats `values` is 0 or 1."""
    return (jnp.minimum(jnp.abs(values), jnp.abs(values - 1)) <= SLACK).all()


def nan_unless_bits(bits: Any, value: Array) -> Array:
    """`value`, or NaN if `bits` are traced and one is neither 0 nor 1."""
    return nan_unless(are_bits(widen(bits)), value) if is_traced(bits) else value


@jax.jit
def nan_unless_unitary(matrices: Array) -> Array:
    """A matrix or a stack of them, which becomes NaN unless each is unitary.

    `U†U` would cost far more than applying U to a state. So this applies U and then U† to one
    vector of unrelated phases, which has a part along any direction that U stretches.
    """
    fixed = lax.stop_gradient(matrices)
    fixed = fixed.astype(jnp.promote_types(fixed.dtype, np.complex64))
    # The squares of integers, in radians, follow no pattern that a matrix is likely to share.
    phases = np.exp(1j * np.arange(fixed.shape[-1]) ** 2.0).astype(fixed.dtype)
    probe = np.expand_dims(phases, tuple(range(fixed.ndim - 1)))
    image = (fixed * probe).sum(axis=-1, keepdims=True)
    returned = (fixed.conj() * image).sum(axis=-2, keepdims=True)
    # An error in U counts twice in U†U.
    error = jnp.linalg.norm(returned - probe, axis=-1)
    return nan_unless((error <= 2 * SLACK).all(), matrices)
