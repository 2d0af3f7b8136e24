"""Rules that also run on the host, when the primitive is given concrete arrays.

Outside `jit`, every JAX operation on a new shape compiles. So these rules take their arguments as
NumPy arrays, with all vmaps merged into one last axis, whose size is 1 for a shared argument.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from qjax._autodiff.rule import HostRule
from qjax._autodiff.sweep_call import Role, SweepCall, Vmap, result_types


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


def run_on_host(call: SweepCall, arguments: Sequence[Any]) -> list[Array] | None:
    """The primitive's results, or None if they are better had from a compiled program."""
    rule = call.rule
    if not isinstance(rule, HostRule) or call.role is Role.TANGENT:
        return None
    if not are_on_one_cpu(arguments):
        return None
    arrays = list(map(np.asarray, arguments))
    batch = _Vmaps(call, arrays)
    if not rule.accepts(math.prod(batch.sizes), call.role is Role.BACKWARD):
        return None

    merged = [batch.merge(index, array) for index, array in enumerate(arrays)]
    operands, rest = merged[: call.num_operands], merged[call.num_operands :]
    samples = math.prod(batch.sizes)
    if call.role is Role.BACKWARD:
        result, cotangent = rest
        found = rule.backward_on_host(operands, result, cotangent, call.wanted, samples)
        results = [batch.unmerge(each, index) for index, each in zip(call.wanted, found)]
    else:
        results = [batch.unmerge(rule.forward_on_host(operands, samples))]

    types = result_types(*map(jax.typeof, arguments), call=call)
    # As in JAX, results are committed to the device that an argument is committed to.
    device = next(iter(_committed_devices(arguments)), None)
    # The cotangent of a real array is the real part of what it would be if that were complex.
    return [
        jax.device_put((each if aval.dtype.kind == "c" else each.real).astype(aval.dtype), device)
        for each, aval in zip(results, types)
    ]


class _Vmaps:
    """The outer vmaps of a call, whose axes lead, and then the inner ones, whose axes trail."""

    def __init__(self, call: SweepCall, arrays: Sequence[np.ndarray]) -> None:
        # The inner vmaps were recorded for the operands. Results and cotangents have them all.
        others = (True,) * (len(arrays) - call.num_operands)
        self._outer: Sequence[Vmap] = call.outer
        self._inner: Sequence[Vmap] = [vmap + others for vmap in call.inner]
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

    def merge(self, index: int, array: np.ndarray) -> np.ndarray:
        """An argument as `(*shape of one sample, samples or 1)`."""
        if not any(vmap[index] for vmap in (*self._outer, *self._inner)):
            return array[..., None]
        array, outer = self._with_all_axes(index, array), len(self._outer)
        own = array.shape[outer : array.ndim - len(self._inner)]
        moved = np.moveaxis(array, range(outer), range(len(own), len(own) + outer))
        return np.broadcast_to(moved, own + self.sizes).reshape(*own, math.prod(self.sizes))

    def unmerge(self, array: np.ndarray, operand: int | None = None) -> np.ndarray:
        """A result with an axis for each vmap. An operand's cotangent sums over those it lacks."""
        own, outer = array.shape[:-1], len(self._outer)
        array = array.reshape(own + self.sizes)
        array = np.moveaxis(array, range(len(own), len(own) + outer), range(outer))
        if operand is None:
            return array
        lacking = [-1 - axis for axis, vmap in enumerate(self._inner[::-1]) if not vmap[operand]]
        return array.sum(axis=tuple(lacking))
