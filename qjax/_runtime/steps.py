"""The forward and adjoint rule of each kind of step, side by side.

States are real, so a unitary step is an orthogonal map M. Its adjoint rule takes the output ψ and
that output's cotangent λ, and gives the input Mᵀψ, its cotangent Mᵀλ, and the cotangent of the
step's own numbers.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._compiler.steps import Gather, Grow, Pool, Register, Step, Turn, Window
from qjax._runtime.arithmetic import (
    Setting,
    cos_sin,
    partner_of,
    permute,
    split_planes,
    sum_terms,
    term_totals,
    trailing,
    unbatched_like,
)
from qjax._runtime.registers import REGISTER_RULES
from qjax._runtime.rules import Backward, Operand, Rules

# Grow


def _grow(step: Grow, _: None, state: Array, setting: Setting) -> Array:
    batch = state.shape[1:]
    column = state.reshape(step.before, 1, len(state) // step.before, *batch)
    padding = [(0, step.factor - 1) if axis == 1 else (0, 0) for axis in range(column.ndim)]
    return jnp.pad(column, padding).reshape(len(state) * step.factor, *batch)


def _grow_back(step: Grow, _: None, state: Array, cotangent: Array, setting: Setting) -> Backward:
    size, batch = len(state) // step.factor, state.shape[1:]
    shape = (step.before, step.factor, size // step.before, *batch)
    return Backward(*(x.reshape(shape)[:, 0].reshape(size, *batch) for x in (state, cotangent)))


# Gather


def _gather(step: Gather, _: None, state: Array, setting: Setting) -> Array:
    return permute(step.there, state)


def _gather_back(
    step: Gather, _: None, state: Array, cotangent: Array, setting: Setting
) -> Backward:
    return Backward(permute(step.back, state), permute(step.back, cotangent))


# Window


def _window_numbers(step: Window, operand: Operand) -> Array:
    """The part of the matrix built that has every new or unused wire in |0⟩."""
    assert operand.matrix is not None
    return operand.matrix[: step.rows, :: len(operand.matrix) // step.columns]


def _fold(state: Array, before: int, size: int, setting: Setting) -> Array:
    """`state` as `(before, size, *columns)`, less a `before` of 1, or else a lone column."""
    columns = (len(state) // (before * size), *state.shape[1:])
    if setting.one_device:
        columns = (math.prod(columns),)
    if before == 1:
        return state.reshape(size, *columns)
    return state.reshape(before, size, *(() if math.prod(columns) == 1 else columns))


def _window(step: Window, matrix: Array, state: Array, setting: Setting) -> Array:
    rows, columns = matrix.shape
    folded = _fold(state, step.before, columns, setting)
    dot = functools.partial(lax.dot_general, precision=setting.precision)
    if step.before == 1:
        result = dot(matrix, folded, (((1,), (0,)), ((), ())))
    elif folded.ndim == 2:
        result = dot(folded, matrix, (((1,), (1,)), ((), ())))
    else:
        stack = jnp.broadcast_to(matrix, (step.before, rows, columns))
        result = dot(stack, folded, (((2,), (1,)), ((0,), (0,))))
    return result.reshape(len(state) // columns * rows, *state.shape[1:])


def _window_back(
    step: Window, matrix: Array, state: Array, cotangent: Array, setting: Setting
) -> Backward:
    # A transpose folded into the matmul would take it off XLA's fast path.
    inverse, state, cotangent = setting.fence((matrix.T, state, cotangent))
    before, carried = (_window(step, inverse, x, setting) for x in (state, cotangent))

    def gradient() -> Array:
        left = _fold(cotangent, step.before, step.rows, setting)
        right = _fold(before, step.before, step.columns, setting)
        dot = functools.partial(lax.dot_general, left, right, precision=setting.precision)
        if step.before == 1 or left.ndim == 2:
            summed = tuple(range(1, left.ndim)) if step.before == 1 else (0,)
            return dot(((summed, summed), ((), ())))
        summed = tuple(range(2, left.ndim))
        return dot(((summed, summed), ((0,), (0,)))).sum(axis=0)

    return Backward(before, carried, gradient)


# Turn


def _turn_numbers(step: Turn, operand: Operand) -> dict[Pool, Array]:
    return {pool: operand.values[pool][: len(terms.weights)] for pool, terms in step.terms.items()}


def _planes(step: Turn, state: Array) -> tuple[Array, Array, Array, Array]:
    """The real and imaginary parts of the amplitudes, and those of their partners."""
    real, imaginary = jnp.split(split_planes(state, step.before), 2, axis=1)
    if step.partner is None:
        return real, imaginary, -imaginary, real
    others = jnp.split(partner_of(step.partner, state, step.before), 2, axis=1)
    return real, imaginary, others[0], others[1]


def _waves(step: Turn, angles: dict[Pool, Array], state: Array) -> tuple[Array, Array]:
    size = len(state) // 2
    tables = (sum_terms(step.terms[pool], values, size) for pool, values in angles.items())
    turns = functools.reduce(jnp.add, (trailing(table, state.ndim) for table in tables))
    return cos_sin(turns.reshape(step.before, 1, size // step.before, *turns.shape[1:]))


def _turned(step: Turn, cos: Array, sin: Array, state: Array) -> Array:
    real, imaginary, other_real, other_imaginary = _planes(step, state)
    planes = [cos * real + sin * other_real, cos * imaginary + sin * other_imaginary]
    return jnp.concatenate(planes, axis=1).reshape(state.shape)


def _turn(step: Turn, angles: dict[Pool, Array], state: Array, setting: Setting) -> Array:
    return _turned(step, *_waves(step, angles, state), state)


def _turn_back(
    step: Turn, angles: dict[Pool, Array], state: Array, cotangent: Array, setting: Setting
) -> Backward:
    cos, sin = _waves(step, angles, state)

    def gradient() -> dict[Pool, Array]:
        # The derivative of the output by its angle is the output's own partner.
        *_, other_real, other_imaginary = _planes(step, state)
        real, imaginary, *_ = _planes(step, cotangent)
        weights = (real * other_real + imaginary * other_imaginary).reshape(
            len(state) // 2, *state.shape[1:]
        )
        totals = {pool: term_totals(terms, weights) for pool, terms in step.terms.items()}
        return {pool: 2 * math.pi * unbatched_like(angles[pool], totals[pool]) for pool in totals}

    return Backward(_turned(step, cos, -sin, state), _turned(step, cos, -sin, cotangent), gradient)


_RULES = {
    Grow: Rules(_grow, _grow_back),
    Gather: Rules(_gather, _gather_back),
    Window: Rules(_window, _window_back, _window_numbers),
    Turn: Rules(_turn, _turn_back, _turn_numbers),
    Register: REGISTER_RULES,
}


def is_reversible(step: Step) -> bool:
    return not isinstance(step, Register) or step.unitary


def step_forward(step: Step, operand: Operand, state: Array, setting: Setting) -> Array:
    rules = _RULES[type(step)]
    return rules.forward(step, *setting.fence((rules.numbers(step, operand), state)), setting)


def step_backward(
    step: Step, operand: Operand, state: Array, cotangent: Array, trained: bool, setting: Setting
) -> tuple[Array, Array, Operand]:
    """The step's input, and the cotangents of that input and of `operand`."""
    rules = _RULES[type(step)]
    numbers, pull = jax.vjp(functools.partial(rules.numbers, step), operand)
    if not isinstance(step, Window):  # which fences its own
        numbers, state, cotangent = setting.fence((numbers, state, cotangent))
    state, cotangent, gradient = rules.backward(step, numbers, state, cotangent, setting)
    if not trained:
        return state, cotangent, jax.tree.map(jnp.zeros_like, operand)
    state, cotangent, found = setting.fence((state, cotangent, gradient()))
    return state, cotangent, pull(found)[0]
