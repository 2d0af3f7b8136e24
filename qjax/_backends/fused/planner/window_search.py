"""Finding the next window: the few wires on which the most ready gates fuse, for their cost."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from qjax._arrays.indexing import set_bits
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.planner.bundling import MarkedBundle
from qjax._backends.fused.steps.gather import gather_time
from qjax._backends.fused.steps.window import WindowStep, matmul_time
from qjax._program.frontier import Frontier

# What a window gains by taking a bundle, where an entangling gate gains 1. A one-wire gate can
# often ride in a later window, and a bundle that has a step of its own hardly needs this one.
_ONE_WIRE_GAIN, _OPTIONAL_GAIN = 0.3, 0.01
# Seconds added to each window's cost. Without them, a small state would get many narrow windows.
_OVERHEAD = 3e-5
_LONG_CIRCUIT = 5000  # bundles, past which a broad search would take too long
_LARGE_STATE = 100_000  # reals, past which a better window repays a broader search
_FEWEST_BLOCKS, _USUAL_BLOCKS, _MOST_BLOCKS = 4, 12, 256


@dataclass(slots=True)
class _Trial:
    """The bundles that a window on the wires `mask` would take, and the frontier after them."""

    mask: int
    taken: dict[int, None]  # an ordered set
    blocks: int
    heads: list[int]
    left: list[int]


class WindowSearch:
    """Grows a window a wire at a time from a few seeds, and keeps the most gain for its cost."""

    def __init__(
        self,
        frontier: Frontier[MarkedBundle],
        width: int,
        conditions: Conditions,
        is_real: bool = False,
    ) -> None:
        self._frontier, self._width, self._conditions = frontier, width, conditions
        self._planes = 1 if is_real else 2
        bundles, reals = frontier.bundles, conditions.reals(conditions.num_wires)
        entangles = any(each.kind is WindowStep and len(each.wires) > 1 for each in bundles)
        if not entangles or len(bundles) > _LONG_CIRCUIT:
            self._breadth = 1
        else:
            self._breadth = 3 if reals > _LARGE_STATE else 2

        def gain(bundle: MarkedBundle) -> float:
            if bundle.kind is not WindowStep:
                return _OPTIONAL_GAIN
            return _ONE_WIRE_GAIN if entangles and len(bundle.wires) == 1 else 1.0

        self._gains = list(map(gain, bundles))

        # A block costs about as much as a pass over a state of the matrix's own size. So a larger
        # state affords more of them, for as long as they fit in memory.
        entries = (self._planes << width) ** 2
        affordable = max(_USUAL_BLOCKS, 4 * reals // entries)
        fitting = conditions.matrix_budget // (entries * conditions.real_bytes)
        self._most_blocks = max(_FEWEST_BLOCKS, min(affordable, fitting, _MOST_BLOCKS))

    def take(self, held: int) -> list[MarkedBundle]:
        """Runs the best window's bundles, on a state that so far holds the wires `held`."""
        frontier, bundles = self._frontier, self._frontier.bundles
        # Seeds that add the fewest wires come first, as each new wire doubles the state.
        seeds = sorted(
            (index for index in frontier.ready if bundles[index].kind is WindowStep),
            key=lambda index: ((bundles[index].mask & ~held).bit_count(), index),
        )
        trials = [trial for seed in seeds[: self._breadth] for trial in self._grow(seed, seeds)]
        if all(len(bundles[index].wires) == 1 for trial in trials for index in trial.taken):
            best = max(trials, key=self._gain)  # Holding new wires back would gain nothing.
        else:
            best = max(trials, key=lambda trial: self._gain(trial) / self._cost(trial, held))
        for index in best.taken:
            frontier.finish(index)
        return [bundles[index] for index in best.taken]

    def _gain(self, trial: _Trial) -> float:
        return sum(map(self._gains.__getitem__, trial.taken))

    def _cost(self, trial: _Trial, held: int) -> float:
        machine, batch = self._conditions.machine, self._conditions.batch
        reals = self._conditions.reals((held | trial.mask).bit_count())
        matmul = matmul_time(machine, reals, self._planes << trial.mask.bit_count())
        return matmul + gather_time(machine, reals, batch) + _OVERHEAD

    def _grow(self, seed: int, seeds: list[int]) -> Iterator[_Trial]:
        """Ever wider trials. Each adds the wires that gain the most for their number."""
        frontier = self._frontier
        empty = _Trial(0, {}, 0, frontier.heads, frontier.left)
        trial = self._widened(empty, frontier.bundles[seed].mask)
        while True:
            yield trial
            if trial.mask.bit_count() >= self._width:
                return
            neighbours = self._additions(trial, sorted(self._just_outside(trial)))
            options = neighbours[: 2 * self._breadth] + self._additions(trial, seeds)[:1]
            if not options:
                return
            wider, gain = [self._widened(trial, extra) for extra in options], self._gain(trial)
            rates = [(self._gain(t) - gain) / extra.bit_count() for t, extra in zip(wider, options)]
            trial = wider[rates.index(max(rates))]

    def _additions(self, trial: _Trial, indices: Iterable[int]) -> list[int]:
        """The masks of further wires that would admit these bundles, if there is room for them."""
        room, bundles = self._width - trial.mask.bit_count(), self._frontier.bundles
        masks = dict.fromkeys(bundles[index].mask & ~trial.mask for index in indices)
        return [extra for extra in masks if 0 < extra.bit_count() <= room]

    def _just_outside(self, trial: _Trial) -> set[int]:
        """Bundles that are next on a wire of `trial`, and that only their other wires keep out."""
        frontier, bundles = self._frontier, self._frontier.bundles
        return {
            index
            for wire in set_bits(trial.mask)
            for index in frontier.queues[wire][trial.heads[wire]]
            if bundles[index].fits_window
            and bundles[index].mask & ~trial.mask
            and not frontier.is_done[index]
        }

    def _widened(self, trial: _Trial, extra: int) -> _Trial:
        """`trial` with the wires `extra` too, and every further bundle that those let it take."""
        frontier = self._frontier
        bundles, queues, is_done = frontier.bundles, frontier.queues, frontier.is_done
        mask, blocks = trial.mask | extra, trial.blocks
        taken, heads, left = dict(trial.taken), list(trial.heads), list(trial.left)
        pending = list(set_bits(extra))
        while pending:
            wire = pending.pop()
            for index in queues[wire][heads[wire]]:
                bundle = bundles[index]
                if not bundle.fits_window or bundle.mask & ~mask:
                    continue
                if is_done[index] or index in taken or blocks + bundle.blocks > self._most_blocks:
                    continue
                if not _is_ready(frontier.positions[index], heads):
                    continue
                taken[index] = None
                blocks += bundle.blocks
                for other in bundle.wires:
                    left[other] -= 1
                    if left[other] == 0:
                        heads[other] += 1
                        left[other] = len(queues[other][heads[other]])
                        pending.append(other)
        return _Trial(mask, taken, blocks, heads, left)


def _is_ready(positions: Iterable[tuple[int, int]], heads: Sequence[int]) -> bool:
    # This is the planner's innermost loop, and `all` of a generator is several times slower.
    for wire, position in positions:  # noqa: SIM110
        if heads[wire] != position:
            return False
    return True
