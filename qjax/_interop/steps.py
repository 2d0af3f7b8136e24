"""Imported gates, before they are built, and how they are gathered into layers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from qjax._circuit.circuit import adjoint, ctrl
from qjax._circuit.gate import Gate, GateType
from qjax._circuit.gates import PauliRot
from qjax._circuit.wires import Wires


class Kind(NamedTuple):
    """`make(*parameters, *options, wires)`, perhaps inverted and controlled."""

    make: Callable[..., Gate]
    options: tuple[Any, ...] = ()
    inverse: bool = False
    controls: Wires = ()
    control_values: tuple[int, ...] = ()

    @property
    def forms_layers(self) -> bool:
        return isinstance(self.make, GateType) or self.make is PauliRot

    def inverted(self) -> "Kind":
        return self._replace(inverse=not self.inverse)

    def controlled(self, controls: Iterable[int], values: Iterable[Any]) -> "Kind":
        return self._replace(
            controls=(*controls, *self.controls),
            control_values=(*map(int, values), *self.control_values),
        )

    def build(self, parameters: Iterable[Any], wires: Any) -> Gate:
        """One gate if `wires` is a tuple of wires, and a layer if it is a list of such tuples."""
        if isinstance(wires, tuple) and len(wires) == 1:
            wires = wires[0]
        gate = self.make(*parameters, *self.options, *[wires] * (wires != ()))
        gate = adjoint(gate) if self.inverse else gate
        return ctrl(gate, self.controls, self.control_values) if self.controls else gate


class Step(NamedTuple):
    """One gate. What stands for a parameter is the importer's choice."""

    kind: Kind
    wires: Wires
    parameters: tuple[Any, ...] = ()

    def build(self) -> Gate:
        return self.kind.build(self.parameters, self.wires)


def in_layers(steps: Iterable[Step], tag: Callable[[Step], Hashable]) -> list[Sequence[Step]]:
    """Groups of steps of one kind and `tag`, each in the order that `Kind.build` takes them.

    A layer's angles are one array, which compiles much sooner than a scalar a gate. A step joins
    an earlier group only by passing steps on other wires.
    """
    layers: list[list[Step]] = []
    latest: dict[Hashable, int] = {}
    last_use: dict[int, int] = {}
    for step in steps:
        key, wires = (step.kind, tag(step)), step.kind.controls + step.wires
        index = latest.get(key, -1) if step.kind.forms_layers else -1
        if index < max((last_use.get(wire, 0) for wire in wires), default=0):
            index = latest[key] = len(layers)
            layers.append([])
        layers[index].append(step)
        last_use.update(dict.fromkeys(wires, index))
    # The adjoint of a layer runs it backwards.
    return [layer[::-1] if layer[0].kind.inverse else layer for layer in layers]
