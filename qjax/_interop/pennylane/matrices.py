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
from qjax._circuit.unitarity import DECLARED_SLACK
from qjax._circuit.values import is_unitary
from qjax._interop.eigenphases import eigenphases
from qjax._interop.pennylane.operations import (
    AnyMatrix,
    Exponential,
    GateMatrix,
    WordExponential,
    describe,
)
from qjax._interop.pennylane.values import (
    UnsupportedError,
    is_differentiated,
    is_real,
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


def power_as_matrix(op: Any) -> list[Operator] | None:
    """A `Pow` as one matrix, or None where PennyLane's decomposition is right and short."""
    if not op.base.has_matrix or len(op.wires) > _CHEAP_MATRIX_WIRES or np.ndim(op.z):
        return None
    has_fixed_base = not any(map(may_vary, op.data))
    if may_vary(op.z):
        return _varying_power(op) if has_fixed_base else None
    if op.z != int(op.z):
        # A root has several values. default.qubit takes the principal one, unless it is trained.
        return [as_matrix(op)] if has_fixed_base else None
    makes_copies = type(op.base).pow is Operator.pow
    if not makes_copies or op.z <= _MOST_COPIES:
        return None
    # This is exponentiation by squaring, with `@` alone so that any framework can follow it.
    product = matrix = matrix_of(op.base)
    for bit in f"{int(op.z):b}"[1:]:
        product = product @ product
        if bit == "1":
            product = product @ matrix
    return [_any_matrix(product, op.wires, op.name)]


def _varying_power(op: Any) -> list[Operator] | None:
    """The principal power of a fixed gate, as the exponential of its logarithm."""
    matrix = np.asarray(plain(matrix_of(op.base)), complex)
    if matrix.ndim > 2 or not is_unitary(matrix, slack=DECLARED_SLACK):
        return None
    phases, basis = eigenphases(matrix)
    logarithm = (1j * phases * basis) @ basis.conj().T
    return [Exponential(op.z, logarithm, wires=op.wires, origin=op.name)]


def exponential(op: Any) -> list[Operator]:
    """An `Exp` or an `Evolution`, word by word if that is exact, and otherwise as a matrix.

    PennyLane's decomposition drops the real part of a traced coefficient, and terms of the
    generator whose coefficients happen to be zero.
    """
    if (factors := _commuting_factors(op)) is not None:
        return factors
    coefficient, generator = op.coeff, matrix_of(op.base)
    if may_vary(coefficient) or may_vary(generator):
        has_real_time = isinstance(op, qml.ops.Evolution) and not np.iscomplexobj(plain(op.param))
        stays_unitary = has_real_time and not may_vary(generator)
        return [
            Exponential(
                coefficient, generator, wires=op.wires, origin=op.name, stays_unitary=stays_unitary
            )
        ]
    scale = np.asarray(plain(coefficient), complex)[..., None, None]
    exponent = scale * np.asarray(plain(generator))
    return [AnyMatrix(scipy.linalg.expm(exponent), wires=op.wires, origin=op.name)]


def _commuting_factors(op: Any) -> list[Operator] | None:
    """A gate for each Pauli word of the generator, or None unless it is made of commuting ones."""
    sentence = op.base.pauli_rep
    if sentence is None or not _commute(list(sentence), op.wires):
        return None
    time = op.param if isinstance(op, qml.ops.Evolution) else 1j * op.coeff
    if not may_vary(time):
        time = _constant(time)

    factors = []
    for word, weight in sentence.items():
        if not may_vary(weight):
            weight = _constant(weight)
        angle = time * (2 * weight)
        if not may_vary(angle):
            angle = _constant(angle)
        letters, wires = "".join(word.values()), list(word)
        # A complex angle that varies is no rotation even where it is real: its derivative may not
        # be real, and nothing here can tell.
        if np.iscomplexobj(plain(angle)) and op.wires:
            if not word:
                letters, wires = "I", op.wires[:1]  # A matrix needs a wire to act on.
            factors.append(WordExponential(-0.5j * angle, letters, wires))
        elif word:
            factors.append(qml.PauliRot(angle, letters, wires))
        else:
            factors.append(qml.GlobalPhase(angle / 2))
    return factors


def _constant(value: Any) -> Any:
    """A constant in the form that every framework can multiply by, and real if it can be."""
    value = np.asarray(plain(value))
    value = value.real if is_real(value) else value
    return value if value.ndim else value.item()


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
        # Gaussian elimination over the bits leaves zero of a word that the basis already spans.
        remainder = flips << width | signs
        for other in basis:
            remainder = min(remainder, remainder ^ other)
        if remainder:
            basis.append(remainder)
    return True
