"""What a pair of hand-written sweeps must offer to be run by the primitive."""

import abc
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from jax import Array

from qjax._arrays.xla import Target


class Context(NamedTuple):
    """What a sweep knows when it is traced."""

    target: Target
    batch: tuple[int, ...]  # the trailing axes of the results, and of every per-sample operand
    per_sample: tuple[bool, ...]  # for each operand
    samples: int  # counting too any vmap that is applied around the sweep


class Rule(Protocol):
    """A hashable function of arrays with one result. Its last operand is a state."""

    is_linear: ClassVar[bool]  # in that state

    def shapes(self) -> Sequence[tuple[int, ...]]:
        """For one sample: the shape of the result, then of anything else that `backward` needs."""
        ...

    def forward(self, context: Context, operands: Sequence[Array]) -> Sequence[Array]:
        """The arrays whose shapes `shapes` gives, for the whole batch."""
        ...

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> Sequence[Array]:
        """The cotangents of the operands numbered `wanted`."""
        ...


class HostRule(abc.ABC):
    """A `Rule` with a second pair of sweeps, for concrete arrays; see `host`.

    Its operands may have any dtype. On the host, each array has a last axis of samples, whose size
    is 1 if they share it.
    """

    @abc.abstractmethod
    def dtypes(self) -> Sequence[np.dtype]:
        """Of the arrays whose shapes `shapes` gives."""

    @abc.abstractmethod
    def fits(self, samples: int) -> bool:
        """Whether the host has room for a sweep of so many samples."""

    @abc.abstractmethod
    def accepts(self, operands: Sequence[np.ndarray], samples: int, is_backward: bool) -> bool:
        """Whether to run this sweep on the host. It is asked once before each."""

    @abc.abstractmethod
    def forward_on_host(self, operands: Sequence[np.ndarray], samples: int) -> list[np.ndarray]: ...

    @abc.abstractmethod
    def backward_on_host(
        self,
        operands: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        cotangent: np.ndarray,
        wanted: Sequence[int],
        samples: int,
    ) -> list[np.ndarray]:
        """The cotangents of the operands numbered `wanted`, each for every sample."""
