"""A tape of NumPy parameters, differentiated by those that it marks as trainable."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.ops import Conditional
from pennylane.tape import QuantumScript
from scipy.sparse import issparse

from qjax._autodiff.sweep_call import replaced
from qjax._caching import bounded_jit
from qjax._interop.pennylane import uncompiled
from qjax._interop.pennylane.execution import run
from qjax._interop.pennylane.operations import ANGLE_GATES, labels_of
from qjax._interop.pennylane.packing import TapeForm, pack
from qjax._interop.pennylane.tapes import as_numpy, numbers_in

# A Jacobian of more rows is compiled, and not made of an uncompiled backward pass for each.
_MOST_BACKWARD_PASSES = 64


def _of_wanted(
    form: TapeForm, arrays: list[Any], observables: Any
) -> Callable[[dict[int, Any]], Any]:
    return lambda wanted: run(form, [wanted.get(i, a) for i, a in enumerate(arrays)], observables)


@bounded_jit(0, size=TapeForm.size)
def _linearize(form: TapeForm, arrays: list[Any], observables: Any, wanted: dict[int, Any]) -> Any:
    return jax.vjp(_of_wanted(form, arrays, observables), wanted)


@bounded_jit(0, size=TapeForm.size)
def _pull_back(form: TapeForm, pullback: Any, cotangents: Any) -> dict[int, Any]:
    """`form` is here only as the key that the compiled program is kept under."""
    return pullback(cotangents)[0]


@bounded_jit(0, 1, size=lambda form, mode: form.size())
def _jacobian(form: TapeForm, mode: Any, arrays: list[Any], observables: Any, wanted: Any) -> Any:
    return mode(_of_wanted(form, arrays, observables))(wanted)


def _is_alike(item: Any, other: Any) -> bool:
    """Whether two gates or two measurements are the same, if their parameters are."""
    if item is other:
        return True
    if type(item) in ANGLE_GATES:
        return type(item) is type(other) and labels_of(item) == labels_of(other)
    if type(item) is Conditional:
        # `qml.equal` sees which measurements a condition reads, but not what it does with them.
        is_same_condition = type(other) is Conditional and item.meas_val is other.meas_val
        return is_same_condition and _is_alike(item.base, other.base)
    return qml.equal(item, other, check_trainability=False, rtol=0, atol=0)


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) or issparse(value) else value


def _is_equal(value: Any, other: Any) -> bool:
    if {type(value), type(other)} <= {float, np.float64}:
        return value == other
    if issparse(value) and issparse(other):
        return np.shape(value) == np.shape(other) and (value != other).nnz == 0
    return np.array_equal(value, other)


def _rows(values: Sequence[Any], pullback: uncompiled.Pullback) -> list[dict[int, np.ndarray]]:
    """As `jax.jacrev` gives, from a backward pass for each entry of each real result."""
    zeros, jacobian = [np.zeros(value.shape, value.dtype) for value in values], []
    for number, value in enumerate(zeros):
        units = np.eye(value.size, dtype=value.dtype).reshape(value.size, *value.shape)
        rows = [pullback(replaced(zeros, [number], [unit])) for unit in units]
        stacked = jax.tree.map(lambda *entries: np.stack(entries), *rows)
        jacobian.append({i: x.reshape(value.shape + x.shape[1:]) for i, x in stacked.items()})
    return jacobian


class Trainable:
    """One tape, which keeps its forward pass for the backward passes that follow."""

    def __init__(self, tape: QuantumScript, dtype: Any) -> None:
        self._items, self._trainable_params = tape.circuit, list(tape.trainable_params)
        self._numbers = list(map(_copied, numbers_in(tape)))  # Their owner may change them.
        self._packed = packed = pack(tape, dtype, tape.trainable_params)
        # Each parameter's place: the number of the array that holds it, and its index there.
        places: dict[int, tuple[int, Any]] = {}
        for number, source in enumerate(packed.sources):
            batch = () if packed.form.batch_axes[number] is None else (slice(None),)
            for position, parameter in enumerate(source.indices):
                places[parameter] = (number, (..., position, *batch) if source.is_stacked else ...)
        # An observable's parameters come after the gates', and have no place.
        self._places: list[Any] = [places.get(index) for index in tape.trainable_params]
        numbers = [place[0] for place in self._places if place is not None]
        self._wanted = {number: packed.arrays[number] for number in numbers}

    def is_of(self, tape: QuantumScript) -> bool:
        """Whether `tape` is this one. PennyLane makes a new copy of it for the backward pass."""
        items, values = tape.circuit, numbers_in(tape)
        if tape.shots or list(tape.trainable_params) != self._trainable_params:
            return False
        if len(items) != len(self._items) or len(values) != len(self._numbers):
            return False
        has_same_values = all(map(_is_equal, values, self._numbers))
        return has_same_values and all(map(_is_alike, items, self._items))

    @functools.cached_property
    def _uncompiled(self) -> uncompiled.Linearized | None:
        return uncompiled.linearize(self._packed, self._wanted)

    @functools.cached_property
    def _forward(self) -> uncompiled.Linearized:
        if self._uncompiled is not None:
            return self._uncompiled
        form, arrays, observables, *_ = self._packed
        values, pullback = _linearize(form, arrays, observables, self._wanted)
        return values, functools.partial(_pull_back, form, pullback)

    def result(self) -> Any:
        return as_numpy(self._forward[0])

    def _by_parameter(self, derivatives: dict[int, Any]) -> tuple[Any, ...]:
        if None in self._places:
            raise DeviceError(
                "The adjoint method of qjax.qubit differentiates the parameters of gates, but "
                "trainable_params holds one of an observable. Leave it out, or use a QNode."
            )
        arrays = {number: np.array(array) for number, array in derivatives.items()}
        return tuple(arrays[number][at] for number, at in self._places)

    def vjp(self, cotangents: Any) -> tuple[Any, ...]:
        values, pullback = self._forward
        if len(values) == 1:
            cotangents = [cotangents]  # PennyLane gives a lone one bare.
        typed = []
        for cotangent, value in zip(cotangents, values):
            if not np.iscomplexobj(value):
                cotangent = np.real(cotangent)
            typed.append(np.reshape(cotangent, value.shape).astype(value.dtype))
        return self._by_parameter(pullback(tuple(typed)))

    def jacobian(self) -> list[tuple[Any, ...]]:
        """For each measurement and parameter, an array of the result's axes and then its axes."""
        form, arrays, observables, *_ = self._packed
        if not form.has_complex_result and self._uncompiled is not None:
            values, pullback = self._uncompiled
            if 0 < sum(map(np.size, values)) <= _MOST_BACKWARD_PASSES:
                return list(map(self._by_parameter, _rows(values, pullback)))
        mode = jax.jacfwd if form.has_complex_result else jax.jacrev
        return list(
            map(self._by_parameter, _jacobian(form, mode, arrays, observables, self._wanted))
        )
