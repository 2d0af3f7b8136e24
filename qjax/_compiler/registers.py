"""The steps of multiplexers, and when a circulant is cheaper as a dense matrix."""

import math
from collections.abc import Sequence

from qjax._circuit.actions import ArrayAction
from qjax._circuit.wires import Wires
from qjax._compiler.cost import machine_of
from qjax._compiler.layout import PLANE
from qjax._compiler.operations import Op
from qjax._compiler.steps import Multiplexer, Pool, TableUse

_MAX_DENSE = 1 << 10  # amplitudes in a register: its matrix is also a cost in memory
_FFT_GATHERS = 6  # two FFTs and the product between them take as long as this many gathers


def multiplexer_step(ops: Sequence[Op], order: Wires, pools: Sequence[Pool]) -> Multiplexer:
    """The step for `ops`, which share their wires, on a state in any `order`."""
    *others, target = ops[0].wires
    roles = dict.fromkeys(others, "s") | {PLANE: "p", target: "t"}
    tables = []
    for op, pool in zip(ops, pools):
        assert isinstance(op.action, ArrayAction)
        bits = tuple(op.wires.index(wire) for wire in order if wire in others)
        tables.append(TableUse(op.action, pool, bits))
    return Multiplexer("".join(roles.get(wire, ".") for wire in order), tuple(tables))


def prefers_dense(blocks: tuple[int, ...], reals: int, platform: str) -> bool:
    """Whether shared `blocks` of this shape act on so many `reals` faster as one matrix."""
    size, machine = math.prod(blocks[:-1]), machine_of(platform)
    dense = size**2 * machine.build + reals * (machine.stream + 3 * size * machine.multiply)
    return size <= _MAX_DENSE and dense < 4 * machine.launch + reals * _FFT_GATHERS * machine.gather
