"""What a program's structure allows before it is planned: a state with no imaginary parts."""

import dataclasses

from qjax._caching import kept_with_first_argument
from qjax._circuit.actions import Constant
from qjax._program.lowering import LoweredProgram
from qjax._program.operations import Op, all_ops
from qjax._program.real_gates import is_real

_NARROWEST_WINDOW = 3  # wires


def simplified(program: LoweredProgram) -> LoweredProgram:
    return _as_real(program) or program


@kept_with_first_argument
def _as_real(program: LoweredProgram) -> LoweredProgram | None:
    if program.from_zero and all(map(_runs_on_real_states, all_ops(program.items))):
        return dataclasses.replace(program, is_real=True)
    return None


def _runs_on_real_states(op: Op) -> bool:
    # A matrix that no window takes is a register step, which needs both planes.
    is_matrix = isinstance(op.action, Constant) and not op.action.flips
    return is_real(op.action) and not (is_matrix and len(op.wires) > _NARROWEST_WINDOW)
