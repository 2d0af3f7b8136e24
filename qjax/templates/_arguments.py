"""Checks on the arguments that templates share."""

from collections.abc import Callable, Iterable, Sized
from typing import Any, cast

import numpy as np

from qjax._circuit.gate import Gate
from qjax._circuit.values import as_reals, widen, wrong_shape
from qjax._circuit.wires import MAX_CIRCUIT_WIRES, Wires, as_width, as_wires, is_sequence

GateMaker = Callable[..., Gate]
WireList = Iterable[int]
PairList = Iterable[tuple[int, int]]


def as_angles(value: Any, shape: tuple[int | str, ...], what: str) -> Any:
    """`value` as widened real floats of `shape`, in which a name stands for any size."""
    angles = as_reals(value, what)
    found = np.shape(angles)
    sizes_match = all(
        isinstance(wanted, str) or wanted == size for wanted, size in zip(shape, found)
    )
    if len(found) != len(shape) or not sizes_match:
        raise wrong_shape(angles, shape, what)
    return widen(angles)


def wire_list(wires: Any, owner: str) -> Wires:
    # A bare number could mean a wire or a count.
    if not is_sequence(wires):
        raise TypeError(f"wires of {owner} must be a list, such as range(4), but got {wires!r}.")
    # Some templates make a gate for each pair of wires, so too many are refused first.
    wires = wires if isinstance(wires, Sized) else list(wires)
    if len(wires):
        as_width(len(wires), f"The number of wires of {owner}", MAX_CIRCUIT_WIRES)
    return as_wires(wires, owner)


def wires_for(count: int, wires: WireList | None, owner: str) -> Wires:
    """The `count` wires that a template's angles are for."""
    chosen = wire_list(range(count) if wires is None else wires, owner)
    if len(chosen) != count:
        raise ValueError(
            f"The angles of {owner} are for {count} wires, but wires has {len(chosen)}. "
            "Change their shape, or the wires."
        )
    return chosen


def as_gate_maker(value: Any, what: str, example: str) -> GateMaker:
    if not callable(value):
        raise TypeError(
            f"{what} must be a kind of gate, such as qjax.{example}, but got {value!r}."
        )
    return cast(GateMaker, value)
