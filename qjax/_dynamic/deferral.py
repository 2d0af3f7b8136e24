"""Deferring measurements: outcomes become wires, and conditions become controls."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qjax._circuit.angles import without_views
from qjax._circuit.channels import Reset, is_reset
from qjax._circuit.circuit import Circuit, all_gates
from qjax._circuit.gate import Gate
from qjax._circuit.gates import SWAP, Operator, X
from qjax._circuit.nodes import Cond, Node, Record, Repeat, one_pass
from qjax._dynamic.bit_store import BitStore, NoRoomError, Place
from qjax._dynamic.liveness import Names, live_after_each, live_before

_MOST_PASSES = 1000  # that are unrolled, to keep nested loops that measure pure
_PROJECTORS = np.diag([1, 0]), np.diag([0, 1])


class Deferred(NamedTuple):
    """A circuit with no measurement or condition. Its extra wires come last, and start in |0⟩."""

    circuit: Circuit
    places: dict[str, Place]  # of the bits that are read at the end
    postselects: bool  # If so, its squared norm is the chance that a run is kept.


class _Guard(NamedTuple):
    """The runs in which a branch is taken: those whose bits match one of some disjoint `cases`."""

    cases: Sequence[dict[str, str]]
    kept: Names = frozenset()  # the bits that the other runs still need


_ALWAYS = _Guard([{}])


def defer(
    circuit: Circuit, measured: Mapping[int, str], bits: Names, from_zero: bool, reuses: bool
) -> Deferred:
    """For a readout of the wires `measured`, in those bases, and of `bits`.

    Unless it `reuses` wires, it adds no channel, and raises `NoRoomError` if that is too large.
    """
    store = BitStore(circuit.num_wires, from_zero, reuses)
    writer = _Writer(store)
    writer.write(circuit.gates, bits, _ALWAYS)
    for wire, basis in measured.items():
        store.prepare(wire, bits, may_flip=basis != "Z")
    # Extra wires may take it past the width that a user's circuit can have.
    static = Circuit.tree_unflatten(store.num_wires, store.nodes)
    return Deferred(
        static, {name: store.places.get(name, "0") for name in bits}, writer.postselects
    )


def _flipped_wires(gate: Gate) -> set[int]:
    """Those on which it is not diagonal in Z."""
    form, flipped = gate.form, set()
    for own_wires in form.layer:
        for action, _ in form.factors(len(own_wires)):
            pairs = zip(form.controls + own_wires, action.bases)
            flipped.update(wire for wire, basis in pairs if basis not in "IZ")
    return flipped


def is_measurement(gate: Gate) -> bool:
    """A reset counts, as a measurement whose outcome is never read."""
    return isinstance(gate.form.option, Record) or is_reset(gate)


class _Writer:
    def __init__(self, store: BitStore) -> None:
        self._store = store
        self._depth = 0  # how many conditions are open
        self._passes = 1  # of the loops that are being unrolled, all multiplied
        self.postselects = False

    def write(self, nodes: Sequence[Node], after: Names, guard: _Guard) -> None:
        for node, live in zip(nodes, live_after_each(nodes, after)):
            live = live | guard.kept if guard.kept else live
            if isinstance(node, Cond):
                self._cond(node, live, guard)
            elif isinstance(node, Repeat):
                self._repeat(node, live, guard)
            elif isinstance(node, Gate):
                self._gate(node, live, guard)

    # Gates and channels

    def _gate(self, gate: Gate, live: Names, guard: _Guard) -> None:
        store, record = self._store, gate.form.option
        if isinstance(record, Record):
            self._record(gate.wires, record, live, guard)
        elif is_reset(gate):
            for wire in gate.wires:
                self._measure(wire, None, True, None, live, guard)
        elif guard is _ALWAYS:
            self._prepare(gate, live, is_guarded=False)
            store.nodes.append(gate)
        elif gate.is_channel:
            for channel in gate:
                self._guarded_channel(channel, live, guard)
        else:
            self._prepare(gate, live, is_guarded=True)
            self._write_guarded(gate, guard)

    def _prepare(self, gate: Gate, live: Names, is_guarded: bool) -> None:
        flipped = _flipped_wires(gate)
        # A gate cannot be controlled by one of its own wires, so a bit that is there must move.
        controls = set(map(self._store.places.get, live)) if is_guarded else ()
        for wire in gate.wires:
            self._store.prepare(wire, live, may_flip=wire in flipped or wire in controls)

    def _write_guarded(self, gate: Gate, guard: _Guard, also: Place = "1") -> None:
        """Writes `gate` once for each case, controlled too by the bit in the place `also`."""
        form, places = gate.form, self._store.places
        for case in guard.cases:
            tests = [(places.get(name, "0"), bit) for name, bit in case.items()] + [(also, "1")]
            controls = {place: bit for place, bit in tests if isinstance(place, int)}
            if all(controls.get(place, place) == bit for place, bit in tests):  # type: ignore
                values = "".join(controls.values()) + form.control_values
                wires = (*controls, *form.controls)
                self._store.nodes.append(gate.with_form(controls=wires, control_values=values))

    def _guarded_channel(self, channel: Gate, live: Names, guard: _Guard) -> None:
        """It always runs, on spare wires that the guard swaps its own wires with."""
        spare: list[int] = []
        for wire in channel.wires:
            self._store.prepare(wire, live, may_flip=True)
        for _ in channel.wires:
            spare.append(self._store.new_wire(live, taken=spare))
        swaps = SWAP(list(zip(channel.wires, spare)))
        self._write_guarded(swaps, guard)
        self._store.nodes.append(channel.with_form(layer=(tuple(spare),)))
        self._write_guarded(swaps, guard)

    # Measurements

    def _record(self, wires: Sequence[int], record: Record, live: Names, guard: _Guard) -> None:
        if not wires:
            for name in record.bits:
                self._clear(name, live, guard)
            return
        # The bits' old values are not read again, unless the guard keeps them.
        for name in set(record.bits) - guard.kept:
            self._store.places.pop(name, None)
        for wire, name, outcome in zip(wires, record.bits, record.postselect):
            self._measure(wire, name, record.reset, outcome, live, guard)

    def _clear(self, name: str, live: Names, guard: _Guard) -> None:
        place: Place = "0"
        if self._old_place(name, guard) != "0":
            place = self._store.new_wire(live)
            self._keep_in_other_runs(name, place, guard)
        self._store.places[name] = place

    def _measure(
        self,
        wire: int,
        name: str | None,
        resets: bool,
        outcome: int | None,
        live: Names,
        guard: _Guard,
    ) -> None:
        store = self._store
        if outcome is not None:
            self.postselects = True
            self._gate(Operator(_PROJECTORS[outcome], wire), live, guard)
        if guard is not _ALWAYS:
            place = self._guarded_measure(wire, name, resets, live, guard)
        elif outcome is not None:
            place = str(outcome)
            if resets and outcome:
                self._gate(X(wire), live, guard)
        else:
            place = store.measure(wire)
            if resets:
                store.reset(wire)
        if name is not None:
            store.places[name] = place

    def _guarded_measure(
        self, wire: int, name: str | None, resets: bool, live: Names, guard: _Guard
    ) -> int:
        """Returns an extra wire that has the outcome, or in the other runs the bit's old value."""
        store = self._store
        store.prepare(wire, live, may_flip=resets)
        target = store.new_wire(live)
        self._write_guarded(X(target), guard, also=wire)
        if resets:
            self._write_guarded(X(wire), guard, also=target)
        if name is not None:
            self._keep_in_other_runs(name, target, guard)
        return target

    def _old_place(self, name: str, guard: _Guard) -> Place:
        """Of a bit that a branch overwrites. It is "0" if the other runs do not read the bit."""
        return self._store.places.get(name, "0") if name in guard.kept else "0"

    def _keep_in_other_runs(self, name: str, target: int, guard: _Guard) -> None:
        """Copies a bit's old value to an extra wire, in the runs that skip the branch."""
        old = self._old_place(name, guard)
        # Added always, and again under the guard, it is added only in the other runs.
        self._write_guarded(X(target), _ALWAYS, also=old)
        self._write_guarded(X(target), guard, also=old)

    # Blocks

    def _cond(self, node: Cond, live: Names, guard: _Guard) -> None:
        # A branch may overwrite the bits that chose it, so they are held under further names. No
        # bit of a circuit can have these, which start with a null character.
        self._depth += 1
        held = [f"\0{self._depth} {name}" for name in node.bits]
        places = self._store.places
        places.update({new: places.get(old, "0") for new, old in zip(held, node.bits)})
        for number, branch in enumerate(node.body):
            later = (live_before(each.body, frozenset()) for each in node.body[number + 1 :])
            cases = [
                outer | {name: bit for name, bit in zip(held, pattern) if bit != "-"}
                for outer in guard.cases
                for pattern in branch.patterns
            ]
            self.write(branch.body, frozenset(), _Guard(cases, live.union(held, *later)))
        self._depth -= 1

    def _repeat(self, loop: Repeat, live: Names, guard: _Guard) -> None:
        store, gates = self._store, list(all_gates(loop.body))
        if not loop.times:
            return
        measures = any(map(is_measurement, gates))
        if measures and not store.reuses:
            self._unroll(without_views(loop), live, guard)
            return

        # Every pass must find each bit in the same place, and nothing owed on the loop's wires.
        at_start = live_before(loop.body, live) | guard.kept
        between = live | at_start
        records = (gate.form.option for gate in gates if isinstance(gate.form.option, Record))
        written = sorted({name for record in records for name in record.bits} & between)
        outer_homes, outer_nodes = dict(store.homes), store.nodes
        homes: dict[str, int] = {}
        for name in written:
            homes[name] = store.new_wire(at_start, taken=homes.values())
            if name in at_start:
                store.copy(store.places.get(name, "0"), homes[name])
            store.places[name] = homes[name]
        self._settle(loop, between, measures, guard)

        # The outer loops' homes stay out of use, under names of their own.
        hidden = {f"\0{store.loops} {name}": wire for name, wire in outer_homes.items()}
        store.homes, store.nodes, store.loops = hidden | homes, [], store.loops + 1
        self.write(loop.body, between, guard)
        for name, home in homes.items():
            if store.places[name] != home:
                store.nodes.append(Reset(home))
                store.copy(store.places[name], home)
                store.places[name] = home
        self._settle(loop, between, measures, guard)
        outer_nodes.append(dataclasses.replace(loop, body=tuple(store.nodes)))
        store.homes, store.nodes, store.loops = outer_homes, outer_nodes, store.loops - 1

    def _settle(self, loop: Repeat, live: Names, measures: bool, guard: _Guard) -> None:
        is_guarded = guard is not _ALWAYS or bool(live_before(loop.body, frozenset()))
        for gate in all_gates(loop.body):
            if measures or (gate.is_channel and is_guarded):
                for wire in gate.wires:
                    self._store.prepare(wire, live, may_flip=True)
            else:
                self._prepare(gate, live, is_guarded)

    def _unroll(self, loop: Repeat, live: Names, guard: _Guard) -> None:
        outer_passes, self._passes = self._passes, self._passes * loop.times
        if self._passes > _MOST_PASSES:
            raise NoRoomError
        between = live | live_before(loop.body, live)
        for index in range(loop.times):
            self.write(one_pass(loop, index), between if index + 1 < loop.times else live, guard)
        self._passes = outer_passes
