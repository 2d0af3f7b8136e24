"""What a readout is given, and what it must offer."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from qjax._circuit.actions import ArrayAction
from qjax._circuit.wires import Wires
from qjax._compiler.device_actions import Split
from qjax._compiler.lowering import lower
from qjax._compiler.operations import all_ops
from qjax._compiler.program import Program

_NORM_ROUNDINGS = 100  # by which the squared norm of a normalised state may miss 1


class FinalState(NamedTuple):
    """One sample's state, or one device's part of it. A whole state has no global wires."""

    planes: Array  # the real parts of the amplitudes, then the imaginary parts
    program: Program
    start: Array  # the planes that `program` started from

    @property
    def wires(self) -> Wires:
        """Those that `planes` holds, most significant first."""
        return lower(self.program).wires

    @property
    def split(self) -> Split:
        return self.program.split

    def over_devices(self, share: Array) -> Array:
        """The sum of every device's `share`."""
        return lax.psum(share, self.split.axes) if self.split.wires else share

    def exact_norm(self) -> Array:
        """`⟨ψ|ψ⟩` without the rounding that unitary gates add, and 1 if it is 1 to rounding."""
        actions = (op.action for op in all_ops(lower(self.program).items))
        matrices = [a for a in actions if isinstance(a, ArrayAction) and a.holds_matrices]
        before, after = (self.over_devices(jnp.square(x).sum()) for x in (self.start, self.planes))
        value = before if all(matrix.unitarity == "known" for matrix in matrices) else after
        is_one = jnp.abs(value - 1) < _NORM_ROUNDINGS * jnp.finfo(value.dtype).eps
        # The gradient of a unitary matrix also points in directions that change the norm.
        varying = after if matrices else before
        change = varying - lax.stop_gradient(varying)
        return lax.stop_gradient(jnp.where(is_one, 1, value)) + change


class Readout:
    """A hashable function of a final state, and of numbers of its own."""

    def __call__(self, state: FinalState, numbers: Any) -> Array:
        raise NotImplementedError

    def is_split(self, split: Split) -> bool:
        """Whether each device returns a part of the result, and not the whole."""
        return False

    def count_words(self) -> int:
        return 0
