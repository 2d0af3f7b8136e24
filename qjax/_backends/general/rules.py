"""The rules of the general back end: a circuit on a state, and the means of Pauli sums.

On concrete arrays they run the general programs. Whatever traces them instead, as forward mode and
higher derivatives do, gets the job's compiled program.
"""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from jax.extend.backend import register_backend_cache

from qjax._autodiff.rule import Context, HostRule
from qjax._autodiff.sweep_call import replaced
from qjax._backends.general import programs
from qjax._backends.general.ledger import LEDGER, sweep_time
from qjax._backends.general.rows import CircuitRows, WordRows
from qjax._backends.protocol import Job
from qjax._program.lowering import lower
from qjax._program.program import Program
from qjax._readout.moments import Means
from qjax._readout.observables import Numbers

RunJob = Callable[[Job, list[Any], Any, Any], Array]

# A gradient asks for its rows twice, and a training loop at every step.
_RECENT = 16


@functools.lru_cache(maxsize=_RECENT)
def _circuit_rows(program: Program) -> CircuitRows:
    return CircuitRows.of(lower(program))


_word_rows = functools.lru_cache(maxsize=_RECENT)(WordRows.of)
register_backend_cache(_circuit_rows, "qjax's rows of gates")
register_backend_cache(_word_rows, "qjax's rows of words")


