"""Mixed states, and putting noise into a circuit."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qjax._circuit.circuit import Circuit, Gates, all_gates, flatten
from qjax._circuit.gate import Gate
from qjax._circuit.guards import SLACK
from qjax._circuit.nodes import Node, Repeat, deepest_nesting
from qjax._circuit.values import as_numbers, is_hermitian, is_traced
from qjax._circuit.wires import Wires

NoiseRule = Callable[[str, Wires], Gates | None]


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, init=False, repr=False)
class DensityMatrix:
    """Marks `rho`, of shape `(..., 2**n, 2**n)`, as a mixed state or a batch of them.

    It is taken wherever a source or `initial` is. A bare array is always read as state vectors.

    >>> qj.probs(qj.Circuit(1, [qj.X(0)]), initial=qj.DensityMatrix(np.diag([0.75, 0.25])))
    Array([0.25, 0.75], dtype=float32)
    """

    matrix: Any

    def __init__(self, rho: ArrayLike | list[Any]) -> None:
        matrix = as_numbers(rho, "rho of DensityMatrix")
        shape = np.shape(matrix)
        if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] < 2 or shape[-1].bit_count() != 1:
            raise ValueError(
                f"rho of DensityMatrix must be square, of shape (..., 2**n, 2**n), but has shape "
                f"{shape}. Pass a state vector as it is, with no DensityMatrix around it."
            )
        if not is_traced(matrix) and np.size(matrix) and not is_hermitian(matrix, SLACK):
            raise ValueError(
                "rho of DensityMatrix must be Hermitian, but differs from its conjugate transpose. "
                "For a state ψ it is outer(ψ, ψ.conj())."
            )
        self.__dict__["matrix"] = matrix

    @property
    def num_wires(self) -> int:
        return np.shape(self.matrix)[-1].bit_length() - 1

    def tree_flatten(self) -> tuple[tuple[Any], None]:
        return (self.matrix,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Iterable[Any]) -> "DensityMatrix":
        state = object.__new__(cls)
        (state.__dict__["matrix"],) = leaves
        return state

    def __repr__(self) -> str:
        return f"DensityMatrix(shape {np.shape(self.matrix)})"


def batch_shape(state: Any) -> tuple[int, ...]:
    """The leading axes of state vectors or of a `DensityMatrix`. None is one state."""
    if isinstance(state, DensityMatrix):
        return np.shape(state.matrix)[:-2]
    return () if state is None else np.shape(state)[:-1]


def squared_norm(state: Array | DensityMatrix) -> Array:
    """Of one state vector, or the trace of one density matrix."""
    if isinstance(state, DensityMatrix):
        return state.matrix.trace().real
    return (state * state.conj()).real.sum()


@overload
def add_noise(gates: Circuit, rule: NoiseRule) -> Circuit: ...
@overload
def add_noise(gates: Node | Iterable[Gates], rule: NoiseRule) -> list[Node]: ...
def add_noise(gates: Gates, rule: NoiseRule) -> Circuit | list[Node]:
    """`gates`, with the gates and channels of `rule(name, wires)` after each single gate.

    `wires` is a tuple with any controls first. The rule may return None or `[]` for no noise, and
    is not asked about channels or measurements. A circuit gives a circuit, and a `repeat` stays a
    `repeat`.

    >>> rule = lambda name, wires: qj.DepolarizingChannel(0.01, wires) if name == "CNOT" else []
    >>> qj.add_noise([qj.H(0), qj.CNOT((0, 1))], rule)
    [H(wires=0), CNOT(wires=(0, 1)), DepolarizingChannel(0.01, wires=[0, 1])]
    """
    if not callable(rule):
        raise TypeError(
            f"rule of add_noise must be a function of a gate's name and wires, but got {rule!r}. "
            "Write add_noise(gates, lambda name, wires: BitFlip(0.01, wires))."
        )
    noisy = list(_with_noise(flatten(gates), rule))
    return Circuit(gates.num_wires, noisy) if isinstance(gates, Circuit) else noisy


def _with_noise(nodes: Iterable[Node], rule: NoiseRule) -> Iterator[Node]:
    for node in nodes:
        if not isinstance(node, Gate):
            body = tuple(_with_noise(node.body, rule))
            if isinstance(node, Repeat) and deepest_nesting(body) >= node.nesting:
                raise ValueError(
                    "rule of add_noise cannot return a repeat for a gate that is inside a repeat. "
                    "Return a list of gates and channels."
                )
            yield dataclasses.replace(node, body=body)
        elif node.is_channel:
            yield node
        else:
            yield from _layer_with_noise(node, rule)


def _ask(rule: NoiseRule, name: str, wires: Wires) -> Sequence[Node]:
    returned = rule(name, wires)
    try:
        return () if returned is None else flatten(returned)
    except TypeError as error:
        raise TypeError(
            f"rule of add_noise must return gates and channels, or None, but for {name} on wires "
            f"{wires} it returned {returned!r}. Return a placed channel, as BitFlip(0.01, wires)."
        ) from error


def _layer_with_noise(layer: Gate, rule: NoiseRule) -> Iterator[Node]:
    form = layer.form
    all_wires = [form.controls + form.layer[index] for index in form.time_order]
    added = [_ask(rule, layer.name, wires) for wires in all_wires]

    # Taking a layer apart slices its angles, so it stays whole if the noise can wait for its end.
    noisy_wires: set[int] = set()
    can_wait = True
    for wires, nodes in zip(all_wires, added):
        can_wait = can_wait and noisy_wires.isdisjoint(wires)
        noisy_wires.update(wire for gate in all_gates(nodes) for wire in gate.wires)
    if can_wait:
        yield layer
    for index, nodes in enumerate(added):
        if not can_wait:
            yield layer[index]
        yield from nodes
