"""What Qiskit's exporters write that is not OpenQASM, or that means something else in it."""

import re

from qjax._interop.qasm.text import blank, defined_names

# Qiskit numbers the parameters of the gates that it defines.
_DEFINITION = re.compile(
    r"\bgate\s+(?P<name>\w+)\((?P<parameters>(?:param|_gate_p_)0[\w, ]*)\)[\w, ]*"
    r"\{(?P<body>[^{}]*)\}"
)
_GLOBAL_PHASE_DEFINITION = re.compile(r"\bgate global_phase\(\w+\)\s*\{\s*\}")
_GLOBAL_PHASE_CALL = re.compile(r"\bglobal_phase(?=\([^;]*\)\s*;)")
_CX_DEFINITION = re.compile(r"\bgate cx c, t \{\s*ctrl @ U\(pi, 0, pi\) c, t;\s*\}")
_UNNAMED_COUNTER = re.compile(r"\bfor (?:int )?(?=_loop_i_\d+ in\b)")
_UNTYPED_COUNTER = re.compile(r"\bfor (?=\w+ in [\[{])")
_VECTOR_ENTRY = re.compile(r"_(\w+)_(\d+)_")


def without_unread_arguments(code: str) -> str:
    """Blanks the arguments of each gate that Qiskit has defined with their values filled in.

    They need not be angles: Qiskit writes `pauli(XY)` and `state_preparation(0.6, 0.8j)`.
    """
    names = {
        definition["name"]
        for definition in _DEFINITION.finditer(code)
        if _words(definition["parameters"]).isdisjoint(_words(definition["body"]))
    }
    if not names:
        return code
    with_arguments = re.compile(rf"\b({'|'.join(names)})(\s*\([^;{{}}]*\))")
    return with_arguments.sub(lambda call: call[1] + blank(call[2]), code)


def mend_version_3(code: str) -> str:
    """Every line stays the same line, so an error still gives its place."""
    # A gate on no qubits cannot be defined, but this one is built in.
    code = _GLOBAL_PHASE_DEFINITION.sub(lambda definition: blank(definition[0]), code)
    if "global_phase" not in defined_names(code):
        code = _GLOBAL_PHASE_CALL.sub("gphase", code)
    code = without_unread_arguments(code)
    # To Qiskit a counter is a real parameter, so its `_loop_i_0/2` is not rounded.
    code = _UNNAMED_COUNTER.sub("for float ", code)
    return _UNTYPED_COUNTER.sub("for int ", code)  # Qiskit 2.0 writes no type.


def defines_cx_by_u(code: str) -> bool:
    """Qiskit does with `includes=[]`. U(π, 0, π) is X to Qiskit, but iX by the specification."""
    return _CX_DEFINITION.search(code) is not None


def input_order(name: str) -> tuple[str, int]:
    """Sorts as Qiskit does: by name, except that `_θ_10_`, which is θ[10], comes after `_θ_9_`."""
    entry = _VECTOR_ENTRY.fullmatch(name)
    return (entry[1], int(entry[2])) if entry else (name, -1)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
