"""The gate table. Names, matrices and angle conventions are PennyLane's."""

import itertools
from collections.abc import Callable
from math import pi
from typing import Any, ClassVar

import numpy as np
from jax.typing import ArrayLike

from qjax._circuit.actions import (
    LETTERS,
    Action,
    ArrayAction,
    ArrayKind,
    Constant,
    Rotation,
    word_matrix,
)
from qjax._circuit.gate import Factor, Form, Gate, GateType
from qjax._circuit.mistakes import explains_calls, shown
from qjax._circuit.observables import check_word
from qjax._circuit.unitarity import unitarity
from qjax._circuit.values import as_numbers, as_reals, check_shape, frozen, widen
from qjax._circuit.wires import LayerLike, as_layer, is_sequence

Angle = ArrayLike | list[Any] | tuple[Any, ...]


class _Callable(GateType):
    """A type that users call to place a gate."""

    example_angles: ClassVar[tuple[str, ...]] = ()

    def usage(self) -> str:
        wires = 0 if self.num_wires == 1 else tuple(range(self.num_wires or 3))
        return f"{self.name}({', '.join([*self.example_angles, str(wires)])})"


def _wrong_call(gate_type: _Callable, *args: Any, **kwargs: Any) -> str:
    name, count = gate_type.name, len(gate_type.example_angles)
    given = list(map(shown, args))
    given += [f"{keyword}={shown(value)}" for keyword, value in kwargs.items()]
    angles = ("", "an angle and then ", "2 angles and then ", "3 angles and then ")[count]
    message = (
        f"{name} takes {angles}its wires as one argument, but got {name}({', '.join(given)}). "
        f"Write {gate_type.usage()}."
    )
    if count > 1:
        message += f" For w of shape (gates, {count}), write {name}(*w.T, wires)."
    elif gate_type.num_wires == 1:
        message += " A list of wires makes a layer."
    return message


class _NoAngle(_Callable):
    @explains_calls(_wrong_call)
    def __call__(self, wires: LayerLike) -> Gate:
        return self.build((), wires)


class _OneAngle(_Callable):
    example_angles = ("angle",)

    @explains_calls(_wrong_call)
    def __call__(self, angle: Angle, wires: LayerLike) -> Gate:
        return self.build((angle,), wires)


class _TwoAngles(_Callable):
    example_angles = ("a", "b")

    @explains_calls(_wrong_call)
    def __call__(self, first: Angle, second: Angle, /, wires: LayerLike) -> Gate:
        return self.build((first, second), wires)


class _ThreeAngles(_Callable):
    example_angles = ("a", "b", "c")

    @explains_calls(_wrong_call)
    def __call__(self, first: Angle, second: Angle, third: Angle, /, wires: LayerLike) -> Gate:
        return self.build((first, second, third), wires)


def _made_of(*factors: Action | tuple[Action, int]) -> Callable[..., tuple[Factor, ...]]:
    """Factors in time order. A bare rotation takes the gate's only angle."""
    made = tuple(map(_as_factor, factors))
    return lambda width, option: made


def _as_factor(factor: Action | tuple[Action, int]) -> Factor:
    if isinstance(factor, tuple):
        return Factor(*factor)
    if isinstance(factor, Rotation) and not factor.fixed:
        return Factor(factor, parameter=0)
    return Factor(factor)


def _pauli_rotation(word: str) -> Rotation:
    return Rotation(((-0.5, word),))


def _phase(angle: float) -> Rotation:
    return Rotation(((angle, "1"),), fixed=True)


def _double_excitation() -> Rotation:
    generator = np.zeros((16, 16), complex)
    generator[0b0011, 0b1100], generator[0b1100, 0b0011] = 0.5j, -0.5j
    # The generator flips all four wires, so only words of X and Y have a part in it.
    terms = []
    for letters in itertools.product("XY", repeat=4):
        word = "".join(letters)
        coefficient = float(np.vdot(word_matrix(word), generator).real) / 16
        if coefficient != 0:
            terms.append((coefficient, word))
    return Rotation(tuple(terms))


_ROOT_HALF = np.sqrt(0.5)
_x = Constant.of(LETTERS["X"], flips=((0,),))
_y = Constant.of(LETTERS["Y"])
_h = Constant.of(_ROOT_HALF * np.array([[1, 1], [1, -1]]))
_sx = Constant.of(np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2)
_swap = Constant.of(np.eye(4)[[0, 2, 1, 3]], flips=((0, 1), (1, 0), (0, 1)))
_dcx = Constant.of(np.eye(4)[[0, 2, 3, 1]], flips=((0, 1), (1, 0)))
_ecr = Constant.of(_ROOT_HALF * (word_matrix("XI") - word_matrix("YX")))
_rx, _ry, _rz = map(_pauli_rotation, "XYZ")
_crx, _cry, _crz = map(_pauli_rotation, ["1X", "1Y", "1Z"])
_shift, _cshift = Rotation(((1.0, "1"),)), Rotation(((1.0, "11"),))


def _exchange(speed: float, fixed: bool = False) -> Rotation:
    return Rotation(((speed, "XX"), (speed, "YY")), fixed)


