"""A noisy circuit's readout, as the weighted mean of pure runs on the fused back end."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from qjax._arrays.draws import draw_uniforms, pick
from qjax._autodiff.sweep_call import replaced
from qjax._backends.choice import Simulation
from qjax._backends.fused.backend import FusedBackend, run_fused
from qjax._backends.protocol import Job, over_states
from qjax._caching import bounded_jit
from qjax._circuit.mixed import squared_norm
from qjax._circuit.values import check_key
from qjax._circuit.wires import as_count
from qjax._program.lowering import lower
from qjax._program.operations import all_ops
from qjax._program.unravelling import Unravelling, unravel
from qjax._readout.final_state import Readout
from qjax._readout.moments import Means
from qjax._sharding.split import WHOLE
from qjax._shots.branches import draw

# The reals that a chunk of runs holds, in one copy of its states and drawn numbers. It is small,
# because a larger chunk leaves the cache, and because a caller's vmap multiplies it.
_CHUNK_REALS = 1 << 18
# One run at a time, Pauli errors fuse into windows. That gains more than a chunk this small does.
_SMALLEST_CHUNK = 16


def average_trajectories(
    key: Any,
    trajectories: Any,
    simulation: Simulation,
    readout: Readout,
    measured: Mapping[int, str],
    numbers: Any = (),
) -> Array:
    """As `simulation.run`, for a readout that is linear in the density matrix."""
    count = as_count(trajectories, "trajectories", minimum=1)
    if key is None:
        raise ValueError(
            "trajectories are drawn at random, but key is missing. Pass key=jax.random.key(0), or "
            "leave out trajectories for the exact value."
        )
    check_key(key)
    if simulation.mesh is not None:
        raise ValueError(
            "mesh does not combine with trajectories. Leave it out, and give each device a key of "
            "its own with jax.shard_map."
        )
    if not simulation.is_mixed:
        return simulation.run(readout, measured, numbers)
    job, operands = simulation.job(readout, measured)
    FusedBackend().check_limits(job)
    return _average_compiled(_Task(job, count), key, _Arrays(operands, simulation.initial, numbers))


@dataclass(frozen=True)
class _Task:
    job: Job
    count: int  # of trajectories, for each initial state


class _Arrays(NamedTuple):
    operands: list[Array]
    initial: Any
    numbers: Any  # the readout's


@bounded_jit(0, size=lambda task: task.job.size())
def _average_compiled(task: _Task, key: Array, arrays: _Arrays) -> Array:
    operands, initial = task.job.in_precision(arrays.operands, arrays.initial)
    return _average(task, key, _Arrays(operands, initial, arrays.numbers))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _average(task: _Task, key: Array, arrays: _Arrays) -> Array:
    return _estimate(task, key, arrays, trained=frozenset())


@functools.partial(_average.defjvp, symbolic_zeros=True)
def _average_jvp(task: _Task, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """A derivative by a rate must also try branches of no weight, which would blur the value."""
    (key, arrays), (_, changes) = primals, tangents
    leaves, structure = jax.tree.flatten(arrays)
    directions = jax.tree.leaves(changes)
    moved = [i for i, change in enumerate(directions) if not isinstance(change, SymbolicZero)]
    if task.job.program.from_mixed and not isinstance(changes.initial.matrix, SymbolicZero):
        raise ValueError(
            "trajectories start from the eigenvectors of a DensityMatrix, which gives no "
            "derivative by it. Leave out key and trajectories, or prepare that state by gates."
        )

    def mean(*values: Array) -> Array:
        # The operands are the first leaves.
        current = structure.unflatten(replaced(leaves, moved, values))
        return _estimate(task, key, current, trained=frozenset(moved))

    value, change = jax.jvp(mean, [leaves[i] for i in moved], [directions[i] for i in moved])
    unravelling = unravel(lower(task.job.program))
    all_sites = (*unravelling.paulis, *unravelling.relaxations)
    if any(not set(moved).isdisjoint(sites.operands) for sites in all_sites):
        value = _average(task, key, arrays)
    return value, change


def _estimate(task: _Task, key: Array, arrays: _Arrays, trained: frozenset[int]) -> Array:
    """An observable's offset is added exactly. In the runs it would add noise to every gradient."""
    job, readout = task.job, task.job.readout
    if not isinstance(readout, Means) or not _keeps_trace(job, trained):
        return _weighted_mean(task, key, arrays, trained)
    without_offsets = dataclasses.replace(job, readout=readout.without_offsets())
    means = _weighted_mean(_Task(without_offsets, task.count), key, arrays, trained)
    offsets = readout.offsets(arrays.numbers.weights(job.real_dtype))
    offsets = offsets if readout.is_list else offsets[0]
    if arrays.initial is None:
        return means + offsets
    return means + over_states(lambda state: squared_norm(state) * offsets, arrays.initial)


