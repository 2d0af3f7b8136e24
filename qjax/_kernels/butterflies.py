"""Complex arithmetic on pairs of real arrays, and the FFT of a Python list of such pairs."""

import cmath
from collections.abc import Sequence
from typing import Any

Pair = tuple[Any, Any]  # real and imaginary parts


def plus(a: Pair, b: Pair) -> Pair:
    return a[0] + b[0], a[1] + b[1]


def times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def fourier(values: Sequence[Pair], sign: int) -> list[Pair]:
    """`Σ_j exp(sign · 2πi jk / n) values[j]` for each k, where n is a power of two."""
    count = len(values)
    if count == 1:
        return list(values)
    evens, odds = fourier(values[::2], sign), fourier(values[1::2], sign)
    low, high = [], []
    for k, (even, odd) in enumerate(zip(evens, odds)):
        if 4 * k == count:
            # The root of unity is ±i, which only exchanges the two parts.
            odd = (-odd[1], odd[0]) if sign > 0 else (odd[1], -odd[0])
        elif k > 0:
            root = cmath.exp(sign * 2j * cmath.pi * k / count)
            odd = times(odd, (root.real, root.imag))
        low.append(plus(even, odd))
        high.append((even[0] - odd[0], even[1] - odd[1]))
    return low + high
