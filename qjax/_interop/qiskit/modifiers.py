"""The inverse, the controlled form and the powers of a list of steps."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from qiskit import quantum_info

from qjax._circuit import gates
from qjax._circuit.circuit import Circuit
from qjax._circuit.gate import Gate
from qjax._circuit.wires import Wires
from qjax._interop.phases import eigenphases
from qjax._interop.qiskit.limits import MAX_MATRIX_WIRES, check_expansion, check_matrix_width
from qjax._interop.qiskit.parameters import is_unbound
from qjax._interop.qiskit.writer import write
from qjax._interop.steps import Kind, Step

# A whole power that would take more steps than this becomes one matrix, where it can.
_MAX_REPEATED_STEPS = 1000

# The gates of one angle t whose eigenvalues are exp(i rate t), and otherwise 1 or the conjugate.
_PHASE_RATES: dict[Any, float] = {gates.PhaseShift: 1, gates.CPhase: 1, gates.GlobalPhase: -1}
_PHASE_RATES |= dict.fromkeys([gates.RX, gates.RY, gates.RZ, gates.CRX, gates.CRY, gates.CRZ], 0.5)
_PHASE_RATES |= dict.fromkeys([gates.IsingXX, gates.IsingYY, gates.IsingZZ, gates.IsingZX], 0.5)


def inverted(steps: Sequence[Step]) -> list[Step]:
    return [Step(step.kind.inverted(), step.wires, step.parameters) for step in reversed(steps)]


def controlled(steps: Iterable[Step], controls: Wires, values: Sequence[int]) -> list[Step]:
    return [step._replace(kind=step.kind.controlled(controls, values)) for step in steps]


def powered(steps: list[Step], exponent: float, wires: Wires, name: str) -> list[Step]:
    """The principal power of `steps`: each eigenvalue's phase, taken in (-π, π], is scaled."""
    if not math.isfinite(exponent):
        raise ValueError(f"The power of `{name}` must be finite, but is {exponent}.")
    if not steps:
        return []
    is_whole = exponent == int(exponent)
    has_unbound = any(is_unbound(value) for step in steps for value in step.parameters)
    is_rotation = len(steps) == 1 and steps[0].kind.make in _PHASE_RATES

    if is_rotation and is_whole:
        angle = exponent * steps[0].parameters[0]
        # A large angle would lose its digits in single precision.
        angle = angle if has_unbound else math.remainder(angle, 4 * math.pi)
        return [steps[0]._replace(parameters=(angle,))]
    if is_rotation and has_unbound:
        return [_root_of_rotation(steps[0], exponent)]
    if is_whole:
        times = abs(int(exponent))
        is_long = times > 1 and times * len(steps) > _MAX_REPEATED_STEPS
        if not is_long or has_unbound or len(wires) > MAX_MATRIX_WIRES:
            check_expansion(times * len(steps), 0)
            return (steps if exponent > 0 else inverted(steps)) * times
    if has_unbound:
        raise ValueError(
            f"A fractional power of `{name}` needs its matrix, but an angle is an unbound "
            "parameter or an input. Give it a value, or use a whole power."
        )
    check_matrix_width(f"A fractional power of `{name}`", len(wires), "Use a whole power.")
    matrix = _matrix_power(_matrix(steps, wires), exponent)
    if not wires:
        return [Step(Kind(gates.GlobalPhase), (), (-float(np.angle(matrix.item())),))]
    return [Step(Kind(gates.Operator), wires, (matrix,))]


def _root_of_rotation(step: Step, exponent: float) -> Step:
    """A fractional power of a rotation whose angle is not known until the circuit is built."""
    make = step.kind.make
    rate = -_PHASE_RATES[make] if step.kind.inverse else _PHASE_RATES[make]

    def make_power(angle: Any, *wires: Any) -> Gate:
        phase = rate * angle
        principal = phase - math.tau * jnp.ceil(phase / math.tau - 0.5)
        return make(exponent * principal / rate, *wires)

    return step._replace(kind=step.kind._replace(make=make_power))


def _matrix_power(unitary: np.ndarray, exponent: float) -> np.ndarray:
    phases, basis = eigenphases(unitary)
    return (basis * np.exp(1j * exponent * phases)) @ basis.conj().T


def _matrix(steps: Iterable[Step], wires: Wires) -> np.ndarray:
    """In double precision whatever JAX's setting, with the first wire most significant."""
    size = 2 ** len(wires)
    # There is an axis for each wire of the output, and a last one for the input.
    product = np.eye(size, dtype=complex).reshape((2,) * len(wires) + (size,))
    for step in steps:
        controls = [wires.index(wire) for wire in step.kind.controls]
        targets = [wires.index(wire) for wire in step.wires]
        in_order = np.moveaxis(product, controls + targets, range(len(controls + targets)))
        changed = in_order[step.kind.control_values]  # This is a view of the product.
        columns = changed.reshape(2 ** len(targets), -1)
        changed[...] = (_target_matrix(step) @ columns).reshape(changed.shape)
    return product.reshape(size, size)


def _target_matrix(step: Step) -> np.ndarray:
    """The matrix of `step` without its added controls."""
    width = len(step.wires)
    kind = step.kind._replace(controls=(), control_values=())
    # Qiskit's last qubit is its most significant, and a circuit has at least one wire.
    gate = kind.build(step.parameters, tuple(reversed(range(width))))
    matrix = np.asarray(quantum_info.Operator(write(Circuit(max(width, 1), gate))).data)
    return matrix[: 2**width, : 2**width]
