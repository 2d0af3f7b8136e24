"""Which operations have a real matrix, and so keep a real state real."""

import functools
import math

import numpy as np

from qjax._circuit.actions import Constant, Rotation
from qjax._program.operations import AnyAction

HADAMARD = Constant.of(np.sqrt(0.5) * np.array([[1, 1], [1, -1]]))


@functools.lru_cache(maxsize=1 << 12)
def is_real(action: AnyAction) -> bool:
    """Whether the matrix is real at every angle. An array may always be complex."""
    # A subclass for a split state has further factors, which may be imaginary.
    if type(action) is Constant:
        return not action.target.imag.any()
    if type(action) is not Rotation:
        return False
    if action.is_diagonal:
        return _is_sign(action)
    # The rotation is exp(i t G), and an odd number of Y's makes a word imaginary.
    return all(word.count("Y") % 2 == 1 for _, word in action.terms)


def _is_sign(action: Rotation) -> bool:
    """Z and CZ are fixed phases of π."""
    return action.fixed and all(abs(speed) == math.pi for speed, _ in action.terms)
