"""From a program's gates and layers to elementary operations."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import Action, ArrayAction, Rotation
from qjax._circuit.noise import Noise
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


def _operations(gates: Iterable[PackedGate | PackedRepeat]) -> Iterator[Item]:
    for gate in gates:
        if isinstance(gate, PackedGate):
            indices = range(len(gate.form.layer))
            for index in reversed(indices) if gate.form.inverse else indices:
                yield from _one_gate(gate, index)
            continue
        body = tuple(_operations(gate.body))
        if gate.reverse:
            body = select_passes(body, gate.nesting, gate.times - 1, -1)
        if body:
            yield OpLoop(body, gate.times, gate.nesting)


def _one_gate(layer: PackedGate, index: int) -> Iterator[Op]:
    form = layer.form
    wires = form.controls + form.layer[index]
    refs = [ref if isinstance(ref, Ref) else ref[index] for ref in layer.parameters]
    gates = 1
    for action, parameter in form.factors(len(form.layer[index])):
        if isinstance(action, Noise):
            yield Op(action, wires, refs[0] if refs else None, gates, tuple(refs[1:]))
            continue
        for number, (part, positions) in enumerate(_elementary_parts(action)):
            ref = None if parameter is None else refs[parameter].shifted(number)
            # A global phase has no wire, and rides on the first.
            yield Op(part, tuple(wires[position] for position in positions) or (0,), ref, gates)
            gates = 0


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
