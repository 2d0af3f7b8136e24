"""Functions of states. Each takes a circuit in place of a state, and broadcasts over batches."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from qjax._analysis.entropy import gram, schmidt_entropy
from qjax._analysis.spectral import mixed_entropy, mixed_fidelity
from qjax._api import run
from qjax._api.arguments import Source, as_state, check_source, complex_dtype, is_mixed
from qjax._arrays.indexing import reorder_wires
from qjax._arrays.planes import MAX_WIRES
from qjax._caching import bounded_jit
from qjax._circuit.circuit import Circuit
from qjax._circuit.values import as_numbers, broadcast_batches
from qjax._circuit.wires import Wires, WiresLike, as_count, as_width, as_wires, check_in_range

if TYPE_CHECKING:
    from jaxtyping import Complex, Float


def state_of(source: Any, what: str) -> Array:
    """A circuit's final state, or a checked state, as a complex array."""
    if isinstance(source, Circuit):
        return run.state(source)
    state, _ = as_state(source, what)
    return jnp.asarray(state).astype(complex_dtype(state))


def squared_modulus(values: Array) -> Array:
    """Smooth at zero, where `abs` is not."""
    return jnp.square(values.real) + jnp.square(values.imag)


def _num_wires(state: Array) -> int:
    return state.shape[-1].bit_length() - 1


def _over_one_batch(arrays: list[Array], owner: str) -> list[Array]:
    batch = broadcast_batches(arrays)
    if batch is None:
        batches = [array.shape[:-1] for array in arrays]
        raise ValueError(
            f"The batches given to {owner} must broadcast, but have shapes {batches}. "
            "For every pair, index one of them with [:, None]."
        )
    return [jnp.broadcast_to(array, batch + array.shape[-1:]) for array in arrays]


def overlap(a: Source, b: Source) -> Complex[Array, "*batch"]:
    """`⟨a|b⟩`, of two states or circuits.

    >>> qj.overlap(np.array([0, 1j]), qj.Circuit(1, [qj.X(0)])).imag
    Array(-1., dtype=float32)
    """
    left, right = state_of(a, "a"), state_of(b, "b")
    _check_equal_widths(left, right)
    left, right = _over_one_batch([left, right], "overlap")
    return (left.conj() * right).sum(axis=-1)


def fidelity(a: Source, b: Source) -> Float[Array, "*batch"]:
    """`|⟨a|b⟩|²`, of two states or circuits. For mixed ones it is `(Tr √(√ρ σ √ρ))²`.

    >>> round(float(qj.fidelity(qj.Circuit(1), qj.Circuit(1, [qj.H(0)]))), 3)
    0.5
    """
    if not is_mixed(a) and not is_mixed(b):
        return squared_modulus(overlap(a, b))
    pair = [_whole(a, "a"), _whole(b, "b")]
    _check_equal_widths(*pair)
    flat = [lax.collapse(x, x.ndim - 2) if is_mixed(s) else x for x, s in zip(pair, (a, b))]
    size, (left, right) = pair[0].shape[-1], _over_one_batch(flat, "fidelity")
    if is_mixed(a) and is_mixed(b):
        return mixed_fidelity(*(x.reshape(*x.shape[:-1], size, size) for x in (left, right)))
    rho, state = (left, right) if is_mixed(a) else (right, left)
    projector = state[..., :, None] * state.conj()[..., None, :]
    return (projector.reshape(rho.shape).conj() * rho).real.sum(axis=-1)


def _whole(source: Source, what: str) -> Array:
    """The state vector, or if there is none the density matrix."""
    if not is_mixed(source):
        return state_of(source, what)
    return _reduced(source, range(check_source(source).circuit.num_wires), "fidelity")


def _check_equal_widths(a: Array, b: Array) -> None:
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"a and b must be of equal width, but have {_num_wires(a)} and {_num_wires(b)} wires."
        )


def tensor(*states: Source) -> Complex[Array, "*batch 2**n"]:
    """The product state, with the first state on the first wires.

    >>> qj.tensor(qj.basis_state([1]), qj.basis_state([0])).real
    Array([0., 0., 1., 0.], dtype=float32)
    """
    if not states:
        raise TypeError("tensor takes one or more states, but got none.")
    factors = [state_of(state, f"State {i} of tensor") for i, state in enumerate(states)]
    as_width(sum(map(_num_wires, factors)), "The number of wires of the product state", MAX_WIRES)

    def product(a: Array, b: Array) -> Array:
        return lax.collapse(a[..., :, None] * b[..., None, :], a.ndim - 1)

    return functools.reduce(product, _over_one_batch(factors, "tensor"))


