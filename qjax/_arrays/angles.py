"""Angles in turns, of which one is 2π radians. Whole turns then drop out exactly."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

# 1 / 2π, as two parts of 12 bits and the remainder.
_PER_RADIAN = (2607 / 2**14, 2435 / 2**26, 1 / math.tau - 2607 / 2**14 - 2435 / 2**26)


@jax.custom_jvp
@jax.jit
def to_turns(radians: Array) -> Array:
    """An angle in turns, less its whole turns, so that adding it to others does not blur them."""

    def fraction(turns: Array) -> Array:
        return turns - jnp.rint(turns)

    if radians.dtype != jnp.float32:
        return fraction(radians / math.tau)
    # Two numbers of 12 bits have an exact product, so a large angle keeps its own digits too.
    high = lax.reduce_precision(radians, exponent_bits=8, mantissa_bits=11)
    low = radians - high
    first, second, rest = _PER_RADIAN
    small = fraction(low * second + radians * rest)
    middle = fraction(high * second) + fraction(low * first)
    return fraction(high * first) + (middle + small)


to_turns.defjvp(lambda primals, tangents: (to_turns(*primals), tangents[0] / math.tau))


@jax.jit
def cos_sin(turns: Array) -> tuple[Array, Array]:
    """Of an angle in turns. Exact at each quarter, and vectorised where XLA's own are not."""
    quarters = jnp.rint(4 * turns)
    angle = (turns - quarters / 4) * (2 * math.pi)
    if angle.dtype == jnp.float32:
        cos, sin, square = 1 / math.factorial(10), 1 / math.factorial(11), angle * angle
        for power in range(8, -1, -2):  # Taylor series, by Horner's rule
            cos = 1 / math.factorial(power) - square * cos
            sin = 1 / math.factorial(power + 1) - square * sin
        sin = angle * sin
    else:
        cos, sin = jnp.cos(angle), jnp.sin(angle)
    # Each quarter turn takes (cos, sin) to (-sin, cos).
    quadrant = quarters - 4 * jnp.floor(quarters / 4)
    odd = (quadrant == 1) | (quadrant == 3)
    cos, sin = jnp.where(odd, -sin, cos), jnp.where(odd, cos, sin)
    return jnp.where(quadrant < 2, cos, -cos), jnp.where(quadrant < 2, sin, -sin)
