"""Running a circuit on one wire fewer, where it keeps the parity of X or of Z over all its wires.

QAOA on MaxCut starts from |+…+⟩, and each of its gates commutes with X⊗…⊗X. So half of its
amplitudes repeat the others. One wire can be left out, or *tapered*, and rebuilt at the end.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from qjax._circuit.actions import LETTERS, Constant, Rotation
from qjax._circuit.wires import Wires
from qjax._circuit.words import make_word, multiply_words
from qjax._program.operations import Item, Op, OpLoop, all_ops
from qjax._program.real_gates import HADAMARD

_CNOT = Constant.of(LETTERS["X"], flips=((0,),)).controlled("1")


class Tapered(NamedTuple):
    items: list[Item]  # which leave one wire out
    ending: list[Op]  # which rebuilds that wire


def tapered(items: Sequence[Item]) -> Tapered | None:
    """A narrower circuit with the same result from |0…0⟩, if `items` have the symmetry."""
    hadamards, rest = _split_hadamards(items)
    ops = list(all_ops(rest))
    wires = tuple(sorted({wire for op in all_ops(items) for wire in op.wires}))
    if len(wires) < 2 or len(hadamards) not in (0, len(wires)):
        return None
    letter = "X" if hadamards else "Z"
    if not all(_commutes(op, letter) and not _may_cancel(op, wires) for op in ops):
        return None
    if (gone := _cheapest_wire(ops, letter, wires)) is None:
        return None

    others = [wire for wire in wires if wire != gone]
    narrow = [_without_wire(item, gone, letter, wires) for item in rest]
    if letter == "Z":
        return Tapered(narrow, [Op(_CNOT, (wire, gone)) for wire in others])
    ending = [hadamards[gone], *(Op(_CNOT, (gone, wire)) for wire in others)]
    return Tapered([*(hadamards[wire] for wire in others), *narrow], ending)


def _split_hadamards(items: Sequence[Item]) -> tuple[dict[int, Op], list[Item]]:
    """Each H that is the first gate on its wire, and the other items."""
    hadamards, rest, used = {}, [], set()
    for item in items:
        if isinstance(item, Op) and item.action == HADAMARD and used.isdisjoint(item.wires):
            hadamards[item.wires[0]] = item
        else:
            rest.append(item)
        used.update(wire for op in all_ops([item]) for wire in op.wires)
    return hadamards, rest


def _commutes(op: Op, letter: str) -> bool:
    """With `letter` on every wire. A word does if an even number of its Paulis are other ones."""
    action = op.action
    if not isinstance(action, Rotation) or type(action) is not Rotation:
        return False  # A subclass for a split state has further factors.
    opposed = "YZ" if letter == "X" else "XY"
    for _, word in action.terms:
        has_projector = "0" in word or "1" in word
        if sum(map(word.count, opposed)) % 2 or (has_projector and letter == "X"):
            return False
    return True


def _may_cancel(op: Op, wires: Wires) -> bool:
    """Two words on all the wires may differ by just the symmetry, and then add up to zero."""
    return (
        len(op.wires) == len(wires) and isinstance(op.action, Rotation) and len(op.action.terms) > 1
    )


def _cheapest_wire(ops: Sequence[Op], letter: str, wires: Wires) -> int | None:
    """The wire to leave out. One that has a projector on it must stay."""
    # A word with `letter` or Y on that wire gains `letter` on all the others, and becomes slow.
    widened: Counter[int] = Counter()
    projected = set()
    for op in ops:
        assert isinstance(op.action, Rotation)
        for position, wire in enumerate(op.wires):
            letters = {word[position] for _, word in op.action.terms}
            widened[wire] += bool(letters & {letter, "Y"})
            if letters & {"0", "1"}:
                projected.add(wire)
    options = [wire for wire in reversed(wires) if wire not in projected]
    return min(options, key=widened.__getitem__, default=None)


def _without_wire(item: Item, gone: int, letter: str, wires: Wires) -> Item:
    """`item` on the other wires. An X or Z that is left on `gone` is absorbed by the ending."""
    if isinstance(item, OpLoop):
        body = tuple(_without_wire(each, gone, letter, wires) for each in item.body)
        return item._replace(body=body)
    if gone not in item.wires:
        return item
    assert isinstance(item.action, Rotation)
    symmetry, terms = make_word(letter * len(wires), wires), []
    for speed, letters in item.action.terms:
        word = make_word(letters, item.wires)
        if letters[item.wires.index(gone)] in (letter, "Y"):
            # The symmetry leaves the state as it is, so a word may be multiplied by it.
            ((sign, word),) = multiply_words(word, symmetry)
            speed *= sign
        terms.append((speed, dict(word.letters)))

    others = [wire for wire in wires if wire != gone]
    kept = [wire for wire in others if any(word.get(wire, "I") != "I" for _, word in terms)]
    kept = kept or others[:1]
    words = tuple((speed, "".join(word.get(wire, "I") for wire in kept)) for speed, word in terms)
    return item._replace(action=Rotation(words, item.action.fixed), wires=tuple(kept))
