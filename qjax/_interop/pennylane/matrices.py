"""Operators that are defined by a matrix: exponentials, powers, and those with no decomposition."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

from collections.abc import Sequence
from typing import Any

import numpy as np
import pennylane as qml
import scipy.linalg
from pennylane.operation import Operation, Operator

from qjax._circuit.terms import MAX_DENSE_WIRES
from qjax._circuit.values import is_traced
from qjax._interop.pennylane.operations import AnyMatrix, Exponential, GateMatrix, describe
from qjax._interop.pennylane.values import (
    UnsupportedError,
    is_differentiated,
    is_real,
    known,
    may_vary,
    plain,
)

# Up to this width a dense matrix is cheap enough to be chosen over a circuit.
_CHEAP_MATRIX_WIRES = 8
# A higher power of a narrow operator is a matrix, and not so many copies of its circuit.
_MOST_COPIES = 16


def matrix_of(op: Any) -> Any:
    """PennyLane's matrix of an operator, if it can be trusted."""
    if len(op.wires) > MAX_DENSE_WIRES:
        raise UnsupportedError(
            f"{describe(op)} needs a dense matrix, which may have at most {MAX_DENSE_WIRES} wires. "
            "Write it as narrower operators; for an evolution, use qml.TrotterProduct."
        )
    if qml.math.get_interface(*op.data) != "autograd" or not any(map(may_vary, op.data)):
        return op.matrix()

    # Under autograd PennyLane has other formulas, some of them wrong or cut off from the gradient.
    refusal = UnsupportedError(
        f"PennyLane's matrix of {describe(op)} is wrong, or has no gradient, under autograd. "
        "Write the operator as separate gates, or use JAX or torch."
    )
    fixed = qml.ops.functions.bind_new_parameters(op, [plain(value) for value in op.data])
    expected = plain(fixed.matrix())
    try:
        matrix = op.matrix()
    except (TypeError, ValueError) as error:
        raise refusal from error
    has_lost_gradient = any(map(is_differentiated, op.data)) and not is_differentiated(matrix)
    if has_lost_gradient or not np.allclose(plain(matrix), expected, atol=1e-5):
        raise refusal
    return matrix


def as_matrix(op: Any) -> Operator:
    if isinstance(op, Operation) and not isinstance(op, qml.ops.Pow):
        return GateMatrix(matrix_of(op), wires=op.wires, origin=op.name)
    return _any_matrix(matrix_of(op), op.wires, op.name)


def _any_matrix(matrix: Any, wires: Any, origin: str) -> Operator:
    return AnyMatrix(matrix, wires=wires, origin=origin, stays_unitary=not may_vary(matrix))


def scaled(op: Any) -> list[Operator]:
    """An `SProd`, with its number on one wire. PennyLane's decomposition keeps only its phase."""
    wire = op.wires[:1]
    return [op.base, _any_matrix(qml.s_prod(op.scalar, qml.I(wire)).matrix(), wire, op.name)]


def power(op: Any) -> list[Operator] | None:
    """A `Pow` as one matrix, or None where PennyLane's decomposition is right and short."""
    if not op.base.has_matrix or len(op.wires) > _CHEAP_MATRIX_WIRES or np.ndim(op.z):
        return None
    if is_traced(op.z) or op.z != int(op.z):
        # A root has several values. default.qubit takes the principal one, unless it is trained.
        if not any(map(may_vary, (*op.data, op.z))):
            return [as_matrix(op)]
        return None
    makes_copies = type(op.base).pow is Operator.pow
    if not makes_copies or op.z <= _MOST_COPIES:
        return None
    product = matrix = matrix_of(op.base)
    for bit in f"{int(op.z):b}"[1:]:
        product = product @ product
        if bit == "1":
            product = product @ matrix
    return [_any_matrix(product, op.wires, op.name)]


def exponential(op: Any) -> list[Operator]:
    """An `Exp` or an `Evolution`, as rotations if that is exact, and otherwise as a matrix.

    PennyLane's decomposition drops the real part of a traced coefficient, and terms of the
    generator whose coefficients happen to be zero.
    """
    if (rotations := _commuting_rotations(op)) is not None:
        return rotations
    coefficient, generator = op.coeff, matrix_of(op.base)
    if may_vary(coefficient) or may_vary(generator):
        has_real_time = isinstance(op, qml.ops.Evolution) and not np.iscomplexobj(plain(op.param))
        stays_unitary = has_real_time and not may_vary(generator)
        return [
            Exponential(
                coefficient, generator, wires=op.wires, origin=op.name, stays_unitary=stays_unitary
            )
        ]
    exponent = np.asarray(plain(coefficient), complex)[..., None, None] * np.asarray(
        plain(generator)
    )
    return [AnyMatrix(scipy.linalg.expm(exponent), wires=op.wires, origin=op.name)]


def _commuting_rotations(op: Any) -> list[Operator] | None:
    sentence = op.base.pauli_rep
    if sentence is None or not _commute(list(sentence), op.wires):
        return None
    is_evolution = isinstance(op, qml.ops.Evolution)
    if not is_evolution and may_vary(op.coeff) and not np.iscomplexobj(plain(op.coeff)):
        return None  # This is a rotation only at zero, and its derivative is not one even there.
    time = op.param if is_evolution else 1j * op.coeff
    if not may_vary(time):
        time = _constant(time)

    rotations = []
    for word, weight in sentence.items():
        angle = time * (2 * (weight if may_vary(weight) else _constant(weight)))
        if not _is_rotation(angle, len(op.wires), len(sentence)):
            return None
        if word:
            rotations.append(qml.PauliRot(angle, "".join(word.values()), list(word)))
        else:
            rotations.append(qml.GlobalPhase(angle / 2))
    return rotations


def _constant(value: Any) -> Any:
    """A constant in the form that every framework can multiply by, and real if it can be."""
    value = np.asarray(plain(value))
    value = value.real if is_real(value) else value
    return value if value.ndim else value.item()


def _is_rotation(angle: Any, num_wires: int, num_words: int) -> bool:
    """Whether to take an angle as real. If it is traced, `read_step` checks that it is."""
    if not np.iscomplexobj(plain(angle)):
        return True
    value, is_narrow = known(plain(angle)), num_wires <= _CHEAP_MATRIX_WIRES
    if is_traced(value):
        # A matrix is right for any value, but is too slow for the usual `exp(word, 1j * t)`.
        return num_words == 1 or not is_narrow
    # At zero, an angle does not show whether it will move along the real axis.
    is_unclear = may_vary(angle) and is_narrow and not value.any()
    return bool(is_real(value)) and not is_unclear


def _commute(words: Sequence[Any], wires: Any) -> bool:
    """Whether all Pauli words commute. It is enough that a basis of the group they span does.

    A word is an integer with a bit for each wire that it flips, and one for each that it signs.
    Two words commute if the flips of each meet the signs of the other an even number of times.
    """
    bit_of = {label: 1 << position for position, label in enumerate(wires)}
    width = len(bit_of)
    basis: list[int] = []
    for word in words:
        flips = sum(bit_of[label] for label, letter in word.items() if letter in "XY")
        signs = sum(bit_of[label] for label, letter in word.items() if letter in "YZ")
        swapped = signs << width | flips
        if any((swapped & other).bit_count() % 2 for other in basis):
            return False
        remainder = flips << width | signs
        for other in basis:
            remainder = min(remainder, remainder ^ other)
        if remainder:
            basis.append(remainder)
    return True
