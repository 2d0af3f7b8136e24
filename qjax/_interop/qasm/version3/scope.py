"""What the names of a program stand for."""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard


class InvalidProgram(ValueError):
    """The program breaks a rule of the language, rather than a limit of qjax."""


class RegisterKind(enum.StrEnum):
    """The values are the words that errors use."""

    QUBIT = "qubit"
    BIT = "bit"


class Register(NamedTuple):
    """Qubits or classical bits. A bit has no value here, because it may come from a measurement."""

    kind: RegisterKind
    items: tuple[Any, ...]  # the wires of qubits, or the names of bits
    is_array: bool  # a gate is broadcast over an array, even one of size 1


def is_bits(value: Any) -> TypeGuard[Register]:
    return isinstance(value, Register) and value.kind == RegisterKind.BIT


@dataclass
class Variable:
    value: Any  # a number, an expression of inputs, a Register, a subroutine, or None if unset
    type: Any = None  # the declared type, if it has one
    is_constant: bool = False


class Scope:
    """The names that one block declares. It also sees those of the blocks around it."""

    def __init__(self, outer: "Scope | None" = None, is_branch: bool = False) -> None:
        """`is_branch` says that measured bits decide whether the block runs."""
        self._outer, self._is_branch = outer, is_branch
        self._variables: dict[str, Variable] = {}
        # While a condition is evaluated, the values that it assumes for bits. All scopes share it.
        self.assumed: dict[str, int] = {} if outer is None else outer.assumed

    def find_to_assign(self, name: str) -> Variable:
        """A branch assigns to its own copy of an outer variable, which then has no single value."""
        if name in self._variables or self._outer is None:
            return self.find(name)
        if not self._is_branch:
            return self._outer.find_to_assign(name)
        outer = self._outer.find_to_assign(name)
        self.declare(name, outer.value, outer.type)
        outer.value = None
        return self._variables[name]

    def declare(self, name: str, value: Any, type: Any = None) -> None:
        self.add(name, Variable(value, type))

    def add(self, name: str, variable: Variable) -> None:
        if name in self._variables:
            raise InvalidProgram(f"{name!r} is declared twice. Rename one of the two.")
        self._variables[name] = variable

    def __contains__(self, name: str) -> bool:
        return name in self._variables or (self._outer is not None and name in self._outer)

    def find(self, name: str) -> Variable:
        if name in self._variables:
            return self._variables[name]
        if self._outer is None:
            raise InvalidProgram(
                f"{name!r} is not defined. Declare it first. A `gate` or `def` sees only its "
                "arguments and the program's constants."
            )
        return self._outer.find(name)


def built_in_constants() -> Scope:
    scope = Scope()
    constants = {"pi": math.pi, "tau": math.tau, "euler": math.e}
    constants |= {"π": math.pi, "τ": math.tau, "ℇ": math.e}
    for name, value in constants.items():
        scope.declare(name, value)
    return scope
