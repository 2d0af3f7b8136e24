"""A circuit split in two: a hashable `Program`, and the arrays, or operands, that it refers to.

This runs on every call outside `jit`, so it leaves each layer whole and does little else.
"""

import functools
import math
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from qjax._circuit.actions import ArrayAction, ArrayKind
from qjax._circuit.angles import AngleView, Places
from qjax._circuit.circuit import Circuit, CircuitWithAngles
from qjax._circuit.gate import Form, Gate
from qjax._circuit.guards import nan_unless_unitary
from qjax._circuit.nodes import Node, Repeat, unstack
from qjax._circuit.noise import KrausNoise, Noise
from qjax._circuit.unitarity import settle_unitarity
from qjax._circuit.values import check_still_real, check_unbatched

Shape = tuple[int, ...]

# Up to this width a table of phases is read as single angles, which fuse with other gates.
_MOST_WIRES_AS_ANGLES = 3


class Ref(NamedTuple):
    """Item `offset + sum(stride * pass)` of an operand, for the passes of the enclosing loops."""

    operand: int
    offset: int
    strides: tuple[tuple[int, int], ...] = ()  # pairs of a loop's nesting and its stride

    def shifted(self, items: int) -> "Ref":
        return Ref(self.operand, self.offset + items, self.strides)


_FIRST_ITEM = Ref(0, 0)


class PackedGate(NamedTuple):
    """A gate or layer. Each parameter has one reference, or one for each gate."""

    form: Form
    parameters: tuple[Ref | tuple[Ref, ...], ...]


class PackedRepeat(NamedTuple):
    body: tuple["PackedGate | PackedRepeat", ...]
    times: int
    nesting: int
    reverse: bool


class OperandType(NamedTuple):
    """An array read as so many items, each an angle, a table of angles or a matrix."""

    item: Shape
    num_items: int
    is_complex: bool


@dataclass(frozen=True)
class Program:
    """The structure of one simulation. It holds no angle, and knows of no back end."""

    num_wires: int
    gates: tuple[PackedGate | PackedRepeat, ...]
    operands: tuple[OperandType, ...]
    from_zero: bool
    # The wires measured afterwards, each with its basis; None if the whole state is wanted.
    measured: tuple[tuple[int, str], ...] | None
    # Whether the final state has every wire, and has met exactly the lowered operations.
    full_width: bool = False
    from_mixed: bool = False  # whether it starts from a density matrix

    @functools.cached_property
    def is_mixed(self) -> bool:
        return self.from_mixed or _has_channels(self.gates)

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.num_wires, self.gates, self.operands, self.from_zero, self.measured))

    def __hash__(self) -> int:
        return self._hash


def _has_channels(gates: Iterable[PackedGate | PackedRepeat]) -> bool:
    return any(
        gate.form.type.is_channel if isinstance(gate, PackedGate) else _has_channels(gate.body)
        for gate in gates
    )


# The latest program of each circuit whose only numbers `with_angles` has replaced.
_TEMPLATE_PROGRAMS: weakref.WeakKeyDictionary[Circuit, Program] = weakref.WeakKeyDictionary()


def pack_circuit(
    circuit: Circuit, from_zero: bool = True, measured: Mapping[int, str] | None = None
) -> tuple[Program, list[Any]]:
    """A circuit's program, and its operands."""
    bases = None if measured is None else tuple(sorted(measured.items()))
    if isinstance(circuit, CircuitWithAngles):
        return _pack_with_angles(circuit, from_zero, bases)
    packer = Packer()
    gates = _pack_nodes(circuit.gates, packer, {})
    return Program(circuit.num_wires, gates, packer.types(), from_zero, bases), packer.operands()


def _pack_with_angles(
    circuit: CircuitWithAngles, from_zero: bool, bases: tuple[tuple[int, str], ...] | None
) -> tuple[Program, list[Any]]:
    """The vector is the first operand. A training loop packs the gates only at its first step."""
    packer, template, layout = Packer(), circuit.template, circuit.template_layout
    owner = "The vector of angles of this circuit"
    check_unbatched(circuit.vector, (layout.size,), owner)
    check_still_real(circuit.vector, owner)
    packer.add(circuit.vector)
    program = _TEMPLATE_PROGRAMS.get(template)
    if program is None or (program.from_zero, program.measured) != (from_zero, bases):
        gates = _pack_nodes(template.gates, packer, {}, layout.each_places())
        program = Program(circuit.num_wires, gates, packer.types(), from_zero, bases)
        if all(places or not gate.parameters for gate, places in layout.placed):
            _TEMPLATE_PROGRAMS[template] = program
    return program, packer.operands()


