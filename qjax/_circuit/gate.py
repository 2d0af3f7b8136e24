"""A gate or a layer of gates, as a value."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsIndex, overload

import jax
import numpy as np

from qjax._circuit.actions import Action
from qjax._circuit.names import Name
from qjax._circuit.noise import Noise
from qjax._circuit.observables import Measurable, Observable
from qjax._circuit.values import as_reals, is_traced
from qjax._circuit.wires import LayerLike, Wires, as_layer

_ONLY_FLOATS = frozenset({float, np.float64, np.float32})


class Factor(NamedTuple):
    """An action on all of a gate's wires, and which of the gate's parameters it takes."""

    action: Action | Noise
    parameter: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class GateType:
    """One row of the gate table. Matrices, commutation and permutations all follow from it.

    A type equals only itself, so two of one name never share a compiled program.
    """

    name: str
    num_wires: int | None  # None: any number
    # From a gate's number of wires and its option to its factors, in time order.
    factors: Callable[[int, Any], tuple[Factor, ...]]
    # The gate as a sum of Pauli letters, if it can be measured.
    as_paulis: tuple[tuple[float, str], ...] = ()
    is_channel: bool = False

    def __repr__(self) -> str:
        return f"qjax.{self.name}"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # The name stands only for the type that the table holds. Any other is pickled in full.
        if GATE_TABLE.get(self.name) is self:
            return _registered, (self.name,)
        return super().__reduce_ex__(protocol)

    def __post_init__(self) -> None:
        GATE_TABLE.setdefault(self.name, self)

    def build(self, angles: tuple[Any, ...], wires: LayerLike, option: Any = None) -> "Gate":
        layer, is_layer = as_layer(wires, self.num_wires, self.name)
        shapes = ((),) * len(angles)
        # Plain floats need no checks, which would take longer than the rest of a gate.
        if not _ONLY_FLOATS.issuperset(map(type, angles)):
            angles = tuple(self._as_angle(angle, len(layer)) for angle in angles)
            shapes = tuple(() if type(angle) is tuple else np.shape(angle) for angle in angles)
        return Gate(angles, Form(self, layer, is_layer, shapes, option))

    def _as_angle(self, angle: Any, count: int) -> Any:
        noun, kind = ("rate", "channel") if self.is_channel else ("angle", "gate")
        what = f"{'A' if self.is_channel else 'An'} {noun} of {self.name}"
        # A list stays a list of scalars: stacking would make them all per-sample if one is.
        if isinstance(angle, list | tuple) and all(np.ndim(item) == 0 for item in angle):
            angle, shape = tuple(as_reals(item, what) for item in angle), (len(angle),)
        else:
            angle = as_reals(angle, what)
            shape = np.shape(angle)
        if shape not in ((), (count,)):
            gates = kind if count == 1 else f"{kind}s"
            raise ValueError(
                f"The {noun} of {count} {self.name} {gates} must be a scalar or "
                f"have shape ({count},), but has shape {shape}. Use jax.vmap for a batch."
            )
        return angle


# The first type of each name.
GATE_TABLE: dict[str, GateType] = {}


def _registered(name: str) -> GateType:
    return GATE_TABLE[name]


class Form(NamedTuple):
    """Everything about a gate or layer but its numbers."""

    type: GateType
    layer: tuple[Wires, ...]
    is_layer: bool
    shapes: tuple[tuple[int, ...], ...]  # of each parameter's arrays, as built
    option: Any = None  # a Pauli word, or what is known of a matrix's unitarity
    inverse: bool = False  # of the whole layer, so its gates also run last to first
    controls: Wires = ()
    control_values: str = ""
    per_gate: bool = True  # whether a parameter's axis runs over the layer's gates

    @property
    def time_order(self) -> range:
        """The indices of the layer's gates, in the order that they run."""
        indices = range(len(self.layer))
        return indices[::-1] if self.inverse else indices

    def factors(self, width: int) -> tuple[Factor, ...]:
        """The factors of one gate, in time order, on its controls and then its `width` wires."""
        return gate_factors(self.type, width, self.option, self.inverse, self.control_values)


