"""The recipes from which window matrices are built: NumPy arrays that hold no angle.

A window is a product of blocks. A block is at most one gate on a few wires, followed by the
Kronecker product of a run on each. A run is a product of rotations `A + B cos(t) + C sin(t)`, with
any fixed gates between them multiplied into A, B and C here, in double precision.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qjax._arrays.planes import PLANE, index_bits
from qjax._backends.fused.planner.bundling import RUN_LENGTH
from qjax._backends.fused.pools import SHARED_ANGLES, HostArray, Pool, Reads
from qjax._backends.fused.steps.step import PlacedGroup, with_leading
from qjax._backends.fused.steps.window import window_bits
from qjax._circuit.actions import ArrayAction, Constant, Rotation
from qjax._circuit.wires import Wires
from qjax._program.operations import Op
from qjax._program.program import Ref


class WindowRecipe(NamedTuple):
    """The factors of a window's matrix. Stacked, each array has an axis of windows in front."""

    # The runs are real if the window is.
    runs: HostArray  # (blocks, wires, length, 3, 2, 2): A, B and C of each rotation
    gates: HostArray  # (blocks, parts, size, size), as real matrices
    frequencies: HostArray  # (blocks, wires * length + 1): of each rotation, then of the gate
    operators: dict[Pool, HostArray]  # (blocks,): 1 for the matrix read, -1 for its dagger, or 0
    orders: HostArray  # (blocks + 1, rows): the order that each block acts in, and then the last


class _Wave(NamedTuple):
    """`A + B cos(frequency t) + C sin(frequency t)`. With no `ref`, it is the fixed matrix A."""

    parts: np.ndarray
    frequency: float
    ref: Ref | None

    @classmethod
    def of(cls, op: Op) -> "_Wave":
        assert isinstance(op.action, Rotation | Constant)
        if isinstance(op.action, Rotation) and op.ref is not None:
            return cls(op.action.parts, op.action.frequency, op.ref)
        return cls(op.action.parts, 0.0, None)


@dataclass
class _Block:
    gate: Op | None
    runs: dict[int, list[_Wave]]  # by wire, the gate's own first


def _window_wires(window: PlacedGroup) -> Wires:
    return window_bits(window)[0 if window.group.is_real else 1 :]


def _needs_block(op: Op) -> bool:
    """Whether it is a block's gate, and not a part of a run."""
    return len(op.wires) > 1 or isinstance(op.action, ArrayAction)


def _blocks(window: PlacedGroup, reach: int) -> list[_Block]:
    """A window's operations as blocks of at most `reach` wires."""
    ops, wires = window.group.ops, _window_wires(window)
    blocks: list[_Block] = []
    latest: dict[int, int] = {}  # the last block on each wire
    if len(wires) <= reach and not _needs_block(ops[0]):
        # With its runs in the window's own order, a lone block needs no reordering.
        blocks.append(_Block(None, {wire: [] for wire in wires}))
        latest = dict.fromkeys(wires, 0)

    for op in ops:
        if _needs_block(op):
            latest |= dict.fromkeys(op.wires, len(blocks))
            blocks.append(_Block(op, {wire: [] for wire in op.wires}))
            continue
        (wire,), wave = op.wires, _Wave.of(op)
        if wire in latest and _add_to_run(blocks[latest[wire]].runs[wire], wave):
            continue
        later = range(latest.get(wire, -1) + 1, len(blocks))
        latest[wire] = next((i for i in later if len(blocks[i].runs) < reach), len(blocks))
        if latest[wire] == len(blocks):
            blocks.append(_Block(None, {}))
        blocks[latest[wire]].runs[wire] = [wave]
    return blocks


def _add_to_run(run: list[_Wave], wave: _Wave) -> bool:
    """Says whether there was room. A fixed gate takes none: it is multiplied into its neighbour."""
    if run and wave.ref is None:
        run[-1] = run[-1]._replace(parts=wave.parts[0] @ run[-1].parts)
    elif run and run[-1].ref is None:
        run[-1] = wave._replace(parts=wave.parts @ run[-1].parts[0])
    elif len(run) < RUN_LENGTH:
        run.append(wave)
    else:
        return False
    return True


