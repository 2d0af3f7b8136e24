"""Instructions, which are imported gates before they are built, and how they form layers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from qjax._circuit.circuit import adjoint, ctrl
from qjax._circuit.gate import Gate, GateType
from qjax._circuit.gates import PauliRot
from qjax._circuit.wires import Wires


class GateKind(NamedTuple):
    """`make(*parameters, *options, wires)`, perhaps inverted and controlled."""

    make: Callable[..., Gate]
    options: tuple[Any, ...] = ()
    inverse: bool = False
    controls: Wires = ()
    control_values: tuple[int, ...] = ()
    is_channel: bool = False

    @property
    def forms_layers(self) -> bool:
        return isinstance(self.make, GateType) or self.make is PauliRot or self.is_channel

    def inverted(self) -> "GateKind":
        return self._replace(inverse=not self.inverse)

    def controlled(self, controls: Iterable[int], values: Iterable[Any]) -> "GateKind":
        return self._replace(
            controls=(*controls, *self.controls),
            control_values=(*map(int, values), *self.control_values),
        )

    def build(self, parameters: Iterable[Any], wires: Any) -> Gate:
        """One gate if `wires` is a tuple of wires, and a layer if it is a list of such tuples."""
        if isinstance(wires, tuple) and len(wires) == 1:
            wires = wires[0]
        arguments = [*parameters, *self.options]
        if wires != ():  # A global phase takes no wires.
            arguments.append(wires)
        gate = self.make(*arguments)
        if self.inverse:
            gate = adjoint(gate)
        if self.controls:
            gate = ctrl(gate, self.controls, self.control_values)
        return gate


class Instruction(NamedTuple):
    """One gate or channel. What stands for a parameter is the importer's choice."""

    kind: GateKind
    wires: Wires
    parameters: tuple[Any, ...] = ()

    def build(self) -> Gate:
        return self.kind.build(self.parameters, self.wires)


def in_layers(
    instructions: Iterable[Instruction], tag: Callable[[Instruction], Hashable]
) -> list[Sequence[Instruction]]:
    """Groups of one kind and `tag`, each in the order that `GateKind.build` takes them.

    A layer's angles are one array, which compiles much sooner than a scalar a gate. An instruction
    joins an earlier group only by passing instructions on other wires.
    """
    layers: list[list[Instruction]] = []
    latest: dict[Hashable, int] = {}  # the last layer of each kind and tag
    last_use: dict[int, int] = {}  # the last layer that touches each wire
    for instruction in instructions:
        kind = instruction.kind
        key = (kind, tag(instruction))
        wires = kind.controls + instruction.wires
        earliest = max((last_use.get(wire, 0) for wire in wires), default=0)
        index = latest.get(key)
        if index is None or index < earliest or not kind.forms_layers:
            index = latest[key] = len(layers)
            layers.append([])
        layers[index].append(instruction)
        last_use.update(dict.fromkeys(wires, index))
    # The adjoint of a layer runs it backwards.
    return [layer[::-1] if layer[0].kind.inverse else layer for layer in layers]
