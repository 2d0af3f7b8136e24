"""A circuit's angles as one vector, in time order."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from qjax._circuit.actions import ArrayAction
from qjax._circuit.gate import Form, Gate
from qjax._circuit.nodes import Node, Repeat, Stacked, unstack
from qjax._circuit.values import (
    array_module,
    as_reals,
    check_unbatched,
    is_traced,
    real_dtype_of,
)


class Stride(NamedTuple):
    """How an angle's place in the vector moves along the passes of a loop, or along a layer."""

    length: int
    step: int
    nesting: int = 0  # of the loop, or 0 for a layer


class Places(NamedTuple):
    """Where one parameter of a gate or a layer is in the vector."""

    start: int
    loops: tuple[Stride, ...]  # outermost first
    layer: Stride | None  # None for a single gate

    @property
    def strides(self) -> tuple[Stride, ...]:
        return (*self.loops, self.layer) if self.layer else self.loops

    def indices(self) -> np.ndarray:
        """With an axis for each loop, and then one for a layer."""
        indices = np.array(self.start)
        for length, step, _ in self.strides:
            indices = indices[..., None] + step * np.arange(length)
        return indices


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class AngleView:
    """A parameter that is read from `vector` in place, as slicing that would be a JAX operation."""

    vector: Any  # This is `Stacked` if a `repeat` has a vector for each pass.
    size: int = field(metadata={"static": True})
    places: Places = field(metadata={"static": True})

    def __getitem__(self, index: int) -> "AngleView":
        """The parameter of one gate of the layer."""
        start, loops, layer = self.places
        assert layer is not None
        return AngleView(self.vector, self.size, Places(start + index * layer.step, loops, None))

    def __repr__(self) -> str:
        return f"angles[{self.places.start}{':' if self.places.strides else ''}]"

    def sliced(self) -> Any:
        """The same parameter as an ordinary one."""
        vector, nestings = unstack(self.vector)
        value = vector[..., self.places.indices()]
        for nesting in [*nestings, *(loop.nesting for loop in self.places.loops)]:
            value = Stacked(value, nesting)
        return value[()] if isinstance(value, np.ndarray) else value


def without_views(tree: Any) -> Any:
    """A pytree of gates with each `AngleView` sliced, for code that reads gates' own numbers."""

    def is_view(value: Any) -> bool:
        return isinstance(value, AngleView)

    return jax.tree.map(lambda x: x.sliced() if is_view(x) else x, tree, is_leaf=is_view)


def _angles_a_gate(gate: Gate) -> int:
    """A gate has only angles, or only arrays. A channel has neither."""
    form = gate.form
    if not gate.parameters or not form.layer or form.type.is_channel:
        return 0
    first = form.factors(len(form.layer[0]))[0]
    return 0 if isinstance(first.action, ArrayAction) else len(gate.parameters)


def _count_angles(nodes: Iterable[Node]) -> int:
    return sum(
        node.times * _count_angles(node.body)
        if not isinstance(node, Gate)
        else len(node) * _angles_a_gate(node)
        for node in nodes
    )


def _first_and_step(start: int, length: int, size: int, is_backward: bool) -> tuple[int, int]:
    """Under `adjoint`, the pass or the gate numbered 0 comes last in time."""
    return (start + (length - 1) * size, -size) if is_backward else (start, size)


class AngleLayout:
    """Where the angles of some nodes are in their vector, which has `size` entries.

    `placed` has each gate as written, with the places of its parameters if those are angles. It
    leaves out the gates of a `repeat` that has no passes.
    """

    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self.nodes = nodes
        self.placed: list[tuple[Gate, list[Places]]] = []
        self.size = self._place(nodes, 0, ())

    def _place(self, nodes: Iterable[Node], start: int, loops: tuple[Stride, ...]) -> int:
        """Lays `nodes` out from the entry `start`, and returns the entry after them."""
        for node in nodes:
            if isinstance(node, Repeat):
                size = _count_angles(node.body)
                first, step = _first_and_step(start, node.times, size, node.reverse)
                if node.times:
                    self._place(node.body, first, (*loops, Stride(node.times, step, node.nesting)))
                start += node.times * size
                continue
            if not isinstance(node, Gate):
                start = self._place(node.body, start, loops)
                continue
            form, size, all_places = node.form, _angles_a_gate(node), []
            first, layer = start, None
            if size and form.is_layer:
                first, step = _first_and_step(start, len(node), size, form.inverse)
                layer = Stride(len(node), step)
            for index in range(size):
                all_places.append(Places(first + index, loops, layer))
            self.placed.append((node, all_places))
            start += len(form.layer) * size
        return start

    def each_places(self) -> Iterator[list[Places]]:
        return (places for _, places in self.placed)

    def checked(self, angles: Any) -> Any:
        """`angles` as a vector of this layout."""
        vector = as_reals(angles, "angles of with_angles")
        if np.shape(vector) != (self.size,):
            is_batch = np.ndim(vector) > 1
            hint = "Use jax.vmap for a batch." if is_batch else "Start from circuit.angles."
            raise ValueError(
                f"angles of with_angles must have shape ({self.size},), an entry for each angle of "
                f"each gate, but has shape {np.shape(vector)}. {hint}"
            )
        return vector

    def without_angles(self) -> tuple[Node, ...]:
        """The nodes with None for each angle."""
        return _with_parameters(self.nodes, self.each_places(), lambda places: None)

    def with_vector(self, vector: Any) -> tuple[Node, ...]:
        """The nodes with their angles read from `vector`."""
        # As the leaf of a pytree, it may have become a batch, a shape or any other object.
        is_concrete = isinstance(vector, np.ndarray | jax.Array) and not is_traced(vector)
        if not is_concrete or vector.shape != (self.size,):
            read = functools.partial(AngleView, vector, self.size)
            return _with_parameters(self.nodes, self.each_places(), read)

        on_host = np.asarray(vector)  # NumPy slices for nothing, and leaves ordinary gates.

        def sliced(places: Places) -> Any:
            return AngleView(on_host, self.size, places).sliced()

        return _with_parameters(self.nodes, self.each_places(), sliced)


