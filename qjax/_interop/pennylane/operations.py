"""The PennyLane operations that qjax has a gate for, read as instructions."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pennylane as qml
from pennylane.operation import Operation
from pennylane.ops import Adjoint, Conditional, Controlled, MidMeasure

from qjax._circuit import channels, gates, register_gates
from qjax._circuit.actions import word_matrix
from qjax._circuit.circuit import adjoint
from qjax._circuit.gate import Gate
from qjax._circuit.values import is_hermitian, is_traced, is_unitary
from qjax._circuit.wires import as_wires
from qjax._interop.instructions import GateKind, Instruction
from qjax._interop.pennylane import noise, outcomes
from qjax._interop.pennylane.preparation import mottonen, reflection
from qjax._interop.pennylane.values import Checks, is_numpy_real, known, numpy_unless_jax, plain

Places = Mapping[Hashable, int]  # the wire of each label

# The exponential of a longer word is not a dense matrix, whose size grows fourfold with a letter.
_WIDEST_DENSE_WORD = 5


class _OwnOperation(Operation):
    """An operation of qjax's own.

    `origin` names the user's operator, for errors. `stays_unitary` is False if the matrix may be
    unitary only at the present value of a parameter, which the gradient must then not rely on.
    """

    def __init__(
        self, *data: Any, wires: Any, origin: str, stays_unitary: bool = True, id: Any = None
    ) -> None:
        super().__init__(*data, wires=wires, id=id)
        self.hyperparameters.update(origin=origin, stays_unitary=stays_unitary)


class GateMatrix(_OwnOperation):
    """The matrix of a gate, which has to be unitary."""

    ndim_params = (2,)  # pyright: ignore


class AnyMatrix(_OwnOperation):
    """The matrix of an operator that need not be unitary, such as a sum."""

    ndim_params = (2,)  # pyright: ignore


class UnitaryCheck(_OwnOperation):
    """No gate, but a template's matrix, which its decomposition takes to be unitary."""

    ndim_params = (2,)  # pyright: ignore


class ComplexCheck(UnitaryCheck):
    """A `UnitaryCheck` of a matrix whose decomposition also takes it not to be real."""


class WordExponential(Operation):
    """`exp(coefficient * word)` for a Pauli word and any complex coefficient."""

    ndim_params = (0,)  # pyright: ignore

    def __init__(self, coefficient: Any, pauli_word: str, wires: Any, id: Any = None) -> None:
        super().__init__(coefficient, wires=wires, id=id)
        self.hyperparameters["pauli_word"] = pauli_word


class Exponential(_OwnOperation):
    """`exp(coefficient * matrix)`, left to JAX because PennyLane's is wrong under autograd."""

    ndim_params = (0, 2)  # pyright: ignore


class Mottonen(_OwnOperation):
    """The unitary that PennyLane's decompositions of a state preparation multiply to."""

    ndim_params = (1,)  # pyright: ignore


class KrausOperators(_OwnOperation):
    """A channel, as the stack of its Kraus operators."""

    ndim_params = (3,)  # pyright: ignore


class Replacement(_OwnOperation):
    """A `QubitDensityMatrix` that is not part of the initial state."""

    ndim_params = (2,)  # pyright: ignore


def _matrix_gate(matrix: Any, was_unitary: bool, wires: Any) -> Gate:
    """`was_unitary` carries what was known of a matrix across `jax.jit`."""
    if was_unitary and is_traced(matrix):
        return gates.Operator(matrix, wires, unitary=True)
    return gates.Operator(matrix, wires)


def _exponential_gate(coefficient: Any, matrix: Any, was_unitary: bool, wires: Any) -> Gate:
    # JAX's default of 16 squarings gives NaN for long times.
    exponential = jax.scipy.linalg.expm(coefficient * (matrix + 0j), max_squarings=48)
    return _matrix_gate(exponential, was_unitary, wires)


def _word_exponential_gate(coefficient: Any, word: str, wires: Any) -> Any:
    wires = as_wires(wires, "An exponential")
    if len(word) > _WIDEST_DENSE_WORD:
        # A quarter turn about one word takes this word to a single letter on its first wire.
        letter, axis = {"X": "YZ", "Y": "ZX", "Z": "XY"}[word[0]]
        turn = gates.PauliRot(np.pi / 2, axis + word[1:], wires)
        return [turn, _word_exponential_gate(coefficient, letter, wires[:1]), adjoint(turn)]
    xp = numpy_unless_jax(coefficient)
    dtype = xp.result_type(coefficient, np.complex64) if xp is jnp else complex
    pauli = word_matrix(word)
    identity = np.eye(len(pauli))
    # These project on the word's eigenvalues 1 and -1.
    plus, minus = (xp.asarray((identity + sign * pauli) / 2, dtype) for sign in (1, -1))
    return gates.Operator(xp.exp(coefficient) * plus + xp.exp(-coefficient) * minus, wires)


