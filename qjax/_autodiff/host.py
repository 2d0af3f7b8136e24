"""Rules that also run on the host, when the primitive is given concrete arrays.

Outside `jit`, every JAX operation on a new shape compiles. So these rules take their arguments as
NumPy arrays, with all vmaps merged into one last axis, whose size is 1 for a shared argument.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._autodiff.rule import HostRule
from qjax._autodiff.sweep_call import Role, SweepCall, Vmap
from qjax._circuit.values import is_traced

# Forward mode takes a backward sweep for each number of the result, up to so many.
_MOST_JACOBIAN_ROWS = 32


def are_on_one_cpu(values: Sequence[Any]) -> bool:
    """Whether concrete values are each on one CPU device, and none is tied to a second one."""
    arrays = [value for value in values if isinstance(value, Array)]
    for array in arrays:
        first, *others = array.devices()
        if others or first.platform != "cpu" or not jax.typeof(array).sharding.mesh.empty:
            return False
    return len(_committed_devices(arrays)) <= 1


def _committed_devices(values: Sequence[Any]) -> set[Any]:
    committed = [value for value in values if isinstance(value, Array) and value.committed]
    return {device for array in committed for device in array.devices()}


def _committed_device(arguments: Sequence[Any]) -> Any:
    """As in JAX, results are committed to the device that an argument is committed to."""
    return next(iter(_committed_devices(arguments)), None)


def move_axis_on_host(array: Any, source: int, destination: int) -> Array:
    """`jnp.moveaxis`, which for a concrete array compiles nothing."""
    if source % array.ndim == destination % array.ndim:
        return array
    if is_traced(array) or not are_on_one_cpu([array]):
        return jnp.moveaxis(array, source, destination)
    moved = np.moveaxis(np.asarray(array), source, destination)
    return jax.device_put(moved, _committed_device([array]))


def run_on_host(call: SweepCall, arguments: Sequence[Any]) -> list[Array] | None:
    """The primitive's results, or None if they are better had from a compiled program."""
    if not isinstance(call.rule, HostRule) or not are_on_one_cpu(arguments):
        return None
    # NumPy warns of the NaN that an infinite angle gives, where JAX is silent.
    with np.errstate(all="ignore"):
        results = _run_in_numpy(call, call.rule, list(map(np.asarray, arguments)))
    if results is None:
        return None
    return jax.device_put(results, _committed_device(arguments))


def _run_in_numpy(
    call: SweepCall, rule: HostRule, arrays: list[np.ndarray]
) -> list[np.ndarray] | None:
    batch = _Vmaps(call, arrays)
    samples = math.prod(batch.sizes)
    # Merging copies an array for every sample, as it does a batch's states for each row of its
    # Jacobian. Only the directions of forward mode can be many while the sweeps stay small.
    maps_only_directions = call.role is Role.TANGENT and not batch.maps(call.num_operands)
    if not maps_only_directions and not rule.fits(samples):
        return None
    merged = [batch.merge(index, array) for index, array in enumerate(arrays)]
    operands, rest = merged[: call.num_operands], merged[call.num_operands :]
    if call.role is Role.TANGENT:
        tangent = _tangent(call, rule, operands, rest, samples)
        return None if tangent is None else [_as_dtype(batch.unmerge(tangent), rule.dtypes()[0])]
    if not rule.accepts(operands, samples, call.role is Role.BACKWARD):
        return None

    if call.role is Role.BACKWARD:
        found = rule.backward_on_host(operands, rest[:-1], rest[-1], call.wanted, samples)
        pairs = zip(call.wanted, found)
        return [_as_dtype(batch.unmerge(x, index), arrays[index].dtype) for index, x in pairs]
    outputs = rule.forward_on_host(operands, samples)
    outputs = outputs if call.role is Role.FORWARD else outputs[:1]
    return [_as_dtype(batch.unmerge(x), dtype) for x, dtype in zip(outputs, rule.dtypes())]


