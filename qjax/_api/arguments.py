"""Checking a source, and settling the dtype that it is run in."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from qjax._arrays.xla import HIGHEST
from qjax._backends.choice import Simulation
from qjax._circuit.circuit import Circuit, first_channel, structure_of
from qjax._circuit.mistakes import explained
from qjax._circuit.mixed import DensityMatrix
from qjax._circuit.nodes import Node
from qjax._circuit.observables import Observable
from qjax._circuit.values import as_numbers, is_traced, last_axis_size, real_dtype_of
from qjax._circuit.wires import MAX_CIRCUIT_WIRES, as_width
from qjax._sharding.mesh import split_of
from qjax._sharding.split import WHOLE

Source = Circuit | DensityMatrix | ArrayLike
Initial = DensityMatrix | ArrayLike | None

# A density matrix may have been typed with few digits, or summed in single precision. These bounds
# can be loose, because a batch of d normalised states has a "purity" of d, which is 2 or more.
_DENSITY_TOLERANCE = 1e-3
_HIGHEST_PURITY = 1 + 1e-2


def as_state(
    value: Any, what: str, num_wires: int | None = None, any_rows: bool = False
) -> tuple[Any, int]:
    """`value` as a state or a batch of them, and its number of wires.

    `any_rows` is for a linear map, which may well be applied to the rows of a density matrix.
    """
    if isinstance(value, DensityMatrix):
        raise TypeError(
            f"{what} must be a state vector, but is a DensityMatrix, which has no amplitudes. "
            "Use density_matrix, probs, expval or fidelity."
        )
    if _is_gates(value):
        raise TypeError(
            f"{what} must be a Circuit or a state, but is gates. Write Circuit(n, gates), and pass "
            "it before any observable."
        )
    if not isinstance(value, list | tuple | range | np.ndarray | jax.Array):
        wanted = "a Circuit or a state" if what == "source" else "a state"
        raise TypeError(f"{what} must be {wanted}, but got {explained(value, _fix_for(value))}")
    if isinstance(value, np.ndarray) and value.dtype != object:
        state = value  # `as_numbers` would copy it, and a state may be large.
    else:
        state = as_numbers(value, what)
    size = last_axis_size(state)
    if num_wires is not None and size != 1 << num_wires:
        raise ValueError(
            f"{what} must have shape (..., {1 << num_wires}) for {num_wires} wires, but has shape "
            f"{np.shape(state)}. amplitudes(x, {num_wires}) pads a shorter vector."
        )
    if size < 2 or size.bit_count() != 1:
        raise ValueError(
            f"{what} must be a state of shape (..., 2**n), but has shape {np.shape(state)}. "
            "amplitudes(x) pads a vector to a power of two."
        )
    if not any_rows:
        _check_not_density_matrix(state, what)
    width = as_width(size.bit_length() - 1, f"The number of wires of {what}", MAX_CIRCUIT_WIRES)
    return state, width


def _as_any_state(value: Any, what: str, num_wires: int | None, any_rows: bool) -> tuple[Any, int]:
    """As `as_state`, for a pure state or a mixed one."""
    if not isinstance(value, DensityMatrix):
        return as_state(value, what, num_wires, any_rows)
    if num_wires not in (None, value.num_wires):
        size = 1 << num_wires
        raise ValueError(
            f"{what} must have shape (..., {size}, {size}) for {num_wires} wires, but has shape "
            f"{np.shape(value.matrix)}. Take its Kronecker product with the other wires' state."
        )
    return value, value.num_wires


def is_mixed(source: Source) -> bool:
    if isinstance(source, Circuit):
        return first_channel(structure_of(source)) is not None
    return isinstance(source, DensityMatrix)


def mixed_state_error(simulation: Simulation) -> ValueError:
    channel = first_channel(simulation.circuit.gates)
    cause = "starts from a DensityMatrix" if channel is None else f"holds {channel.name}"
    return ValueError(
        f"A state vector is needed, but the result is a mixed state, because the circuit {cause}. "
        "Use density_matrix(circuit, wires), probs or expval."
    )


def _fix_for(value: Any) -> str:
    """For what is neither a circuit nor a state."""
    if callable(value):
        return "Call it, and pass the Circuit that it returns."
    if value is None:
        return "A function must return the Circuit that it builds."
    if isinstance(value, Observable):
        return "The circuit comes first, as in expval(circuit, observable)."
    return "A state is an array of amplitudes, such as basis_state([0, 1])."


def _is_gates(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(item, Node | Circuit) for item in value)
    return isinstance(value, Node)


def _check_not_density_matrix(state: Any, what: str) -> None:
    """Refuses a density matrix, whose rows would otherwise be read as a batch of states.

    No batch of normalised states looks like one: its entries are too large. A traced array passes.
    """
    if is_traced(state) or np.ndim(state) < 2 or state.shape[-1] != state.shape[-2]:
        return
    with jax.ensure_compile_time_eval():
        traces = np.asarray(state.trace(axis1=-2, axis2=-1), complex)
    if not traces.size or not np.allclose(traces, 1, atol=_DENSITY_TOLERANCE):
        return
    matrices = np.asarray(state, complex)
    purities = np.square(np.abs(matrices)).sum(axis=(-2, -1))
    is_hermitian = np.allclose(matrices, matrices.conj().mT, atol=_DENSITY_TOLERANCE)
    if is_hermitian and (purities < _HIGHEST_PURITY).all():
        raise ValueError(
            f"{what} must be a pure state or a batch of them, but this array of shape "
            f"{state.shape} is a density matrix. Write DensityMatrix(rho)."
        )


def complex_dtype(values: Any, dtype: DTypeLike | None = None) -> np.dtype:
    """The dtype of states made from the arrays in the pytree `values`."""
    widest = np.dtype(jax.dtypes.canonicalize_dtype(np.complex128))
    if dtype is not None:
        chosen = np.dtype(dtype)
        if chosen not in (np.complex64, np.complex128):
            raise ValueError(f"dtype must be complex64 or complex128, but got {chosen}.")
        if chosen.itemsize > widest.itemsize:
            raise ValueError(
                "dtype=complex128 needs JAX's x64 mode. Set the environment variable "
                "JAX_ENABLE_X64=1, or use complex64."
            )
        return chosen
    return np.promote_types(real_dtype_of(values), np.complex64)


def check_source(
    source: Source,
    initial: Any = None,
    dtype: DTypeLike | None = None,
    precision: Any = None,
    mesh: Any = None,
    any_rows: bool = False,
) -> Simulation:
    """The arguments that the verbs share. A state becomes an empty circuit that starts there."""
    if not isinstance(source, Circuit):
        if initial is not None:
            raise ValueError("initial is where a circuit starts, but source is already a state.")
        initial, num_wires = _as_any_state(source, "source", None, any_rows)
        source = Circuit(num_wires)
    elif initial is not None:
        initial, _ = _as_any_state(initial, "initial", source.num_wires, any_rows)
    mesh = None if split_of(mesh) == WHOLE else mesh
    dtype = complex_dtype((source, initial), dtype)
    return Simulation(source, initial, dtype, HIGHEST if precision is None else precision, mesh)
