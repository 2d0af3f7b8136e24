"""The `for` loops of a Qiskit circuit: their size, their counters and their passes."""

from collections.abc import Iterator, Sequence
from typing import Any

from qiskit import circuit as qc

from qjax._interop.qiskit.limits import check_expansion, num_passes


def check_loops(circuit: Any) -> int:
    """Refuses loops that expand too far. Returns how many instructions and passes they add."""
    size = 0
    for op in _control_flow(circuit):
        passes = num_passes(_loop_indices(op)) if isinstance(op, qc.ForLoopOp) else 1
        for block in op.blocks:
            size += passes * (1 + len(block.data) + check_loops(block))
        check_expansion(size, 0)
    return size


def loop_counters(circuit: Any) -> set[Any]:
    counters = set()
    for op in _control_flow(circuit):
        if isinstance(op, qc.ForLoopOp) and op.params[1] is not None:
            counters.add(op.params[1])
        counters.update(*map(loop_counters, op.blocks))
    return counters


def loop_passes(loop: Any) -> Iterator[Any]:
    """The body, once for each value of the counter."""
    indices, counter, body = loop.params
    is_read = counter is not None and counter in body.parameters
    for index in indices:
        yield body.assign_parameters({counter: index}) if is_read else body


def _control_flow(circuit: Any) -> list[Any]:
    return [entry.operation for entry in circuit.data if entry.is_control_flow()]


def _loop_indices(loop: Any) -> Sequence[int]:
    indices, counter, _ = loop.params
    if not isinstance(indices, Sequence) or not isinstance(counter, qc.Parameter | None):
        raise ValueError(
            "The circuit holds a `for` over classical expressions, which qjax does not evaluate. "
            "Loop over a Python range."
        )
    return indices
