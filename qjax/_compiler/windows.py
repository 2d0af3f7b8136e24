"""The tables from which the runtime builds each window's matrix.

A window is a product of blocks. A block is at most one gate on a few wires, followed by the
Kronecker product of a run on each. A run is a product of rotations `A + B cos(t) + C sin(t)`, with
any fixed gates between them multiplied into A, B and C here, in double precision.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qjax._circuit.actions import ArrayAction, Constant, Rotation
from qjax._compiler.layout import PLANE, Placed
from qjax._compiler.nodes import RUN_LENGTH, is_block
from qjax._compiler.operations import Op
from qjax._compiler.program import Ref
from qjax._compiler.steps import SHARED_ANGLES, Pool, WindowTables

Reads = dict[Pool, list[Ref | None]]


class _Factor(NamedTuple):
    parts: np.ndarray
    frequency: float
    ref: Ref | None


_Run = list[_Factor]


@dataclass
class _Block:
    op: Op | None
    runs: dict[int, _Run]  # by wire, the gate's own first


def _factor(op: Op) -> _Factor:
    assert isinstance(op.action, Rotation | Constant)
    if isinstance(op.action, Rotation) and op.ref is not None:
        return _Factor(op.action.parts, op.action.frequency, op.ref)
    return _Factor(op.action.parts, 0.0, None)


def _blocks(step: Placed, reach: int) -> list[_Block]:
    """A window's operations as blocks of at most `reach` wires."""
    ops = step.group.ops
    blocks: list[_Block] = []
    latest: dict[int, int] = {}  # the last block on each wire
    if len(step.window_wires) <= reach and not is_block(ops[0]):
        blocks, latest = [_Block(None, {})], dict.fromkeys(step.window_wires, 0)
        blocks[0].runs.update((wire, []) for wire in step.window_wires)
    for op in ops:
        if is_block(op):
            latest |= dict.fromkeys(op.wires, len(blocks))
            blocks.append(_Block(op, {wire: [] for wire in op.wires}))
            continue
        (wire,), new = op.wires, _factor(op)
        run = blocks[latest[wire]].runs[wire] if wire in latest else None
        if run and new.ref is None:
            run[-1] = run[-1]._replace(parts=new.parts[0] @ run[-1].parts)
        elif run and run[-1].ref is None:
            run[-1] = new._replace(parts=new.parts @ run[-1].parts[0])
        elif run is not None and len(run) < RUN_LENGTH:
            run.append(new)
        else:
            later = range(latest.get(wire, -1) + 1, len(blocks))
            latest[wire] = next((i for i in later if len(blocks[i].runs) < reach), len(blocks))
            blocks += [_Block(None, {})] * (latest[wire] == len(blocks))
            blocks[latest[wire]].runs[wire] = [new]
    return blocks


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


def _reorder(source: Sequence[int], target: Sequence[int]) -> np.ndarray:
    return _row_order(tuple(map(source.index, target)))


def _real(matrices: Any) -> np.ndarray:
    return np.block([[matrices.real, -matrices.imag], [matrices.imag, matrices.real]])


@functools.lru_cache(maxsize=1 << 10)
def _gate_parts(action: Rotation | Constant, size: int) -> np.ndarray:
    return _real(np.kron(action.parts, np.eye(size // action.parts.shape[-1])))


def _matrix_pool(op: Op) -> Pool:
    return Pool((1 << len(op.wires),) * 2, True, False)


def window_tables(
    steps: Sequence[Placed | None], dtype: np.dtype
) -> tuple[WindowTables, list[Reads]]:
    """Stacked tables for `steps`, and what each reads. None stands for an identity."""
    width = max(len(step.window_wires) for step in steps if step)
    gate_ops = [op for step in steps if step for op in step.group.ops if is_block(op)]
    # With only runs, and short ones, a window is one block: the Kronecker product of them all.
    reach = min(width, max([2, *(len(op.wires) for op in gate_ops)])) if gate_ops else width
    recipes = [_blocks(step, reach) if step else [] for step in steps]
    count, depth, size = len(recipes), max(map(len, recipes)), 1 << reach
    length = max(1, *(len(run) for blocks in recipes for b in blocks for run in b.runs.values()))
    # Parts B and C, and a gate in each block, take room only if something needs them.
    gate_parts = 0 if not gate_ops else 3 if any(op.ref for op in gate_ops) else 1

    runs = np.zeros((count, depth, reach, length, 3, 2, 2), complex)
    gates = np.zeros((count, depth, gate_parts, 2 * size, 2 * size), dtype)
    runs[..., 0, :, :], gates[:, :, :1] = np.eye(2), np.eye(2 * size)
    frequencies = np.zeros((count, depth, reach * length + 1), dtype)
    pools = {_matrix_pool(op) for op in gate_ops if isinstance(op.action, ArrayAction)}
    operators = {pool: np.zeros((count, depth), np.int8) for pool in pools}
    orders = np.tile(np.arange(2 << width, dtype=np.uint32), (count, depth + 1, 1))
    all_reads = []

    for index, (step, blocks) in enumerate(zip(steps, recipes)):
        reads: Reads = {pool: [None] * depth for pool in pools}
        angles = reads[SHARED_ANGLES] = [None] * frequencies[index].size
        all_reads.append(reads)
        if step is None:
            continue
        idle = tuple(range(PLANE - width + len(step.window_wires), PLANE))
        order = (PLANE, *step.window_wires, *idle)
        for slot, (op, block_runs) in enumerate((block.op, block.runs) for block in blocks):
            source, order = order, tuple(dict.fromkeys((PLANE, *block_runs, *order)))
            orders[index, slot] = _reorder(source, order)
            first = slot * frequencies.shape[-1]
            for number, run in enumerate(block_runs.values()):
                for position, (parts, frequency, ref) in enumerate(run):
                    at = number * length + position
                    runs[index, slot, number, position] = parts
                    frequencies[index, slot, at], angles[first + at] = frequency, ref
            if op and isinstance(op.action, ArrayAction):
                operators[_matrix_pool(op)][index, slot] = -1 if op.action.inverse else 1
                reads[_matrix_pool(op)][slot] = op.ref
            elif op:
                gates[index, slot] = _gate_parts(op.action, size)[:gate_parts]
                _, frequencies[index, slot, -1], angles[first + reach * length] = _factor(op)
        _balance_hadamards(runs[index].reshape(-1, length, 3, 2, 2))
        output = step.result[step.span.start :][: len(step.window_wires) + 1]
        orders[index, -1] = _reorder(order, (*idle, *output))
    runs = runs.astype(np.result_type(dtype, np.complex64))
    return WindowTables(runs, gates, frequencies, operators, orders), all_reads
