"""A program's operations as rows of a NumPy array, which the general programs take as data.

A row touches the amplitudes i whose `tested` bits, or whose partner's, equal `value`. With p the
parity of `i & signs`, it makes `ψ[i] ↦ own[p] ψ[i] + other[p] ψ[i ^ flip]`. That covers a Pauli
rotation, a rotation between two basis states, and any one-wire matrix, each with any controls.

A sparse row, such as a double excitation, touches only an eighth of them, and reads no others.

A wider matrix has a row too, but that only names its wires: it runs in a window.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qjax._arrays.indexing import shifts
from qjax._arrays.signs import sign_and_i
from qjax._backends.fused.steps.gather import flips_of
from qjax._backends.fused.steps.pair import coupling_of
from qjax._circuit.actions import ArrayAction, ArrayKind, Constant, Rotation
from qjax._circuit.wires import Wires
from qjax._circuit.words import signed, word_masks
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import AnyAction, Op, all_ops, count_ops, unroll

WINDOW_WIRES = 4
SPARSE_BITS = 4  # that a sparse row tests, as a double excitation does
_SMALLEST_SPARSE_STATE = 1 << 12  # amplitudes
# Past this many, making rows in Python takes about as long as planning would.
MOST_ROWS = 50_000
_MOST_TABLE_WIRES = 10  # of a multiplexer or a table of phases, which has a row for each entry

_FIXED = -1  # the source of a row that has no angle
_X = np.array([[0, 0], [1, 1]], complex)


class Row(NamedTuple):
    """`exp(i t speed W)` for the word `W = phase · (-1)**p · flip`; or, with no speed, `fixed`."""

    masks: tuple[int, int, int, int]  # flip, signs, tested, value
    speed: float = 0.0
    phase: complex = 0.0
    fixed: np.ndarray = np.zeros((2, 2), complex)  # own and other, by parity
    entry: int = 0  # of the operation's table of angles


_ROW_DTYPE = np.dtype(
    [
        ("masks", np.uint32, 4),
        ("speed", float),
        ("phase", complex),
        ("fixed", complex, (2, 2)),
        ("entry", int),
    ]
)


class Matrix(NamedTuple):
    """An operation that is a matrix on more wires than a row can mix, or one from an operand."""

    action: Constant | ArrayAction
    wires: Wires


def open_row(masks: Sequence[Any], index: Any, xp: Any) -> tuple[Any, Any, Any]:
    """For each index: its partner, whether the row touches it, and whether its parity is odd."""
    flip, signs, tested, value = masks
    is_touched = (index & tested == value) | ((index ^ flip) & tested == value)
    return index ^ flip, is_touched, signed(1, index, signs, 0, 0, xp) < 0


def is_sparse(masks: Any, xp: Any) -> Any:
    """For each row, whether it mixes just two basis states of `SPARSE_BITS` wires."""
    flip, tested = masks[..., 0], masks[..., 2]
    return (xp.bitwise_count(tested) == SPARSE_BITS) & (flip != 0) & (flip & tested == flip)


def has_sparse_rows(size: int) -> bool:
    """Whether a state of `size` repays compiling a second way to run them."""
    return size >= _SMALLEST_SPARSE_STATE


def word_row(letters: Sequence[tuple[int, str]], num_wires: int, speed: float = 0.0) -> Row:
    masks = word_masks(letters, shifts(range(num_wires)))
    sign, times_i = sign_and_i(-masks.ys)
    return Row((masks.flip, masks.signs, masks.tested, masks.value), speed, sign * 1j**times_i)


def _is_matrix(action: AnyAction) -> bool:
    if isinstance(action, Constant):
        return len(action.rows) > 2 and not action.flips
    return isinstance(action, ArrayAction) and action.kind is ArrayKind.MATRIX


def _rows_of(action: AnyAction, wires: Wires, num_wires: int) -> list[Row] | None:
    """None if the general programs cannot run the action."""

    def with_letters(letters: str, on: Wires = wires, speed: float = 0.0) -> Row:
        return word_row(list(zip(on, letters)), num_wires, speed)

    if _is_matrix(action):
        is_runnable = len(wires) <= WINDOW_WIRES and Op(action, wires).is_unitary
        return [with_letters("X" * len(wires))] if is_runnable else None
    if isinstance(action, Constant) and action.flips:
        flips = flips_of([Op(action, wires)])
        return [with_letters(f.controls + "X", f.wires)._replace(fixed=_X) for f in flips]
    if isinstance(action, Constant):
        (a, b), (c, d) = action.rows
        # A Y has the masks that are needed: it flips its wire, and its sign reads that wire.
        return [with_letters(action.controls + "Y")._replace(fixed=np.array([[a, d], [b, c]]))]
    if isinstance(action, ArrayAction):
        if action.holds_matrices or action.width > _MOST_TABLE_WIRES:
            return None
        speed = (-0.5 if action.axis else 1.0) * (-1 if action.inverse else 1)
        addresses = itertools.product("01", repeat=action.width - len(action.axis))
        words = [action.controls + "".join(address) + action.axis for address in addresses]
        return [with_letters(word, speed=speed)._replace(entry=i) for i, word in enumerate(words)]
    if type(action) is not Rotation:
        return None

    if (coupling := coupling_of(action)) is None:
        # The words of a generator commute, so each is a rotation of its own.
        return [with_letters(word, speed=speed) for speed, word in action.terms]
    _, _, tested, first = with_letters(coupling.first).masks
    _, _, _, second = with_letters(coupling.second).masks
    flip, entry = first ^ second, coupling.entry
    if entry.real:
        return [Row((flip, 0, tested, first), entry.real, 1)]
    # An imaginary entry changes its sign between the two states, which one bit tells apart.
    bit = flip & -flip
    return [Row((flip, bit, tested, first), entry.imag, -1j if first & bit else 1j)]


@functools.lru_cache(maxsize=1 << 12)
def _encoded_rows(action: AnyAction, wires: Wires, num_wires: int) -> tuple[bytes, bool] | None:
    """An operation's rows as bytes, which join far faster than arrays, and if it is a matrix."""
    rows = _rows_of(action, wires, num_wires)
    return None if rows is None else (np.array(rows, _ROW_DTYPE).tobytes(), _is_matrix(action))


