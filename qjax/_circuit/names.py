"""The names of blocks of gates.

A block is not a node of its own. Each of its nodes lists the blocks that it is in, so whatever
runs, counts or exports a circuit meets the same nodes with names as without.
"""

from typing import NamedTuple


class Name(NamedTuple):
    """A block that a node is in. A node lists its blocks from the outermost."""

    label: str
    # This marks the node that was written first, which tells two neighbours of one label apart.
    is_first: bool = False
    inverse: bool = False  # If so, the block's first node comes last.
    num_controls: int = 0  # The first so many controls of each gate control the whole block.
    in_parts: bool = False  # whether each group of wires that its gates connect has its own box
