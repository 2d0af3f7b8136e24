"""The rule of the general back end: a whole job, from its numbers to its result.

On concrete arrays it runs the general programs. Whatever traces it instead, as higher derivatives
do, gets the job's compiled program.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._autodiff.rule import Context, HostRule
from qjax._autodiff.sweep_call import replaced
from qjax._backends.general import ledger
from qjax._backends.general.columns import Columns, padded
from qjax._backends.general.programs import PAGE
from qjax._backends.general.readouts import HostNumbers, HostReadout, host_readout
from qjax._backends.general.rows import CircuitRows
from qjax._backends.general.schedule import MOST_WINDOW_COLUMNS, Run, schedule, sweep_time
from qjax._backends.general.sweeps import sweep_backward, sweep_forward
from qjax._backends.protocol import Job
from qjax._caching import kept_with_first_argument
from qjax._readout.amplitudes import Amplitudes
from qjax._readout.observables import Numbers

RunJob = Callable[[Job, list[Any], Any, Any], Array]

# This bounds the states and the rows' factors, which the check of a compiled program's memory does
# not see. It is 32 MiB of amplitudes.
MOST_NUMBERS = 1 << 22
_MOST_COLUMNS = 4096


@kept_with_first_argument
def _scheduled(rows: CircuitRows, per_sample: tuple[bool, ...], columns: int) -> list[Run]:
    return schedule(rows, rows.reading(per_sample), columns)


@dataclass(frozen=True)
class GeneralRule(HostRule):
    """Its operands are the program's, the observables' coefficients and arrays, and a state.

    That state, or a batch of them with the leading axes `states`, is ignored from |0…0⟩.
    """

    job: Job
    states: tuple[int, ...]
    num_coefficients: int
    account: int  # in the ledger
    run_compiled: RunJob
    rows: CircuitRows = field(compare=False)

    is_linear: ClassVar[bool] = False

    @functools.cached_property
    def _readout(self) -> HostReadout:
        return host_readout(self.job.readout, self.rows.wires, self.rows.width)

    def shapes(self) -> list[tuple[int, ...]]:
        """The result, and the final state."""
        return [(*self.states, *self._readout.shape), (*self.states, 1 << self.rows.width)]

    def dtypes(self) -> list[np.dtype]:
        is_complex = isinstance(self.job.readout, Amplitudes)
        return [self.job.dtype if is_complex else self.job.real_dtype, self.job.dtype]

    def _parts(self, operands: Sequence[Any]) -> tuple[list[Any], Numbers, Any]:
        first = len(self.job.program.operands)
        last = first + self.num_coefficients
        numbers = Numbers(list(operands[first:last]), list(operands[last:-1]))
        return list(operands[:first]), numbers, operands[-1]

    # What it costs

    def _runs(self, per_sample: Sequence[bool], columns: int) -> list[Run]:
        own = per_sample[: len(self.job.program.operands)]
        return _scheduled(self.rows, tuple(own), padded(columns))

    def fits(self, samples: int) -> bool:
        columns = samples * math.prod(self.states)
        most_columns = MOST_WINDOW_COLUMNS if self.rows.matrices else _MOST_COLUMNS
        # A column has its amplitudes, four factors for each row of whole pages, and a cotangent for
        # each number of the operands, even one that is outside the light cone.
        factors = 4 * max(len(self.rows), PAGE)
        numbers = max(1 << self.rows.width, factors, sum(self.rows.sizes)) * padded(columns)
        return 0 < columns <= most_columns and numbers <= MOST_NUMBERS

    def time(self, per_sample: Sequence[bool], samples: int, is_backward: bool) -> float:
        """The modelled seconds of a sweep, or infinity if the host cannot run it."""
        columns = samples * math.prod(self.states)
        # A matrix runs in a window, which all columns share.
        kinds = self.job.program.operands
        has_own_matrices = any(flag and kind.is_complex for flag, kind in zip(per_sample, kinds))
        if has_own_matrices or not self.fits(samples):
            return math.inf
        amplitudes = padded(columns) << self.rows.width
        circuit_time = sweep_time(self._runs(per_sample, columns), amplitudes, is_backward)
        readout_time = ledger.words_time(self._readout.calls, self._readout.passes, amplitudes)
        return ledger.SWEEP + circuit_time + readout_time

    def price(self, is_backward: bool) -> float:
        return ledger.compile_time(self.rows.written, is_backward)

    def accepts(self, operands: Sequence[np.ndarray], samples: int, is_backward: bool) -> bool:
        seconds = self.time(_per_sample(operands), samples, is_backward)
        ledger.LEDGER.charge(self.account, seconds, self.price(is_backward))
        return seconds < self.price(is_backward)

    # Compiled

    def _compiled(self, context: Context, operands: Sequence[Array]) -> Array:
        def one_sample(*operands: Array) -> Array:
            own, numbers, initial = self._parts(operands)
            initial = None if self.job.program.from_zero else initial
            return self.run_compiled(self.job, own, initial, numbers)

        function: Any = one_sample
        in_axes = [-1 if flag else None for flag in context.per_sample]
        for _ in context.batch:
            function = jax.vmap(function, in_axes, out_axes=-1)
        return function(*operands)

    def forward(self, context: Context, operands: Sequence[Array]) -> list[Array]:
        """The compiled program does not give the final state, so zeros stand for it."""
        no_state = jnp.zeros((*self.shapes()[1], *context.batch), self.job.dtype)
        return [self._compiled(context, operands), no_state]

    def backward(
        self,
        context: Context,
        operands: Sequence[Array],
        outputs: Sequence[Array],
        cotangent: Array,
        wanted: Sequence[int],
    ) -> list[Array]:
        def result(*chosen: Array) -> Array:
            return self._compiled(context, replaced(operands, wanted, chosen))

        _, pull = jax.vjp(result, *(operands[index] for index in wanted))
        return list(pull(cotangent))

    # On the host

    def _final_state(self, operands: Sequence[np.ndarray], columns: Columns) -> np.ndarray:
        (own, _, initial), size = self._parts(operands), 1 << self.rows.width
        if self.job.program.from_zero:
            initial = np.eye(size, 1, dtype=self.job.dtype)
        runs = self._runs(_per_sample(operands), columns.used)
        start = columns.spread(initial, size, self.job.dtype)
        return sweep_forward(self.rows, runs, columns.join(own), start)

    def forward_on_host(self, operands: Sequence[np.ndarray], samples: int) -> list[np.ndarray]:
        columns, (_, numbers, _) = Columns(self.states, samples), self._parts(operands)
        state = self._final_state(operands, columns)
        result = columns.collect(self._readout.read(state, _host_numbers(numbers, columns)))
        return [result.reshape(*self.shapes()[0], samples), columns.collect(state)]

    def backward_on_host(
        self,
        operands: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        cotangent: np.ndarray,
        wanted: Sequence[int],
        samples: int,
    ) -> list[np.ndarray]:
        columns, (own, numbers, _) = Columns(self.states, samples), self._parts(operands)
        if outputs[1].any():  # Otherwise the forward sweep was compiled, and kept no state.
            state = columns.spread(outputs[1], 1 << self.rows.width, self.job.dtype)
        else:
            state = self._final_state(operands, columns)
        cotangent = columns.spread(cotangent, math.prod(self._readout.shape), self.dtypes()[0])
        host_numbers = _host_numbers(numbers, columns)
        is_wanted = replaced([False] * len(operands), wanted, [True] * len(wanted))
        wants_own, wants_numbers, wants_initial = self._parts(is_wanted)

        found: list[Any] = [None] * len(operands)
        if any(wants_numbers.coefficients):
            totals = np.zeros((len(host_numbers.weights), state.shape[1]))
            self._readout.add_weights_cotangent(state, host_numbers, cotangent, totals)
            last = len(own) + self.num_coefficients
            found[len(own) : last] = columns.split(totals, numbers.coefficients)
        if any(wants_own) or wants_initial:
            dual = self._readout.dual(state, host_numbers, cotangent)
            runs = self._runs(_per_sample(operands), columns.used)
            joined, is_trained = columns.join(own), self.rows.reading(wants_own)
            dual, totals = sweep_backward(self.rows, runs, joined, is_trained, state, dual)
            found[: len(own)] = columns.split(totals, own)
            found[-1] = columns.collect(dual.conj()) if wants_initial else None
        return [found[index] for index in wanted]


def _per_sample(operands: Sequence[np.ndarray]) -> list[bool]:
    return [operand.shape[-1] > 1 for operand in operands]


def _host_numbers(numbers: Numbers, columns: Columns) -> HostNumbers:
    return HostNumbers(columns.join(numbers.coefficients), [x[..., 0] for x in numbers.arrays])
