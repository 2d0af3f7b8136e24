"""The depth of a circuit: its longest chain of gates that share wires."""

from collections.abc import Iterable

import numpy as np

from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Node


def depth_of(nodes: Iterable[Node], num_wires: int) -> int:
    return int(_advance(nodes, np.zeros((num_wires, 1))).max())


def _advance(nodes: Iterable[Node], depths: np.ndarray) -> np.ndarray:
    """Each wire's depth after `nodes`, for each column of starting `depths`."""
    depths = depths.copy()
    for node in nodes:
        if isinstance(node, Gate):
            for index in node.form.time_order:
                touched = list(node.form.controls + node.form.layer[index])
                if touched:
                    depths[touched] = depths[touched].max(axis=0) + 1
            continue
        # A body is a matrix in (max, +) algebra, so squaring it covers any number of passes.
        identity = np.where(np.eye(len(depths)), 0, -np.inf)
        passes = _advance(node.body, identity)
        for bit in reversed(f"{node.times:b}"):
            if bit == "1":
                depths = _max_plus_product(passes, depths)
            passes = _max_plus_product(passes, passes)
    return depths


def _max_plus_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left[:, :, None] + right).max(axis=1)
