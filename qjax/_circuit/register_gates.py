"""Gates on large registers: multiplexed rotations and circulant layers."""

import math
from typing import Any, SupportsIndex

import numpy as np
from jax.typing import ArrayLike

from qjax._circuit.actions import ArrayAction, ArrayKind
from qjax._circuit.gate import Factor, Form, Gate, GateType
from qjax._circuit.unitarity import unitarity
from qjax._circuit.values import as_numbers, as_reals, check_shape, frozen
from qjax._circuit.wires import WiresLike, as_count, as_wires

TableLike = ArrayLike | list[Any] | tuple[Any, ...]
MAX_DIMENSIONS = 3


def _multiplexer_type(name: str, axes: str) -> GateType:
    def factors(width: int, kernel: bool | None) -> tuple[Factor, ...]:
        actions = (
            ArrayAction(ArrayKind.MULTIPLEXER, width, axis=axis, kernel=kernel) for axis in axes
        )
        return tuple(Factor(action, index) for index, action in enumerate(actions))

    return GateType(name, None, factors)


def _circulant_factors(width: int, option: Any) -> tuple[Factor, ...]:
    known, kernel = option
    return (Factor(ArrayAction(ArrayKind.CIRCULANT, width, known, kernel=kernel), 0),)


_MUX_RX = _multiplexer_type("MuxRX", "X")
_MUX_RY = _multiplexer_type("MuxRY", "Y")
_MUX_RZ = _multiplexer_type("MuxRZ", "Z")
_MUX_RYRZ = _multiplexer_type("MuxRYRZ", "YZ")
_CIRCULANT = GateType("Circulant", None, _circulant_factors)


def check_kernel(kernel: Any, owner: str) -> None:
    if kernel is not None and not isinstance(kernel, bool):
        raise TypeError(
            f"kernel of {owner} must be True (a Pallas kernel), False (XLA) or None (a kernel "
            f"where one applies), but got {kernel!r}."
        )


def _multiplexer(
    gate_type: GateType, tables: dict[str, TableLike], select: WiresLike, target: Any, kernel: Any
) -> Gate:
    name = gate_type.name
    check_kernel(kernel, name)
    select, target = as_wires(select, f"select of {name}"), as_count(target, f"target of {name}")
    if target in select:
        raise ValueError(
            f"The target of {name}, wire {target}, is among its select wires {select}. "
            "Rotate a wire that is not part of the address."
        )
    shape = (1 << len(select),)
    arrays = tuple(as_reals(table, f"{what} of {name}") for what, table in tables.items())
    for what, array in zip(tables, arrays):
        rule = f"a table with an angle for each address of {len(select)} select wires"
        check_shape(array, shape, f"{what} of {name}, {rule},")
    shapes = (shape,) * len(arrays)
    return Gate(
        arrays, Form(gate_type, ((*select, target),), False, shapes, kernel, per_gate=False)
    )


def MuxRX(
    angles: TableLike, select: WiresLike, target: SupportsIndex, *, kernel: bool | None = None
) -> Gate:
    """`RX(angles[address])` on `target`; see `MuxRY`."""
    return _multiplexer(_MUX_RX, {"angles": angles}, select, target, kernel)


def MuxRY(
    angles: TableLike, select: WiresLike, target: SupportsIndex, *, kernel: bool | None = None
) -> Gate:
    """`RY(angles[address])` on `target`, in one pass over the state.

    Args:
        angles: A table of shape `(2**len(select),)`. Under `jax.vmap` each sample has its own.
        select: The wires that hold the address, the first most significant. It may be empty.
        target: The wire to rotate.
        kernel: True forces the Pallas kernel and False forces XLA. The default is the kernel
            wherever it applies.

    >>> qj.probs(qj.Circuit(2, [qj.H(0), qj.MuxRY([0, np.pi], [0], 1)])).round(3)
    Array([0.5, 0. , 0. , 0.5], dtype=float32)
    """
    return _multiplexer(_MUX_RY, {"angles": angles}, select, target, kernel)


def MuxRZ(
    angles: TableLike, select: WiresLike, target: SupportsIndex, *, kernel: bool | None = None
) -> Gate:
    """`RZ(angles[address])` on `target`; see `MuxRY`."""
    return _multiplexer(_MUX_RZ, {"angles": angles}, select, target, kernel)


def MuxRYRZ(
    ry: TableLike,
    rz: TableLike,
    select: WiresLike,
    target: SupportsIndex,
    *,
    kernel: bool | None = None,
) -> Gate:
    """`RY(ry[address])`, then `RZ(rz[address])`, on `target` in one pass; see `MuxRY`."""
    return _multiplexer(_MUX_RYRZ, {"ry": ry, "rz": rz}, select, target, kernel)


def as_blocks(blocks: TableLike, owner: str, size: int | None = None, of: str = "") -> Any:
    """The blocks of a circulant, which must act on `size` amplitudes: those `of` something."""
    array = as_numbers(blocks, f"blocks of {owner}")
    shape = np.shape(array)
    dimensions = len(shape) - 2
    if not 1 <= dimensions <= MAX_DIMENSIONS or shape[-1] != shape[-2] or 0 in shape:
        raise ValueError(
            f"blocks of {owner} must have shape (*lattice, A, A), for a lattice of 1 to "
            f"{MAX_DIMENSIONS} dimensions and A channels, but has shape {shape}. "
            "Use jax.vmap for a batch."
        )
    if size is not None and math.prod(shape[:-1]) != size:
        raise ValueError(
            f"blocks of {owner} has shape {shape}, so it acts on {shape[-1]} channels × "
            f"{math.prod(shape[:-2])} sites = {math.prod(shape[:-1])} amplitudes, but there are "
            f"{size} in {of}. Make the two equal."
        )
    return array


def Circulant(
    blocks: TableLike, wires: WiresLike, unitary: bool | None = None, *, kernel: bool | None = None
) -> Gate:
    """`circulant_apply` as a gate. The first wires are the channel, and the rest the site.

    Args:
        blocks: Of shape `(*lattice, A, A)`, as `[k…, out, in]`, with `A * N == 2**len(wires)`.
        wires: The register, the first wire most significant.
        unitary: Whether every block is unitary, as for `Operator`.
        kernel: As for `MuxRY`.

    >>> shift = np.exp(-2j * np.pi * np.arange(4) / 4).reshape(4, 1, 1)
    >>> qj.probs(qj.Circuit(2, [qj.Circulant(shift, [0, 1])])).round(3)
    Array([0., 1., 0., 0.], dtype=float32)
    """
    check_kernel(kernel, "Circulant")
    register = as_wires(wires, "Circulant")
    if not register:
        raise ValueError("Circulant acts on one or more wires, but wires is empty.")
    array = frozen(as_blocks(blocks, "Circulant", 1 << len(register), f"{len(register)} wires"))
    option = unitarity(array, unitary, "A block of Circulant"), kernel
    form = Form(_CIRCULANT, (register,), False, (np.shape(array),), option, per_gate=False)
    return Gate((array,), form)
