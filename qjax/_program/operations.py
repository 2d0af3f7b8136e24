"""Elementary operations, and loops of them: the form in which back ends read a program."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from qjax._circuit.actions import ArrayAction
from qjax._circuit.noise import Noise
from qjax._circuit.wires import Wires
from qjax._program.program import Ref


class AnyAction(Protocol):
    """An action of the gate table, or one that a rewrite has added."""

    @property
    def bases(self) -> Any:
        """For each wire, the Pauli basis that the action is diagonal in: "I" for any, "?" none."""
        ...


class Op(NamedTuple):
    """An action on wires, with a reference to its angle or array if it has one."""

    action: AnyAction
    wires: Wires
    ref: Ref | None = None
    gates: int = 0  # 1 on the first operation of each gate that the user wrote
    more_refs: tuple[Ref, ...] = ()  # to a channel's rates after its first

    @property
    def refs(self) -> tuple[Ref, ...]:
        return (self.ref, *self.more_refs) if self.ref else ()

    @property
    def is_unitary(self) -> bool:
        if isinstance(self.action, ArrayAction):
            return self.action.unitarity == "known"
        return not isinstance(self.action, Noise)

    @property
    def may_change_norm(self) -> bool:
        """Whether it, or the direction of its gradient, may change a state's norm or trace."""
        if isinstance(self.action, ArrayAction):
            return self.action.holds_matrices
        return isinstance(self.action, Noise) and not self.action.keeps_trace


class OpLoop(NamedTuple):
    body: tuple["Op | OpLoop", ...]
    times: int
    nesting: int


Item = Op | OpLoop


def select_passes(body: Iterable[Item], nesting: int, start: int, step: int) -> tuple[Item, ...]:
    """A loop's body, rewritten so that its pass `i` reads what pass `start + step * i` read."""

    def select(item: Item) -> Item:
        if isinstance(item, OpLoop):
            return item._replace(body=select_passes(item.body, nesting, start, step))
        if item.ref is None:
            return item
        more_refs = tuple(map(select_ref, item.more_refs))
        return Op(item.action, item.wires, select_ref(item.ref), item.gates, more_refs)

    def select_ref(ref: Ref) -> Ref:
        if nesting not in (strides := dict(ref.strides)):
            return ref
        offset = ref.offset + start * strides[nesting]
        strides[nesting] *= step
        nonzero = tuple((loop, stride) for loop, stride in strides.items() if stride)
        return Ref(ref.operand, offset, nonzero)

    return tuple(map(select, body))


def unroll(items: Iterable[Item]) -> Iterator[Op]:
    """Each operation as it runs: a loop's body comes once for each pass."""
    for item in items:
        if isinstance(item, OpLoop):
            for index in range(item.times):
                yield from unroll(select_passes(item.body, item.nesting, index, 0))
        else:
            yield item


def all_ops(items: Iterable[Item]) -> Iterator[Op]:
    """Each operation as written: a loop's body comes once."""
    for item in items:
        if isinstance(item, OpLoop):
            yield from all_ops(item.body)
        else:
            yield item


def count_ops(items: Iterable[Item], counts: Callable[[Op], bool] = lambda op: True) -> int:
    """How many operations run, of those that `counts` accepts."""
    return sum(
        item.times * count_ops(item.body, counts) if isinstance(item, OpLoop) else counts(item)
        for item in items
    )
