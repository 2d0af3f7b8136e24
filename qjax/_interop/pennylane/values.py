"""The numbers that PennyLane's operators hold, and the checks on them."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

from qjax._circuit.values import ROUNDINGS, is_traced

# A matrix or a state that was typed with four digits passes.
UNITARY_TOLERANCE = 1e-3
# This is relative to the largest entry. A matrix that was computed in single precision passes.
HERMITIAN_TOLERANCE = 1e-5


class UnsupportedError(qml.exceptions.DeviceError, ValueError):
    """A `ValueError`, as elsewhere in qjax, and what PennyLane expects of a device."""


# Whether a value is of these types is quicker to tell than whether it is JAX's.
_NUMPY_TYPES = frozenset({float, int, np.float64, np.float32, np.ndarray})


def is_jax(value: Any) -> bool:
    return type(value) not in _NUMPY_TYPES and isinstance(value, jax.Array)


def is_numpy_real(value: Any) -> bool:
    """Whether a value is already `plain`, and is of a real type."""
    if type(value) is np.ndarray:
        return value.dtype.kind == "f"
    return type(value) in _NUMPY_TYPES


def plain(value: Any) -> Any:
    """A Python number, a NumPy array or a JAX array, from any framework's tensor."""
    if type(value) in _NUMPY_TYPES or isinstance(
        value, int | float | complex | np.generic | jax.Array
    ):
        return value
    if qml.math.get_interface(value) == "torch":
        value = value.resolve_conj().resolve_neg()  # NumPy cannot read torch's lazy views.
    return np.asarray(value if isinstance(value, np.ndarray) else qml.math.to_numpy(value))


def may_vary(value: Any) -> bool:
    """Whether a framework may differentiate by `value`, or run the program with another."""
    return is_traced(value) or qml.math.requires_grad(value)


def is_differentiated(value: Any) -> bool:
    # PennyLane's own arrays ask for a gradient by default, also where none is being taken.
    return qml.math.requires_grad(value) and not isinstance(value, np.ndarray)


def known(value: Any) -> Any:
    """A plain value in NumPy, or the tracer if its value is not known. `jax.grad` alone knows."""
    concrete = value.to_concrete_value() if is_traced(value) else value
    return value if concrete is None else np.asarray(concrete)


def numpy_unless_jax(*values: Any) -> Any:
    """NumPy, which keeps double precision and compiles nothing, unless a value is JAX's."""
    return jnp if any(map(is_jax, values)) else np


def is_real(value: Any) -> Any:
    """Whether the imaginary parts of a plain value are no more than rounding."""
    value = known(value)
    xp = numpy_unless_jax(value)
    largest = xp.abs(value).max(initial=0)
    rounding = ROUNDINGS * np.finfo(np.result_type(value.dtype, np.complex64)).eps * largest
    # Doubles may have been computed in single precision, but a huge one must not excuse a whole
    # imaginary part. The 1e-14 is for numbers that have cancelled, of which only rounding is left.
    single_rounding = 1e-7 * xp.minimum(largest, 1)
    tolerance = 1e-14 + xp.maximum(rounding, single_rounding)
    return ~(xp.abs(value.imag) > tolerance).any()


class Checks:
    """The rules that imported numbers must meet. A broken rule is an error at once if it can be.

    A rule on traced numbers has to wait for the run. Whoever reads the operators then multiplies
    the outcome by `factor()`. A NaN in the one gate would not do, because the compiler leaves out
    gates that cannot change what is measured.
    """

    def __init__(self) -> None:
        self._pending: list[jax.Array] = []

    def factor(self) -> jax.Array | None:
        """1 if the traced numbers meet every rule, NaN if not, and None if none had to wait."""
        if not self._pending:
            return None
        return jnp.where(jnp.array(self._pending).all(), 1.0, jnp.nan)

    def require(self, holds: Any, message: str) -> None:
        if is_traced(holds):
            self._pending.append(holds)
        elif not holds:
            raise UnsupportedError(message)

    def real_part(self, value: Any, message: str) -> Any:
        """PennyLane leaves real numbers in complex types, so only their values can tell."""
        if not np.iscomplexobj(value):
            return value
        self.require(is_real(value), message)
        return value.real

    def require_near(self, value: Any, target: Any, message: str) -> None:
        """Requires that `value`, which is made of `known` numbers, is `target` to three digits."""
        self.require((abs(value - target) <= UNITARY_TOLERANCE).all(), message)

    def require_unitary(self, matrix: Any, message: str) -> None:
        matrix = known(matrix)
        xp = numpy_unless_jax(matrix)
        precision = {"precision": "highest"} if xp is jnp else {}
        product = xp.matmul(matrix.conj().mT, matrix, **precision)
        self.require_near(
            product, np.broadcast_to(np.eye(matrix.shape[-1]), product.shape), message
        )
