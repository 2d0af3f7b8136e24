"""The SVG diagram."""

from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from qjax._circuit.circuit import Circuit
from qjax._drawing.layout import Column, ColumnKind, lay_out, line_names
from qjax._drawing.symbols import CONTROLS, METER, STORED, SWAPPED, Symbol

# Sizes are in pixels.
_FONT = 12
_CHARACTER = 7.25  # A monospace character is about 0.6 of the font's size wide.
_PITCH = 30  # from one wire to the next
_BOX = 22  # the height of a gate's box, and its least width
_GAP = 8  # between columns
_LEFT = 30  # the room for the wires' numbers
_CAPTION = 16  # the room above a row that has captions

_INK = "#1f2933"
_WIRE = "#9aa5b1"
_PAPER = "#ffffff"
_REPEAT = "#b45309"
_FIXED_FILL = "#e4e7eb"
_ANGLE_FILL = "#dbeafe"


def draw_svg(circuit: Circuit, *, width: int = 100, max_columns: int | None = 60) -> str:
    """The diagram of `draw`, with the same arguments, as the text of an SVG file.

    >>> qj.draw_svg(qj.Circuit(1, [qj.H(0)]))[:4]
    '<svg'
    """
    rows = lay_out(circuit, width, max_columns)
    names = line_names(circuit)
    left = max(_LEFT, _box_width(max(map(len, names))))
    shapes: list[Element] = []
    right = top = 0.0
    for row in rows:
        if any(column.caption for column in row):
            top += _CAPTION
        heights = [top + _PITCH * (wire + 0.7) for wire in range(len(names))]
        end = left + _GAP + sum(_width(column) + _GAP for column in row)
        for wire, y in enumerate(heights):
            offsets = (0,) if wire < circuit.num_wires else (-1.5, 1.5)
            shapes.append(_text(left / 2, y, names[wire]))
            shapes += [_line(left, y + each, end, y + each, _WIRE, 1) for each in offsets]
            if row is not rows[-1]:
                shapes.append(_text(end + _GAP, y, "»", _WIRE))
        x = left + _GAP
        for column in row:
            shapes += _column(column, x + _width(column) / 2, heights, circuit.num_wires)
            x += _width(column) + _GAP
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


def _box_width(characters: int) -> float:
    return max(_BOX, characters * _CHARACTER + 10)


def _width(column: Column) -> float:
    return _box_width(max(column.label_width, len(column.caption)))


def _column(column: Column, x: float, heights: list[float], num_wires: int) -> Iterator[Element]:
    top, bottom = heights[0] - _PITCH / 2, heights[-1] + _PITCH / 2
    if column.caption:
        colour = _REPEAT if column.kind is ColumnKind.OPEN else _INK
        yield _text(x, top - 10, column.caption, colour)
    if column.kind is ColumnKind.GAP:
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
    box = _box_width(max(map(len, texts)))
    fill = _ANGLE_FILL if any("(" in text for text in texts) else _FIXED_FILL
    for wire, text in symbol.labels.items():
        y = heights[wire]
        if text in CONTROLS.values() or (text == "Z" and is_linked):
            centre = _PAPER if text == CONTROLS["0"] else _INK
            yield _element("circle", cx=x, cy=y, r=4, fill=centre, stroke=_INK, stroke_width=1.5)
        elif text == STORED:
            yield _element("path", d=f"M{x - 5:g} {y - 9:g}h10l-5 8z", fill=_INK)
        elif text == SWAPPED:
            yield from (_line(x - 5, y - d, x + 5, y + d) for d in (-5, 5))
        elif text == "X" and is_linked:
            yield _element("circle", cx=x, cy=y, r=8, fill=_PAPER, stroke=_INK, stroke_width=1.5)
            yield from (_line(x - 8, y, x + 8, y), _line(x, y - 8, x, y + 8))
        else:
            corner = {"x": x - box / 2, "y": y - _BOX / 2}
            yield _element("rect", width=box, height=_BOX, rx=3, fill=fill, stroke=_INK, **corner)
            yield from _meter(x, y, text) if text.startswith(METER) else [_text(x, y, text)]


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
    x1: float, y1: float, x2: float, y2: float, colour: str = _INK, width: float = 1.5
) -> Element:
    return _element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, stroke_width=width)


def _text(x: float, y: float, text: str, colour: str = _INK) -> Element:
    return _element("text", text, x=x, y=y + _FONT / 3, fill=colour)
