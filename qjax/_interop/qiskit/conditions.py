"""The names of a Qiskit circuit's bits, and the conditions of its `if` and `switch`."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from qiskit import circuit as qc
from qiskit.circuit.classical import expr, types

from qjax._interop.qiskit.decisions import (
    Decision,
    Known,
    decide,
    register_equals,
    register_value,
)

Names = Mapping[Any, str]  # of each `Clbit`

_OPERATORS: dict[str, Callable[..., Any]] = {
    "BIT_NOT": operator.invert,
    "LOGIC_NOT": operator.not_,
    "BIT_AND": operator.and_,
    "BIT_OR": operator.or_,
    "BIT_XOR": operator.xor,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "SHIFT_LEFT": operator.lshift,
    "SHIFT_RIGHT": operator.rshift,
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": operator.floordiv,
}


def bit_names(circuit: Any) -> list[str]:
    """A bit is named by its first register, or else by its place among all the circuit's bits."""
    loose = "clbit"
    while any(register.name == loose for register in circuit.cregs):
        loose += "_"
    names = []
    for place, bit in enumerate(circuit.clbits):
        registers = circuit.find_bit(bit).registers
        name, index = (registers[0][0].name, registers[0][1]) if registers else (loose, place)
        names.append(f"{name}[{index}]")
    return names


def decision_of(op: Any, names: Names) -> Decision:
    """For an `IfElseOp` or a `SwitchCaseOp`. After its blocks comes one branch for "none"."""
    num_blocks = len(op.blocks)
    if isinstance(op, qc.SwitchCaseOp):
        target, labels = op.target, [values for values, _ in op.cases_specifier()]
    elif isinstance(op.condition, tuple):
        target, labels = op.condition[0], [[op.condition[1]], [qc.CASE_DEFAULT]]
    else:
        target, labels = op.condition, [[True], [qc.CASE_DEFAULT]]
    target = expr.lift(target)

    def choose(known: Known) -> int:
        for block, values in enumerate(labels):
            for value in values:
                if value is qc.CASE_DEFAULT or _equals(target, int(value), names, known):
                    return block
        return num_blocks

    return decide(choose, num_blocks + 1)


def _stored_bits(node: Any, names: Names) -> list[str] | None:
    """Those of an expression that is just a bit or a register."""
    if not isinstance(node, expr.Var) or node.standalone:
        return None
    bits: Any = [node.var] if isinstance(node.var, qc.Clbit) else node.var
    return [names[bit] for bit in bits]


def _equals(node: Any, value: int, names: Names, known: Known) -> bool:
    bits = _stored_bits(node, names)
    if bits is None:
        return _value(node, names, known) == value
    return register_equals(bits, value, known)


def _value(node: Any, names: Names, known: Known) -> int:
    def value_of(inner: Any) -> int:
        return _value(inner, names, known)

    if not isinstance(node.type, types.Bool | types.Uint):
        raise _not_evaluated(f"a value of the type {node.type}")
    if (bits := _stored_bits(node, names)) is not None:
        return register_value(bits, known)
    # Unsigned integers wrap around, and a truth value is one bit.
    modulus = 1 << node.type.width if isinstance(node.type, types.Uint) else 2
    match node:
        case expr.Value():
            return int(node.value) % modulus
        case expr.Cast() if isinstance(node.type, types.Bool):
            return not _equals(node.operand, 0, names, known)
        case expr.Cast():
            return value_of(node.operand) % modulus
        case expr.Index():
            index, bits = value_of(node.index), _stored_bits(node.target, names)
            if bits is None:
                return value_of(node.target) >> index & 1
            return register_value(bits[index : index + 1], known)
        case expr.Unary() if node.op.name in _OPERATORS:
            return _OPERATORS[node.op.name](value_of(node.operand)) % modulus
        case expr.Binary() if node.op.name == "LOGIC_AND":
            return value_of(node.left) and value_of(node.right)
        case expr.Binary() if node.op.name == "LOGIC_OR":
            return value_of(node.left) or value_of(node.right)
        case expr.Binary() if node.op.name in ("EQUAL", "NOT_EQUAL"):
            is_equal = _equals(node.left, value_of(node.right), names, known)
            return is_equal == (node.op.name == "EQUAL")
        case expr.Binary() if node.op.name in _OPERATORS:
            left, right = value_of(node.left), value_of(node.right)
            if node.op.name == "DIV" and right == 0:
                raise _not_evaluated("a division by a value that can be 0")
            return _OPERATORS[node.op.name](left, right) % modulus
    raise _not_evaluated(f"`{node}`")


def _not_evaluated(what: str) -> ValueError:
    return ValueError(
        f"A condition holds {what}, which qjax does not evaluate. Test bits and registers, with "
        "logic and the arithmetic of integers."
    )
