"""The SVG diagram."""

import itertools
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from qjax._circuit.circuit import Circuit
from qjax._drawing.block_symbols import READ
from qjax._drawing.layout import Column, ColumnKind, lay_out, line_names
from qjax._drawing.symbols import CONTROLS, METER, STORED, SWAPPED, Box, Symbol, text_width

# Sizes are in pixels.
_FONT = 12
_CHARACTER = 7.25  # A monospace character is about 0.6 of the font's size wide.
_PITCH = 30  # from one wire to the next
_BOX = 22  # the height of a gate's box, and its least width
_LINE = 15  # from one line of text to the next
_PIN = 3.5
_GAP = 12  # between columns
_PORT = 10  # the room in a box for its wires' positions or Pauli letters
_LEFT = 30  # the room for the wires' numbers
_CAPTION = 16  # the room above a row that has captions
_LONGEST_LEVEL_TITLE = 8  # in characters

_INK = "#1f2933"
_WIRE = "#52606d"
_PAPER = "#ffffff"
_REPEAT = "#b45309"
_FIXED_FILL = "#e4e7eb"
_ANGLE_FILL = "#dbeafe"
_BLOCK_FILL = "#fdf0d5"


def draw_svg(
    circuit: Circuit,
    *,
    angles: bool = True,
    expand: int | bool = 0,
    width: int = 100,
    max_columns: int | None = 60,
) -> str:
    """The diagram of `draw`, with the same arguments, as the text of an SVG file.

    >>> qj.draw_svg(qj.Circuit(1, [qj.H(0)]))[:4]
    '<svg'
    """
    rows = lay_out(circuit, angles, expand, width, max_columns, _width_in_characters)
    names = line_names(circuit)
    left = max(_LEFT, _box_width(max(map(text_width, names))))
    shapes: list[Element] = []
    right = top = 0.0
    for row in rows:
        if any(column.caption for column in row):
            top += _CAPTION
        heights = [top + _PITCH * (wire + 0.7) for wire in range(len(names))]
        centres, end = _positions(row, left)
        for wire, y in enumerate(heights):
            offsets = (0,) if wire < circuit.num_wires else (-1.5, 1.5)
            shapes.append(_text(left / 2, y, names[wire]))
            shapes += [_line(left, y + each, end, y + each, _WIRE, 1) for each in offsets]
            if row is not rows[-1]:
                shapes.append(_text(end + _GAP, y, "»", _WIRE))
        for column, x in zip(row, centres):
            shapes += _column(column, x, heights, circuit.num_wires)
        right, top = max(right, end + 2 * _GAP), heights[-1] + 0.7 * _PITCH
    size = {"width": right, "height": top}
    root = _element("svg", xmlns="http://www.w3.org/2000/svg", **size)
    root.attrib |= {
        "viewBox": f"0 0 {right:g} {top:g}",
        "font-family": "'DejaVu Sans Mono', Menlo, Consolas, monospace",
        "font-size": str(_FONT),
        "text-anchor": "middle",
    }
    # Its own paper keeps it legible on a dark page.
    root.extend([_element("title", repr(circuit)), _element("rect", fill=_PAPER, rx=4, **size)])
    root.extend(shapes)
    return ElementTree.tostring(root, encoding="unicode")


def _positions(row: list[Column], left: float) -> tuple[list[float], float]:
    """The centre of each column, and the end of the row."""
    centres, x, captions_end = [], left + _GAP, 0.0
    for column in row:
        width = _width(column)
        if column.caption:
            x = max(x, captions_end)
            captions_end = x + width
        # The caption of a bar stands over the gates that follow it.
        if column.partner:
            width = 0
        centres.append(x + width / 2)
        x += width + _GAP
    return centres, max(x, captions_end)


def _box_width(characters: int) -> float:
    return max(_BOX, characters * _CHARACTER + 10)


