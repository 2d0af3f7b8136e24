"""What the readers of Qiskit's circuits and of OpenQASM do with the instructions that they find."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from qjax._arrays.planes import MAX_WIRES
from qjax._circuit import gates
from qjax._circuit.circuit import Circuit
from qjax._circuit.wires import as_width
from qjax._interop.instructions import Instruction
from qjax._interop.qiskit.names import phase_instruction
from qjax._interop.qiskit.parameters import is_unbound, parametrised


def check_unmeasured(name: str, instructions: Iterable[Instruction], measured: set[int]) -> None:
    if not measured:
        return
    for instruction in instructions:
        if touched := measured.intersection(instruction.kind.controls + instruction.wires):
            raise ValueError(
                f"`{name}` acts on qubit {min(touched)} after `measure`, but qjax has no "
                "mid-circuit measurement. Measure at the end."
            )


def build_circuit(
    width: int, instructions: Iterable[Instruction], parameters: Sequence[Any]
) -> Any:
    """A `Circuit`, or with `parameters` a function from their values to one."""
    width = as_width(width, "The number of qubits of the circuit", MAX_WIRES)
    # Global phases commute with everything, so one gate stands for them all.
    others, phases, unbound_phases = [], [], []
    for instruction in instructions:
        if instruction.kind.make is not gates.GlobalPhase or instruction.kind.controls:
            others.append(instruction)
            continue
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
        return parametrised(width, others, unbound_phases, parameters)
    return Circuit(width, [instruction.build() for instruction in others])
