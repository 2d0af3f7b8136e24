"""The words of errors for what newcomers often pass, and for calls that fit no signature."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LONGEST_REPR = 60
# By the module that an object's class is from. The first match counts.
_FOREIGN = {
    "pennylane.measurements": "Leave it out, and measure by a call such as expval(circuit, Z(0)).",
    "pennylane": "Write qjax's own, such as qjax.Z(0), or convert it with qjax.from_pennylane.",
    "qiskit.circuit.parameter": (
        "qjax has no symbols. Build the circuit in a function of its angles, and pass numbers."
    ),
    "qiskit.quantum_info.states": "Pass its .reverse_qargs().data, as wire 0 is the highest bit.",
    "qiskit": "Convert a whole circuit or a SparsePauliOp with qjax.from_qiskit.",
    "autograd": "Differentiate qjax with jax.grad, not qml.grad.",
    "torch": "Pass a JAX or NumPy array. To train with torch, use PennyLane's device qjax.qubit.",
}
_OWNERS = {"pennylane": "PennyLane", "qiskit": "Qiskit", "autograd": "autograd", "torch": "torch"}
# These are known by name, since their module differs between versions of Qiskit.
_QISKIT_PARAMETERS = ("Parameter", "ParameterExpression", "ParameterVectorElement")


def foreign_owner(value: Any) -> str | None:
    """The library that `value` is from, if that is one which qjax's users come from."""
    return _OWNERS.get(type(value).__module__.partition(".")[0])


def shown(value: Any) -> str:
    """`value` in a few words. PennyLane's `Z(0)` must not read as if it were qjax's."""
    if owner := foreign_owner(value):
        return f"{owner}'s {type(value).__name__}"
    if inspect.isfunction(value):
        return f"the function {value.__name__}"
    if getattr(value, "ndim", 0):
        return f"an array of shape {value.shape}"
    text = " ".join(repr(value).split())
    return text if len(text) <= _LONGEST_REPR else f"{text[:_LONGEST_REPR]}…"


def explained(value: Any, fix: str = "") -> str:
    """The end of a message: `value`, and the fix for its kind of object, or else `fix`."""
    kind = type(value)
    if foreign_owner(value):
        is_symbol = kind.__name__ in _QISKIT_PARAMETERS
        module = "qiskit.circuit.parameter" if is_symbol else kind.__module__
        fix = next(text for start, text in _FOREIGN.items() if module.startswith(start))
    elif callable(getattr(kind, "usage", None)):
        fix = f"Call a gate to place it, as in {value.usage()}."
    return f"{shown(value)}. {fix}".rstrip()


def explains_calls(
    fix: str | Callable[..., str],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Adds `fix` to Python's error for arguments that do not fit a function's signature.

    If `fix` is a function, it makes the whole message from the arguments.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            try:
                return function(*args, **kwargs)
            except TypeError as error:
                # An error with a deeper traceback comes from the function's body.
                if error.__traceback__ and error.__traceback__.tb_next:
                    raise
                cause = str(error).replace(".__init__", "")
                message = fix(*args, **kwargs) if callable(fix) else f"{cause}. {fix}"
                raise TypeError(message) from None

        return checked

    return decorate
