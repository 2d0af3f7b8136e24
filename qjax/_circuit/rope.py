"""Tuples that are joined in constant time."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


class Rope(Generic[Item]):
    """The items of several tuples and ropes, which are copied into one tuple when first read.

    Adding tuples copies both, so a sum of n circuits or observables would take n² steps.
    """

    __slots__ = ("_parts",)

    def __init__(self, parts: Iterable["tuple[Item, ...] | Rope[Item]"]) -> None:
        self._parts = tuple(parts)

    def items(self) -> tuple[Item, ...]:
        parts = self._parts
        if len(parts) == 1 and isinstance(parts[0], tuple):
            return parts[0]
        # A long sum nests too deeply for recursion.
        found: list[Item] = []
        pending = list(reversed(parts))
        while pending:
            part = pending.pop()
            if isinstance(part, Rope):
                pending.extend(reversed(part._parts))
            else:
                found.extend(part)
        items = tuple(found)
        self._parts = (items,)
        return items

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle and deepcopy would recurse into the parts.
        return Rope, ([self.items()],)
