"""Pauli errors that are put off past Clifford gates, which take one Pauli word to another.

A chain of CNOTs with an error after each then stays one permutation, and one word follows it.
"""

import functools
import itertools
from collections import defaultdict

import numpy as np

from qjax._circuit.actions import Constant, Rotation, word_matrix
from qjax._circuit.wires import Wires
from qjax._program.operations import AnyAction, Op

Flip = tuple[int, str]  # a wire or a gate's position, and "X" or "Z"
# The random bits whose parity says whether a flip is made.
Parity = frozenset[int]

_MOST_BITS = 128  # of one parity, so that a long Clifford circuit's tables grow only linearly


def flips_in(word: str) -> list[Flip]:
    """The flips whose product is `word`, up to a phase."""
    parts = {"I": "", "X": "X", "Y": "XZ", "Z": "Z"}
    return [(position, part) for position, letter in enumerate(word) for part in parts[letter]]


@functools.lru_cache(maxsize=1 << 10)
def _images(action: AnyAction) -> dict[Flip, list[Flip]] | None:
    """What a small Clifford gate turns each flip before it into. None for any other action."""
    is_fixed = isinstance(action, Constant) or (isinstance(action, Rotation) and action.fixed)
    if not is_fixed or len(action.bases) > 2:
        return None
    assert isinstance(action, Constant | Rotation)
    width, gate = len(action.bases), action.parts[0]
    words = list(map("".join, itertools.product("IXYZ", repeat=width)))
    matrices = np.array([word_matrix(word) for word in words])
    images = {}
    for word, matrix in zip(words, matrices):
        if len(flips := flips_in(word)) == 1:
            overlaps = np.abs(np.einsum("wab,ba->w", matrices, gate @ matrix @ gate.conj().T))
            if np.count_nonzero(overlaps > 1e-12) != 1:
                return None
            images[flips[0]] = flips_in(words[overlaps.argmax()])
    return images


class PauliFrame:
    """The flips that are still to be made."""

    def __init__(self) -> None:
        self._pending: dict[Flip, Parity] = defaultdict(frozenset)

    def add(self, flip: Flip, parity: Parity) -> None:
        self._pending[flip] ^= parity

    def take(self, wires: Wires) -> dict[Flip, Parity]:
        """Removes the flips on `wires`."""
        flips = itertools.product(wires, "XZ")
        return {flip: parity for flip in flips if (parity := self._pending.pop(flip, None))}

    def move_past(self, op: Op) -> dict[Flip, Parity]:
        """Takes the frame to after `op`, and returns the flips that must be made before it."""
        before = self.take(op.wires)
        images = _images(op.action) if before else None
        if images is None or max(map(len, before.values())) > _MOST_BITS:
            return before
        for (wire, letter), parity in before.items():
            for position, image in images[op.wires.index(wire), letter]:
                self.add((op.wires[position], image), parity)
        return {}
