"""Adapting PennyLane's gradient transforms, such as parameter shift, to the device.

Under such a method the device's own transforms see only NumPy's copies of the parameters. But the
method's `expand_transform` sees the user's, so the tapes that it makes are differentiated.
"""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false
# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

import copy
import functools
from typing import Any

import pennylane as qml
from pennylane.devices.preprocess import null_postprocessing
from pennylane.operation import Channel
from pennylane.ops import Conditional
from pennylane.ops.functions import bind_new_parameters
from pennylane.tape import QuantumScript

from qjax._interop.pennylane.decomposition import decomposed
from qjax._interop.pennylane.outcomes import postselects, without_conditions
from qjax._interop.pennylane.recording import unrecorded


def adapted(method: Any, first: Any, order: int) -> Any:
    """The gradient transform `method`, after the pipeline `first`, for derivatives to `order`."""

    def expand(tape: QuantumScript, *args: Any, **kwargs: Any) -> Any:
        pipeline = copy.copy(first)
        if method.expand_transform is not None:
            pipeline.add_transform(qml.transform(method.expand_transform), *args, **kwargs)
        batch, combine = pipeline((tape,))
        return batch, lambda results: combine(results)[0]

    @functools.wraps(method.tape_transform)
    def differentiate(tape: QuantumScript, *args: Any, **kwargs: Any) -> Any:
        if method is qml.gradients.param_shift:
            _check_postselection(tape)
            if (tape.shots or order > 1) and "fallback_fn" not in kwargs:
                _check_rates(tape)
        return method.tape_transform(tape, *args, **kwargs)

    return qml.transform(differentiate, expand_transform=expand)


def needs_adapting(tape: QuantumScript) -> bool:
    return any(isinstance(op, Conditional | Channel) or postselects(op) for op in tape.operations)


def _trained_positions(tape: QuantumScript) -> list[int]:
    """Of the operations that have a trainable parameter."""
    positions: list[Any] = [tape.par_info[index]["op_idx"] for index in tape.trainable_params]
    return [position for position in positions if position < len(tape.operations)]


def _check_postselection(tape: QuantumScript) -> None:
    """A postselected result is a quotient, and a shift rule holds only if its divisor is fixed."""
    first_trained = min(_trained_positions(tape), default=len(tape.operations))
    if any(map(postselects, tape.operations[first_trained:])):
        raise qml.exceptions.DeviceError(
            "Parameter shift, which serves for shots and for second derivatives under autograd "
            "and torch, is wrong for a gate that comes before a postselection. Take an exact "
            "gradient with diff_method='best', and use JAX for higher derivatives."
        )


def _check_rates(tape: QuantumScript) -> None:
    """PennyLane would take a finite difference of 1e-7, which noise or rounding then swamps."""
    for position in _trained_positions(tape):
        op = without_conditions(tape.operations[position])
        if isinstance(op, Channel) and op.grad_method != "A":
            raise qml.exceptions.DeviceError(
                "Parameter shift, which serves for shots and for second derivatives under "
                f"autograd and torch, has no rule for the rates of {op.name}. Take an exact "
                "gradient with diff_method='best', and use JAX for higher derivatives."
            )


class _ShiftedConditional(Conditional):
    """It has the shift rule of its gate, where PennyLane's own has only finite differences."""

    def __init__(self, value: Any, then_op: Any) -> None:
        super().__init__(value, _with_rule(then_op))
        if recipe := getattr(self.base, "grad_recipe", None):
            self.grad_recipe = recipe

    @property
    def grad_method(self) -> Any:
        return getattr(self.base, "grad_method", None)

    @property
    def parameter_frequencies(self) -> Any:
        return self.base.parameter_frequencies


@bind_new_parameters.register
def _bind(op: _ShiftedConditional, parameters: Any) -> _ShiftedConditional:
    return _ShiftedConditional(op.meas_val, bind_new_parameters(op.base, parameters))


def _with_rule(op: Any) -> Any:
    return _ShiftedConditional(op.meas_val, op.base) if type(op) is Conditional else op


@qml.transform
def give_conditions_rules(tape: QuantumScript) -> Any:
    """Decomposes each conditional operator, and gives its parts their shift rules."""
    if not any(type(op) is Conditional for op in tape.operations):
        return (tape,), null_postprocessing
    operations = []
    with unrecorded():
        for op in tape.operations:
            operations += map(_with_rule, decomposed([op])) if type(op) is Conditional else [op]
    return (QuantumScript(operations, tape.measurements, tape.shots),), null_postprocessing
