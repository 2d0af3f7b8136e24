"""The text diagram."""

from qjax._circuit.circuit import Circuit
from qjax._drawing.layout import Column, ColumnKind, lay_out, line_names, margin
from qjax._drawing.symbols import Symbol, text_width

_MARKS = {ColumnKind.OPEN: "╟", ColumnKind.CLOSE: "╢"}


def draw(
    circuit: Circuit,
    *,
    angles: bool = True,
    expand: int | bool = 0,
    width: int = 100,
    max_columns: int | None = 60,
) -> str:
    """A text diagram, to print. A notebook shows a circuit by itself, as `draw_svg` draws it.

    A `repeat` is drawn once, between bars. An angle that is traced, or differs between passes, is
    `t`. A gate whose wires do not ascend has their positions in brackets. Each classical bit has a
    double line below the wires, and ↗ is a measurement.

    Args:
        circuit: What to draw.
        angles: Whether to write the gates' angles and the channels' rates.
        expand: How many levels of `named` blocks and templates to open. True opens them all.
        width: In characters. A longer diagram goes on below.
        max_columns: A diagram of more columns hides its middle. None shows everything.

    >>> layers = qj.repeat(lambda w: [qj.RY(w, (0, 1)), qj.CNOT((0, 1))], jnp.ones((8, 2)))
    >>> print(qj.draw(qj.Circuit(2, [qj.H(0), qj.RX(0.5, 1), layers])))
                ×8
    0: ─H───────╟──RY(t)─╭●─╢─
    1: ─RX(0.5)─╟──RY(t)─╰X─╢─
    """
    rows, indent = lay_out(circuit, angles, expand, width, max_columns), margin(circuit)
    names, strokes = line_names(circuit), "─" * circuit.num_wires + "═" * len(circuit.bits)
    blocks = []
    for row in rows:
        captions = "".join(_padded(column.caption, column.width, " ") for column in row).rstrip()
        lines = []
        if captions:
            lines.append(" " * indent + captions)
        cells = [_cells(column, strokes) for column in row]
        for number, (name, stroke) in enumerate(zip(names, strokes)):
            start = f"{name}: {stroke}"
            line = " " * (indent - text_width(start)) + start
            line += "".join(each[number] for each in cells)
            if row is not rows[-1]:
                line += "»"
            lines.append(line)
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _cells(column: Column, strokes: str) -> list[str]:
    """A column's text on each line, which is drawn with its own of `strokes`."""
    if column.kind is ColumnKind.GAP:
        return ["┄" * (column.width - 1) + stroke for stroke in strokes]
    cells = [_MARKS.get(column.kind, "")] * len(strokes)
    for symbol in column.symbols:
        span = symbol.span
        for wire in span:
            if len(span) == 1:
                link = strokes[wire] if column.has_links else ""
            elif wire not in symbol.labels:
                link = "│"
            else:
                link = {span[0]: "╭", span[-1]: "╰"}.get(wire, "├")
            cells[wire] = link + symbol.labels.get(wire, "")
        if symbol.block_wires:
            _close_box(cells, symbol, strokes)
    return [_padded(cell, column.width, stroke) for cell, stroke in zip(cells, strokes)]


def _close_box(cells: list[str], symbol: Symbol, strokes: str) -> None:
    """Gives a block its right edge. A wire that it does not use runs through it."""
    top, bottom = min(symbol.block_wires), max(symbol.block_wires)
    if len(symbol.labels) == 1:
        cells[top] = f"[{symbol.labels[top]}]"
        return
    width = text_width(cells[top])
    for wire in range(top, bottom + 1):
        if wire not in symbol.block_wires:
            cells[wire] = _padded(cells[wire], width, strokes[wire]) + "│"
        else:
            edge = "]" if top == bottom else {top: "╮", bottom: "╯"}.get(wire, "┤")
            cells[wire] = _padded(cells[wire], width, " ") + edge


def _padded(text: str, width: int, fill: str) -> str:
    return text + fill * (width - text_width(text))
