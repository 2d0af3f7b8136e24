"""PennyLane's operations, decomposed to those that qjax has a gate for."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pennylane as qml
import scipy.sparse
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Conditional, Controlled, MidMeasure

from qjax._circuit.values import is_traced
from qjax._interop.pennylane import conserving, matrices
from qjax._interop.pennylane.noise import CHANNELS
from qjax._interop.pennylane.operations import (
    ANGLE_GATES,
    GATES,
    MIXING,
    ComplexCheck,
    KrausOperators,
    Mottonen,
    Replacement,
    UnitaryCheck,
    describe,
    labels_of,
)
from qjax._interop.pennylane.recording import unrecorded
from qjax._interop.pennylane.values import (
    UnsupportedError,
    is_differentiated,
    known,
    numpy_unless_jax,
    plain,
)

PREPARATIONS = (qml.StatePrep, qml.MottonenStatePreparation, qml.MultiplexerStatePreparation)

_REFUSED = {
    MidMeasure: "Apply qml.ftqc.diagonalize_mcms, which measures in the Z basis instead.",
    qml.ops.PauliMeasure: "Turn the word into Z on one wire with gates, and use qml.measure.",
    qml.Projector: "To postselect, use qml.measure(wire, postselect=...), and do not defer it.",
}


def decomposed(
    operations: Sequence[Any], widest_preparation: int | None = None, fixed_bits: bool = False
) -> list[Operator]:
    """`operations` as operators that `read_instructions` takes.

    A `StatePrep` on unused wires stays whole, up to `widest_preparation` wires, and so does a
    `QubitDensityMatrix`. Unless `fixed_bits`, a `BasisState` becomes rotations, so that other bits
    need no new compilation. But before excitations its bits are fixed, as they pick the sector.
    """
    if all(type(op) in ANGLE_GATES or type(op) is qml.GlobalPhase for op in operations):
        return list(operations)  # A device meets each tape several times, and most are of these.
    fixed_bits = fixed_bits or conserving.seems_conserving(operations)
    result, used = [], set()
    with unrecorded():
        for op in operations:
            if not isinstance(op, Operator):
                raise TypeError(f"A circuit must hold PennyLane operators, but holds {op!r}.")
            stays = isinstance(op, qml.StatePrep) and used.isdisjoint(op.wires)
            is_too_wide = widest_preparation is not None and len(op.wires) > widest_preparation
            if stays and not is_too_wide:
                result.append(_dense(op))
            elif type(op) is qml.QubitDensityMatrix and used.isdisjoint(op.wires):
                result.append(op)
            else:
                result += _parts(op, fixed_bits)
            used.update(labels_of(op))
    return result


def _dense(op: Any) -> Any:
    if not (op.data and scipy.sparse.issparse(op.data[0])):
        return op
    if isinstance(op, qml.StatePrep):
        return qml.StatePrep(op.data[0].toarray().ravel(), op.wires)
    return type(op)(op.data[0].toarray(), op.wires)


def _parts(op: Any, fixed_bits: bool) -> Iterator[Operator]:
    if type(op) in GATES:
        yield _dense(op)
    elif type(op) in CHANNELS or type(op) is MidMeasure:
        yield op
    elif isinstance(op, Conditional):
        parts = list(_parts(op.base, fixed_bits))
        if len(parts) == 1 and parts[0] is op.base and type(op) is Conditional:
            yield op
        else:
            yield from (Conditional(op.meas_val, part) for part in parts)
    elif isinstance(op, Adjoint | Controlled):
        # qjax inverts and controls any gate, so PennyLane's long circuits for that are not needed.
        parts = list(_parts(op.base, fixed_bits))
        if len(parts) == 1 and parts[0] is op.base and type(op.base) not in MIXING:
            yield op
        else:
            in_order = reversed(parts) if isinstance(op, Adjoint) else parts
            yield from (_modified_like(op, part) for part in in_order)
    else:
        for part in _decomposition(op, fixed_bits):
            yield from _parts(part, fixed_bits)


def _modified_like(op: Any, part: Any) -> Operator:
    """`part`, inverted or controlled as the base of `op` is. A condition stays outermost."""
    if type(part) is Conditional:
        return Conditional(part.meas_val, _modified_like(op, part.base))
    if type(part) in MIXING:
        raise UnsupportedError(
            f"{describe(part)} is not unitary, so it cannot be under qml.adjoint or qml.ctrl. "
            "Move it outside."
        )
    if isinstance(op, Adjoint):
        return Adjoint(part)
    return Controlled(part, op.control_wires, op.control_values)


def _decomposition(op: Any, fixed_bits: bool) -> Iterable[Operator]:
    for refused, fix in _REFUSED.items():
        if isinstance(op, refused):
            raise UnsupportedError(f"{describe(op)} is not supported as an operation. {fix}")
    if isinstance(op, qml.operation.Channel):
        # Autograd cannot stack real matrices with complex ones.
        kraus = qml.math.stack([(1 + 0j) * matrix for matrix in op.kraus_matrices()])
        return [KrausOperators(kraus, wires=op.wires, origin=op.name)]
    if isinstance(op, qml.QubitDensityMatrix):
        return [Replacement(op.data[0], wires=op.wires, origin=op.name)]
    if isinstance(op, qml.BasisState):
        bits = plain(op.data[0])
        if fixed_bits and not is_traced(bits):
            return [qml.X(label) for label, bit in zip(op.wires, np.asarray(bits)) if bit]
        return _bit_rotations(bits, op.wires)
    if type(op) in conserving.DECOMPOSITIONS:
        return conserving.DECOMPOSITIONS[type(op)](op)
    if isinstance(op, PREPARATIONS):
        return [Mottonen(_dense(op).data[0], wires=op.wires, origin=op.name)]
    if isinstance(op, qml.ops.Exp):
        return matrices.exponential(op)
    if isinstance(op, qml.ops.Pow) and (parts := matrices.power_as_matrix(op)) is not None:
        return parts
    if isinstance(op, qml.ops.SProd) and op.wires and not isinstance(op.base, qml.Projector):
        return matrices.scaled(op)
    if isinstance(op, qml.BasisRotation):
        return _basis_rotation(op)
    if isinstance(op, qml.BlockEncode):
        op = _dense(op)
    # SpecialUnitary decomposes rightly only at the value that it holds, which a tracer hides.
    if op.has_decomposition and not isinstance(op, qml.SpecialUnitary):
        return _own_decomposition(op)
    if op.has_matrix:
        return [matrices.as_matrix(op)]
    raise UnsupportedError(
        f"{op.name} is not supported: it is unknown to qjax, and has neither a decomposition nor "
        "a matrix. Give it one of them."
    )


def _own_decomposition(op: Any) -> list[Operator]:
    """PennyLane's decomposition, unless its angles are NaN or are cut off from the gradient."""
    parts = op.decomposition()
    parts = [parts] if isinstance(parts, Operator) else list(parts)  # A power of `Exp` comes bare.
    data = [value for part in parts for value in part.data]
    if any(map(_has_nan, data)) and not any(map(_has_nan, op.data)):
        raise UnsupportedError(
            f"PennyLane's decomposition of {describe(op)} has an angle that is NaN for these "
            "parameters. Check that they are in the operator's range, or write its gates out."
        )
    # A product with 1 shows whether the framework is recording, which torch may not be.
    is_trained = any(is_differentiated(value) and is_differentiated(1 * value) for value in op.data)
    if is_trained and data and not any(map(is_differentiated, data)):
        raise UnsupportedError(
            f"{describe(op)} cannot be differentiated, because PennyLane decomposes it in NumPy. "
            "Train the angles of its decomposition instead."
        )
    return parts


