"""Routing: rewriting a program for a state that is split over devices.

An operation that is diagonal on its global wires becomes a local one whose numbers depend on the
device. Before any other, an `Exchange` swaps global wires with local ones. What comes out is a
program on the local places alone, which a back end treats like any other.
"""

import dataclasses
import functools
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import ArrayAction, ArrayKind, Constant, Rotation
from qjax._circuit.gates import SWAP
from qjax._program.frontier import Bundle, Frontier
from qjax._program.lowering import LoweredProgram, lower
from qjax._program.operations import Item, Op, all_ops, count_ops
from qjax._program.program import Program
from qjax._sharding.actions import DeviceArray, DeviceRotation, Exchange
from qjax._sharding.split import Split

_SWAP = SWAP.factors(2, None)[0].action
_MAX_SEARCHED = 2000  # operations, past which only one choice of global wires is tried

Layout = list[int]  # the wire in each place


@kept_with_first_argument
def localise(program: Program, split: Split) -> LoweredProgram:
    """What each device runs. It starts and ends with wire i in place i."""
    items, router = lower(program).items, _Router(split)
    home = list(range(program.num_wires))
    # |0…0⟩ is the same whichever wire is in which place.
    starts = router.layouts(home, items) if program.from_zero else [home]
    routed = min((router.route(items, start, home) for start in starts), key=_count_exchanges)
    local_places = tuple(range(split.wires, program.num_wires))
    return LoweredProgram(tuple(routed), local_places, program.operands, program.from_zero, None)


def _count_exchanges(items: Sequence[Item]) -> int:
    return count_ops(items, lambda op: isinstance(op.action, Exchange))


def _needs_local(op: Op) -> list[int]:
    """The wires whose amplitudes `op` mixes, which must be on one device."""
    action = op.action
    if isinstance(action, Rotation):
        return [wire for wire, basis in zip(op.wires, action.bases) if basis not in "IZ"]
    assert isinstance(action, Constant | ArrayAction)
    if isinstance(action, Constant) or action.kind is ArrayKind.MATRIX:
        return list(op.wires[len(action.controls) :])
    return [] if action.kind is ArrayKind.PHASES else list(op.wires)


class _Router:
    def __init__(self, split: Split) -> None:
        self._split, self._num_global = split, split.wires

    def layouts(self, layout: Layout, items: Sequence[Item]) -> list[Layout]:
        """`layout`, and others with a run of neighbouring wires in the global places."""
        if len(list(all_ops(items))) > _MAX_SEARCHED:
            return [layout]
        runs = (range(i, i + self._num_global) for i in range(len(layout) - self._num_global + 1))
        options = [list(layout) for _ in range(len(layout) - self._num_global + 1)]
        for option, run in zip(options, runs):
            for place, wire in enumerate(run):
                other = option.index(wire)
                option[place], option[other] = wire, option[place]
        return [layout, *options]

    def route(self, items: Sequence[Item], start: Layout, end: Layout) -> list[Item]:
        """Each pass of a loop starts and ends in the layout that needs the fewest exchanges."""
        layout, routed, pending = list(start), [], []
        for item in items:
            if isinstance(item, Op):
                pending.append(item)
                continue
            is_flat = all(isinstance(inner, Op) for inner in item.body)
            options = self.layouts(layout, item.body) if is_flat else [list(layout)]
            bodies = ((self.route(item.body, option, option), option) for option in options)
            body, chosen = min(bodies, key=lambda pair: _count_exchanges(pair[0]))
            routed += [*self._run(pending, layout, list(chosen)), item._replace(body=tuple(body))]
            pending = []
        return [*routed, *self._run(pending, layout, end)]

    def _run(self, ops: Sequence[Op], layout: Layout, end: Layout) -> Iterator[Op]:
        """Runs all that it can between exchanges, and leaves `layout` equal to `end`."""
        count, room = self._num_global, len(layout) - self._num_global
        bundles = [Bundle([op], op.wires, op.action.bases) for op in ops]
        frontier, waiting = Frontier(bundles, len(layout)), set(map(id, bundles))
        uses: list[deque[int]] = [deque() for _ in layout]
        for index, op in enumerate(ops):
            if len(needed := _needs_local(op)) > room:
                raise ValueError(
                    f"mesh leaves {room} of {len(layout)} wires on each device, but a gate needs "
                    f"the {len(needed)} wires {needed} together. Use a mesh of fewer devices."
                )
            for wire in needed:
                uses[wire].append(index)

        def next_use(wire: int) -> tuple[float, bool, bool]:
            """Ties go to a wire that must end global, and then to one that already is."""
            while uses[wire] and id(bundles[uses[wire][0]]) not in waiting:
                uses[wire].popleft()
            return (
                uses[wire][0] if uses[wire] else math.inf,
                wire in end[:count],
                wire in global_wires,
            )

        def is_local(bundle: Bundle) -> bool:
            return global_wires.isdisjoint(_needs_local(bundle.ops[0]))

        while True:
            global_wires = set(layout[:count])
            for bundle in frontier.drain(is_local):
                waiting.remove(id(bundle))
                yield from _on_places(bundle.ops[0], layout, self._split)
            if not waiting:
                break
            # Belady's rule: the wires that will be needed last go global.
            yield self._exchange(sorted(layout, key=next_use)[-count:], layout, end)
        while layout[:count] != end[:count]:
            yield self._towards(layout, end)
        for place in range(count, len(layout)):
            if (other := layout.index(end[place])) != place:
                layout[place], layout[other] = layout[other], layout[place]
                yield Op(_SWAP, (place, other))

    def _exchange(self, wires: Sequence[int], layout: Layout, end: Layout) -> Op:
        """Makes `wires` the global ones, each in the place that it must end in if that is free."""
        free = [place for place in range(self._num_global) if layout[place] not in wires]
        arriving = [wire for wire in wires if wire not in layout[: self._num_global]]
        others = (wire for wire in arriving if wire not in [end[place] for place in free])
        return self._swap({p: end[p] if end[p] in arriving else next(others) for p in free}, layout)

    def _towards(self, layout: Layout, end: Layout) -> Op:
        """One exchange nearer to `end`.

        A wire that must end global goes straight to its place if it is local. If it is in another
        global place it becomes local, and so goes home at the next call.
        """
        wrong = [place for place in range(self._num_global) if layout[place] != end[place]]
        local = layout[self._num_global :]
        home = {place: end[place] for place in wrong if end[place] in local}
        spare = [wire for wire in local if wire not in end[: self._num_global]]
        misplaced = [p for p in wrong if p not in home and layout[p] in end[: self._num_global]]
        return self._swap(home | dict(zip(misplaced, spare)), layout)

    def _swap(self, arrivals: dict[int, int], layout: Layout) -> Op:
        places = sorted(arrivals)
        sources = [layout.index(arrivals[place]) for place in places]
        for place, source in zip(places, sources):
            layout[place], layout[source] = layout[source], layout[place]
        # It spans every local wire, since what came before it read the old global ones.
        wires = tuple(dict.fromkeys([*sources, *range(self._num_global, len(layout))]))
        return Op(Exchange(self._split, tuple(places), len(wires)), wires)


def _on_places(op: Op, layout: Layout, split: Split) -> Iterator[Op]:
    """`op` on the places of its wires, with what it does on global ones folded into its action."""
    action, places = op.action, tuple(map(layout.index, op.wires))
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
            yield from _on_places(part, layout, split)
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
