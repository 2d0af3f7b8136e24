"""Operators and built-in functions, on numbers and on expressions of a program's inputs."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from qjax._interop.qasm.version3.scope import InvalidProgram
from qjax._interop.qiskit.parameters import is_unbound


def _divide(left: Any, right: Any) -> Any:
    if not (isinstance(left, int) and isinstance(right, int)):
        return left / right
    # As in C, a quotient of integers is rounded towards zero.
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


def _remainder(left: Any, right: Any) -> Any:
    size = abs(left) % abs(right)
    return size if left >= 0 else -size


def _power(base: Any, exponent: Any) -> Any:
    if is_unbound(base) or is_unbound(exponent):
        return base**exponent
    # This overflows at once where Python's integers would grow to fill the memory.
    real_power = math.pow(base, exponent)
    if isinstance(base, int) and isinstance(exponent, int):
        return base**exponent if exponent >= 0 else int(real_power)
    return real_power


def _shift_left(value: int, places: int) -> int:
    return operator.index(value) * operator.index(_power(2, places))


_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "**": _power,
    "%": _remainder,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": _shift_left,
    ">>": operator.rshift,
}
_SPECIFIED_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sin": math.sin,
    "cos": math.cos,
    "tan": math.tan,
    "arcsin": math.asin,
    "arccos": math.acos,
    "arctan": math.atan,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "floor": lambda value: float(math.floor(value)),
    "ceiling": lambda value: float(math.ceil(value)),
    "mod": _remainder,
    "popcount": int.bit_count,
    "real": float,
    "imag": lambda _: 0.0,  # Complex numbers are refused before they get here.
}
ROTATIONS = ("rotl", "rotr")  # These need the width of their argument, as well as its value.
FUNCTION_NAMES = frozenset([*_SPECIFIED_FUNCTIONS, *ROTATIONS])

# Qiskit exports these too. The specification lacks them, so a `def` may take their names.
_QISKIT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "sign": lambda value: float((value > 0) - (value < 0)),
    "conjugate": float,
}
_QISKIT_SPELLINGS = {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "Abs": "abs",
    "conj": "conjugate",
}
QISKIT_FUNCTION_NAMES = frozenset([*_QISKIT_FUNCTIONS, *_QISKIT_SPELLINGS])
_FUNCTIONS = _SPECIFIED_FUNCTIONS | _QISKIT_FUNCTIONS

# What may be applied to an input. Qiskit's expressions have methods with these functions' names.
_SMOOTH_OPERATORS = {"+", "-", "*", "/", "**"}
_FUNCTIONS_OF_INPUTS = {"sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log"}
_FUNCTIONS_OF_INPUTS |= set(_QISKIT_FUNCTIONS)


def apply_operator(symbol: str, left: Any, right: Any, *, wants_real: bool) -> Any:
    """`wants_real` says that the result goes into an angle, where rounding is surely a mistake."""
    if wants_real and symbol == "^":
        raise ValueError(
            "`^` is the exclusive or of bits in OpenQASM 3. Write `**` for a power, or put int() "
            "around it if the exclusive or is meant."
        )
    if symbol not in _SMOOTH_OPERATORS:
        _check_known(symbol, [left, right])
    result = _computed(symbol, _OPERATORS[symbol], [left, right])
    if wants_real and isinstance(result, int):
        is_rounded_quotient = symbol == "/" and result * right != left
        is_rounded_power = symbol == "**" and right < 0 and abs(left) != 1
        if is_rounded_quotient or is_rounded_power:
            raise ValueError(
                f"`{left}{symbol}{right}` is {result} in OpenQASM 3, where integers give an "
                f"integer. Write `{left:.1f}{symbol}{right}` for the real number, or put int() "
                f"around it if {result} is meant."
            )
    return result


def apply_function(name: str, arguments: Sequence[Any]) -> Any:
    name = _QISKIT_SPELLINGS.get(name, name)
    expected = 2 if name == "mod" else 1
    if len(arguments) != expected:
        raise InvalidProgram(f"`{name}` takes {expected} arguments, but got {len(arguments)}.")
    if is_unbound(arguments[0]) and name == "sqrt":
        return arguments[0] ** 0.5
    if is_unbound(arguments[0]) and name in _FUNCTIONS_OF_INPUTS:
        return getattr(arguments[0], name)()
    _check_known(name, arguments)
    return _computed(name, _FUNCTIONS[name], arguments)


def rotate(name: str, value: int, width: int, distance: int) -> int:
    """The `width` bits of `value`, moved `distance` places round: `rotl` moves them up."""
    up = (distance if name == "rotl" else -distance) % width
    return (value << up | value >> (width - up)) % 2**width


def _check_known(name: str, arguments: Sequence[Any]) -> None:
    if any(map(is_unbound, arguments)):
        raise ValueError(f"qjax cannot apply `{name}` to an `input`. Declare that a `const`.")


def _computed(name: str, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    try:
        return function(*arguments)
    except (ArithmeticError, TypeError, ValueError) as error:
        values = " and ".join(map(str, arguments))
        raise InvalidProgram(f"`{name}` of {values} has no value: {error}.") from None
