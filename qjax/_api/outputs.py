"""Checking what a verb is asked to measure: wires, and bits from the middle of the circuit."""

from collections.abc import Iterable
from typing import Any, SupportsIndex, cast

import numpy as np
from jax import Array

from qjax._circuit.measurements import as_bit_names
from qjax._circuit.wires import WiresLike, as_wires, check_in_range, is_sequence
from qjax._dynamic.methods import Output

OutputsLike = WiresLike | str | Iterable[SupportsIndex | str]


def measured_outputs(wires: OutputsLike | None, num_wires: int) -> tuple[Output, ...]:
    """Wires, and among them the names of bits."""
    if wires is None:
        return tuple(range(num_wires))
    if isinstance(wires, Array) or (isinstance(wires, np.ndarray) and wires.dtype.kind != "U"):
        items = as_wires(wires, "the measurement")
    else:
        items = tuple(cast(Any, wires)) if is_sequence(wires) else (wires,)
    names = iter(
        as_bit_names([item for item in items if isinstance(item, str)], "The measured bits")
    )
    chosen = as_wires([item for item in items if not isinstance(item, str)], "the measurement")
    check_in_range(chosen, num_wires, "The measurement")
    numbers = iter(chosen)
    return tuple(next(names if isinstance(item, str) else numbers) for item in items)
