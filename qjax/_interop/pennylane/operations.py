"""PennyLane's operations: decomposed to those that qjax has, and then read as steps."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import scipy.sparse
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Controlled

from qjax._circuit import gates
from qjax._circuit.gate import Gate
from qjax._circuit.values import is_traced, is_unitary
from qjax._interop.steps import Kind, Step

Places = Mapping[Hashable, int]  # the wire of each label


class UnsupportedError(qml.exceptions.DeviceError, ValueError):
    """A `ValueError`, as elsewhere in qjax, and what PennyLane expects of a device."""


class _Phases(qml.operation.Operation):
    """`DiagonalQubitUnitary` by its angles, so that its parameter is that of `Diagonal`."""

    @property
    def ndim_params(self) -> tuple[int]:
        return (1,)


def _matrix_gate(matrix: Any, was_unitary: bool, wires: Any) -> Gate:
    """`was_unitary` carries what was known of a matrix across `jax.jit`."""
    return gates.Operator(matrix, wires, unitary=(was_unitary and is_traced(matrix)) or None)


def preparation(state: Any, wires: Any) -> Gate:
    """A reflection that takes |0…0⟩ to `state`. Its gradient is finite at zero amplitudes."""
    xp: Any = jnp if isinstance(state, jax.Array) else np
    # Any phase is right, and this one keeps the mirror's normal away from zero.
    phase = xp.exp(1j * xp.angle(jax.lax.stop_gradient(state[0]) if xp is jnp else state[0]))
    normal = state + phase * (np.arange(len(state)) == 0)
    reflection = xp.outer(normal, normal.conj()) / normal[0].conj()
    return gates.Operator(reflection - phase * np.eye(len(state), dtype=bool), wires)


_NAMESAKES = """
    X Y Z H S T SX RX RY RZ PhaseShift U2 Rot U3 CNOT CY CZ CH SWAP ISWAP ECR CRX CRY CRZ CPhase
    IsingXX IsingYY IsingZZ IsingXY SingleExcitation CRot Toffoli CSWAP DoubleExcitation MultiRZ
    PauliRot GlobalPhase
"""
# Each takes the operator's `data` as its parameters, so gradients map back one to one.
_GATES: dict[type, Any] = {
    **{getattr(qml, name): getattr(gates, name) for name in _NAMESAKES.split()},
    qml.U1: gates.PhaseShift,
    qml.QubitUnitary: _matrix_gate,
    _Phases: gates.Diagonal,
}
_RANKS = {_matrix_gate: 2, gates.Diagonal: 1, preparation: 1}

_REFUSED = {
    qml.ops.MidMeasure: "a mid-circuit measurement",
    qml.ops.PauliMeasure: "a mid-circuit measurement",
    qml.ops.Conditional: "conditioned on a mid-circuit measurement",
    qml.Projector: "a postselection",
    qml.operation.Channel: "a noise channel",
}


def rank(kind: Kind) -> int:
    """The number of axes that a parameter has, unless it is broadcast."""
    return _RANKS.get(kind.make, 0)


def plain(value: Any) -> Any:
    """A Python number, a NumPy array or a JAX array, from any framework's tensor."""
    if isinstance(value, int | float | complex | np.generic | jax.Array):
        return value
    return np.asarray(value if isinstance(value, np.ndarray) else qml.math.to_numpy(value))


def real_if_close(value: Any) -> Any:
    """PennyLane leaves real numbers in complex types. A traced one has to be taken on trust."""
    if np.iscomplexobj(value) and (is_traced(value) or np.allclose(value.imag, 0, atol=1e-7)):
        return value.real
    return value