@dataclass(frozen=True, eq=False)
class CircuitRows:
    """The rows of a program, in time order."""

    wires: Wires  # that the state holds, most significant first; it may have idle ones after them
    width: int
    table: np.ndarray  # of `Row`s
    sources: np.ndarray  # where each row's numbers start, among the joined operands and a final 1
    matrices: dict[int, Matrix]  # by row
    sizes: list[int]  # how many numbers each operand has
    written: int  # operations, counting the body of a loop once

    @classmethod
    def of(cls, program: LoweredProgram, wires: Wires, width: int) -> "CircuitRows | None":
        """None if some operation has no rows, or there are too many."""
        if count_ops(program.items) > MOST_ROWS:
            return None
        item_sizes = [math.prod(operand.item) for operand in program.operands]
        sizes = [size * each.num_items for size, each in zip(item_sizes, program.operands)]
        starts = [0, *itertools.accumulate(sizes)]
        place = None if wires == tuple(range(width)) else {w: i for i, w in enumerate(wires)}
        pieces, sources, matrices = [], [], {}
        for op in unroll(program.items):
            action, own_wires, ref = op.action, op.wires, op.ref
            if place is not None:
                own_wires = tuple([place[wire] for wire in own_wires])
            encoded = _encoded_rows(action, own_wires, width)
            if encoded is None or len(sources) > MOST_ROWS:
                return None
            rows, is_matrix = encoded
            if is_matrix:
                assert isinstance(action, Constant | ArrayAction)
                matrices[len(sources)] = Matrix(action, own_wires)
            source = starts[ref.operand] + ref.offset * item_sizes[ref.operand] if ref else _FIXED
            sources += [source] * (len(rows) // _ROW_DTYPE.itemsize)
            pieces.append(rows)
        table = np.frombuffer(b"".join(pieces), _ROW_DTYPE)
        written = sum(1 for _ in all_ops(program.items))
        own_sources = np.array(sources, int) + table["entry"]
        return cls(wires, width, table, own_sources, matrices, sizes, written)

    def __len__(self) -> int:
        return len(self.table)

    def reading(self, is_chosen: Sequence[bool]) -> np.ndarray:
        """For each row, whether it reads an operand that `is_chosen`."""
        by_number = np.repeat([*is_chosen, False], [*self.sizes, 1])
        return by_number[self.sources]

    def factors(self, chosen: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """`own` and `other` of the `chosen` rows, as `(rows, 2, 2, samples)`.

        `numbers` has the joined operands and a final 1.
        """
        rows = self.table[chosen]
        radians = rows["speed"][:, None] * numbers[self.sources[chosen]].real
        factors = np.empty((len(rows), 2, 2, numbers.shape[1]), complex)
        factors[:, 0] = np.cos(radians)[:, None]
        factors[:, 1] = (1j * np.sin(radians) * rows["phase"][:, None])[:, None]
        factors[:, 1, 1] *= -1
        is_fixed = rows["speed"] == 0
        factors[is_fixed] = rows["fixed"][is_fixed, :, :, None]
        return factors

    def inverse_factors(self, chosen: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """As `factors`, for each row's conjugate transpose."""
        factors, masks = self.factors(chosen, numbers).conj(), self.table["masks"][chosen]
        # Transposed, `other` is read at the partner's index, whose parity may be the opposite.
        flips_parity = np.bitwise_count(masks[:, 0] & masks[:, 1]) % 2 == 1
        factors[flips_parity, 1] = factors[flips_parity, 1, ::-1]
        return factors

    def generator_phases(self, chosen: np.ndarray) -> np.ndarray:
        """A row's derivative by its angle is this times `(-1)**p · flip`, applied to its output."""
        return 1j * self.table["speed"][chosen] * self.table["phase"][chosen]
