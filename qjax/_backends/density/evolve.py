"""A mixed program as a differentiable map from its numbers and first state to a probe's values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.memory import Copies, check_room
from qjax._arrays.planes import MAX_WIRES, over_batch, trailing, unbatched_like
from qjax._arrays.xla import HIGHEST, take_rows
from qjax._autodiff.rule import Context
from qjax._backends.density.assemble import Runnable, assemble
from qjax._backends.density.planner import Chain, DensityPlan, plan_density
from qjax._backends.density.probes import AllWords, Probe
from qjax._backends.density.sweep import Back, Scope
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import Pools, join_pools, pool_starts, pools_of
from qjax._caching import kept_with_first_argument
from qjax._program.lowering import LoweredProgram

MIXED_COPIES = Copies(forward=3, gradient=6)  # besides any checkpoints
TOO_WIDE = (
    "Average pure runs instead, with expval or probs and key=jax.random.key(0), "
    "trajectories=1000; or use fewer wires, or a smaller batch."
)


class Prepared(NamedTuple):
    plan: DensityPlan
    runnables: tuple[Runnable, ...]  # for each of the plan's chains
    conditions: Conditions

    def state_bytes(self) -> int:
        return (
            max(chain.peak * chain.batch for chain in self.plan.chains) * self.conditions.real_bytes
        )

    def kept_states(self) -> int:
        """By a gradient, counted in the largest states."""
        pairs = zip(self.plan.chains, self.runnables)
        reals = sum(chain.peak * chain.batch * each.kept_states for chain, each in pairs)
        return math.ceil(reals * self.conditions.real_bytes / self.state_bytes())


def conditions_of(program: LoweredProgram, context: Context, real_bytes: int) -> Conditions:
    """`context` has the program's operands first. A batch of one counts as none."""
    batch = math.prod(context.batch)
    per_sample = tuple(flag and batch > 1 for flag in context.per_sample)
    pools = pools_of(program.operands, per_sample)
    # The window search takes this for a state vector's wires, and those of a density are doubled.
    num_wires = min(2 * len(program.wires), MAX_WIRES)
    return Conditions(context.target.platform, batch, real_bytes, num_wires, pools)


@kept_with_first_argument
def prepare(
    program: LoweredProgram, probe: Probe, conditions: Conditions, is_probe_shared: bool
) -> Prepared:
    plan = plan_density(program, probe, conditions, is_probe_shared)
    starts = pool_starts(program.operands, conditions.pools)
    runnables = tuple(assemble(chain, conditions, starts) for chain in plan.chains)
    return Prepared(plan, runnables, conditions)


@dataclass(frozen=True)
class Transfer:
    """The `Rule` of a mixed program. After the program's operands come two more.

    The first is the weights of the probe's words, and the second the first Pauli vector.
    """

    program: LoweredProgram
    probe: Probe
    precision: Any
    is_linear: ClassVar[bool] = True

    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.probe.size,)]

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        shape = (self.probe.size, *context.batch)
        if not math.prod(shape):
            return [jnp.zeros_like(operands[-1], shape=shape)]
        run = _Run(self, context, operands)
        return [run.values().reshape(shape)]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        if not cotangent.size:
            return [jnp.zeros_like(operands[index]) for index in wanted]
        run = _Run(self, context, operands, wanted)
        totals, by_weights, by_start = run.gradients(cotangent.reshape(len(cotangent), *run.batch))
        pools = run.prepared.conditions.pools
        starts, found = pool_starts(self.program.operands, pools), []
        for index in wanted:
            if index < len(pools):
                start, count = starts[index], self.program.operands[index].num_items
                gradient = totals[pools[index]][start : start + count]
            else:
                gradient = by_weights if index == len(pools) else by_start
            found.append(gradient.reshape(operands[index].shape))
        return found


