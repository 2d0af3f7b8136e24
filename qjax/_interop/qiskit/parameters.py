"""A circuit with Qiskit's unbound parameters, as a function of one vector."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from qiskit.circuit import Parameter, ParameterExpression

from qjax._circuit.circuit import Circuit
from qjax._circuit.gate import Gate
from qjax._circuit.gates import GlobalPhase
from qjax._circuit.nodes import Node
from qjax._circuit.values import as_reals, check_shape
from qjax._interop.instructions import Instruction, in_layers
from qjax._interop.qiskit.steps import Choice, Step, build_steps

# Makes some gates, and takes the angles of each of its unbound columns from the iterator in turn.
_Builder = Callable[[Iterator[Array]], list[Node]]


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
    start: Sequence[Gate],
    steps: Sequence[Step],
    phases: Sequence[Any],
    parameters: Sequence[Any],
) -> Callable[[ArrayLike], Circuit]:
    """`start` comes before `steps`. `phases` are unbound global phases, which become one gate."""
    unbound: list[Sequence[Any]] = []
    build = _steps_builder(steps, unbound)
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
        phase = [GlobalPhase(-phase_values.sum())] if phases else []
        return Circuit(width, [*start, *phase, *build(iter(column_values))])

    return circuit


def _steps_builder(steps: Sequence[Step], unbound: list[Sequence[Any]]) -> _Builder:
    """Adds to `unbound` the columns whose angles the builder will take."""
    builders = []
    # No layer reaches across a measurement or a choice.
    for step_type, group in itertools.groupby(steps, type):
        run: list[Any] = list(group)
        if step_type is Instruction:
            builders += [_layer_builder(layer, unbound) for layer in in_layers(run, _layer_tag)]
        elif step_type is Choice:
            builders += [_choice_builder(choice, unbound) for choice in run]
        else:
            builders.append(_constant_builder(list(build_steps(run))))
    return lambda angles: [node for build in builders for node in build(angles)]


def _choice_builder(choice: Choice, unbound: list[Sequence[Any]]) -> _Builder:
    builders = [_steps_builder(body, unbound) for body in choice.bodies]
    return lambda angles: [choice.build([build(angles) for build in builders])]


def _layer_builder(layer: Sequence[Instruction], unbound: list[Sequence[Any]]) -> _Builder:
    # A column holds one parameter of every gate of a layer. It is all unbound, or all numbers.
    columns = list(zip(*(instruction.parameters for instruction in layer)))
    own_unbound = [column for column in columns if is_unbound(column[0])]
    if not own_unbound:
        return _constant_builder([_build_layer(layer, columns)])
    unbound += own_unbound

    def build(angles: Iterator[Array]) -> list[Node]:
        arrays = [next(angles) if is_unbound(column[0]) else column for column in columns]
        return [_build_layer(layer, arrays)]

    return build


def _constant_builder(nodes: list[Node]) -> _Builder:
    """What has nothing unbound is built and checked once, and not in each call."""
    return lambda _: nodes


def _layer_tag(instruction: Instruction) -> Hashable:
    """Instructions share a layer if their parameters stack into arrays."""
    return tuple(None if is_unbound(value) else np.shape(value) for value in instruction.parameters)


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
