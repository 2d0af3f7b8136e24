"""Sampling as hardware does: each shot is a pure run, whose measurements collapse it.

The bits are then plain numbers, so any number of them costs nothing. Shots run in chunks, as planes
with the chunk last. Each stretch of gates and channels runs on the fused back end.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.draws import draw_uniforms
from qjax._arrays.planes import as_dtype, over_batch, to_planes
from qjax._arrays.sums import total
from qjax._arrays.xla import fence_anywhere
from qjax._autodiff.primitive import run_rule
from qjax._backends.choice import Simulation
from qjax._backends.fused.evolve import Evolve
from qjax._backends.protocol import over_states
from qjax._caching import bounded_jit
from qjax._circuit.angles import without_views
from qjax._circuit.circuit import Circuit
from qjax._circuit.gate import Gate
from qjax._circuit.mixed import batch_shape
from qjax._circuit.nodes import Cond, Node, Record, Repeat, one_pass
from qjax._dynamic.deferral import is_measurement
from qjax._dynamic.methods import Output, has_dynamic
from qjax._program.lowering import lower
from qjax._program.unravelling import unravel
from qjax._readout.amplitudes import Amplitudes
from qjax._shots.bits import draw_bits
from qjax._shots.branches import draw

_CHUNK_REALS = 1 << 18  # which stay in a CPU's cache
_MOST_TRIES = 1000  # for each shot that a post-selection keeps
_HEAD_START = 30  # shots, by which the kept ones may lag behind that rate before sampling gives up


@dataclass(frozen=True)
class _Task:
    structure: Any  # of the circuit
    outputs: tuple[Output, ...]
    shots: int
    dtype: np.dtype
    precision: Any


class _Runs(NamedTuple):
    """A chunk of shots, part of the way through the circuit."""

    planes: Array
    bits: dict[str, Array]
    is_kept: Array  # by every post-selection so far
    key: Array


def sample_shot_by_shot(
    key: Array, simulation: Simulation, outputs: tuple[Output, ...], shots: int
) -> Array:
    """Each shot's `outputs`. A shot that could not be had is all -1."""
    circuit = simulation.circuit
    # As one vector, thousands of angles are one argument of the compiled program.
    leaves, structure = jax.tree.flatten(circuit.with_angles(circuit.angles))
    task = _Task(structure, outputs, shots, simulation.dtype, simulation.precision)
    return _sample_compiled(task, key, leaves, simulation.initial)


@bounded_jit(0)
def _sample_compiled(task: _Task, key: Array, leaves: list[Array], initial: Any) -> Array:
    leaves, initial = lax.stop_gradient((leaves, initial))
    circuit = task.structure.unflatten(leaves)
    if initial is None:
        initial = lax.iota(np.int32, 1 << circuit.num_wires) == 0

    def from_state(state: Array, key: Array) -> Array:
        return _Sampler(task, circuit).sample(key, to_planes(as_dtype(state, task.dtype)))

    return over_states(from_state, initial, jax.random.split(key, batch_shape(initial)))