def _bipartition(source: Source, wires: WiresLike, owner: str) -> Array:
    """The amplitudes as a matrix: a row for each outcome on `wires`, a column for the others'."""
    state, kept = state_of(source, f"state of {owner}"), as_wires(wires, owner)
    n, batch = _num_wires(state), state.shape[:-1]
    check_in_range(kept, n, owner)
    return _with_leading(state, kept).reshape(*batch, 1 << len(kept), 1 << (n - len(kept)))


@bounded_jit(1)
def _with_leading(state: Array, wires: Wires) -> Array:
    held = range(_num_wires(state))
    target = [*wires, *(wire for wire in held if wire not in wires)]
    return jnp.vectorize(lambda one: reorder_wires(one, held, target), signature="(n)->(n)")(state)


def _reduced(source: Source, wires: WiresLike, owner: str) -> Array:
    """The density matrix of `wires`."""
    if not is_mixed(source):
        return gram(_bipartition(source, wires, owner))
    return run.reduced_state(check_source(source), wires, owner)


def _smaller_side(matrix: Array) -> Array:
    """Both parts of a pure state have the same spectrum."""
    return matrix if matrix.shape[-2] <= matrix.shape[-1] else matrix.mT


def density_matrix(state: Source, wires: WiresLike) -> Complex[Array, "*batch d d"]:
    """The reduced density matrix ρ of `wires`, the first of which is its most significant bit.

    >>> qj.density_matrix(qj.basis_state([0, 1]), 1).real
    Array([[0., 0.],
           [0., 1.]], dtype=float32)
    """
    kept = as_wires(wires, "density_matrix")
    if 2 * len(kept) > MAX_WIRES:
        raise ValueError(
            f"density_matrix takes at most {MAX_WIRES // 2} wires, but got {len(kept)}. "
            "For a pure state, purity and entropy take any number."
        )
    return _reduced(state, kept, "density_matrix")


def purity(state: Source, wires: WiresLike) -> Float[Array, "*batch"]:
    """`Tr ρ²` of the reduced state of `wires`.

    >>> round(float(qj.purity(qj.Circuit(2, [qj.H(0), qj.CNOT((0, 1))]), 0)), 3)
    0.5
    """
    if is_mixed(state):
        reduced = _reduced(state, wires, "purity")
    else:
        reduced = gram(_smaller_side(_bipartition(state, wires, "purity")))
    return squared_modulus(reduced).sum(axis=(-2, -1))


def entropy(state: Source, wires: WiresLike) -> Float[Array, "*batch"]:
    """`-Tr ρ ln ρ` of the reduced state of `wires`, in nats.

    Its gradient is finite and right at pure and at degenerate states.

    >>> round(float(qj.entropy(qj.Circuit(2, [qj.H(0), qj.CNOT((0, 1))]), 0)), 3)
    0.693
    """
    if is_mixed(state):
        return mixed_entropy(_reduced(state, wires, "entropy"))
    return schmidt_entropy(_smaller_side(_bipartition(state, wires, "entropy")))


def bloch_vector(state: Source, wire: int) -> Float[Array, "*batch 3"]:
    """`(⟨X⟩, ⟨Y⟩, ⟨Z⟩)` of one wire.

    >>> qj.bloch_vector(qj.basis_state([0, 1]), 1)
    Array([ 0.,  0., -1.], dtype=float32)
    """
    rho = _reduced(state, as_count(wire, "wire of bloch_vector"), "bloch_vector")
    coherence, polarisation = 2 * rho[..., 1, 0], rho[..., 0, 0] - rho[..., 1, 1]
    return jnp.stack([coherence.real, coherence.imag, polarisation.real], axis=-1)


def gate_fidelity(
    circuit: Circuit | ArrayLike, target: Circuit | ArrayLike
) -> Float[Array, "*batch"]:
    """`|Tr(V†U)|² / d²`, which is 1 where U and V differ by a phase at most.

    Each argument is a circuit, or a matrix of shape `(..., d, d)`.

    >>> qj.gate_fidelity(qj.Circuit(1, [qj.X(0)]), np.array([[0, 1j], [1j, 0]]))
    Array(1., dtype=float32)
    """
    u, v = _matrix_of(circuit, "circuit"), _matrix_of(target, "target")
    size = u.shape[-1]
    if v.shape[-1] != size:
        raise ValueError(f"target must have shape (..., {size}, {size}), but has shape {v.shape}.")
    u, v = _over_one_batch([lax.collapse(m, m.ndim - 2) for m in (u, v)], "gate_fidelity")
    return squared_modulus((v.conj() * u).sum(axis=-1) / size)


def _matrix_of(value: Any, what: str) -> jax.Array:
    if isinstance(value, Circuit):
        return run.unitary(value)
    matrix = jnp.asarray(as_numbers(value, f"{what} of gate_fidelity, unless a Circuit,"))
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(
            f"{what} of gate_fidelity must be a Circuit or have shape (..., d, d), but has shape "
            f"{matrix.shape}. For states, use fidelity."
        )
    return matrix.astype(complex_dtype(matrix))
