"""The state of a program while its statements run."""

import contextlib
from collections.abc import Iterator
from typing import Any

from qjax._interop.qasm.version3.bits import Bits
from qjax._interop.qasm.version3.forecast import Forecast
from qjax._interop.qasm.version3.library import GateTable
from qjax._interop.qasm.version3.scope import Register, RegisterKind, Scope, built_in_constants
from qjax._interop.qiskit.limits import check_expansion, check_registers
from qjax._interop.qiskit.steps import Step


class Program:
    def __init__(self, gates: GateTable, num_physical_qubits: int) -> None:
        check_registers(num_physical_qubits, 0)
        self.num_qubits = num_physical_qubits
        self.has_physical_qubits = num_physical_qubits > 0
        self.steps: list[Step] = []
        self.bits = Bits()
        self.inputs: list[Any] = []  # Qiskit's parameters

        self.gates = gates
        # The body of a gate or a subroutine sees the first of these scopes, and not the second.
        self.constants = Scope(built_in_constants())
        self.globals = Scope(self.constants)
        for wire in range(num_physical_qubits):
            self.globals.declare(f"${wire}", Register(RegisterKind.QUBIT, (wire,), is_array=False))

        self.statement: Any = None  # the one that is running, for the place of an error
        self.lost_assignment: Any = None  # the first statement that sets bits as no step can
        self.is_in_condition = False

        self.forecast = Forecast()
        self.size = 0  # statements, passes of loops and gates so far
        self.nesting = 0

    def grow(self, size: int) -> None:
        self.size += size
        check_expansion(self.size, self.nesting)

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        self.nesting += 1
        try:
            yield
        finally:
            self.nesting -= 1

    def lose_assignment(self) -> None:
        """Notes that the running statement sets bits as no step can."""
        self.lost_assignment = self.lost_assignment or self.statement
