"""Mixed states."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qjax._circuit.guards import SLACK
from qjax._circuit.values import as_numbers, is_hermitian, is_traced


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, init=False, repr=False)
class DensityMatrix:
    """Marks `rho`, of shape `(..., 2**n, 2**n)`, as a mixed state or a batch of them.

    It is taken wherever a source or `initial` is. A bare array is always read as state vectors.

    >>> qj.probs(qj.Circuit(1, [qj.X(0)]), initial=qj.DensityMatrix(np.diag([0.75, 0.25])))
    Array([0.25, 0.75], dtype=float32)
    """

    matrix: Any

    def __init__(self, rho: ArrayLike | list[Any]) -> None:
        matrix = as_numbers(rho, "rho of DensityMatrix")
        shape = np.shape(matrix)
        if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] < 2 or shape[-1].bit_count() != 1:
            raise ValueError(
                f"rho of DensityMatrix must be square, of shape (..., 2**n, 2**n), but has shape "
                f"{shape}. Pass a state vector as it is, with no DensityMatrix around it."
            )
        if not is_traced(matrix) and np.size(matrix) and not is_hermitian(matrix, SLACK):
            raise ValueError(
                "rho of DensityMatrix must be Hermitian, but differs from its conjugate transpose. "
                "For a state ψ it is outer(ψ, ψ.conj())."
            )
        self.__dict__["matrix"] = matrix

    @property
    def num_wires(self) -> int:
        return np.shape(self.matrix)[-1].bit_length() - 1

    def tree_flatten(self) -> tuple[tuple[Any], None]:
        return (self.matrix,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Iterable[Any]) -> "DensityMatrix":
        state = object.__new__(cls)
        (state.__dict__["matrix"],) = leaves
        return state

    def __repr__(self) -> str:
        return f"DensityMatrix(shape {np.shape(self.matrix)})"


def batch_shape(state: Any) -> tuple[int, ...]:
    """The leading axes of state vectors or of a `DensityMatrix`. None is one state."""
    if isinstance(state, DensityMatrix):
        return np.shape(state.matrix)[:-2]
    return () if state is None else np.shape(state)[:-1]


def squared_norm(state: Array | DensityMatrix) -> Array:
    """Of one state vector, or the trace of one density matrix."""
    if isinstance(state, DensityMatrix):
        return state.matrix.trace().real
    return (state * state.conj()).real.sum()
