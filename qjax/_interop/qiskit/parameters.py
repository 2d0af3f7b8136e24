"""A circuit with Qiskit's unbound parameters, as a function of one vector."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from qiskit.circuit import Parameter, ParameterExpression

from qjax._circuit.circuit import Circuit
from qjax._circuit.gate import Gate
from qjax._circuit.gates import GlobalPhase
from qjax._circuit.values import as_reals, check_shape
from qjax._interop.instructions import Instruction, in_layers


def is_unbound(value: Any) -> bool:
    return isinstance(value, ParameterExpression) and bool(value.parameters)


def as_angle(value: Any, name: str) -> Any:
    """A finite float, or an unbound expression as it is. `name` is that of the gate."""
    if is_unbound(value):
        return value
    number = complex(value)
    if number.imag != 0:
        raise ValueError(f"The angles of `{name}` must be real, but one is {number}.")
    if not math.isfinite(number.real):
        raise ValueError(f"The angles of `{name}` must be finite, but one is {number.real}.")
    return number.real


def parametrised(
    width: int,
    instructions: Sequence[Instruction],
    phases: Sequence[Any],
    parameters: Sequence[Any],
) -> Callable[[ArrayLike], Circuit]:
    """`phases` are unbound global phases, which become one gate."""
    layers = in_layers(instructions, _layer_tag)
    # A column holds one parameter of every gate of a layer. It is all unbound, or all numbers.
    columns, unbound = [], []
    for layer in layers:
        own_columns = list(zip(*(instruction.parameters for instruction in layer)))
        columns.append(own_columns)
        unbound += [column for column in own_columns if is_unbound(column[0])]
    # A layer that has nothing unbound is built and checked once, and not in each call.
    built = [
        None if any(is_unbound(column[0]) for column in each) else _build_layer(layer, each)
        for layer, each in zip(layers, columns)
    ]
    expressions = [value for column in unbound for value in column]
    evaluate = _evaluator([*expressions, *phases], parameters)
    ends = np.cumsum([len(column) for column in unbound], dtype=int)

    def circuit(values: ArrayLike) -> Circuit:
        """The circuit at `values`, which has an entry for each of Qiskit's parameters in order."""
        what = "The vector of the circuit's parameters"
        values = as_reals(values, what)
        check_shape(values, (len(parameters),), what)
        # Integers and half-precision floats are widened before any arithmetic.
        values = 1.0 * jnp.asarray(values)
        values = values.astype(jnp.promote_types(values.dtype, jnp.float32))
        *column_values, phase_values = jnp.split(evaluate(values), ends)
        angles = iter(column_values)
        gates = [GlobalPhase(-phase_values.sum())] if phases else []
        for layer, each, gate in zip(layers, columns, built):
            if gate is None:
                arrays = [next(angles) if is_unbound(column[0]) else column for column in each]
                gate = _build_layer(layer, arrays)
            gates.append(gate)
        return Circuit(width, gates)

    return circuit


def _layer_tag(instruction: Instruction) -> Hashable:
    """Instructions share a layer if their parameters stack into arrays."""
    if instruction.kind.is_channel:
        return tuple(map(np.shape, instruction.parameters))
    return tuple(map(is_unbound, instruction.parameters))


def _build_layer(layer: Sequence[Instruction], columns: Sequence[Any]) -> Gate:
    kind = layer[0].kind
    if not kind.forms_layers:
        return kind.build([column[0] for column in columns], layer[0].wires)
    return kind.build(columns, [instruction.wires for instruction in layer])


def _evaluator(expressions: Sequence[Any], parameters: Sequence[Any]) -> Callable[[Array], Array]:
    """All the expressions at once. The affine ones, however many, take one sparse product."""
    position = {parameter: index for index, parameter in enumerate(parameters)}
    offsets = np.zeros(len(expressions))
    entries = []  # of the sparse matrix: a row, the position of a parameter, and a slope
    curved = {}  # the function of each row that is not affine
    for row, expression in enumerate(expressions):
        affine = _affine(expression)
        if affine is None:
            curved[row] = _as_function(expression, position)
        else:
            offsets[row], slopes = affine
            entries += [(row, position[parameter], slope) for parameter, slope in slopes.items()]
    rows, sources, slopes = np.array(entries, float).reshape(-1, 3).T

    def evaluate(values: Array) -> Array:
        terms = values[sources.astype(int)] * slopes.astype(values.dtype)
        angles = jnp.asarray(offsets, values.dtype).at[rows.astype(int)].add(terms)
        if curved:
            rest = jnp.array([function(values) for function in curved.values()], values.dtype)
            angles = angles.at[np.array(list(curved))].set(rest)
        return angles

    return evaluate


def _affine(expression: Any) -> tuple[float, dict[Any, float]] | None:
    """The offset and slopes of an expression that is a real affine function, and otherwise None."""
    if isinstance(expression, Parameter):
        return 0.0, {expression: 1.0}
    try:
        slopes = {p: float(expression.gradient(p)) for p in expression.parameters}
        offset = float(expression.bind(dict.fromkeys(slopes, 0.0)))
    except (TypeError, RuntimeError, ZeroDivisionError):
        return None  # A slope varies or is complex, or the expression has no value at zero.
    return (offset, slopes) if np.isfinite([offset, *slopes.values()]).all() else None


def _as_function(expression: Any, position: dict[Any, int]) -> Callable[[Array], Array]:
    import sympy  # slow to import, and rarely needed

    used = list(expression.parameters)
    # Qiskit 2.0 gives SymEngine's expressions, and later versions give SymPy's.
    symbols = [sympy.sympify(parameter.sympify()) for parameter in used]
    formula = sympy.sympify(expression.sympify())
    if formula.has(sympy.I):
        raise ValueError(f"An angle must be real, but {expression} holds a complex number.")
    modules = [{"conjugate": jnp.conjugate}, "jax"]  # Older SymPy lacks this one for JAX.
    function = sympy.lambdify(symbols, formula, modules, dummify=True)
    return lambda values: function(*(values[position[parameter]] for parameter in used))
