"""Rotations of one wire on arrays of any shape, for the multiplexer in Pallas and in XLA."""

import functools
import operator
from collections.abc import Sequence

from jax import Array

# The real and imaginary parts of the amplitudes where the target is 0, then where it is 1.
Reals = Sequence[Array]
HalfAngles = Sequence[tuple[Array, Array]]  # the cosine and sine of half of each angle


def _partner(axis: str, reals: Reals) -> Reals:
    """`-i P ψ` for the Pauli matrix P of `axis`."""
    real0, imaginary0, real1, imaginary1 = reals
    if axis == "X":
        return imaginary1, -real1, imaginary0, -real0
    if axis == "Y":
        return -real1, -imaginary1, real0, imaginary0
    return imaginary0, -real0, -imaginary1, real1


def _rotated(axis: str, cos: Array, sin: Array, reals: Reals) -> Reals:
    """`(cos - i sin P) ψ`."""
    return [cos * own + sin * other for own, other in zip(reals, _partner(axis, reals))]


def rotate(axes: str, half_angles: HalfAngles, state: Reals) -> Reals:
    """`exp(-i t P / 2)` for each of `axes` in turn."""
    for axis, (cos, sin) in zip(axes, half_angles):
        state = _rotated(axis, cos, sin, state)
    return state


def inverted(axes: str, half_angles: HalfAngles) -> tuple[str, HalfAngles]:
    """The rotations that undo these."""
    return axes[::-1], [(cos, -sin) for cos, sin in half_angles[::-1]]


def unrotate(axes: str, half_angles: HalfAngles, state: Reals) -> Reals:
    """The inverse of `rotate`."""
    return rotate(*inverted(axes, half_angles), state)


def axis_gradients(state: Reals, cotangent: Reals) -> dict[str, Array]:
    """For each axis, the gradient by the angle of one more rotation about it."""
    gradients = {}
    for axis in "XYZ":
        # At an angle of zero, the derivative of `exp(-i t P / 2) ψ` is `-i P ψ / 2`.
        products = map(operator.mul, cotangent, _partner(axis, state))
        gradients[axis] = 0.5 * functools.reduce(operator.add, products)
    return gradients


def angle_gradients(axes: str, half_angles: HalfAngles, final: dict[str, Array]) -> list[Array]:
    """The gradient by each angle, from the `final` gradients by axis.

    Those are the components of a vector, which turns back through each rotation as it is undone.
    """
    by_axis, found = dict(final), []
    for axis, (cos, sin) in zip(axes[::-1], half_angles[::-1]):
        found.append(by_axis[axis])
        first, second = {"X": "YZ", "Y": "ZX", "Z": "XY"}[axis]
        # The vector turns by the whole angle, where the state turns by half of it.
        cos, sin = cos * cos - sin * sin, 2 * cos * sin
        a, b = by_axis[first], by_axis[second]
        by_axis[first], by_axis[second] = cos * a + sin * b, cos * b - sin * a
    return found[::-1]
