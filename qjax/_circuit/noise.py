"""The three things that a channel can be: random Pauli words, relaxation, or Kraus operators.

A row of the channel table only turns its rates into the numbers of one of these. So a back end
needs three rules, however many channels there are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from qjax._circuit.guards import SLACK


class RateRule(NamedTuple):
    """A condition on a channel's rates."""

    text: str  # It completes "needs …" in an error.
    margin: Callable[..., Any]  # of the rates, in NumPy or JAX; negative where the rule is broken


@dataclass(frozen=True)
class Noise:
    """The action of a channel. Unlike a gate's, it takes all of the channel's parameters."""

    bases: str  # for each wire, the Pauli basis in which every Kraus operator is diagonal
    rules: tuple[RateRule, ...] = ()
    # A traced table may not keep the trace, and its gradient has directions that do not.
    keeps_trace: bool = True

    @property
    def item(self) -> tuple[int, ...]:
        """The shape of each parameter of one channel."""
        return ()

    def controlled(self, values: str) -> Self:
        assert not values, "ctrl refuses channels."
        return self

    def inverted(self) -> Self:
        raise AssertionError("adjoint refuses channels.")

    def _nan_unless_valid(self, values: Array, rates: Sequence[Array]) -> Array:
        """`values`, with NaN along the last axis for each channel whose rates break a rule."""
        for rule in self.rules:
            is_valid = rule.margin(*rates) >= -SLACK
            # A product makes the gradient NaN too, where a selection would make it zero.
            values = values * jnp.sqrt(2.0 * is_valid - 1.0).astype(values.dtype)[..., None]
        return values


@dataclass(frozen=True, kw_only=True)
class PauliNoise(Noise):
    """Applies one of some Pauli words at random."""

    # With no words, the one parameter is a table of the probabilities of all of them.
    words: tuple[str, ...] = ()
    from_rates: Callable[..., Sequence[Array]] = lambda: ()

    @property
    def item(self) -> tuple[int, ...]:
        return () if self.words else (4 ** len(self.bases),)

    def probabilities(self, *rates: Array) -> Array:
        """Of each word, on a last axis."""
        found = jnp.stack(self.from_rates(*rates), axis=-1) if self.words else rates[0]
        return self._nan_unless_valid(found, rates)


@dataclass(frozen=True, kw_only=True)
class Relaxation(Noise):
    """On one wire, moves population between 0 and 1, and scales the coherence between them."""

    from_rates: Callable[..., Sequence[Any]]

    def transitions(self, *rates: Array) -> Array:
        """On a last axis: the chance that 0 turns to 1, that 1 turns to 0, and that scale."""
        found = jnp.stack(jnp.broadcast_arrays(*self.from_rates(*rates)), axis=-1)
        return self._nan_unless_valid(found, rates)


@dataclass(frozen=True, kw_only=True)
class KrausNoise(Noise):
    """`ρ ↦ Σ K ρ K†`, for a stack of `count` matrices."""

    count: int

    @property
    def item(self) -> tuple[int, ...]:
        size = 1 << len(self.bases)
        return self.count, size, size
