"""How far apart the states of a family are: kernels, the metric and the natural gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.flatten_util import ravel_pytree

from qjax._analysis.states import state_of
from qjax._api import run
from qjax._api.arguments import Source, complex_dtype
from qjax._arrays.sums import row_products
from qjax._caching import bounded_jit
from qjax._circuit.circuit import Circuit
from qjax._circuit.tracing import Skeleton, split_traced
from qjax._circuit.values import is_traced, widen
from qjax._dynamic.methods import is_dynamic
from qjax._shots.shift_rules import Spectrum, separate_angles, shift_table

if TYPE_CHECKING:
    import optax
    from jaxtyping import Float

Family = Callable[[Any], Source]

# With more shifted circuits than this for each parameter, forward mode is the faster way.
_SHIFTS_A_PARAMETER = 3


def _one_state(source: Source, name: str) -> Array:
    state = state_of(source, f"The result of {name}")
    if state.ndim != 1:
        raise ValueError(
            f"{name} must return one circuit or state, but returned shape {state.shape}."
        )
    return state


def _real_vectors(states: Array) -> Array:
    """Vectors whose dot product is `Re⟨a|b⟩`."""
    return jnp.concatenate([states.real, states.imag], axis=-1)


def kernel_matrix(feature_map: Family, xs: Any, ys: Any = None) -> Float[Array, "xs ys"]:
    """The fidelity of `feature_map(x)` and `feature_map(y)` for every pair; `ys` defaults to `xs`.

    `feature_map` returns one sample's circuit or state. Samples lie along the first axis of an
    array, or of each array of a tuple or dict. Each is simulated once, and all are held at once.

    >>> xs = jnp.array([0.0, np.pi / 2])
    >>> qj.kernel_matrix(lambda x: qj.Circuit(1, [qj.RY(x, 0)]), xs).round(3)
    Array([[1. , 0.5],
           [0.5, 1. ]], dtype=float32)
    """

    def states(samples: Any, name: str) -> Array:
        samples = jnp.asarray(samples) if isinstance(samples, list) else samples
        if not all(map(np.ndim, jax.tree.leaves(samples))):
            raise ValueError(f"{name} must have a first axis of samples, but holds a scalar.")
        return jax.vmap(lambda x: _one_state(feature_map(x), "feature_map"))(samples)

    left = states(xs, "xs")
    if ys is None:
        return _own_fidelities(left)
    right = states(ys, "ys")
    if left.shape[1] != right.shape[1]:
        raise ValueError(
            f"feature_map must give states of one size, but gives {left.shape[1]} amplitudes for "
            f"xs and {right.shape[1]} for ys. Give them the same number of features."
        )
    return _fidelities(left, right)


@bounded_jit()
def _fidelities(left: Array, right: Array) -> Array:
    # Re⟨i a|b⟩ is Im⟨a|b⟩, so both parts are real matrix products.
    real = row_products(_real_vectors(left), _real_vectors(right))
    imaginary = row_products(_real_vectors(1j * left), _real_vectors(right))
    return jnp.square(real) + jnp.square(imaginary)


@bounded_jit()
def _own_fidelities(states: Array) -> Array:
    # The overlaps' real part is symmetric and their imaginary part antisymmetric, so their sum,
    # which is one real product, holds both.
    both = row_products(_real_vectors((1 + 1j) * states), _real_vectors(states))
    return (jnp.square(both + both.T) + jnp.square(both - both.T)) / 4


def metric_tensor(make_circuit: Family, params: Any) -> Float[Array, "size size"]:
    """The Fubini–Study metric `Re(⟨∂ᵢψ|∂ⱼψ⟩ - ⟨∂ᵢψ|ψ⟩⟨ψ|∂ⱼψ⟩)` of `make_circuit(params)`.

    It is a quarter of the quantum Fisher information, in full, of the normalised state. `params`
    is any pytree of real numbers, in the order of `ravel_pytree`. One to three states are
    held for each.

    >>> qj.metric_tensor(lambda t: qj.Circuit(2, [qj.RY(t, range(2))]), jnp.zeros(2)).round(3)
    Array([[0.25, 0.  ],
           [0.  , 0.25]], dtype=float32)
    """
    for leaf in jax.tree.leaves(params):
        dtype = jnp.result_type(leaf)
        if not jnp.issubdtype(dtype, jnp.floating):
            raise TypeError(
                f"params of metric_tensor must be real floating-point numbers, but one is {dtype}. "
                "Write 1.0 for 1, and split a complex number in two."
            )
    flat, unravel = ravel_pytree(jax.tree.map(widen, params))

    def family(flat: Array) -> Source:
        return make_circuit(unravel(flat))

    metric = _metric_by_shifts(family, flat)
    if metric is None:
        metric = _metric(*_derivatives(lambda p: _one_state(family(p), "make_circuit"), flat))
    return metric


def _derivatives(function: Callable[[Array], Array], flat: Array) -> tuple[Array, Array]:
    """A function's value, and a row for its derivative by each entry of `flat`."""
    along = jax.vmap(lambda direction: jax.jvp(function, (flat,), (direction,)), out_axes=(None, 0))
    return along(jnp.eye(len(flat), dtype=flat.dtype))


