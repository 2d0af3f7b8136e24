"""What the rules of a kind of step take and return."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from qjax._compiler.steps import Pool


class Operand(NamedTuple):
    """The numbers that one step is given. In a table they are padded, and may not all be its."""

    matrix: Array | None
    values: dict[Pool, Array]


class Backward(NamedTuple):
    state: Array
    cotangent: Array
    # Called only if something in the step is trained, as it costs another pass.
    gradient: Callable[[], Any] = lambda: None


class Rules(NamedTuple):
    forward: Callable[..., Array]
    backward: Callable[..., Backward]
    numbers: Callable[[Any, Operand], Any] = lambda step, operand: None