def _width(column: Column) -> float:
    widths = [_box_width(text_width(column.caption))]
    for symbol in column.symbols:
        box = _box_of(symbol)
        if box is not None:
            widths.append(_width_of_box(box, _runs(box, symbol)))
        texts = (text for line, text in symbol.labels.items() if not box or line not in box.ports)
        widths += [_box_width(len(text)) for text in texts]
    return max(widths)


def _width_in_characters(column: Column) -> float:
    return (_GAP if column.partner else _width(column) + _GAP) / _CHARACTER


def _column(column: Column, x: float, heights: list[float], num_wires: int) -> Iterator[Element]:
    top, bottom = heights[0] - _PITCH / 2, heights[-1] + _PITCH / 2
    if column.kind is ColumnKind.OPEN:
        caption = _text(x, top - 10, column.caption, _REPEAT)
        caption.set("text-anchor", "start")
        yield caption
    if column.kind is ColumnKind.GAP:
        yield _text(x, top - 10, column.caption)
        for y in heights:
            yield _line(x - 14, y, x + 14, y, _PAPER, 3)
            yield from (_element("circle", cx=x + d, cy=y, r=1.5, fill=_INK) for d in (-7, 0, 7))
    elif column.kind in (ColumnKind.OPEN, ColumnKind.CLOSE):
        arm = 6 if column.kind is ColumnKind.OPEN else -6
        path = f"M{x + arm:g} {top:g}H{x:g}V{bottom:g}h{arm}"
        yield _element("path", d=path, fill="none", stroke=_REPEAT, stroke_width=1.5)
    for symbol in column.symbols:
        yield from _symbol(symbol, x, heights, num_wires)


def _symbol(symbol: Symbol, x: float, heights: list[float], num_wires: int) -> Iterator[Element]:
    texts, wires = symbol.labels.values(), [wire for wire in symbol.labels if wire < num_wires]
    is_linked = len(wires) > 1
    if is_linked:
        yield _line(x, heights[min(wires)], x, heights[max(wires)])
    if len(wires) < len(texts):  # A classical link is a double line.
        ends = heights[max(wires)], heights[symbol.span[-1]]
        yield from (_line(x + d, ends[0], x + d, ends[1], width=1) for d in (-1.5, 1.5))
    box = _box_of(symbol)
    if box is not None:
        yield from _boxes(box, _runs(box, symbol), x, heights)
    for wire, text in symbol.labels.items():
        if box is not None and wire in box.ports:
            continue
        y = heights[wire]
        if text in CONTROLS.values() or text == "Z":
            centre = _PAPER if text == CONTROLS["0"] else _INK
            yield _element("circle", cx=x, cy=y, r=4, fill=centre, stroke=_INK, stroke_width=1.5)
        elif text == STORED:
            yield _element("path", d=f"M{x - 5:g} {y - 9:g}h10l-5 8z", fill=_INK)
        elif text == READ:
            yield _element("path", d=f"M{x - 5:g} {y - 1:g}h10l-5 -8z", fill=_INK)
        elif text == SWAPPED:
            yield from (_line(x - 5, y - d, x + 5, y + d) for d in (-5, 5))
        elif text == "X":
            yield _element("circle", cx=x, cy=y, r=8, fill=_PAPER, stroke=_INK, stroke_width=1.5)
            yield from (_line(x - 8, y, x + 8, y), _line(x, y - 8, x, y + 8))
        else:
            yield _rectangle(x, y, y, _box_width(len(text)), _FIXED_FILL)
            yield from _meter(x, y, text) if text.startswith(METER) else [_text(x, y, text)]


def _box_of(symbol: Symbol) -> Box | None:
    """None for a controlled X or Z, which have signs of their own."""
    box = symbol.box
    has_sign = box is not None and not box.is_block and box.title in ("X", "Z")
    return None if has_sign and symbol.is_controlled else box


