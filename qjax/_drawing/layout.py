"""A circuit as rows of columns, measured in characters."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from qjax._circuit.angles import without_views
from qjax._circuit.circuit import Circuit, check_circuit
from qjax._circuit.nodes import Node, Repeat
from qjax._circuit.wires import as_count
from qjax._drawing.symbols import Symbol, symbols

MIN_WIDTH = 20


class ColumnKind(enum.Enum):
    GATES = enum.auto()
    OPEN = enum.auto()  # the start of a repeat
    CLOSE = enum.auto()  # its end
    GAP = enum.auto()


@dataclass(eq=False)
class Column:
    """Gates that do not overlap, an end of a `repeat`, or a gap that stands for hidden gates."""

    kind: ColumnKind = ColumnKind.GATES
    symbols: list[Symbol] = field(default_factory=list)
    caption: str = ""  # written above the wires
    partner: "Column | None" = None  # the other end of a repeat
    passes: int = 1  # how often its gates run

    @property
    def label_width(self) -> int:
        return max((len(text) for each in self.symbols for text in each.labels.values()), default=1)

    @property
    def has_links(self) -> bool:
        return any(len(symbol.labels) > 1 for symbol in self.symbols)

    @property
    def width(self) -> int:
        """With the piece of wire that follows it."""
        gates_width = self.label_width
        if self.has_links:
            gates_width += 1  # The line that links a gate's wires stands before its labels.
        return max(gates_width, len(self.caption)) + 1


def margin(circuit: Circuit) -> int:
    """The room for a wire's number, and for the start of the wire."""
    return len(str(circuit.num_wires - 1)) + 3


def lay_out(circuit: Any, width: int, max_columns: int | None) -> list[list[Column]]:
    """The columns of each row of the diagram."""
    check_circuit(circuit)
    room = as_count(width, "width", minimum=MIN_WIDTH) - margin(circuit) - 1
    columns = _columns(without_views(circuit.gates), circuit.num_wires)
    if max_columns is not None:
        columns = _shortened(columns, as_count(max_columns, "max_columns", minimum=2))
    rows: list[list[Column]] = [[]]
    used = 0
    for column in columns:
        if rows[-1] and used + column.width > room:
            rows.append([])
            used = 0
        rows[-1].append(column)
        used += column.width
    return rows


def _columns(nodes: Iterable[Node], num_wires: int, passes: int = 1) -> list[Column]:
    """Puts each gate as far left as the gates before it allow. A repeat's body is drawn once."""
    columns: list[Column] = []
    free = [0] * num_wires  # for each wire, the first column that a new gate may take
    for node in nodes:
        if isinstance(node, Repeat):
            repeated = _repeat_columns(node, num_wires, passes)
            if repeated:
                columns += repeated
                free = [len(columns)] * num_wires
            continue
        for symbol in symbols(node):
            span = symbol.span
            index = max(free[span.start : span.stop])
            if index == len(columns):
                columns.append(Column(passes=passes))
            columns[index].symbols.append(symbol)
            free[span.start : span.stop] = [index + 1] * len(span)
    return columns


def _repeat_columns(loop: Repeat, num_wires: int, passes: int) -> list[Column]:
    """The body, between bars if it runs more than once."""
    if loop.times == 0:
        return []
    body = _columns(loop.body, num_wires, passes * loop.times)
    if not body or loop.times == 1:
        return body
    start = Column(ColumnKind.OPEN, caption=f"×{loop.times}")
    start.partner = Column(ColumnKind.CLOSE, partner=start)
    return [start, *body, start.partner]


def _shortened(columns: list[Column], limit: int) -> list[Column]:
    """The first and last columns, with a gap for the rest. A repeat keeps both ends or neither."""
    if len(columns) <= limit:
        return columns
    head, tail = columns[: limit - limit // 2], columns[len(columns) - limit // 2 :]
    hidden = columns[len(head) : -len(tail)]
    count = sum(len(column.symbols) * column.passes for column in hidden)
    in_head, in_tail = set(head), set(tail)
    closing = [column for column in hidden if column.partner in in_head]
    opening = [column for column in hidden if column.partner in in_tail]
    if count == 0:
        return [*head, *closing, *opening, *tail]
    caption = "1 more gate" if count == 1 else f"{count} more gates"
    return [*head, *closing, Column(ColumnKind.GAP, caption=caption), *opening, *tail]
