"""Putting noise into a circuit."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import overload

from qjax._circuit.blocks import Block, find_blocks, name_gates
from qjax._circuit.circuit import Circuit, Gates, all_gates, flatten
from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Node, Repeat, deepest_nesting
from qjax._circuit.wires import Wires

NoiseRule = Callable[[str, Wires], Gates | None]


@overload
def add_noise(gates: Circuit, rule: NoiseRule) -> Circuit: ...
@overload
def add_noise(gates: Node | Iterable[Gates], rule: NoiseRule) -> list[Node]: ...
def add_noise(gates: Gates, rule: NoiseRule) -> Circuit | list[Node]:
    """`gates`, with the gates and channels of `rule(name, wires)` after each single gate.

    `wires` is a tuple with any controls first. The rule may return None or `[]` for no noise, and
    is not asked about channels or measurements. A circuit gives a circuit, a `repeat` stays a
    `repeat`, and a named block holds the noise of its gates.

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
    for node in find_blocks(nodes):
        if isinstance(node, Block):
            yield from name_gates(node.name, _with_noise(node.body, rule))
        elif not isinstance(node, Gate):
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
