"""The rules of a step that applies one array to a register of wires.

The state is real, with the register leading. Or it is complex with its batch axes leading, as in
`direct`, and then the register comes last and has no controls.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._circuit.actions import ArrayAction, Constant
from qjax._compiler.device_actions import DeviceArray
from qjax._compiler.registers import prefers_dense
from qjax._compiler.steps import Register
from qjax._kernels import circulant as kernels
from qjax._kernels.mosaic import with_twin
from qjax._runtime.arithmetic import Setting, cos_sin, real_matrix, trailing
from qjax._runtime.circulant import convolve_rows, dense_matrix, xla_transform
from qjax._runtime.devices import device_part
from qjax._runtime.dispatch import uses_kernel
from qjax._runtime.rules import Backward, Operand, Rules
from qjax._runtime.sums import long_dot


def _kind(step: Register) -> str:
    return "matrix" if isinstance(step.action, Constant) else step.action.kind


def _dimensions(step: Register) -> int:
    """Of a circulant's lattice. A matrix is one block, with a lattice of none."""
    return len(step.pool.item) - 2 if step.pool else 0


def _dagger(step: Register, array: Array) -> Array:
    if _kind(step) == "phases":
        return -array
    return array.conj().swapaxes(_dimensions(step), _dimensions(step) + 1)


def _register_numbers(step: Register, operand: Operand) -> Array | None:
    if step.pool is None or isinstance(step.action, Constant):
        return None
    array = operand.values[step.pool][0]
    if isinstance(step.action, DeviceArray):
        array = device_part(step.action, array)
    return _dagger(step, array) if step.action.inverse else array


def _array(step: Register, numbers: Array | None) -> Any:
    return step.action.target if isinstance(step.action, Constant) else numbers


