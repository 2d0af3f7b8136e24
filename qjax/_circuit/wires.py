"""Wire arguments, and the lists of pairs that entangling layers act on."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import jax
import jax.core
import numpy as np

from qjax._circuit.mistakes import shown

# This refuses a mistaken width before a template builds its gates. Each back end has its own limit.
MAX_CIRCUIT_WIRES = 62
_WIRE_RULE = " Wires are the numbers 0 to n - 1, with no labels, and come after a gate's angles."

Wires = tuple[int, ...]
WiresLike = SupportsIndex | Iterable[SupportsIndex]
LayerLike = WiresLike | Iterable[Iterable[SupportsIndex]]
Pairs = list[tuple[int, int]]


def is_sequence(value: Any) -> bool:
    if type(value) is int:  # This is most calls, and the checks below are slow.
        return False
    if isinstance(value, np.ndarray | jax.Array):
        return value.ndim > 0
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def as_count(value: Any, what: str, minimum: int = 0, fix: str = "") -> int:
    """`value` as a static integer of at least `minimum`. `fix` ends an error's message."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{what} must be a Python integer, but is traced. Pass it to jax.jit as a static "
            "argument, and build lists of wires with range or NumPy."
        )
    try:
        if isinstance(value, bool):
            raise TypeError
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, but got {shown(value)}.{fix}") from None
    if count < minimum:
        rule = "cannot be negative" if minimum == 0 else f"must be at least {minimum}"
        raise ValueError(f"{what} {rule}, but got {count}.{fix}")
    return count


def as_width(value: Any, what: str, limit: int) -> int:
    """`value` as a number of wires that can be simulated."""
    width = as_count(value, what, minimum=1)
    if width > limit:
        raise ValueError(
            f"{what} is {width}, but a state of at most {limit} wires can be indexed. "
            "Use fewer wires."
        )
    return width


def _on_host(wires: Any) -> Any:
    """A concrete array as lists: reading a JAX array entry by entry runs an operation for each."""
    if isinstance(wires, jax.core.Tracer) or not isinstance(wires, np.ndarray | jax.Array):
        return wires
    return wires.tolist()


def as_wires(value: Any, owner: str) -> Wires:
    """One wire or a flat list of distinct wires, as a tuple."""
    items = _on_host(value) if is_sequence(value) else (value,)
    wires = tuple(as_count(item, f"A wire of {owner}", 0, _WIRE_RULE) for item in items)
    if len(set(wires)) < len(wires):
        raise ValueError(f"The wires of {owner} must be distinct, but {wires} repeats a wire.")
    return wires


def _is_one_plain_gate(wires: Any, width: int | None) -> bool:
    if type(wires) is not tuple or len(wires) != width or not wires:
        return False
    for wire in wires:
        if type(wire) is not int or wire < 0:
            return False
    return width == 1 or len(set(wires)) == width


def as_layer(value: Any, width: int | None, owner: str) -> tuple[tuple[Wires, ...], bool]:
    """The wires of each gate of a call, and whether the call was written as a layer.

    `width` is the number of wires of one gate, or None if it takes any number.
    """
    # Most calls are one gate on plain integers, and the general checks are several times slower.
    plain = (value,) if type(value) is int else value
    if _is_one_plain_gate(plain, width):
        return (plain,), width == 1 and plain is value
    if is_sequence(value):
        items = list(_on_host(value))
        # A flat list is the wires of one gate, unless the gate takes only one.
        is_layer = width == 1 or not items or is_sequence(items[0])
        wires_of_each = items if is_layer else [items]
    else:
        is_layer, wires_of_each = False, [value]
    layer = tuple(as_wires(each, owner) for each in wires_of_each)
    for wires in layer:
        if not wires or width not in (None, len(wires)):
            wanted = width if width else "one or more"
            example = tuple(range(width or 3))
            raise ValueError(
                f"{owner} acts on {wanted} wires, but got wires {wires}. "
                f"Pass a tuple such as {example}, or for a layer a list with one tuple a gate."
            )
    return layer, is_layer


def check_in_range(wires: Iterable[int], num_wires: int, owner: str) -> None:
    last = max(wires, default=0)
    if last >= num_wires:
        raise ValueError(
            f"{owner} uses wire {last}, which is out of range: there are {num_wires} wires, "
            f"numbered 0 to {num_wires - 1}. Use a lower wire, or a circuit of {last + 1} wires."
        )


def _line(n: WiresLike, owner: str) -> Wires:
    return as_wires(n, owner) if is_sequence(n) else tuple(range(as_count(n, f"n of {owner}")))


def chain(n: WiresLike) -> Pairs:
    """Neighbouring pairs of `n` wires, or of a list of wires.

    >>> qj.chain(3)
    [(0, 1), (1, 2)]
    """
    return list(itertools.pairwise(_line(n, "chain")))


def ring(n: WiresLike, step: int = 1) -> Pairs:
    """The pairs `(q, (q + step) % n)`, less any whose reverse came before.

    >>> qj.ring(3), qj.ring(4, step=2)
    ([(0, 1), (1, 2), (2, 0)], [(0, 2), (1, 3)])
    """
    wires = _line(n, "ring")
    size, step = len(wires), operator.index(step)
    if size < 2:
        return []
    if step % size == 0:
        raise ValueError(
            f"step={step} pairs each wire of a ring of {size} with itself. "
            f"Use a step that is not a multiple of {size}."
        )
    # With a step of half the ring, the second half of the pairs are the first half reversed.
    count = size // 2 if 2 * step % size == 0 else size
    return [(wires[q], wires[(q + step) % size]) for q in range(count)]


def all_pairs(n: WiresLike) -> Pairs:
    """Every pair, in the order of `itertools.combinations`.

    >>> qj.all_pairs(3)
    [(0, 1), (0, 2), (1, 2)]
    """
    return list(itertools.combinations(_line(n, "all_pairs"), 2))


def grid(rows: int, columns: int) -> Pairs:
    """Neighbours on an open, row-major lattice: the horizontal pairs, then the vertical ones.

    >>> qj.grid(2, 2)
    [(0, 1), (2, 3), (0, 2), (1, 3)]
    """
    rows, columns = as_count(rows, "rows of grid"), as_count(columns, "columns of grid")
    sites = rows * columns
    horizontal = [(q, q + 1) for q in range(sites) if (q + 1) % columns]
    return horizontal + [(q, q + columns) for q in range(sites - columns)]
