"""What one gate looks like on each of its wires, read from the gate table."""

import math
import unicodedata
from collections.abc import Iterator, Mapping
from fractions import Fraction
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
# An angle is written with π if it is such a fraction of it, to single precision.
_LARGEST_DENOMINATOR, _LARGEST_MULTIPLE, _PI_TOLERANCE = 16, 16, 1e-6
_OWN_INVERSES = ("I", "X", "Y", "Z", "H")
# Other controlled gates are named for their target, after a C.
_TARGETS = {"CNOT": "X", "Toffoli": "X", "MultiControlledX": "X", "CPhase": "PhaseShift"}


class Box(NamedTuple):
    """The targets of a gate or a block, which a picture shows as one box."""

    title: str
    angles: str  # in brackets, or empty
    ports: dict[int, str]  # each wire, with any position or Pauli letter that it has in the gate
    is_block: bool = False


class Symbol(NamedTuple):
    """A gate or a block, as a label on each of its lines."""

    labels: dict[int, str]
    box: Box | None = None
    is_controlled: bool = False  # by a wire, and not just by a measured bit

    @property
    def span(self) -> range:
        return range(min(self.labels), max(self.labels) + 1)

    @property
    def block_wires(self) -> list[int]:
        return list(self.box.ports) if self.box and self.box.is_block else []


def printable(name: str) -> str:
    """A user's text, with escapes for what would break a line of text or an SVG file."""
    return name if name.isprintable() else repr(name)[1:-1]


def text_width(text: str) -> int:
    """In characters of a monospace font, where an accent takes none and a Chinese one takes two."""
    if text.isascii():
        return len(text)
    spacing = (each for each in text if not unicodedata.combining(each))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in spacing)


def symbols(gate: Gate, bit_lines: Mapping[str, int], angles: bool) -> Iterator[Symbol]:
    """A symbol for each gate of a layer, in time order. No JAX operation is emitted."""
    if isinstance(record := gate.form.option, Record):
        for wire, name, outcome in zip(gate.wires, record.bits, record.postselect):
            meter = METER if outcome is None else f"{METER}={outcome}"
            yield Symbol({wire: meter, bit_lines[name]: STORED})
            if record.reset:
                yield Symbol({wire: "Reset"}, Box("Reset", "", {wire: ""}))
        return
    values = list(map(_on_host, gate.parameters)) if angles else []
    for index in gate.form.time_order:
        yield _symbol(gate, index, values)


def _symbol(gate: Gate, index: int, values: list[Any]) -> Symbol:
    """Of the gate at `index` in a layer whose parameters are `values`, if those are shown."""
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
        write = _decimal if gate.is_channel else _angle_text
        numbers = (_number(value, shape, index) for value, shape in zip(values, form.shapes))
        texts = (_UNKNOWN_ANGLE if number is None else write(number) for number in numbers)
        suffix = f"({', '.join(texts)})"

    if not wires:  # a global phase, which is shown on a control if it has one
        wire = max(labels, default=0)
        labels[wire] = labels.get(wire, "") + _with_dagger(name, gate) + suffix
        return Symbol(labels)
    if name == "SWAP":
        return Symbol(labels | dict.fromkeys(targets, SWAPPED))
    target_labels, box = _targets(name, gate, targets, suffix)
    return Symbol(labels | target_labels, box, is_controlled=bool(labels))


def _with_dagger(name: str, gate: Gate) -> str:
    return f"{name}†" if gate.form.inverse and name not in _OWN_INVERSES else name


def _targets(
    name: str, gate: Gate, wires: tuple[int, ...], suffix: str
) -> tuple[dict[int, str], Box]:
    if gate.name in ("PauliRot", "PauliError"):
        names, ports = [f"{name}:{letter}" for letter in gate.form.option], gate.form.option
    else:
        names = _numbered(name, wires)
        ports = [each.removeprefix(name).strip("[]") for each in names]
    labels = {wire: _with_dagger(name, gate) for wire, name in zip(wires, names)}
    labels[min(wires)] += suffix
    if len(wires) == 1:
        name, ports = names[0], [""]
    return labels, Box(_with_dagger(name, gate), suffix, dict(zip(wires, ports)))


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


def _number(value: Any, shape: tuple[int, ...], index: int) -> float | None:
    value = value[index] if type(value) is tuple else value
    if value is None or value.shape != shape:  # the second under vmap, which adds an axis
        return None
    return float(value[index] if shape else value)


def _decimal(number: float) -> str:
    return f"{number:.3g}"


def _angle_text(angle: float) -> str:
    multiple = abs(angle) / math.pi
    if not 0 < multiple <= _LARGEST_MULTIPLE + _PI_TOLERANCE:
        return _decimal(angle)
    fraction = Fraction(multiple).limit_denominator(_LARGEST_DENOMINATOR)
    if multiple < 1 / _LARGEST_DENOMINATOR:  # A Fourier transform goes on halving its angles.
        fraction = Fraction(2) ** round(math.log2(multiple))
    if not math.isclose(fraction, multiple, rel_tol=_PI_TOLERANCE):
        return _decimal(angle)
    sign = "-" if angle < 0 else ""
    above = "" if fraction.numerator == 1 else fraction.numerator
    below = "" if fraction.denominator == 1 else f"/{fraction.denominator}"
    return f"{sign}{above}π{below}"
