"""Measuring in mid-circuit, and gates that depend on the outcomes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from qjax._circuit.circuit import Gates, flatten
from qjax._circuit.gate import Factor, Form, Gate, GateType
from qjax._circuit.mistakes import explains_calls
from qjax._circuit.nodes import Branch, Cond, Record
from qjax._circuit.noise import Noise
from qjax._circuit.values import is_traced
from qjax._circuit.wires import WiresLike, as_wires, is_sequence

MAX_TESTED_BITS = 16  # `when` is called for each value that they can take together

# Neither is ever lowered: `_dynamic` rewrites them as gates and channels first.
MEASURE = GateType("Measure", None, lambda width, _: (Factor(Noise("Z" * width)),), is_channel=True)
CLEAR = GateType("ClearBits", 0, lambda *_: (), is_channel=True)


def as_bit_names(bits: Any, what: str) -> tuple[str, ...]:
    names = tuple(bits) if is_sequence(bits) else (bits,)
    if not all(isinstance(name, str) and name for name in names):
        raise TypeError(
            f'{what} must be a name, such as "m", or a sequence of names, but got {bits!r}. '
            'Measure(0, "m") writes a bit, and a later cond("m", gates) reads it.'
        )
    if len(set(names)) < len(names):
        raise ValueError(f"{what} must be distinct, but {names} repeats a name.")
    return tuple(map(str, names))


@explains_calls('Name its bit, as in Measure(0, "m"). At the end, use probs or sample instead.')
def Measure(
    wires: WiresLike,
    bits: str | Sequence[str],
    reset: bool = False,
    postselect: int | Sequence[int | None] | None = None,
) -> Gate:
    """Measures Z on each of `wires`, into a classical bit. Results average over the outcomes.

    Args:
        wires: One wire or several.
        bits: A name for each wire. Measuring into a name again overwrites it.
        reset: Whether the wires are then put in |0⟩.
        postselect: Keeps only the runs with this outcome, and renormalises. It is 0 or 1 for all
            the wires, or has an entry for each, which may be None.

    >>> circuit = qj.Circuit(1, [qj.H(0), qj.Measure(0, "m"), qj.H(0)])
    >>> qj.probs(circuit, ["m", 0]).round(3)
    Array([0.25, 0.25, 0.25, 0.25], dtype=float32)
    """
    on, names = as_wires(wires, "Measure"), as_bit_names(bits, "bits of Measure")
    if len(names) != len(on):
        raise ValueError(
            f"bits of Measure must have a name for each of the {len(on)} wires, but got {bits!r}. "
            'Write Measure((0, 1), ("a", "b")).'
        )
    if is_traced(reset) or is_sequence(reset) or reset not in (False, True):
        raise TypeError(f"reset of Measure must be True or False, but got {reset!r}.")
    outcomes: list[Any] = list(postselect) if is_sequence(postselect) else [postselect] * len(on)  # type: ignore
    if len(outcomes) != len(on) or any(is_traced(o) or o not in (None, 0, 1) for o in outcomes):
        raise ValueError(
            f"postselect of Measure must be 0, 1 or None, or a list with one of those for each of "
            f"the {len(on)} wires, but got {postselect!r}. It cannot be traced."
        )
    record = Record(names, bool(reset), tuple(None if o is None else int(o) for o in outcomes))
    return Gate((), Form(MEASURE, (on,) if on else (), False, (), record))


def clear_bits(names: Iterable[str]) -> Gate:
    """Sets bits to 0, as an imported program's are before anything is measured into them."""
    return Gate((), Form(CLEAR, ((),), False, (), Record(tuple(names))))


def cond(
    bits: str | Sequence[str],
    gates: Gates,
    otherwise: Gates = (),
    when: Callable[..., Any] | None = None,
) -> Cond:
    """Runs `gates` if a condition on measured bits holds, and `otherwise` if not.

    Args:
        bits: The name of a bit, or a sequence of names.
        gates, otherwise: They may hold channels, measurements and further `cond`.
        when: A Python function with one argument, 0 or 1, for each bit. By default all must be 1.

    >>> make_equal = qj.cond(("a", "b"), qj.X(0), when=lambda a, b: a != b)
    >>> qj.probs(qj.Circuit(2, [qj.H((0, 1)), qj.Measure((0, 1), ("a", "b")), make_equal])).round(3)
    Array([0.5, 0. , 0. , 0.5], dtype=float32)
    """
    names = as_bit_names(bits, "bits of cond")
    if not names:
        raise ValueError("bits of cond must name one or more bits, but is empty.")
    if when is None:
        true, false = patterns_of_value("1" * len(names))
    else:
        table = _truth_table(when, len(names))
        true, false = _patterns(table, True), _patterns(table, False)
    return Cond((Branch(flatten(gates), true), Branch(flatten(otherwise), false)), names)


def patterns_of_value(value: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The patterns of the bits `value`, and those of all other bits."""
    opposite = {"0": "1", "1": "0"}
    others = (value[:at] + opposite[bit] for at, bit in enumerate(value))
    return (value,), tuple(start.ljust(len(value), "-") for start in others)


def _truth_table(when: Any, count: int) -> list[bool]:
    if not callable(when):
        raise TypeError(
            f"when of cond must be a function of the bits, but got {when!r}. "
            "Write when=lambda m: m == 0."
        )
    if count > MAX_TESTED_BITS:
        raise ValueError(
            f"when of cond takes at most {MAX_TESTED_BITS} bits, but got {count}. Nest several."
        )
    table = []
    for values in itertools.product((0, 1), repeat=count):
        result = when(*values)
        if is_traced(result) or result is None or is_sequence(result):
            raise TypeError(
                f"when of cond must return a Python truth value, but gave {result!r} for the bits "
                f"{values}. To switch a gate by a traced number, multiply its angle by that."
            )
        table.append(bool(result))
    return table


def _patterns(table: list[bool], wanted: bool) -> tuple[str, ...]:
    """Disjoint patterns that cover the entries of a truth table that equal `wanted`."""
    if len(table) == 1:
        return ("",) if table[0] == wanted else ()
    half = len(table) // 2
    zero, one = _patterns(table[:half], wanted), _patterns(table[half:], wanted)
    # What holds for both values of the first bit need not test it.
    both = set(zero) & set(one)
    return (
        *(("-" if rest in both else "0") + rest for rest in zero),
        *("1" + rest for rest in one if rest not in both),
    )
