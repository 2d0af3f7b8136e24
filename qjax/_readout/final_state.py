"""What a readout is given, and what it must offer."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from qjax._arrays.memory import Copies
from qjax._circuit.wires import Wires
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import all_ops
from qjax._sharding.split import Split


class FinalState(NamedTuple):
    """One sample's state, or one device's part of it. A whole state has no global wires."""

    planes: Array  # the amplitudes' real parts, then any imaginary parts: a real program has none
    program: LoweredProgram  # which made it
    split: Split
    start: Array  # the planes that `program` started from
    operands: list[Array]

    @property
    def wires(self) -> Wires:
        """Those that `planes` holds, most significant first."""
        return self.program.wires

    def as_complex(self) -> "FinalState":
        """The same state with both planes."""
        if not self.program.is_real:
            return self
        program = dataclasses.replace(self.program, is_real=False)
        return self._replace(planes=jnp.pad(self.planes, (0, len(self.planes))), program=program)

    def over_devices(self, share: Array) -> Array:
        """The sum of every device's `share`."""
        return lax.psum(share, self.split.axes) if self.split.wires else share

    @property
    def keeps_norm(self) -> bool:
        return all(op.is_unitary for op in all_ops(self.program.items))

    def exact_norm(self) -> Array:
        """`⟨ψ|ψ⟩`, without the rounding that unitary gates add."""
        before, after = (self.over_devices(jnp.square(x).sum()) for x in (self.start, self.planes))
        if not self.keeps_norm:
            return after
        matrices = [array for array in self.operands if jnp.iscomplexobj(array)]
        return _unchanged_norm(before, after, matrices)


@jax.custom_jvp
def _unchanged_norm(before: Array, after: Array, matrices: list[Array]) -> Array:
    return before


@functools.partial(_unchanged_norm.defjvp, symbolic_zeros=True)
def _unchanged_norm_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The gradient of a unitary matrix also points in directions that change the norm."""
    d_before, d_after, d_matrices = tangents
    is_fixed = all(isinstance(change, SymbolicZero) for change in d_matrices)
    return _unchanged_norm(*primals), instantiated(d_before if is_fixed else d_after)


def instantiated(tangent: Any) -> Any:
    return ad.zeros_like_aval(tangent.aval) if isinstance(tangent, SymbolicZero) else tangent


class Readout:
    """A hashable function of a final state, and of numbers of its own."""

    def __call__(self, state: FinalState, numbers: Any) -> Array:
        raise NotImplementedError

    def is_split(self, split: Split) -> bool:
        """Whether each device returns a part of the result, and not the whole."""
        return False

    def takes_real(self) -> bool:
        """Whether it can read a state that has no imaginary parts."""
        return False

    def copies(self) -> Copies:
        """Of the state, that a simulation with this readout holds."""
        return Copies()

    def count_words(self) -> int:
        return 0