class _Sampler:
    def __init__(self, task: _Task, circuit: Circuit) -> None:
        self._task, self._circuit = task, circuit
        room = max(1, _CHUNK_REALS >> (circuit.num_wires + 1))
        self._chunk = math.ceil(task.shots / math.ceil(task.shots / room))

    def sample(self, key: Array, start: Array) -> Array:
        """Runs chunks until enough shots have been kept, or it is clear that too few are."""
        shots, chunk = self._task.shots, self._chunk

        def add_chunk(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            number, count, found = carry
            new, is_kept = self._run_chunk(jax.random.fold_in(key, number), start)
            rows = jnp.where(is_kept, count + jnp.cumsum(is_kept, dtype=np.int32) - 1, shots)
            found = found.at[rows].set(new, mode="drop")
            return number + 1, count + is_kept.sum(dtype=np.int32), found

        def is_short(carry: tuple[Array, Array, Array]) -> Array:
            number, count, _ = carry
            most_chunks = (count.astype(np.float32) + _HEAD_START) * (_MOST_TRIES / chunk)
            return (count < shots) & (number.astype(np.float32) < most_chunks)

        missing = jnp.full((shots, len(self._task.outputs)), -1, np.int32)
        return lax.while_loop(is_short, add_chunk, (jnp.int32(0), jnp.int32(0), missing))[2]

    def _run_chunk(self, key: Array, start: Array) -> tuple[Array, Array]:
        zeros = jnp.zeros(self._chunk, bool)
        key, last_key = jax.random.split(key)
        bits = dict.fromkeys(self._circuit.bits, zeros)
        runs = _Runs(over_batch(start, (self._chunk,)), bits, ~zeros, key)
        runs = self._run(self._circuit.gates, runs)

        chances = jnp.square(runs.planes).reshape(2, -1, self._chunk).sum(axis=0)
        final = draw_bits(last_key, chances.T, 1)[0][:, 0]
        outputs = self._task.outputs
        columns = [runs.bits[x] if isinstance(x, str) else final[:, x] for x in outputs]
        found = jnp.array(columns, np.int32).reshape(len(outputs), self._chunk).T
        return jnp.where(final[:, :1] < 0, -1, found), runs.is_kept

    def _run(self, nodes: Sequence[Node], runs: _Runs) -> _Runs:
        for are_dynamic, stretch in itertools.groupby(nodes, lambda node: has_dynamic([node])):
            if not are_dynamic:
                runs = self._evolve(tuple(stretch), runs)
                continue
            for node in stretch:
                if isinstance(node, Cond):
                    runs = self._cond(node, runs)
                elif isinstance(node, Repeat):
                    runs = self._repeat(without_views(node), runs)
                else:
                    assert isinstance(node, Gate) and is_measurement(node)
                    runs = _measure(node, runs)
        return runs

    def _evolve(self, nodes: tuple[Node, ...], runs: _Runs) -> _Runs:
        task, (key, own_key) = self._task, jax.random.split(runs.key)
        stretch = Circuit.tree_unflatten(self._circuit.num_wires, nodes)
        job, operands = Simulation(stretch, runs.planes, task.dtype).job(Amplitudes())
        operands, _ = job.in_precision(list(map(jnp.asarray, operands)), None)

        def one_shot(planes: Array, key: Array) -> Array:
            program, drawn = lower(job.program), []
            if job.program.is_mixed:
                unravelling = unravel(program)
                program = unravelling.program
                drawn, _ = draw(unravelling, key, operands, frozenset(), job.real_dtype)
            return run_rule(Evolve(program, task.precision), *operands, *drawn, planes)

        keys = jax.random.split(own_key, self._chunk)
        return runs._replace(planes=jax.vmap(one_shot, (-1, 0), -1)(runs.planes, keys), key=key)

    def _cond(self, node: Cond, before: _Runs) -> _Runs:
        """Every shot runs each branch, and keeps the result of its own."""
        runs = before
        for branch in (branch for branch in node.body if branch.body):
            is_taken = jnp.zeros_like(runs.is_kept)
            for pattern in branch.patterns:
                tests = zip(map(before.bits.get, node.bits), pattern)
                matches = [bit == (value == "1") for bit, value in tests if value != "-"]
                is_taken |= jnp.array([~jnp.zeros_like(is_taken), *matches]).all(axis=0)
            new = self._run(branch.body, runs)
            # Choosing among all the bits in every branch would take quadratic time to trace.
            written = {
                name: jnp.where(is_taken, new.bits[name], old)
                for name, old in runs.bits.items()
                if new.bits[name] is not old
            }
            runs = _Runs(
                fence_anywhere(jnp.where(is_taken[None], new.planes, runs.planes)),
                runs.bits | written,
                jnp.where(is_taken, new.is_kept, runs.is_kept),
                new.key,
            )
        return runs

    def _repeat(self, loop: Repeat, runs: _Runs) -> _Runs:
        if not loop.times:
            return runs

        def one(index: Any, runs: _Runs) -> _Runs:
            return self._run(one_pass(loop, index), runs)

        first, step = (loop.times - 1, -1) if loop.reverse else (0, 1)
        return lax.fori_loop(0, loop.times, lambda i, runs: one(first + step * i, runs), runs)


def _measure(gate: Gate, runs: _Runs) -> _Runs:
    """A `Measure`, a `Reset`, or a clearing of bits."""
    record, wires = gate.form.option, gate.wires
    if not isinstance(record, Record):
        record = Record((), True, (None,) * len(wires))
    planes, is_kept, (key, own_key) = runs.planes, runs.is_kept, jax.random.split(runs.key)
    uniforms = draw_uniforms(own_key, (len(wires), len(is_kept)), planes.dtype)
    outcomes = []
    for wire, uniform, selected in zip(wires, uniforms, record.postselect):
        planes, outcome = _collapse(planes, wire, uniform, record.reset)
        is_kept = is_kept if selected is None else is_kept & (outcome == bool(selected))
        outcomes.append(outcome)
    padded = itertools.chain(outcomes, itertools.repeat(jnp.zeros_like(is_kept)))
    return _Runs(planes, runs.bits | dict(zip(record.bits, padded)), is_kept, key)


def _collapse(planes: Array, wire: int, uniform: Array, resets: bool) -> tuple[Array, Array]:
    """The normalised states after measuring a wire, and the outcomes."""
    halves = planes.reshape(2 << wire, 2, -1, planes.shape[-1])
    zero, one = total(jnp.square(halves), (0, 2))[0, :, 0]
    outcome = (uniform * (zero + one) < one) | (zero == 0)
    scale = lax.rsqrt(jnp.where(outcome, one, zero))
    factors = jnp.stack([jnp.where(outcome, 0, scale), jnp.where(outcome, scale, 0)])
    halves = halves * factors[None, :, None]
    if resets:
        halves = jnp.stack([halves[:, 0] + halves[:, 1], jnp.zeros_like(halves[:, 0])], axis=1)
    return fence_anywhere(halves.reshape(planes.shape)), outcome
