"""What a named block looks like while it is closed."""

from collections.abc import Iterable, Iterator, Mapping

from qjax._circuit.blocks import Block
from qjax._circuit.circuit import bit_names
from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Node, Record
from qjax._drawing.symbols import CONTROLS, STORED, Box, Symbol, printable

READ = "▲"  # on the line of a bit that a block only reads


def block_symbols(block: Block, bit_lines: Mapping[str, int]) -> Iterator[Symbol]:
    """One box, linked to the block's controls and to its bits."""
    name, gates = block.name, list(_running_gates(block.body))
    if not gates:
        return
    title = printable(name.label) + ("†" if name.inverse else "")
    # Noise that was added later has none of the block's controls.
    form = max((gate.form for gate in gates), key=lambda form: len(form.controls))
    controls = zip(form.controls[: name.num_controls], form.control_values)
    marks = {wire: CONTROLS[value] for wire, value in controls}
    marks |= {bit_lines[bit]: READ for bit in bit_names(block.body)}
    for gate in gates:
        if isinstance(gate.form.option, Record):
            marks |= {bit_lines[bit]: STORED for bit in gate.form.option.bits}

    each_gate = [
        {*gate.form.controls, *wires} - marks.keys() for gate in gates for wires in gate.form.layer
    ]
    for part in _connected(each_gate) if name.in_parts else [set().union(*each_gate)]:
        # A block of global phases has no wire but its controls, and is shown on one of those.
        wires = sorted(part) or [min(form.controls, default=0)]
        labels = marks | dict.fromkeys(wires, "") | {wires[0]: title}
        yield Symbol(labels, Box(title, "", dict.fromkeys(wires, ""), is_block=True))


def _running_gates(nodes: Iterable[Node]) -> Iterator[Gate]:
    for node in nodes:
        if not isinstance(node, Gate):
            yield from _running_gates(node.body if node.times else ())
        elif len(node):
            yield node


def _connected(groups: Iterable[set[int]]) -> list[set[int]]:
    """The unions of those groups that overlap."""
    parts: list[set[int]] = []
    for group in filter(None, groups):
        joined = group.union(*(part for part in parts if part & group))
        parts = [*(part for part in parts if not part & group), joined]
    return sorted(parts, key=min)
