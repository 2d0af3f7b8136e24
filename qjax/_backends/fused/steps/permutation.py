"""A run of X, CNOT, SWAP, Toffoli and CSWAP gates."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from qjax._arrays.planes import PLANE
from qjax._backends.fused.steps.gather import GatherStep, flips_of
from qjax._backends.fused.steps.step import Group, Timing, with_leading
from qjax._circuit.actions import Constant
from qjax._circuit.wires import Wires
from qjax._program.operations import Op

_MOST_FLIPS = 32  # of a run that is not affine, as each is then computed for every amplitude


class PermutationStep(GatherStep):
    """The gather ahead of the group applies the gates, and can leave any order for free."""

    name: ClassVar[str] = "permutation"
    timing: ClassVar[Timing] = Timing.LATE

    @classmethod
    def takes(cls, op: Op) -> bool:
        return isinstance(op.action, Constant) and bool(op.action.flips)

    @classmethod
    def joiner(cls, first: Sequence[Op]) -> Callable[[Sequence[Op]], bool]:
        count, is_affine = 0, True

        def joins(ops: Sequence[Op]) -> bool:
            nonlocal count, is_affine
            flips = flips_of(ops)
            stays_affine = is_affine and all(flip.is_affine for flip in flips)
            if not stays_affine and count + len(flips) > _MOST_FLIPS:
                return False
            count, is_affine = count + len(flips), stays_affine
            return True

        return joins

    @classmethod
    def preferred_order(cls, group: Group, order: Wires) -> Wires:
        return with_leading([PLANE], order)
