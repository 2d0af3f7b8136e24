"""What the NNX and linen layers share. Imports neither."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from qjax._circuit.values import widen
from qjax._circuit.wires import as_count, is_sequence

WeightShape = int | Sequence[int]
WeightShapes = WeightShape | Mapping[str, WeightShape]
Initializer = Callable[..., Any]
Initializers = Initializer | Mapping[str, Initializer]

uniform_angles: Initializer = jax.nn.initializers.uniform(2 * math.pi)


def make_weights(
    shapes: WeightShapes,
    init: Initializers,
    make: Callable[[str, Initializer, tuple[int, ...]], Any],
) -> Any:
    """`make(name, initialiser, shape)` for one shape, or a dict of that for a dict of shapes."""
    named = shapes if isinstance(shapes, Mapping) else {"weights": shapes}
    inits = init if isinstance(init, Mapping) else dict.fromkeys(named, init)
    if set(inits) - set(named) or not all(map(callable, inits.values())):
        raise ValueError(
            "init must be an initialiser, called as init(key, shape, dtype), or a dict of them "
            f"for some of {sorted(named)}, but got {init!r}."
        )
    # Sorted, so that the order in which a dict was written does not change the values drawn.
    weights = {
        name: make(name, inits.get(name, uniform_angles), _as_shape(named[name]))
        for name in sorted(named)
    }
    return weights if isinstance(shapes, Mapping) else weights["weights"]


def _as_shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if is_sequence(shape) else (shape,)
    return tuple(as_count(size, "A size in weight_shapes") for size in sizes)


def map_samples(fn: Callable[..., Any], weights: Any, inputs: ArrayLike, sample_ndim: int) -> Any:
    """`fn(weights, x)` for each `x` made of the last `sample_ndim` axes of `inputs`."""
    # Integers stay integers, because `fn` may index with them.
    samples = widen(jnp.asarray(inputs), keep_integers=True)
    weights = jax.tree.map(lambda weight: widen(weight, keep_integers=True), weights)
    if samples.ndim < as_count(sample_ndim, "sample_ndim"):
        raise ValueError(
            f"The input of QuantumLayer must have at least sample_ndim={sample_ndim} axes, but "
            f"has shape {samples.shape}. Use sample_ndim=0 for scalar samples."
        )
    for _ in range(samples.ndim - sample_ndim):
        fn = jax.vmap(fn, in_axes=(None, 0))
    return fn(weights, samples)
