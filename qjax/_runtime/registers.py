"""The rules of a step that applies one array to a leading register of wires."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from qjax._circuit.actions import Constant
from qjax._compiler.device_actions import DeviceArray
from qjax._compiler.steps import Register
from qjax._runtime.arithmetic import Setting, cos_sin, real_matrix, trailing
from qjax._runtime.devices import device_part
from qjax._runtime.rules import Backward, Operand, Rules


def _register_numbers(step: Register, operand: Operand) -> Array | None:
    if step.pool is None:
        return None
    array = operand.values[step.pool][0]
    return device_part(step.action, array) if isinstance(step.action, DeviceArray) else array


def _act(step: Register, array: Any, planes: Array, setting: Setting) -> Array:
    """The step's action on `planes`, of shape `(2, size, rest, *batch)`."""
    action = step.action
    if isinstance(action, Constant) or action.kind == "matrix":
        matrix = action.target if isinstance(action, Constant) else array
        matrix = real_matrix(matrix).astype(planes.dtype)
        if not isinstance(action, Constant) and action.inverse:
            matrix = matrix.swapaxes(0, 1)
        stacked = planes.reshape(len(matrix), *planes.shape[2:])
        spec = "ab,br...->ar..." if matrix.ndim == 2 else "ab...,br...->ar..."
        return jnp.einsum(spec, matrix, stacked, precision=setting.precision).reshape(planes.shape)
    table = trailing(array[:, None], planes.ndim - 1)
    cos, sin = cos_sin(table * ((-1 if action.inverse else 1) / (2 * math.pi)))
    real, imaginary = planes
    return jnp.stack([cos * real - sin * imaginary, cos * imaginary + sin * real])


def _register(step: Register, array: Any, state: Array, setting: Setting) -> Array:
    controls = step.action.controls
    branches, size = 1 << len(controls), 1 << (len(step.action.bases) - len(controls))
    folded = state.reshape(branches, 2, size, len(state) // (2 * branches * size), *state.shape[1:])
    active = int("0" + controls, 2)
    acted = _act(step, array, folded[active], setting)[None]
    return jnp.concatenate([folded[:active], acted, folded[active + 1 :]]).reshape(state.shape)


def _register_back(
    step: Register, array: Any, state: Array, cotangent: Array, setting: Setting
) -> Backward:
    """For a step that is not unitary, `state` is its input, which the forward sweep kept."""
    apply = functools.partial(_register, step, setting=setting)
    _, transpose = jax.vjp(functools.partial(apply, array), state)
    before = transpose(state)[0] if step.unitary else state

    def gradient() -> Array:
        return jax.vjp(lambda array: apply(array, before), array)[1](cotangent)[0]

    return Backward(before, transpose(cotangent)[0], gradient)


REGISTER_RULES = Rules(_register, _register_back, _register_numbers)