class _Run:
    """One sweep of a rule, with the batch's axes merged into one, or none for one sample."""

    def __init__(
        self,
        rule: Transfer,
        context: Context,
        operands: Sequence[Array],
        wanted: Sequence[int] = (),
    ) -> None:
        samples = math.prod(context.batch)
        self.batch = (samples,) if samples > 1 else ()
        *arrays, weights, start = (
            array.reshape((*array.shape[: array.ndim - len(context.batch)], *self.batch))
            if per_sample
            else array
            for array, per_sample in zip(operands, context.per_sample)
        )
        conditions = conditions_of(rule.program, context, start.dtype.itemsize)
        self.prepared = prepare(rule.program, rule.probe, conditions, weights.ndim == 1)

        target = context.target
        # On a CPU it does not matter how a batch is sharded, since the devices share their memory.
        if target.is_final and (target.one_device or target.platform == "cpu"):
            states = MIXED_COPIES.forward
            if wanted:
                states = MIXED_COPIES.gradient + self.prepared.kept_states()
            outer = context.samples // samples  # for the vmaps around the sweep
            needed = states * outer * self.prepared.state_bytes()
            check_room(target.platform, needed, 1, states, TOO_WIDE)
        pools = join_pools(arrays, rule.program.operands, conditions.pools, self.batch, start)
        trained = frozenset(index for index in wanted if index < len(arrays))
        self._scope = Scope(pools, target._replace(precision=rule.precision), trained)
        self._weights, self._start = weights, start
        self._chains = list(zip(self.prepared.plan.chains, self.prepared.runnables))

    def values(self) -> Array:
        if len(self._chains) == 1:
            return self._run(0, over_batch(self._start, self.batch)).values
        first, second = (self._run(number, start).values for number, start in self._inputs())
        return _meet(self._covectors(), first, second)

    def gradients(self, cotangent: Array) -> tuple[Pools, Array, Array]:
        """By the trained pools, the weights and the first state."""
        scope = self._scope
        pools = [self.prepared.conditions.pools[index] for index in scope.trained]
        totals = {pool: jnp.zeros_like(scope.pools[pool]) for pool in pools}
        if len(self._chains) == 1:
            run = self._run(0, over_batch(self._start, self.batch))
            back, by_weights = self._pull(0, run, cotangent, totals, scope)
            return back.totals, by_weights, unbatched_like(self._start, back.cotangent)

        # The values are linear in the state at the meeting. So the main chain's gradient is that
        # of one state for each value: the samples' states, summed with that value's cotangents.
        first, second = (self._run(number, start) for number, start in self._inputs())
        summed = _weighted_states(cotangent, first.values, second.values)
        back, by_weights = self._pull(2, self._run(2, summed), self._each_value(), totals, scope)
        _, pull = jax.vjp(lambda *pair: _meet(back.cotangent, *pair), first.values, second.values)
        by_first, by_second = pull(cotangent)
        by_start, _ = self._pull(0, first, by_first, back.totals, scope)
        last, _ = self._pull(1, second, by_second, by_start.totals, scope)
        return last.totals, by_weights, unbatched_like(self._start, by_start.cotangent)

    def _inputs(self) -> list[tuple[int, Array]]:
        """The two chains before the meeting, each with its start."""
        no_wires = jnp.ones_like(self._start, shape=(1, *self.batch))
        return [(0, over_batch(self._start, self.batch)), (1, no_wires)]

    def _each_value(self) -> Array:
        """A cotangent for each of the probe's values, as a batch."""
        size = self._chains[-1][0].probe.size
        identity = jnp.eye(size, dtype=self._start.dtype)
        return identity if size > 1 else identity[0]

    def _covectors(self) -> Array:
        """The probe in the Heisenberg picture: what each value is the dot product with."""
        chain, runnable = self._chains[-1]
        batch = self._each_value().shape[1:]
        size = chain.steps[-1].size if chain.steps else 4 ** len(chain.present)
        zeros = (
            jnp.zeros_like(self._start, shape=(n, *batch)) for n in (size, *runnable.reading_sizes)
        )
        final, *readings = zeros
        nothing = _Ran(final, final, readings, None)
        untrained = self._scope.replace(trained=frozenset())
        return self._pull(2, nothing, self._each_value(), {}, untrained)[0].cotangent

    def _run(self, number: int, start: Array) -> "_Ran":
        chain, runnable = self._chains[number]
        scope = self._scope.replace(readings={})
        final, kept = runnable.piece.forward(scope, start)
        readings = list(scope.readings.values())
        values = _probe_values(chain, runnable, final, readings, self._weights)
        return _Ran(values, final, readings, kept if scope.trained else None)

    def _pull(
        self, number: int, ran: "_Ran", cotangent: Array, totals: Pools, scope: Scope
    ) -> tuple[Back, Array]:
        chain, runnable = self._chains[number]
        _, pull = jax.vjp(
            lambda *inputs: _probe_values(chain, runnable, *inputs),
            ran.final,
            ran.readings,
            self._weights,
        )
        by_final, by_readings, by_weights = pull(cotangent)
        scope = scope.replace(readings=dict(enumerate(by_readings)))
        return runnable.piece.backward(scope, ran.kept, Back(by_final, totals)), by_weights


class _Ran(NamedTuple):
    values: Array
    final: Array
    readings: list[Array]
    kept: Any


def _probe_values(
    chain: Chain, runnable: Runnable, final: Array, readings: list[Array], weights: Array
) -> Array:
    probe = chain.probe
    if isinstance(probe, AllWords):
        return final
    entries, words = jnp.concatenate(readings), runnable.read_words.astype(np.int32)
    terms = trailing(take_rows(weights, words), entries.ndim) * entries
    if probe.size == 1:
        return terms.sum(axis=0, keepdims=True)
    return jax.ops.segment_sum(terms, np.array(probe.owners, np.int32)[words], probe.size)


def _meet(covectors: Array, first: Array, second: Array) -> Array:
    """Each covector's dot product with each sample's Kronecker product of two states."""
    rows = covectors.reshape(len(first), -1)
    halfway = jnp.einsum("lk,lb->kb", rows, first, precision=HIGHEST)
    return (halfway.reshape(len(second), -1, first.shape[1]) * second[:, None]).sum(axis=0)


def _weighted_states(weights: Array, first: Array, second: Array) -> Array:
    """The transpose of `_meet` by its covectors."""
    weighted = (second[:, None] * weights[None]).reshape(-1, first.shape[1])
    summed = jnp.einsum("lb,kb->lk", first, weighted, precision=HIGHEST)
    return summed.reshape(-1, len(weights)) if len(weights) > 1 else summed.ravel()