def _keeps_trace(job: Job, trained: frozenset[int]) -> bool:
    """Whether the circuit does, and still does when the `trained` operands move."""
    return all(
        op.is_unitary and trained.isdisjoint(ref.operand for ref in op.refs)
        for op in all_ops(lower(job.program).items)
        if op.may_change_norm
    )


def _weighted_mean(task: _Task, key: Array, arrays: _Arrays, trained: frozenset[int]) -> Array:
    """For each initial state, the mean of runs of its own."""
    job, (operands, initial, numbers) = task.job, arrays
    unravelling = unravel(lower(job.program))

    def from_pure(start: Array, key: Array) -> Array:
        drawn, weight = draw(unravelling, key, operands, trained, job.real_dtype)
        program = unravelling.program
        return weight * run_fused(job, program, WHOLE, [*operands, *drawn], start, numbers)

    def from_mixed(shares: Array, vectors: Array, key: Array) -> Array:
        start_key, key = jax.random.split(key)
        return from_pure(_draw_start(start_key, shares, vectors), key)

    if job.program.from_mixed:
        run, starts = from_mixed, tuple(jnp.linalg.eigh(initial.matrix))
    else:
        run, starts = from_pure, (jnp.ones(1, job.dtype) if initial is None else initial,)
    batch = starts[0].shape[:-1]
    # If the measurement sees none of the channels, all runs are the same.
    is_random = job.program.from_mixed or unravelling.has_channels
    count = task.count if is_random else 1
    chunk = _chunk_size(unravelling, count, math.prod(batch))

    def one_state(*arguments: Array) -> Array:
        *start, key = arguments
        return _mean_in_chunks(functools.partial(run, *start), key, count, chunk)

    return over_states(one_state, *starts, jax.random.split(key, batch) if batch else key)


def _draw_start(key: Array, shares: Array, vectors: Array) -> Array:
    """One of a density matrix's eigenvectors, with the norm of the whole mixture."""
    shares = jnp.maximum(shares, 0)
    chosen = pick(shares, draw_uniforms(key, (), shares.dtype))
    return vectors[:, chosen] * jnp.sqrt(shares.sum()).astype(vectors.dtype)


def _chunk_size(unravelling: Unravelling, count: int, states: int) -> int:
    """How many runs of each initial state to make at once. The chunks are as even as can be."""
    drawn = sum(math.prod(operand.item) * operand.num_items for operand in unravelling.drawn)
    reals = (2 << len(unravelling.program.wires)) + drawn + len(unravelling.parity_terms)
    room = _CHUNK_REALS // (reals * max(1, states))
    if room * states < _SMALLEST_CHUNK:
        return 1
    return math.ceil(count / math.ceil(count / room))


def _mean_in_chunks(run: Callable[[Array], Array], key: Array, count: int, chunk: int) -> Array:
    """The mean of `count` runs. A run's key comes from its number, whatever the chunks are."""

    def numbered_run(number: Array) -> Array:
        return run(jax.random.fold_in(key, number))

    def sum_chunk(first: Array) -> Array:
        if chunk == 1:
            return numbered_run(first)
        numbers = first + jnp.arange(chunk, dtype=jnp.uint32)
        results = jax.vmap(numbered_run, out_axes=-1)(numbers)
        return results.sum(axis=-1, where=jnp.broadcast_to(numbers < count, results.shape))

    if chunk == count:
        return sum_chunk(jnp.uint32(0)) / count

    # A gradient runs each chunk again when it needs it, and so holds one chunk at a time.
    sum_again = jax.checkpoint(sum_chunk, prevent_cse=False)

    # Kahan's sum. In a plain one, thousands of nearly equal runs would all round the same way.
    def add_chunk(sums: tuple[Array, Array], first: Array) -> tuple[tuple[Array, Array], None]:
        total, lost = sums
        term = sum_again(first) + lost
        new_total = total + term
        return (new_total, lax.stop_gradient(term - (new_total - total))), None

    firsts = chunk * jnp.arange(math.ceil(count / chunk), dtype=jnp.uint32)
    zeros = jnp.zeros_like(jax.eval_shape(sum_again, firsts[0]))
    (total, _), _ = lax.scan(add_chunk, (zeros, zeros), firsts)
    return total / count
