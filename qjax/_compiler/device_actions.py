"""The actions that exist only on a state that is split over devices; see `devices`."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from qjax._circuit.actions import NO_BASIS, ArrayAction, Rotation

Letters = tuple[tuple[int, str], ...]  # on global places


class Split(NamedTuple):
    """The mesh axes whose index spells the first `wires` places of a state."""

    axes: tuple[Hashable, ...] = ()
    wires: int = 0

    @property
    def shifts(self) -> dict[int, int]:
        """The bit of a device's number that each global place is."""
        return {place: self.wires - 1 - place for place in range(self.wires)}


WHOLE = Split()


@dataclass(frozen=True)
class DeviceRotation(Rotation):
    """A rotation whose every term has a further factor: its `outer` word, on this device."""

    split: Split = WHOLE
    outer: tuple[Letters, ...] = ()


@dataclass(frozen=True)
class DeviceArray(ArrayAction):
    """Acts only where the `outer` controls hold, with a table cut down to this device's part."""

    split: Split = WHOLE
    outer: Letters = ()
    selects: tuple[int | None, ...] = ()  # for each wire of the array, its place if that is global


@dataclass(frozen=True)
class Exchange:
    """Swaps the wires in the global `places` with its own first wires, by one all-to-all."""

    split: Split
    places: tuple[int, ...]
    width: int

    @property
    def bases(self) -> str:
        return NO_BASIS * self.width
