"""Counting how often each bit string was measured."""

import math

import numpy as np

from qjax._circuit.values import as_bits

_ROWS_AT_ONCE = 1 << 16  # This bounds the temporary arrays.


def count_bit_strings(table: np.ndarray) -> dict[str, int]:
    """How often each row occurs, by its bit string, in ascending order."""
    shots, width = table.shape
    # NumPy sorts integers far faster than rows, so a row is packed into 64-bit words.
    words = max(1, math.ceil(width / 64))
    packed = np.zeros((shots, 8 * words), np.uint8)
    for start in range(0, shots, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        ones = as_bits(table[rows], "bits of counts") == 1
        packed[rows, : math.ceil(width / 8)] = np.packbits(ones, axis=1)

    # Big-endian integers, and raw bytes for longer rows, sort as the bit strings do.
    code = np.dtype(">u8") if words == 1 else np.dtype((np.void, 8 * words))
    distinct, totals = np.unique(packed.view(code).ravel(), return_counts=True)
    distinct_bytes = distinct.astype(code).view(np.uint8).reshape(-1, 8 * words)
    digits = np.unpackbits(distinct_bytes, axis=1)[:, :width] + ord("0")
    text = digits.tobytes().decode()
    return {text[i * width : (i + 1) * width]: total for i, total in enumerate(totals.tolist())}