I = _NoAngle("I", 1, _made_of(), ((1.0, "I"),))
"""The identity."""
X = _NoAngle("X", 1, _made_of(_x), ((1.0, "X"),))
"""Pauli X, as a gate or an observable."""
Y = _NoAngle("Y", 1, _made_of(_y), ((1.0, "Y"),))
"""Pauli Y, as a gate or an observable."""
Z = _NoAngle("Z", 1, _made_of(_phase(pi)), ((1.0, "Z"),))
"""Pauli Z, as a gate or an observable."""
H = _NoAngle("H", 1, _made_of(_h), ((0.5**0.5, "X"), (0.5**0.5, "Z")))
"""Hadamard, as a gate or an observable."""
S = _NoAngle("S", 1, _made_of(_phase(pi / 2)))
"""`diag(1, i)`."""
T = _NoAngle("T", 1, _made_of(_phase(pi / 4)))
"""`diag(1, exp(iπ/4))`."""
SX = _NoAngle("SX", 1, _made_of(_sx))
"""The square root of X."""
RX = _OneAngle("RX", 1, _made_of(_rx))
"""`exp(-i t X / 2)`."""
RY = _OneAngle("RY", 1, _made_of(_ry))
"""`exp(-i t Y / 2)`."""
RZ = _OneAngle("RZ", 1, _made_of(_rz))
"""`exp(-i t Z / 2)`."""
PhaseShift = _OneAngle("PhaseShift", 1, _made_of(_shift))
"""`diag(1, exp(i t))`."""
U2 = _TwoAngles("U2", 1, _made_of((_shift, 1), Rotation(((-pi / 4, "Y"),), True), (_shift, 0)))
"""`U2(φ, δ)` is `U3(π/2, φ, δ)`."""
Rot = _ThreeAngles("Rot", 1, _made_of((_rz, 0), (_ry, 1), (_rz, 2)))
"""`Rot(φ, θ, ω)` runs `RZ(φ)`, `RY(θ)`, `RZ(ω)`."""
U3 = _ThreeAngles("U3", 1, _made_of((_shift, 2), (_ry, 0), (_shift, 1)))
"""`U3(θ, φ, δ)` runs `PhaseShift(δ)`, `RY(θ)`, `PhaseShift(φ)`."""

CNOT = _NoAngle("CNOT", 2, _made_of(_x.controlled("1")))
"""X on the second wire, controlled by the first."""
CY = _NoAngle("CY", 2, _made_of(_y.controlled("1")))
"""Controlled Y."""
CZ = _NoAngle("CZ", 2, _made_of(_phase(pi).controlled("1")))
"""Controlled Z."""
CH = _NoAngle("CH", 2, _made_of(_h.controlled("1")))
"""Controlled H."""
SWAP = _NoAngle("SWAP", 2, _made_of(_swap))
"""Exchanges two wires."""
ISWAP = _NoAngle("ISWAP", 2, _made_of(_exchange(pi / 4, fixed=True)))
"""Exchanges |01⟩ and |10⟩, with a phase of i."""
ECR = _NoAngle("ECR", 2, _made_of(_ecr))
"""The echoed cross-resonance gate, `(XI - YX) / √2`."""
DCX = _NoAngle("DCX", 2, _made_of(_dcx))
"""`CNOT((a, b))`, then `CNOT((b, a))`."""
CRX = _OneAngle("CRX", 2, _made_of(_crx))
"""Controlled RX."""
CRY = _OneAngle("CRY", 2, _made_of(_cry))
"""Controlled RY."""
CRZ = _OneAngle("CRZ", 2, _made_of(_crz))
"""Controlled RZ."""
CPhase = _OneAngle("CPhase", 2, _made_of(_cshift))
"""`diag(1, 1, 1, exp(i t))`."""
IsingXX = _OneAngle("IsingXX", 2, _made_of(_pauli_rotation("XX")))
"""`exp(-i t XX / 2)`."""
IsingYY = _OneAngle("IsingYY", 2, _made_of(_pauli_rotation("YY")))
"""`exp(-i t YY / 2)`."""
IsingZZ = _OneAngle("IsingZZ", 2, _made_of(_pauli_rotation("ZZ")))
"""`exp(-i t ZZ / 2)`."""
IsingXY = _OneAngle("IsingXY", 2, _made_of(_exchange(0.25)))
"""`exp(i t (XX + YY) / 4)`."""
IsingZX = _OneAngle("IsingZX", 2, _made_of(_pauli_rotation("ZX")))
"""`exp(-i t ZX / 2)`."""
SingleExcitation = _OneAngle(
    "SingleExcitation", 2, _made_of(Rotation(((0.25, "XY"), (-0.25, "YX"))))
)
"""Turns |01⟩ to `cos(t/2) |01⟩ + sin(t/2) |10⟩`."""
FSim = _TwoAngles("FSim", 2, _made_of((_exchange(-0.5), 0), (_cshift.inverted(), 1)))
"""`FSim(θ, φ)` is `exp(-i θ (XX + YY) / 2) CPhase(-φ)`, as in Cirq."""
CRot = _ThreeAngles("CRot", 2, _made_of((_crz, 0), (_cry, 1), (_crz, 2)))
"""Controlled Rot."""

