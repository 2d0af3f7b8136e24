"""Grouping operations into steps: windows found by search, and runs of one kind."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from qjax._circuit.actions import Action, ArrayAction, Constant, Rotation
from qjax._circuit.wires import Wires
from qjax._compiler.cost import Costs
from qjax._compiler.frontier import Frontier, Node, Trial, wires_of
from qjax._compiler.nodes import Facts, Strategy, make_nodes
from qjax._compiler.operations import Op

MAX_TERMS = 256  # of one diagonal or rotation step
_MAX_TABLES = 3  # of one multiplexer step, which then covers any rotation
_MAX_FLIPS = 32  # of a permutation that is not linear: each is computed for every amplitude


@dataclass(frozen=True)
class Group:
    """The operations of one step. A "loop" holds groups, and a "move" only reorders wires."""

    kind: str
    wires: Wires
    ops: Sequence[Op] = ()
    fresh: Wires = ()  # wires that join the state here, in |0⟩
    blocks: int = 0
    body: Sequence["Group"] = ()
    times: int = 0
    height: int = 0


@functools.lru_cache(maxsize=1 << 12)
def flips_of(action: Action) -> tuple[tuple[str, Wires], ...]:
    """A permutation as X gates: the values of their controls, and the positions of their wires."""
    assert isinstance(action, Constant)
    outer = len(action.controls)
    return tuple(
        (action.controls + "1" * (len(flip) - 1), (*range(outer), *(outer + i for i in flip)))
        for flip in action.flips
    )


def count_terms(ops: Iterable[Op]) -> int:
    return sum(len(op.action.terms) for op in ops if isinstance(op.action, Rotation))


def schedule(
    ops: Sequence[Op], present: Iterable[int], strategy: Strategy, facts: Facts, costs: Costs
) -> list[Group]:
    """Groups for `ops`, on a state that so far holds the wires `present`."""
    nodes = make_nodes(ops, strategy, facts)
    frontier = Frontier(nodes, 1 + max((max(node.wires) for node in nodes), default=0))
    search = _WindowSearch(frontier, strategy.width, costs)
    held = sum(1 << wire for wire in present)
    groups = []
    while frontier.ready:
        # Lone steps go first, as they only unblock others. Runs go last, when they are longest.
        first = min(frontier.ready, key=lambda i: (_urgency(nodes[i], held), i))
        kind = nodes[first].kind
        if kind == "window":
            taken = search.take(held)
        elif kind in ("register", "pair"):
            frontier.finish(first)
            taken = [nodes[first]]
        else:
            taken = frontier.drain(_run_of(nodes[first]))
        mask = functools.reduce(int.__or__, (node.mask for node in taken))
        wires = taken[0].wires if kind == "register" else tuple(wires_of(mask))
        fused = [op for node in taken for op in node.ops]
        blocks = sum(node.blocks for node in taken)
        groups.append(Group(kind, wires, fused, tuple(wires_of(mask & ~held)), blocks))
        held |= mask
    return groups


def _urgency(node: Node, held: int) -> int:
    if node.kind in ("rotation", "pair", "register", "multiplexer"):
        return 2 if node.mask & ~held else 0
    return 1 if node.kind == "window" else 3


def _pairing(node: Node) -> tuple[frozenset[int], int]:
    """Rotations that turn the same pairs of amplitudes about the same axis add their angles."""
    action = node.ops[0].action
    assert isinstance(action, Rotation)
    word = action.terms[0][1]
    flipped = frozenset(wire for wire, letter in zip(node.wires, word) if letter in "XY")
    return flipped, word.count("Y") % 2


def joins_multiplexer(run: Sequence[Op], op: Op) -> bool:
    """Multiplexers of one target and one set of other wires share a pass."""
    keys = {
        isinstance(action, ArrayAction)
        and action.kind == "multiplexer"
        and (frozenset(wires), wires[-1], action.kernel)
        for action, wires, *_ in (*run, op)
    }
    return len(run) < _MAX_TABLES and len(keys) == 1 and all(keys)


def _run_of(first: Node) -> Callable[[Node], bool]:
    """Accepts the nodes that share a step with `first`, until that step is full."""
    size, linear, run = 0, True, []
    pairing = _pairing(first) if first.kind == "rotation" else None

    def accept(node: Node) -> bool:
        nonlocal size, linear
        if node.kind != first.kind or (pairing and _pairing(node) != pairing):
            return False
        if node.kind == "multiplexer":
            joins = joins_multiplexer(run or first.ops, node.ops[0])
            run.extend(node.ops * joins)
            return joins
        if node.kind == "permutation":
            flips = [values for op in node.ops for values, _ in flips_of(op.action)]
            stays_linear = linear and all(len(values) < 2 for values in flips)
            if not stays_linear and size + len(flips) > _MAX_FLIPS:
                return False
            size, linear = size + len(flips), stays_linear
            return True
        size += count_terms(node.ops)
        return size <= MAX_TERMS

    return accept


class _WindowSearch:
    """Grows a window a wire at a time from a few seeds, and keeps the most work for its cost."""

    def __init__(self, frontier: Frontier, width: int, costs: Costs) -> None:
        self._frontier, self._width, self._costs = frontier, width, costs
        nodes = frontier.nodes
        # A wider search pays on a large state; on a long circuit it would take too long.
        self._breadth = 1 if len(nodes) > 5000 else 3 if costs.reals(costs.num_wires) > 1e5 else 2
        entangles = any(node.kind == "window" and len(node.wires) > 1 for node in nodes)
        self._breadth = self._breadth if entangles else 1
        lone = 0.3 if entangles else 1.0
        self._work = [
            0.01 if node.kind != "window" else 1.0 if len(node.wires) > 1 else lone
            for node in nodes
        ]
        room = costs.table_budget // (4**width * costs.real_bytes * 4)
        outweighs = costs.reals(costs.num_wires) >> (2 * width)
        self._max_blocks = max(4, min(room, max(12, outweighs), 256))

    def take(self, held: int) -> list[Node]:
        frontier, nodes = self._frontier, self._frontier.nodes
        seeds = sorted(
            (index for index in frontier.ready if nodes[index].kind == "window"),
            key=lambda index: ((nodes[index].mask & ~held).bit_count(), index),
        )
        grown = [t for seed in seeds[: self._breadth] for t in self._grow(seed, seeds)]
        best = max(grown, key=lambda trial: self._gain(trial) / self._cost(trial, held))
        if all(len(nodes[index].wires) == 1 for trial in grown for index in trial.taken):
            best = max(grown, key=self._gain)  # holding new wires back would gain nothing
        for index in best.taken:
            frontier.finish(index)
        return [nodes[index] for index in best.taken]

    def _gain(self, trial: Trial) -> float:
        return sum(map(self._work.__getitem__, trial.taken))

    def _cost(self, trial: Trial, held: int) -> float:
        wires, costs = (held | trial.mask).bit_count(), self._costs
        return costs.window(trial.mask.bit_count(), wires) + costs.gather(wires) + 3e-5

    def _grow(self, seed: int, seeds: list[int]) -> Iterable[Trial]:
        frontier, nodes = self._frontier, self._frontier.nodes
        trial = frontier.widened(frontier.empty_trial(), nodes[seed].mask, self._max_blocks)
        while True:
            yield trial
            room, gain = self._width - trial.mask.bit_count(), self._gain(trial)

            def extras(
                indices: Iterable[int], mask: int = trial.mask, room: int = room
            ) -> list[int]:
                masks = dict.fromkeys(nodes[index].mask & ~mask for index in indices)
                return [extra for extra in masks if 0 < extra.bit_count() <= room]

            options = (
                extras(sorted(frontier.just_outside(trial)))[: 2 * self._breadth] if room else []
            )
            options += extras(seeds)[:1] if room else []
            if not options:
                return
            wider = [frontier.widened(trial, extra, self._max_blocks) for extra in options]
            rates = [(self._gain(t) - gain) / extra.bit_count() for t, extra in zip(wider, options)]
            trial = wider[rates.index(max(rates))]
