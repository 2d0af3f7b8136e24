"""The matrices of a page of windows, made in NumPy, and their gradients.

With U₁…Uₘ the rows of a window, Pⱼ = Uⱼ…U₁ takes its input to the output of row j. So one outer
product of λ and ψ at the input gives the gradient of every row.
"""

import functools
from collections.abc import Sequence

import numpy as np

from qjax._backends.general.rows import CircuitRows, Matrix, open_row
from qjax._backends.general.schedule import Window
from qjax._circuit.actions import Constant


class WindowMatrices:
    """`matrices` has one for each window, and a last identity that leaves the wires in order."""

    def __init__(self, rows: CircuitRows, windows: Sequence[Window], numbers: np.ndarray) -> None:
        self._rows, self._lengths = rows, [len(window.rows) for window in windows]
        self._chosen = np.array([row for window in windows for row in window.rows])
        own_bits = [[bit for bit in range(rows.width) if w.bits >> bit & 1] for w in windows]
        self._own_bits = np.repeat(own_bits, self._lengths, axis=0)  # for each row
        self._side = 1 << len(own_bits[0])

        # An order lists which bit of the plain index each bit of a window's index is.
        orders = [[*own, *(b for b in range(rows.width) if b not in own)] for own in own_bits]
        plain = list(range(rows.width))
        places = np.argsort([plain, *orders], axis=1)
        self.moves = np.take_along_axis(places, np.array([*orders, plain]), axis=1)

        self._prefixes = self._row_matrices(numbers)
        ends = np.cumsum(self._lengths)
        self._starts = set((ends - self._lengths).tolist())
        for index in range(len(self._chosen)):
            if index not in self._starts:
                self._prefixes[index] = self._prefixes[index] @ self._prefixes[index - 1]
        self.matrices = np.concatenate([self._prefixes[ends - 1], np.eye(self._side)[None]])

    @functools.cached_property
    def _opened(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`open_row` of each row, for the indices of its window."""
        masks = self._rows.table["masks"][self._chosen].T[:, :, None]
        is_set = (masks >> self._own_bits) & 1
        local = (is_set << np.arange(is_set.shape[-1])).sum(axis=-1, keepdims=True)
        return open_row(local, np.arange(self._side), np)

    def _given_matrices(self) -> list[tuple[int, Matrix, int, np.ndarray]]:
        """For each row that is a matrix: its number here, itself, its source and its `_entries`."""
        found = []
        for index, row in enumerate(self._chosen.tolist() if self._rows.matrices else ()):
            if matrix := self._rows.matrices.get(row):
                own_bits = self._own_bits[index].tolist()
                bits = tuple(own_bits.index(self._rows.width - 1 - wire) for wire in matrix.wires)
                entries = _entries(bits, matrix.action.controls, self._side)
                found.append((index, matrix, self._rows.sources[row], entries))
        return found

    def _row_matrices(self, numbers: np.ndarray) -> np.ndarray:
        partners, is_touched, is_odd = self._opened
        factors = self._rows.factors(self._chosen, numbers[:, :1])
        own, other = (np.where(is_odd, factors[:, i, 1], factors[:, i, 0]) for i in range(2))
        each, index = np.arange(len(own))[:, None], np.arange(self._side)
        matrices = np.zeros((len(own), self._side, self._side), complex)
        matrices[each, index, index] = np.where(is_touched, own, 1)
        matrices[each, index, partners] += np.where(is_touched, other, 0)

        for row, (action, _), source, entries in self._given_matrices():
            matrices[row] = np.eye(self._side)
            if isinstance(action, Constant):
                matrices[row][entries >= 0] = action.target.ravel()[entries[entries >= 0]]
                continue
            matrices[row][entries >= 0] = numbers[source + entries[entries >= 0], 0]
            if action.inverse:
                matrices[row] = matrices[row].conj().T
        return matrices

    def add_gradients(self, products: np.ndarray, totals: np.ndarray) -> None:
        """Adds to the cotangent of each number, from each window's `Σ conj(λ[a]) ψ[b]`."""
        partners, is_touched, is_odd = self._opened
        owners = np.repeat(np.arange(len(self._lengths)), self._lengths)
        phases = self._rows.generator_phases(self._chosen)
        sources = self._rows.sources[self._chosen]
        angled = np.flatnonzero((phases != 0) & (sources >= 0))

        # Seen from the window's input, a row's generator G is Pⱼ† G Pⱼ.
        weights = (np.where(is_odd, -1, 1) * is_touched * phases[:, None])[angled]
        moved = weights[:, :, None] * self._prefixes[angled[:, None], partners[angled]]
        generators = (self._prefixes[angled].conj().mT @ moved).reshape(len(angled), self._side**2)
        flat = products.reshape(*products.shape[:2], -1)
        bounds = np.searchsorted(owners[angled], np.arange(len(self._lengths) + 1))
        slopes = [generators[a:b] @ own.T for a, b, own in zip(bounds, bounds[1:], flat)]
        np.add.at(totals, sources[angled], np.concatenate(slopes).real)

        for row, (action, _), source, entries in self._given_matrices():
            if isinstance(action, Constant):
                continue
            before = np.eye(self._side) if row in self._starts else self._prefixes[row - 1]
            by_entry = self._prefixes[row].conj() @ products[owners[row]] @ before.T
            if action.inverse:
                by_entry = by_entry.conj().mT
            if not np.iscomplexobj(totals):  # Every matrix came as an array of reals.
                by_entry = by_entry.real
            np.add.at(totals, source + entries[entries >= 0], by_entry[:, entries >= 0].T)


@functools.lru_cache(maxsize=1 << 10)
def _entries(bits: tuple[int, ...], controls: str, side: int) -> np.ndarray:
    """Which entry of a matrix on `bits` each entry of a window's is, or -1 for the identity's."""
    index = np.arange(side)
    is_active, own, targets = np.ones(side, bool), np.zeros(side, int), 0
    for bit, value in zip(bits, controls):
        is_active &= (index >> bit) & 1 == int(value)
    for bit in bits[len(controls) :]:
        own, targets = 2 * own + ((index >> bit) & 1), targets | (1 << bit)
    is_mixed = is_active[:, None] & ((index[:, None] ^ index) & ~targets == 0)
    return np.where(is_mixed, (own[:, None] << targets.bit_count()) + own, -1)
