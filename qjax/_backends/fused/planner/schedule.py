"""Grouping operations into steps, greedily, from the front of the circuit."""

import functools
from collections.abc import Iterable, Sequence

from qjax._arrays.indexing import set_bits
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.planner.bundling import MarkedBundle, Strategy, make_bundles
from qjax._backends.fused.planner.window_search import WindowSearch
from qjax._backends.fused.steps.step import Group, Timing
from qjax._backends.fused.steps.window import WindowStep
from qjax._program.frontier import Frontier
from qjax._program.operations import Op


def schedule(
    ops: Sequence[Op], present: Iterable[int], strategy: Strategy, conditions: Conditions
) -> list[Group]:
    """Groups for `ops`, on a state that so far holds the wires `present`."""
    bundles = make_bundles(ops, strategy, conditions)
    frontier = Frontier(bundles, 1 + max((max(bundle.wires) for bundle in bundles), default=0))
    search = WindowSearch(frontier, strategy.width, conditions, strategy.is_real)
    held = sum(1 << wire for wire in present)
    groups = []
    while frontier.ready:
        first = bundles[min(frontier.ready, key=lambda i: (_turn(bundles[i], held), i))]
        taken = search.take(held) if first.kind is WindowStep else _take_run(frontier, first)
        mask = functools.reduce(int.__or__, (bundle.mask for bundle in taken))
        group = Group(
            first.kind,
            wires=tuple(set_bits(mask)),
            ops=[op for bundle in taken for op in bundle.ops],
            fresh=tuple(set_bits(mask & ~held)),
            blocks=sum(bundle.blocks for bundle in taken),
            is_real=strategy.is_real,
        )
        groups.append(group)
        held |= mask
    return groups


def _turn(bundle: MarkedBundle, held: int) -> int:
    """Of the ready bundles, the one with the lowest turn starts the next step."""
    if bundle.kind.timing is Timing.EARLY:
        # One that adds wires waits for the windows, which then run on a smaller state.
        return 2 if bundle.mask & ~held else 0
    return 1 if bundle.kind.timing is Timing.WINDOW else 3


def _take_run(frontier: Frontier[MarkedBundle], first: MarkedBundle) -> list[MarkedBundle]:
    """Runs `first`, and whichever bundles share its step."""
    joins = first.kind.joiner(first.ops)
    return frontier.drain(lambda bundle: bundle.kind is first.kind and joins(bundle.ops))