def _metric_by_shifts(family: Family, flat: Array) -> Array | None:
    """The metric from one batch of circuits with an angle shifted in each, or None.

    Forward mode builds each fused matrix once for every parameter, where this batch shares them
    all. It needs gates with shift rules, and pays off unless many gates share a parameter.
    """
    traces: list[tuple[Skeleton, list[Spectrum], np.dtype]] = []

    def traced_angles(flat: Array) -> list[Array]:
        source = family(flat)
        # A shift rule is for a state that is linear in each gate, and a post-selected one is not.
        if not isinstance(source, Circuit) or is_dynamic(source):
            return []
        circuit, rules = separate_angles(source)
        leaves, skeleton = split_traced(circuit)
        own_rules = [rule for rule, kept in zip(rules, skeleton.constants) if kept is None]
        spectra = [rule for rule in own_rules if isinstance(rule, Spectrum)]
        if len(spectra) < len(own_rules):
            return []
        dtype = complex_dtype(source)
        traces.append((skeleton, spectra, dtype))
        return [leaf.astype(np.finfo(dtype).dtype) for leaf in leaves]

    closed, shapes = jax.make_jaxpr(traced_angles, return_shape=True)(flat)
    if not traces:
        return None
    ((skeleton, spectra, dtype),) = traces
    rows = sum(shape.size * spectrum.gaps for shape, spectrum in zip(shapes, spectra))
    if not 0 < rows <= _SHIFTS_A_PARAMETER * len(flat):
        return None
    rules = [spectrum.state_rule() for spectrum in spectra]
    entries, shifts, weights = shift_table(rules, [shape.size for shape in shapes])
    _, unravel = ravel_pytree([jnp.zeros_like(shape) for shape in shapes])

    def flat_angles(flat: Array) -> Array:
        angles, _ = ravel_pytree(jaxpr_as_fun(closed)(flat))
        return angles

    angles, jacobian = _derivatives(flat_angles, flat)

    def shifted_state(entry: Any, shift: Any) -> Array:
        is_shifted = jnp.arange(len(angles)) == entry
        moved = unravel(angles + shift * is_shifted)
        return run.state(skeleton.fill(moved), dtype=dtype)

    # The last of the batch is the state itself.
    batch = (np.pad(column, (0, 1)) for column in (entries, shifts.astype(angles.dtype)))
    states = jax.vmap(shifted_state)(*batch)
    by_shift = _metric(states[-1], states[:-1] * weights[:, None].astype(states.dtype))
    # The chain rule takes the metric from the gates' angles to the parameters.
    return row_products(row_products(jacobian[:, entries], by_shift), jacobian[:, entries])


@bounded_jit()
def _metric(state: Array, derivatives: Array) -> Array:
    rows = _real_vectors(derivatives)
    # A change along ψ or iψ alters only the norm or the phase, so it is projected out.
    unseen = _real_vectors(jnp.stack([state, 1j * state]))
    norm = jnp.square(unseen[0]).sum()
    along = row_products(rows, unseen)
    return (row_products(rows, rows) - row_products(along, along) / norm) / norm


def natural_gradient(make_circuit: Family, damping: float = 1e-3) -> "optax.GradientTransformation":
    """An optax transformation that turns a gradient `g` into `(metric + damping · I)⁻¹ g`.

    Chain it before an optimiser, and pass the parameters to `update`.

    >>> import optax
    >>> ansatz = lambda t: qj.Circuit(1, [qj.RY(t, 0)])
    >>> optimiser = optax.chain(qj.natural_gradient(ansatz), optax.sgd(0.1))
    >>> updates, _ = optimiser.update(1.0, optimiser.init(0.5), params=0.5)
    >>> round(float(updates), 2)
    -0.4
    """
    import optax  # here, as it is slow to import

    if not is_traced(damping) and not damping > 0:
        raise ValueError(
            f"damping must be above zero, as most metrics are singular, but got {damping}."
        )

    def precondition(gradients: Any, params: Any) -> Any:
        if params is None:
            raise ValueError(
                "natural_gradient needs the parameters: call update(gradients, state, params)."
            )
        flat, unravel = ravel_pytree(gradients)
        metric = metric_tensor(make_circuit, params)
        damped = metric + damping * jnp.eye(len(metric), dtype=metric.dtype)
        return unravel(jnp.linalg.solve(damped, widen(flat)).astype(flat.dtype))

    return optax.stateless(precondition)
