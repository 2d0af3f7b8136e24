"""Which values of the measured bits lead to each branch of an `if` or a `switch`.

A condition is evaluated with no bit known. Whenever it asks for one, it is evaluated again for both
of that bit's values. So only the bits that it reads are tested, and only where they matter.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

MAX_CASES = 1 << 16
MAX_BITS_OF_CASE = 256

Known = Mapping[str, int]  # the values of some bits
_Case = frozenset[tuple[str, int]]


class UnknownBit(ValueError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"The statement reads the bit `{name}`, but only the condition of an `if` or a "
            "`switch` may read a bit. Test it there."
        )
        self.name = name


class Decision(NamedTuple):
    bits: tuple[str, ...]
    patterns: list[tuple[str, ...]]  # for each branch, as `Branch` holds them


def register_value(bits: Sequence[str], known: Known) -> int:
    """The first bit is the least significant."""
    return sum(_bit_value(name, known) << place for place, name in enumerate(bits))


def register_equals(bits: Sequence[str], value: int, known: Known) -> bool:
    """Stops at the first bit that differs, so that a register of n bits has n + 1 cases."""
    if not 0 <= value < 1 << len(bits):
        return False
    return all(_bit_value(name, known) == value >> place & 1 for place, name in enumerate(bits))


def _bit_value(name: str, known: Known) -> int:
    if name not in known:
        raise UnknownBit(name)
    return known[name]


def decide(choose: Callable[[Known], int], num_branches: int) -> Decision:
    """`choose` gives the number of the branch that runs, or raises `UnknownBit`."""
    bits: dict[str, None] = {}  # in the order that they are asked for
    num_cases = 1

    def cases_of_branches(known: Known) -> list[list[_Case]]:
        nonlocal num_cases
        try:
            chosen = choose(known)
            return [[frozenset()] if branch == chosen else [] for branch in range(num_branches)]
        except UnknownBit as unknown:
            name = unknown.name
        bits[name] = None
        num_cases += 1
        if num_cases > MAX_CASES or len(known) >= MAX_BITS_OF_CASE:
            raise ValueError(
                f"A condition on `{next(iter(bits))}` and other bits passes the limit of "
                f"{MAX_CASES:,} cases, of {MAX_BITS_OF_CASE} bits each. Test fewer bits at once."
            )
        zero, one = (cases_of_branches({**known, name: value}) for value in (0, 1))
        return [_joined(name, *pair) for pair in zip(zero, one)]

    def pattern(case: _Case) -> str:
        values = dict(case)
        return "".join(str(values.get(name, "-")) for name in bits)

    branches = cases_of_branches({})
    return Decision(tuple(bits), [tuple(map(pattern, cases)) for cases in branches])


def _joined(name: str, if_zero: list[_Case], if_one: list[_Case]) -> list[_Case]:
    """A case that holds for both values of the bit need not test it."""
    both = set(if_zero) & set(if_one)
    joined = [case if case in both else case | {(name, 0)} for case in if_zero]
    return joined + [case | {(name, 1)} for case in if_one if case not in both]
