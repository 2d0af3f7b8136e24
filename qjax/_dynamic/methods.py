"""Choosing how a circuit's measurements are simulated, and reading results from what is chosen."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.backend import register_backend_cache

from qjax._arrays.planes import MAX_WIRES
from qjax._backends.choice import Simulation
from qjax._backends.density.backend import peak_size
from qjax._backends.protocol import Job
from qjax._circuit.circuit import Circuit, all_gates, structure_of
from qjax._circuit.gate import Gate
from qjax._circuit.gates import Operator
from qjax._circuit.mixed import DensityMatrix
from qjax._circuit.nodes import Cond, Node
from qjax._circuit.unitarity import settle_unitarity
from qjax._circuit.values import ROUNDINGS, is_traced, is_under_jit
from qjax._circuit.wires import Wires
from qjax._dynamic.bit_store import NoRoomError, Place
from qjax._dynamic.deferral import Deferred, defer, is_measurement
from qjax._dynamic.liveness import check_measured
from qjax._program.lowering import lower
from qjax._readout.amplitudes import Marginals
from qjax._readout.final_state import Readout

Output = int | str  # a wire, or the name of a bit

# A pure state of so many wires is cheap enough to keep if it has another advantage. One of the
# second width costs too little for a density matrix to gain.
_FEW_WIRES, _TINY_WIRES = 14, 8
# A density matrix's windows are narrower, and its gradient runs them again from checkpoints.
_DENSITY_PASSES = 3
# One exact state of the first size costs less than compiling a run for each shot. One of the second
# takes too much memory, however many shots share it.
_SMALL_STATE, _LARGE_STATE = 1 << 25, 1 << 28
_FEW_GATES = 200  # whose rounding errors together stay below `ROUNDINGS`
_SHOT_PASSES = 2  # A measurement or a branch interrupts the windows of a shot.


class Static(NamedTuple):
    """A simulation with no measurement in mid-circuit, and how to read the original's from it."""

    simulation: Simulation
    method: str = ""  # "deferred", "extra wires" or "density matrix"
    places: tuple[Place, ...] = ()  # of the outputs
    postselects: bool = False

    @property
    def wires(self) -> Wires:
        """The distinct wires that hold the outputs."""
        return tuple(dict.fromkeys(place for place in self.places if isinstance(place, int)))

    def marginals(self) -> tuple[Readout, dict[int, str]]:
        return Marginals(self.wires), dict.fromkeys(self.wires, "Z")

    def spread(self, chances: Array) -> Array:
        """From the outcomes of `wires` to those of the outputs, which may repeat or be fixed."""
        if self.places == self.wires:
            return chances
        outcomes = np.arange(chances.shape[-1])
        index = np.zeros_like(outcomes)
        for place in self.places:
            is_fixed = isinstance(place, str)
            bit = int(place) if is_fixed else outcomes >> self.wires[::-1].index(place) & 1
            index = 2 * index + bit
        zeros = jnp.zeros_like(chances, shape=(*chances.shape[:-1], 1 << len(self.places)))
        return zeros.at[..., index].set(chances)

    def columns(self, bits: Array, weights: Array) -> Array:
        """From samples of `wires`, which were drawn by `weights`, to samples of the outputs."""
        if self.places == self.wires:
            return bits
        # With no run to draw, a fixed bit is -1, as the drawn ones are.
        has_runs = weights.sum(axis=-1)[..., None, None] > 0
        values = jnp.broadcast_to(np.arange(2, dtype=bits.dtype), (*bits.shape[:-1], 2))
        fixed = jnp.where(has_runs, values, -1)
        order = list(map([*self.wires, "0", "1"].index, self.places))
        return jnp.concatenate([bits, fixed], axis=-1)[..., np.array(order, int)]

    def normalised(self, chances: Array) -> Array:
        """The probabilities among the runs that are kept."""
        if not self.postselects:
            return chances
        return chances / self.checked_chance(chances.sum(axis=-1, keepdims=True))

    def rescaled(self, chance: Array, wire: int) -> Simulation:
        """With a start, which may be that of any `wire`, scaled so that the result has norm 1."""
        circuit, initial = self.simulation.circuit, self.simulation.initial
        if isinstance(initial, DensityMatrix):
            initial = jax.tree.map(lambda rho: rho / chance[..., None, None], initial)
        elif initial is not None:
            initial = initial * lax.rsqrt(chance)[..., None]
        else:
            scale = Operator(lax.rsqrt(chance) * np.eye(2, dtype=chance.dtype), wire, unitary=False)
            circuit = Circuit.tree_unflatten(circuit.num_wires, (scale, *circuit.gates))
        return self.simulation._replace(circuit=circuit, initial=initial)

    def widened(self) -> "Static":
        """With the extra wires, in |0⟩, added to the initial state."""
        initial = _widened(self.simulation.initial, self.simulation.circuit.num_wires)
        return self._replace(simulation=self.simulation._replace(initial=initial))

    def checked_chance(self, chance: Array) -> Array:
        """The chance that a run is kept. If that is only rounding: an error, or NaN if traced."""
        # A gate that is repeated rounds the same way each time, so the errors add up.
        roundings = ROUNDINGS * max(1, self.simulation.circuit.num_gates / _FEW_GATES)
        rounding = roundings * float(jnp.finfo(chance.dtype).eps)
        # A pure state's probabilities are squares, and so resolve far smaller ones.
        least = rounding if self.method == "density matrix" else rounding**2
        fixed = lax.stop_gradient(chance)
        if not is_traced(fixed) and (np.asarray(fixed) < least).any():
            raise ValueError(
                f"postselect of Measure keeps no runs: its chance is {float(fixed.min()):.1e}, "
                f"and one below {least:.0e} cannot be told from 0 in {self.simulation.dtype}. "
                "Select an outcome that can occur, or for a rare one use complex128."
            )
        return chance * jnp.where(fixed < least, jnp.nan, 1).astype(chance.dtype)


