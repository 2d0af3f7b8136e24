"""The text diagram."""

from qjax._circuit.circuit import Circuit
from qjax._drawing.layout import Column, ColumnKind, lay_out, line_names, margin

_MARKS = {ColumnKind.OPEN: "╟", ColumnKind.CLOSE: "╢"}


def draw(circuit: Circuit, *, width: int = 100, max_columns: int | None = 60) -> str:
    """A text diagram, to print. A notebook shows a circuit by itself, as `draw_svg` draws it.

    A `repeat` is drawn once, between bars. An angle that is traced, or differs between passes, is
    `t`. A gate whose wires do not ascend has their positions in brackets. Each classical bit has a
    double line below the wires, and ↗ is a measurement.

    Args:
        circuit: What to draw.
        width: In characters. A longer diagram goes on below.
        max_columns: A diagram of more columns hides its middle. None shows everything.

    >>> layers = qj.repeat(lambda w: [qj.RY(w, (0, 1)), qj.CNOT((0, 1))], jnp.ones((8, 2)))
    >>> print(qj.draw(qj.Circuit(2, [qj.H(0), qj.RX(0.5, 1), layers])))
                ×8
    0: ─H───────╟──RY(t)─╭●─╢─
    1: ─RX(0.5)─╟──RY(t)─╰X─╢─
    """
    rows, indent = lay_out(circuit, width, max_columns), margin(circuit)
    names, strokes = line_names(circuit), "─" * circuit.num_wires + "═" * len(circuit.bits)
    blocks = []
    for row in rows:
        captions = "".join(column.caption.ljust(column.width) for column in row).rstrip()
        lines = []
        if captions:
            lines.append(" " * indent + captions)
        cells = [_cells(column, strokes) for column in row]
        for number, (name, stroke) in enumerate(zip(names, strokes)):
            line = f"{name}: {stroke}".rjust(indent) + "".join(each[number] for each in cells)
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
    return [cell.ljust(column.width, stroke) for cell, stroke in zip(cells, strokes)]
