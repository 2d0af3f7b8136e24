"""PennyLane's operators, QNodes and device interface."""

from typing import Any

import jax.core
from jax.extend.core import concrete_or_error

from qjax._circuit.values import is_traced


def _is_concrete(value: Any) -> bool:
    return not is_traced(value) or value.to_concrete_value() is not None


# PennyLane 0.45 calls these on JAX arguments in many constructors and decompositions, but
# JAX 0.10 deprecates them and 0.11 removes them.
jax.core.__dict__.setdefault("is_concrete", _is_concrete)
jax.core.__dict__.setdefault("concrete_or_error", concrete_or_error)
