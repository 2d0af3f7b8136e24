"""Operations and Pauli words as rows of NumPy arrays, which the general programs take as data.

A row touches the amplitudes i whose `tested` bits, or whose partner's, equal `value`. With p the
parity of `i & signs`, it makes `ψ[i] ↦ own[p] ψ[i] + other[p] ψ[i ^ flip]`. That covers a Pauli
rotation, a rotation between two basis states, and any one-wire matrix, each with any controls.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qjax._arrays.indexing import shifts
from qjax._arrays.signs import sign_and_i
from qjax._backends.fused.steps.gather import flips_of
from qjax._backends.fused.steps.pair import coupling_of
from qjax._circuit.actions import Constant, Rotation
from qjax._circuit.wires import Wires
from qjax._circuit.words import word_masks
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import AnyAction, Op, unroll
from qjax._readout.observables import Sum

_FIXED = -1  # the operand of a row that has no angle
_X = np.array([[0, 0], [1, 1]], complex)
_PARITY_SIGNS = np.array([1, -1])


class _Row(NamedTuple):
    """`exp(i t speed W)` for the word `W = phase · (-1)**p · flip`; or, with no speed, `fixed`."""

    masks: tuple[int, int, int, int]  # flip, signs, tested, value
    speed: float = 0.0
    phase: complex = 0.0
    fixed: np.ndarray = np.zeros((2, 2), complex)  # own and other, by parity


def has_rows(action: AnyAction) -> bool:
    if isinstance(action, Constant):
        return len(action.rows) == 2 or bool(action.flips)
    return isinstance(action, Rotation)


def _word_row(letters: Sequence[tuple[int, str]], num_wires: int, speed: float = 0.0) -> _Row:
    masks = word_masks(letters, shifts(range(num_wires)))
    sign, times_i = sign_and_i(-masks.ys)
    return _Row((masks.flip, masks.signs, masks.tested, masks.value), speed, sign * 1j**times_i)


@functools.lru_cache(maxsize=1 << 12)
def _rows_of(action: AnyAction, wires: Wires, num_wires: int) -> tuple[_Row, ...]:
    def with_letters(letters: str, on: Wires = wires, speed: float = 0.0) -> _Row:
        return _word_row(list(zip(on, letters)), num_wires, speed)

    if isinstance(action, Constant) and action.flips:
        flips = flips_of([Op(action, wires)])
        return tuple(with_letters(f.controls + "X", f.wires)._replace(fixed=_X) for f in flips)
    if isinstance(action, Constant):
        (a, b), (c, d) = action.rows
        # A Y has the masks that are needed: it flips its wire, and its sign reads that wire.
        return (with_letters(action.controls + "Y")._replace(fixed=np.array([[a, d], [b, c]])),)

    assert isinstance(action, Rotation)
    if (coupling := coupling_of(action)) is None:
        # The words of a generator commute, so each is a rotation of its own.
        return tuple(with_letters(word, speed=speed) for speed, word in action.terms)
    _, _, tested, first = with_letters(coupling.first).masks
    _, _, _, second = with_letters(coupling.second).masks
    flip, entry = first ^ second, coupling.entry
    if entry.real:
        return (_Row((flip, 0, tested, first), entry.real, 1),)
    # An imaginary entry changes its sign between the two states, which one bit tells apart.
    bit = flip & -flip
    return (_Row((flip, bit, tested, first), entry.imag, -1j if first & bit else 1j),)


class CircuitRows(NamedTuple):
    """The rows of a program, in time order."""

    masks: np.ndarray  # (rows, 4)
    speeds: np.ndarray
    phases: np.ndarray
    fixed: np.ndarray  # (rows, 2, 2)
    sources: np.ndarray  # where each row's angle is, among the joined operands and a final 1

    @classmethod
    def of(cls, program: LoweredProgram) -> "CircuitRows":
        starts = np.cumsum([0, *(operand.num_items for operand in program.operands)]).tolist()
        rows, sources, num_wires = [], [], len(program.wires)
        for op in unroll(program.items):
            own = _rows_of(op.action, op.wires, num_wires)
            rows += own
            sources += [starts[op.ref.operand] + op.ref.offset if op.ref else _FIXED] * len(own)
        masks, speeds, phases, fixed = zip(*rows) if rows else ((), (), (), ())
        return cls(
            np.array(masks, np.uint32).reshape(-1, 4),
            np.array(speeds, float),
            np.array(phases, complex),
            np.array(fixed, complex).reshape(-1, 2, 2),
            np.array(sources, int),
        )

    def factors(self, angles: np.ndarray) -> np.ndarray:
        """`own` and `other`, as `(rows, 2, 2, samples)`, from the joined operands `angles`."""
        with_one = np.concatenate([angles, np.ones((1, angles.shape[1]))])
        radians = (self.speeds[:, None] * with_one[self.sources])[:, None]
        own = np.broadcast_to(np.cos(radians), (len(radians), 2, angles.shape[1]))
        other = 1j * np.sin(radians) * (self.phases[:, None] * _PARITY_SIGNS)[..., None]
        is_rotation = (self.speeds != 0)[:, None, None, None]
        return np.where(is_rotation, np.stack([own, other], axis=1), self.fixed[..., None])

    def inverse_factors(self, angles: np.ndarray) -> np.ndarray:
        """As `factors`, for each row's conjugate transpose."""
        factors = self.factors(angles).conj()
        # Transposed, `other` is read at the partner's index, whose parity may be the opposite.
        flips_parity = np.bitwise_count(self.masks[:, 0] & self.masks[:, 1]) % 2 == 1
        factors[flips_parity, 1] = factors[flips_parity, 1, ::-1]
        return factors


class WordRows(NamedTuple):
    """The words of some observables."""

    masks: np.ndarray
    phases: np.ndarray
    owners: np.ndarray  # the observable that each word is of
    sources: np.ndarray  # where each word's coefficient is, among the joined coefficients

    @classmethod
    def of(cls, observables: Sequence[Sum], num_wires: int) -> "WordRows":
        rows, owners, sources = [], [], []
        for owner, observable in enumerate(observables):
            for product in observable:
                rows += [_word_row(word.letters, num_wires) for word in product.words]
                owners += [owner] * len(product.words)
                sources += product.rows
        masks = np.array([row.masks for row in rows], np.uint32).reshape(-1, 4)
        phases = np.array([row.phase for row in rows], complex)
        return cls(masks, phases, np.array(owners, int), np.array(sources, int))