def _runs(box: Box, symbol: Symbol) -> list[list[int]]:
    """The wires of each rectangle. There is one, unless a control lies among them."""
    lines = itertools.groupby(sorted(symbol.labels), lambda line: line in box.ports)
    return [list(run) for is_in_box, run in lines if is_in_box]


def _lines_of_text(box: Box, runs: list[list[int]]) -> list[str]:
    """In the first rectangle, which alone has the angles. A tall one has them under the title."""
    return [box.title, box.angles] if box.angles and len(runs[0]) > 1 else [box.title + box.angles]


def _is_upright(box: Box, runs: list[list[int]]) -> bool:
    """A long title runs up a box that is tall enough for it."""
    length = max(map(text_width, _lines_of_text(box, runs)))
    height = _PITCH * (runs[0][-1] - runs[0][0]) + _BOX
    return len(runs) == 1 and length > _LONGEST_LEVEL_TITLE and _box_width(length) <= height


def _width_of_box(box: Box, runs: list[list[int]]) -> float:
    lines = _lines_of_text(box, runs)
    ports = _PORT if any(box.ports.values()) else 0
    if _is_upright(box, runs):
        return _BOX + len(lines) * _LINE + ports
    return _box_width(max(map(text_width, lines))) + ports


def _boxes(box: Box, runs: list[list[int]], x: float, heights: list[float]) -> Iterator[Element]:
    width = _width_of_box(box, runs)
    left, centre = x - width / 2, x + (_PORT / 2 if any(box.ports.values()) else 0)
    fill = _BLOCK_FILL if box.is_block else _ANGLE_FILL if box.angles else _FIXED_FILL
    for run in runs:
        top, bottom = heights[run[0]], heights[run[-1]]
        yield _rectangle(x, top, bottom, width, fill)
        has_gaps = len(run) <= run[-1] - run[0]
        for wire in run:
            y = heights[wire]
            if has_gaps:  # Pins tell the wires that it acts on from those that pass behind it.
                pins = (left - _PIN, left + width)
                size = {"width": _PIN, "height": 2 * _PIN, "fill": _INK}
                yield from (_element("rect", x=pin, y=y - _PIN, **size) for pin in pins)
            if port := box.ports[wire]:
                yield _element("text", port, x=left + 7, y=y + 3, fill=_WIRE, font_size=9)
        middle = (top + bottom) / 2
        lines = _lines_of_text(box, runs) if run is runs[0] else [box.title]
        for index, line in enumerate(lines):
            text = _text(centre, middle + (index - (len(lines) - 1) / 2) * _LINE, line)
            if _is_upright(box, runs):
                text.set("transform", f"rotate(-90 {centre:g} {middle:g})")
            yield text


def _rectangle(x: float, first_y: float, last_y: float, width: float, fill: str) -> Element:
    """A box around the wires at the heights from `first_y` to `last_y`."""
    corner = {"x": x - width / 2, "y": first_y - _BOX / 2}
    height = last_y - first_y + _BOX
    return _element("rect", width=width, height=height, rx=3, fill=fill, stroke=_INK, **corner)


def _meter(x: float, y: float, label: str) -> Iterator[Element]:
    """A dial and its needle, and then any outcome that is selected."""
    if selected := label.removeprefix(METER):
        yield _text(x + 7, y, selected)
        x -= 7
    dial = f"M{x - 6:g} {y + 4:g}a6 6 0 0 1 12 0M{x:g} {y + 4:g}l5 -10"
    yield _element("path", d=dial, fill="none", stroke=_INK, stroke_width=1.2)


def _element(tag: str, text: str | None = None, /, **attributes: Any) -> Element:
    element = Element(tag)
    element.text = text
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:g}")
    return element


def _line(
    x1: float, y1: float, x2: float, y2: float, colour: str = _INK, width: float = 1.2
) -> Element:
    return _element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, stroke_width=width)


def _text(x: float, y: float, text: str, colour: str = _INK) -> Element:
    return _element("text", text, x=x, y=y + _FONT / 3, fill=colour)
