"""Rewriting a circuit for a state that is split over devices.

Each device holds the amplitudes in which the *global* places, the leading ones, spell its number.
An operation that is diagonal on its global wires becomes a local one whose numbers depend on the
device. Before any other, an `Exchange` swaps global wires with local ones. What comes out is a
circuit on the local places alone, which the planner treats like any other.
"""

import dataclasses
import functools
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from qjax._circuit.actions import ArrayAction, Constant, Rotation
from qjax._circuit.gates import SWAP
from qjax._compiler.device_actions import DeviceArray, DeviceRotation, Exchange, Split
from qjax._compiler.frontier import Frontier, Node
from qjax._compiler.operations import Item, Op, OpLoop, all_ops

_SWAP = SWAP.factors(2, None)[0].action
_MAX_SEARCHED = 2000  # operations, past which only one choice of global wires is tried

Seating = list[int]  # the wire in each place


def localise(items: Sequence[Item], num_wires: int, split: Split, from_zero: bool) -> list[Item]:
    """`items` on the local places, starting and ending with wire i in place i."""
    router, home = _Router(split), list(range(num_wires))
    # |0…0⟩ is the same however the wires are seated.
    starts = router.seatings(home, items) if from_zero else [home]
    return min((router.route(items, start, home) for start in starts), key=count_exchanges)


def count_exchanges(items: Sequence[Item]) -> int:
    return sum(
        item.times * count_exchanges(item.body)
        if isinstance(item, OpLoop)
        else isinstance(item.action, Exchange)
        for item in items
    )


def _needs_local(op: Op) -> list[int]:
    action = op.action
    if isinstance(action, Rotation):
        return [wire for wire, basis in zip(op.wires, action.bases) if basis not in "IZ"]
    assert isinstance(action, Constant | ArrayAction)
    if isinstance(action, Constant) or action.kind == "matrix":
        return list(op.wires[len(action.controls) :])
    return [] if action.kind == "phases" else list(op.wires)


class _Router:
    def __init__(self, split: Split) -> None:
        self._split, self._count = split, split.wires

    def seatings(self, seating: Seating, items: Sequence[Item]) -> list[Seating]:
        """`seating`, and others with a run of neighbouring wires in the global places."""
        if len(list(all_ops(items))) > _MAX_SEARCHED:
            return [seating]
        runs = (range(i, i + self._count) for i in range(len(seating) - self._count + 1))
        options = [list(seating) for _ in range(len(seating) - self._count + 1)]
        for option, run in zip(options, runs):
            for place, wire in enumerate(run):
                other = option.index(wire)
                option[place], option[other] = wire, option[place]
        return [seating, *options]

    def route(self, items: Sequence[Item], start: Seating, end: Seating) -> list[Item]:
        seating, routed, pending = list(start), [], []
        for item in items:
            if isinstance(item, Op):
                pending.append(item)
                continue
            is_flat = all(isinstance(inner, Op) for inner in item.body)
            options = self.seatings(seating, item.body) if is_flat else [list(seating)]
            bodies = ((self.route(item.body, option, option), option) for option in options)
            body, chosen = min(bodies, key=lambda pair: count_exchanges(pair[0]))
            routed += [*self._run(pending, seating, list(chosen)), item._replace(body=tuple(body))]
            pending = []
        return [*routed, *self._run(pending, seating, end)]

    def _run(self, ops: Sequence[Op], seating: Seating, end: Seating) -> Iterator[Op]:
        """Runs all that it can between exchanges, and leaves `seating` equal to `end`."""
        count, room = self._count, len(seating) - self._count
        nodes = [Node([op], op.wires, op.action.bases, "", False) for op in ops]
        frontier, waiting = Frontier(nodes, len(seating)), set(map(id, nodes))
        uses: list[deque[int]] = [deque() for _ in seating]
        for index, op in enumerate(ops):
            if len(needed := _needs_local(op)) > room:
                raise ValueError(
                    f"mesh leaves {room} of {len(seating)} wires on each device, but a gate needs "
                    f"the {len(needed)} wires {needed} together. Use a mesh of fewer devices."
                )
            for wire in needed:
                uses[wire].append(index)

        def next_use(wire: int) -> tuple[float, bool, bool]:
            while uses[wire] and id(nodes[uses[wire][0]]) not in waiting:
                uses[wire].popleft()
            return uses[wire][0] if uses[wire] else math.inf, wire in end[:count], wire in away

        while True:
            away = set(seating[:count])
            for node in frontier.drain(lambda n: away.isdisjoint(_needs_local(n.ops[0]))):  # noqa: B023
                waiting.remove(id(node))
                yield from _placed(node.ops[0], seating, self._split)
            if not waiting:
                break
            # Belady's rule: the wires that will be needed last go global.
            yield self._exchange(sorted(seating, key=next_use)[-count:], seating, end)
        while seating[:count] != end[:count]:
            yield self._towards(seating, end)
        for place in range(count, len(seating)):
            if (other := seating.index(end[place])) != place:
                seating[place], seating[other] = seating[other], seating[place]
                yield Op(_SWAP, (place, other))

    def _exchange(self, wires: Sequence[int], seating: Seating, end: Seating) -> Op:
        """Makes `wires` the global ones, each in the place that it must end in if that is free."""
        free = [place for place in range(self._count) if seating[place] not in wires]
        arriving = [wire for wire in wires if wire not in seating[: self._count]]
        others = (wire for wire in arriving if wire not in [end[place] for place in free])
        return self._swap(
            {p: end[p] if end[p] in arriving else next(others) for p in free}, seating
        )

    def _towards(self, seating: Seating, end: Seating) -> Op:
        """Brings home what is local, or else makes a misplaced global wire local."""
        wrong = [place for place in range(self._count) if seating[place] != end[place]]
        local = seating[self._count :]
        home = {place: end[place] for place in wrong if end[place] in local}
        spare = [wire for wire in local if wire not in end[: self._count]]
        misplaced = [p for p in wrong if p not in home and seating[p] in end[: self._count]]
        return self._swap(home | dict(zip(misplaced, spare)), seating)

    def _swap(self, arrivals: dict[int, int], seating: Seating) -> Op:
        places = sorted(arrivals)
        sources = [seating.index(arrivals[place]) for place in places]
        for place, source in zip(places, sources):
            seating[place], seating[source] = seating[source], seating[place]
        # It spans every local wire, since what came before it read the old global ones.
        wires = tuple(dict.fromkeys([*sources, *range(self._count, len(seating))]))
        return Op(Exchange(self._split, tuple(places), len(wires)), wires)


