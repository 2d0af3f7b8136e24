"""The verbs that run a circuit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike, DTypeLike

from qjax._api.arguments import Initial, Source, check_pure, check_source
from qjax._arrays.planes import MAX_WIRES
from qjax._backends.choice import Simulation
from qjax._circuit.circuit import Circuit, check_circuit, refuse_channels
from qjax._circuit.wires import Wires, WiresLike, as_wires, check_in_range
from qjax._readout.amplitudes import Amplitudes, Marginals
from qjax._readout.final_state import Readout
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
    check_pure(simulation, "state")
    return simulation.run(Amplitudes())


def unitary(
    circuit: Circuit, *, dtype: DTypeLike | None = None, precision: lax.PrecisionLike = None
) -> Complex[Array, "2**n 2**n"]:
    """The circuit's dense matrix, which is differentiable.

    >>> qj.unitary(qj.Circuit(1, [qj.X(0)])).real
    Array([[0., 1.],
           [1., 0.]], dtype=float32)
    """
    check_circuit(circuit)
    refuse_channels(circuit.gates, "unitary", "For a noisy circuit's result, use density_matrix.")
    if 2 * circuit.num_wires > MAX_WIRES:
        raise ValueError(
            f"unitary takes at most {MAX_WIRES // 2} wires, but circuit has {circuit.num_wires}. "
            "Apply it to the states that you need with state(circuit, initial=...)."
        )
    basis = jnp.eye(1 << circuit.num_wires, dtype=bool)
    return state(circuit, basis, dtype=dtype, precision=precision).T


def _moments(
    kind: type[Means | Variances], simulation: Simulation, observable: Observables
) -> tuple[Readout, dict[int, str], Numbers]:
    """A readout, the wires and bases that it measures, and its numbers."""
    observables, is_list = list_observables(observable, simulation.circuit.num_wires)
    sums, numbers = pack_observables(observables, simulation.circuit.num_wires)
    return kind(sums, is_list), measured_bases(observables), numbers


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
    if trajectories is not None:
        if shots is not None:
            raise ValueError(
                "shots does not combine with trajectories, each of which is measured exactly. "
                "Pass one or the other."
            )
        moments = _moments(Means, simulation, observable)
        return average_trajectories(key, trajectories, simulation, *moments)
    if key is None and shots is None:
        return simulation.run(*_moments(Means, simulation, observable))
    if simulation.mesh is not None:
        raise ValueError("mesh does not combine with shots. Use sample(key, ..., mesh=mesh).")
    return estimate(key, shots, simulation, observable)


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
    return simulation.run(*_moments(Variances, simulation, observable))


def measured_wires(wires: WiresLike | None, num_wires: int) -> Wires:
    chosen = tuple(range(num_wires)) if wires is None else as_wires(wires, "the measurement")
    check_in_range(chosen, num_wires, "The measurement")
    return chosen


def probs(
    source: Source,
    wires: WiresLike | None = None,
    *,
    key: Array | None = None,
    trajectories: int | None = None,
    initial: Initial = None,
    dtype: DTypeLike | None = None,
    precision: lax.PrecisionLike = None,
    mesh: Mesh | None = None,
) -> Float[Array, "*batch outcomes"]:
    """The probabilities of the outcomes on `wires` (default: all), the first most significant.

    `key` and `trajectories` are as for `expval`.

    >>> qj.probs(qj.Circuit(3, [qj.X(2)]), wires=(2, 0))
    Array([0., 0., 1., 0.], dtype=float32)
    """
    simulation = check_source(source, initial, dtype, precision, mesh)
    chosen = measured_wires(wires, simulation.circuit.num_wires)
    readout, measured = Marginals(chosen), dict.fromkeys(chosen, "Z")
    if trajectories is not None:
        return average_trajectories(key, trajectories, simulation, readout, measured)
    if key is not None:
        raise ValueError(
            "probs takes a key only to draw trajectories, which is missing. Pass "
            "trajectories=1000, or no key for the exact probabilities."
        )
    return simulation.run(readout, measured)