Toffoli = _NoAngle("Toffoli", 3, _made_of(_x.controlled("11")))
"""X on the third wire, controlled by the first two."""
CSWAP = _NoAngle("CSWAP", 3, _made_of(_swap.controlled("1")))
"""Controlled SWAP."""
DoubleExcitation = _OneAngle("DoubleExcitation", 4, _made_of(_double_excitation()))
"""Turns |0011⟩ to `cos(t/2) |0011⟩ + sin(t/2) |1100⟩`."""

MultiControlledX = _NoAngle(
    "MultiControlledX", None, lambda width, _: (Factor(_x.controlled("1" * (width - 1))),)
)
"""X on the last wire, controlled by all the others."""
MultiRZ = _OneAngle("MultiRZ", None, lambda width, _: (Factor(_pauli_rotation("Z" * width), 0),))
"""`exp(-i t Z…Z / 2)`."""

_PAULI_ROT = GateType("PauliRot", None, lambda _, word: (Factor(_pauli_rotation(word), 0),))
_GLOBAL_PHASE = GateType("GlobalPhase", 0, _made_of(Rotation(((-1.0, ""),))))
_DIAGONAL = GateType(
    "Diagonal", None, lambda width, _: (Factor(ArrayAction(ArrayKind.PHASES, width), 0),)
)
_OPERATOR = GateType(
    "Operator", None, lambda width, known: (Factor(ArrayAction(ArrayKind.MATRIX, width, known), 0),)
)


def PauliRot(angle: Angle, word: str, wires: LayerLike) -> Gate:
    """`exp(-i angle P / 2)` for the Pauli word P, which has one of I, X, Y, Z a wire.

    >>> qj.PauliRot(0.3, "XZY", (0, 2, 3))
    PauliRot(0.3, 'XZY', wires=(0, 2, 3))
    """
    if word == "" and is_sequence(wires) and not list(wires):  # type: ignore
        return GlobalPhase(widen(as_reals(angle, "The angle of PauliRot")) / 2)
    gate = _PAULI_ROT.build((angle,), wires, word)
    for gate_wires in gate.form.layer:
        check_word(word, gate_wires, "PauliRot")
    return gate


def GlobalPhase(angle: ArrayLike) -> Gate:
    """Multiplies the state by `exp(-i angle)`. Under `ctrl` that becomes a relative phase."""
    angle = as_reals(angle, "The angle of GlobalPhase")
    check_shape(angle, (), "The angle of GlobalPhase")
    return Gate((angle,), Form(_GLOBAL_PHASE, ((),), False, ((),)))


def _array_gate(gate_type: GateType, array: Any, ndim: int, wires: LayerLike, what: str) -> Gate:
    """A gate, or a layer whose gates share one array or take one each from a stack."""
    layer, is_layer = as_layer(wires, None, gate_type.name)
    widths = set(map(len, layer))
    if len(widths) > 1:
        raise ValueError(f"The gates of a layer of {gate_type.name} must be of one width: {layer}.")
    per_gate = is_layer and np.shape(array)[:-ndim] == (len(layer),)
    for width in widths:
        shape = (2**width,) * ndim
        if per_gate:
            shape = (len(layer), *shape)
        check_shape(array, shape, f"{what} of {gate_type.name} on {width} wires")
    return Gate((array,), Form(gate_type, layer, is_layer, (np.shape(array),), per_gate=per_gate))


def Diagonal(phases: ArrayLike | list[Any], wires: LayerLike) -> Gate:
    """Multiplies by `exp(i phases)`: `phases` is real, of shape `(2**len(wires),)`.

    >>> qj.state(qj.Circuit(1, [qj.X(0), qj.Diagonal([0.0, np.pi / 2], [0])])).imag
    Array([0., 1.], dtype=float32)
    """
    what = "The phases of Diagonal (angles, not matrix entries)"
    return _array_gate(_DIAGONAL, as_reals(phases, what), 1, wires, "The phases")


def Operator(matrix: ArrayLike | list[Any], wires: LayerLike, unitary: bool | None = None) -> Gate:
    """Any square matrix, trainable or not. The first wire is its most significant bit.

    The backward pass undoes a unitary step, and keeps the input state of any other. A concrete
    matrix is checked. A traced one counts as unitary only with `unitary=True`, which is safe
    for the output of `unitary_from`. Under `jit`, a matrix that breaks that promise gives NaN.

    >>> qj.state(qj.Circuit(1, [qj.Operator([[0, 0], [2, 0]], 0)]))
    Array([0.+0.j, 2.+0.j], dtype=complex64)
    """
    matrix = frozen(as_numbers(matrix, "The matrix of Operator"))
    gate = _array_gate(_OPERATOR, matrix, 2, wires, "The matrix")
    if len(gate) == 0:
        return gate.with_form(option="unknown")  # An empty layer may have no matrix to check.
    return gate.with_form(option=unitarity(matrix, unitary, "The matrix of Operator"))
