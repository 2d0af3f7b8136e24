"""A circuit as rows of columns, measured in characters."""

import enum
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from qjax._circuit.angles import without_views
from qjax._circuit.blocks import Block, find_blocks
from qjax._circuit.circuit import Circuit, check_circuit
from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Branch, Cond, Node
from qjax._circuit.wires import as_count
from qjax._drawing.block_symbols import block_symbols
from qjax._drawing.symbols import CONTROLS, Symbol, printable, symbols, text_width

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
        widths = [1]
        for symbol in self.symbols:
            edge = 1 if symbol.block_wires else 0  # A block has a right edge too.
            widths += [text_width(text) + edge for text in symbol.labels.values()]
        return max(widths)

    @property
    def has_links(self) -> bool:
        return any(len(symbol.labels) > 1 or symbol.block_wires for symbol in self.symbols)

    @property
    def width(self) -> int:
        """With the piece of wire that follows it."""
        gates_width = self.label_width
        if self.has_links:
            gates_width += 1  # The line that links a gate's wires stands before its labels.
        return max(gates_width, text_width(self.caption)) + 1


def line_names(circuit: Circuit) -> list[str]:
    """What stands before each line: the wires' numbers, and then the names of the bits."""
    return [*map(str, range(circuit.num_wires)), *map(printable, circuit.bits)]


def margin(circuit: Circuit) -> int:
    """The room for a line's name, and for the start of the line."""
    return max(map(text_width, line_names(circuit))) + 3


def lay_out(
    circuit: Any,
    angles: bool,
    expand: int | bool,
    width: int,
    max_columns: int | None,
    width_of: Callable[[Column], float] = lambda column: column.width,
) -> list[list[Column]]:
    """The columns of each row of the diagram."""
    check_circuit(circuit)
    if angles not in (False, True):
        raise TypeError(f"angles must be True or False, but got {angles!r}.")
    levels = math.inf if expand is True else 0 if expand is False else as_count(expand, "expand")
    room = as_count(width, "width", minimum=MIN_WIDTH) - margin(circuit) - 1
    bit_lines = {name: line for line, name in enumerate(circuit.bits, circuit.num_wires)}
    arranger = _Arranger(circuit.num_wires, bit_lines, bool(angles))
    columns = arranger.columns(without_views(circuit.gates), 1, levels)
    if max_columns is not None:
        columns = _shortened(columns, as_count(max_columns, "max_columns", minimum=2))
    rows: list[list[Column]] = [[]]
    used = 0
    for column in columns:
        if rows[-1] and used + width_of(column) > room:
            rows.append([])
            used = 0
        rows[-1].append(column)
        used += width_of(column)
    return rows


@dataclass(frozen=True)
class _Arranger:
    num_wires: int
    bit_lines: dict[str, int]
    angles: bool

    def columns(self, nodes: Iterable[Node], passes: int, levels: float) -> list[Column]:
        """With so many `levels` of blocks opened. A repeat's body is drawn once."""
        return self._arranged(self._parts(nodes, passes, levels), passes)

    def _arranged(self, parts: Iterable[Symbol | list[Column]], passes: int) -> list[Column]:
        """Puts each gate as far left as those before it allow."""
        columns: list[Column] = []
        # For each line, the first column that a new gate may take.
        free = [0] * (self.num_wires + len(self.bit_lines))
        for part in parts:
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

    def _parts(
        self, nodes: Iterable[Node], passes: int, levels: float
    ) -> Iterator[Symbol | list[Column]]:
        for node in find_blocks(nodes):
            if isinstance(node, Block) and levels:
                yield from self._parts(node.body, passes, levels - 1)
            elif isinstance(node, Block):
                yield from block_symbols(node, self.bit_lines)
            elif isinstance(node, Gate):
                yield from symbols(node, self.bit_lines, self.angles)
            elif isinstance(node, Cond):
                for branch in node.body:
                    yield from self._branch(branch, node.bits, passes, levels)
            elif node.times:
                body = self.columns(node.body, passes * node.times, levels)
                yield body if node.times == 1 else _between_bars(body, f"×{node.times}")

    def _branch(
        self, branch: Branch, bits: tuple[str, ...], passes: int, levels: float
    ) -> Iterator[Symbol | list[Column]]:
        """A few gates under one pattern are controlled from its bits. Any other has a caption."""
        parts = list(self._parts(branch.body, passes, levels))
        plain = [each for each in parts if isinstance(each, Symbol)]
        uses_bits = any(each.span[-1] >= self.num_wires for each in plain)
        if len(plain) < len(parts) or uses_bits or len(branch.patterns) != 1:
            shown = [
                *branch.patterns[:_MOST_PATTERNS],
                *(["…"] if branch.patterns[_MOST_PATTERNS:] else []),
            ]
            caption = f"if {' '.join(map(printable, bits))} = {', '.join(shown) or 'never'}"
            yield _between_bars(self._arranged(parts, passes), caption)
            return
        tests = zip(bits, branch.patterns[0])
        controls = {self.bit_lines[name]: CONTROLS[value] for name, value in tests if value != "-"}
        yield from (each._replace(labels=each.labels | controls) for each in plain)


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
