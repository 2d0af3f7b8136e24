"""What the steps share that apply one array to a register of wires.

The state is real, with its wires in the order controls, PLANE, register. Or, for the direct back
end, it is complex with its batch axes leading, and the register comes last, with no controls.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from qjax._arrays.planes import PLANE
from qjax._arrays.xla import Target
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import Pool, StepInputs
from qjax._backends.fused.steps.step import (
    Group,
    Label,
    PlacedGroup,
    Step,
    Undone,
    static,
    with_leading,
)
from qjax._circuit.actions import ArrayAction, Constant
from qjax._circuit.wires import Wires
from qjax._sharding.actions import DeviceArray, device_part


@dataclass(frozen=True)
class RegisterStep(Step):
    """A subclass says how its array acts on the part of the state where the controls hold."""

    action: ArrayAction | Constant = static()
    pool: Pool | None = static()  # None for a fixed matrix
    is_unitary: bool = static()  # If so, the adjoint rule undoes the step.

    name: ClassVar[str] = "register"
    compile_time: ClassVar[float] = 0.08

    @classmethod
    def needs_order(cls, batch: int, is_uniform: bool) -> bool:
        return True

    @classmethod
    def preferred_order(cls, group: Group, order: Wires) -> Wires:
        ((action, wires, *_),) = group.ops
        assert isinstance(action, ArrayAction | Constant)
        controls = len(action.controls)
        return with_leading([*wires[:controls], PLANE, *wires[controls:]], order)

    @classmethod
    def count_numbers(cls, group: Group) -> int:
        return 4 ** len(group.wires)

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        return cls.build(placed, conditions, in_table=True)  # It is all static.

    @classmethod
    def label(cls, placed: PlacedGroup, conditions: Conditions) -> Label:
        return Label(cls.name, placed.group.ops[0].wires)

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Self:
        (op,) = placed.group.ops
        assert isinstance(op.action, ArrayAction | Constant)
        return cls(op.action, conditions.pool(op) if op.ref else None, op.is_unitary)

    @property
    def is_reversible(self) -> bool:
        return self.is_unitary

    def numbers(self, inputs: StepInputs) -> Array | None:
        if self.pool is None or isinstance(self.action, Constant):
            return None
        array = inputs.values[self.pool][0]
        if isinstance(self.action, DeviceArray):
            array = device_part(self.action, array)
        return self.dagger(array) if self.action.inverse else array

    def forward(self, numbers: Array | None, state: Array, target: Target) -> Array:
        part, put_back = self._controlled_part(state)
        return put_back(self.act(self._array(numbers), part, target))

    def adjoint(
        self, numbers: Array | None, state: Array, cotangent: Array, target: Target
    ) -> Undone:
        part, put_back = self._controlled_part(state)
        dual, put_dual_back = self._controlled_part(cotangent)
        # The rules take dL/dRe + i dL/dIm, and JAX holds a complex cotangent as its conjugate.
        before, carried, gradient = self.undo(self._array(numbers), part, dual.conj(), target)
        before = put_back(before) if self.is_unitary else state
        return Undone(before, put_dual_back(carried.conj()), gradient)

    def dagger(self, array: Any) -> Any:
        """The array of the conjugate transpose."""
        raise NotImplementedError

    def act(self, array: Any, part: Array, target: Target) -> Array:
        raise NotImplementedError

    def array_gradient(self, array: Any, part: Array, dual: Array, target: Target) -> Array:
        """From the step's input, and the cotangent of its output."""
        raise NotImplementedError

    def undo(self, array: Any, part: Array, dual: Array, target: Target) -> Undone:
        """The adjoint rule, on the controlled part."""
        inverse = self.dagger(array)
        before = self.act(inverse, part, target) if self.is_unitary else part
        carried = self.act(inverse, dual, target)
        return Undone(before, carried, lambda: self.array_gradient(array, before, dual, target))

    def _array(self, numbers: Array | None) -> Any:
        return self.action.target if isinstance(self.action, Constant) else numbers

    def _controlled_part(self, state: Array) -> tuple[Array, Callable[[Array], Array]]:
        """Where the controls hold, as `(2, size, rest, *batch)`, and how to put that part back."""
        if jnp.iscomplexobj(state):
            return state, lambda part: part
        controls = self.action.controls
        branches, size = 1 << len(controls), 1 << (len(self.action.bases) - len(controls))
        rest = len(state) // (2 * branches * size)
        folded = state.reshape(branches, 2, size, rest, *state.shape[1:])
        active = int("0" + controls, 2)

        def put_back(part: Array) -> Array:
            pieces = [folded[:active], part[None], folded[active + 1 :]]
            return jnp.concatenate(pieces).reshape(state.shape)

        return folded[active], put_back
