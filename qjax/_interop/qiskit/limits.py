"""How far an import may expand. A few lines can describe more than any memory holds."""

from collections.abc import Sequence

from qjax._arrays.planes import MAX_WIRES

MAX_GATES = 1_000_000
MAX_CLASSICAL_BITS = 10_000
MAX_DEFINITION_DEPTH = 64
MAX_MATRIX_WIRES = 10
# How far from unitary a matrix may be. Qiskit's own check allows as much.
MATRIX_TOLERANCE = 1e-5


def check_registers(qubits: int, bits: int) -> None:
    for count, limit, what in (qubits, MAX_WIRES, "qubits"), (bits, MAX_CLASSICAL_BITS, "bits"):
        if count > limit:
            raise ValueError(
                f"The program's registers hold {count:,} {what}, but the limit is {limit:,}. "
                "Declare only those that it uses."
            )


def check_expansion(gates: int, nesting: int) -> None:
    if nesting > MAX_DEFINITION_DEPTH:
        raise ValueError(
            "The program nests definitions or loops past the limit of "
            f"{MAX_DEFINITION_DEPTH} levels. Flatten them."
        )
    if gates > MAX_GATES:
        raise ValueError(
            f"The program expands past the limit of {MAX_GATES:,} gates. Build what recurs with "
            "qjax.repeat."
        )


def num_passes(values: Sequence[object]) -> int:
    """`len`, which on its own overflows for a long range. The cut is far past the limit."""
    return len(values[: 1 << 30])


def check_matrix_width(what: str, width: int, fix: str) -> None:
    if width > MAX_MATRIX_WIRES:
        raise ValueError(
            f"{what} is read as a matrix, within a limit of {MAX_MATRIX_WIRES} qubits, but has "
            f"{width}. {fix}"
        )
