"""A circuit split in two: a hashable `Program`, and the arrays that it refers to."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from qjax._circuit.actions import ArrayAction
from qjax._circuit.circuit import Node, Repeat, Stacked
from qjax._circuit.gate import Form
from qjax._circuit.guards import nan_unless_unitary
from qjax._circuit.unitarity import settle_unitarity
from qjax._circuit.values import check_still_real, check_unbatched
from qjax._compiler.device_actions import WHOLE, Split

Shape = tuple[int, ...]

# Up to this width a table of phases is read as single angles, which fuse with other gates.
MAX_UNPACKED_WIRES = 3


class Ref(NamedTuple):
    """Item `offset + sum(stride * pass)` of an operand, for the passes of the enclosing loops."""

    operand: int
    offset: int
    strides: tuple[tuple[int, int], ...] = ()  # (height of the loop, stride)

    def shifted(self, items: int) -> "Ref":
        return Ref(self.operand, self.offset + items, self.strides)


class Call(NamedTuple):
    """A gate or layer. Each parameter has one reference, or one for each gate."""

    form: Form
    parameters: tuple[Ref | tuple[Ref, ...], ...]


class RepeatedCalls(NamedTuple):
    body: tuple["Call | RepeatedCalls", ...]
    times: int
    height: int
    reverse: bool


class Operand(NamedTuple):
    """An array read as `count` items, each an angle, a table or a matrix."""

    item: Shape
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    is_complex: bool


@dataclass(frozen=True)
class Program:
    """The structure of one simulation, which is the key of every cache."""

    num_wires: int
    calls: tuple[Call | RepeatedCalls, ...]
    operands: tuple[Operand, ...]
    from_zero: bool
    # The wires measured afterwards, each with its basis; None if the whole state is wanted.
    measured: tuple[tuple[int, str], ...] | None
    split: Split = WHOLE

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.num_wires, self.calls, self.operands, self.from_zero, self.measured))

    def __hash__(self) -> int:
        return self._hash


class Packer:
    """Gathers numbers into few operands.

    A JAX array is an operand of its own, since it may turn out to be per-sample. Python and NumPy
    numbers are joined on the host, so 20,000 fixed angles make one operand.
    """

    def __init__(self) -> None:
        self._index: dict[Any, int] = {}
        self._pieces: list[list[Any]] = []
        self._operands: list[Operand] = []
        self._must_be_unitary: set[int] = set()

    def add(self, value: Any, item: Shape = (), is_complex: bool = False) -> Ref:
        on_device = isinstance(value, jax.Array)
        index = self._index.setdefault(
            (on_device and id(value), item, is_complex), len(self._index)
        )
        if index == len(self._pieces):
            self._pieces.append([])
            self._operands.append(Operand(item, 0, is_complex))
        elif on_device:
            return Ref(index, 0)
        offset = self._operands[index].count
        self._pieces[index].append(value)
        count = offset + getattr(value, "size", 1) // math.prod(item)
        self._operands[index] = Operand(item, count, is_complex)
        return Ref(index, offset)

    def require_unitary(self, ref: Ref) -> None:
        """Makes the operand of `ref`, a traced array, NaN unless its matrices are unitary."""
        self._must_be_unitary.add(ref.operand)

    def operands(self) -> tuple[Operand, ...]:
        return tuple(self._operands)

    def arrays(self) -> list[Any]:
        arrays = [
            pieces[0]
            if isinstance(pieces[0], jax.Array)
            else np.concatenate(pieces, axis=None, dtype=complex if operand.is_complex else float)
            for pieces, operand in zip(self._pieces, self._operands)
        ]
        for index in sorted(self._must_be_unitary):
            arrays[index] = nan_unless_unitary(arrays[index])
        return arrays


def pack_calls(
    nodes: Iterable[Node], packer: Packer, passes: dict[int, int] | None = None
) -> tuple[Call | RepeatedCalls, ...]:
    """The structure of `nodes`, with their numbers put in `packer`."""
    passes = passes or {}
    calls: list[Call | RepeatedCalls] = []
    for node in nodes:
        if isinstance(node, Repeat):
            if node.times:
                body = pack_calls(node.body, packer, passes | {node.height: node.times})
                calls.append(RepeatedCalls(body, node.times, node.height, node.reverse))
        elif node.form.layer:
            parameters = tuple(
                _pack_parameter(value, shape, node.form, packer, passes)
                for value, shape in zip(node.parameters, node.form.shapes)
            )
            form, is_unchecked = settle_unitarity(node)
            if is_unchecked:
                first = parameters[0]  # A layer has a reference for each gate, all to one operand.
                packer.require_unitary(first if isinstance(first, Ref) else first[0])
            calls.append(Call(form, parameters))
    return tuple(calls)


def _pack_parameter(
    value: Any, shape: Shape, form: Form, packer: Packer, passes: dict[int, int]
) -> Any:
    if type(value) is tuple:
        return tuple(_pack_parameter(entry, (), form, packer, passes) for entry in value)
    heights = []
    while isinstance(value, Stacked):
        heights.append(value.height)
        value = value.value
    heights.reverse()  # the outermost repeat wrapped last, and so deepest
    lengths = tuple(passes[height] for height in heights)
    owner = f"A {form.type.name} of this circuit"
    check_unbatched(value, lengths + shape, owner)

    item, is_complex = _item_type(form, shape)
    if not is_complex:
        check_still_real(value, owner)
    ref = packer.add(value, item, is_complex)
    size = math.prod(shape) // math.prod(item)
    if heights:
        strides = (size * math.prod(lengths[axis + 1 :]) for axis in range(len(heights)))
        ref = ref._replace(strides=tuple(zip(heights, strides)))
    if form.per_gate and shape:
        return tuple(ref.shifted(offset) for offset in range(0, size, size // shape[0]))
    return ref


def _item_type(form: Form, shape: Shape) -> tuple[Shape, bool]:
    action = form.factors(len(form.layer[0]))[0].action
    if not isinstance(action, ArrayAction) or is_unpacked(action):
        return (), False
    return shape[form.per_gate :], action.holds_matrices


def is_unpacked(action: ArrayAction) -> bool:
    return action.kind == "phases" and action.width <= MAX_UNPACKED_WIRES
