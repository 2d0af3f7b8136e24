"""From a program's gates and layers to elementary operations."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import Action, ArrayAction, Rotation
from qjax._circuit.gate import GateType, gate_factors
from qjax._circuit.wires import Wires
from qjax._program.light_cone import light_cone
from qjax._program.operations import Item, Op, OpLoop, all_ops, select_passes
from qjax._program.program import (
    OperandType,
    PackedGate,
    PackedRepeat,
    Program,
    Ref,
    is_read_as_angles,
)


# It is compared by identity, as hashing every operation would be slow. A program has only one.
@dataclass(frozen=True, eq=False)
class LoweredProgram:
    """A program's operations, less those that its measurement cannot see."""

    items: tuple[Item, ...]
    wires: Wires  # those that the final state holds, most significant first
    operands: tuple[OperandType, ...]
    from_zero: bool
    measured: tuple[tuple[int, str], ...] | None  # if a back end may drop yet more operations
    is_real: bool = False  # whether its states are held without their imaginary parts


@kept_with_first_argument
def lower(program: Program) -> LoweredProgram:
    items = tuple(_operations(program.gates))
    wires = tuple(range(program.num_wires))
    if program.measured is not None:
        cone = dict(program.measured)
        items = light_cone(items, cone)
        if program.from_zero and not program.full_width:
            # Wires join a state at the front, so last used first is near the order they end in.
            by_first_use = dict.fromkeys([wire for op in all_ops(items) for wire in op.wires])
            wires = tuple(reversed(by_first_use | cone))
    measured = None if program.full_width else program.measured
    return LoweredProgram(items, wires, program.operands, program.from_zero, measured)


def _operations(gates: Iterable[PackedGate | PackedRepeat]) -> list[Item]:
    items: list[Item] = []
    for gate in gates:
        if isinstance(gate, PackedGate):
            _add_layer(gate, items)
            continue
        body = tuple(_operations(gate.body))
        if gate.reverse:
            body = select_passes(body, gate.nesting, gate.times - 1, -1)
        if body:
            items.append(OpLoop(body, gate.times, gate.nesting))
    return items


def _add_layer(layer: PackedGate, items: list[Item]) -> None:
    form, parameters = layer
    for index in form.time_order:
        own_wires = form.layer[index]
        if form.type.is_channel:
            refs = [each if isinstance(each, Ref) else each[index] for each in parameters]
            ((noise, _),) = form.factors(len(own_wires))
            items.append(Op(noise, own_wires, refs[0] if refs else None, 1, tuple(refs[1:])))
            continue
        parts = _gate_parts(
            form.type, form.option, form.inverse, form.control_values, form.controls + own_wires
        )
        for op, parameter, number in parts:
            if parameter is not None:
                refs = parameters[parameter]
                ref = refs if isinstance(refs, Ref) else refs[index]
                op = Op(op.action, op.wires, ref.shifted(number) if number else ref, op.gates)
            items.append(op)


@functools.lru_cache(maxsize=1 << 12)
def _gate_parts(
    gate_type: GateType, option: Any, inverse: bool, control_values: str, wires: Wires
) -> tuple[tuple[Op, int | None, int], ...]:
    """One gate's operations, each with the parameter that it reads and the item of that."""
    width, parts = len(wires) - len(control_values), []
    for action, parameter in gate_factors(gate_type, width, option, inverse, control_values):
        for number, (part, positions) in enumerate(_elementary_parts(action)):
            # A global phase has no wire, and rides on the first.
            own_wires = tuple(wires[position] for position in positions) or (0,)
            parts.append((Op(part, own_wires, gates=0 if parts else 1), parameter, number))
    return tuple(parts)


@functools.lru_cache(maxsize=1 << 14)
def _elementary_parts(action: Action) -> tuple[tuple[Action, Sequence[int]], ...]:
    """An action's parts, each with the positions of the wires that it does something to."""
    everything = range(len(action.bases))
    if isinstance(action, ArrayAction) and is_read_as_angles(action):
        speed = -1.0 if action.inverse else 1.0
        states = map("".join, itertools.product("01", repeat=action.width))
        return tuple((Rotation(((speed, action.controls + bits),)), everything) for bits in states)
    if isinstance(action, Rotation):
        kept = [i for i in everything if action.bases[i] != "I"]
        terms = tuple((c, "".join(word[i] for i in kept) or "I") for c, word in action.terms)
        return ((Rotation(terms, action.fixed), kept),)
    return ((action, everything),)
