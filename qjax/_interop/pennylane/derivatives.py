"""A tape of NumPy parameters, differentiated by those that it marks as trainable."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from pennylane.exceptions import DeviceError
from pennylane.tape import QuantumScript

from qjax._caching import bounded_jit
from qjax._interop.pennylane.execution import TapeForm, as_result, pack, run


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


class Trainable:
    """One tape, which keeps its forward pass for the backward passes that follow."""

    def __init__(self, tape: QuantumScript, dtype: Any) -> None:
        self._form, self._arrays, self._observables, _, sources = pack(tape, dtype)
        # Each parameter's place: the number of the array that holds it, and its index there.
        places: dict[int, tuple[int, Any]] = {}
        for number, source in enumerate(sources):
            if isinstance(source, int):
                places[source] = (number, ...)
            else:
                for position, parameter in enumerate(source):
                    places[parameter] = (number, (..., position))
        # An observable's parameters come after the gates', and have no place.
        self._places: list[Any] = [places.get(index) for index in tape.trainable_params]
        numbers = [place[0] for place in self._places if place is not None]
        self._wanted = {number: self._arrays[number] for number in numbers}

    def is_same_as(self, other: "Trainable") -> bool:
        leaves, structure = jax.tree.flatten((self._arrays, self._observables))
        other_leaves, other_structure = jax.tree.flatten((other._arrays, other._observables))
        same_form = (self._form, self._places) == (other._form, other._places)
        return (
            same_form
            and structure == other_structure
            and all(map(np.array_equal, leaves, other_leaves))
        )

    @functools.cached_property
    def _forward(self) -> tuple[Sequence[Any], Any]:
        return _linearize(self._form, self._arrays, self._observables, self._wanted)

    def result(self) -> Any:
        return as_result([np.array(value)[()] for value in self._forward[0]])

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
        return self._by_parameter(_pull_back(self._form, pullback, tuple(typed)))

    def jacobian(self) -> list[tuple[Any, ...]]:
        """For each measurement and parameter, an array of the result's axes and then its axes."""
        arguments = self._arrays, self._observables
        mode = jax.jacfwd if self._form.has_complex_result else jax.jacrev
        return list(map(self._by_parameter, _jacobian(self._form, mode, *arguments, self._wanted)))
