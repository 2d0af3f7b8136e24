"""The OpenQASM 2 that other tools export, reworded as the OpenQASM 2 that Qiskit's parser reads.

Every line stays the same line, so an error still gives its place.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from qiskit import qasm2
from qiskit.circuit import library

from qjax._interop.qasm.qiskit_exports import without_unread_arguments
from qjax._interop.qasm.text import INCLUDE, defined_names

# tket includes one of these for Quantinuum's machines, in place of qelib1.inc.
QUANTINUUM_LIBRARIES = ("hqslib1.inc", "hqslib1_dev.inc")

REGISTER = re.compile(r"\b(?P<kind>[qc])reg\s+(?P<name>\w+)\s*\[\s*(?P<size>\d+)")
# Qiskit exports its delays as this opaque gate.
_DELAY = re.compile(r"\bopaque\s+delay\b")
_QUANTINUUM_GATE = re.compile(r"\b(?:Rz|U1q|ZZ|RZZ|Rxxyyzz)(?=\s*\(|\s+\w)")
_QUANTINUUM_DEFINITIONS = (
    "gate hqs_Rz(t) a { U(0, 0, t) a; } "
    "gate hqs_U1q(t, axis) a { U(t, axis - pi/2, pi/2 - axis) a; } "
    "gate hqs_RZZ(t) a, b { CX a, b; hqs_Rz(t) b; CX a, b; } "
    "gate hqs_ZZ a, b { hqs_RZZ(pi/2) a, b; } "
    "gate hqs_Rxxyyzz(xx, yy, zz) a, b { "
    "h a; h b; hqs_RZZ(xx) a, b; h a; h b; "
    "rx(pi/2) a; rx(pi/2) b; hqs_RZZ(yy) a, b; rx(-pi/2) a; rx(-pi/2) b; hqs_RZZ(zz) a, b; }"
)
_QUBIT = r" *\w+\[\d+\] *"
_PHASE_WITH_OPERANDS = re.compile(rf"(\bgphase *\([^;{{}}]*\)){_QUBIT}(?:,{_QUBIT})*;")
_WIDE_IDENTITY = re.compile(rf"(\bid {_QUBIT})(?:,{_QUBIT})+;")
_INITIALIZE = re.compile(r"\bgate\s+initialize\w*[^{};]*\{[^{}]*\}")
_TEST_OF_ONE_BIT = re.compile(r"\bif\s*\(\s*(?P<name>\w+)\s*\[\s*(?P<index>\d+)\s*\]\s*==")

_KEYWORDS = "qreg creg include gate opaque measure reset barrier if"
_CONSTANTS_AND_FUNCTIONS = "pi sin cos tan asin acos atan exp ln sqrt"
RESERVED_WORDS = {*_KEYWORDS.split(), *_CONSTANTS_AND_FUNCTIONS.split()}

_ADDED_GATES = {
    gate.name: gate
    for gate in [
        *qasm2.LEGACY_CUSTOM_INSTRUCTIONS,
        qasm2.CustomInstruction("u0", 1, 1, lambda *_: library.IGate(), builtin=True),
        # Only PennyLane writes `gphase` in version 2, and its sign is the opposite of Qiskit's.
        qasm2.CustomInstruction(
            "gphase", 1, 0, lambda *angles: library.GlobalPhaseGate(-angles[0]), builtin=True
        ),
        # As any `initialize` does, this resets its qubit only if that is in use.
        qasm2.CustomInstruction(
            "initialize_qubit", 0, 1, lambda *_: library.Initialize("0"), builtin=True
        ),
    ]
}


class Reworded(NamedTuple):
    code: str
    added_gates: list[qasm2.CustomInstruction]  # those that the code may call without defining
    written_as: dict[str, str]  # of each register that was renamed, the program's own name
    stands_for: dict[str, tuple[str, int]]  # of each register that was added, a register and index


def reword(code: str) -> Reworded:
    code = _with_quantinuum_gates(without_unread_arguments(code))
    own_gates = defined_names(_DELAY.sub("", code))
    # PennyLane gives these two any number of qubits.
    if "gphase" not in own_gates:
        code = _PHASE_WITH_OPERANDS.sub(r"\1;", code)
    if "id" not in own_gates:
        code = _WIDE_IDENTITY.sub(r"\1;", code)
    # Qiskit exports `initialize` as a gate that holds resets, which no gate may.
    code = _INITIALIZE.sub(lambda gate: gate[0].replace(" reset ", " initialize_qubit "), code)

    code, stands_for = _with_registers_for_tested_bits(code)
    code, written_as = _with_registers_renamed(code, {*own_gates, *_ADDED_GATES})
    # An added gate would replace the program's own gate of the same name.
    added_gates = [gate for name, gate in _ADDED_GATES.items() if name not in own_gates]
    return Reworded(code, added_gates, written_as, stands_for)


def _with_quantinuum_gates(code: str) -> str:
    """Their names start with capitals, which OpenQASM 2 forbids, so they get a prefix."""
    if not set(INCLUDE.findall(code)).intersection(QUANTINUUM_LIBRARIES):
        return code

    def standard_library(statement: re.Match[str]) -> str:
        if statement[1] in QUANTINUUM_LIBRARIES:
            return f'include "qelib1.inc"; {_QUANTINUUM_DEFINITIONS}'
        return ""  # This is qelib1.inc, which must not be included twice.

    return INCLUDE.sub(standard_library, _QUANTINUUM_GATE.sub(r"hqs_\g<0>", code))


def _with_registers_renamed(code: str, gates: Collection[str]) -> tuple[str, dict[str, str]]:
    """Exporters name registers `p`, `t` or `pi`, where the parser allows a name one meaning."""
    taken = {*gates, *RESERVED_WORDS}
    written_as = {}
    for name in dict.fromkeys(register["name"] for register in REGISTER.finditer(code)):
        if name in taken or name[0].isupper() or name[0] == "_":
            # A gate, a function or a keyword is followed by a bracket or a word, and a register is
            # not. Only an index or a test tells a register from the constant.
            use = r"(?=\s*(\[|==))" if name == "pi" else r'(?!\s*[(\w"])'
            new_name = _unused_name(f"register_{name}", code)
            # After a point, `E` is the exponent of a number.
            code = re.sub(rf"(?<![\w.]){name}\b{use}", new_name, code)
            written_as[new_name] = name
    return code, written_as


def _with_registers_for_tested_bits(code: str) -> tuple[str, dict[str, tuple[str, int]]]:
    """PennyLane and tket write `if (c[1] == 1)`, but the parser tests only whole registers.

    So each test gets a new register of one bit, which is afterwards named as the bit that it tests.
    """
    sizes = {name: int(size) for kind, name, size in REGISTER.findall(code) if kind == "c"}
    prefix = _unused_name("tested_bit", code)
    stands_for = {}

    def test_of_register(test: re.Match[str]) -> str:
        name, index = test["name"], int(test["index"])
        if index >= sizes.get(name, 0):
            line = code.count("\n", 0, test.start()) + 1
            raise ValueError(
                f"Invalid OpenQASM 2: line {line} tests `{name}[{index}]`, but no `creg` has that "
                "bit. Declare it."
            )
        register = f"{prefix}_{name}_{index}"
        declaration = "" if register in stands_for else f"creg {register}[1]; "
        stands_for[register] = (name, index)
        return f"{declaration}if ({register} =="

    return _TEST_OF_ONE_BIT.sub(test_of_register, code), stands_for


def _unused_name(name: str, code: str) -> str:
    while name in code:
        name += "_"
    return name
