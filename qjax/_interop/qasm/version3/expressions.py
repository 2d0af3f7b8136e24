"""The values of expressions: numbers, qubits, bits and ranges.

Each function takes `what`, the role of the expression in its statement, for its error messages.
"""

import math
from collections.abc import Sequence
from typing import Any

import openqasm3
from openqasm3 import ast

from qjax._interop.qasm.version3.arithmetic import (
    FUNCTION_NAMES,
    QISKIT_FUNCTION_NAMES,
    ROTATIONS,
    apply_function,
    apply_operator,
    rotate,
)
from qjax._interop.qasm.version3.scope import InvalidProgram, Register, RegisterKind, Scope, is_bits
from qjax._interop.qiskit.decisions import register_equals, register_value
from qjax._interop.qiskit.limits import check_registers
from qjax._interop.qiskit.parameters import is_unbound


def value_of(node: Any, scope: Scope, what: str, *, wants_real: bool = False) -> Any:
    """With `wants_real`, a division of integers that leaves a remainder is an error."""

    def operand(inner: Any) -> Any:
        return number(inner, scope, what, wants_real=wants_real)

    match node:
        case ast.IntegerLiteral() | ast.FloatLiteral():
            return node.value
        case ast.BooleanLiteral() | ast.BitstringLiteral():
            return node.value
        case ast.Identifier():
            return scope.find(node.name).value
        case ast.IndexedIdentifier():
            value = scope.find(node.name.name).value
            for index in node.indices:
                value = _select(value, index, scope)
            return value
        case ast.IndexExpression() if width := _integer_width(node.collection, scope):
            return _bit_of_integer(node, width, scope, what)
        case ast.IndexExpression():
            return _select(value_of(node.collection, scope, what), node.index, scope)
        case ast.Concatenation():
            return _concatenated(value_of(node.lhs, scope, what), value_of(node.rhs, scope, what))
        case ast.UnaryExpression() if node.op.name == "-":
            return -operand(node.expression)
        case ast.UnaryExpression() if node.op.name == "!":
            return not constant_number(node.expression, scope, what)
        case ast.BinaryExpression() if node.op.name == "&&":
            return bool(
                constant_number(node.lhs, scope, what) and constant_number(node.rhs, scope, what)
            )
        case ast.BinaryExpression() if node.op.name == "||":
            return bool(
                constant_number(node.lhs, scope, what) or constant_number(node.rhs, scope, what)
            )
        case ast.UnaryExpression() if width := _bit_width(node, scope):
            return ~operand(node.expression) % 2**width
        case ast.BinaryExpression() if node.op.name in ("==", "!="):
            return are_equal(node.lhs, node.rhs, scope, what) == (node.op.name == "==")
        case ast.BinaryExpression() if node.op.name == "<<" and (width := _bit_width(node, scope)):
            left, right = operand(node.lhs), operand(node.rhs)
            return apply_operator("<<", left, right, wants_real=False) % 2**width
        case ast.BinaryExpression():
            left, right = operand(node.lhs), operand(node.rhs)
            return apply_operator(node.op.name, left, right, wants_real=wants_real)
        case ast.Cast() if isinstance(node.type, ast.IntType | ast.UintType):
            return _as_integer_type(node, scope, what)
        case ast.Cast():
            return typed(node.argument, node.type, scope, what)
        case ast.FunctionCall() if node.name.name in ROTATIONS:
            return _rotated(node, scope, what)
        case ast.FunctionCall() if _is_built_in(node.name.name, scope):
            return apply_function(node.name.name, [operand(each) for each in node.arguments])
        case ast.FunctionCall():
            subroutine = scope.find(node.name.name).value
            if not callable(subroutine):
                raise InvalidProgram(f"{node.name.name!r} is called, but is not a `def`.")
            return subroutine(node.arguments, scope)
    raise ValueError(f"{what} holds `{openqasm3.dumps(node)}`, which qjax does not evaluate.")


def _is_built_in(function: str, scope: Scope) -> bool:
    if function in QISKIT_FUNCTION_NAMES:
        return not (function in scope and callable(scope.find(function).value))
    return function in FUNCTION_NAMES


def _integer_width(node: Any, scope: Scope) -> int:
    """Of a name whose `int[n]`, `uint[n]` or `bit[n]` is a known number, and 0 for any other."""
    if not isinstance(node, ast.Identifier):
        return 0
    variable = scope.find(node.name)
    type = variable.type
    is_sized = isinstance(type, ast.IntType | ast.UintType | ast.BitType) and type.size is not None
    return _precision(type, scope) if is_sized and not is_bits(variable.value) else 0


def _bit_of_integer(node: ast.IndexExpression, width: int, scope: Scope, what: str) -> int:
    index = node.index
    if not (isinstance(index, list) and len(index) == 1 and isinstance(index[0], ast.Expression)):
        raise ValueError("qjax reads one bit of an integer at a time. Give a single index.")
    place = integer(index[0], scope, "An index")
    if not -width <= place < width:
        raise InvalidProgram(f"The index {place} is out of range for an integer of {width} bits.")
    return integer(node.collection, scope, what) >> (place % width) & 1


