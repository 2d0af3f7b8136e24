"""The actions that choose a channel's branch from the state, and so make one pure run of it.

Each is an operation on every wire, so no other operation can pass it. The state that it sees, and
so the branch that its uniform numbers pick, is then the same under every plan. A gradient relies on
that, since its two sweeps may be planned for different batches.
"""

from dataclasses import dataclass

from qjax._circuit.noise import Noise

# A wire that relaxes takes one of four branches. Two keep its bit, and the last two flip it.
BRANCHES, FIRST_FLIP = 4, 2


@dataclass(frozen=True)
class RelaxationJumps(Noise):
    """Relaxes all wires at once. An idle wire has the identity for its only branch.

    A wire's row has the factors by which each branch scales 0 and 1, then 1 if every branch is to
    flip the bit once more, and then two uniform numbers.
    """

    @property
    def item(self) -> tuple[int, ...]:
        return len(self.bases), 2 * BRANCHES + 3


@dataclass(frozen=True, kw_only=True)
class KrausJump(Noise):
    """Applies one of a stack of matrices to the first `width` wires.

    Its operation refers to the stack, and then to one uniform number.
    """

    width: int
    count: int
