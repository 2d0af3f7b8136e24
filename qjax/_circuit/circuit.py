"""Circuits, and the functions that make gates from gates."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

import jax
import numpy as np
from jax.typing import ArrayLike

from qjax._circuit.angles import AngleLayout, read_angles
from qjax._circuit.depth import depth_of
from qjax._circuit.gate import Gate
from qjax._circuit.mistakes import explained, explains_calls, foreign_owner
from qjax._circuit.names import Name
from qjax._circuit.nodes import Cond, Node, Record, Repeat, with_names
from qjax._circuit.observables import Observable
from qjax._circuit.other_names import missing_method
from qjax._circuit.rope import Rope
from qjax._circuit.values import as_bits, is_traced
from qjax._circuit.wires import (
    MAX_CIRCUIT_WIRES,
    LayerLike,
    WiresLike,
    as_layer,
    as_width,
    as_wires,
    check_in_range,
    is_sequence,
)

_USAGE = "Write Circuit(n, gates), with one list, as in Circuit(2, [H(0), CNOT((0, 1))])."


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Circuit:
    """`gates`, a nested list of gates, layers and circuits in time order, on `n` wires.

    A circuit is an immutable pytree whose leaves are its angles and matrices.

    >>> bell = qj.Circuit(2, [qj.H(0), qj.CNOT((0, 1))])
    >>> bell + bell
    Circuit(2 wires, 4 gates)
    """

    num_wires: int
    _gates: Rope[Node]

    @explains_calls(_USAGE)
    def __init__(self, n: int, gates: "Gates" = ()) -> None:
        if isinstance(n, list | tuple | Gate):
            raise TypeError(f"A Circuit takes its number of wires first, but got gates. {_USAGE}")
        n = as_width(n, "The number of wires of a Circuit", MAX_CIRCUIT_WIRES)
        parts: list[tuple[Node, ...] | Rope[Node]] = []
        for is_circuit, run in itertools.groupby(_unnested(gates), _is_circuit):
            items: tuple[Any, ...] = tuple(run)
            if not is_circuit:
                parts.append(_checked_in_range(items, n))
                continue
            # A circuit that is no wider has been checked, so extending one does not read it again.
            for item in items:
                is_wider = item.num_wires > n
                parts.append(_checked_in_range(item.gates, n) if is_wider else item._gates)
        self.__dict__.update(num_wires=n, _gates=Rope(parts))

    @property
    def gates(self) -> tuple[Node, ...]:
        """Its gates, layers and repeats, in time order."""
        return self._gates.items()

    def tree_flatten(self) -> tuple[tuple[Any, ...], int]:
        return self.gates, self.num_wires

    @classmethod
    def tree_unflatten(cls, num_wires: int, gates: Iterable[Any]) -> "Circuit":
        circuit = object.__new__(cls)
        circuit.__dict__.update(num_wires=num_wires, _gates=Rope([tuple(gates)]))
        return circuit

    @property
    def num_gates(self) -> int:
        """Counts each gate of a layer, each pass of a `repeat`, and each branch of a `cond`."""
        return count_gates(structure_of(self))

    @property
    def bits(self) -> tuple[str, ...]:
        """The names of its classical bits, in order of first use."""
        return tuple(dict.fromkeys(bit_names(structure_of(self))))

    @property
    def depth(self) -> int:
        """The length of the longest chain of gates that share wires."""
        return depth_of(structure_of(self), self.num_wires)

    @property
    def angles(self) -> jax.Array:
        """Every angle in time order, as one vector. Matrices, tables and rates are left out.

        A layer gives its angles gate by gate, a gate in the order of its arguments, and a `repeat`
        pass by pass. An angle that gates share has an entry for each of them.

        >>> qj.Circuit(2, [qj.RX(0.5, (0, 1)), qj.U2(1.0, 2.0, 0)]).angles
        Array([0.5, 0.5, 1. , 2. ], dtype=float32)
        """
        return read_angles(self._layout)

    def with_angles(self, angles: ArrayLike) -> "Circuit":
        """This circuit with its angles taken from a vector, in the order of `angles`.

        Gates read a traced vector in place, at no JAX operation an angle. So this is the way to
        train a circuit that was loaded, or built gate by gate.

        >>> circuit = qj.Circuit(1, [qj.RY(0.0, 0), qj.RZ(0.0, 0)])
        >>> energy = lambda angles: qj.expval(circuit.with_angles(angles), qj.X(0))
        >>> jax.grad(energy)(circuit.angles).round(3) + 0
        Array([1., 0.], dtype=float32)
        """
        vector = self._layout.checked(angles)
        if self._layout.size == 0:
            return self
        return CircuitWithAngles.tree_unflatten(self.num_wires, (self, vector))

    @functools.cached_property
    def _layout(self) -> AngleLayout:
        return AngleLayout(self.gates)

    @functools.cached_property
    def _without_angles(self) -> "Circuit":
        return Circuit.tree_unflatten(self.num_wires, self._layout.without_angles())

    def on(self, wires: LayerLike) -> "Circuit":
        """This circuit with its wire `i` on `wires[i]`; given a list of tuples, once on each.

        >>> qj.Circuit(2, [qj.CNOT((0, 1))]).on([(3, 2), (1, 0)]).gates
        (CNOT(wires=(3, 2)), CNOT(wires=(1, 0)))
        """
        placements, _ = as_layer(wires, self.num_wires, "The circuit given to `on`")

        def place(new: tuple[int, ...]) -> tuple[Node, ...]:
            def move(gate: Gate) -> Gate:
                layer = tuple(tuple(new[wire] for wire in old) for old in gate.form.layer)
                controls = tuple(new[wire] for wire in gate.form.controls)
                return gate.with_form(layer=layer, controls=controls)

            return _map_gates(move, self.gates)

        last_wire = max((max(placement) for placement in placements), default=0)
        return Circuit(last_wire + 1, map(place, placements))

    def __add__(self, other: "Circuit") -> "Circuit":
        if not isinstance(other, Circuit):
            raise TypeError(
                f"Only a Circuit can be added to a Circuit, but got {other!r}. "
                "Write Circuit(n, [circuit, gates])."
            )
        if other.num_wires != self.num_wires:
            raise ValueError(
                f"Added circuits must be of equal width, but have {self.num_wires} and "
                f"{other.num_wires} wires. Write Circuit(n, [a, b.on(wires)])."
            )
        return Circuit(self.num_wires, [self, other])

    def __repr__(self) -> str:
        return f"Circuit({self.num_wires} wires, {self.num_gates} gates)"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise missing_method(name)

    def _repr_svg_(self) -> str:
        """What a notebook shows."""
        from qjax._drawing.svg import draw_svg  # here, as drawing imports this module

        return draw_svg(self)


@jax.tree_util.register_pytree_node_class
class CircuitWithAngles(Circuit):
    """What `with_angles` gives: a `template` whose angles are replaced by those of `vector`.

    It runs without making its gates, and as a pytree it holds the vector once.
    """

    template: Circuit
    vector: Any

    @property
    def template_layout(self) -> AngleLayout:
        return self.template._layout

    @functools.cached_property
    def _gates(self) -> Rope[Node]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return Rope([self.template_layout.with_vector(self.vector)])

    def with_angles(self, angles: ArrayLike) -> Circuit:
        return self.template.with_angles(angles)

    def tree_flatten(self) -> tuple[tuple[Any, ...], int]:
        return (self.template._without_angles, self.vector), self.num_wires

    @classmethod
    def tree_unflatten(cls, num_wires: int, gates: Iterable[Any]) -> Circuit:
        circuit, (template, vector) = object.__new__(cls), gates
        circuit.__dict__.update(num_wires=num_wires, template=template, vector=vector)
        return circuit


Gates = Node | Circuit | Iterable["Gates"]
_Single = TypeVar("_Single", Gate, Repeat, Cond, Circuit)


def _is_circuit(item: Node | Circuit) -> bool:
    return isinstance(item, Circuit)


def _checked_in_range(nodes: tuple[Node, ...], num_wires: int) -> tuple[Node, ...]:
    forms = [gate.form for gate in all_gates(nodes)]
    every_wire = [wire for form in forms for wires in form.layer for wire in wires]
    every_wire += [wire for form in forms for wire in form.controls]
    # Going gate by gate is slow, and only an error needs it.
    if max(every_wire, default=0) >= num_wires:
        for gate in all_gates(nodes):
            check_in_range(gate.wires, num_wires, gate.name)
    return nodes


def structure_of(circuit: Circuit) -> tuple[Node, ...]:
    """Its nodes, perhaps with other angles. This saves making those of a `CircuitWithAngles`."""
    return (circuit.template if isinstance(circuit, CircuitWithAngles) else circuit).gates


def check_circuit(value: Any) -> None:
    if not isinstance(value, Circuit):
        fix = "Call it, and pass the Circuit." if callable(value) else "Write Circuit(n, gates)."
        raise TypeError(f"circuit must be a Circuit, but got {explained(value, fix)}")


def flatten(gates: Gates) -> tuple[Node, ...]:
    """The gates, layers and repeats of a nested list, in order."""
    nodes: list[Node] = []
    for item in _unnested(gates):
        nodes.extend(item.gates if isinstance(item, Circuit) else [item])
    return tuple(nodes)


def _unnested(gates: Gates) -> Iterator[Node | Circuit]:
    # A stack of iterators stands in for recursion, which deeply nested lists would overflow.
    pending: list[Iterator[Any]] = [iter([gates])]
    while pending:
        for item in pending[-1]:
            if isinstance(item, (Gate, Repeat, Cond, Circuit)):
                yield item
            elif isinstance(item, list | tuple) or _holds_gates(item):
                pending.append(iter(item))
                break
            else:
                raise _not_gates(item)
        else:
            pending.pop()


def _holds_gates(item: Any) -> bool:
    return is_sequence(item) and not isinstance(item, Observable) and not foreign_owner(item)


def _not_gates(item: Any) -> TypeError:
    if item is None:
        fix = "Calling a gate records nothing, so a function must return the gates that it builds."
    elif isinstance(item, Observable):
        fix = "That is an observable, for expval(circuit, observable). List gates one by one."
    elif callable(item):
        fix = "Call it, and pass the gates that it returns, as in adjoint(f(weights))."
    else:
        fix = "Call a gate to place it, as in X(0). Measured bits need no declaring."
    return TypeError(
        f"gates must be a nested list of gates, layers and circuits, but holds "
        f"{explained(item, fix)}"
    )


def all_gates(nodes: Iterable[Node]) -> Iterator[Gate]:
    """Each gate or layer as written: the body of a repeat comes once."""
    for node in nodes:
        if not isinstance(node, Gate):
            yield from all_gates(node.body)
        else:
            yield node


def bit_names(nodes: Iterable[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, Gate):
            yield from node.form.option.bits if isinstance(node.form.option, Record) else ()
        else:
            yield from node.bits if isinstance(node, Cond) else ()
            yield from bit_names(node.body)


def first_channel(nodes: Iterable[Node]) -> Gate | None:
    """The first channel that runs, if any does."""
    for node in nodes:
        if not isinstance(node, Gate):
            if node.times and (found := first_channel(node.body)) is not None:
                return found
        elif node.form.type.is_channel and len(node):
            return node
    return None


def refuse_channels(nodes: Iterable[Node], owner: str, fix: str) -> None:
    if (channel := first_channel(nodes)) is not None:
        raise ValueError(
            f"{owner} takes only gates, but got {channel.name}, which is not unitary. {fix}"
        )


def count_gates(nodes: Iterable[Node]) -> int:
    """Counts each gate of a layer, and each pass of a repeat."""
    count = 0
    for node in nodes:
        if not isinstance(node, Gate):
            count += node.times * count_gates(node.body)
        else:
            count += len(node)
    return count


def _map_gates(
    change: Callable[[Gate], Gate],
    nodes: Iterable[Node],
    rename: Callable[[Name], Name] | None = None,
    reverse: bool = False,
) -> tuple[Node, ...]:
    """`change` of each gate, and `rename` of each block's name.

    With `reverse`, the gates and the passes of repeats run backwards.
    """
    changed: list[Node] = []
    for node in nodes:
        if rename and node.names:
            node = with_names(node, tuple(map(rename, node.names)))
        if isinstance(node, Gate):
            changed.append(change(node))
            continue
        body = _map_gates(change, node.body, rename, reverse)
        if reverse and isinstance(node, Repeat):
            node = dataclasses.replace(node, reverse=not node.reverse)
        changed.append(dataclasses.replace(node, body=body))
    if reverse:
        changed.reverse()
    return tuple(changed)


def _like(original: Gates, nodes: tuple[Node, ...], min_wires: int = 0) -> Any:
    """`nodes` in the form that `original` was given in: a circuit, one node, or a list."""
    if isinstance(original, Circuit):
        return Circuit(max(original.num_wires, min_wires), nodes)
    return nodes[0] if isinstance(original, Node) else list(nodes)


@overload
def adjoint(gates: _Single) -> _Single: ...
@overload
def adjoint(gates: Iterable[Gates]) -> list[Node]: ...
def adjoint(gates: Gates) -> Gates:
    """The conjugate transpose of a gate, a list, a `repeat` or a circuit.

    >>> qj.adjoint([qj.S(0), qj.RX(0.5, 1)])
    [adjoint(RX(0.5, wires=1)), adjoint(S(wires=0))]
    """

    def invert(gate: Gate) -> Gate:
        return gate.with_form(inverse=not gate.form.inverse)

    def invert_name(name: Name) -> Name:
        return name._replace(inverse=not name.inverse)

    nodes = flatten(gates)
    refuse_channels(nodes, "adjoint", "Add noise and measurements afterwards.")
    return _like(gates, _map_gates(invert, nodes, invert_name, reverse=True))


@overload
def ctrl(gates: _Single, control: WiresLike, control_values: Any = None) -> _Single: ...
@overload
def ctrl(gates: Iterable[Gates], control: WiresLike, control_values: Any = None) -> list[Node]: ...
def ctrl(gates: Gates, control: WiresLike, control_values: Any = None) -> Gates:
    """`gates`, applied only where the wires `control` hold `control_values` (default: all 1).

    A circuit is widened to hold the control wires.

    >>> qj.probs(qj.Circuit(2, qj.ctrl(qj.X(1), 0, control_values=[0])))
    Array([0., 1., 0., 0.], dtype=float32)
    """
    controls = as_wires(control, "the control of ctrl")
    bits = [1] * len(controls) if control_values is None else control_values
    bits = as_bits(bits, "control_values of ctrl")
    if is_traced(bits) or np.shape(bits) != (len(controls),):
        raise ValueError(
            f"control_values of ctrl must be {len(controls)} Python bits, one a control wire, "
            f"but got {control_values!r}."
        )
    values = "".join(str(int(bit)) for bit in bits)

    def add_controls(gate: Gate) -> Gate:
        if shared := set(controls) & set(gate.wires):
            raise ValueError(
                f"Wire {min(shared)} is both a control of ctrl and a wire of {gate!r}. "
                "Control on a wire that the gates do not use."
            )
        form = gate.form
        return gate.with_form(
            controls=controls + form.controls, control_values=values + form.control_values
        )

    def control_name(name: Name) -> Name:
        return name._replace(num_controls=name.num_controls + len(controls))

    nodes = flatten(gates)
    refuse_channels(nodes, "ctrl", "Add noise and measurements afterwards.")
    controlled = _map_gates(add_controls, nodes, control_name)
    return _like(gates, controlled, min_wires=1 + max(controls, default=0))