def is_dynamic(circuit: Circuit) -> bool:
    """Whether it measures, resets or tests a bit."""
    return has_dynamic(structure_of(circuit))


def has_dynamic(nodes: Sequence[Node]) -> bool:
    for node in nodes:
        if isinstance(node, Gate):
            if node.form.type.is_channel and is_measurement(node):
                return True
        elif isinstance(node, Cond) or has_dynamic(node.body):
            return True
    return False


def make_static(
    simulation: Simulation,
    measured: Mapping[int, str],
    readout: Readout | None = None,
    outputs: Sequence[Output] = (),
    by_trajectories: bool = False,
) -> Static:
    """What `choose_method` gives, ready to run."""
    static = choose_method(simulation, measured, readout, outputs, by_trajectories=by_trajectories)
    return static.widened()


def choose_method(
    simulation: Simulation,
    measured: Mapping[int, str],
    readout: Readout | None = None,
    outputs: Sequence[Output] = (),
    *,
    by_trajectories: bool = False,
    as_under_jit: bool = False,
) -> Static:
    """The cheapest way to `readout`, of the wires and bases `measured`, or to read `outputs`.

    Its initial state lacks the extra wires, with which it could be too large to make.
    """
    circuit, initial = simulation.circuit, simulation.initial
    bits = [output for output in outputs if isinstance(output, str)]
    if not bits and not is_dynamic(circuit):
        return Static(simulation, places=tuple(outputs))
    check_measured(circuit.gates, bits)
    measured = {**measured, **{output: "Z" for output in outputs if isinstance(output, int)}}

    def candidate(reuses: bool) -> Static:
        deferred = defer(circuit, measured, frozenset(bits), initial is None, reuses)
        return _static(simulation, deferred, outputs)

    def job_of(static: Static) -> Job:
        own = static.marginals() if readout is None else (readout, measured)
        return static.simulation.job(*own)[0]

    gates = all_gates(circuit.gates)
    is_noisy = any(gate.is_channel and not is_measurement(gate) for gate in gates)
    if is_noisy or isinstance(initial, DensityMatrix):
        return candidate(reuses=True)
    try:
        pure = candidate(reuses=False)
    except NoRoomError:
        return candidate(reuses=True)
    # A mesh cannot split a density matrix.
    if pure.method == "deferred" or simulation.mesh is not None:
        return pure
    # A pure state needs no compiling outside `jit`, no trajectories, and resolves rarer outcomes.
    has_advantage = not (as_under_jit or is_under_jit()) or by_trajectories or pure.postselects
    if pure.simulation.circuit.num_wires <= (_FEW_WIRES if has_advantage else _TINY_WIRES):
        return pure
    mixed = candidate(reuses=True)
    # Whoever asks for trajectories has found the exact methods too wide.
    if by_trajectories or pure.simulation.circuit.num_wires > MAX_WIRES:
        return mixed
    is_mixed_cheaper = _DENSITY_PASSES * _state_size(job_of(mixed)) < _state_size(job_of(pure))
    return mixed if is_mixed_cheaper else pure