def _active_part(step: Register, state: Array) -> tuple[Array, Callable[[Array], Array]]:
    """Where the controls hold, as `(2, size, rest, *batch)`, and how to put that part back."""
    if jnp.iscomplexobj(state):
        return state, lambda part: part
    controls = step.action.controls
    branches, size = 1 << len(controls), 1 << (len(step.action.bases) - len(controls))
    folded = state.reshape(branches, 2, size, len(state) // (2 * branches * size), *state.shape[1:])
    active = int("0" + controls, 2)

    def put_back(part: Array) -> Array:
        pieces = [folded[:active], part[None], folded[active + 1 :]]
        return jnp.concatenate(pieces).reshape(state.shape)

    return folded[active], put_back


# Matrices and phases


def _multiply(matrix: Any, part: Array, setting: Setting) -> Array:
    einsum = functools.partial(jnp.einsum, precision=setting.precision)
    size, matrix = len(matrix), real_matrix(matrix).astype(part.real.dtype)
    if jnp.iscomplexobj(part):  # a real matmul of twice the width is faster than a complex one
        rows = part.reshape(*part.shape[:-1], part.shape[-1] // size, size)
        spec = "...rb,ab->...ra" if matrix.ndim == 2 else "...rb,ab...->...ra"
        planes = jnp.stack([rows.real, rows.imag], -2).reshape(*rows.shape[:-1], 2 * size)
        product = einsum(spec, planes, matrix)
        return lax.complex(*jnp.split(product, 2, -1)).reshape(part.shape)
    spec = "ab,br...->ar..." if matrix.ndim == 2 else "ab...,br...->ar..."
    return einsum(spec, matrix, part.reshape(2 * size, *part.shape[2:])).reshape(part.shape)


def _matrix_gradient(matrix: Array, part: Array, cotangent: Array, setting: Setting) -> Array:
    """The gradient of `_multiply`, which is a sum over the other wires."""
    size, axis = len(matrix), 2
    pair = part, cotangent.conj()
    if jnp.iscomplexobj(part):
        axis = part.ndim - 1
        pair = [x.reshape(*x.shape[:-1], x.shape[-1] // size, size) for x in pair]

    def of_piece(piece: Array, dual: Array) -> Array:
        if jnp.iscomplexobj(piece):
            piece, dual = lax.collapse(piece, axis), lax.collapse(dual, axis)
        _, pull = jax.vjp(lambda matrix: _multiply(matrix, piece, setting), matrix)
        return pull(dual)[0]

    return long_dot(of_piece, pair[0], pair[1], (axis, axis), 2 * size, setting.sums_in_turn)


def _shift_phases(phases: Array, part: Array) -> Array:
    cos, sin = cos_sin(trailing(phases[:, None], part.ndim - 1) * (1 / (2 * math.pi)))
    real, imaginary = part
    return jnp.stack([cos * real - sin * imaginary, cos * imaginary + sin * real])


# Circulants


def circulant_method(step: Register, reals: int, real_bytes: int, setting: Setting) -> str:
    """How a circulant acts on so many `reals`, those where its controls hold."""
    assert isinstance(step.action, ArrayAction) and step.pool is not None
    *lattice, channels, _ = step.pool.item
    columns = reals // (2 << step.action.width)
    fits = kernels.count_passes((2, channels, *lattice, columns), real_bytes) > 0
    if uses_kernel(step.action.kernel, fits, setting):
        return "Pallas"
    is_dense = not step.pool.per_sample and prefers_dense(step.pool.item, reals, setting.platform)
    return "XLA dense" if is_dense else "XLA FFT"


def _method(step: Register, part: Array, setting: Setting) -> str | None:
    if _kind(step) != "circulant":
        return None
    reals = part.size * (1 + jnp.iscomplexobj(part))
    return circulant_method(step, reals, jnp.finfo(part.dtype).bits // 8, setting)


def _transform(
    step: Register, blocks: Array, part: Array, setting: Setting, keeps_spectrum: bool = False
) -> list[Array]:
    """By FFT: the result, and if it is kept the input's spectrum, as `(A, *lattice, rest, ...)`."""
    dimensions, order = _dimensions(step), jnp.moveaxis
    if jnp.iscomplexobj(part):
        result, spectrum = convolve_rows(blocks, dimensions, part)
        leading = [*range(part.ndim, spectrum.ndim), part.ndim - 1]
        return [result, order(spectrum, leading, range(len(leading)))]
    blocks = order(blocks, (dimensions, dimensions + 1), (0, 1))
    head, columns = blocks.shape[: 2 + dimensions], part.shape[2:]
    blocks = trailing(jnp.expand_dims(blocks, len(head)), len(head) + len(columns))
    field = part.reshape(2, *head[1:], *columns)
    twin = functools.partial(xla_transform, dimensions, keeps_spectrum)
    if _method(step, part, setting) == "Pallas":
        if blocks.size > math.prod(head):
            blocks = jnp.broadcast_to(blocks, head + columns)
        kernel = with_twin(functools.partial(kernels.transform, dimensions, keeps_spectrum), twin)
        result, *spectra = kernel(blocks, field)
    else:
        result, *spectra = twin(blocks, field)
    return [result.reshape(part.shape), *(lax.complex(*spectrum) for spectrum in spectra)]


def _transform_back(
    step: Register, blocks: Array, part: Array, cotangent: Array, setting: Setting
) -> Backward:
    """A block's gradient is the outer product of the spectra of λ and of the input ψ."""
    inverse, dimensions = _dagger(step, blocks), _dimensions(step)
    undone, spectrum = _transform(step, inverse, part, setting, keeps_spectrum=True)
    carried, dual = _transform(step, inverse, cotangent, setting, keeps_spectrum=True)

    def gradient() -> Array:
        einsum = functools.partial(jnp.einsum, precision=setting.precision)
        k, batch = "xyz"[:dimensions], "ABCDEFGHIJKLMNOP"[: dual.ndim - dimensions - 2]
        own = batch * (blocks.ndim > dimensions + 2)
        dot = functools.partial(einsum, f"o{k}r{batch},i{k}r{batch}->{k}oi{own}")
        rest = dimensions + 1
        outer = long_dot(dot, dual.conj(), spectrum, (rest, rest), len(dual), setting.sums_in_turn)
        if step.unitary:  # the spectrum is the output's, and the input's is U† times that
            outer = einsum(f"{k}oj{own},{k}ij{own}->{k}oi{own}", outer, inverse)
        return outer / math.prod(blocks.shape[:dimensions])

    return Backward(undone if step.unitary else part, carried, gradient)


# Any of them


def _act(step: Register, array: Any, part: Array, setting: Setting) -> Array:
    if _kind(step) == "phases":
        return _shift_phases(array, part)
    if _kind(step) == "matrix":
        return _multiply(array, part, setting)
    if _method(step, part, setting) == "XLA dense":
        return _multiply(dense_matrix(array), part, setting)
    return _transform(step, array, part, setting)[0]


def _act_back(
    step: Register, array: Any, part: Array, cotangent: Array, setting: Setting
) -> Backward:
    if _method(step, part, setting) not in (None, "XLA dense"):
        return _transform_back(step, array, part, cotangent, setting)
    undo = functools.partial(_act, step, _dagger(step, array), setting=setting)
    before = undo(part) if step.unitary else part

    def gradient() -> Array:
        if _kind(step) == "phases":
            _, pull = jax.vjp(lambda phases: _shift_phases(phases, before), array)
            return pull(cotangent)[0]
        matrix, pull = jax.vjp(dense_matrix if _kind(step) == "circulant" else jnp.asarray, array)
        return pull(_matrix_gradient(matrix, before, cotangent, setting))[0]

    return Backward(before, undo(cotangent), gradient)


def _register(step: Register, numbers: Array | None, state: Array, setting: Setting) -> Array:
    part, put_back = _active_part(step, state)
    return put_back(_act(step, _array(step, numbers), part, setting))


def _register_back(
    step: Register, numbers: Array | None, state: Array, cotangent: Array, setting: Setting
) -> Backward:
    """For a step that is not unitary, `state` is its input, which the forward sweep kept."""
    (part, put_back), (dual, put_dual_back) = (_active_part(step, x) for x in (state, cotangent))
    # The rules take dL/dRe + i dL/dIm, and JAX holds a complex cotangent as its conjugate.
    before, carried, gradient = _act_back(step, _array(step, numbers), part, dual.conj(), setting)
    before = put_back(before) if step.unitary else state
    return Backward(before, put_dual_back(carried.conj()), gradient)


REGISTER_RULES = Rules(_register, _register_back, _register_numbers)