class Packer:
    """Gathers numbers into few operands.

    A JAX array is an operand of its own, since it may turn out to be per-sample. Python and NumPy
    numbers are joined on the host, so 20,000 fixed angles make one operand.
    """

    def __init__(self) -> None:
        self._index: dict[Any, int] = {}
        self._pieces: list[list[Any]] = []
        self._types: list[OperandType] = []
        self._must_be_unitary: set[int] = set()

    def add(self, value: Any, item: Shape = (), is_complex: bool = False) -> Ref:
        """Takes in an array of items of shape `item`, and says where the first one is."""
        on_device = isinstance(value, jax.Array)
        key = (id(value) if on_device else None, item, is_complex)
        index = self._index.setdefault(key, len(self._index))
        if index == len(self._pieces):
            self._pieces.append([])
            self._types.append(OperandType(item, 0, is_complex))
        elif on_device:
            return Ref(index, 0)
        offset = self._types[index].num_items
        self._pieces[index].append(value)
        added = getattr(value, "size", 1) // math.prod(item)
        self._types[index] = OperandType(item, offset + added, is_complex)
        return Ref(index, offset)

    def require_unitary(self, ref: Ref) -> None:
        """Makes the operand of `ref`, a traced array, NaN unless its matrices are unitary."""
        self._must_be_unitary.add(ref.operand)

    def types(self) -> tuple[OperandType, ...]:
        return tuple(self._types)

    def operands(self) -> list[Any]:
        arrays = []
        for pieces, (_, _, is_complex) in zip(self._pieces, self._types):
            if isinstance(pieces[0], jax.Array):
                arrays.append(pieces[0])
            else:
                dtype = complex if is_complex else float
                arrays.append(np.concatenate(pieces, axis=None, dtype=dtype))
        for index in sorted(self._must_be_unitary):
            arrays[index] = nan_unless_unitary(arrays[index])
        return arrays


def _pack_nodes(
    nodes: Iterable[Node],
    packer: Packer,
    passes: dict[int, int],
    each_places: Iterator[list[Places]] | None = None,
) -> tuple[PackedGate | PackedRepeat, ...]:
    """The structure of `nodes`. `passes` has the length of each enclosing repeat, by nesting.

    `each_places` says, gate by gate, where in the first operand to read angles instead.
    """
    packed: list[PackedGate | PackedRepeat] = []
    for node in nodes:
        if isinstance(node, Repeat):
            if node.times:
                own_passes = passes | {node.nesting: node.times}
                body = _pack_nodes(node.body, packer, own_passes, each_places)
                packed.append(PackedRepeat(body, node.times, node.nesting, node.reverse))
            continue
        assert isinstance(node, Gate), "A cond is rewritten as controls before it is packed."
        if each_places and (all_places := next(each_places)):
            refs = tuple([_refs_at(_FIRST_ITEM, places) for places in all_places])
            packed.append(PackedGate(node.form, refs))
        elif node.form.layer and not node.parameters:
            packed.append(PackedGate(node.form, ()))
        elif node.form.layer:
            parameters = tuple(
                _pack_parameter(value, shape, node.form, packer, passes)
                for value, shape in zip(node.parameters, node.form.shapes)
            )
            form, is_unchecked = settle_unitarity(node)
            if is_unchecked:
                first = parameters[0]  # A layer has a reference for each gate, all to one operand.
                packer.require_unitary(first if isinstance(first, Ref) else first[0])
            packed.append(PackedGate(form, parameters))
    return tuple(packed)


def _pack_parameter(
    value: Any, shape: Shape, form: Form, packer: Packer, passes: dict[int, int]
) -> Any:
    if type(value) is float and not shape:  # This is most of a loaded circuit.
        return packer.add(value)
    if type(value) is tuple:
        return tuple(_pack_parameter(entry, (), form, packer, passes) for entry in value)
    if isinstance(value, AngleView):
        return _pack_view(value, form, packer, passes)
    item, is_complex = _item_type(form, shape)
    ref = _pack_array(value, shape, item, is_complex, form, packer, passes)
    if form.per_gate and shape:
        items_a_gate = math.prod(shape[1:]) // math.prod(item)
        return tuple(ref.shifted(index * items_a_gate) for index in range(shape[0]))
    return ref


def _pack_array(
    value: Any,
    shape: Shape,
    item: Shape,
    is_complex: bool,
    form: Form,
    packer: Packer,
    passes: dict[int, int],
) -> Ref:
    """Packs an array of `shape`, or a stack with one for each pass of some loops."""
    array, nestings = unstack(value)
    lengths = tuple(passes[nesting] for nesting in nestings)
    owner = f"A {form.type.name} of this circuit"
    check_unbatched(array, lengths + shape, owner)
    if not is_complex:
        check_still_real(array, owner)
    ref = packer.add(array, item, is_complex)
    if not nestings:
        return ref
    items_a_pass = math.prod(shape) // math.prod(item)
    strides = (items_a_pass * math.prod(lengths[axis + 1 :]) for axis in range(len(lengths)))
    return ref._replace(strides=tuple(zip(nestings, strides)))


def _pack_view(view: AngleView, form: Form, packer: Packer, passes: dict[int, int]) -> Any:
    """The whole vector is one operand, however many gates read it."""
    whole = _pack_array(view.vector, (view.size,), (), False, form, packer, passes)
    return _refs_at(whole, view.places)


def _refs_at(whole: Ref, places: Places) -> Ref | tuple[Ref, ...]:
    """The references of a parameter that has these `places` in the vector at `whole`."""
    start, loops, layer = places
    own_strides = tuple((loop.nesting, loop.step) for loop in loops) if loops else ()
    ref = Ref(whole.operand, whole.offset + start, whole.strides + own_strides)
    if layer is None:
        return ref
    return tuple(ref.shifted(index * layer.step) for index in range(layer.length))


def _item_type(form: Form, shape: Shape) -> tuple[Shape, bool]:
    """The shape of what one operation reads of a parameter, and whether that is complex."""
    action = form.factors(len(form.layer[0]))[0].action
    if isinstance(action, Noise):
        return action.item, isinstance(action, KrausNoise)
    if not isinstance(action, ArrayAction) or is_read_as_angles(action):
        return (), False
    return shape[1:] if form.per_gate else shape, action.holds_matrices


def is_read_as_angles(action: ArrayAction) -> bool:
    return action.kind is ArrayKind.PHASES and action.width <= _MOST_WIRES_AS_ANGLES
