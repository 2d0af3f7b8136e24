"""What the names of a program stand for."""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple


class InvalidProgram(ValueError):
    """The program breaks a rule of the language, rather than a limit of qjax."""


class RegisterKind(enum.StrEnum):
    """The values are the words that errors use."""

    QUBIT = "qubit"
    BIT = "bit"


class Register(NamedTuple):
    """Qubits or classical bits. A bit has no value here, because it may come from a measurement."""

    kind: RegisterKind
    items: tuple[int, ...]  # the wires, for qubits
    is_array: bool  # a gate is broadcast over an array, even one of size 1


@dataclass
class Variable:
    value: Any  # a number, an expression of inputs, a Register, a subroutine, or None if unset
    type: Any = None  # the declared type, if it can be assigned to


class Scope:
    """The names that one block declares. It also sees those of the blocks around it."""

    def __init__(self, outer: "Scope | None" = None) -> None:
        self._outer = outer
        self._variables: dict[str, Variable] = {}

    def declare(self, name: str, value: Any, type: Any = None) -> None:
        if name in self._variables:
            raise InvalidProgram(f"{name!r} is declared twice. Rename one of the two.")
        self._variables[name] = Variable(value, type)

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
