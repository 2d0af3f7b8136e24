"""A circuit as a Flax NNX module. Needs the extra `flax`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike, DTypeLike

from qjax._api.flax_layer import (
    Initializer,
    Initializers,
    WeightShapes,
    make_weights,
    map_samples,
    uniform_angles,
)

__all__ = ["QuantumLayer"]


class QuantumLayer(nnx.Module):
    """A layer that holds `weights`, and computes `fn(weights, x)` for each sample `x`.

    Floats and integers of under 32 bits reach `fn` as float32 and int32.

    Args:
        fn: The model for one sample. It may return any pytree of arrays.
        weight_shapes: A shape, or a dict of shapes, which makes `weights` a dict.
        rngs: The weights are drawn from its `params` stream.
        init: A Flax initialiser, or a dict of them by name. The default is uniform on [0, 2π).
        sample_ndim: How many of the input's last axes are one sample. The others are mapped over.
        param_dtype: The dtype of the weights.

    >>> from flax import nnx
    >>> def model(weights, x):
    ...     gates = [qj.RX(x, range(2)), qj.templates.basic_entangler(weights)]
    ...     return qj.expval(qj.Circuit(2, gates), qj.Z(range(2)))
    >>> layer = qj.nnx.QuantumLayer(model, (3, 2), rngs=nnx.Rngs(0))
    >>> layer(jnp.ones((32, 2))).shape
    (32, 2)
    """

    def __init__(
        self,
        fn: Callable[[Any, jax.Array], Any],
        weight_shapes: WeightShapes,
        *,
        rngs: nnx.Rngs,
        init: Initializers = uniform_angles,
        sample_ndim: int = 1,
        param_dtype: DTypeLike = jnp.float32,
    ) -> None:
        def make(name: str, initializer: Initializer, shape: tuple[int, ...]) -> nnx.Param:
            return nnx.Param(initializer(rngs.params(), shape, param_dtype))

        self.fn = fn
        self.sample_ndim = sample_ndim
        self.weights = nnx.data(make_weights(weight_shapes, init, make))

    def __call__(self, inputs: ArrayLike) -> Any:
        weights = jax.tree.map(
            lambda param: param[...], self.weights, is_leaf=lambda x: isinstance(x, nnx.Variable)
        )
        return map_samples(self.fn, weights, inputs, self.sample_ndim)
