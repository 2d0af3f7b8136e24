"""Gates that take |0…0⟩ to a given state, with a gradient that is finite at zero amplitudes."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._api import run
from qjax._arrays.indexing import reorder_wires
from qjax._circuit.circuit import Circuit, adjoint
from qjax._circuit.gate import Gate
from qjax._circuit.gates import RY, Diagonal, Operator
from qjax._circuit.mixed import DensityMatrix
from qjax._circuit.register_gates import MuxRY
from qjax._circuit.values import is_traced
from qjax._circuit.wires import Wires, as_wires
from qjax._interop.pennylane.values import numpy_unless_jax


def amplitudes_of(state: Any, normalize: bool) -> Any:
    """PennyLane skips `normalize` if the norm is already 1, and so loses its derivative."""
    if not (normalize and is_traced(state)):
        return state
    return state / jnp.sqrt((state * state.conj()).real.sum())


def reflection(state: Any, normalize: bool, wires: Any) -> Gate:
    """One dense matrix whose first column is `state`."""
    state = amplitudes_of(state, normalize)
    xp = numpy_unless_jax(state)
    # Any phase is right, and this one keeps the mirror's normal away from zero.
    phase = xp.exp(1j * xp.angle(jax.lax.stop_gradient(state[0]) if xp is jnp else state[0]))
    zero_state = np.arange(len(state)) == 0  # Booleans have no say in the dtype.
    normal = state + phase * zero_state
    mirror = xp.outer(normal, normal.conj()) / normal[0].conj()
    return Operator(mirror - phase * np.eye(len(state), dtype=bool), wires)


def product_state(parts: Sequence[tuple[Wires, Array]], num_wires: int) -> Array | None:
    """The state in which each part's wires hold its amplitudes, and the other wires hold 0."""
    if not parts:
        return None
    order = [wire for wires, _ in parts for wire in wires]
    others = [wire for wire in range(num_wires) if wire not in order]
    factors = [amplitudes for _, amplitudes in parts]
    xp = numpy_unless_jax(*factors)
    product = functools.reduce(xp.kron, factors)
    if others:
        product = xp.pad(product, (0, (1 << num_wires) - len(product)))
    if xp is jnp:
        return reorder_wires(product, others + order, range(num_wires))
    return product.reshape((2,) * num_wires).transpose(np.argsort(others + order)).ravel()


def product_matrix(
    states: Sequence[tuple[Wires, Array]], matrices: Sequence[tuple[Wires, Array]], num_wires: int
) -> DensityMatrix:
    """As `product_state`, where some parts are density matrices."""

    def columns(wires: Wires) -> Wires:
        return tuple(num_wires + wire for wire in wires)

    # Flattened, a matrix is a state with a wire for each bit of its row and of its column.
    parts = [(wires + columns(wires), rho.ravel()) for wires, rho in matrices]
    for wires, amplitudes in states:
        parts += [(wires, amplitudes), (columns(wires), amplitudes.conj())]
    flat: Any = product_state(parts, 2 * num_wires)
    return DensityMatrix(flat.reshape(1 << num_wires, 1 << num_wires))


def mottonen(state: Any, wires: Any) -> list[Gate]:
    """The unitary M of PennyLane's `MottonenStatePreparation`, in a gate for each wire.

    M's angles have no derivative where amplitudes are zero, although M|0⟩ = `state` has one. So a
    traced state gets the unitary M R† W, in which R = RY(π/2) on each wire and W prepares
    R M† `state`. That is the uniform state, where W = R and its angles are smooth. The product thus
    equals M, and its first column equals `state` whatever derivative M's angles are given.
    """
    wires = as_wires(wires, "A state preparation")
    if not is_traced(state):
        return _rotation_tree(np.asarray(state, complex), wires)
    state = amplitudes_of(state * (1 + 0j), normalize=True)
    own_wires = tuple(range(len(wires)))
    to_uniform = [adjoint(_rotation_tree(state, own_wires)), RY(np.pi / 2, own_wires)]
    uniform = run.state(Circuit(len(wires), to_uniform), state)
    return [*_rotation_tree(uniform, wires), RY(-np.pi / 2, wires), *_rotation_tree(state, wires)]


def _rotation_tree(state: Any, wires: Wires) -> list[Gate]:
    """Each wire in turn splits the weight of every branch in two. The phases come last."""
    moduli, phases = _polar(state.real, state.imag)
    gates = [Diagonal(phases, wires)]
    for position in reversed(range(len(wires))):
        moduli, half_angles = _polar(moduli[0::2], moduli[1::2])
        gates.append(MuxRY(2 * half_angles, wires[:position], wires[position]))
    return gates[::-1]


def _polar(x: Any, y: Any) -> tuple[Any, Any]:
    """The radius and angle of points. Both count as constants near the origin."""
    if not is_traced(x):
        return np.hypot(x, y), np.arctan2(y, x)
    fixed_x, fixed_y = jax.lax.stop_gradient((x, y))
    radius, angle = jnp.hypot(fixed_x, fixed_y), jnp.arctan2(fixed_y, fixed_x)
    # An angle's derivative is 1 / radius, which multiplies the rounding of the state.
    is_smooth = radius > np.sqrt(jnp.finfo(radius.dtype).eps)
    x, y = jnp.where(is_smooth, x, 1), jnp.where(is_smooth, y, 0)
    return (
        jnp.where(is_smooth, jnp.sqrt(x * x + y * y), radius),
        jnp.where(is_smooth, jnp.arctan2(y, x), angle),
    )
