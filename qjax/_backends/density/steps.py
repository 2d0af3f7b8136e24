"""The passes over a Pauli vector. Each is linear in it, and none is ever undone."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._arrays.pauli_basis import from_pauli_vector, to_pauli_vector
from qjax._arrays.planes import from_planes, to_planes
from qjax._arrays.xla import HIGHEST, Target, stored_transpose
from qjax._autodiff.primitive import run_rule
from qjax._backends.density.transfer import pauli_eigenvalues
from qjax._backends.fused.evolve import Evolve
from qjax._backends.fused.steps.gather import GatherStep
from qjax._backends.fused.steps.step import static
from qjax._backends.fused.steps.window import WindowStep
from qjax._circuit.noise import KrausNoise, PauliNoise
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import AnyAction, Op
from qjax._program.program import OperandType, Ref


class DensityStep:
    """A frozen dataclass and a pytree, as a fused step is. States are `(size, *batch)`."""

    is_matmul: ClassVar[bool] = False

    def forward(self, numbers: Any, state: Array, target: Target) -> Array:
        raise NotImplementedError

    def input_size(self, size: int) -> int:
        return size

    def transposed(self, numbers: Any, cotangent: Array, target: Target) -> Array:
        shape = (self.input_size(len(cotangent)), *cotangent.shape[1:])
        zeros = jnp.zeros_like(cotangent, shape=shape)
        _, pull = jax.vjp(lambda state: self.forward(numbers, state, target), zeros)
        return pull(cotangent)[0]

    def gradient(self, numbers: Any, state: Array, cotangent: Array, target: Target) -> Any:
        """The cotangent of `numbers`, from the step's input and its output's cotangent."""
        _, pull = jax.vjp(lambda numbers: self.forward(numbers, state, target), numbers)
        return pull(cotangent)[0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SharedWindow(DensityStep):
    """The fused back end's matmul. With one column, it adds a wire."""

    window: WindowStep

    is_matmul: ClassVar[bool] = True

    def forward(self, numbers: Array, state: Array, target: Target) -> Array:
        return self.window.forward(numbers, state, target)

    def transposed(self, numbers: Array, cotangent: Array, target: Target) -> Array:
        return self.window.forward(stored_transpose(numbers, target), cotangent, target)

    def gradient(self, numbers: Array, state: Array, cotangent: Array, target: Target) -> Array:
        return self.window.outer_product(cotangent, state, target)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PerSampleWindow(DensityStep):
    """As `SharedWindow`, with a matrix of shape `(rows, columns, batch)`."""

    before: int = static()

    def _fold(self, state: Array, size: int) -> Array:
        return state.reshape(self.before, size, -1, state.shape[-1])

    def forward(self, numbers: Array, state: Array, target: Target) -> Array:
        columns = numbers.shape[1]
        folded = self._fold(state, columns)
        if columns > 4:
            result = jnp.einsum("ijb,ajnb->ainb", numbers, folded, precision=target.precision)
        else:  # So small a product is faster elementwise, along the batch.
            terms = [numbers[None, :, j, None] * folded[:, None, j] for j in range(columns)]
            result = sum(terms[1:], terms[0])
        return result.reshape(-1, state.shape[-1])

    def transposed(self, numbers: Array, cotangent: Array, target: Target) -> Array:
        return self.forward(numbers.swapaxes(0, 1), cotangent, target)

    def gradient(self, numbers: Array, state: Array, cotangent: Array, target: Target) -> Array:
        left, right = self._fold(cotangent, numbers.shape[0]), self._fold(state, numbers.shape[1])
        return jnp.einsum("ainb,ajnb->ijb", left, right, precision=target.precision)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Reorder(DensityStep):
    gather: GatherStep

    def forward(self, numbers: None, state: Array, target: Target) -> Array:
        return self.gather.forward(None, state, target)

    def transposed(self, numbers: None, cotangent: Array, target: Target) -> Array:
        return self.gather.adjoint(None, cotangent, cotangent, target).cotangent


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KeepLetters(DensityStep):
    """Keeps one or two entries of the axis of `size` that follows axes of `before` in all."""

    before: int = static()
    size: int = static()
    picks: tuple[int, ...] = static()

    def forward(self, numbers: None, state: Array, target: Target) -> Array:
        first, last = self.picks[0], self.picks[-1]
        folded = state.reshape(self.before, self.size, -1, *state.shape[1:])
        kept = lax.slice_in_dim(folded, first, last + 1, max(1, last - first), axis=1)
        return kept.reshape(-1, *state.shape[1:])

    def input_size(self, size: int) -> int:
        return size // len(self.picks) * self.size


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WideStep(DensityStep):
    """An operation on the first wires that is too wide for a transfer matrix.

    Those wires turn into an ordinary matrix, for each word on the others, and then back.
    """

    action: AnyAction = static()
    per_sample: bool = static()

    def forward(self, numbers: Array, state: Array, target: Target) -> Array:
        if not self.per_sample:
            return self._apply(numbers, state, target)
        return jax.vmap(functools.partial(self._apply, target=target), -1, -1)(numbers, state)

    def _apply(self, numbers: Array, state: Array, target: Target) -> Array:
        action = self.action
        folded = state.reshape(4 ** len(action.bases), -1)
        if isinstance(action, PauliNoise):
            return (pauli_eigenvalues(action, [numbers])[:, None] * folded).reshape(state.shape)
        rho = from_pauli_vector(folded)
        if isinstance(action, KrausNoise):
            rho = jnp.einsum("kab,bcn,kdc->adn", numbers, rho, numbers.conj(), precision=HIGHEST)
        else:
            # ρ is Hermitian, so `U ρ U†` is `U (U ρ)†`.
            half = self._on_columns(numbers, rho, target)
            rho = self._on_columns(numbers, half.conj().swapaxes(0, 1), target)
        return to_pauli_vector(rho).reshape(state.shape)

    def _on_columns(self, numbers: Array, matrices: Array, target: Target) -> Array:
        """Runs the gate on the fused back end, with each column as a state."""
        wires = tuple(range(len(self.action.bases)))
        operand = OperandType(numbers.shape, 1, jnp.iscomplexobj(numbers))
        program = LoweredProgram(
            (Op(self.action, wires, Ref(0, 0)),), wires, (operand,), False, None
        )

        def on_column(column: Array) -> Array:
            return from_planes(
                run_rule(Evolve(program, target.precision), numbers, to_planes(column))
            )

        columns = matrices.reshape(len(matrices), -1)
        return jax.vmap(on_column, -1, -1)(columns).reshape(matrices.shape)