def _with_parameters(
    nodes: Iterable[Node], each_places: Iterator[list[Places]], make: Callable[[Places], Any]
) -> tuple[Node, ...]:
    """`nodes`, with `make(places)` for each parameter that is an angle."""
    changed: list[Node] = []
    for node in nodes:
        if not isinstance(node, Gate):
            if node.times:
                body = _with_parameters(node.body, each_places, make)
                node = dataclasses.replace(node, body=body)
        elif all_places := next(each_places):
            node = Gate(tuple(map(make, all_places)), _with_an_angle_a_gate(node.form), node.names)
        changed.append(node)
    return tuple(changed)


def _with_an_angle_a_gate(form: Form) -> Form:
    """`form`, for parameters that no two gates of a layer share."""
    shapes = ((len(form.layer),) if form.is_layer else (),) * len(form.shapes)
    return form if form.shapes == shapes else form._replace(shapes=shapes)


def read_angles(layout: AngleLayout) -> jax.Array:
    arrays: list[Any] = []
    starts: dict[int, int] = {}  # where each array starts, by its identity, once they are joined
    sources = np.zeros(layout.size, np.int32)
    plain: dict[int, float] = {}  # Python's numbers, by their place in the vector
    size = 0

    def positions(array: Any) -> np.ndarray:
        nonlocal size
        if id(array) not in starts:
            starts[id(array)], size = size, size + np.size(array)
            arrays.append(array)
        return starts[id(array)] + np.arange(np.size(array)).reshape(np.shape(array))

    def locate(value: Any, shape: tuple[int, ...], places: Places, owner: str) -> np.ndarray:
        """The positions of a parameter's numbers, with an axis for each loop and then `shape`."""
        is_view = isinstance(value, AngleView)
        array, nestings = unstack(value.vector if is_view else value)
        lengths = tuple(loop.length for loop in places.loops if loop.nesting in nestings)
        check_unbatched(array, lengths + ((value.size,) if is_view else shape), owner)
        found = positions(array)
        if is_view:
            found = found[..., value.places.indices()]
            nestings += [loop.nesting for loop in value.places.loops]
        padded = [loop.length if loop.nesting in nestings else 1 for loop in places.loops]
        return found.reshape((*padded, *shape))

    for gate, all_places in layout.placed:
        if not all_places:
            continue
        for value, shape, places in zip(gate.parameters, gate.form.shapes, all_places):
            is_one_number = not places.loops and not places.layer
            if type(value) is float and is_one_number:  # This is most of a loaded circuit.
                plain[places.start] = value
                continue
            owner = f"A {gate.name} of this circuit"
            # A single gate is treated as a layer of one.
            indices = places.indices() if places.layer else places.indices()[..., None]
            if type(value) is tuple:
                for index, entry in enumerate(value):
                    sources[indices[..., index]] = locate(entry, (), places, owner)
            else:
                found = locate(value, shape, places, owner)
                sources[indices] = found if shape else found[..., None]

    xp, dtype = array_module(arrays), real_dtype_of(arrays)
    sources[list(plain)] = positions(np.array(list(plain.values())))
    joined = xp.concatenate([xp.asarray(array, dtype).ravel() for array in arrays])
    # Unlike jnp.asarray, this compiles nothing for a vector of a new length.
    return joined[sources] if is_traced(joined) else jax.device_put(joined[sources])
