"""The three things a gate is made of: rotations, constant matrices and array-valued operators."""

import dataclasses
import enum
import functools
from dataclasses import dataclass
from typing import Literal, Self, TypeGuard

import numpy as np

# Words are over these letters; "0" and "1" project, which is how a control is written.
LETTERS = {
    "I": np.eye(2, dtype=complex),
    "X": np.array([[0, 1], [1, 0]], complex),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]).astype(complex),
    "0": np.diag([1, 0]).astype(complex),
    "1": np.diag([0, 1]).astype(complex),
}
NO_BASIS = "?"


def word_matrix(word: str) -> np.ndarray:
    return functools.reduce(np.kron, (LETTERS[letter] for letter in word), np.eye(1, dtype=complex))


def common_basis(letters: str) -> str:
    """The Pauli basis in which all of `letters` are diagonal: "I" for any, "?" for none."""
    bases = {"Z" if letter in "01" else letter for letter in letters} - {"I"}
    if len(bases) > 1:
        return NO_BASIS
    return bases.pop() if bases else "I"


@dataclass(frozen=True)
class Rotation:
    """`exp(i t G)` for the generator `G = sum(c * word)`; a `fixed` rotation has `t = 1`.

    The words flip the same wires, and the eigenvalues of G are 0 or ±`frequency`.
    """

    terms: tuple[tuple[float, str], ...]
    fixed: bool = False

    def controlled(self, values: str) -> Self:
        return dataclasses.replace(self, terms=tuple((c, values + w) for c, w in self.terms))

    def inverted(self) -> Self:
        return dataclasses.replace(self, terms=tuple((-c, w) for c, w in self.terms))

    @functools.cached_property
    def bases(self) -> str:
        columns = zip(*(word for _, word in self.terms))
        return "".join(common_basis("".join(column)) for column in columns)

    @functools.cached_property
    def is_diagonal(self) -> bool:
        return set(self.bases) <= {"I", "Z"}

    @functools.cached_property
    def _generator(self) -> np.ndarray:
        return np.sum([c * word_matrix(word) for c, word in self.terms], axis=0)

    @functools.cached_property
    def frequency(self) -> float:
        return float(np.abs(self._generator).max())

    @functools.cached_property
    def parts(self) -> np.ndarray:
        """Matrices (A, B, C) such that this is `A + B cos(frequency t) + C sin(frequency t)`."""
        unit = self._generator / self.frequency
        # The square of `unit` projects on the states that rotate. The others stay as they are.
        rotating = unit @ unit
        parts = np.stack([np.eye(len(unit)) - rotating, rotating, 1j * unit])
        if self.fixed:
            weights = np.array([1, np.cos(self.frequency), np.sin(self.frequency)])
            # The cosine of π/2 is not quite zero in floats, and would hide the matrix's zeros.
            weights[np.abs(weights) < 1e-15] = 0
            return _constant_parts(np.tensordot(weights, parts, 1))
        return parts


@dataclass(frozen=True)
class Constant:
    """A fixed matrix on the last wires, applied where the first wires equal `controls`.

    If the matrix permutes the basis, `flips` spells it as X gates, each a tuple of wires whose
    last is the target and whose others are controls.
    """

    rows: tuple[tuple[complex, ...], ...]
    flips: tuple[tuple[int, ...], ...] = ()
    controls: str = ""

    @classmethod
    def of(cls, matrix: np.ndarray, flips: tuple[tuple[int, ...], ...] = ()) -> Self:
        return cls(tuple(map(tuple, np.asarray(matrix, complex).tolist())), flips)

    def controlled(self, values: str) -> Self:
        return dataclasses.replace(self, controls=values + self.controls)

    def inverted(self) -> Self:
        return self.of(self.target.conj().T, self.flips[::-1]).controlled(self.controls)

    @functools.cached_property
    def target(self) -> np.ndarray:
        return np.array(self.rows)

    @functools.cached_property
    def bases(self) -> str:
        width = len(self.rows).bit_length() - 1

        def basis(wire: int) -> str:
            for letter in "XYZ":
                pauli = word_matrix("I" * wire + letter + "I" * (width - wire - 1))
                if np.allclose(pauli @ self.target, self.target @ pauli):
                    return letter
            return NO_BASIS

        return "Z" * len(self.controls) + "".join(map(basis, range(width)))

    @functools.cached_property
    def parts(self) -> np.ndarray:
        """As `Rotation.parts`, with B and C zero."""
        active = word_matrix(self.controls)
        idle = np.kron(np.eye(len(active)) - active, np.eye(len(self.rows)))
        return _constant_parts(idle + np.kron(active, self.target))


def _constant_parts(matrix: np.ndarray) -> np.ndarray:
    return np.stack([matrix, 0 * matrix, 0 * matrix])


# An "assumed" matrix was found unitary when its gate was built, and a "declared" one came with
# unitary=True. When the gate is run, `settle_unitarity` makes each of those "known" or "unknown".
Unitarity = Literal["known", "assumed", "declared", "unknown"]


class ArrayKind(enum.Enum):
    """What the array of an `ArrayAction` means."""

    MATRIX = enum.auto()
    PHASES = enum.auto()  # the diagonal `exp(i array)`
    MULTIPLEXER = enum.auto()  # angles about `axis` for the last wire, addressed by the others
    CIRCULANT = enum.auto()  # a block for each frequency of a lattice


@dataclass(frozen=True)
class ArrayAction:
    """An operator given by an array, applied where the first wires equal `controls`."""

    kind: ArrayKind
    width: int
    unitarity: Unitarity = "known"
    controls: str = ""
    inverse: bool = False
    axis: str = ""
    kernel: bool | None = None  # the user's choice of a Pallas kernel or XLA

    def controlled(self, values: str) -> Self:
        return dataclasses.replace(self, controls=values + self.controls)

    def inverted(self) -> Self:
        return dataclasses.replace(self, inverse=not self.inverse)

    @property
    def holds_matrices(self) -> bool:
        """Whether the array is complex, and so may not be unitary. Otherwise it holds angles."""
        return self.kind in (ArrayKind.MATRIX, ArrayKind.CIRCULANT)

    @property
    def bases(self) -> str:
        letter = NO_BASIS if self.holds_matrices else "Z"
        own = letter * (self.width - len(self.axis))
        return "Z" * len(self.controls) + own + self.axis


Action = Rotation | Constant | ArrayAction


def is_array(action: object, kind: ArrayKind) -> TypeGuard[ArrayAction]:
    return isinstance(action, ArrayAction) and action.kind is kind