def decomposed(
    operations: Iterable[Any], widest_preparation: int | None = None, fixed_bits: bool = False
) -> list[Operator]:
    """`operations` as operators that `read_step` takes.

    A `StatePrep` on unused wires stays whole, up to `widest_preparation` wires. Unless
    `fixed_bits`, a `BasisState` becomes rotations, so that other bits need no new compilation.
    """
    result, used = [], set()
    with qml.QueuingManager.stop_recording():
        for op in operations:
            if not isinstance(op, Operator):
                raise TypeError(f"A circuit must hold PennyLane operators, but holds {op!r}.")
            stays = isinstance(op, qml.StatePrep) and used.isdisjoint(op.wires)
            if stays and len(op.wires) <= (widest_preparation or len(op.wires)):
                result.append(_dense(op))
            else:
                result += _parts(op, fixed_bits)
            used.update(op.wires)
    return result


def _dense(op: Any) -> Any:
    if not (op.data and scipy.sparse.issparse(op.data[0])):
        return op
    if isinstance(op, qml.StatePrep):
        return qml.StatePrep(op.data[0].toarray().ravel(), op.wires)
    return qml.QubitUnitary(op.data[0].toarray(), op.wires)


def _parts(op: Any, fixed_bits: bool) -> Iterator[Operator]:
    if type(op) in _GATES:
        yield _dense(op)
    elif isinstance(op, Adjoint | Controlled):
        # qjax inverts and controls any gate, so PennyLane's long circuits for that are not needed.
        parts = list(_parts(op.base, fixed_bits))
        if len(parts) == 1 and parts[0] is op.base:
            yield op
        elif isinstance(op, Adjoint):
            yield from map(Adjoint, reversed(parts))
        else:
            yield from (Controlled(part, op.control_wires, op.control_values) for part in parts)
    else:
        for part in _decomposition(op, fixed_bits):
            yield from _parts(part, fixed_bits)


def _decomposition(op: Any, fixed_bits: bool) -> Iterable[Operator]:
    for refused, reason in _REFUSED.items():
        if isinstance(op, refused):
            raise UnsupportedError(
                f"{op.name} on wires {op.wires.tolist()} is {reason}, which is not supported: qjax "
                "simulates only gates, with measurements at the end. Remove it."
            )
    if isinstance(op, qml.DiagonalQubitUnitary):
        return [_Phases(qml.math.angle(op.data[0]), op.wires)]
    if isinstance(op, qml.BasisState) and (is_traced(op.data[0]) or not fixed_bits):
        angles = np.pi * plain(op.data[0])
        return [*map(qml.RX, angles, op.wires), qml.GlobalPhase(-angles.sum() / 2)]
    if isinstance(op, qml.StatePrep):
        op = _dense(op)
    # These decompose rightly only at the value that they hold, which a tracer does not show.
    is_real_exponential = type(op) is qml.ops.Exp and "complex" not in _dtype_name(op.coeff)
    if op.has_decomposition and not (is_real_exponential or isinstance(op, qml.SpecialUnitary)):
        return op.decomposition()
    if op.has_matrix:
        return [qml.QubitUnitary(op.matrix(), op.wires)]
    raise UnsupportedError(
        f"{op.name} is not supported: it is unknown to qjax, and has neither a decomposition nor "
        "a matrix. Give it one of them."
    )


def _dtype_name(value: Any) -> str:
    return str(getattr(value, "dtype", type(value)))


def read_step(op: Any, places: Places) -> Step:
    """The step of an operator that `decomposed` gave."""
    make = preparation if isinstance(op, qml.StatePrep) else _GATES.get(type(op))
    if make is None:
        kind, wires, parameters = read_step(op.base, places)
        if isinstance(op, Adjoint):
            return Step(kind.inverted(), wires, parameters)
        controls = (places[label] for label in op.control_wires)
        return Step(kind.controlled(controls, op.control_values), wires, parameters)

    parameters, options = tuple(map(plain, op.data)), ()
    if make is gates.PauliRot:
        options = (op.hyperparameters["pauli_word"],)
    elif make is _matrix_gate:
        options = (not is_traced(parameters[0]) and is_unitary(parameters[0]),)
    if make not in _RANKS:
        parameters = tuple(map(real_if_close, parameters))
    wires = () if make is gates.GlobalPhase else tuple(places[label] for label in op.wires)
    return Step(Kind(make, options), wires, parameters)
