"""The tables from which the runtime builds each window's matrix.

A window is a Kronecker product of one-wire runs, followed by blocks. A block is one gate on a few
wires, followed by a run on each. A run is a product of rotations `A + B cos(t) + C sin(t)`, with
any fixed gates between them multiplied into A, B and C here, in double precision.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from qjax._circuit.actions import ArrayAction, Constant, Rotation
from qjax._circuit.wires import Wires
from qjax._compiler.layout import PLANE, Placed
from qjax._compiler.nodes import RUN_LENGTH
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
    wires: Wires
    runs: list[_Run]


@dataclass
class _Recipe:
    wires: Wires = ()  # in the order of the matrix's columns
    output: Wires = ()  # with the PLANE, in the order of its rows
    runs: list[_Run] = field(default_factory=list)
    blocks: list[_Block] = field(default_factory=list)


def _factor(op: Op) -> _Factor:
    assert isinstance(op.action, Rotation | Constant)
    turns = isinstance(op.action, Rotation) and op.ref is not None
    return _Factor(op.action.parts, op.action.frequency if turns else 0.0, op.ref)  # type: ignore


def _recipe(step: Placed) -> _Recipe:
    wires = step.order[step.span.start + 1 : step.span.stop] + step.group.fresh
    output = step.result[step.span.start :][: len(wires) + 1]
    recipe = _Recipe(wires, output, [[] for _ in wires])
    latest = dict(zip(wires, recipe.runs))

    def open_block(op: Op | None, on: Wires) -> None:
        recipe.blocks.append(_Block(op, on, [[] for _ in on]))
        latest.update(zip(on, recipe.blocks[-1].runs))

    for op in step.group.ops:
        if len(op.wires) > 1 or isinstance(op.action, ArrayAction):
            open_block(op, op.wires)
            continue
        run, new = latest[op.wires[0]], _factor(op)
        if run and new.ref is None:
            run[-1] = run[-1]._replace(parts=new.parts[0] @ run[-1].parts)
        elif run and run[-1].ref is None:
            run[-1] = new._replace(parts=new.parts @ run[-1].parts[0])
        else:
            if len(run) == RUN_LENGTH:
                open_block(None, op.wires)
            latest[op.wires[0]].append(new)
    return recipe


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


@functools.lru_cache(maxsize=1 << 10)
def _widened(action: Rotation | Constant, size: int) -> np.ndarray:
    return np.kron(action.parts, np.eye(size // action.parts.shape[-1]))


def window_tables(
    steps: Sequence[Placed | None], dtype: np.dtype
) -> tuple[WindowTables, list[Reads]]:
    """Stacked tables for `steps`, and what each reads. None stands for an identity."""
    recipes = [_recipe(step) if step else _Recipe() for step in steps]
    blocks = [block for recipe in recipes for block in recipe.blocks]
    width = max(len(recipe.wires) for recipe in recipes)
    depth = max(len(recipe.blocks) for recipe in recipes)
    reach = max((len(block.wires) for block in blocks), default=0)
    length = max(1, *(len(run) for owner in (*recipes, *blocks) for run in owner.runs))
    count, size, num_runs = len(recipes), 1 << reach, width + depth * reach

    runs = np.zeros((count, num_runs, length, 3, 2, 2), complex)
    gates = np.zeros((count, depth, 3, size, size), dtype)
    runs[..., 0, :, :], gates[..., 0, :, :] = np.eye(2), np.eye(size)
    frequencies = np.zeros((count, num_runs * length + depth), np.finfo(dtype).dtype)
    pools = {_matrix_pool(b) for b in blocks if b.op and isinstance(b.op.action, ArrayAction)}
    operators = {pool: np.zeros((count, depth), np.int8) for pool in pools}
    block_rows = np.tile(np.arange(2 << width, dtype=np.int16), (count, depth, 1))
    last_rows = np.tile(np.arange(2 << width, dtype=np.int16), (count, 1))
    all_reads = []

    for index, recipe in enumerate(recipes):
        reads: Reads = {pool: [None] * depth for pool in pools}
        angles = reads[SHARED_ANGLES] = [None] * frequencies.shape[1]
        idle = tuple(range(PLANE - width + len(recipe.wires), PLANE))
        order = (PLANE, *recipe.wires, *idle)
        numbered = list(enumerate(recipe.runs))
        for slot, block in enumerate(recipe.blocks):
            numbered += enumerate(block.runs, width + slot * reach)
            source, order = order, tuple(dict.fromkeys((PLANE, *block.wires, *order)))
            block_rows[index, slot] = _reorder(source, order)
            if block.op is None:
                continue
            if isinstance(action := block.op.action, ArrayAction):
                operators[_matrix_pool(block)][index, slot] = -1 if action.inverse else 1
                reads[_matrix_pool(block)][slot] = block.op.ref
            else:
                gates[index, slot] = _widened(action, size)
                at = num_runs * length + slot
                _, frequencies[index, at], angles[at] = _factor(block.op)
        for number, run in numbered:
            for position, factor in enumerate(run):
                at = number * length + position
                runs[index, number, position], frequencies[index, at], angles[at] = factor
        if recipe.wires:
            _balance_hadamards(runs[index])
            last_rows[index] = _reorder(order, (*idle, *recipe.output))
        all_reads.append(reads)
    tables = WindowTables(runs.astype(dtype), gates, frequencies, operators, block_rows, last_rows)
    return tables, all_reads


def _matrix_pool(block: _Block) -> Pool:
    return Pool((1 << len(block.wires),) * 2, True, False)
