"""A circulant layer: a block for each frequency of a lattice, applied by FFT or as a matrix."""

import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from qjax._arrays.planes import trailing
from qjax._arrays.sums import long_dot
from qjax._arrays.xla import Target
from qjax._backends.fused.conditions import Conditions, machine_of
from qjax._backends.fused.steps.matrix import matrix_gradient, multiply_register
from qjax._backends.fused.steps.register import RegisterStep
from qjax._backends.fused.steps.step import Label, PlacedGroup, Undone
from qjax._circuit.actions import ArrayAction, ArrayKind, is_array
from qjax._kernels import circulant as kernels
from qjax._kernels.circulant_xla import (
    TILE,
    circulant_as_matrix,
    convolve_rows,
    from_rows,
    outer_products,
    to_rows,
    xla_transform,
)
from qjax._kernels.dispatch import Method, uses_kernel
from qjax._kernels.mosaic import with_derivatives_of
from qjax._kernels.storing_xla import fence_for
from qjax._program.operations import Op

_MOST_DENSE = 1 << 10  # amplitudes in a register, since its matrix is also a cost in memory
_GATHERS_AN_FFT = 9  # Two FFTs and the product between them take as long as this many gathers.


def prefers_dense(blocks: tuple[int, ...], reals: int, platform: str) -> bool:
    """Whether shared `blocks` of this shape act on so many `reals` faster as one matrix."""
    size, machine = math.prod(blocks[:-1]), machine_of(platform)
    dense = size**2 * machine.build + reals * (machine.stream + 3 * size * machine.multiply)
    by_fft = 4 * machine.launch + reals * _GATHERS_AN_FFT * machine.gather
    return size <= _MOST_DENSE and dense < by_fft


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CirculantStep(RegisterStep):
    """Its array has the shape `(*lattice, out, in, *batch)`, with no batch if it is shared."""

    name: ClassVar[str] = "circulant"

    @classmethod
    def takes(cls, op: Op) -> bool:
        return is_array(op.action, ArrayKind.CIRCULANT)

    @classmethod
    def label(cls, placed: PlacedGroup, conditions: Conditions) -> Label:
        step = cls.build(placed, conditions, in_table=False)
        reals = conditions.reals(placed.num_wires - len(step.action.controls))
        target = Target(conditions.platform, one_device=True)
        method = step.method(reals, conditions.real_bytes, target)
        return Label(cls.name, placed.group.ops[0].wires, method.value)

    def method(self, reals: int, real_bytes: int, target: Target) -> Method:
        """How the step acts on so many `reals`, those where its controls hold."""
        assert isinstance(self.action, ArrayAction) and self.pool is not None
        *lattice, channels, _ = self.pool.item
        columns = reals // (2 << self.action.width)
        fits = kernels.count_passes((2, channels, *lattice, columns), real_bytes) > 0
        if uses_kernel(self.action.kernel, fits, target):
            return Method.PALLAS
        if not self.pool.per_sample and prefers_dense(self.pool.item, reals, target.platform):
            return Method.XLA_DENSE
        return Method.XLA_FFT

    def dagger(self, array: Any) -> Any:
        return array.conj().swapaxes(self._dimensions, self._dimensions + 1)

    def act(self, array: Any, part: Array, target: Target) -> Array:
        if self._method_on(part, target) is Method.XLA_DENSE:
            return multiply_register(circulant_as_matrix(array), part, target)
        return self._transform(array, part, target)[0]

    def array_gradient(self, array: Any, part: Array, dual: Array, target: Target) -> Array:
        matrix, pull = jax.vjp(circulant_as_matrix, array)
        return pull(matrix_gradient(matrix, part, dual, target))[0]

    def undo(self, array: Any, part: Array, dual: Array, target: Target) -> Undone:
        """By FFT, a block's gradient is the outer product of the spectra of λ and of the input."""
        if self._method_on(part, target) is Method.XLA_DENSE:
            return super().undo(array, part, dual, target)
        inverse, dimensions = self.dagger(array), self._dimensions
        undone, spectrum = self._transform(inverse, part, target, keeps_spectrum=True)
        carried, dual_spectrum = self._transform(inverse, dual, target, keeps_spectrum=True)

        def gradient() -> Array:
            outer = self._outer(array, dual_spectrum, spectrum, target)
            if self.is_unitary:  # The spectrum is the output's, and the input's is U† times that.
                k = "xyz"[:dimensions]
                spec = f"{k}oj...,{k}ij...->{k}oi..."
                outer = jnp.einsum(spec, outer, inverse, precision=target.precision)
            return outer / math.prod(array.shape[:dimensions])

        return Undone(undone if self.is_unitary else part, carried, gradient)

    def _outer(self, blocks: Array, dual: Array, spectrum: Array, target: Target) -> Array:
        """For each frequency, the outer product of two spectra, summed over the other wires."""
        dimensions, channels = self._dimensions, len(spectrum)
        rows = math.prod(spectrum.shape[dimensions + 1 :])
        # With more channels, the partial sums would outgrow the state.
        if self._runs_in_tiles(rows, target) and channels <= TILE:
            # This undoes the move of axes in `_transform`, so nothing is transposed.
            register_axes = range(dimensions + 1)
            order = [*range(dimensions + 2, spectrum.ndim), dimensions + 1, *register_axes]
            left, right = (x.transpose(order).reshape(rows, channels, -1) for x in (dual, spectrum))
            return outer_products(left, right, target.fence).reshape(blocks.shape)

        # The letters are: k for the frequency, o and i for channels, r for the other wires.
        k, batch = "xyz"[:dimensions], "ABCDEFGHIJKLMNOP"[: spectrum.ndim - dimensions - 2]
        own = batch if blocks.ndim > dimensions + 2 else ""
        spec = f"o{k}r{batch},i{k}r{batch}->{k}oi{own}"
        dot = functools.partial(jnp.einsum, spec, precision=target.precision)
        rest = (dimensions + 1, dimensions + 1)
        return long_dot(dot, dual.conj(), spectrum, rest, channels, target.has_cheap_loops)

    def _runs_in_tiles(self, columns: int, target: Target) -> bool:
        """Whether the batch and the other wires, so many `columns`, are merged and cut in tiles."""
        assert self.pool is not None
        may_merge = target.one_device and not self.pool.per_sample
        return target.platform == "cpu" and may_merge and columns > 0 and columns % TILE == 0

    @property
    def _dimensions(self) -> int:
        assert self.pool is not None
        return len(self.pool.item) - 2

    def _method_on(self, part: Array, target: Target) -> Method:
        reals = 2 * part.size if jnp.iscomplexobj(part) else part.size
        return self.method(reals, jnp.finfo(part.dtype).bits // 8, target)

    def _transform(
        self, blocks: Array, part: Array, target: Target, keeps_spectrum: bool = False
    ) -> list[Array]:
        """The result, and if it is kept the input's spectrum, as `(A, *lattice, rest, *batch)`."""
        dimensions, fence = self._dimensions, fence_for(target)
        if jnp.iscomplexobj(part):
            result, spectrum = convolve_rows(blocks, dimensions, part, fence)
            leading = [*range(part.ndim, spectrum.ndim), part.ndim - 1]
            return [result, jnp.moveaxis(spectrum, leading, range(len(leading)))]

        is_kernel = self._method_on(part, target) is Method.PALLAS
        if not is_kernel and self._runs_in_tiles(math.prod(part.shape[2:]), target):
            rows, spectrum = self._transform(blocks, to_rows(part, fence), target)
            return [from_rows(rows, fence).reshape(part.shape), spectrum]

        blocks = jnp.moveaxis(blocks, (dimensions, dimensions + 1), (0, 1))
        head, columns = blocks.shape[: 2 + dimensions], part.shape[2:]
        blocks = trailing(jnp.expand_dims(blocks, len(head)), len(head) + len(columns))
        transform = functools.partial(xla_transform, dimensions, keeps_spectrum)
        if is_kernel:
            if blocks.size > math.prod(head):  # A kernel cannot broadcast per-sample blocks.
                blocks = jnp.broadcast_to(blocks, head + columns)
            kernel = functools.partial(kernels.transform, dimensions, keeps_spectrum)
            transform = with_derivatives_of(transform, kernel)
        result, *spectra = transform(blocks, part.reshape(2, *head[1:], *columns))
        return [result.reshape(part.shape), *(lax.complex(*spectrum) for spectrum in spectra)]
