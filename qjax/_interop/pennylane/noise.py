"""PennyLane's channels and `QubitDensityMatrix` as qjax's."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportCallIssue=false

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

from qjax._circuit import channels
from qjax._circuit.gate import Gate
from qjax._circuit.values import is_traced
from qjax._circuit.wires import Wires
from qjax._interop.instructions import GateKind
from qjax._interop.pennylane.values import (
    UNITARY_TOLERANCE,
    Checks,
    UnsupportedError,
    known,
    numpy_unless_jax,
)


def _pauli_error(p: Any, word: str, wires: Any) -> Gate:
    return channels.PauliError(word, p, wires)


_NAMESAKES = """
    BitFlip PhaseFlip DepolarizingChannel AmplitudeDamping PhaseDamping GeneralizedAmplitudeDamping
    ResetError ThermalRelaxationError
"""
# Each takes the operator's `data` as its rates.
CHANNELS: dict[type, Any] = {
    **{getattr(qml, name): getattr(channels, name) for name in _NAMESAKES.split()},
    qml.PauliError: _pauli_error,
}


def channel_kind(op: Any) -> GateKind:
    options = ("".join(op.hyperparameters["operators"]),) if type(op) is qml.PauliError else ()
    return GateKind(CHANNELS[type(op)], options, is_channel=True)


def check_rates(kind: GateKind, rates: tuple[Any, ...], wires: Wires) -> None:
    """A compiled tape traces its rates, and so could only give NaN for one out of range."""
    values = [known(rate) for rate in rates]
    if not any(map(is_traced, values)):
        for sample in np.broadcast(*values):
            _check_scalar_rates(kind, tuple(map(float, sample)), len(wires))


@functools.lru_cache(maxsize=256)
def _check_scalar_rates(kind: GateKind, rates: tuple[float, ...], num_wires: int) -> None:
    try:
        kind.build(rates, tuple(range(num_wires)))
    except ValueError as error:
        raise UnsupportedError(str(error)) from None


def check_kraus(kraus: Any, name: str, checks: Checks) -> None:
    kraus = known(kraus)
    # One above the other, operators that preserve the trace have orthonormal columns.
    checks.require_unitary(
        kraus.reshape(*kraus.shape[:-3], -1, kraus.shape[-1]),
        f"The Kraus operators of {name} must preserve the trace, but the sum of K†K is not the "
        "identity. Scale each operator by the square root of its probability.",
    )


def check_density_matrix(rho: Any, num_wires: int, name: str, checks: Checks) -> None:
    size, rho = 1 << num_wires, known(rho)
    if np.shape(rho)[-2:] != (size, size):
        raise UnsupportedError(
            f"The matrix of {name} must have shape ({size}, {size}), but has shape "
            f"{np.shape(rho)}. For a state vector, use qml.StatePrep."
        )
    message = (
        f"The matrix of {name} must be Hermitian, with trace 1 and no negative eigenvalue, but is "
        "not. For any matrix a, a @ a.conj().T divided by its trace is."
    )
    checks.require_near(rho, rho.conj().mT, message)
    checks.require_near(rho.trace(axis1=-2, axis2=-1), 1, message)
    values = jax.lax.stop_gradient(rho) if is_traced(rho) else rho
    lowest = numpy_unless_jax(values).linalg.eigvalsh(values).min()
    checks.require(lowest >= -UNITARY_TOLERANCE, message)


def replacement(rho: Any, wires: Any) -> list[Gate]:
    """Discards the state of `wires`, and puts them in the state `rho`.

    After a reset, the Kraus operators |a⟩⟨0| do that, for the columns a of any A with A A† = ρ.
    """
    xp, size = numpy_unless_jax(rho), len(rho)
    is_zero = np.arange(size) == 0
    from_zero = _factor(rho).T[:, :, None] * is_zero[None, None, :]
    # No state reaches this last operator. It makes the channel preserve the trace.
    from_others = np.diag(~is_zero)[None]
    kraus = xp.concatenate([from_zero, from_others.astype(from_zero.dtype)])
    return [channels.Reset(wires), channels.Channel(kraus, wires)]


def _factor(rho: Any) -> Any:
    """A matrix A with A A† = ρ. Unlike a square root's, its gradient is right at any rank."""
    if not is_traced(rho):
        weights, basis = np.linalg.eigh(np.asarray(rho, complex))
        weights = weights.clip(min=0)
        return basis * np.sqrt(weights / weights.sum())
    rho = rho * (1 + 0j)
    fixed = jax.lax.stop_gradient(rho)
    weights, basis = jnp.linalg.eigh(fixed)
    # Cholesky's derivative divides by the earlier weight of each pair, so the largest come first.
    weights, basis = weights[::-1].clip(min=jnp.finfo(weights.dtype).eps), basis[:, ::-1]
    product = functools.partial(jnp.matmul, precision="highest")
    change = product(basis.conj().T, product(rho - fixed, basis))
    return product(basis, jnp.linalg.cholesky(jnp.diag(weights) + change))


def initial_matrix(rho: Any, wires: Any) -> list[Gate]:
    """The `replacement` of unused wires, which a packed tape takes into its initial state."""
    return replacement(rho, wires)