@functools.lru_cache(maxsize=1 << 14)
def gate_factors(
    gate_type: GateType, width: int, option: Any, inverse: bool, controls: str
) -> tuple[Factor, ...]:
    factors = gate_type.factors(width, option)
    if inverse:
        factors = [Factor(action.inverted(), parameter) for action, parameter in factors[::-1]]
    return tuple(Factor(action.controlled(controls), parameter) for action, parameter in factors)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Gate(Measurable):
    """One gate or channel, or a layer of one type. Make one by calling a gate, such as `qj.RY`.

    A layer is also the list of its gates:

    >>> list(qj.CRY([0.1, 0.2], qj.chain(3)))
    [CRY(0.1, wires=(0, 1)), CRY(0.2, wires=(1, 2))]
    """

    parameters: tuple[Any, ...]
    form: Form = field(metadata={"static": True})
    names: tuple[Name, ...] = field(default=(), metadata={"static": True})

    def __init__(
        self, parameters: tuple[Any, ...], form: Form, names: tuple[Name, ...] = ()
    ) -> None:
        # A frozen dataclass's own way takes twice as long, and a circuit has many gates.
        fields = self.__dict__
        fields["parameters"], fields["form"], fields["names"] = parameters, form, names

    @property
    def name(self) -> str:
        return self.form.type.name

    @property
    def is_channel(self) -> bool:
        return self.form.type.is_channel

    @property
    def wires(self) -> Wires:
        """Every wire that it touches, controls first."""
        return tuple(dict.fromkeys(itertools.chain(self.form.controls, *self.form.layer)))

    def with_form(self, **changes: Any) -> "Gate":
        return Gate(self.parameters, self.form._replace(**changes), self.names)

    def __len__(self) -> int:
        return len(self.form.layer)

    @overload
    def __getitem__(self, index: int) -> "Gate": ...
    @overload
    def __getitem__(self, index: slice) -> list["Gate"]: ...
    def __getitem__(self, index: int | slice) -> "Gate | list[Gate]":
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        form = self.form
        index = form.time_order[index]
        single = form._replace(layer=(form.layer[index],), is_layer=False)
        if not form.per_gate:
            return Gate(self.parameters, single)
        parameters = []
        for value, shape in zip(self.parameters, form.shapes):
            is_shared = shape == () and type(value) is not tuple
            parameters.append(value if is_shared else value[index])
        shapes = tuple(shape[1:] for shape in form.shapes)
        return Gate(tuple(parameters), single._replace(shapes=shapes, per_gate=not any(shapes)))

    def __iter__(self) -> Iterator["Gate"]:
        return (self[index] for index in range(len(self)))

    def _unchecked(self) -> Observable:
        form = self.form
        if not form.type.as_paulis or form.controls:
            raise TypeError(
                f"{self!r} is not an observable. Measure I, X, Y, Z or H, or pass a matrix to "
                "Hermitian. To run gates one after another, put them in a list."
            )
        if form.is_layer:
            raise TypeError(
                f"{self!r} is a layer, which is a list of observables and has no arithmetic. "
                "Use sum(layer) for their sum."
            )
        return Observable.from_terms((c, word, form.layer[0]) for c, word in form.type.as_paulis)

    def __repr__(self) -> str:
        form = self.form
        wires = [w[0] if form.type.num_wires == 1 else w for w in form.layer]
        arguments = [_describe(value) for value in self.parameters]
        if form.type is GATE_TABLE["PauliRot"]:
            arguments.append(repr(form.option))
        elif self.name in ("Measure", "ClearBits"):
            return _describe_record(self.name, self.wires, form.option)
        elif self.is_channel and isinstance(form.option, str):
            arguments.insert(0, repr(form.option))
        arguments.append(f"wires={wires if form.is_layer else wires[0]}")
        text = f"{self.name}({', '.join(arguments)})"
        if form.inverse:
            text = f"adjoint({text})"
        if form.controls:
            text = f"ctrl({text}, {form.controls}, {form.control_values!r})"
        return text


def _describe_record(name: str, wires: Wires, record: Any) -> str:
    arguments = [f"wires={wires}"] if wires else []
    arguments.append(f"bits={record.bits}")
    if record.reset:
        arguments.append("reset=True")
    if any(outcome is not None for outcome in record.postselect):
        arguments.append(f"postselect={record.postselect}")
    return f"{name}({', '.join(arguments)})"


def _describe(value: Any) -> str:
    if type(value) is tuple:
        return f"[{', '.join(map(_describe, value))}]"
    if is_traced(value) or np.ndim(value) > 0:
        return jax.typeof(value).str_short(short_dtypes=True)
    return f"{value:g}" if np.isscalar(value) else str(value)
