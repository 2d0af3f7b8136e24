"""The kinds of step, one to a file."""

from qjax._backends.fused.steps.circulant import CirculantStep
from qjax._backends.fused.steps.diagonal import DiagonalStep
from qjax._backends.fused.steps.exchange import ExchangeStep
from qjax._backends.fused.steps.kraus import KrausStep
from qjax._backends.fused.steps.matrix import MatrixStep
from qjax._backends.fused.steps.multiplexer import MultiplexerStep
from qjax._backends.fused.steps.pair import PairStep
from qjax._backends.fused.steps.permutation import PermutationStep
from qjax._backends.fused.steps.phases import PhasesStep
from qjax._backends.fused.steps.relaxation import RelaxationStep
from qjax._backends.fused.steps.rotation import RotationStep
from qjax._backends.fused.steps.step import Step

# An operation that no window takes is run by the first of these that takes it.
STEP_KINDS: tuple[type[Step], ...] = (
    DiagonalStep,
    PairStep,
    RotationStep,
    PermutationStep,
    MultiplexerStep,
    CirculantStep,
    PhasesStep,
    MatrixStep,
    ExchangeStep,
    RelaxationStep,
    KrausStep,
)