def _static(simulation: Simulation, deferred: Deferred, outputs: Sequence[Output]) -> Static:
    extra = deferred.circuit.num_wires - simulation.circuit.num_wires
    static = simulation._replace(circuit=deferred.circuit)
    method = "density matrix" if static.is_mixed else "extra wires" if extra else "deferred"
    places = tuple(deferred.places[each] if isinstance(each, str) else each for each in outputs)
    return Static(static, method, places, deferred.postselects)


def _widened(initial: Any, num_wires: int) -> Any:
    """A state with more wires, in |0⟩, after its own."""
    if initial is None:
        return None
    is_matrix = isinstance(initial, DensityMatrix)
    own_wires = initial.num_wires if is_matrix else np.shape(initial)[-1].bit_length() - 1
    extra, axes = num_wires - own_wires, 2 if is_matrix else 1
    if not extra:
        return initial
    if axes * num_wires > MAX_WIRES:
        raise ValueError(
            f"initial can have at most {MAX_WIRES // axes} wires, but this circuit's measurements "
            f"add {extra} to its {own_wires}. Read fewer bits, or use sample from a state vector."
        )

    def with_zeros(array: Any) -> Array:
        gap = (1 << extra) - 1
        padding = [(0, 0, 0)] * (np.ndim(array) - axes) + [(0, gap, gap)] * axes
        array = jnp.asarray(array)
        return lax.pad(array, np.zeros((), array.dtype), padding)

    return jax.tree.map(with_zeros, initial)


@functools.lru_cache(maxsize=16)
def _state_size(job: Job) -> int:
    """The reals of the largest state that a job holds for one sample."""
    return peak_size(job) if job.program.is_mixed else 2 << len(lower(job.program).wires)


def is_cheaper_by_shots(simulation: Simulation, static: Static, shots: int) -> bool:
    """Whether `sample` should run each shot by itself, and not draw from the exact distribution."""
    num_wires, has_extra_room = simulation.circuit.num_wires, static.method == "extra wires"
    if not static.simulation.is_mixed and not has_extra_room:
        return False
    if simulation.mesh is not None or isinstance(simulation.initial, DensityMatrix):
        return False
    # Shots would have unequal weights after an operator that is not unitary.
    claims = (settle_unitarity(gate)[0].option for gate in all_gates(simulation.circuit.gates))
    if num_wires > MAX_WIRES or any(map(_is_not_unitary, claims)):
        return False
    if len(static.wires) > MAX_WIRES:
        return True
    size = _state_size(static.simulation.job(*static.marginals())[0])
    return size > _SMALL_STATE and size > min(_LARGE_STATE, _SHOT_PASSES * shots << (num_wires + 1))


def _is_not_unitary(option: Any) -> bool:
    return "unknown" in (option if type(option) is tuple else (option,))


register_backend_cache(_state_size, "qjax's sizes of states")
