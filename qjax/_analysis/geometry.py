"""How far apart the states of a family are: kernels, the metric and the natural gradient."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from qjax._analysis.states import state_of
from qjax._circuit.values import is_traced
from qjax._simulate import Source

if TYPE_CHECKING:
    import optax

Family = Callable[[Any], Source]


def _one_state(family: Family, argument: Any, name: str) -> Array:
    if not callable(family):
        raise TypeError(f"{name} must be a function that returns a Circuit, but got {family!r}.")
    state = state_of(family(argument), f"The result of {name}")
    if state.ndim != 1:
        raise ValueError(
            f"{name} must return one circuit or state, but returned shape {state.shape}."
        )
    return state


def _as_reals(states: Array) -> Array:
    """Vectors whose dot product is `Re⟨a|b⟩`."""
    return jnp.concatenate([states.real, states.imag], axis=-1)


def _dots(a: Array, b: Array) -> Array:
    return jnp.inner(a, b, precision=lax.Precision.HIGHEST)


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
        return jax.vmap(lambda x: _one_state(feature_map, x, "feature_map"))(samples)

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


@jax.jit
def _fidelities(left: Array, right: Array) -> Array:
    real, imaginary = (_dots(_as_reals(a), _as_reals(right)) for a in (left, 1j * left))
    return jnp.square(real) + jnp.square(imaginary)


@jax.jit
def _own_fidelities(states: Array) -> Array:
    # The overlaps' real part is symmetric and their imaginary part antisymmetric, so their sum,
    # which is one real product, holds both.
    both = _dots(_as_reals((1 + 1j) * states), _as_reals(states))
    return (jnp.square(both + both.T) + jnp.square(both - both.T)) / 4


def metric_tensor(make_circuit: Family, params: Any) -> Float[Array, "size size"]:
    """The Fubini–Study metric `Re(⟨∂ᵢψ|∂ⱼψ⟩ - ⟨∂ᵢψ|ψ⟩⟨ψ|∂ⱼψ⟩)` of `make_circuit(params)`.

    It is a quarter of the quantum Fisher information, in full, of the normalised state. `params`
    is any pytree of real numbers, in the order of `ravel_pytree`. One state is held for each.

    >>> qj.metric_tensor(lambda t: qj.Circuit(2, [qj.RY(t, range(2))]), jnp.zeros(2)).round(3)
    Array([[0.25, 0.  ],
           [0.  , 0.25]], dtype=float32)
    """
    for leaf in jax.tree.leaves(params):
        if not jnp.issubdtype(dtype := jnp.result_type(leaf), jnp.floating):
            raise TypeError(
                f"params of metric_tensor must be real floating-point numbers, but one is {dtype}. "
                "Write 1.0 for 1, and split a complex number in two."
            )
    flat, unravel = ravel_pytree(params)

    def along(direction: Array) -> tuple[Array, Array]:
        return jax.jvp(
            lambda p: _one_state(make_circuit, unravel(p), "make_circuit"), (flat,), (direction,)
        )

    return _metric(*jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(flat), dtype=flat.dtype)))


@jax.jit
def _metric(state: Array, derivatives: Array) -> Array:
    rows, unseen = _as_reals(derivatives), _as_reals(jnp.stack([state, 1j * state]))
    norm, along = jnp.square(unseen[0]).sum(), _dots(rows, unseen)
    return (_dots(rows, rows) - _dots(along, along) / norm) / norm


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
        return unravel(jnp.linalg.solve(damped, flat).astype(flat.dtype))

    return optax.stateless(precondition)