@dataclass(frozen=True)
class _GeneralRule(HostRule):
    """Its last operand is a state, or a batch of them with the leading axes `states`."""

    job: Job
    states: tuple[int, ...]
    account: int
    run_compiled: RunJob

    @abc.abstractmethod
    def count_rows(self) -> int: ...

    @abc.abstractmethod
    def compiled(self, *operands: Array) -> Array:
        """The result for one sample, from the job's compiled program."""

    def accepts(self, samples: int, is_backward: bool) -> bool:
        columns = samples * math.prod(self.states)
        amplitudes = _padded(columns) << self.job.program.num_wires
        seconds = sweep_time(self.count_rows(), amplitudes, is_backward)
        is_cheaper = LEDGER.charge(self.account, seconds, is_backward)
        return is_cheaper and fits_host(self.job.program.num_wires, self.count_rows(), columns)

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        function: Any = self.compiled
        in_axes = [-1 if flag else None for flag in context.per_sample]
        for _ in context.batch:
            function = jax.vmap(function, in_axes, out_axes=-1)
        return [function(*operands)]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        def result(*chosen: Array) -> Array:
            return self.forward(context, replaced(operands, wanted, chosen))[0]

        _, pull = jax.vjp(result, *(operands[index] for index in wanted))
        return list(pull(cotangent))

    # On the host, the states and the samples make one last axis of columns, which is then padded.

    def to_columns(self, array: np.ndarray, samples: int) -> np.ndarray:
        """From `(*states, size, samples or 1)`."""
        count, size = math.prod(self.states), array.shape[-2]
        full = np.broadcast_to(array.reshape(count, size, array.shape[-1]), (count, size, samples))
        columns = np.zeros((size, _padded(count * samples)), self.job.dtype)
        columns[:, : count * samples] = full.swapaxes(0, 1).reshape(size, count * samples)
        return columns

    def from_columns(self, columns: np.ndarray, samples: int) -> np.ndarray:
        """To `(*states, size, samples)`."""
        count, size = math.prod(self.states), len(columns)
        by_state = columns[:, : count * samples].reshape(size, count, samples).swapaxes(0, 1)
        return by_state.reshape(*self.states, size, samples)

    def join(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        """The operands' numbers as rows of one array, with one column if all are shared."""
        width = max((operand.shape[-1] for operand in operands), default=1)
        rows = [np.zeros((0, width))]
        for operand in operands:
            flat = operand.reshape(math.prod(operand.shape[:-1]), operand.shape[-1]).astype(float)
            rows.append(flat if flat.shape[1] == width else flat.repeat(width, axis=1))
        joined = np.concatenate(rows)
        if width == 1:
            return joined
        columns = np.tile(joined, math.prod(self.states))
        return np.pad(columns, [(0, 0), (0, _padded(columns.shape[1]) - columns.shape[1])])

    def cotangents(
        self,
        operands: Sequence[np.ndarray],
        sources: np.ndarray,
        by_row: np.ndarray,
        samples: int,
    ) -> list[np.ndarray]:
        """The transpose of reading each row's number from the joined `operands`."""
        sizes = [math.prod(operand.shape[:-1]) for operand in operands]
        by_sample = self.from_columns(by_row, samples).sum(axis=tuple(range(len(self.states))))
        totals = np.zeros((sum(sizes) + 1, samples))  # Rows with no angle add to the last.
        np.add.at(totals, sources, by_sample)
        parts = np.split(totals, np.cumsum(sizes, dtype=int))
        return [part.reshape(*each.shape[:-1], samples) for part, each in zip(parts, operands)]


# This bounds the states and the rows' factors, which the check of a compiled program's memory does
# not see. It is 32 MiB of amplitudes.
MOST_NUMBERS = 1 << 22


def fits_host(num_wires: int, rows: int, columns: int) -> bool:
    # A row has four factors for each column, and the rows are padded to a page.
    numbers = max(1 << num_wires, 4 * max(rows, programs.PAGE)) * _padded(columns)
    return columns > 0 and numbers <= MOST_NUMBERS


def _padded(columns: int) -> int:
    return 1 << max(0, columns - 1).bit_length()


class GeneralEvolve(_GeneralRule):
    """From a program's operands and an initial state, which it may ignore, to the final state."""

    is_linear: ClassVar[bool] = True

    @property
    def result_dtype(self) -> np.dtype:
        return self.job.dtype

    def shapes(self) -> list[tuple[int, ...]]:
        return [(*self.states, 1 << self.job.program.num_wires)]

    def count_rows(self) -> int:
        return len(_circuit_rows(self.job.program).masks)

    def compiled(self, *operands: Array) -> Array:
        initial = None if self.job.program.from_zero else operands[-1]
        return self.run_compiled(self.job, list(operands[:-1]), initial, ())

    def forward_on_host(self, operands: Sequence[np.ndarray], samples: int) -> np.ndarray:
        program, (*arrays, initial) = self.job.program, operands
        if program.from_zero:
            initial = np.eye(1 << program.num_wires, 1)
        rows, start = _circuit_rows(program), self.to_columns(initial, samples)
        final = programs.run_rows(rows.masks, rows.factors(self.join(arrays)), start)
        return self.from_columns(final, samples)

    def backward_on_host(
        self,
        operands: Sequence[np.ndarray],
        result: np.ndarray,
        cotangent: np.ndarray,
        wanted: Sequence[int],
        samples: int,
    ) -> list[np.ndarray]:
        arrays, rows = operands[:-1], _circuit_rows(self.job.program)
        factors = rows.inverse_factors(self.join(arrays))
        # A rotation's derivative by its angle is `i speed W` on its output. It takes a pass over
        # the state, so it is left out for angles that are not trained.
        sizes = [math.prod(array.shape[:-1]) for array in arrays]
        is_trained = np.repeat(np.isin(range(len(arrays)), wanted), sizes)
        phases = 1j * rows.speeds * rows.phases * np.append(is_trained, False)[rows.sources]

        # JAX holds a complex cotangent as the conjugate of λ.
        state, dual = (self.to_columns(each, samples) for each in (result, cotangent.conj()))
        dual, slopes = programs.undo_rows(
            rows.masks[::-1], factors[::-1], phases[::-1], state, dual
        )
        by_row = np.where(phases[:, None] != 0, slopes[::-1], 0)
        found = self.cotangents(arrays, rows.sources, by_row, samples)
        found.append(self.from_columns(dual.conj(), samples))
        return [found[index] for index in wanted]


class GeneralMeans(_GeneralRule):
    """From arrays of coefficients and a state to the mean of each observable."""

    is_linear: ClassVar[bool] = False

    @property
    def result_dtype(self) -> np.dtype:
        return self.job.real_dtype

    @property
    def _means(self) -> Means:
        assert isinstance(self.job.readout, Means)
        return self.job.readout

    @functools.cached_property
    def _rows(self) -> WordRows:
        return _word_rows(self._means.observables, self.job.program.num_wires)

    def shapes(self) -> list[tuple[int, ...]]:
        return [
            (*self.states, len(self._means.observables)) if self._means.is_list else self.states
        ]

    def count_rows(self) -> int:
        return len(self._rows.masks)

    def compiled(self, *operands: Array) -> Array:
        return self.run_compiled(self.job, [], operands[-1], Numbers(list(operands[:-1]), []))

    def forward_on_host(self, operands: Sequence[np.ndarray], samples: int) -> np.ndarray:
        rows, state = self._rows, self.to_columns(operands[-1], samples)
        weights = self.join(operands[:-1])[rows.sources]
        totals = np.zeros((len(self._means.observables), state.shape[1]))
        np.add.at(
            totals, rows.owners, weights * programs.word_means(rows.masks, rows.phases, state)
        )
        return self.from_columns(totals, samples).reshape(*self.shapes()[0], samples)

    def backward_on_host(
        self,
        operands: Sequence[np.ndarray],
        result: np.ndarray,
        cotangent: np.ndarray,
        wanted: Sequence[int],
        samples: int,
    ) -> list[np.ndarray]:
        rows, arrays, state = self._rows, operands[:-1], self.to_columns(operands[-1], samples)
        cotangent = np.broadcast_to(cotangent, (*cotangent.shape[:-1], samples))
        by_observable = cotangent.reshape(*self.states, len(self._means.observables), samples)
        by_word = self.to_columns(by_observable, samples).real[rows.owners]
        found: list[Any] = [None] * len(operands)
        if min(wanted) < len(arrays):
            means = programs.word_means(rows.masks, rows.phases, state)
            found[:-1] = self.cotangents(arrays, rows.sources, by_word * means, samples)
        if len(arrays) in wanted:
            weights = self.join(arrays)[rows.sources] * rows.phases[:, None]
            image = programs.word_image(rows.masks, 2 * by_word * weights, state)
            found[-1] = self.from_columns(image.conj(), samples)
        return [found[index] for index in wanted]
