"""Elementary operations and loops of them: what the planner works on."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from qjax._circuit.actions import Action
from qjax._circuit.wires import Wires
from qjax._compiler.device_actions import Exchange
from qjax._compiler.program import Ref


class Op(NamedTuple):
    action: Action | Exchange
    wires: Wires
    ref: Ref | None = None
    gates: int = 0  # 1 on the first operation of each gate that the user wrote


class OpLoop(NamedTuple):
    body: tuple["Op | OpLoop", ...]
    times: int
    height: int


Item = Op | OpLoop


def select_passes(body: Iterable[Item], height: int, start: int, step: int) -> tuple[Item, ...]:
    """A loop's body, rewritten so that its pass `i` reads what pass `start + step * i` read."""

    def select(item: Item) -> Item:
        if isinstance(item, OpLoop):
            return item._replace(body=select_passes(item.body, height, start, step))
        if item.ref is None or height not in (strides := dict(item.ref.strides)):
            return item
        offset = item.ref.offset + start * strides[height]
        strides[height] *= step
        kept = tuple(pair for pair in strides.items() if pair[1])
        return item._replace(ref=Ref(item.ref.operand, offset, kept))

    return tuple(map(select, body))


def all_ops(items: Iterable[Item]) -> Iterator[Op]:
    """Each operation as written: a loop's body comes once."""
    for item in items:
        if isinstance(item, OpLoop):
            yield from all_ops(item.body)
        else:
            yield item


def count_ops(items: Iterable[Item]) -> int:
    return sum(i.times * count_ops(i.body) if isinstance(i, OpLoop) else 1 for i in items)