def _no_gate(matrix: Any, wires: Any) -> Any:
    return []


def _diagonal_gate(entries: Any, wires: Any) -> Gate:
    return gates.Diagonal(numpy_unless_jax(entries).angle(entries), wires)


def _multiplexer_gate(angles: Any, axis: str, wires: Any) -> Gate:
    *select, target = as_wires(wires, "SelectPauliRot")
    return getattr(register_gates, f"MuxR{axis}")(angles, select, target)


_NAMESAKES = """
    X Y Z H S T SX RX RY RZ PhaseShift U2 Rot U3 CNOT CY CZ CH SWAP ISWAP ECR CRX CRY CRZ CPhase
    IsingXX IsingYY IsingZZ IsingXY SingleExcitation CRot Toffoli CSWAP DoubleExcitation MultiRZ
    PauliRot GlobalPhase
"""
# Each takes the operator's `data` as its parameters, so gradients map back one to one.
GATES: dict[type, Any] = {
    **{getattr(qml, name): getattr(gates, name) for name in _NAMESAKES.split()},
    qml.U1: gates.PhaseShift,
    qml.QubitUnitary: _matrix_gate,
    qml.DiagonalQubitUnitary: _diagonal_gate,
    qml.SelectPauliRot: _multiplexer_gate,
    GateMatrix: _matrix_gate,
    AnyMatrix: _matrix_gate,
    UnitaryCheck: _no_gate,
    ComplexCheck: _no_gate,
    WordExponential: _word_exponential_gate,
    Exponential: _exponential_gate,
    Mottonen: mottonen,
    KrausOperators: channels.Channel,
    Replacement: noise.replacement,
}
# The number of axes of each parameter, for the gates that take more than angles.
_RANKS = {
    _matrix_gate: (2,),
    _no_gate: (2,),
    _exponential_gate: (0, 2),
    _word_exponential_gate: (0,),
    _diagonal_gate: (1,),
    _multiplexer_gate: (1,),
    mottonen: (1,),
    reflection: (1,),
    channels.Channel: (3,),
    noise.replacement: (2,),
    noise.initial_matrix: (2,),
}
# After one of these, or a condition, the state is in general mixed.
MIXING = frozenset(
    {*noise.CHANNELS, KrausOperators, Replacement, qml.QubitDensityMatrix, MidMeasure, Conditional}
)
# The kind of each gate that has only angles and wires.
ANGLE_GATES = {
    op_type: GateKind(make)
    for op_type, make in GATES.items()
    if make not in _RANKS and make not in (gates.PauliRot, gates.GlobalPhase)
}
_CONTROLLED_GATES = frozenset(op_type for op_type in GATES if issubclass(op_type, Controlled))


def labels_of(item: Any) -> tuple[Hashable, ...]:
    """The wires of a gate or a measurement. PennyLane is slow to join a controlled gate's."""
    if type(item) in _CONTROLLED_GATES:
        return item.control_wires.labels + item.base.wires.labels
    return item.wires.labels


def batch_flags(kind: GateKind, ranks: Iterable[int]) -> tuple[bool, ...]:
    """Whether each parameter has a batch axis, from its number of axes."""
    own_ranks = _RANKS.get(outcomes.unconditioned(kind).make, itertools.repeat(0))
    return tuple(rank > own for rank, own in zip(ranks, own_ranks))


def keeps_norm(kind: GateKind) -> bool:
    """Whether the gate is known to be unitary."""
    if kind.make in (_matrix_gate, _exponential_gate):
        return kind.options[0]
    return kind.make is not _word_exponential_gate


def name_of(op: Any) -> str:
    return op.hyperparameters["origin"] if isinstance(op, _OwnOperation) else op.name


def describe(op: Any) -> str:
    """How an error names an operator."""
    return f"{name_of(op)} on wires {op.wires.tolist()}"


def read_instructions(
    operations: Iterable[Any], places: Places, bits: outcomes.Bits, checks: Checks
) -> list[Instruction]:
    """The instructions of the operators that `decomposed` gave."""

    def read(op: Any) -> Instruction:
        if type(op) is Conditional:
            kind, wires, parameters = read(op.base)
            return Instruction(
                outcomes.conditional_kind(op.meas_val, kind, bits), wires, parameters
            )
        if type(op) is MidMeasure:
            return Instruction(outcomes.measure_kind(op, bits), (places[op.wires[0]],))
        if type(op) in noise.CHANNELS:
            return _read_channel(op, places, checks)
        return _read_gate(op, places, checks)

    return list(map(read, operations))


