"""The forward and adjoint rule of each kind of step, side by side.

States are real, so a unitary step is an orthogonal map M. Its adjoint rule takes the output ψ and
that output's cotangent λ, and gives the input Mᵀψ, its cotangent Mᵀλ, and the cotangent of the
step's own numbers.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._compiler.steps import (
    AllToAll,
    Gather,
    Grow,
    IndexMap,
    Multiplexer,
    Pair,
    Pool,
    Register,
    SignedTerms,
    Step,
    Turn,
    Window,
)
from qjax._runtime.arithmetic import (
    HIGHEST,
    SMALL_STATE,
    Setting,
    cos_sin,
    flipped,
    in_rows,
    outer_xor,
    put_rows,
    sign_tables,
    sum_terms,
    take_rows,
    term_totals,
    to_turns,
    trailing,
    unbatched_like,
)
from qjax._runtime.devices import ALL_TO_ALL_RULES, device_factors
from qjax._runtime.multiplexer import MULTIPLEXER_RULES
from qjax._runtime.registers import REGISTER_RULES
from qjax._runtime.rules import Backward, Operand, Rules
from qjax._runtime.sums import long_dot

# Grow


def _grow(step: Grow, _: None, state: Array, setting: Setting) -> Array:
    batch = state.shape[1:]
    column = state.reshape(step.before, 1, len(state) // step.before, *batch)
    padding = [(0, step.factor - 1) if axis == 1 else (0, 0) for axis in range(column.ndim)]
    return jnp.pad(column, padding).reshape(len(state) * step.factor, *batch)


def _grow_back(step: Grow, _: None, state: Array, cotangent: Array, setting: Setting) -> Backward:
    size, batch = len(state) // step.factor, state.shape[1:]
    shape = (step.before, step.factor, size // step.before, *batch)
    before, carried = (x.reshape(shape)[:, 0].reshape(size, *batch) for x in (state, cotangent))
    return Backward(before, carried)


# Gather


def _permute(index_map: IndexMap, run: int, state: Array, setting: Setting) -> Array:
    index = outer_xor(index_map.parts)
    for tested, value, flip in index_map.flips:
        index = jnp.where(index & tested == value, index ^ flip, index)
    if run == 1:
        return take_rows(state, index)
    rows = take_rows(in_rows(state, run), index)
    return setting.fence(rows).reshape(state.shape)  # fused, the reshape would undo the rows


def _gather(step: Gather, _: None, state: Array, setting: Setting) -> Array:
    return _permute(step.there, step.run, state, setting)


def _gather_back(
    step: Gather, _: None, state: Array, cotangent: Array, setting: Setting
) -> Backward:
    before, carried = (_permute(step.back, step.run, x, setting) for x in (state, cotangent))
    return Backward(before, carried)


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
    inverse = setting.fence(matrix.T)  # folded into the matmul, it would leave XLA's fast path
    before, carried = (_window(step, inverse, x, setting) for x in (state, cotangent))

    def gradient() -> Array:
        left = _fold(cotangent, step.before, step.rows, setting)
        right = _fold(before, step.before, step.columns, setting)
        if step.before == 1:
            summed, stacked = tuple(range(1, left.ndim)), ()
        elif left.ndim == 2:
            summed, stacked = (0,), ()
        else:
            summed, stacked = tuple(range(2, left.ndim)), (0,)

        def dot(left: Array, right: Array) -> Array:
            numbers = ((summed, summed), (stacked, stacked))
            return lax.dot_general(left, right, numbers, precision=setting.precision).sum(stacked)

        width = min(step.rows, step.columns)
        return long_dot(dot, left, right, (summed[0], summed[0]), width, setting.sums_in_turn)

    return Backward(before, carried, gradient)


# Turn


def _turn_numbers(step: Turn, operand: Operand) -> dict[Pool, Array]:
    """The angle of each term, in turns."""
    turns = {}
    for pool, terms in step.terms.items():
        speeds = terms.weights
        if pool in step.outer:
            speeds = speeds * device_factors(step.split, step.outer[pool])
        angles = operand.values[pool][: len(speeds)]
        turns[pool] = to_turns(trailing(speeds, angles.ndim) * angles)
    return turns


def _unit_terms(step: Turn, pool: Pool) -> SignedTerms:
    masks, weights = step.terms[pool]
    return SignedTerms(masks, jnp.ones_like(weights))


def _waves(step: Turn, angles: dict[Pool, Array], state: Array, setting: Setting) -> Any:
    """cos φ and sin φ, to broadcast against the state in rows."""
    if sum(map(len, angles.values())) == 1:  # φ is then one angle, with a sign or zero
        ((pool, angle),) = angles.items()
        high, low = sign_tables(_unit_terms(step, pool), len(state), step.run)
        if step.run > 1:  # short tables vectorise over rows; a full one is better not stored
            high, low = setting.fence((high, low))
        signs = trailing((high * low.T).ravel(), state.ndim)
        cos, sin = setting.fence(cos_sin(trailing(angle, state.ndim)))
        waves = jnp.where(signs == 0, 1, cos), signs * sin
    else:
        tables = (
            sum_terms(_unit_terms(step, pool), values, len(state))
            for pool, values in angles.items()
        )
        turns = functools.reduce(jnp.add, (trailing(table, state.ndim) for table in tables))
        # Shared by the batch, they are worth computing once.
        waves = setting.fence(cos_sin(turns)) if turns.size < state.size else cos_sin(turns)
    return (in_rows(wave, step.run) for wave in waves)


def _turned(step: Turn, cos: Array, sin: Array, state: Array, setting: Setting) -> Array:
    rows = in_rows(state, step.run)
    return setting.fence(cos * rows + sin * flipped(rows, step.flip)).reshape(state.shape)


def _turn(step: Turn, angles: dict[Pool, Array], state: Array, setting: Setting) -> Array:
    cos, sin = _waves(step, angles, state, setting)
    return _turned(step, cos, sin, state, setting)


def _turn_back(
    step: Turn, angles: dict[Pool, Array], state: Array, cotangent: Array, setting: Setting
) -> Backward:
    cos, sin = _waves(step, angles, state, setting)

    def gradient() -> dict[Pool, Array]:
        # The derivative of the output by φ is the output's own partner.
        rows = in_rows(cotangent, step.run) * flipped(in_rows(state, step.run), step.flip)
        products = setting.fence(rows).reshape(state.shape)
        totals = {
            pool: term_totals(_unit_terms(step, pool), products, setting) for pool in step.terms
        }
        return {pool: 2 * math.pi * unbatched_like(angles[pool], totals[pool]) for pool in totals}

    before, carried = (_turned(step, cos, -sin, x, setting) for x in (state, cotangent))
    return Backward(before, carried, gradient)


# Pair


def _pair_numbers(step: Pair, operand: Operand) -> Array:
    return operand.values[step.pool][0]


def _turn_pairs(step: Pair, angle: Array, states: Sequence[Array], setting: Setting) -> Any:
    """Each of `states` turned by `angle`, and the amplitudes of each that took part."""
    index = outer_xor(step.parts).reshape((2, -1, 2) if step.run == 1 else (2, -1))
    rows = [in_rows(state, step.run) for state in states]
    # Fenced, the reads finish first, and the writes can then be in place.
    index, rows, taken = setting.fence((index, rows, [take_rows(each, index) for each in rows]))
    angles = _pair_speeds(step, taken[0]) * angle.reshape(
        (1,) * (taken[0].ndim - angle.ndim) + angle.shape
    )
    cos, sin = setting.fence((jnp.cos(angles), jnp.sin(angles)))
    turned = (cos * pairs + sin * _pair_partners(step, pairs) for pairs in taken)
    results = [
        put_rows(each, index, pairs).reshape(states[0].shape) for each, pairs in zip(rows, turned)
    ]
    return results, taken


def _pair_speeds(step: Pair, pairs: Array) -> Array:
    return trailing(step.speeds[:, None], pairs.ndim)


def _pair_partners(step: Pair, pairs: Array) -> Array:
    return jnp.flip(pairs, (0, 2) if step.times_i else 0)


def _pair(step: Pair, angle: Array, state: Array, setting: Setting) -> Array:
    return _turn_pairs(step, angle, [state], setting)[0][0]


def _pair_back(
    step: Pair, angle: Array, state: Array, cotangent: Array, setting: Setting
) -> Backward:
    (before, carried), (pairs, cotangents) = _turn_pairs(step, -angle, [state, cotangent], setting)

    def gradient() -> Array:
        slopes = setting.fence(_pair_speeds(step, pairs) * _pair_partners(step, pairs))
        summed = tuple(range(pairs.ndim - angle.ndim))
        if angle.ndim:
            return (cotangents * slopes).sum(summed)
        return jnp.tensordot(cotangents, slopes, (summed, summed), precision=HIGHEST)

    return Backward(before, carried, gradient)


_RULES = {
    AllToAll: ALL_TO_ALL_RULES,
    Grow: Rules(_grow, _grow_back),
    Gather: Rules(_gather, _gather_back),
    Window: Rules(_window, _window_back, _window_numbers),
    Turn: Rules(_turn, _turn_back, _turn_numbers),
    Pair: Rules(_pair, _pair_back, _pair_numbers),
    Register: REGISTER_RULES,
    Multiplexer: MULTIPLEXER_RULES,
}


def is_reversible(step: Step) -> bool:
    return not isinstance(step, Register) or step.unitary


def _in_turn(step: Step, numbers: Any, states: Sequence[Array], setting: Setting) -> Any:
    """Holds a step back until the one before it is done, where that is worth its cost."""
    if states[0].size >= SMALL_STATE:  # its tables too, or its indices would be computed early
        return setting.fence((step, numbers, states))
    held = (numbers, states) if isinstance(step, Window) else setting.fence((numbers, states))
    return step, *held


def step_forward(step: Step, operand: Operand, state: Array, setting: Setting) -> Array:
    rules = _RULES[type(step)]
    step, numbers, (state,) = _in_turn(step, rules.numbers(step, operand), [state], setting)
    return rules.forward(step, numbers, state, setting)


def step_backward(
    step: Step, operand: Operand, state: Array, cotangent: Array, trained: bool, setting: Setting
) -> tuple[Array, Array, Operand]:
    """The step's input, and the cotangents of that input and of `operand`."""
    rules = _RULES[type(step)]
    numbers, pull = jax.vjp(functools.partial(rules.numbers, step), operand)
    step, numbers, pair = _in_turn(step, numbers, [state, cotangent], setting)
    *pair, gradient = rules.backward(step, numbers, *pair, setting)
    if not trained:
        return pair[0], pair[1], jax.tree.map(jnp.zeros_like, operand)
    found = gradient()
    if state.size >= SMALL_STATE or not isinstance(step, Window):
        found, pair = setting.fence((found, pair))
    return pair[0], pair[1], pull(found)[0]
