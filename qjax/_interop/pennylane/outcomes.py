"""Mid-circuit measurements as named bits, and the conditions and statistics that read them."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false, reportCallIssue=false

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from pennylane.ops import Conditional, MidMeasure

from qjax._circuit.measurements import MAX_TESTED_BITS, Measure, cond
from qjax._interop.instructions import GateKind
from qjax._interop.pennylane.values import UnsupportedError, plain

Bits = Mapping[Hashable, str]  # the name of each mid-circuit measurement, by its `bit_key`


def bit_key(mid: Any) -> Hashable:
    """What a mid-circuit measurement shares with PennyLane's copies of it."""
    return mid.meas_uid, mid.wires.labels


def without_conditions(op: Any) -> Any:
    while isinstance(op, Conditional):
        op = op.base
    return op


def postselects(op: Any) -> bool:
    return type(op) is MidMeasure and op.postselect is not None


def bit_names(operations: Iterable[Any]) -> Bits:
    """m0, m1 and so on, in time order. PennyLane's own names are new at each call."""
    names: dict[Hashable, str] = {}
    for op in map(without_conditions, operations):
        if type(op) is MidMeasure:
            names.setdefault(bit_key(op), f"m{len(names)}")
    return names


def name_of_bit(mid: Any, bits: Bits) -> str:
    if bit_key(mid) not in bits:
        raise UnsupportedError(
            f"The outcome of a mid-circuit measurement on wire {mid.wires[0]!r} is used, but that "
            "measurement is not in the circuit. Call qml.measure inside the same quantum function."
        )
    return bits[bit_key(mid)]


def values_read(measurement: Any) -> list[Any]:
    """The measurement values whose statistics a final measurement takes."""
    if measurement.mv is None:
        return []
    return measurement.mv if isinstance(measurement.mv, list) else [measurement.mv]


def mids_read(measurement: Any) -> list[Any]:
    """The mid-circuit measurements behind those values, each once."""
    mids = (mid for value in values_read(measurement) for mid in value.measurements)
    return list({bit_key(mid): mid for mid in mids}.values())


def in_time_order(mids: Iterable[Any], bits: Bits) -> list[Any]:
    """Each once. PennyLane's order is random, and each order would be compiled anew."""
    by_name = {name_of_bit(mid, bits): mid for mid in mids}
    return [by_name[name] for name in bits.values() if name in by_name]


def _measure(name: str, reset: bool, postselect: int | None, wires: Any) -> Any:
    return Measure(wires, name, reset, postselect)


def measure_kind(op: Any, bits: Bits) -> GateKind:
    postselect = None if op.postselect is None else int(op.postselect)
    return GateKind(_measure, (name_of_bit(op, bits), bool(op.reset), postselect))


class ConditionalKind(GateKind):
    """Its options are the names of bits, the truth table over them, and the kind that it runs."""

    __slots__ = ()

    def build(self, parameters: Iterable[Any], wires: Any) -> Any:
        names, table, inner = self.options
        holds = dict(zip(itertools.product((0, 1), repeat=len(names)), table))
        return cond(names, inner.build(parameters, wires), when=lambda *bits: holds[bits])


def conditional_kind(value: Any, inner: GateKind, bits: Bits) -> ConditionalKind:
    """`inner`, in the runs where the measurement value `value` is true."""
    names = tuple(name_of_bit(mid, bits) for mid in in_time_order(value.measurements, bits))
    if len(names) > MAX_TESTED_BITS:
        raise UnsupportedError(
            f"A condition of qml.cond may read at most {MAX_TESTED_BITS} mid-circuit measurements, "
            f"but one reads {len(names)}. Split it into several conditions."
        )
    positions = [names.index(name_of_bit(mid, bits)) for mid in value.measurements]
    table = tuple(
        bool(plain(value.processing_fn(*(outcomes[position] for position in positions))))
        for outcomes in itertools.product((0, 1), repeat=len(names))
    )
    # The controls are repeated here so that no gate on them is moved past this one.
    return ConditionalKind(cond, (names, table, inner), controls=inner.controls)


def unconditioned(kind: GateKind) -> GateKind:
    while type(kind) is ConditionalKind:
        kind = kind.options[-1]
    return kind
