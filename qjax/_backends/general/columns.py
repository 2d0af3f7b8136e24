"""On the host, a batch of initial states and the samples of any vmaps make one axis of columns."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


def padded(columns: int) -> int:
    return 1 << max(0, columns - 1).bit_length()


class Columns(NamedTuple):
    states: tuple[int, ...]  # the leading axes of the batch of states
    samples: int

    @property
    def used(self) -> int:
        return math.prod(self.states) * self.samples

    def spread(self, array: np.ndarray, size: int, dtype: np.dtype) -> np.ndarray:
        """From `(*states, size, samples or 1)` to `(size, padded columns)`.

        It is always a copy, so that no result shares memory with an array that the user may change.
        """
        count = math.prod(self.states)
        if self.used == 1:
            return array.reshape(size, 1).astype(dtype)
        by_state = array.reshape(count, size, array.shape[-1])
        full = np.broadcast_to(by_state, (count, size, self.samples))
        columns = np.zeros((size, padded(self.used)), dtype)
        columns[:, : self.used] = full.swapaxes(0, 1).reshape(size, self.used)
        return columns

    def collect(self, columns: np.ndarray) -> np.ndarray:
        """The reverse of `spread`."""
        count, size = math.prod(self.states), len(columns)
        by_state = columns[:, : self.used].reshape(size, count, self.samples).swapaxes(0, 1)
        return by_state.reshape(*self.states, size, self.samples)

    def join(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        """The operands' numbers and a final 1, as rows that have one column if all are shared."""
        width = max((operand.shape[-1] for operand in operands), default=1)
        rows = []
        for operand in operands:
            flat = operand.reshape(_sample_size(operand), operand.shape[-1])
            rows.append(flat if flat.shape[1] == width else flat.repeat(width, axis=1))
        joined = np.concatenate([*rows, np.ones((1, width))])
        if width == 1:
            return joined
        columns = np.tile(joined, math.prod(self.states))
        return np.pad(columns, [(0, 0), (0, padded(self.used) - self.used)])

    def split(self, totals: np.ndarray, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The transpose of `join`, with a cotangent for every sample."""
        by_sample = self.collect(totals).sum(axis=tuple(range(len(self.states))))
        parts, start = [], 0
        for operand in operands:
            end = start + _sample_size(operand)
            parts.append(by_sample[start:end].reshape(*operand.shape[:-1], self.samples))
            start = end
        return parts


def _sample_size(operand: np.ndarray) -> int:
    return math.prod(operand.shape[:-1])
