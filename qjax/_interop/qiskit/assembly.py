"""What the readers of Qiskit's circuits and of OpenQASM do with the steps that they find."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

from qjax._arrays.planes import MAX_WIRES
from qjax._circuit import gates
from qjax._circuit.circuit import Circuit
from qjax._circuit.measurements import clear_bits
from qjax._circuit.wires import as_width
from qjax._interop.instructions import Instruction
from qjax._interop.qiskit.names import phase_instruction
from qjax._interop.qiskit.parameters import is_unbound, parametrised
from qjax._interop.qiskit.steps import (
    Choice,
    Measurement,
    Step,
    all_steps,
    build_steps,
    needs_measurements,
    own_bits,
    with_last_marked,
)


def build_circuit(
    width: int, steps: Sequence[Step], bits: Iterable[str], parameters: Sequence[Any]
) -> Any:
    """A `Circuit`, or with `parameters` a function from their values to one.

    If the program needs its measurements it keeps them all, and declares `bits` in their order.
    """
    width = as_width(width, "The number of qubits of the circuit", MAX_WIRES)
    if needs_measurements(steps):
        used_bits = (bit for step in all_steps(steps) for bit in own_bits(step))
        start = [clear_bits(dict.fromkeys([*bits, *used_bits]))]
        steps = with_last_marked(steps)
    else:
        start = []
        steps = [step for step in steps if not isinstance(step, Measurement)]

    # Global phases commute with everything, so one gate stands for them all.
    others, phases, unbound_phases = _without_phases(steps), [], []
    for instruction in filter(_is_phase, steps):
        phase = (
            instruction.parameters[0] if instruction.kind.inverse else -instruction.parameters[0]
        )
        if is_unbound(phase):
            unbound_phases.append(phase)
        else:
            phases.append(float(phase))
    # A large sum would lose its digits in single precision.
    phase = math.remainder(math.fsum(phases), math.tau)
    if phase != 0:
        others.insert(0, phase_instruction(phase))
    if parameters:
        return parametrised(width, start, others, unbound_phases, parameters)
    return Circuit(width, [*start, *build_steps(others)])


def _is_phase(step: Step) -> TypeGuard[Instruction]:
    if not isinstance(step, Instruction):
        return False
    return step.kind.make is gates.GlobalPhase and not step.kind.controls


def _without_phases(steps: Iterable[Step]) -> list[Step]:
    """Those of branches go too, as no result shows them."""
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, Choice):
            kept.append(step._replace(bodies=list(map(_without_phases, step.bodies))))
        elif not _is_phase(step):
            kept.append(step)
    return kept
