"""What one gate looks like on each of its wires, read from the gate table."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from qjax._circuit.actions import Action, ArrayKind, Rotation, is_array
from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Record, Stacked
from qjax._circuit.noise import Noise
from qjax._circuit.values import is_traced

CONTROLS = {"1": "●", "0": "○"}
SWAPPED = "×"
METER, STORED = "↗", "▼"  # on a measured wire, and on the line of the bit that gets the outcome
_UNKNOWN_ANGLE = "t"
# Other controlled gates are named for their target, after a C.
_TARGETS = {"CNOT": "X", "Toffoli": "X", "MultiControlledX": "X", "CPhase": "PhaseShift"}


class Symbol(NamedTuple):
    """A gate, as a label on each of its wires."""

    labels: dict[int, str]

    @property
    def span(self) -> range:
        return range(min(self.labels), max(self.labels) + 1)


def printable(name: str) -> str:
    """A bit's name, with escapes for what would break a line of text or an SVG file."""
    return name if name.isprintable() else repr(name)[1:-1]


def symbols(gate: Gate, bit_lines: Mapping[str, int]) -> Iterator[Symbol]:
    """A symbol for each gate of a layer, in time order. No JAX operation is emitted."""
    if isinstance(record := gate.form.option, Record):
        for wire, name, outcome in zip(gate.wires, record.bits, record.postselect):
            meter = METER if outcome is None else f"{METER}={outcome}"
            yield Symbol({wire: meter, bit_lines[name]: STORED})
            if record.reset:
                yield Symbol({wire: "Reset"})
        return
    values = list(map(_on_host, gate.parameters))
    for index in gate.form.time_order:
        yield _symbol(gate, index, values)


def _symbol(gate: Gate, index: int, values: list[Any]) -> Symbol:
    """Of the gate at `index` in a layer whose parameters are `values`."""
    form = gate.form
    wires = form.layer[index]
    actions = [action for action, _ in form.type.factors(len(wires), form.option)]

    # A gate's own controls, such as CNOT's, are its first wires. One wire is always a target.
    num_controls = min(map(_num_controls, actions), default=0)
    num_controls = min(num_controls, max(0, len(wires) - 1))
    controls = zip(form.controls + wires[:num_controls], form.control_values + "1" * num_controls)
    labels = {wire: CONTROLS[bit] for wire, bit in controls}
    targets = wires[num_controls:]
    if any(is_array(action, ArrayKind.MULTIPLEXER) for action in actions):
        labels |= zip(wires, _numbered("select", wires[:-1]))
        targets = wires[-1:]

    name = gate.name
    if name in _TARGETS:
        name = _TARGETS[name]
    elif num_controls > 0:
        name = name.removeprefix("C")
    suffix = ""
    if values and all(map(_takes_scalars, actions)):
        angles = (_angle(value, shape, index) for value, shape in zip(values, form.shapes))
        suffix = f"({', '.join(angles)})"

    if not wires:  # a global phase, which is shown on a control if it has one
        wire = max(labels, default=0)
        labels[wire] = labels.get(wire, "") + _with_dagger(name, gate) + suffix
    return Symbol(labels | _targets(name, gate, targets, suffix))


def _with_dagger(name: str, gate: Gate) -> str:
    return f"{name}†" if gate.form.inverse else name


def _targets(name: str, gate: Gate, wires: tuple[int, ...], suffix: str) -> dict[int, str]:
    if name == "SWAP":
        return dict.fromkeys(wires, SWAPPED)
    if gate.name in ("PauliRot", "PauliError"):
        names = [f"{name}:{letter}" for letter in gate.form.option]
    else:
        names = _numbered(name, wires)
    labels = {wire: _with_dagger(name, gate) for wire, name in zip(wires, names)}
    if wires:
        labels[min(wires)] += suffix
    return labels


def _numbered(name: str, wires: tuple[int, ...]) -> list[str]:
    """A label a wire, with its position if the wires are not in the order drawn."""
    if list(wires) == sorted(wires):
        return [name] * len(wires)
    return [f"{name}[{position}]" for position in range(len(wires))]


def _takes_scalars(action: Action | Noise) -> bool:
    return isinstance(action, Rotation) or (isinstance(action, Noise) and not action.item)


def _num_controls(action: Action | Noise) -> int:
    if isinstance(action, Noise):
        return 0
    if isinstance(action, Rotation):
        return min(len(word) - len(word.lstrip("1")) for _, word in action.terms)
    return len(action.controls)


def _on_host(value: Any) -> Any:
    """A parameter in NumPy, or None where it has no one value."""
    if type(value) is tuple:
        return tuple(map(_on_host, value))
    unknown = is_traced(value) or isinstance(value, Stacked | jax.ShapeDtypeStruct)
    return None if unknown else np.asarray(value)


def _angle(value: Any, shape: tuple[int, ...], index: int) -> str:
    value = value[index] if type(value) is tuple else value
    if value is None or value.shape != shape:  # the second under vmap, which adds an axis
        return _UNKNOWN_ANGLE
    return f"{float(value[index] if shape else value):.3g}"
