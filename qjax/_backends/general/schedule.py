"""Cutting a circuit's rows into runs: some run one by one, and others are fused into windows."""

import collections
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qjax._backends.general import ledger
from qjax._backends.general.programs import WINDOW_PAGE
from qjax._backends.general.rows import WINDOW_WIRES, CircuitRows, has_sparse_rows, is_sparse

_LOOKAHEAD_A_WIRE = 6  # rows: a few layers of a layered circuit
_TYPICAL_WINDOW_ROWS = 12
_MOST_WINDOW_ROWS = 64  # This bounds the matrices that the host holds for a page.
MOST_WINDOW_COLUMNS = 256  # The backward loop gives a matrix for each window and column.


class Window(NamedTuple):
    bits: int  # of the index, one for each of its wires
    rows: list[int]


class RowRun(NamedTuple):
    rows: np.ndarray
    num_sparse: int

    @classmethod
    def of(cls, rows: CircuitRows, chosen: np.ndarray) -> "RowRun":
        if not has_sparse_rows(1 << rows.width):
            return cls(chosen, 0)
        return cls(chosen, int(is_sparse(rows.table["masks"][chosen], np).sum()))


class WindowRun(NamedTuple):
    windows: list[Window]  # They leave room on their page to put the wires back in order.


Run = RowRun | WindowRun


def sweep_time(runs: list[Run], amplitudes: int, is_backward: bool) -> float:
    seconds = 0.0
    for run in runs:
        if isinstance(run, RowRun):
            seconds += ledger.rows_time(len(run.rows), run.num_sparse, amplitudes)
        else:
            rows = sum(len(window.rows) for window in run.windows)
            seconds += ledger.windows_time(len(run.windows) + 1, rows, amplitudes)
    return ledger.BACKWARD_FACTOR * seconds if is_backward else seconds


def schedule(rows: CircuitRows, is_per_sample: np.ndarray, columns: int) -> list[Run]:
    """The runs that take the least time. A window holds no row that `is_per_sample`."""
    if rows.matrices:
        return _with_windows(rows, is_per_sample)
    every_row, amplitudes = RowRun.of(rows, np.arange(len(rows))), columns << rows.width
    one_by_one: list[Run] = [every_row]
    plain_time = sweep_time(one_by_one, amplitudes, is_backward=False)
    # Scheduling takes time too, so it is tried only where typical windows would gain.
    # A sparse row fills a window by itself.
    typical_windows = 1 + max(every_row.num_sparse, len(rows) // _TYPICAL_WINDOW_ROWS)
    typical_time = ledger.windows_time(typical_windows, len(rows), amplitudes)
    if plain_time < typical_time or columns > MOST_WINDOW_COLUMNS:
        return one_by_one
    fused = _with_windows(rows, is_per_sample)
    return fused if sweep_time(fused, amplitudes, is_backward=False) < plain_time else one_by_one


def _with_windows(rows: CircuitRows, is_per_sample: np.ndarray) -> list[Run]:
    pending = _Pending(rows, is_per_sample)
    runs: list[Run] = []
    while pending.rows:
        if not pending.fits_window[pending.rows[0]]:
            runs.append(RowRun.of(rows, np.array(pending.take_unfit())))
            continue
        last = runs[-1] if runs else None
        if not isinstance(last, WindowRun) or len(last.windows) == WINDOW_PAGE - 1:
            runs.append(last := WindowRun([]))
        last.windows.append(pending.take_window())
    return runs


class _Pending:
    """The rows that have yet to run. One may pass another if neither flips a wire of the other."""

    def __init__(self, rows: CircuitRows, is_per_sample: np.ndarray) -> None:
        flips, signs, tested, _ = rows.table["masks"].T
        supports = flips | signs | tested
        self.rows = collections.deque(range(len(rows)))
        self.fits_window = ((np.bitwise_count(supports) <= WINDOW_WIRES) & ~is_per_sample).tolist()
        self._flips, self._supports = flips.tolist(), supports.tolist()
        self._size = min(WINDOW_WIRES, rows.width)
        self._lookahead = _LOOKAHEAD_A_WIRE * rows.width

    def take_unfit(self) -> list[int]:
        """The next rows that fit no window."""
        return self._take(lambda row: not self.fits_window[row], -1, len(self.rows))

    def take_window(self) -> Window:
        """A window around the first row."""
        bits = self._choose_bits()

        def is_inside(row: int) -> bool:
            return self.fits_window[row] and not self._supports[row] & ~bits

        return Window(bits, self._take(is_inside, bits, _MOST_WINDOW_ROWS))

    def _choose_bits(self) -> int:
        """The first row's wires, then those that gates join to them, then any that gates use."""
        bits = self._supports[self.rows[0]]
        for must_touch in (True, False):
            for _, row in zip(range(self._lookahead), self.rows):
                support = self._supports[row]
                is_wanted = self.fits_window[row] and (support & bits or not must_touch)
                if is_wanted and (bits | support).bit_count() <= self._size:
                    bits |= support
                    if bits.bit_count() == self._size:
                        return bits
        while bits.bit_count() < self._size:
            bits |= bits + 1  # This sets the lowest bit that is clear.
        return bits

    def _take(self, is_wanted: Callable[[int], bool], bits: int, most: int) -> list[int]:
        """Removes the wanted rows that can run now, which act only on `bits`."""
        taken, passed = [], []
        flipped = used = 0  # the wires of the rows that are passed over
        while self.rows and len(passed) < self._lookahead and len(taken) < most:
            row = self.rows.popleft()
            flip, support = self._flips[row], self._supports[row]
            if not (support & flipped or flip & used) and is_wanted(row):
                taken.append(row)
                continue
            passed.append(row)
            flipped, used = flipped | flip, used | support
            if not bits & ~flipped:
                break
        self.rows.extendleft(reversed(passed))
        return taken
