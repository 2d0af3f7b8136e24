"""The sector back end: which jobs it takes, and how it reads them out."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.memory import require_memory
from qjax._arrays.planes import MAX_WIRES, to_planes
from qjax._arrays.xla import fence_anywhere
from qjax._autodiff.primitive import run_rule
from qjax._autodiff.rule import Context
from qjax._backends.protocol import Description, Job, PlanStep
from qjax._backends.sector import cost
from qjax._backends.sector.basis import Sector
from qjax._backends.sector.evolve import EvolveSector
from qjax._backends.sector.frame import bits_of
from qjax._backends.sector.means import SectorMeans, with_signs
from qjax._backends.sector.operators import sum_by
from qjax._backends.sector.recognise import Conserving, recognise
from qjax._backends.sector.tiles import (
    Layout,
    Tables,
    build_tables,
    choose_layout,
    in_levels,
    layout_time,
)
from qjax._caching import kept_with_first_argument
from qjax._circuit.wires import Wires
from qjax._program.lowering import lower
from qjax._program.operations import all_ops, count_ops
from qjax._readout.amplitudes import Marginals
from qjax._readout.final_state import FinalState, Readout
from qjax._readout.moments import Means
from qjax._sharding.split import WHOLE

# On fewer wires a few windows hold the whole circuit, and a batch runs as matmuls.
_FEWEST_WIRES = 10
_MOST_AMPLITUDES = 1 << 28  # Indices have 32 bits, and padding adds two sizes of the state to one.
# The host unrolls loops, and does so for longer if no other back end can run the job.
_MOST_UNROLLED, _MOST_UNROLLED_IF_NEEDED = 50_000, 1_000_000
# Between these bounds, tables may take as many bytes as four whole states would.
_SMALL_TABLES, _LARGEST_TABLES = 1 << 26, 1 << 30
_MOST_TERMS = 1 << 10  # of a marginal that are added one by one


@dataclass(frozen=True)
class SectorChances(Readout):
    """Reads out the probability of each state of the sector. Only this back end can."""


class SectorBackend:
    """Runs a circuit that keeps the number of ones, from a basis state, where that is faster."""

    name = "sector"

    def suits(self, job: Job) -> bool:
        plan = _plan(job)
        return plan is not None and (job.program.num_wires > MAX_WIRES or plan.pays())

    def check_limits(self, job: Job) -> None:
        """Only a job of over `MAX_WIRES` wires can fail, as `pays` leaves others to be fused."""
        plan, fix = _suited_plan(job), "Use fewer particles"
        if plan.sector.size > _MOST_AMPLITUDES:
            reason = f"that has {plan.sector.size:.2g} states, of at most {_MOST_AMPLITUDES:.2g}"
        elif len(plan.expanded_wires) > MAX_WIRES:
            reason = f"this result needs the state of {len(plan.expanded_wires)} wires"
            fix = (
                f"Use sample, probs of at most {MAX_WIRES} wires, or an exact expval of Pauli words"
            )
        elif (needed := plan.table_bytes()) > _LARGEST_TABLES:
            reason = f"its tables take {needed / 2**30:.1f} GiB, of at most {_LARGEST_TABLES >> 30}"
        else:
            return
        raise ValueError(
            f"The circuit has {job.program.num_wires} wires, but at most {MAX_WIRES} can be "
            f"indexed on one device. It could run in its sector, but {reason}. {fix}. Or pass "
            "mesh= to split the state over several devices."
        )

    def run(self, job: Job, operands: list[Array], initial: Array | None, numbers: Any) -> Array:
        plan = _suited_plan(job)
        angles = [operands[index].ravel() for index in plan.operands]
        state = run_rule(plan.rule, *angles, jnp.ones(1, job.real_dtype))
        state = require_memory(state, job.readout.copies())
        if isinstance(job.readout, SectorChances):
            return jnp.square(state).sum(axis=0).ravel()
        if isinstance(job.readout, Marginals):
            return _marginals(plan, job.readout, state)
        state = with_signs(plan.sector, plan.frame.signs, state)
        if plan.means:
            return plan.means(state, numbers)
        planes = require_memory(_expanded(plan, state), job.readout.copies())
        start = to_planes(jnp.ones(1, job.dtype))
        return job.readout(FinalState(planes, plan.lowered, WHOLE, start, operands), numbers)

    def describe(self, job: Job, context: Context) -> Description:
        plan = _suited_plan(job)
        reals = plan.planes * plan.sector.size
        if plan.expanded_wires:
            reals = max(reals, 2 << len(plan.expanded_wires))
        state_bytes = max(1, context.samples) * reals * job.real_dtype.itemsize
        return Description(self.name, tuple(plan.describe()), state_bytes)


class _Plan:
    """How a job would run in its sector. It builds no table until it is run."""

    def __init__(self, job: Job, program: Conserving) -> None:
        self.readout, self.lowered = job.readout, lower(job.program)
        self.steps, self.frame = program.steps, program.frame
        self.excitations = [step.move for step in self.steps if step.move.flip]
        self.sector = Sector(self.excitations, program.occupied)
        self.planes = 2 if any(step.is_imaginary for step in self.steps) else 1
        self._most_table_bytes = min(
            max(_SMALL_TABLES, 32 << len(self.lowered.wires)), _LARGEST_TABLES
        )
        self.levels = in_levels(self.steps)
        self.operands = sorted({step.ref.operand for step in self.steps if step.ref})

    @functools.cached_property
    def layout(self) -> Layout:
        """On a CPU. A job does not know its platform, so that is what the choice is made for."""
        return choose_layout(self.sector, self.steps, self.levels, cost.CPU)

    @kept_with_first_argument
    def tables(self, is_cpu: bool) -> Tables:
        program = self.sector, self.steps, self.levels
        layout = self.layout if is_cpu else choose_layout(*program, cost.ACCELERATOR)
        return build_tables(*program, layout)

    @functools.cached_property
    def means(self) -> SectorMeans | None:
        """None unless the readout is of means, and they are best read in the sector."""
        if type(self.readout) is not Means:
            return None
        means = SectorMeans.of(self.readout, self.sector, self.frame, self.planes == 1)
        if means is None or len(self.lowered.wires) > MAX_WIRES:
            return means
        is_small = means.table_bytes() <= self._most_table_bytes
        return means if is_small and self.planes * means.time() < self._whole_readout_time else None

    @property
    def expanded_wires(self) -> Wires:
        """The wires whose every basis state the readout needs room for."""
        if isinstance(self.readout, Marginals):
            return self.readout.wires
        return () if self.means or isinstance(self.readout, SectorChances) else self.lowered.wires

    @functools.cached_property
    def _whole_readout_time(self) -> float:
        flips = set()
        for observable in self.readout.observables if type(self.readout) is Means else ():
            for word in (word for product in observable for word in product.words):
                flips.add(tuple(wire for wire, letter in word.letters if letter in "XY"))
        return cost.whole_words_time(len(self.lowered.wires), 2 + len(flips))

    def table_bytes(self) -> int:
        sector, moves = self.sector, {step.move for step in self.steps}
        total = self.means.table_bytes() if self.means else 8 * sector.size
        for move in moves:
            rows, columns = sector.rows.count(move), sector.columns.count(move)
            lines = rows * columns // self.layout.width
            total += 12 * (rows + columns) + 16 * lines if move.flip else sum(sector.shape)
        return total

    def pays(self) -> bool:
        """Whether it is expected to beat the fused back end."""
        if not self.excitations or self.sector.size > _MOST_AMPLITUDES:
            return False
        narrow = sum(move.flip.bit_count() == 2 for move in self.excitations)
        passes = sum(bool(level.phases) for level in self.levels)
        wide, num_wires = len(self.excitations) - narrow, len(self.lowered.wires)
        whole = cost.whole_state_time(num_wires, self.planes, narrow, wide, passes)
        own = self.planes * layout_time(self.sector, self.layout, cost.CPU)
        # Sorting an observable's words is slow, and is skipped if even a free readout would lose.
        if own > whole + self._whole_readout_time:
            return False
        if self.means:
            own += self.planes * self.means.time() - self._whole_readout_time
        return own < whole and self.table_bytes() <= self._most_table_bytes

    @functools.cached_property
    def rule(self) -> EvolveSector:
        sizes = [self.lowered.operands[index].num_items for index in self.operands]
        starts = dict(zip(self.operands, itertools.accumulate(sizes, initial=1)))
        addresses = [starts[s.ref.operand] + s.ref.offset if s.ref else 0 for s in self.steps]
        return EvolveSector(
            self.tables,
            (self.planes, *self.sector.shape),
            np.array([*addresses, 0], np.int32),
            np.array([*(step.rate for step in self.steps), 0.0]),
            np.array([*(step.is_imaginary for step in self.steps), False]),
        )

    def describe(self) -> Iterator[PlanStep]:
        for level in self.levels:
            groups = [("diagonal", level.phases)] if level.phases else []
            groups += [("excitation", [number]) for number in level.excitations]
            for kind, numbers in groups:
                steps, bits = [self.steps[number] for number in numbers], 0
                for move in (step.move for step in steps):
                    bits |= move.tested if move.flip else move.support
                gates = sum(step.gates for step in steps)
                yield PlanStep(kind, tuple(bits_of(bits)), gates, tabled=True)


@kept_with_first_argument
def _plan(job: Job) -> _Plan | None:
    program = job.program
    if not program.from_zero or program.num_wires < _FEWEST_WIRES:
        return None
    lowered, is_only_way = lower(program), program.num_wires > MAX_WIRES
    if len(lowered.wires) < _FEWEST_WIRES and not is_only_way:
        return None
    unrolled = count_ops(lowered.items) - sum(1 for _ in all_ops(lowered.items))
    if unrolled > (_MOST_UNROLLED_IF_NEEDED if is_only_way else _MOST_UNROLLED):
        return None
    conserving = recognise(lowered.items, program.num_wires)
    return None if conserving is None else _Plan(job, conserving)


def _suited_plan(job: Job) -> _Plan:
    plan = _plan(job)
    assert plan is not None, "A back end is given only the jobs that suit it."
    return plan


def outcome_bits(job: Job, wires: Wires) -> tuple[np.ndarray, np.ndarray]:
    """The bits of `wires` in each state of the job's sector, as the XOR of a row of each table."""
    plan = _suited_plan(job)
    rows, columns = (
        np.stack([plan.frame.outcomes(factor.strings, [wire]) for wire in wires], 1, dtype=np.int8)
        for factor in (plan.sector.rows, plan.sector.columns)
    )
    # Each table has the bits of label 0, which must be counted only once.
    return rows, columns ^ columns[0]


def _expanded(plan: _Plan, state: Array) -> Array:
    """The planes of the whole state."""
    places = plan.frame.outcomes(plan.sector.labels(), plan.lowered.wires)
    size = 1 << len(plan.lowered.wires)
    planes = [sum_by(plane.ravel(), places, size) for plane in state]
    return jnp.pad(jnp.concatenate(planes), (0, (2 - plan.planes) * size))


def _marginals(plan: _Plan, readout: Marginals, state: Array) -> Array:
    """Each outcome's chances are summed in pieces, which keeps single precision accurate."""
    outcomes = plan.frame.outcomes(plan.sector.labels(), readout.wires)
    count = 1 << len(readout.wires)
    pieces = np.arange(len(outcomes)) // _MOST_TERMS * count + outcomes
    distinct, numbers = np.unique(pieces, return_inverse=True)
    chances = jnp.square(state).sum(axis=0).ravel()
    by_piece = sum_by(chances, numbers, len(distinct))
    return sum_by(fence_anywhere(by_piece), distinct % count, count)
