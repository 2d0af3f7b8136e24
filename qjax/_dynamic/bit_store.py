"""Where each classical bit is held, and the gates that keep it there.

A measured wire holds its own outcome, for as long as it meets only gates that are diagonal in Z.
So a measurement, or a reset, costs nothing until another gate needs the wire. Only then is the
outcome copied to an *extra wire*, which is never again anything but a control.
"""

from collections.abc import Iterable

from qjax._circuit.channels import PhaseFlip, Reset
from qjax._circuit.gates import CNOT, X
from qjax._circuit.nodes import Node
from qjax._circuit.wires import MAX_CIRCUIT_WIRES
from qjax._dynamic.liveness import Names

# A wire; or "0" or "1", for a bit that has that value in every run.
Place = int | str


class NoRoomError(Exception):
    """A pure circuit would have too many extra wires, or too many unrolled passes."""


class BitStore:
    """With `reuses`, it may write channels, and so can forget an outcome and use its wire again.

    The methods take the names that are `live`. Any other bit's place may be given away.
    """

    def __init__(self, num_wires: int, from_zero: bool, reuses: bool) -> None:
        self.nodes: list[Node] = []  # what has been written
        self.places: dict[str, Place] = {}
        self.num_wires, self.reuses = num_wires, reuses
        # In a loop, a bit that outlives a pass waits between passes on a wire of its own.
        self.homes: dict[str, int] = {}
        self.loops = 0  # how many are open
        self._first_extra = num_wires
        self._in_zero = set(range(num_wires) if from_zero else ())
        self._measured: set[int] = set()  # wires that have yet to lose their coherence
        self._to_reset: set[int] = set()
        self._holding: set[int] = set()  # wires that may be the place of a bit

    def measure(self, wire: int) -> Place:
        if wire in self._in_zero or wire in self._to_reset:
            return "0"
        self._measured.add(wire)
        self._holding.add(wire)
        return wire

    def reset(self, wire: int) -> None:
        if wire not in self._in_zero:
            self._to_reset.add(wire)

    def prepare(self, wire: int, live: Names, may_flip: bool) -> None:
        """Does what is owed on a wire, ahead of a gate that `may_flip` it or is diagonal in Z."""
        must_reset = wire in self._to_reset
        if must_reset or (may_flip and wire in self._holding):
            holders = [name for name in live if self.places.get(name) == wire]
            is_owed = must_reset or wire in self._measured
            if holders or (is_owed and not self.reuses):
                copy = self._wire_for(holders, live)
                self.copy(wire, copy)
                self.places.update(dict.fromkeys(holders, copy))
                if must_reset:
                    self.nodes.append(CNOT((copy, wire)))
            elif is_owed:
                self.nodes.append(Reset(wire) if must_reset else PhaseFlip(0.5, wire))
            self._measured.discard(wire)
            self._holding.discard(wire)
        if must_reset:
            self._to_reset.remove(wire)
            self._in_zero.add(wire)
        if may_flip:
            self._in_zero.discard(wire)

    def copy(self, place: Place, target: int) -> None:
        """Adds a bit to an extra wire, modulo 2."""
        if isinstance(place, int):
            self.nodes.append(CNOT((place, target)))
            self._measured.discard(place)
        elif place == "1":
            self.nodes.append(X(target))

    def new_wire(self, live: Names, taken: Iterable[int] = ()) -> int:
        """An extra wire in |0⟩."""
        if not self.reuses and self.num_wires >= MAX_CIRCUIT_WIRES:
            raise NoRoomError
        used = {*map(self.places.get, live), *self.homes.values(), *taken}
        free = (wire for wire in range(self._first_extra, self.num_wires) if wire not in used)
        wire = next(free, self.num_wires) if self.reuses else self.num_wires
        if self.reuses and (wire < self.num_wires or self.loops):
            self.nodes.append(Reset(wire))
        self.num_wires = max(self.num_wires, wire + 1)
        return wire

    def _wire_for(self, holders: list[str], live: Names) -> int:
        home = self.homes.get(holders[0]) if len(holders) == 1 else None
        if home is None or home in map(self.places.get, live):
            return self.new_wire(live)
        self.nodes.append(Reset(home))
        return home
