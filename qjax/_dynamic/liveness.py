"""Which classical bits are still to be read, at each point of a circuit."""

from collections.abc import Iterable, Sequence

from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Cond, Node, Record

Names = frozenset[str]


def live_before(nodes: Sequence[Node], after: Names) -> Names:
    """The bits whose values before `nodes` matter, if those of `after` matter after them."""
    for node in reversed(nodes):
        after = _live_before_one(node, after)
    return after


def live_after_each(nodes: Sequence[Node], after: Names) -> list[Names]:
    found = []
    for node in reversed(nodes):
        found.append(after)
        after = _live_before_one(node, after)
    return found[::-1]


def _live_before_one(node: Node, after: Names) -> Names:
    if isinstance(node, Gate):
        record = node.form.option
        return after.difference(record.bits) if isinstance(record, Record) else after
    if isinstance(node, Cond):
        # A branch may not run, so what it measures keeps its old value too.
        return after.union(node.bits, *(live_before(each.body, frozenset()) for each in node.body))
    return live_before(node.body, after) if node.times else after


def check_measured(nodes: Iterable[Node], read_last: Iterable[str]) -> None:
    """Refuses a circuit that reads a bit before anything could have measured it."""
    measured: dict[str, None] = {}

    def read(names: Iterable[str], reader: str) -> None:
        for name in names:
            if name not in measured:
                known = f"The bits so far are {list(measured)}. " if measured else ""
                raise ValueError(
                    f"{reader} reads the bit {name!r}, but nothing before it has measured that. "
                    f"{known}Add Measure(wire, {name!r})."
                )

    def walk(nodes: Iterable[Node]) -> None:
        for node in nodes:
            if isinstance(node, Cond):
                read(node.bits, "cond")
            if not isinstance(node, Gate):
                walk(node.body if node.times else ())
            elif isinstance(node.form.option, Record):
                measured.update(dict.fromkeys(node.form.option.bits))

    walk(nodes)
    read(read_last, "The final measurement")