def _rotated(call: ast.FunctionCall, scope: Scope, what: str) -> int:
    name = call.name.name
    width = 0
    if len(call.arguments) == 2:
        width = _integer_width(call.arguments[0], scope) or _bit_width(call.arguments[0], scope)
    if width == 0:
        raise InvalidProgram(f"`{name}` takes the name of a `uint[n]` or `bit[n]`, and a distance.")
    value = integer(call.arguments[0], scope, f"The first argument of `{name}`", minimum=0)
    return rotate(name, value, width, distance=integer(call.arguments[1], scope, what))


def _as_integer_type(cast: ast.Cast, scope: Scope, what: str) -> int:
    value = int(constant_number(cast.argument, scope, what))
    width = _bit_width(cast.argument, scope)
    # Bits that fill a signed type are read in two's complement.
    if isinstance(cast.type, ast.IntType) and width == _precision(cast.type, scope):
        value -= (value >> (width - 1)) << width
    return as_type(value, cast.type, scope, what)


def are_equal(left: Any, right: Any, scope: Scope, what: str) -> bool:
    value, other = value_of(left, scope, what), number(right, scope, what)
    if is_bits(value) and isinstance(other, int):
        return register_equals(value.items, other, scope.assumed)
    return apply_operator("==", _as_number(value, left, scope, what), other, wants_real=False)


def names_bits(node: Any, scope: Scope) -> bool:
    return isinstance(node, ast.Identifier | ast.IndexExpression) and _bit_width(node, scope) > 0


def _bit_width(node: Any, scope: Scope) -> int:
    """Of an expression whose type is `bit` or an array of them, and 0 for any other."""
    match node:
        case ast.Identifier() if isinstance(scope.find(node.name).type, ast.IntType | ast.UintType):
            return 0
        case ast.Identifier() | ast.IndexExpression():
            value = value_of(node, scope, "An operand")
            return len(value.items) if is_bits(value) else 0
        case ast.UnaryExpression() if node.op.name == "~":
            return _bit_width(node.expression, scope)
        case ast.BinaryExpression() if node.op.name in ("<<", ">>"):
            return _bit_width(node.lhs, scope)
        case ast.BinaryExpression() if node.op.name in ("&", "|", "^"):
            return max(_bit_width(node.lhs, scope), _bit_width(node.rhs, scope))
        case ast.FunctionCall(arguments=[bits, _]) if node.name.name in ROTATIONS:
            return _bit_width(bits, scope)
    return 0


def number(node: Any, scope: Scope, what: str, *, wants_real: bool = False) -> Any:
    """A number, or an expression of the program's inputs. Bits have one only in a condition."""
    return _as_number(value_of(node, scope, what, wants_real=wants_real), node, scope, what)


def _as_number(value: Any, node: Any, scope: Scope, what: str) -> Any:
    if isinstance(value, int | float) or is_unbound(value):
        return value
    if is_bits(value):
        return register_value(value.items, scope.assumed)
    message = f"{what} needs a number, but `{openqasm3.dumps(node)}` does not hold one."
    if value is None:
        message += " It is unset, or was set in a branch on bits, or to bits measured again since."
    raise InvalidProgram(message)


def constant_number(node: Any, scope: Scope, what: str, *, wants_real: bool = False) -> int | float:
    """A number that depends on no input."""
    value = number(node, scope, what, wants_real=wants_real)
    if is_unbound(value):
        raise ValueError(f"{what} cannot depend on an `input`, but is {value}. Use a `const`.")
    return value


def integer(node: Any, scope: Scope, what: str, minimum: int | None = None) -> int:
    value = constant_number(node, scope, what)
    if not isinstance(value, int):
        raise InvalidProgram(f"{what} must be an integer, but is {value}. Put int() around it.")
    if minimum is not None and value < minimum:
        raise InvalidProgram(f"{what} must be at least {minimum}, but is {value}.")
    return value


def register(node: Any, kind: RegisterKind, scope: Scope, what: str) -> Register:
    value = value_of(node, scope, what)
    if not (isinstance(value, Register) and value.kind == kind):
        raise InvalidProgram(f"{what} must be {kind}s, but is `{openqasm3.dumps(node)}`.")
    return value


def register_size(size: Any, scope: Scope) -> int:
    """The number of items of a register, whose `size` is None if it is no array."""
    return 1 if size is None else integer(size, scope, "The size of a register", minimum=0)


def is_real_type(type: Any) -> bool:
    return isinstance(type, ast.FloatType | ast.AngleType)


