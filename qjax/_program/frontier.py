"""Which operations may run next, given that commuting operations may pass each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from qjax._circuit.actions import NO_BASIS
from qjax._circuit.wires import Wires
from qjax._program.operations import Op

# This bounds the work of a search, at the price of overlooking that distant operations commute.
_MOST_IN_A_SET = 48


@dataclass(slots=True)
class Bundle:
    """Operations that stay together: one on several wires, or a run on one wire."""

    ops: list[Op]
    wires: Wires
    bases: str


AnyBundle = TypeVar("AnyBundle", bound=Bundle)


class Frontier(Generic[AnyBundle]):
    """The front layer of a circuit, in which bundles are named by their index.

    Two bundles commute if on each shared wire they are diagonal in the same basis. So each wire has
    a queue of sets, and the bundles in one set are diagonal in one basis there. A bundle is ready
    when it is in the first unfinished set of each of its wires.
    """

    def __init__(self, bundles: Sequence[AnyBundle], num_wires: int) -> None:
        self.bundles = bundles
        self.queues: list[list[list[int]]] = [[] for _ in range(num_wires)]
        # For each bundle, pairs of a wire and the position of its set in that wire's queue.
        self.positions: list[tuple[tuple[int, int], ...]] = []
        last_basis = [NO_BASIS] * num_wires
        for index, bundle in enumerate(bundles):
            for wire, basis in zip(bundle.wires, bundle.bases):
                queue = self.queues[wire]
                commutes = basis != NO_BASIS and basis == last_basis[wire]
                if not commutes or len(queue[-1]) == _MOST_IN_A_SET:
                    queue.append([])
                queue[-1].append(index)
                last_basis[wire] = basis
            self.positions.append(tuple((w, len(self.queues[w]) - 1) for w in bundle.wires))
        for queue in self.queues:
            queue.append([])  # A finished wire rests on this empty set.

        self.heads = [0] * num_wires  # the first unfinished set of each queue
        self.left = [len(queue[0]) for queue in self.queues]  # the unfinished bundles of that set
        self.is_done = bytearray(len(bundles))
        self._blocked_wires = [sum(at > 0 for _, at in pairs) for pairs in self.positions]
        self.ready = {index for index, count in enumerate(self._blocked_wires) if count == 0}

    def finish(self, index: int) -> list[int]:
        """Marks a ready bundle as run, and returns the bundles that this makes ready."""
        self.ready.remove(index)
        self.is_done[index] = True
        freed = []
        for wire in self.bundles[index].wires:
            self.left[wire] -= 1
            if self.left[wire] > 0:
                continue
            self.heads[wire] += 1
            following = self.queues[wire][self.heads[wire]]
            self.left[wire] = len(following)
            for other in following:
                self._blocked_wires[other] -= 1
                if self._blocked_wires[other] == 0:
                    freed.append(other)
        self.ready.update(freed)
        return freed

    def drain(self, accept: Callable[[AnyBundle], bool]) -> list[AnyBundle]:
        """Runs accepted bundles for as long as any is ready."""
        candidates, taken = sorted(self.ready), []
        for index in candidates:  # The list grows as bundles become ready.
            if accept(self.bundles[index]):
                taken.append(self.bundles[index])
                candidates.extend(self.finish(index))
        return taken
