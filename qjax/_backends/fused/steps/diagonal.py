"""A run of RZ, CZ, CPhase, IsingZZ, MultiRZ and the like."""

from typing import ClassVar

from qjax._backends.fused.steps.rotation import RotationStep
from qjax._backends.fused.steps.step import Timing
from qjax._circuit.actions import Rotation
from qjax._program.operations import Op


class DiagonalStep(RotationStep):
    """Multiplying by i flips the PLANE, so on a real state a phase is a rotation that flips that.

    All diagonal gates pair the same reals, and so any run of them is built as one `RotationStep`.
    """

    name: ClassVar[str] = "diagonal"
    timing: ClassVar[Timing] = Timing.LATE

    @classmethod
    def takes(cls, op: Op) -> bool:
        return isinstance(op.action, Rotation) and op.action.is_diagonal
