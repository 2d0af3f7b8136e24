"""A tape of NumPy parameters, differentiated by those that it marks as trainable."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from pennylane.exceptions import DeviceError
from pennylane.tape import QuantumScript

from qjax._caching import bounded_jit
from qjax._interop.pennylane.job import Job, as_result, pack, run


def _of_wanted(job: Job, arrays: list[Any], observables: Any) -> Callable[[dict[int, Any]], Any]:
    return lambda wanted: run(job, [wanted.get(i, a) for i, a in enumerate(arrays)], observables)


@bounded_jit(0, size=Job.size)
def _linearize(job: Job, arrays: list[Any], observables: Any, wanted: dict[int, Any]) -> Any:
    return jax.vjp(_of_wanted(job, arrays, observables), wanted)


@bounded_jit(0, size=Job.size)
def _pull_back(job: Job, pullback: Any, cotangents: Any) -> dict[int, Any]:
    """`job` is here only as the key that the compiled program is kept under."""
    return pullback(cotangents)[0]


@bounded_jit(0, 1, size=lambda job, mode: job.size())
def _jacobian(job: Job, mode: Any, arrays: list[Any], observables: Any, wanted: Any) -> Any:
    return mode(_of_wanted(job, arrays, observables))(wanted)


class Trainable:
    """One tape, which keeps its forward pass for the backward passes that follow."""

    def __init__(self, tape: QuantumScript, dtype: Any) -> None:
        self._job, self._arrays, self._observables, _, sources = pack(tape, dtype)
        homes: dict[int, tuple[int, Any]] = {}
        for number, source in enumerate(sources):
            if isinstance(source, int):
                homes[source] = number, ...
            else:
                homes.update({index: (number, (..., at)) for at, index in enumerate(source)})
        # An observable's parameters come after the gates', and have no home.
        self._homes: list[Any] = [homes.get(index) for index in tape.trainable_params]
        self._wanted = {home[0]: self._arrays[home[0]] for home in self._homes if home}

    def is_same_as(self, other: "Trainable") -> bool:
        leaves, structure = jax.tree.flatten((self._arrays, self._observables))
        other_leaves, other_structure = jax.tree.flatten((other._arrays, other._observables))
        same_form = (self._job, self._homes) == (other._job, other._homes)
        return (
            same_form
            and structure == other_structure
            and all(map(np.array_equal, leaves, other_leaves))
        )

    @functools.cached_property
    def _forward(self) -> tuple[Sequence[Any], Any]:
        return _linearize(self._job, self._arrays, self._observables, self._wanted)

    def result(self) -> Any:
        return as_result([np.array(value)[()] for value in self._forward[0]])

    def _by_parameter(self, derivatives: dict[int, Any]) -> tuple[Any, ...]:
        if None in self._homes:
            raise DeviceError(
                "The adjoint method of qjax.qubit differentiates the parameters of gates, but "
                "trainable_params holds one of an observable. Leave it out, or use a QNode."
            )
        arrays = {number: np.array(array) for number, array in derivatives.items()}
        return tuple(arrays[number][at] for number, at in self._homes)

    def vjp(self, cotangents: Any) -> tuple[Any, ...]:
        values, pullback = self._forward
        typed = tuple(
            np.reshape(each if np.iscomplexobj(value) else np.real(each), value.shape).astype(
                value.dtype
            )
            for each, value in zip([cotangents] if len(values) == 1 else cotangents, values)
        )
        return self._by_parameter(_pull_back(self._job, pullback, typed))

    def jacobian(self) -> list[tuple[Any, ...]]:
        """For each measurement and parameter, an array of the result's axes and then its axes."""
        arguments = self._arrays, self._observables
        mode = jax.jacfwd if self._job.has_complex_result else jax.jacrev
        return list(map(self._by_parameter, _jacobian(self._job, mode, *arguments, self._wanted)))
