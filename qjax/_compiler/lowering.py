"""A program as a list of elementary operations, less those that its measurement cannot see."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import NO_BASIS, Action, ArrayAction, Rotation
from qjax._circuit.wires import Wires
from qjax._compiler.devices import localise
from qjax._compiler.operations import Item, Op, OpLoop, all_ops, select_passes
from qjax._compiler.program import Call, Program, Ref, RepeatedCalls, is_unpacked


class Lowered(NamedTuple):
    items: tuple[Item, ...]
    wires: Wires  # those that the final state holds, most significant first


@kept_with_first_argument
def lower(program: Program) -> Lowered:
    items = tuple(_lower_calls(program.calls))
    wires = range(program.num_wires)
    if program.measured is not None:
        cone = dict(program.measured)
        items = light_cone(items, cone)
        if program.from_zero:  # wires join at the front, so this is near the order they end up in
            wires = list(dict.fromkeys([w for op in all_ops(items) for w in op.wires] + [*cone]))[
                ::-1
            ]
    if program.split.wires:
        items = tuple(localise(items, program.num_wires, program.split, program.from_zero))
        wires = range(program.split.wires, program.num_wires)
    return Lowered(items, tuple(wires))


def _lower_calls(calls: Iterable[Call | RepeatedCalls]) -> Iterator[Item]:
    for call in calls:
        if isinstance(call, RepeatedCalls):
            body = tuple(_lower_calls(call.body))
            if call.reverse:
                body = select_passes(body, call.height, call.times - 1, -1)
            if body:
                yield OpLoop(body, call.times, call.height)
            continue
        form = call.form
        for index in range(len(form.layer))[:: -1 if form.inverse else 1]:
            wires, gates = form.controls + form.layer[index], 1
            refs = [ref if isinstance(ref, Ref) else ref[index] for ref in call.parameters]
            for action, parameter in form.factors(len(form.layer[index])):
                for shift, (part, kept) in enumerate(_elementary(action)):
                    ref = None if parameter is None else refs[parameter].shifted(shift)
                    # A global phase has no wire, and rides on the first.
                    yield Op(part, tuple(wires[i] for i in kept) or (0,), ref, gates)
                    gates = 0


@functools.lru_cache(maxsize=1 << 14)
def _elementary(action: Action) -> tuple[tuple[Action, Sequence[int]], ...]:
    """An action's parts, each with the positions of the wires that it does something to."""
    everything = range(len(action.bases))
    if isinstance(action, ArrayAction) and is_unpacked(action):
        speed = -1.0 if action.inverse else 1.0
        states = map("".join, itertools.product("01", repeat=action.width))
        return tuple((Rotation(((speed, action.controls + bits),)), everything) for bits in states)
    if isinstance(action, Rotation):
        kept = [i for i in everything if action.bases[i] != "I"]
        terms = tuple((c, "".join(word[i] for i in kept) or "I") for c, word in action.terms)
        return ((Rotation(terms, action.fixed), kept),)
    return ((action, everything),)


def light_cone(items: Sequence[Item], cone: dict[int, str]) -> tuple[Item, ...]:
    """The items that can change a measurement, growing `cone` from its wires to theirs.

    `cone[wire]` is a basis in which everything later on that wire is diagonal. A gate that
    commutes with all of that cancels against its own inverse. An array stays wherever it is:
    it, or the direction of its gradient, may change the norm.
    """
    kept: list[Item] = []
    for item in reversed(items):
        if isinstance(item, OpLoop):
            body, before = (), None
            for _ in range(item.times):
                if cone == before:
                    break
                before = dict(cone)
                body = light_cone(item.body, cone)
            kept.extend([item._replace(body=body)] if body else [])
            continue
        bases = list(zip(item.wires, item.action.bases))
        may_scale = isinstance(item.action, ArrayAction) and item.action.holds_matrices
        if may_scale or any(
            wire in cone and basis != "I" and (basis == NO_BASIS or cone[wire] != basis)
            for wire, basis in bases
        ):
            kept.append(item)
            for wire, basis in bases:
                cone[wire] = basis if cone.get(wire, basis) == basis else NO_BASIS
    return tuple(reversed(kept))
