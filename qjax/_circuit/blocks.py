"""`named`, and finding the blocks that it made."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, overload

from qjax._circuit.circuit import Circuit, Gates, flatten
from qjax._circuit.gate import Gate
from qjax._circuit.names import Name
from qjax._circuit.nodes import Cond, Node, Repeat, with_names

_Single = TypeVar("_Single", Gate, Repeat, Cond, Circuit)


class Block(NamedTuple):
    name: Name
    body: list[Node]  # without this name, and with those of any blocks inside


@overload
def named(label: str, gates: _Single) -> _Single: ...
@overload
def named(label: str, gates: Iterable[Gates]) -> list[Gates]: ...
def named(label: str, gates: Gates) -> Gates:
    """The same gates, drawn as one box. `draw(circuit, expand=1)` shows what is in it.

    A name changes no result. Blocks may nest, and `adjoint` and `ctrl` apply to the box.

    >>> bell = qj.named("Bell", [qj.H(0), qj.CNOT((0, 1))])
    >>> print(qj.draw(qj.Circuit(3, [bell, qj.ctrl(qj.adjoint(bell), 2)])))
    0: ─╭Bell╮─╭Bell†╮─
    1: ─╰    ╯─├     ╯─
    2: ────────╰●──────
    """
    if not isinstance(label, str) or not label:
        raise TypeError(
            f"label of named must be a string that is not empty, but got {label!r}. "
            'Write named("U", gates).'
        )
    return name_gates(Name(label), gates)


def name_gates(name: Name, gates: Gates) -> Any:
    """`gates` as one block, in the form that they were given in."""
    if isinstance(gates, Circuit):
        return Circuit.tree_unflatten(gates.num_wires, _with_name(name, gates.gates))
    if isinstance(gates, Node):
        return _with_name(name, [gates])[0]
    items: list[Any] = list(gates if isinstance(gates, list | tuple) else flatten(gates))
    if set(map(type, items)) == {Gate}:
        return _with_name(name, items)
    # A list keeps its length, so that it can still be unpacked into its parts.
    parts = [[item] if isinstance(item, Gate) else flatten(item) for item in items]
    nodes = iter(_with_name(name, [node for part in parts for node in part]))
    return [
        next(nodes) if isinstance(item, Node) else [next(nodes) for _ in part]
        for item, part in zip(items, parts)
    ]


def _with_name(name: Name, nodes: Sequence[Node]) -> list[Node]:
    own = (name,)
    block = [with_names(node, own + node.names) for node in nodes]
    if block:
        first = -1 if name.inverse else 0
        names = (name._replace(is_first=True), *nodes[first].names)
        block[first] = with_names(nodes[first], names)
    return block


def find_blocks(nodes: Iterable[Node]) -> Iterator[Node | Block]:
    """The nodes that are in no block, and the outermost blocks, in time order."""
    run: list[Node] = []
    for node in nodes:
        if run and not (node.names and _continues(run[-1].names[0], node.names[0])):
            yield _as_block(run)
            run = []
        if node.names:
            run.append(node)
        else:
            yield node
    if run:
        yield _as_block(run)


def _continues(before: Name, after: Name) -> bool:
    is_boundary = before.is_first if before.inverse else after.is_first
    return not is_boundary and before._replace(is_first=after.is_first) == after


def _as_block(run: list[Node]) -> Block:
    name = run[0].names[0]._replace(is_first=False)
    return Block(name, [with_names(node, node.names[1:]) for node in run])
