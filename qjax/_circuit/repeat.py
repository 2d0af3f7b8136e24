"""`repeat`: one layer, traced once and run many times."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Var, jaxpr_as_fun

from qjax._circuit.circuit import Gates, flatten
from qjax._circuit.nodes import Repeat, Stacked, deepest_nesting
from qjax._circuit.tracing import Skeleton, split_traced
from qjax._circuit.wires import as_count

MAX_NESTING = 16
MAX_TIMES = 2**31 - 1  # a scan counts in 32 bits


def repeat(layer: Callable[..., Gates], *stacked: Any, times: int | None = None) -> Repeat:
    """`layer(*slices)` for each slice of the leading axis of `stacked`, or `layer()` `times` times.

    `layer` runs once in Python, so compile time does not grow with the number of passes, and
    every pass has the same gates on the same wires. It may close over values that all passes
    share; those get gradients too.

    >>> weights = jnp.ones((100, 3))
    >>> qj.Circuit(3, qj.repeat(lambda w: [qj.RY(w, range(3)), qj.CZ(qj.chain(3))], weights))
    Circuit(3 wires, 500 gates)
    """
    if not callable(layer):
        raise TypeError(
            f"layer of repeat must be a function that returns gates, but got {layer!r}. "
            "Write repeat(lambda: gates, times=n)."
        )
    times = _num_passes(stacked, times)
    skeletons: list[Skeleton] = []

    def traced_leaves(*slices: Any) -> list[jax.Array]:
        leaves, skeleton = split_traced(flatten(layer(*slices)))
        skeletons.append(skeleton)
        return leaves

    closed = jax.make_jaxpr(traced_leaves)(*jax.tree.map(_one_slice, stacked))
    (skeleton,) = skeletons
    nesting = 1 + deepest_nesting(skeleton.fill(closed.out_avals))
    if nesting > MAX_NESTING:
        raise ValueError(f"repeat nests at most {MAX_NESTING} deep. Merge the inner repeats.")

    # Only what depends on the slices is stacked: the rest is held once, however many passes.
    varies = _depends_on_inputs(closed.jaxpr)
    out_axes = [0 if flag else None for flag in varies]
    evaluate = jax.vmap(jaxpr_as_fun(closed), out_axes=out_axes, axis_size=times)
    values = evaluate(*map(jnp.asarray, jax.tree.leaves(stacked)))
    leaves = (Stacked(value, nesting) if flag else value for value, flag in zip(values, varies))
    return Repeat(skeleton.fill(leaves), times, nesting)


def _num_passes(stacked: tuple[Any, ...], times: int | None) -> int:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(stacked)]
    if () in shapes:
        raise ValueError(
            "Each leaf of the stacked arguments of repeat needs a leading axis of passes, but one "
            "is a scalar. Pass arrays, not lists, and let layer close over what the passes share."
        )
    lengths = [shape[0] for shape in shapes]
    if times is not None:
        lengths.append(as_count(times, "times of repeat"))
    if not lengths:
        raise ValueError("repeat needs stacked arrays or times=, to know how often to run layer.")
    if len(set(lengths)) > 1:
        raise ValueError(
            f"The stacked arguments of repeat, and times, must be of equal length, but the "
            f"lengths are {lengths}."
        )
    if lengths[0] > MAX_TIMES:
        raise ValueError(f"times of repeat is at most {MAX_TIMES}, but got {lengths[0]}.")
    return lengths[0]


def _one_slice(leaf: Any) -> jax.Array:
    """A value of the type of one slice, its sharding included."""
    leaf = jnp.asarray(leaf)
    return leaf[0] if len(leaf) else jnp.zeros_like(leaf, shape=leaf.shape[1:])


def _depends_on_inputs(jaxpr: Jaxpr) -> list[bool]:
    """For each output of a traced function, whether its arguments have any part in it."""
    reached = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if any(isinstance(atom, Var) and atom in reached for atom in equation.invars):
            reached.update(equation.outvars)
    return [isinstance(atom, Var) and atom in reached for atom in jaxpr.outvars]
