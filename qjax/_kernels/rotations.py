"""Rotations of one wire on arrays of any shape, for the multiplexer's kernel and its twin alike."""

import functools
import operator
from collections.abc import Sequence

from jax import Array

# The real and imaginary parts of the amplitudes where the target is 0, then where it is 1.
Quad = Sequence[Array]
Waves = Sequence[tuple[Array, Array]]  # the cosine and sine of half of each angle


def _partner(axis: str, quad: Quad) -> Quad:
    """`-i P ψ` for the Pauli matrix P of `axis`."""
    real0, imaginary0, real1, imaginary1 = quad
    if axis == "X":
        return imaginary1, -real1, imaginary0, -real0
    if axis == "Y":
        return -real1, -imaginary1, real0, imaginary0
    return imaginary0, -real0, -imaginary1, real1


def _turned(axis: str, cos: Array, sin: Array, quad: Quad) -> Quad:
    return [cos * own + sin * other for own, other in zip(quad, _partner(axis, quad))]


def rotate(axes: str, waves: Waves, state: Quad) -> Quad:
    """`exp(-i t P / 2)` for each of `axes` in turn."""
    for axis, (cos, sin) in zip(axes, waves):
        state = _turned(axis, cos, sin, state)
    return state


def unrotate(axes: str, waves: Waves, state: Quad) -> Quad:
    return rotate(axes[::-1], [(cos, -sin) for cos, sin in waves[::-1]], state)


def torques(state: Quad, cotangent: Quad) -> dict[str, Array]:
    """For each axis, the gradient by the angle of one more rotation about it."""
    products = {axis: map(operator.mul, cotangent, _partner(axis, state)) for axis in "XYZ"}
    return {axis: 0.5 * functools.reduce(operator.add, terms) for axis, terms in products.items()}


def slopes(axes: str, waves: Waves, final: dict[str, Array]) -> list[Array]:
    """The gradient by each angle, from the `final` torques, which turn back like a vector."""
    torque, found = dict(final), []
    for axis, (cos, sin) in zip(axes[::-1], waves[::-1]):
        found.append(torque[axis])
        first, second = {"X": "YZ", "Y": "ZX", "Z": "XY"}[axis]
        cos, sin = cos * cos - sin * sin, 2 * cos * sin
        a, b = torque[first], torque[second]
        torque[first], torque[second] = cos * a + sin * b, cos * b - sin * a
    return found[::-1]
