"""What a back end is asked to do, and what it must offer."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from qjax._arrays.planes import as_dtype
from qjax._autodiff.rule import Context
from qjax._circuit.mixed import batch_shape
from qjax._circuit.wires import Wires
from qjax._program.lowering import lower
from qjax._program.operations import all_ops
from qjax._program.program import Program
from qjax._readout.final_state import Readout


@dataclass(frozen=True)
class Job:
    """Everything about one simulation but its arrays. It is the key of a compiled program."""

    program: Program
    readout: Readout
    dtype: np.dtype
    precision: Any
    mesh: Any = None

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.program, self.readout, self.dtype, self.precision, self.mesh))

    def __hash__(self) -> int:
        return self._hash

    @property
    def real_dtype(self) -> np.dtype:
        return np.finfo(self.dtype).dtype

    def in_precision(self, operands: list[Array], initial: Any) -> tuple[list[Array], Any]:
        """The operands and any initial state, in the job's dtype or its real part."""
        operands = [
            as_dtype(array, self.dtype if operand.is_complex else self.real_dtype)
            for array, operand in zip(operands, self.program.operands)
        ]
        return operands, jax.tree.map(lambda array: as_dtype(array, self.dtype), initial)

    def size(self) -> int:
        """The operations and words that it holds."""
        operations = sum(1 for _ in all_ops(lower(self.program).items))
        return operations + self.readout.count_words()


class PlanStep(NamedTuple):
    """One pass over the state, or a loop over the steps of its `body`."""

    kind: str  # window, permutation, diagonal, rotation, multiplexer, circulant, repeat, …
    wires: Wires
    gates: int  # how many of the circuit's gates it holds, over all passes
    reorders: bool = False  # whether a gather first brings its wires together
    tabled: bool = False  # whether it is a row of a table, and not compiled by itself
    times: int = 1
    body: tuple["PlanStep", ...] = ()
    # Of a multiplexer or circulant: "Pallas", "XLA", "XLA FFT" or "XLA dense". Of a step that runs
    # backward on the observable: "Heisenberg".
    method: str = ""
    channels: int = 0  # counted as `gates` are


class Description(NamedTuple):
    """What a back end would do for a job."""

    backend: str
    steps: tuple[PlanStep, ...]
    state_bytes: int  # of the whole batch, on one device
    kept_states: int = 0


class Backend(Protocol):
    """A way to run programs."""

    name: str

    def suits(self, job: Job) -> bool:
        """Whether this is the kind of job that the back end is for."""
        ...

    def check_limits(self, job: Job) -> None:
        """Raises an error that names the limit, if a job that suits is too large."""
        ...

    def run(self, job: Job, operands: list[Array], initial: Array | None, numbers: Any) -> Array:
        """The job's readout, given its own `numbers`, for each state of the batch `initial`.

        It is called under `jit`, with the operands and the state already in the job's precision.
        """
        ...

    def describe(self, job: Job, context: Context) -> Description:
        """What `run` would come to, if it were lowered in `context`."""
        ...


def over_states(function: Callable[..., Array], states: Any, *others: Array) -> Array:
    """`function` of each state of a batch, and of its entry in any `others`."""
    for _ in batch_shape(states):
        function = jax.vmap(function)
    return function(states, *others)
