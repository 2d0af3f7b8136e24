"""Preparing a program's operations for windows of two wires."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from qjax._backends.fused.planner.frames import INTO_Z
from qjax._circuit.actions import LETTERS, Constant, Rotation
from qjax._circuit.noise import PauliNoise
from qjax._circuit.wires import Wires
from qjax._program.light_cone import light_cone
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import Item, Op, OpLoop, count_ops, unroll

# A loop holds all of its wires throughout, and has one light cone for all passes. So it is unrolled
# while that leaves few enough operations to plan in a fraction of a second.
_MOST_UNROLLED = 6000
_LONGEST_WORD = 3  # A longer one costs less as a ladder of CNOTs than as one matrix.

_CNOT = Constant.of(LETTERS["X"]).controlled("1")


def prepare(program: LoweredProgram) -> tuple[Item, ...]:
    """The program's items, with short loops unrolled and long Pauli words taken apart."""
    assert program.measured is not None
    items = light_cone(list(_unroll_short(program.items)), dict(program.measured))
    return tuple(_without_long_words(items))


def _unroll_short(items: Sequence[Item]) -> Iterator[Item]:
    room = _MOST_UNROLLED
    for item in items:
        if isinstance(item, OpLoop) and (count := count_ops([item])) <= room:
            room -= count
            yield from unroll([item])
        else:
            yield item


def _without_long_words(items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, OpLoop):
            yield item._replace(body=tuple(_without_long_words(item.body)))
            continue
        action = item.action
        word = _one_word(action) if len(item.wires) > _LONGEST_WORD else None
        if word is None:
            yield item
            continue
        letters = {wire: letter for wire, letter in zip(item.wires, word) if letter != "I"}
        if isinstance(action, Rotation):
            on_one_wire = dataclasses.replace(action, terms=((action.terms[0][0], "Z"),))
        else:
            assert isinstance(action, PauliNoise)
            on_one_wire = dataclasses.replace(action, bases="Z", words=("I", "Z"))
        ladder = _ladder(letters)
        yield from (Op(gate, wires) for gate, wires in ladder)
        yield item._replace(action=on_one_wire, wires=(max(letters),))
        yield from (Op(gate.inverted(), wires) for gate, wires in reversed(ladder))


def _one_word(action: object) -> str | None:
    """The Pauli word of a rotation or an error that has only one."""
    if isinstance(action, Rotation) and len(action.terms) == 1:
        word = action.terms[0][1]
    elif isinstance(action, PauliNoise) and len(action.words) == 2:
        word = action.words[1]
    else:
        return None
    return word if set(word) <= set("IXYZ") and set(word) != {"I"} else None


def _ladder(letters: dict[int, str]) -> list[tuple[Constant, Wires]]:
    """Gates that turn a word into Z on its last wire."""
    wires = sorted(letters)
    changes = [(INTO_Z[letters[wire]], (wire,)) for wire in wires if letters[wire] != "Z"]
    return [*changes, *((_CNOT, pair) for pair in itertools.pairwise(wires))]
