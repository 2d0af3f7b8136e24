"""The verbs that run a circuit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike, DTypeLike

from qjax._api.arguments import Initial, Source, check_source, mixed_state_error
from qjax._api.outputs import OutputsLike, measured_outputs
from qjax._arrays.planes import MAX_WIRES
from qjax._backends.choice import Simulation
from qjax._caching import bounded_jit
from qjax._circuit.actions import NO_BASIS
from qjax._circuit.circuit import Circuit, check_circuit, refuse_channels
from qjax._circuit.gates import I
from qjax._circuit.mistakes import explains_calls
from qjax._circuit.wires import (
    MAX_CIRCUIT_WIRES,
    WiresLike,
    as_wires,
    check_in_range,
)
from qjax._dynamic.methods import choose_method, is_dynamic, make_static
from qjax._readout.amplitudes import Amplitudes, ReducedDensity
from qjax._readout.moments import Means, Variances
from qjax._readout.observables import (
    Numbers,
    Observables,
    list_observables,
    measured_bases,
    pack_observables,
)
from qjax._shots.estimate import estimate
from qjax._shots.trajectories import average_trajectories

if TYPE_CHECKING:
    from jaxtyping import Complex, Float


@explains_calls("The circuit comes first, as in state(circuit).")
def state(
    circuit: Source,
    initial: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    mesh: Mesh | None = None,
) -> Complex[Array, "*batch 2**n"]:
    """The final state. Wire 0 is the most significant bit of its index.

    Args:
        circuit: What to run.
        initial: A state or a batch of them, of shape `(..., 2**n)`. The default is |0…0⟩.
        dtype: complex64 or complex128. The default follows JAX's x64 mode and the angles.
        precision: Of the matmuls on the state. The default is full precision on every device.
        mesh: Splits the amplitudes over its devices, whose number is a power of two.

    >>> qj.state(qj.Circuit(2, [qj.X(0)])).real
    Array([0., 0., 1., 0.], dtype=float32)
    """
    simulation = check_source(circuit, initial, dtype, precision, mesh, any_rows=True)
    every_wire = dict.fromkeys(range(simulation.circuit.num_wires), NO_BASIS)
    static = choose_method(simulation, every_wire, ReducedDensity(()))
    if static.simulation.is_mixed or static.method == "extra wires":
        raise mixed_state_error(simulation)
    amplitudes = static.simulation.run(Amplitudes())
    if not static.postselects:
        return amplitudes
    chance = (amplitudes * amplitudes.conj()).real.sum(axis=-1, keepdims=True)
    return amplitudes * lax.rsqrt(static.checked_chance(chance))


def unitary(
    circuit: Circuit, *, dtype: DTypeLike | None = None, precision: lax.PrecisionLike = None
) -> Complex[Array, "2**n 2**n"]:
    """The circuit's dense matrix, which is differentiable.

    >>> qj.unitary(qj.Circuit(1, [qj.X(0)])).real
    Array([[0., 1.],
           [1., 0.]], dtype=float32)
    """
    check_circuit(circuit)
    refuse_channels(circuit.gates, "unitary", "For this circuit's result, use density_matrix.")
    if 2 * circuit.num_wires > MAX_WIRES:
        raise ValueError(
            f"unitary takes at most {MAX_WIRES // 2} wires, but circuit has {circuit.num_wires}. "
            "Apply it to the states that you need with state(circuit, initial=...)."
        )
    return state(circuit, _basis_states(circuit.num_wires), dtype=dtype, precision=precision).T


@bounded_jit(0)
def _basis_states(num_wires: int) -> Array:
    """Outside `jit`, `jnp.eye` would compile and launch each of its operations apart."""
    return jnp.eye(1 << num_wires, dtype=bool)


def _moments(
    kind: type[Means | Variances], simulation: Simulation, observable: Observables
) -> tuple[Means | Variances, dict[int, str], Numbers]:
    """A readout, the wires and bases that it measures, and its numbers."""
    observables, is_list = list_observables(observable, simulation.circuit.num_wires)
    sums, numbers = pack_observables(observables, simulation.circuit.num_wires)
    return kind(sums, is_list), measured_bases(observables), numbers


@explains_calls("The circuit comes first, as in expval(circuit, Z(0)).")
def expval(
    source: Source,
    observable: Observables,
    *,
    key: Array | None = None,
    shots: int | None = None,
    trajectories: int | None = None,
    initial: Initial = None,
    dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    mesh: Mesh | None = None,
) -> Float[Array, "..."]:
    """`⟨ψ|H|ψ⟩`, for the final state of a circuit or for a state. The state is not rescaled.

    A list of observables, or a layer such as `Z(range(n))`, gives a vector on the last axis, from
    one simulation. `initial`, `dtype`, `precision` and `mesh` are as for `state`.

    With `key` and `shots`, it is an unbiased estimate. Words that agree on every shared wire are
    measured together, and each such group gets `shots` shots. Its gradient is by parameter shift,
    with fresh shots for each shifted circuit; for a matrix or a state that is an error.

    With `key` and `trajectories`, it is the mean of that many pure runs of a noisy circuit, which
    may be too wide for a density matrix. It is unbiased, and so is its gradient, by rates too.

    >>> qj.expval(qj.Circuit(2, [qj.X(0)]), qj.Z(range(2)))
    Array([-1.,  1.], dtype=float32)
    """
    simulation = check_source(source, initial, dtype, precision, mesh)
    if trajectories is not None and shots is not None:
        raise ValueError(
            "shots does not combine with trajectories, each of which is measured exactly. "
            "Pass one or the other."
        )
    if key is not None and shots is None and trajectories is None and simulation.is_mixed:
        raise ValueError(
            "key draws shots or trajectories, but both are missing. Pass shots=1000 or "
            "trajectories=1000, or no key for the exact value."
        )

    def means(simulation: Simulation, observable: Observables) -> Array:
        if trajectories is not None:
            moments = _moments(Means, simulation, observable)
            return average_trajectories(key, trajectories, simulation, *moments)
        if key is None and shots is None:
            return simulation.run(*_moments(Means, simulation, observable))
        if simulation.mesh is not None:
            raise ValueError("mesh does not combine with shots. Use sample(key, ..., mesh=mesh).")
        return estimate(key, shots, simulation, observable)

    if not is_dynamic(simulation.circuit):
        return means(simulation, observable)
    observables, is_list = list_observables(observable, simulation.circuit.num_wires)
    readout, measured, _ = _moments(Means, simulation, observables)
    static = make_static(simulation, measured, readout, by_trajectories=trajectories is not None)
    if not static.postselects:
        return means(static.simulation, observables if is_list else observables[0])
    found = means(static.simulation, [*observables, I(0)])
    found = found[..., :-1] / static.checked_chance(found[..., -1:])
    return found if is_list else found[..., 0]


@explains_calls("The circuit comes first, as in variance(circuit, Z(0)).")
def variance(
    source: Source,
    observable: Observables,
    *,
    initial: Initial = None,
    dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    mesh: Mesh | None = None,
) -> Float[Array, "..."]:
    """`⟨ψ|H²|ψ⟩ - ⟨ψ|H|ψ⟩²`, with the arguments of `expval`.

    >>> qj.variance(qj.Circuit(1), [qj.X(0), qj.Z(0)])
    Array([1., 0.], dtype=float32)
    """
    simulation = check_source(source, initial, dtype, precision, mesh)
    if not is_dynamic(simulation.circuit):
        return simulation.run(*_moments(Variances, simulation, observable))
    observables, is_list = list_observables(observable, simulation.circuit.num_wires)
    readout, measured, numbers = _moments(Variances, simulation, observables)
    static = make_static(simulation, measured, readout)
    simulation = static.simulation
    if static.postselects:
        # Correcting for the norm afterwards would lose a small variance beside a large mean.
        chance = static.checked_chance(simulation.run(*_moments(Means, simulation, I(0))))
        simulation = static.rescaled(chance, wire=min(measured, default=0))
        readout = readout.without_offsets()
    found = simulation.run(readout, measured, numbers)
    return found if is_list else found[..., 0]


@explains_calls("The circuit comes first, as in probs(circuit, wires).")
def probs(
    source: Source,
    wires: OutputsLike | None = None,
    *,
    key: Array | None = None,
    trajectories: int | None = None,
    initial: Initial = None,
    dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    mesh: Mesh | None = None,
) -> Float[Array, "*batch outcomes"]:
    """The probabilities of the outcomes on `wires` (default: all), the first most significant.

    Names of measured bits may stand among the wires. `key` and `trajectories` are as for `expval`.

    >>> qj.probs(qj.Circuit(3, [qj.X(2)]), wires=(2, 0))
    Array([0., 0., 1., 0.], dtype=float32)
    """
    simulation = check_source(source, initial, dtype, precision, mesh)
    outputs = measured_outputs(wires, simulation.circuit.num_wires)
    has_bits = any(isinstance(output, str) for output in outputs)
    # Wires alone meet their back end's limit, but one wire may hold any number of bits.
    most_outputs = MAX_WIRES if mesh is None else MAX_CIRCUIT_WIRES
    if has_bits and len(outputs) > most_outputs:
        raise ValueError(
            f"probs takes at most {most_outputs} wires and bits, but got {len(outputs)}. "
            "Use sample for more."
        )
    if key is not None and trajectories is None:
        raise ValueError(
            "probs takes a key only to draw trajectories, which is missing. Pass "
            "trajectories=1000, or no key for the exact probabilities."
        )
    static = make_static(simulation, {}, outputs=outputs, by_trajectories=trajectories is not None)
    if trajectories is None:
        chances = static.simulation.run(*static.marginals())
    else:
        chances = average_trajectories(key, trajectories, static.simulation, *static.marginals())
    return static.normalised(static.spread(chances))


def reduced_state(simulation: Simulation, wires: WiresLike, owner: str) -> Array:
    """The density matrix of `wires`, for a simulation whose result may be mixed."""
    kept = as_wires(wires, owner)
    check_in_range(kept, simulation.circuit.num_wires, owner)
    readout, measured = ReducedDensity(kept), dict.fromkeys(kept, NO_BASIS)
    static = make_static(simulation, measured, readout)
    rho = static.simulation.run(readout, measured)
    if not static.postselects:
        return rho
    return rho / static.checked_chance(rho.trace(axis1=-2, axis2=-1).real)[..., None, None]
