"""Measurements and `cond`, as Qiskit's registers, `measure` and `if_test`."""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit.classical import expr

from qjax._circuit.circuit import count_gates
from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Branch, Cond, Node, Record
from qjax._interop.qiskit.limits import MAX_CLASSICAL_BITS, check_registers

_INDEXED = re.compile(r"(.+)\[(0|[1-9][0-9]*)\]")
_IDENTIFIER = re.compile(r"[a-z]\w*", re.ASCII)
# OpenQASM 2 tests whole registers, so a branch is written once for each value that chooses it.
_MAX_REGISTER_VALUES = 1024

WriteNodes = Callable[[Iterable[Node]], None]


class ControlWriter:
    """Adds registers for the bits `names` to `circuit`, and then writes what uses them.

    With `reserved` words, the registers get names that OpenQASM allows.
    """

    def __init__(
        self, circuit: QuantumCircuit, names: Sequence[str], reserved: Collection[str] | None
    ) -> None:
        self._circuit = circuit
        self._measured: set[str] = set()
        self._clbits: dict[str, Any] = {}
        # "c[2]" is a bit of the register c, and any other name has a register to itself.
        groups: dict[tuple[str, bool], dict[str, int]] = {}
        for name in names:
            match = _INDEXED.fullmatch(name)
            if match and int(match[2]) < MAX_CLASSICAL_BITS:
                groups.setdefault((match[1], True), {})[name] = int(match[2])
            else:
                groups[name, False] = {name: 0}
        check_registers(0, sum(max(indices.values()) + 1 for indices in groups.values()))
        taken = {"q", *(reserved or ())}
        for (name, _), indices in groups.items():
            if reserved is not None and not _IDENTIFIER.fullmatch(name):
                name = "c_" + re.sub(r"\W", "_", name, flags=re.ASCII)
            while name in taken:
                name += "_"
            taken.add(name)
            register = ClassicalRegister(max(indices.values()) + 1, name)
            circuit.add_register(register)
            self._clbits |= {bit: register[index] for bit, index in indices.items()}

    def measure(self, gate: Gate, record: Record) -> None:
        if not gate.wires:  # It clears bits, and Qiskit's start as 0.
            if cleared := self._measured.intersection(record.bits):
                raise ValueError(
                    f"The bit {min(cleared)!r} is cleared after it was measured, as where imported "
                    "programs are joined, and that cannot be exported. Export them one by one."
                )
            return
        if any(outcome is not None for outcome in record.postselect):
            raise ValueError(
                f"postselect of the Measure on wires {list(gate.wires)} cannot be exported. "
                "Leave it out, and discard the other shots by their bits."
            )
        self._measured.update(record.bits)
        self._circuit.measure(list(gate.wires), [self._clbits[name] for name in record.bits])
        if record.reset:
            self._circuit.reset(list(gate.wires))

    def if_else(self, node: Cond, write: WriteNodes) -> None:
        """Each branch goes in the `else` of the one before, which may overwrite the tested bits."""
        branches = _branches_in_use(node)
        patterns = [pattern for branch in branches for pattern in branch.patterns]
        covers_all = sum(1 << each.count("-") for each in patterns) == 1 << len(node.bits)

        def write_from(first: int) -> None:
            branch, is_last = branches[first], first == len(branches) - 1
            if is_last and covers_all:
                write(branch.body)
                return
            with self._circuit.if_test(self._condition(node.bits, branch.patterns)) as otherwise:
                write(branch.body)
            if not is_last:
                with otherwise:
                    write_from(first + 1)

        if branches:
            write_from(0)

    def if_equal(self, node: Cond, write: WriteNodes) -> None:
        """As OpenQASM 2 can hold it: one test of a whole register after another."""
        branches = _branches_in_use(node)
        if not branches:
            return
        if any(_holds_cond(branch.body) for branch in branches):
            raise _not_in_version_2(node, "it holds another cond")
        register = self._register_of(node.bits)
        if register is None:
            raise _not_in_version_2(node, 'its bits are not of one register, as "c[0]", "c[1]" are')
        tests = [
            (value, branch)
            for branch in branches
            for value in self._register_values(node, register, branch)
        ]
        for number, (value, branch) in enumerate(tests):
            with self._circuit.if_test((register, value)):
                write(branch.body)
            body = self._circuit.data[-1].operation.blocks[0].data
            # Each gate gets a test of its own, so only the very last may change the register.
            before_a_test = body[:-1] if number == len(tests) - 1 else body
            if any(bit in register for entry in before_a_test for bit in entry.clbits):
                raise _not_in_version_2(node, "it measures into the register that it tests")

    def _register_of(self, names: Iterable[str]) -> Any:
        """The register that holds all of these bits, if one does."""
        found = {self._circuit.find_bit(self._clbits[name]).registers[0][0] for name in names}
        return found.pop() if len(found) == 1 else None

    def _register_values(self, node: Cond, register: Any, branch: Branch) -> list[int]:
        values = []
        for pattern in branch.patterns:
            letter_of = dict(zip(map(self._clbits.get, node.bits), pattern))
            letters = [letter_of.get(bit, "-") for bit in reversed(register)]
            if len(values) + (1 << letters.count("-")) > _MAX_REGISTER_VALUES:
                reason = f"it holds for over {_MAX_REGISTER_VALUES:,} values of its register"
                raise _not_in_version_2(node, reason)
            digits = itertools.product(*(letter.replace("-", "01") for letter in letters))
            values += [int("".join(each), 2) for each in digits]
        return values

    def _condition(self, names: Sequence[str], patterns: Sequence[str]) -> Any:
        cases = [
            {name: int(letter) for name, letter in zip(names, pattern) if letter != "-"}
            for pattern in patterns
        ]
        # Far more programs read a test of one bit or of one register than read an expression.
        if len(cases) == 1:
            values = {self._clbits[name]: value for name, value in cases[0].items()}
            register = self._register_of(cases[0])
            if len(values) == 1:
                return values.popitem()
            if register is not None and len(register) == len(values):
                return register, sum(values[bit] << place for place, bit in enumerate(register))

        def holds(case: dict[str, int]) -> Any:
            bits = [(expr.lift(self._clbits[name]), value) for name, value in case.items()]
            literals = [bit if value else expr.logic_not(bit) for bit, value in bits]
            return functools.reduce(expr.logic_and, literals)

        return _any_of([holds(case) for case in cases])


def _any_of(conditions: Sequence[Any]) -> Any:
    """Halving keeps a long expression shallow enough for the recursion of its readers."""
    if len(conditions) == 1:
        return conditions[0]
    half = len(conditions) // 2
    return expr.logic_or(_any_of(conditions[:half]), _any_of(conditions[half:]))


def _branches_in_use(node: Cond) -> list[Branch]:
    return [branch for branch in node.body if branch.patterns and count_gates(branch.body) > 0]


def _holds_cond(nodes: Iterable[Node]) -> bool:
    blocks = (node for node in nodes if not isinstance(node, Gate))
    return any(isinstance(block, Cond) or _holds_cond(block.body) for block in blocks)


def _not_in_version_2(node: Cond, reason: str) -> ValueError:
    return ValueError(
        f"OpenQASM 2 cannot hold the cond on {list(node.bits)}, because {reason}. Pass version=3."
    )