def _as_dtype(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The cotangent of a real array is the real part of what it would be if that were complex."""
    return np.asarray(array if dtype.kind == "c" else array.real, dtype)


def _tangent(
    call: SweepCall,
    rule: HostRule,
    operands: list[np.ndarray],
    rest: list[np.ndarray],
    samples: int,
) -> np.ndarray | None:
    """Forward mode for a result of a few reals, as their gradients times the directions."""
    outputs, directions = rest[: -len(call.wanted)], rest[-len(call.wanted) :]
    # The directions of `jacfwd` are a batch that the gradients do not have.
    *shape, own_samples = outputs[0].shape
    size = math.prod(shape)
    if np.iscomplexobj(outputs[0]) or size > _MOST_JACOBIAN_ROWS:
        return None
    tangent = np.zeros((size, samples))
    for row, cotangent in enumerate(np.eye(size).reshape(size, *shape, 1)):
        if not rule.accepts(operands, own_samples, is_backward=True):
            return None
        gradients = rule.backward_on_host(operands, outputs, cotangent, call.wanted, own_samples)
        for gradient, direction in zip(gradients, directions):
            tangent[row] += (gradient * direction).real.sum(axis=tuple(range(gradient.ndim - 1)))
    return tangent.reshape(*shape, samples)


class _Vmaps:
    """The outer vmaps of a call, whose axes lead, and then the inner ones, whose axes trail."""

    def __init__(self, call: SweepCall, arrays: Sequence[np.ndarray]) -> None:
        self._outer: Sequence[Vmap] = call.outer
        self._inner: Sequence[Vmap] = [_of_all(call, vmap, len(arrays)) for vmap in call.inner]
        self.sizes: tuple[int, ...] = ()
        if not self._outer and not self._inner:
            return
        shapes = [self._with_all_axes(index, array).shape for index, array in enumerate(arrays)]
        leading, trailing = len(self._outer), len(self._inner)
        self.sizes = np.broadcast_shapes(
            *(shape[:leading] + shape[len(shape) - trailing :] for shape in shapes)
        )

    def _with_all_axes(self, index: int, array: np.ndarray) -> np.ndarray:
        """An argument, with an axis of size 1 for each vmap that does not map it."""
        missing = [axis for axis, vmap in enumerate(self._outer) if not vmap[index]]
        missing += [-1 - axis for axis, vmap in enumerate(self._inner[::-1]) if not vmap[index]]
        return np.expand_dims(array, tuple(missing))

    def maps(self, index: int) -> bool:
        return any(vmap[index] for vmap in (*self._outer, *self._inner))

    def merge(self, index: int, array: np.ndarray) -> np.ndarray:
        """An argument as `(*shape of one sample, samples or 1)`."""
        if not self.maps(index):
            return array[..., None]
        array, outer = self._with_all_axes(index, array), len(self._outer)
        own = array.shape[outer : array.ndim - len(self._inner)]
        moved = np.moveaxis(array, range(outer), range(len(own), len(own) + outer))
        return np.broadcast_to(moved, own + self.sizes).reshape(*own, math.prod(self.sizes))

    def unmerge(self, array: np.ndarray, operand: int | None = None) -> np.ndarray:
        """A result with an axis for each vmap. An operand's cotangent sums over those it lacks."""
        if not self.sizes:
            return array[..., 0]
        own, outer = array.shape[:-1], len(self._outer)
        array = array.reshape(own + self.sizes)
        array = np.moveaxis(array, range(len(own), len(own) + outer), range(outer))
        if operand is None:
            return array
        lacking = [-1 - axis for axis, vmap in enumerate(self._inner[::-1]) if not vmap[operand]]
        return array.sum(axis=tuple(lacking))


def _of_all(call: SweepCall, inner: Vmap, num_arguments: int) -> Vmap:
    """An inner vmap is recorded for the operands. It maps their tangents too, and every output."""
    tangents = tuple(inner[index] for index in call.wanted) if call.role is Role.TANGENT else ()
    return inner + (True,) * (num_arguments - len(inner) - len(tangents)) + tangents
