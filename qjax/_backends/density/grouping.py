"""Fusing gates and channels into windows, by the fused back end's frontier and window search."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qjax._arrays.indexing import set_bits
from qjax._backends.density.transfer import has_transfer_matrix
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.planner.bundling import MarkedBundle
from qjax._backends.fused.planner.window_search import WindowSearch
from qjax._backends.fused.steps.step import Step
from qjax._backends.fused.steps.window import WindowStep
from qjax._circuit.actions import NO_BASIS, common_basis
from qjax._circuit.wires import Wires
from qjax._program.frontier import Frontier
from qjax._program.operations import Item, Op, OpLoop, all_ops

# A third wire would make the matmul four times as long, and seldom saves more than one other.
WINDOW_WIRES = 2


class Group(NamedTuple):
    """The operations of one step, or a loop over the groups of its `body`."""

    wires: Wires
    ops: Sequence[Op]
    loop: OpLoop | None = None
    body: Sequence["Group"] = ()


class Grouped(NamedTuple):
    groups: list[Group]
    first_ops: dict[int, list[Op]]  # that a wire meets before it joins the state


def is_per_sample(ops: Iterable[Op], conditions: Conditions) -> bool:
    return any(conditions.pools[ref.operand].per_sample for op in ops for ref in op.refs)


@dataclass(frozen=True)
class Grouper:
    conditions: Conditions
    fuses_per_sample: bool  # whether per-sample operations go in windows, which are then so too

    def __call__(self, items: Sequence[Item], present: Iterable[int]) -> Grouped:
        """Groups for `items`, on a state that starts with the wires `present`."""
        bundler = _Bundler(self, set(present))
        for item in items:
            bundler.add(item)
        bundles = bundler.finish()

        frontier = Frontier(bundles, 1 + max((max(each.wires) for each in bundles), default=0))
        search = WindowSearch(frontier, WINDOW_WIRES, self.conditions)
        all_wires, groups = (1 << len(frontier.queues)) - 1, []
        while frontier.ready:
            alone = [index for index in frontier.ready if not bundles[index].fits_window]
            if alone:
                index = min(alone)
                frontier.finish(index)
                groups.append(self._own_group(bundles[index], bundler.loops.get(index)))
                continue
            taken = search.take(all_wires)
            wires = set_bits(sum({1 << wire for bundle in taken for wire in bundle.wires}))
            groups.append(Group(tuple(wires), [op for bundle in taken for op in bundle.ops]))
        return Grouped(groups, bundler.first_ops)

    def _own_group(self, bundle: MarkedBundle, loop: OpLoop | None) -> Group:
        if loop is None:
            return Group(bundle.wires, bundle.ops)
        return Group(bundle.wires, bundle.ops, loop, self(loop.body, bundle.wires).groups)

    def fits_window(self, op: Op) -> bool:
        if len(op.wires) > WINDOW_WIRES or not has_transfer_matrix(op.action):
            return False
        return self.fuses_per_sample or not is_per_sample([op], self.conditions)


class _Bundler:
    """Joins each one-wire operation to the entangling gate before it, or else to the one after."""

    def __init__(self, grouper: Grouper, present: set[int]) -> None:
        self._fits_window, self._present = grouper.fits_window, present
        self._bundles: list[MarkedBundle] = []
        self._last: dict[int, MarkedBundle] = {}
        self._waiting: dict[int, list[Op]] = {}
        self.first_ops: dict[int, list[Op]] = {}
        self.loops: dict[int, OpLoop] = {}  # by the index of their bundles

    def add(self, item: Item) -> None:
        if isinstance(item, OpLoop):
            ops = list(all_ops(item.body))
            wires = tuple(dict.fromkeys(wire for op in ops for wire in op.wires))
            self._release(wires)
            self.loops[len(self._bundles)] = item
            self._start(ops, wires, fits=False).bases = NO_BASIS * len(wires)
        elif len(item.wires) == 1 and has_transfer_matrix(item.action):
            self._add_on_one_wire(item)
        elif self._fits_window(item):
            before = [op for wire in item.wires for op in self._waiting.pop(wire, [])]
            self._start([*before, item], item.wires, fits=True)
        else:
            self._release(item.wires)
            self._start([item], item.wires, fits=False)

    def _add_on_one_wire(self, op: Op) -> None:
        (wire,), fits = op.wires, self._fits_window(op)
        last = self._last.get(wire)
        if last is None and wire not in self._present:
            self.first_ops.setdefault(wire, []).append(op)
        elif fits and last is not None and last.fits_window:
            _extend(last, [op])
        elif fits:
            self._waiting.setdefault(wire, []).append(op)
        elif last is not None and last.kind is _OneWireRun:
            _extend(last, [*self._waiting.pop(wire, []), op])
        else:
            self._start([*self._waiting.pop(wire, []), op], (wire,), fits=False).kind = _OneWireRun

    def _start(self, ops: list[Op], wires: Wires, fits: bool) -> MarkedBundle:
        kind = WindowStep if fits else Step
        bundle = MarkedBundle([], wires, "I" * len(wires), kind, fits, blocks=1)
        _extend(bundle, ops)
        self._bundles.append(bundle)
        self._last.update(dict.fromkeys(wires, bundle))
        return bundle

    def _release(self, wires: Iterable[int]) -> None:
        for wire in wires:
            if ops := self._waiting.pop(wire, None):
                self._start(ops, (wire,), fits=True)

    def finish(self) -> list[MarkedBundle]:
        self._release(list(self._waiting))
        return self._bundles


class _OneWireRun(Step):
    """Marks a bundle of per-sample operations on one wire, which more of them may join."""


def _extend(bundle: MarkedBundle, ops: list[Op]) -> None:
    bundle.ops += ops
    if set(bundle.bases) == {NO_BASIS}:
        return
    letters = dict(zip(bundle.wires, bundle.bases))
    for op in ops:
        for wire, basis in zip(op.wires, op.action.bases):
            letters[wire] += basis
    bundle.bases = "".join(map(common_basis, letters.values()))
