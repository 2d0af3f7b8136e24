"""What the kernels share: where Mosaic GPU runs, and how a block finds and reads its tile."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

LANES = 128  # the threads of a block; every value in a kernel holds one element for each
_OLDEST_JAX = (0, 11, 2)
_AMPERE = 8


def obstacle(platform: str) -> str | None:
    """Why a program for `platform` cannot hold kernels, if it cannot."""
    if platform not in ("cuda", "gpu"):
        return f"kernels need an NVIDIA card, and the platform is {platform}"
    if jax.__version_info__ < _OLDEST_JAX:
        return f"kernels need JAX 0.11.2 or newer, and this is {jax.__version__}"
    # With no card in sight the program is for another machine, taken to be recent.
    capability = getattr(jax.local_devices()[0], "compute_capability", str(_AMPERE))
    major = capability.partition(".")[0]
    if not major.isdigit() or int(major) < _AMPERE:
        return f"kernels need compute capability 8.0 (Ampere) or more, and this is {capability}"
    return None


def with_derivatives_of(
    in_xla: Callable[..., Any], kernel: Callable[..., Any]
) -> Callable[..., Any]:
    """`kernel`, with the derivatives of its XLA version: a kernel has none of its own."""
    function = jax.custom_jvp(lambda *arrays: kernel(*arrays))
    function.defjvp(functools.partial(jax.jvp, in_xla))
    return function


def _pallas() -> tuple[Any, Any]:
    """Imported on first use, as it takes a large part of a second."""
    from jax.experimental import pallas
    from jax.experimental.pallas import mosaic_gpu

    return pallas, mosaic_gpu


def launch(
    name: str,
    body: Callable[..., None],
    inputs: Any,
    outputs: Sequence[tuple[int, ...]],
    blocks: int,
    scratch: tuple[int, ...] | None = None,
) -> Sequence[Array]:
    """Runs `body(block, inputs, outputs, *shared_memory)` on references, once for each block."""
    arrays, structure = jax.tree.flatten(inputs)
    num_inputs, num_outputs = len(arrays), len(outputs)

    def on_references(block: Any, *refs: Any) -> None:
        input_refs, others = refs[:num_inputs], refs[num_inputs:]
        output_refs, shared_memory = others[:num_outputs], others[num_outputs:]
        body(block, structure.unflatten(input_refs), output_refs, *shared_memory)

    return _launch(name, on_references, outputs, blocks, scratch, *arrays)


def _launch(
    name: str,
    body: Callable[..., None],
    outputs: Sequence[tuple[int, ...]],
    blocks: int,
    scratch: tuple[int, ...] | None,
    *arrays: Array,
) -> Sequence[Array]:
    _, plgpu = _pallas()
    dtype = arrays[0].dtype

    @custom_vmap
    def kernel(*arrays: Array) -> Sequence[Array]:
        # Inside `shard_map`, the results differ along every axis that any input differs along.
        varying = frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in arrays))
        results = plgpu.kernel(
            lambda *refs: body(lax.axis_index("block"), *refs),
            out_type=tuple(jax.ShapeDtypeStruct(shape, dtype) for shape in outputs),
            scratch_types=[plgpu.SMEM(scratch, dtype)] if scratch else [],
            grid=(blocks,),
            grid_names=("block",),
            kernel_name=name,
            compiler_params=plgpu.CompilerParams(
                lowering_semantics=plgpu.LoweringSemantics.Lane,
                # Threads meet only in shared memory, and without it need not wait for each other.
                unsafe_no_auto_barriers=scratch is None,
            ),
        )(*arrays)
        return tuple(lax.pcast(result, tuple(varying), to="varying") for result in results)

    @kernel.def_vmap
    def over_samples(size: int, is_mapped: list[bool], *arrays: Array) -> Any:
        """Pallas would add an axis to the grid, but CUDA allows only 65,535 blocks along that."""
        # The references are the inputs, the outputs, and the shared memory, which is per block.
        has_samples = [*is_mapped, *[True] * len(outputs), False]

        def one_sample(number: Any, *refs: Any) -> None:
            sample, block = digits(number, (size, blocks))
            own = [ref.at[sample] if flag else ref for ref, flag in zip(refs, has_samples)]
            body(block, *own)

        shapes = [(size, *shape) for shape in outputs]
        results = _launch(name, one_sample, shapes, size * blocks, scratch, *arrays)
        return results, (True,) * len(outputs)

    return kernel(*arrays)


def span(start: Any, size: int) -> Any:
    """The slice of `size` elements from `start`, which may be traced."""
    pallas, _ = _pallas()
    return pallas.ds(start, size)


def read(reference: Any, index: tuple[Any, ...]) -> Array:
    """Consecutive threads take consecutive elements, whatever the strides of `reference`."""
    _, plgpu = _pallas()
    part = reference.at[index]
    layout = plgpu.Layout.WG_STRIDED(part.shape, vec_size=1)
    return plgpu.load(part, layout=layout, optimized=False)


def minor_tile(shape: Sequence[int], size: int) -> tuple[int, ...] | None:
    """The tile of `size` elements that takes most of the last axes, if one divides `shape`."""
    tile = []
    for length in reversed(shape):
        power_of_two = length & -length  # the largest that divides `length`
        tile.append(min(size, power_of_two))
        size //= tile[-1]
    return tuple(reversed(tile)) if size == 1 else None


def digits(number: Any, radices: Sequence[int]) -> list[Any]:
    """`number` in a mixed radix, most significant digit first."""
    found, number = [], lax.convert_element_type(number, np.int32)
    for radix in reversed(radices):
        if radix == 1:
            found.append(0)
            continue
        radix = np.int32(radix)
        found.append(lax.rem(number, radix))
        number = lax.div(number, radix)
    return found[::-1]


def tile_starts(number: Any, shape: Sequence[int], tile: Sequence[int]) -> list[Any]:
    """Where in `shape` the tile of that number begins."""
    counts = [length // size for length, size in zip(shape, tile)]
    return [digit * size for digit, size in zip(digits(number, counts), tile)]


def for_each(count: int, body: Callable[[Any, Any], Any], carry: Any = None) -> Any:
    """A loop that counts in 32 bits, as a block's number does, in x64 mode too."""
    zero = np.int32(0)
    if count == 1:
        return body(zero, carry)
    return lax.fori_loop(zero, zero + count, body, carry)