def _balance_hadamards(runs: np.ndarray) -> None:
    """Scales pairs of fixed runs made of ±1/√2 by √2 and 1/√2, which makes their entries exact.

    Rounded to float32, each would shrink the state by the same small factor, and that adds up.
    """
    first, fixed = runs[:, 0, 0], ~runs[:, :, 1:].any(axis=(1, 2, 3, 4))
    found = np.flatnonzero(fixed & (np.abs(np.abs(first[:, 0, 0]) ** 2 - 0.5) < 1e-12))
    found = found[: len(found) // 2 * 2]
    first[found[::2]] *= np.sqrt(2)
    first[found[1::2]] /= np.sqrt(2)


@functools.lru_cache(maxsize=1 << 12)
def _row_order(axes: tuple[int, ...]) -> np.ndarray:
    return np.arange(1 << len(axes)).reshape((2,) * len(axes)).transpose(axes).ravel()


def _rows_in_order(source: Sequence[int], target: Sequence[int]) -> np.ndarray:
    return _row_order(tuple(map(source.index, target)))


@functools.lru_cache(maxsize=1 << 12)
def _brought_to_front(bits: Wires, order: Wires) -> tuple[Wires, np.ndarray]:
    """The order that has `bits` first, and its rows among those of `order`."""
    changed = with_leading(bits, order)
    return changed, _rows_in_order(order, changed)


def _as_real(matrices: Any) -> np.ndarray:
    return np.block([[matrices.real, -matrices.imag], [matrices.imag, matrices.real]])


@functools.lru_cache(maxsize=1 << 10)
def _gate_parts(action: Rotation | Constant, size: int, is_real: bool) -> np.ndarray:
    widened = np.kron(action.parts, np.eye(size // action.parts.shape[-1]))
    return widened.real if is_real else _as_real(widened)


def _matrix_pool(op: Op) -> Pool:
    return Pool((1 << len(op.wires),) * 2, True, False)


def window_recipes(
    windows: Sequence[PlacedGroup | None], dtype: np.dtype
) -> tuple[WindowRecipe, list[Reads]]:
    """Recipes for `windows`, padded to one shape and stacked, and what each reads.

    None stands for an identity.
    """
    width = max(len(_window_wires(window)) for window in windows if window)
    is_real = all(window.group.is_real for window in windows if window)
    gates = [op for window in windows if window for op in window.group.ops if _needs_block(op)]
    # With only runs, and short ones, a window is one block: the Kronecker product of them all.
    reach = min(width, max([2, *(len(op.wires) for op in gates)])) if gates else width
    all_blocks = [_blocks(window, reach) if window else [] for window in windows]
    recipes = _identities(all_blocks, gates, width, reach, is_real, dtype)

    all_reads = []
    for index, (window, blocks) in enumerate(zip(windows, all_blocks)):
        operators = {pool: uses[index] for pool, uses in recipes.operators.items()}
        runs, own_gates, frequencies, _, orders = recipes
        recipe = WindowRecipe(
            runs[index], own_gates[index], frequencies[index], operators, orders[index]
        )
        all_reads.append(_fill(recipe, blocks, is_real))
        if window:
            _fill_orders(recipe.orders, window, blocks, width)
    if is_real:
        return recipes._replace(runs=recipes.runs.real.astype(dtype)), all_reads
    complex_dtype = np.result_type(dtype, np.complex64)
    return recipes._replace(runs=recipes.runs.astype(complex_dtype)), all_reads


def _identities(
    all_blocks: Sequence[list[_Block]],
    gates: Sequence[Op],
    width: int,
    reach: int,
    is_real: bool,
    dtype: np.dtype,
) -> WindowRecipe:
    """A stack of recipes for the identity, with room for each of `all_blocks`."""
    planes = 1 if is_real else 2
    count, depth, size = len(all_blocks), max(map(len, all_blocks)), planes << reach
    lengths = (len(run) for blocks in all_blocks for block in blocks for run in block.runs.values())
    length = max(1, *lengths)
    # Parts B and C, and a gate in each block, take room only if something needs them.
    gate_parts = max((3 if op.ref else 1 for op in gates), default=0)

    runs = np.zeros((count, depth, reach, length, 3, 2, 2), complex)
    runs[..., 0, :, :] = np.eye(2)
    matrices = np.zeros((count, depth, gate_parts, size, size), dtype)
    matrices[:, :, :1] = np.eye(size)
    frequencies = np.zeros((count, depth, reach * length + 1), dtype)
    pools = {_matrix_pool(op) for op in gates if isinstance(op.action, ArrayAction)}
    operators = {pool: np.zeros((count, depth), np.int8) for pool in pools}
    orders = np.tile(np.arange(planes << width, dtype=np.uint32), (count, depth + 1, 1))
    return WindowRecipe(runs, matrices, frequencies, operators, orders)


def _fill(recipe: WindowRecipe, blocks: Sequence[_Block], is_real: bool) -> Reads:
    """Writes `blocks` into the recipe of one identity, and says what the recipe then reads."""
    depth, reach, length = recipe.runs.shape[:3]
    reads: Reads = {pool: [None] * depth for pool in recipe.operators}
    angles: list[list[Ref | None]] = [[None] * (reach * length + 1) for _ in range(depth)]
    fixed_runs = 0
    for slot, block in enumerate(blocks):
        for number, run in enumerate(block.runs.values()):
            for position, wave in enumerate(run):
                fixed_runs += wave.ref is None  # Only a run with no angle has such a wave.
                recipe.runs[slot, number, position] = wave.parts
                recipe.frequencies[slot, number * length + position] = wave.frequency
                angles[slot][number * length + position] = wave.ref
        if (gate := block.gate) is None:
            continue
        if isinstance(gate.action, ArrayAction):
            recipe.operators[_matrix_pool(gate)][slot] = -1 if gate.action.inverse else 1
            reads[_matrix_pool(gate)][slot] = gate.ref
        else:
            parts = _gate_parts(gate.action, 1 << reach, is_real)
            recipe.gates[slot] = parts[: recipe.gates.shape[1]]
            _, recipe.frequencies[slot, -1], angles[slot][-1] = _Wave.of(gate)
    if fixed_runs > 1:
        _balance_hadamards(recipe.runs.reshape(-1, length, 3, 2, 2))
    return reads | {SHARED_ANGLES: [ref for row in angles for ref in row]}


def _fill_orders(
    orders: np.ndarray, window: PlacedGroup, blocks: Sequence[_Block], width: int
) -> None:
    """Each block acts on the leading rows, so its wires are brought to the front first."""
    bits, is_real = window_bits(window), window.group.is_real
    spare = width - len(_window_wires(window))
    idle = tuple(range(PLANE - spare, PLANE))  # These pad it to `width`.
    order = (*bits, *idle)
    for slot, block in enumerate(blocks):
        order, orders[slot] = _brought_to_front(index_bits(block.runs, is_real), order)
    left = window.left[window.span.start :][: len(bits)]
    orders[-1] = _rows_in_order(order, (*idle, *left))
