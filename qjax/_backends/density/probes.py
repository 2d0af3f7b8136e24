"""What is read from the final Pauli vector. Every readout of a mixed state is made from one."""

import functools
from dataclasses import dataclass

import numpy as np

from qjax._arrays.pauli_basis import PAULIS
from qjax._circuit.wires import Wires

PauliWord = tuple[tuple[int, str], ...]  # pairs of a wire and one of X, Y and Z


@dataclass(frozen=True)
class WordSums:
    """`size` weighted sums of the entries of some words."""

    words: tuple[PauliWord, ...]
    owners: tuple[int, ...]  # the sum that each word is in
    size: int

    @functools.cached_property
    def digits(self) -> dict[int, np.ndarray]:
        """For each wire that is measured, each word's letter there, as its place in `PAULIS`."""
        found: dict[int, np.ndarray] = {}
        for number, word in enumerate(self.words):
            for wire, letter in word:
                if wire not in found:
                    found[wire] = np.zeros(len(self.words), np.uint8)
                found[wire][number] = PAULIS.index(letter)
        return found

    @property
    def wires(self) -> Wires:
        return tuple(self.digits)


@dataclass(frozen=True)
class AllWords:
    """The entry of every word of `letters` on `wires`, the first of which is most significant."""

    wires: Wires
    letters: str = PAULIS

    @property
    def size(self) -> int:
        return len(self.letters) ** len(self.wires)


Probe = WordSums | AllWords
