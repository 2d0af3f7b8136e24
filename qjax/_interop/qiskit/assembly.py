"""What the readers of Qiskit's circuits and of OpenQASM do with the steps that they find."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from qjax._arrays.planes import MAX_WIRES
from qjax._circuit import gates
from qjax._circuit.circuit import Circuit
from qjax._circuit.wires import as_width
from qjax._interop.qiskit.names import phase_step
from qjax._interop.qiskit.parameters import is_unbound, parametrised
from qjax._interop.steps import Step


def check_unmeasured(name: str, steps: Iterable[Step], measured: set[int]) -> None:
    if not measured:
        return
    for step in steps:
        if touched := measured.intersection(step.kind.controls + step.wires):
            raise ValueError(
                f"`{name}` acts on qubit {min(touched)} after `measure`, but qjax has no "
                "mid-circuit measurement. Measure at the end."
            )


def assemble(width: int, steps: Iterable[Step], parameters: Sequence[Any]) -> Any:
    """A `Circuit`, or with `parameters` a function from their values to one."""
    width = as_width(width, "The number of qubits of the circuit", MAX_WIRES)
    # Global phases commute with everything, so one gate stands for them all.
    others, phases, unbound_phases = [], [], []
    for step in steps:
        if step.kind.make is not gates.GlobalPhase or step.kind.controls:
            others.append(step)
            continue
        phase = step.parameters[0] if step.kind.inverse else -step.parameters[0]
        if is_unbound(phase):
            unbound_phases.append(phase)
        else:
            phases.append(float(phase))
    # A large sum would lose its digits in single precision.
    if phase := math.remainder(math.fsum(phases), math.tau):
        others.insert(0, phase_step(phase))
    if parameters:
        return parametrised(width, others, unbound_phases, parameters)
    return Circuit(width, [step.build() for step in others])