def _placed(op: Op, seating: Seating, split: Split) -> Iterator[Op]:
    """`op` on the places of its wires, with what it does on global ones folded into its action."""
    action, places = op.action, tuple(map(seating.index, op.wires))
    local = [index for index, place in enumerate(places) if place >= split.wires]
    on = tuple(places[index] for index in local)
    if len(local) == len(places):
        yield op._replace(wires=on)
    elif isinstance(action, Rotation):
        terms = tuple((c, "".join(word[i] for i in local) or "I") for c, word in action.terms)
        outer = tuple(
            tuple((place, letter) for place, letter in zip(places, word) if place < split.wires)
            for _, word in action.terms
        )
        rotation = DeviceRotation(terms, action.fixed, split, outer)
        yield op._replace(action=rotation, wires=on or (split.wires,))
    elif isinstance(action, Constant):
        basis, phases = _eigen(action)
        targets = op.wires[len(action.controls) :]
        for part in (Op(basis.inverted(), targets), op._replace(action=phases), Op(basis, targets)):
            yield from _placed(part, seating, split)
    else:
        assert isinstance(action, ArrayAction)
        tests = list(zip(places, action.controls))
        selects = tuple(p if p < split.wires else None for p in places[len(tests) :])
        fields = dataclasses.asdict(action) | {
            "width": selects.count(None) if on else 1,  # a step needs some wire
            "controls": "".join(value for place, value in tests if place >= split.wires),
        }
        outer = tuple(test for test in tests if test[0] < split.wires)
        array = DeviceArray(**fields, split=split, outer=outer, selects=selects)
        yield op._replace(action=array, wires=on or (split.wires,))


@functools.lru_cache(maxsize=256)
def _eigen(action: Constant) -> tuple[Constant, Rotation]:
    """V and D such that the action is `V D V†`, with only the diagonal D controlled."""
    matrix = action.target
    # A Hermitian matrix with the same eigenvectors; the phase keeps distinct eigenvalues apart.
    _, basis = np.linalg.eigh(np.exp(0.3j) * matrix + np.exp(-0.3j) * matrix.conj().T)
    angles = np.angle(np.diag(basis.conj().T @ matrix @ basis))
    states = map("".join, itertools.product("01", repeat=len(matrix).bit_length() - 1))
    terms = tuple((float(angle), action.controls + bits) for angle, bits in zip(angles, states))
    return Constant.of(basis), Rotation(terms, fixed=True)
