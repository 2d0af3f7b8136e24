"""Which operations may run next, given that commuting operations may pass each other."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from qjax._circuit.actions import NO_BASIS
from qjax._circuit.wires import Wires
from qjax._compiler.operations import Op

# Bounds the work of a search, at the price of overlooking that very distant operations commute.
_MAX_COMMUTING = 48


@dataclass(slots=True)
class Node:
    """Operations that stay together: one on several wires, or a run on one wire."""

    ops: list[Op]
    wires: Wires
    bases: str
    kind: str  # of the step that runs it, if no window takes it first
    fits: bool  # whether a window may take it
    blocks: int = 0  # how many of a window's blocks it uses
    mask: int = 0
    levels: tuple[tuple[int, int], ...] = ()  # (wire, which of that wire's commuting sets)


@dataclass(slots=True)
class Trial:
    """The nodes that a window on the wires `mask` would take, and the frontier after them."""

    mask: int
    taken: dict[int, None]
    blocks: int
    level: list[int]
    left: list[int]


class Frontier:
    """On each wire, nodes form a queue of sets; those in one set are diagonal in one basis there.

    A node is ready when it is in the first unfinished set of each of its wires.
    """

    def __init__(self, nodes: list[Node], num_wires: int) -> None:
        self.nodes = nodes
        self._sets: list[list[list[int]]] = [[] for _ in range(num_wires)]
        basis_of = [NO_BASIS] * num_wires
        for index, node in enumerate(nodes):
            for wire, basis in zip(node.wires, node.bases):
                sets = self._sets[wire]
                if basis == NO_BASIS or basis != basis_of[wire] or len(sets[-1]) == _MAX_COMMUTING:
                    sets.append([])
                sets[-1].append(index)
                basis_of[wire] = basis
            node.mask = sum(1 << wire for wire in node.wires)
            node.levels = tuple((wire, len(self._sets[wire]) - 1) for wire in node.wires)
        for sets in self._sets:
            sets.append([])
        self._level = [0] * num_wires
        self._left = [len(sets[0]) for sets in self._sets]
        self._done = bytearray(len(nodes))
        self._waits = [sum(level > 0 for _, level in node.levels) for node in nodes]
        self.ready = {index for index, waits in enumerate(self._waits) if not waits}

    def finish(self, index: int) -> list[int]:
        """Marks a ready node as run, and returns the nodes that this makes ready."""
        self.ready.remove(index)
        self._done[index] = True
        freed = []
        for wire in self.nodes[index].wires:
            self._left[wire] -= 1
            if not self._left[wire]:
                self._level[wire] += 1
                following = self._sets[wire][self._level[wire]]
                self._left[wire] = len(following)
                for other in following:
                    self._waits[other] -= 1
                    if not self._waits[other]:
                        freed.append(other)
        self.ready.update(freed)
        return freed

    def drain(self, accept: Callable[[Node], bool]) -> list[Node]:
        """Runs accepted nodes for as long as any is ready."""
        queue, taken = sorted(self.ready), []
        for index in queue:
            if accept(self.nodes[index]):
                taken.append(self.nodes[index])
                queue.extend(self.finish(index))
        return taken

    def empty_trial(self) -> Trial:
        return Trial(0, {}, 0, self._level, self._left)

    def widened(self, trial: Trial, extra: int, max_blocks: int) -> Trial:
        """`trial` with the wires `extra` too, and every further node that those let it take."""
        mask, blocks = trial.mask | extra, trial.blocks
        taken, level, left = dict(trial.taken), list(trial.level), list(trial.left)
        nodes, sets, done = self.nodes, self._sets, self._done
        pending = list(wires_of(extra))
        while pending:
            wire = pending.pop()
            for index in sets[wire][level[wire]]:
                node = nodes[index]
                if not node.fits or node.mask & ~mask or done[index] or index in taken:
                    continue
                if blocks + node.blocks > max_blocks:
                    continue
                for other, needed in node.levels:
                    if level[other] != needed:
                        break
                else:
                    taken[index] = None
                    blocks += node.blocks
                    for other in node.wires:
                        left[other] -= 1
                        if not left[other]:
                            level[other] += 1
                            left[other] = len(sets[other][level[other]])
                            pending.append(other)
        return Trial(mask, taken, blocks, level, left)

    def just_outside(self, trial: Trial) -> Iterable[int]:
        """Nodes that are next on a wire of `trial`, and that only their other wires keep out."""
        return {
            index
            for wire in wires_of(trial.mask)
            for index in self._sets[wire][trial.level[wire]]
            if self.nodes[index].fits
            and self.nodes[index].mask & ~trial.mask
            and not self._done[index]
        }


def wires_of(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
