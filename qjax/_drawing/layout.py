"""A circuit as rows of columns, measured in characters."""

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from qjax._circuit.angles import without_views
from qjax._circuit.circuit import Circuit, all_gates, check_circuit
from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Branch, Cond, Node, Record
from qjax._circuit.wires import as_count
from qjax._drawing.symbols import CONTROLS, Symbol, printable, symbols

MIN_WIDTH = 20
_MOST_PATTERNS = 4  # in the caption of a branch


class ColumnKind(enum.Enum):
    GATES = enum.auto()
    OPEN = enum.auto()  # the start of a repeat or a branch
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


def line_names(circuit: Circuit) -> list[str]:
    """What stands before each line: the wires' numbers, and then the names of the bits."""
    return [*map(str, range(circuit.num_wires)), *map(printable, circuit.bits)]


def margin(circuit: Circuit) -> int:
    """The room for a line's name, and for the start of the line."""
    return max(map(len, line_names(circuit))) + 3


def lay_out(circuit: Any, width: int, max_columns: int | None) -> list[list[Column]]:
    """The columns of each row of the diagram."""
    check_circuit(circuit)
    room = as_count(width, "width", minimum=MIN_WIDTH) - margin(circuit) - 1
    bit_lines = {name: line for line, name in enumerate(circuit.bits, circuit.num_wires)}
    columns = _Arranger(circuit.num_wires, bit_lines).columns(without_views(circuit.gates), 1)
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


@dataclass(frozen=True)
class _Arranger:
    num_wires: int
    bit_lines: dict[str, int]

    def columns(self, nodes: Iterable[Node], passes: int) -> list[Column]:
        """Puts each gate as far left as those before it allow. A repeat's body is drawn once."""
        columns: list[Column] = []
        # For each line, the first column that a new gate may take.
        free = [0] * (self.num_wires + len(self.bit_lines))
        for part in self._parts(nodes, passes):
            if not isinstance(part, Symbol):
                if part:
                    columns += part
                    free = [len(columns)] * len(free)
                continue
            span = part.span
            index = max(free[span.start : span.stop])
            if index == len(columns):
                columns.append(Column(passes=passes))
            columns[index].symbols.append(part)
            free[span.start : span.stop] = [index + 1] * len(span)
        return columns

    def _parts(self, nodes: Iterable[Node], passes: int) -> Iterator[Symbol | list[Column]]:
        for node in nodes:
            if isinstance(node, Gate):
                yield from symbols(node, self.bit_lines)
            elif isinstance(node, Cond):
                for branch in node.body:
                    yield from self._branch(branch, node.bits, passes)
            elif node.times:
                body = self.columns(node.body, passes * node.times)
                yield body if node.times == 1 else _between_bars(body, f"×{node.times}")

    def _branch(
        self, branch: Branch, bits: tuple[str, ...], passes: int
    ) -> Iterator[Symbol | list[Column]]:
        """A few gates under one pattern are controlled from its bits. Any other has a caption."""
        is_plain = all(isinstance(node, Gate) for node in branch.body) and not any(
            isinstance(gate.form.option, Record) for gate in all_gates(branch.body)
        )
        if not is_plain or len(branch.patterns) != 1:
            shown = [
                *branch.patterns[:_MOST_PATTERNS],
                *(["…"] if branch.patterns[_MOST_PATTERNS:] else []),
            ]
            caption = f"if {' '.join(map(printable, bits))} = {', '.join(shown) or 'never'}"
            yield _between_bars(self.columns(branch.body, passes), caption)
            return
        tests = zip(bits, branch.patterns[0])
        controls = {self.bit_lines[name]: CONTROLS[value] for name, value in tests if value != "-"}
        for gate in all_gates(branch.body):
            yield from (Symbol(each.labels | controls) for each in symbols(gate, self.bit_lines))


def _between_bars(body: list[Column], caption: str) -> list[Column]:
    if not body:
        return body
    start = Column(ColumnKind.OPEN, caption=caption)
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
