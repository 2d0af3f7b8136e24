"""A program's classical bits: their names, and the assignments to and from them that qjax reads."""

from collections.abc import Iterable, Sequence
from typing import Any

from openqasm3 import ast

from qjax._interop.qasm.version3 import expressions
from qjax._interop.qasm.version3.scope import Register, RegisterKind, Scope, Variable, is_bits
from qjax._interop.qiskit.limits import check_registers
from qjax._interop.qiskit.steps import Measurement, Step, all_steps, own_bits, with_bits_renamed


class Bits:
    def __init__(self) -> None:
        self.names: list[str] = []  # of the global bits
        self.num_declared = 0  # declarations so far, of any scope
        self._declaration_of: dict[str, int] = {}
        self._measured: set[str] = set()
        self._copies: list[Variable] = []  # numbers that stand for bits, until those change

    def declare(self, name: str, size: int | None, is_global: bool) -> Register:
        """A local declaration may run many times, so it gets a number after its name."""
        check_registers(0, (size or 0) + (len(self.names) if is_global else 0))
        if not is_global:
            name = f"{name}#{self.num_declared}"
        names = (name,) if size is None else tuple(f"{name}[{index}]" for index in range(size))
        self._declaration_of.update(dict.fromkeys(names, self.num_declared))
        self.num_declared += 1
        if is_global:
            self.names += names
        return Register(RegisterKind.BIT, names, is_array=size is not None)

    def overwrite(self, bits: Register) -> None:
        """Notes a measurement into `bits`."""
        self._measured.update(bits.items)
        for variable in self._copies:
            if is_bits(variable.value) and not set(bits.items).isdisjoint(variable.value.items):
                variable.value = None
        self._copies = [variable for variable in self._copies if is_bits(variable.value)]

    def set_number(self, variable: Variable, node: Any, scope: Scope, what: str) -> None:
        """An integer may stand for a register, as Qiskit writes the target of `switch`."""
        is_integer = isinstance(variable.type, ast.IntType | ast.UintType)
        if is_integer and variable.type.size is None and expressions.names_bits(node, scope):
            variable.value = expressions.value_of(node, scope, what)
            self._copies.append(variable)
        else:
            variable.value = expressions.typed(node, variable.type, scope, what)

    def assigned(
        self, target: Register, value: Any, steps: Sequence[Step], first_new: int
    ) -> list[Step] | None:
        """`steps`, which computed `value`, changed to leave it in `target`. None if they cannot be.

        The declarations from `first_new` on were made while `value` was computed.
        """
        if not is_bits(value):
            is_zero_already = self._measured.isdisjoint(target.items)
            return list(steps) if is_zero_already and isinstance(value, int) and not value else None
        # A subroutine that returns what it has measured may as well measure into the target.
        first_uses: dict[str, Step] = {}
        for step in steps:
            for inner in all_steps([step]):
                for name in own_bits(inner):
                    first_uses.setdefault(name, step)
        are_new = all(self._declaration_of[name] >= first_new for name in value.items)
        are_measured = all(isinstance(first_uses.get(name), Measurement) for name in value.items)
        is_target_unused = first_uses.keys().isdisjoint(target.items)
        is_one_to_one = len(set(value.items)) == len(value.items) == len(target.items)
        if not (are_new and are_measured and is_target_unused and is_one_to_one):
            return None
        self.overwrite(target)
        return with_bits_renamed(steps, dict(zip(value.items, target.items)))

    def changes_older(self, steps: Iterable[Step], first_new: int) -> bool:
        """Whether `steps` measure into a bit from before the declaration `first_new`."""
        measured = (step.bit for step in all_steps(steps) if isinstance(step, Measurement))
        return any(self._declaration_of[name] < first_new for name in measured)