def _read_channel(op: Any, places: Places, checks: Checks) -> Instruction:
    message = f"A rate of {describe(op)} must be real, but is complex. Pass its real part."
    rates = tuple(checks.real_part(plain(rate), message) for rate in op.data)
    kind, wires = noise.channel_kind(op), tuple(places[label] for label in op.wires)
    noise.check_rates(kind, rates, wires)
    return Instruction(kind, wires, rates)


def _read_gate(op: Any, places: Places, checks: Checks) -> Instruction:
    if type(op) in ANGLE_GATES and all(map(is_numpy_real, op.data)):  # These need no checks.
        wires = tuple([places[label] for label in labels_of(op)])
        return Instruction(ANGLE_GATES[type(op)], wires, op.data)
    make = GATES.get(type(op))
    if make is None and isinstance(op, qml.StatePrep):
        make = reflection
    if type(op) is qml.QubitDensityMatrix:
        make = noise.initial_matrix
    if make is None:
        kind, wires, parameters = _read_gate(op.base, places, checks)
        if isinstance(op, Adjoint):
            return Instruction(kind.inverted(), wires, parameters)
        controls = (places[label] for label in op.control_wires)
        return Instruction(kind.controlled(controls, op.control_values), wires, parameters)

    parameters = tuple(map(plain, op.data))
    if make in _RANKS and make is not _multiplexer_gate:
        _check_array(op, parameters[0], checks)
    elif any(map(np.iscomplexobj, parameters)):
        message = f"An angle of {describe(op)} must be real, but is complex. Pass its real part."
        parameters = tuple(checks.real_part(angle, message) for angle in parameters)
    wires = () if make is gates.GlobalPhase else tuple(places[label] for label in op.wires)
    return Instruction(GateKind(make, _options(op, make, parameters)), wires, parameters)


def _check_array(op: Any, array: Any, checks: Checks) -> None:
    if isinstance(op, ComplexCheck):
        # This is the bound below which PennyLane takes a matrix for real.
        checks.require(
            abs(known(array).imag).max() > 1e-8,
            f"A traced matrix of {describe(op)} must not be real, but is. Pass a NumPy matrix.",
        )
    if isinstance(op, qml.QubitUnitary | GateMatrix | UnitaryCheck):
        checks.require_unitary(
            array,
            f"The matrix of {describe(op)} must be unitary, but is not. Correct it. To apply a "
            "matrix that is not unitary, use qjax.Operator.",
        )
    elif isinstance(op, qml.DiagonalQubitUnitary):
        checks.require_near(
            abs(known(array)),
            1,
            f"{describe(op)} must be unitary, but has an entry whose modulus is not 1. Divide each "
            "entry by its modulus, or apply the matrix with qjax.Operator.",
        )
    elif isinstance(op, KrausOperators):
        noise.check_kraus(array, describe(op), checks)
    elif isinstance(op, qml.QubitDensityMatrix | Replacement):
        noise.check_density_matrix(array, len(op.wires), describe(op), checks)
    elif isinstance(op, Mottonen):
        checks.require_near(
            (abs(known(array)) ** 2).sum(axis=-1) ** 0.5,
            1,
            f"The state of {describe(op)} must have norm 1, but has not. Normalise it.",
        )


def _options(op: Any, make: Any, parameters: tuple[Any, ...]) -> tuple[Any, ...]:
    """The static arguments of `make`. None is a number, which would compile each value anew."""
    if make in (gates.PauliRot, _word_exponential_gate):
        return (op.hyperparameters["pauli_word"],)
    if make is _multiplexer_gate:
        return (op.hyperparameters["rot_axis"],)
    if make is reflection:
        settings = op.hyperparameters
        return (bool(settings["normalize"]) or settings["pad_with"] is not None,)
    if make in (_matrix_gate, _exponential_gate):
        stays_unitary = op.hyperparameters.get("stays_unitary", True)
        return (stays_unitary and _is_known_unitary(op, parameters),)
    return ()


def _is_known_unitary(op: Any, parameters: tuple[Any, ...]) -> bool:
    if any(map(is_traced, parameters)):
        return False
    if not isinstance(op, Exponential):
        return is_unitary(parameters[0])
    coefficient, matrix = parameters
    return not np.any(np.real(coefficient)) and matrix.ndim == 2 and is_hermitian(matrix)
