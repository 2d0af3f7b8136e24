"""Choosing how to run a mixed program, by the modelled time of its gradient.

In the Schrödinger picture the state goes forward through every step, for each sample. Where the
per-sample operations all come first, the Heisenberg picture is far cheaper: the probe goes backward
through the shared rest, once, and then meets each sample's state in one product.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qjax._arrays.planes import MAX_WIRES
from qjax._backends.density.grouping import WINDOW_WIRES, Group, Grouper, is_per_sample
from qjax._backends.density.lifetimes import Join, list_events
from qjax._backends.density.placement import Placed, place
from qjax._backends.density.probes import AllWords, Probe
from qjax._backends.density.rewrites import prepare
from qjax._backends.density.transfer import has_transfer_matrix
from qjax._backends.fused.conditions import Conditions
from qjax._caching import kept_with_first_argument
from qjax._circuit.wires import Wires
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import Item, all_ops

# These count plain passes over a state, or over a window's matrix for each of its factors.
_PER_SAMPLE_PASSES, _WIDE_PASSES, _BUILD_PASSES = 3, 40, 10


class Chain(NamedTuple):
    """Steps that take a batch of states on the wires `present` to a probe's values."""

    steps: list[Placed]
    present: Wires
    probe: Probe
    batch: int

    @property
    def peak(self) -> int:
        """The size of one sample's largest state."""
        return max([4 ** len(self.present), *(step.size for step in self.steps)])


@dataclass(frozen=True, eq=False)
class DensityPlan:
    main: Chain
    # In the Heisenberg picture, the two factors of the state that `main` starts from.
    inputs: tuple[Chain, ...] = ()

    @property
    def chains(self) -> tuple[Chain, ...]:
        return (*self.inputs, self.main)


_prepared = kept_with_first_argument(prepare)


@kept_with_first_argument
def plan_density(
    program: LoweredProgram, probe: Probe, conditions: Conditions, is_probe_shared: bool
) -> DensityPlan:
    items, present = _prepared(program), starting_wires(program)
    plans = [DensityPlan(_best_chain(items, present, probe, conditions))]
    if is_probe_shared and probe.size < conditions.batch:
        plans += _heisenberg(items, present, probe, conditions)
    return min(plans, key=lambda plan: _plan_time(plan, conditions))


def starting_wires(program: LoweredProgram) -> Wires:
    """Of a given initial state, only the wires in the light cone are held."""
    if program.from_zero:
        return ()
    measured = [wire for wire, _ in program.measured or ()]
    return tuple(sorted({*measured, *_wires_of(_prepared(program))}))


def _wires_of(items: Iterable[Item]) -> set[int]:
    return {wire for op in all_ops(items) for wire in op.wires}


def _best_chain(
    items: Sequence[Item], present: Wires, probe: Probe, conditions: Conditions
) -> Chain:
    chains = []
    for fuses in (False, True) if is_per_sample(all_ops(items), conditions) else (False,):
        events = list(list_events(Grouper(conditions, fuses)(items, present), present, probe))
        steps = place(events, present, probe, conditions.batch)
        chains.append(Chain(steps, present, probe, conditions.batch))
    return min(chains, key=lambda chain: _time(chain.steps, chain.batch, conditions))


def _heisenberg(
    items: Sequence[Item], present: Wires, probe: Probe, conditions: Conditions
) -> list[DensityPlan]:
    """That picture's plan, unless the state at the meeting is too wide."""
    early: list[Item] = []  # the per-sample items, and all that must come before them
    late: list[Item] = []
    early_wires: set[int] = set()
    for item in reversed(items):
        wires = _wires_of([item])
        if wires & early_wires or is_per_sample(all_ops([item]), conditions):
            early_wires |= wires
            early.append(item)
        else:
            late.append(item)
    early.reverse()
    late.reverse()

    if 2 * len(early_wires.union(present)) > MAX_WIRES:
        return []

    inputs = []
    for wires in _halves(early, present):
        own = [item for item in early if _wires_of([item]) <= set(wires)]
        own_present = present if set(present) <= set(wires) else ()
        inputs.append(_best_chain(own, own_present, AllWords(wires), conditions))
    meeting = inputs[0].probe.wires + inputs[1].probe.wires
    # The main chain's batch is the probe's values.
    main = _best_chain(late, meeting, probe, dataclasses.replace(conditions, batch=probe.size))
    return [DensityPlan(main, tuple(inputs))]


def _halves(items: Sequence[Item], present: Wires) -> tuple[Wires, Wires]:
    """Two sets of wires that nothing entangles, of about one size. The first has any `present`."""
    clusters = [set(present)]
    for wires in (_wires_of([item]) for item in items):
        touched = [cluster for cluster in clusters if cluster & wires]
        clusters = [cluster for cluster in clusters if not cluster & wires]
        clusters.append(wires.union(*touched))
    clusters.sort(key=lambda cluster: (cluster.isdisjoint(present), -len(cluster), sorted(cluster)))
    first: list[int] = []
    second: list[int] = []
    for cluster in clusters:
        (first if 2 * len(first) < sum(map(len, clusters)) else second).extend(cluster)
    return tuple(sorted(first)), tuple(sorted(second))


def _plan_time(plan: DensityPlan, conditions: Conditions) -> float:
    seconds = sum(_time(chain.steps, chain.batch, conditions) for chain in plan.chains)
    if plan.inputs:
        products = 4 ** len(plan.main.present) * plan.main.batch * conditions.batch
        seconds += products * conditions.machine.multiply
    return seconds


def _time(steps: Sequence[Placed], batch: int, conditions: Conditions) -> float:
    """Of one sweep. A gradient takes about five."""
    machine, seconds = conditions.machine, 0.0
    for step in steps:
        event, reals = step.event, step.size * batch
        if isinstance(event, Group) and event.loop:
            seconds += event.loop.times * _time(step.body, batch, conditions)
            continue
        per_real = machine.stream
        if isinstance(event, Group | Join):
            columns = 4 ** len(step.wires)
            per_real += machine.multiply * columns
            if event.ops and not has_transfer_matrix(event.ops[0].action):
                per_real = _WIDE_PASSES * machine.stream
            elif is_per_sample(event.ops, conditions):
                seconds += _BUILD_PASSES * machine.stream * columns**2 * batch
                per_real *= _PER_SAMPLE_PASSES if len(step.wires) >= WINDOW_WIRES else 1
        if step.reorder:
            per_real += machine.gather
        seconds += machine.launch + reals * per_real
    return seconds
