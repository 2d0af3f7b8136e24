"""What every kind of step offers, and the two forms that a step has while it is being planned.

A step is one pass over the state. Its class answers the planner's questions, and `build` then makes
an instance: a pytree of small NumPy arrays, with a forward and an adjoint rule.
"""

import enum
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from jax import Array

from qjax._arrays.planes import PLANE, index_bits
from qjax._arrays.xla import Target
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import Reads, StepInputs
from qjax._circuit.actions import ArrayAction, Rotation
from qjax._circuit.wires import Wires
from qjax._program.operations import Op


def static() -> Any:
    """Marks a field of a step as fixed in its compiled code. Any other field is data."""
    return field(metadata={"static": True})


class Timing(enum.Enum):
    """When the scheduler starts a step whose first operation is ready."""

    EARLY = enum.auto()  # It gains little by waiting, and running it frees other operations.
    WINDOW = enum.auto()
    LATE = enum.auto()  # It takes any number of gates at one price, so it waits to take more.


@dataclass(frozen=True)
class Group:
    """The operations that one step runs."""

    kind: type["Step"]
    wires: Wires  # in ascending order; or, with no operations, the order to leave the state in
    ops: Sequence[Op] = ()
    fresh: Wires = ()  # wires that join the state here, in |0⟩
    blocks: int = 0  # of a window's matrix
    loop: "GroupLoop | None" = None  # which runs once the wires are in order
    is_real: bool = False  # of a window: whether its matrix is real, and leaves the PLANE alone

    @property
    def bits(self) -> Wires:
        """Of a window: the bits of the index that its matrix acts on."""
        return index_bits(self.wires, self.is_real)

    @property
    def is_unitary(self) -> bool:
        return all(op.is_unitary for op in self.ops[:1])  # Any other operation is alone.

    @functools.cached_property
    def num_terms(self) -> int:
        return count_terms(self.ops)


class GroupLoop(NamedTuple):
    body: Sequence[Group]
    times: int
    nesting: int


class PlacedGroup(NamedTuple):
    """A group, with the orders of the state's wires around it. Each includes any PLANE."""

    group: Group
    found: Wires  # the order that the step finds
    order: Wires  # the order that it runs in
    left: Wires  # the order that it leaves
    gathers: bool  # whether a gather takes the state from `found` to `order`
    span: range = range(0)  # the positions in `order` that a window contracts
    is_uniform: bool = False  # whether it was placed to compile like its neighbours in a table

    @property
    def num_wires(self) -> int:
        return len(self.left) - (PLANE in self.left)


class Label(NamedTuple):
    """How `plan` shows a step."""

    kind: str
    wires: Wires
    method: str = ""


class Undone(NamedTuple):
    """What the adjoint rule of a step gives."""

    state: Array  # the step's input
    cotangent: Array  # of that input
    # Gives the cotangent of the step's numbers. It costs a pass, so it is called only if needed.
    gradient: Callable[[], Any] = lambda: None


class Step:
    """A kind of step. A subclass is a frozen dataclass, registered as a pytree."""

    name: ClassVar[str]
    compile_time: ClassVar[float]  # seconds that one distinct step adds to compiling a gradient
    timing: ClassVar[Timing] = Timing.EARLY
    adds_wires: ClassVar[bool] = False  # whether it adds its group's fresh wires by itself

    # Grouping operations

    @classmethod
    def takes(cls, op: Op) -> bool:
        """Whether this kind runs `op`, if no window does.

        On a split state an action may be of a subclass from `_sharding.actions`, which means more.
        A kind that does not handle those must test for the exact type.
        """
        return False

    @classmethod
    def joiner(cls, first: Sequence[Op]) -> Callable[[Sequence[Op]], bool]:
        """A function that is offered ready operations of this kind in turn, `first` among them.

        It says whether they join the step. By default a step holds `first` alone.
        """
        return lambda ops: ops is first

    # Ordering wires

    @classmethod
    def needs_order(cls, batch: int, is_uniform: bool) -> bool:
        """Whether the step runs in `preferred_order`, and not in whichever order it finds."""
        return False

    @classmethod
    def preferred_order(cls, group: Group, order: Wires) -> Wires:
        """The order that the step needs, as near to `order` as can be."""
        return order

    # Pricing

    @classmethod
    def run_time(cls, placed: PlacedGroup, conditions: Conditions) -> float:
        """Seconds that the step adds to a gradient, apart from any gather before it.

        The default was fitted to an elementwise pass. A gradient makes it forward, on ψ and on λ,
        and about half as much again for the step's own numbers, in 14 kernels in all.
        """
        machine = conditions.machine
        per_real = 3.5 * machine.rotate + 1.5 * placed.group.num_terms * machine.multiply
        return 14 * machine.launch + conditions.reals(placed.num_wires) * per_real

    @classmethod
    def count_numbers(cls, group: Group) -> int:
        """About how many reals the step reads for each sample."""
        return group.num_terms

    @classmethod
    def signature(cls, placed: PlacedGroup, conditions: Conditions) -> Hashable:
        """Steps of one signature share their compiled code in a table.

        So they must be built as one class, with equal static fields and arrays of equal shapes.
        """
        raise NotImplementedError

    @classmethod
    def label(cls, placed: PlacedGroup, conditions: Conditions) -> Label:
        return Label(cls.name, placed.group.wires)

    # Building

    @classmethod
    def build(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> "Step | None":
        """The step to run after any gather, or None if the gather is all."""
        raise NotImplementedError

    @classmethod
    def reads(cls, placed: PlacedGroup, conditions: Conditions, in_table: bool) -> Reads:
        """What `StepInputs.values` is to hold. By default, each operation's angle or array."""
        found: Reads = {}
        for op in placed.group.ops:
            if isinstance(op.action, Rotation | ArrayAction):
                found.setdefault(conditions.pool(op), []).append(op.ref)
        return found

    # Running. A state is real, so a unitary step is an orthogonal map M.

    @property
    def is_reversible(self) -> bool:
        return True

    def numbers(self, inputs: StepInputs) -> Any:
        """What the two rules take, made from `inputs`. Autodiff takes the gradient back from it."""
        return None

    def forward(self, numbers: Any, state: Array, target: Target) -> Array:
        """`M ψ`."""
        raise NotImplementedError

    def adjoint(self, numbers: Any, state: Array, cotangent: Array, target: Target) -> Undone:
        """From the output ψ and its cotangent λ, gives `Mᵀψ`, `Mᵀλ` and the gradient.

        A step that is not reversible is given its input for `state`, and returns that as it is.
        """
        raise NotImplementedError

    # A matmul fuses with nothing, so on a small state it runs faster without fences.
    is_matmul: ClassVar[bool] = False


def count_terms(ops: Sequence[Op]) -> int:
    """The words in the generators of the rotations among `ops`."""
    return sum(len(op.action.terms) for op in ops if isinstance(op.action, Rotation))


def with_leading(first: Sequence[int], order: Wires) -> Wires:
    """`order` with `first` in front. The rest keep their order, which keeps a gather local."""
    return tuple(dict.fromkeys([wire for wire in first if wire in order] + list(order)))


def with_trailing(last: Sequence[int], order: Wires) -> Wires:
    return with_leading(last[::-1], order[::-1])[::-1]
