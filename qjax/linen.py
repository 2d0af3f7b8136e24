"""A circuit as a Flax linen module. Needs the extra `flax`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen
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


class _AcceptsInit(type):
    """A field called `init` would hide `Module.init`, so that keyword fills `weight_init`."""

    def __call__(cls, *args: Any, init: Initializers | None = None, **fields: Any) -> Any:
        return super().__call__(*args, **fields, **({} if init is None else {"weight_init": init}))


class QuantumLayer(linen.Module, metaclass=_AcceptsInit):
    """`qjax.nnx.QuantumLayer` for linen, with the same arguments but `rngs`.

    `init=` and `weight_init=` mean the same. The parameter is named "weights"; a dict of shapes
    gives a parameter for each name.

    >>> def model(weights, x):
    ...     gates = [qj.RX(x, range(2)), qj.templates.basic_entangler(weights)]
    ...     return qj.expval(qj.Circuit(2, gates), qj.Z(range(2)))
    >>> layer = qj.linen.QuantumLayer(model, (3, 2))
    >>> layer.init(jax.random.key(0), jnp.ones((32, 2)))["params"]["weights"].shape
    (3, 2)
    """

    fn: Callable[[Any, jax.Array], Any]
    weight_shapes: WeightShapes
    weight_init: Initializers = uniform_angles
    sample_ndim: int = 1
    param_dtype: DTypeLike = jnp.float32

    @linen.compact
    def __call__(self, inputs: ArrayLike) -> Any:
        def make(name: str, initializer: Initializer, shape: tuple[int, ...]) -> Any:
            return self.param(name, initializer, shape, self.param_dtype)

        weights = make_weights(self.weight_shapes, self.weight_init, make)
        return map_samples(self.fn, weights, inputs, self.sample_ndim)