def _has_nan(value: Any) -> bool:
    """Only NumPy's numbers are looked at, as reading another framework's is slow."""
    if isinstance(value, float):
        return math.isnan(value)
    is_inexact = isinstance(value, np.ndarray) and value.dtype.kind in "fc"
    return is_inexact and bool(np.isnan(value).any())


def _basis_rotation(op: Any) -> list[Operator]:
    matrix = known(plain(op.data[0]))
    if is_traced(matrix) and not np.iscomplexobj(matrix):
        raise UnsupportedError(
            f"{describe(op)} cannot take a real matrix that is traced, because PennyLane then "
            "decomposes it to another unitary. Pass a NumPy matrix, or train the gates' angles."
        )
    # PennyLane gives real values another unitary, but cannot see them in a traced complex matrix.
    check = ComplexCheck if is_traced(matrix) else UnitaryCheck
    return [check(op.data[0], wires=op.wires, origin=op.name), *_own_decomposition(op)]


def _bit_rotations(bits: Any, wires: Any) -> list[Operator]:
    """X where a bit is 1. PennyLane cannot check traced bits, so other numbers give NaN here."""
    angles = numpy_unless_jax(bits).where((bits == 0) | (bits == 1), np.pi * bits, np.nan)
    return [*map(qml.RX, angles, wires), qml.GlobalPhase(-angles.sum() / 2)]
