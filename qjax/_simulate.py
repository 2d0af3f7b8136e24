"""What every verb does first: check its source, settle the dtype, and call one jitted core."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from qjax._caching import bounded_jit
from qjax._circuit.circuit import Circuit, Node
from qjax._circuit.values import as_numbers, is_traced
from qjax._circuit.wires import MAX_SPLIT_WIRES, MAX_WIRES, as_width
from qjax._compiler.lowering import lower
from qjax._compiler.operations import all_ops
from qjax._compiler.program import Packer, Program, pack_calls
from qjax._readout.amplitudes import Amplitudes
from qjax._readout.final_state import FinalState, Readout
from qjax._runtime.arithmetic import HIGHEST, as_dtype
from qjax._runtime.direct import Direct, direct_groups, to_planes
from qjax._runtime.evolve import Evolve
from qjax._runtime.primitive import run_rule

Source = Circuit | ArrayLike


def as_state(
    value: Any, what: str, num_wires: int | None = None, any_rows: bool = False
) -> tuple[Any, int]:
    """`value` as a state or a batch of them, and its number of wires.

    `any_rows` is for a linear map, which may well be applied to the rows of a density matrix.
    """
    if isinstance(value, Node) or (
        isinstance(value, list | tuple) and any(isinstance(v, Node | Circuit) for v in value)
    ):
        raise TypeError(
            f"{what} must be a Circuit or a state, but is gates. Write Circuit(n, gates)."
        )
    state = (
        value
        if isinstance(value, np.ndarray) and value.dtype != object
        else as_numbers(value, what)
    )
    size = np.shape(state)[-1] if np.ndim(state) else 0
    if num_wires is not None and size != 1 << num_wires:
        raise ValueError(
            f"{what} must have shape (..., {1 << num_wires}) for {num_wires} wires, but has shape "
            f"{np.shape(state)}. amplitudes(x, {num_wires}) pads a shorter vector."
        )
    if size < 2 or size & (size - 1):
        raise ValueError(
            f"{what} must be a state of shape (..., 2**n), but has shape {np.shape(state)}. "
            "amplitudes(x) pads a vector to a power of two."
        )
    if not any_rows:
        _check_not_density_matrix(state, what)
    return state, as_width(size.bit_length() - 1, f"The number of wires of {what}", MAX_SPLIT_WIRES)


def _check_not_density_matrix(state: Any, what: str) -> None:
    """Refuses a density matrix, whose rows would otherwise be read as a batch of states.

    No batch of normalised states looks like one: its entries are too large. A traced array passes.
    """
    if is_traced(state) or np.ndim(state) < 2 or state.shape[-1] != state.shape[-2]:
        return
    with jax.ensure_compile_time_eval():
        traces = np.asarray(state.trace(axis1=-2, axis2=-1), complex)
    if not traces.size or not np.allclose(traces, 1, atol=1e-3):
        return
    matrices = np.asarray(state, complex)
    purities = np.square(np.abs(matrices)).sum(axis=(-2, -1))
    if np.allclose(matrices, matrices.conj().mT, atol=1e-3) and (purities < 1 + 1e-2).all():
        raise ValueError(
            f"{what} must be a pure state or a batch of them, but this array of shape "
            f"{state.shape} is a density matrix. Pass the circuit or the state that it came from, "
            "with the wires that you want."
        )


def complex_dtype(values: Any, dtype: DTypeLike | None = None) -> np.dtype:
    """The dtype of states made from the arrays in the pytree `values`."""
    widest = np.dtype(jax.dtypes.canonicalize_dtype(np.complex128))
    if dtype is not None:
        chosen = np.dtype(dtype)
        if chosen not in (np.complex64, np.complex128):
            raise ValueError(f"dtype must be complex64 or complex128, but got {chosen}.")
        if chosen.itemsize > widest.itemsize:
            raise ValueError(
                "dtype=complex128 needs JAX's x64 mode. Set the environment variable "
                "JAX_ENABLE_X64=1, or use complex64."
            )
        return chosen
    if widest == np.complex64:
        return widest
    dtypes = {
        leaf.dtype
        for leaf in jax.tree.leaves(values)
        if hasattr(leaf, "dtype") and not getattr(leaf, "weak_type", False)
    }
    bits = {jnp.finfo(d).bits for d in dtypes if jnp.issubdtype(d, jnp.inexact)}
    return np.dtype(np.complex64) if bits and max(bits) < 64 else widest


class Simulation(NamedTuple):
    """A checked source, ready to run."""

    circuit: Circuit
    initial: Any
    dtype: np.dtype
    precision: Any

    @classmethod
    def of(
        cls,
        source: Source,
        initial: Any = None,
        dtype: DTypeLike | None = None,
        precision: Any = None,
        any_rows: bool = False,
    ) -> "Simulation":
        if not isinstance(source, Circuit):
            if initial is not None:
                raise ValueError(
                    "initial is where a circuit starts, but source is already a state."
                )
            initial, num_wires = as_state(source, "source", any_rows=any_rows)
            source = Circuit(num_wires)
        elif initial is not None:
            initial, _ = as_state(initial, "initial", source.num_wires, any_rows)
        dtype = complex_dtype((source, initial), dtype)
        return cls(source, initial, dtype, HIGHEST if precision is None else precision)

    def program(self, measured: Mapping[int, str] | None = None) -> tuple[Program, list[Any]]:
        packer = Packer()
        calls = pack_calls(self.circuit.gates, packer)
        bases = None if measured is None else tuple(sorted(measured.items()))
        width, from_zero = self.circuit.num_wires, self.initial is None
        return Program(width, calls, packer.operands(), from_zero, bases), packer.arrays()

    def job(
        self, readout: Readout, measured: Mapping[int, str] | None = None
    ) -> tuple["Job", list[Any]]:
        """The job for one device, and its operands."""
        if self.circuit.num_wires > MAX_WIRES:
            raise ValueError(
                f"The circuit has {self.circuit.num_wires} wires, but at most {MAX_WIRES} can be "
                "indexed on one device. Pass mesh= to split the state over several."
            )
        program, operands = self.program(measured)
        return Job(Evolve(program, self.precision), readout, self.dtype), operands

    def run(
        self, readout: Readout, measured: Mapping[int, str] | None = None, arrays: Any = ()
    ) -> Any:
        """`readout` of each final state. It may look only at the wires and bases `measured`."""
        job, operands = self.job(readout, measured)
        return run_job(job, operands, self.initial, arrays)


@dataclass(frozen=True)
class Job:
    evolve: Evolve
    readout: Readout
    dtype: np.dtype

    def size(self) -> int:
        """The operations and words that it holds."""
        operations = sum(1 for _ in all_ops(lower(self.evolve.program).items))
        return operations + self.readout.count_words()


def simulate(job: Job, operands: list[Array], initial: Array | None, arrays: Any) -> Any:
    program, real = job.evolve.program, np.finfo(job.dtype).dtype
    operands = [
        as_dtype(array, job.dtype if operand.is_complex else real)
        for array, operand in zip(operands, program.operands)
    ]

    def one_sample(start: Array) -> Any:
        planes = first = to_planes(start)
        if direct_groups(program):
            final = run_rule(Direct(job.evolve), *operands, start)
            if isinstance(job.readout, Amplitudes):
                return final
            planes = to_planes(final)
        elif program.calls or program.from_zero:
            planes = run_rule(job.evolve, *operands, planes)
        return job.readout(FinalState(planes, program, first), arrays)

    # |0…0⟩ starts as the state of no wires, and gains each wire when a gate first needs it.
    start = jnp.ones(1, job.dtype) if initial is None else as_dtype(initial, job.dtype)
    run = one_sample
    for _ in start.shape[:-1]:
        run = jax.vmap(run)
    return run(start)


run_job = bounded_jit(0, size=Job.size)(simulate)
