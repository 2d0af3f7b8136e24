"""A circuit's angles as one vector, in time order."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from qjax._circuit.actions import ArrayAction
from qjax._circuit.gate import Gate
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
    if not gate.parameters or len(gate) == 0 or gate.is_channel:
        return 0
    first = gate.form.factors(len(gate.form.layer[0]))[0]
    return 0 if isinstance(first.action, ArrayAction) else len(gate.parameters)


def _count_angles(nodes: Iterable[Node]) -> int:
    return sum(
        node.times * _count_angles(node.body)
        if isinstance(node, Repeat)
        else len(node) * _angles_a_gate(node)
        for node in nodes
    )


def _map_angles(
    change: Callable[[Gate, list[Places]], Gate],
    nodes: Iterable[Node],
    start: int = 0,
    loops: tuple[Stride, ...] = (),
) -> tuple[Node, ...]:
    """`nodes`, with `change(gate, places of each parameter)` for each gate that has angles."""
    changed: list[Node] = []
    for node in nodes:
        if isinstance(node, Repeat):
            length, size, backward = node.times, _count_angles(node.body), node.reverse
        else:
            length, size, backward = len(node), _angles_a_gate(node), node.form.inverse
        if length * size == 0:
            changed.append(node)
            continue
        # Under `adjoint`, the pass or the gate numbered 0 comes last in time.
        first, step = (start + (length - 1) * size, -size) if backward else (start, size)
        if isinstance(node, Repeat):
            body = _map_angles(
                change, node.body, first, (*loops, Stride(length, step, node.nesting))
            )
            changed.append(dataclasses.replace(node, body=body))
        else:
            layer = Stride(length, step) if node.form.is_layer else None
            changed.append(change(node, [Places(first + i, loops, layer) for i in range(size)]))
        start += length * size
    return tuple(changed)


def replace_angles(nodes: tuple[Node, ...], angles: Any) -> tuple[Node, ...]:
    vector, count = as_reals(angles, "angles of with_angles"), _count_angles(nodes)
    if np.shape(vector) != (count,):
        hint = "Use jax.vmap for a batch." if np.ndim(vector) > 1 else "Start from circuit.angles."
        raise ValueError(
            f"angles of with_angles must have shape ({count},), an entry for each angle of each "
            f"gate, but has shape {np.shape(vector)}. {hint}"
        )
    if not is_traced(vector):
        vector = np.asarray(vector)  # NumPy slices for nothing, and leaves ordinary gates.

    def replace(gate: Gate, all_places: list[Places]) -> Gate:
        views = [AngleView(vector, count, places) for places in all_places]
        parameters = views if is_traced(vector) else [view.sliced() for view in views]
        shapes = ((len(gate),) if gate.form.is_layer else (),) * len(views)
        form = gate.form if gate.form.shapes == shapes else gate.form._replace(shapes=shapes)
        return Gate(tuple(parameters), form)

    return _map_angles(replace, nodes)


def read_angles(nodes: tuple[Node, ...]) -> jax.Array:
    arrays: list[Any] = []
    starts: dict[int, int] = {}  # where each array starts, by its identity, once they are joined
    sources = np.zeros(_count_angles(nodes), np.int32)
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

    def record(gate: Gate, all_places: list[Places]) -> Gate:
        owner = f"A {gate.name} of this circuit"
        for value, shape, places in zip(gate.parameters, gate.form.shapes, all_places):
            if type(value) is float and not places.strides:  # This is most of a loaded circuit.
                plain[places.start] = value
                continue
            # A single gate is treated as a layer of one.
            indices = places.indices() if places.layer else places.indices()[..., None]
            if type(value) is tuple:
                for index, entry in enumerate(value):
                    sources[indices[..., index]] = locate(entry, (), places, owner)
            else:
                found = locate(value, shape, places, owner)
                sources[indices] = found if shape else found[..., None]
        return gate

    _map_angles(record, nodes)
    xp, dtype = array_module(arrays), real_dtype_of(arrays)
    sources[list(plain)] = positions(np.array(list(plain.values())))
    joined = xp.concatenate([xp.asarray(array, dtype).ravel() for array in arrays])
    # Unlike jnp.asarray, this compiles nothing for a vector of a new length.
    return joined[sources] if is_traced(joined) else jax.device_put(joined[sources])
