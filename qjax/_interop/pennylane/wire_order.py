"""The order in which `default.qubit` reads out a tape when the device has no wires."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

from collections.abc import Iterable, Iterator
from typing import Any

from pennylane.devices.default_qubit import stopping_condition
from pennylane.operation import Operator, StatePrepBase
from pennylane.ops import Adjoint
from pennylane.tape import QuantumScript

from qjax._interop.pennylane.decomposition import PREPARATIONS
from qjax._interop.pennylane.recording import unrecorded

Labels = dict[Any, None]  # a set that keeps its order

# PennyLane's circuit for a state preparation has some 2**wires gates.
_WIDEST_EXPANDED_PREPARATION = 6


def with_default_order(tape: QuantumScript) -> tuple[QuantumScript, list[Any]]:
    """An equivalent tape, and the order of its wires.

    `default.qubit` first decomposes the operators that it has no matrix for. It then orders the
    wires by number if they are 0 to n - 1, and by first use if not.
    """
    operations: list[Any] = list(tape.operations)
    start = []  # A state preparation that comes first is not decomposed.
    if operations and isinstance(operations[0], StatePrepBase):
        start = operations[:1]
    acted_on: Labels = dict.fromkeys(label for op in start for label in op.wires)
    with unrecorded():
        operations = [*start, *_expanded(operations[len(start) :], acted_on)]

    measurements: list[Any] = tape.measurements
    measured = {label for m in measurements for label in m.wires}
    order = [*acted_on, *(measured - set(acted_on))]
    work_wires = [label for op in operations for label in getattr(op, "work_wires", ())]
    groups = acted_on, order, [*order, *work_wires]
    if all(set(labels) == set(range(len(set(labels)))) for labels in groups):
        order = list(range(len(order)))
    # A decomposition may leave a wire alone, as an embedding of too few features does.
    if set(order) != set(tape.wires):
        tape = tape.copy(operations=operations)
    return tape, order


def _expanded(operations: Iterable[Any], acted_on: Labels) -> Iterator[Operator]:
    """Decomposes only operators that reach a new wire, and adds each wire to `acted_on`."""
    for op in operations:
        is_new = any(label not in acted_on for label in (*op.wires, *getattr(op, "work_wires", ())))
        if not is_new:
            yield op
        elif (labels := _wide_preparation_order(op)) is not None:
            acted_on.update(dict.fromkeys(labels))
            yield op
        elif stopping_condition(op) or not op.has_decomposition:
            acted_on.update(dict.fromkeys(op.wires))
            yield op
        else:
            yield from _expanded(op.decomposition(), acted_on)


def _wide_preparation_order(op: Any) -> list[Any] | None:
    """The order of a state preparation whose circuit is too long to build for this."""
    base = op.base if isinstance(op, Adjoint) else op
    if not isinstance(base, PREPARATIONS) or len(op.wires) <= _WIDEST_EXPANDED_PREPARATION:
        return None
    return op.wires.tolist()
