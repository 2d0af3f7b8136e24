"""A matrix that no window takes: one that is wide, controlled, per-sample or not unitary."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._arrays.planes import real_matrix
from qjax._arrays.sums import long_dot
from qjax._arrays.xla import Target
from qjax._backends.fused.steps.register import RegisterStep
from qjax._circuit.actions import ArrayKind, Constant, is_array
from qjax._program.operations import Op


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MatrixStep(RegisterStep):
    @classmethod
    def takes(cls, op: Op) -> bool:
        return isinstance(op.action, Constant) or is_array(op.action, ArrayKind.MATRIX)

    def dagger(self, array: Any) -> Any:
        return array.conj().swapaxes(0, 1)

    def act(self, array: Any, part: Array, target: Target) -> Array:
        return multiply_register(array, part, target)

    def array_gradient(self, array: Any, part: Array, dual: Array, target: Target) -> Array:
        return matrix_gradient(array, part, dual, target)


def multiply_register(matrix: Any, part: Array, target: Target) -> Array:
    """Applies a matrix of shape `(out, in, *batch)`, with no batch if it is shared."""
    einsum = functools.partial(jnp.einsum, precision=target.precision)
    size, matrix = len(matrix), real_matrix(matrix).astype(part.real.dtype)
    if jnp.iscomplexobj(part):  # a real matmul of twice the width is faster than a complex one
        rows = part.reshape(*part.shape[:-1], part.shape[-1] // size, size)
        spec = "...rb,ab->...ra" if matrix.ndim == 2 else "...rb,ab...->...ra"
        planes = jnp.stack([rows.real, rows.imag], -2).reshape(*rows.shape[:-1], 2 * size)
        product = einsum(spec, planes, matrix)
        return lax.complex(*jnp.split(product, 2, -1)).reshape(part.shape)
    spec = "ab,br...->ar..." if matrix.ndim == 2 else "ab...,br...->ar..."
    return einsum(spec, matrix, part.reshape(2 * size, *part.shape[2:])).reshape(part.shape)


def matrix_gradient(matrix: Array, part: Array, cotangent: Array, target: Target) -> Array:
    """The gradient of `multiply_register`, which is a sum over the other wires."""
    size, axis = len(matrix), 2
    pair = part, cotangent.conj()
    if jnp.iscomplexobj(part):
        axis = part.ndim - 1
        pair = [x.reshape(*x.shape[:-1], x.shape[-1] // size, size) for x in pair]

    def of_piece(piece: Array, dual: Array) -> Array:
        if jnp.iscomplexobj(piece):
            piece, dual = lax.collapse(piece, axis), lax.collapse(dual, axis)
        _, pull = jax.vjp(lambda matrix: multiply_register(matrix, piece, target), matrix)
        return pull(dual)[0]

    return long_dot(of_piece, pair[0], pair[1], (axis, axis), 2 * size, target.has_cheap_loops)
