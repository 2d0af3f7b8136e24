"""Dropping the operations that a measurement cannot see."""

from collections.abc import Sequence

from qjax._circuit.actions import NO_BASIS
from qjax._program.operations import Item, Op, OpLoop


def light_cone(items: Sequence[Item], cone: dict[int, str]) -> tuple[Item, ...]:
    """The items that can change a measurement, growing `cone` from its wires to theirs.

    `cone[wire]` is a basis in which everything later on that wire is diagonal. A gate that
    commutes with all of that cancels against its own inverse.
    """
    kept: list[Item] = []
    for item in reversed(items):
        if isinstance(item, OpLoop):
            if body := _body_in_cone(item, cone):
                kept.append(item._replace(body=body))
        elif _is_seen(item, cone):
            kept.append(item)
            for wire, basis in zip(item.wires, item.action.bases):
                cone[wire] = basis if cone.get(wire, basis) == basis else NO_BASIS
    return tuple(reversed(kept))


def _is_seen(op: Op, cone: dict[int, str]) -> bool:
    if op.may_change_norm:
        return True
    for wire, basis in zip(op.wires, op.action.bases):
        if wire in cone and basis != "I" and (basis == NO_BASIS or cone[wire] != basis):
            return True
    return False


def _body_in_cone(loop: OpLoop, cone: dict[int, str]) -> tuple[Item, ...]:
    """All passes share one body, so it is that of the first pass, whose cone is the widest."""
    body: tuple[Item, ...] = ()
    for _ in range(loop.times):
        before = dict(cone)
        body = light_cone(loop.body, cone)
        if cone == before:
            break
    return body