def typed(node: Any, type: Any, scope: Scope, what: str) -> Any:
    """The value that a variable of `type` gets from the expression `node`."""
    if isinstance(type, ast.BitType):
        return value_of(node, scope, what)  # a number, or the very bits that `node` names
    if isinstance(type, ast.DurationType | ast.StretchType):
        return None  # Time has no effect on a state.
    return as_type(number(node, scope, what, wants_real=is_real_type(type)), type, scope, what)


def as_type(value: Any, type: Any, scope: Scope, what: str) -> Any:
    """The number `value` as a variable of `type` holds it."""
    if is_unbound(value):
        if is_real_type(type):
            return value
        raise ValueError(f"{what} depends on an `input`, so its type must be `float` or `angle`.")
    match type:
        case ast.FloatType():
            return float(value)
        case ast.BoolType():
            return bool(value)
        case ast.AngleType() if type.size is None:
            return value % math.tau
        case ast.AngleType():
            parts = 2 ** _precision(type, scope)
            return round(value / math.tau * parts) % parts * math.tau / parts
        case ast.IntType() | ast.UintType():
            count = 2 ** _precision(type, scope)
            lowest = 0 if isinstance(type, ast.UintType) else -count // 2
            if value != int(value) or not lowest <= value < lowest + count:
                raise ValueError(
                    f"{what} is {value}, which the type `{openqasm3.dumps(type)}` does not hold. "
                    "Use a wider type."
                )
            return int(value)
    raise ValueError(f"{what} has the type `{openqasm3.dumps(type)}`, which qjax does not read.")


def _precision(type: Any, scope: Scope) -> int:
    """The number of bits of a type. More than 512 change nothing that a double can tell."""
    if type.size is None:
        return 64
    return min(integer(type.size, scope, "The size of a type", minimum=1), 512)


def loop_values(loop: ast.ForInLoop, scope: Scope) -> Sequence[Any]:
    """What the counter of a `for` runs over."""
    node = loop.set_declaration
    if isinstance(node, ast.DiscreteSet):
        return [typed(each, loop.type, scope, "A value of `for`") for each in node.values]
    if not isinstance(node, ast.RangeDefinition):
        raise ValueError("qjax reads `for` over a range such as [0:3], or a set such as {0, 2}.")
    if node.start is None or node.end is None:
        raise InvalidProgram("The range of `for` must have a start and an end.")
    start, end = (integer(each, scope, "An end of a range") for each in (node.start, node.end))
    return _inclusive_range(start, end, _step(node, scope))


def _step(node: ast.RangeDefinition, scope: Scope) -> int:
    step = 1 if node.step is None else integer(node.step, scope, "The step of a range")
    if step == 0:
        raise InvalidProgram("The step of a range cannot be zero. Write start:step:end.")
    return step


def _inclusive_range(start: int, end: int, step: int) -> range:
    return range(start, end + (1 if step > 0 else -1), step)


def _select(array: Any, index: Any, scope: Scope) -> Register:
    """The items of `array` at an integer, a range or a set."""
    if not (isinstance(array, Register) and array.is_array):
        raise ValueError(
            "qjax indexes only arrays of qubits or of bits, and the name of an `int[n]` or a "
            "`uint[n]`. Remove the index."
        )
    size = len(array.items)

    def position(node: Any) -> int:
        """A negative index counts from the end."""
        value = integer(node, scope, "An index")
        if value < -size:
            raise _out_of_range(value, array)
        return value + size if value < 0 else value

    is_array = True
    if isinstance(index, ast.DiscreteSet):
        positions = [position(each) for each in index.values]
    elif len(index) != 1:
        raise InvalidProgram("A register takes one index. For several items, write q[{0, 2}].")
    elif isinstance(index[0], ast.RangeDefinition):
        step = _step(index[0], scope)
        first, last = (0, size - 1) if step > 0 else (size - 1, 0)
        start = first if index[0].start is None else position(index[0].start)
        end = last if index[0].end is None else position(index[0].end)
        positions = _inclusive_range(start, end, step)
    else:
        positions, is_array = [position(index[0])], False

    if not positions:
        raise InvalidProgram(
            "The index selects nothing. A range is start:step:end, so count down as in 2:-1:0."
        )
    for each in positions:
        if each >= size:
            raise _out_of_range(each, array)
    return Register(array.kind, tuple(array.items[each] for each in positions), is_array)


def _out_of_range(index: int, array: Register) -> InvalidProgram:
    return InvalidProgram(
        f"The index {index} is out of range for {len(array.items)} {array.kind}s. Indices start "
        "at 0, and a range includes its end."
    )


def _concatenated(left: Any, right: Any) -> Register:
    if not (isinstance(left, Register) and isinstance(right, Register) and left.kind == right.kind):
        raise InvalidProgram("`++` joins qubits to qubits, or bits to bits.")
    items = left.items + right.items
    if left.kind == RegisterKind.BIT:
        check_registers(0, len(items))
    elif len(set(items)) < len(items):
        raise InvalidProgram("`++` would duplicate a qubit. Join registers that do not overlap.")
    return Register(left.kind, items, is_array=True)
