"""The PennyLane device `qjax.qubit`."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportArgumentType=false

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pennylane as qml
from autograd.numpy.numpy_boxes import ArrayBox
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.preprocess import null_postprocessing, validate_measurements
from pennylane.math import Interface
from pennylane.measurements import SampleMeasurement
from pennylane.tape import QuantumScript
from pennylane.transforms.core import Transform

from qjax._interop.pennylane import mixed_shots, readout, shifts, tapes, uncompiled
from qjax._interop.pennylane.constants import with_numpy_observables
from qjax._interop.pennylane.derivatives import Trainable
from qjax._interop.pennylane.marginals import through_direct
from qjax._interop.pennylane.operations import GATES
from qjax._interop.pennylane.packing import pack
from qjax._interop.pennylane.snapshots import take_snapshots
from qjax._interop.pennylane.values import is_differentiated, is_jax

NAME = "qjax.qubit"
_JAX = (Interface.JAX, Interface.JAX_JIT)
_ADJOINT_METHODS = ("best", "adjoint", "backprop", "device")
_DEFAULT_CONFIG = ExecutionConfig()


@qml.transform
def _prepare(tape: QuantumScript, wires: Any) -> Any:
    tape = tapes.prepared(tape, wires, NAME)
    if any(isinstance(measurement, tapes.SHADOWS) for measurement in tape.measurements):
        return qml.transforms.broadcast_expand(tape)
    return (tape,), null_postprocessing


@qml.transform
def _differentiable_readout(tape: QuantumScript) -> Any:
    """Leaves to the user's framework the readouts that the device cannot differentiate."""
    if all(map(_has_device_gradient, tape.measurements)):
        return (with_numpy_observables(tape),), null_postprocessing
    tape, read = through_direct(tape, _has_device_gradient)
    return (tape,), lambda results: read(results[0])


def _has_device_gradient(measurement: Any) -> bool:
    data = () if measurement.obs is None else measurement.obs.data
    return tapes.is_direct(measurement) and not any(map(is_differentiated, data))


def _autograd_order(value: Any) -> int:
    """How many of autograd's derivatives are being taken by `value`: it has a box for each."""
    if not isinstance(value, ArrayBox):
        return 0
    return 1 + _autograd_order(value._value)


def _options_in(value: Any) -> Iterator[Any]:
    """The leaves of operators' options, also where one operator is inside another."""
    for leaf in jax.tree.leaves(value, lambda x: isinstance(x, qml.operation.Operator)):
        if isinstance(leaf, qml.operation.Operator):
            yield from _options_in([*leaf.hyperparameters.values(), getattr(leaf, "operands", ())])
        else:
            yield leaf


def _hidden_interface(tape: QuantumScript) -> Interface:
    """The framework of numbers that PennyLane overlooks, such as `IQP`'s and an exponent."""
    for value in _options_in([op for op in tape.operations if type(op) not in GATES]):
        if isinstance(value, ArrayBox):
            return Interface.AUTOGRAD
        if hasattr(value, "grad_fn") and value.requires_grad:
            return Interface.TORCH
    return Interface.NUMPY


def _for_torch(vjp: tuple[Any, ...]) -> tuple[Any, ...]:
    import torch  # pyright: ignore[reportMissingImports]

    if torch.is_grad_enabled():  # in a backward pass, only under create_graph=True
        raise qml.exceptions.DeviceError(
            f"The gradients of {NAME} cannot be differentiated again, as create_graph=True asks, "
            "unless the QNode says so. Give it max_diff=2."
        )
    # Torch's gradient by a complex parameter is the conjugate of JAX's and autograd's.
    return _Gradients(map(np.conj, vjp))


class _Gradients(tuple[Any, ...]):
    """Arrays of any shapes. PennyLane's torch interface squeezes them to see if there are any."""

    def squeeze(self) -> np.ndarray:
        return np.empty(len(self))


@simulator_tracking
@single_tape_support
class QjaxQubit(Device):
    """A simulator of pure and mixed states. Make one with `qml.device("qjax.qubit", wires=…)`.

    Args:
        wires: A number of wires, or their labels. By default, those that each circuit uses.
        shots: The default number of shots, which PennyLane now prefers on the QNode.
        seed: A NumPy seed or generator, or a JAX key. "global" draws one from `numpy.random`.
        c_dtype: complex64 or complex128. The default is complex128, as on PennyLane's devices,
            except that JAX arguments follow JAX's x64 mode.
    """

    def __init__(
        self, wires: Any = None, shots: Any = None, seed: Any = "global", c_dtype: Any = None
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        if c_dtype is not None and np.dtype(c_dtype) not in (np.complex64, np.complex128):
            raise ValueError(f"c_dtype must be complex64 or complex128, but got {c_dtype!r}.")
        if isinstance(seed, jax.Array):
            seed = np.asarray(jax.random.key_data(seed))
        elif isinstance(seed, str) and seed == "global":
            seed = np.random.randint(2**31 - 1)
        self._rng = np.random.default_rng(seed)
        self._c_dtype = c_dtype
        self._last_executed: Trainable | None = None
        self._debugger: Any = None  # `qml.snapshots` sets this while it runs a QNode.

    @property
    def name(self) -> str:
        return NAME

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_executed": None}

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        if execution_config is None:
            return True
        has_shots = bool(self.shots if circuit is None else circuit.shots)
        return execution_config.gradient_method in _ADJOINT_METHODS and not has_shots

    def supports_vjp(self, execution_config: Any = None, circuit: Any = None) -> bool:
        return self.supports_derivatives(execution_config, circuit)

    def supports_jvp(self, execution_config: Any = None, circuit: Any = None) -> bool:
        return self.supports_derivatives(execution_config, circuit)

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> ExecutionConfig:
        """Every name for an exact gradient means qjax's adjoint method."""
        if config is None:
            config = ExecutionConfig()
        has_shots = circuit is not None and bool(circuit.shots)
        is_traced_through = config.interface in _JAX and not has_shots
        config = dataclasses.replace(config, convert_to_numpy=not is_traced_through)
        if not self.supports_derivatives(config, circuit):
            return self._with_adapted_method(config, circuit)
        if config.interface == Interface.NUMPY and circuit is not None:
            config = dataclasses.replace(config, interface=_hidden_interface(circuit))
        data = [] if circuit is None else tapes.numbers_in(circuit)
        order = max([config.derivative_order, *map(_autograd_order, data)])
        if is_traced_through:
            method = "backprop"  # PennyLane steps aside, and JAX finds qjax's own rules
        elif order > 1:
            method = qml.gradients.param_shift  # a device's derivatives are of first order only
        else:
            method = "adjoint"
        return dataclasses.replace(
            config,
            gradient_method=method,
            derivative_order=order,
            use_device_gradient=isinstance(method, str),
            use_device_jacobian_product=method == "adjoint",
            grad_on_execution=False,
        )

    def _with_adapted_method(self, config: Any, circuit: Any) -> ExecutionConfig:
        """Gives a gradient transform the steps that must see the user's own arrays."""
        if not isinstance(config.gradient_method, Transform) or circuit is None:
            return config
        first = qml.CompilePipeline()
        if snapshots := self._snapshot_arguments():
            first.add_transform(take_snapshots, *snapshots)
        if shifts.needs_adapting(circuit):
            first.add_transform(shifts.give_conditions_rules)
        samples_values = any(map(mixed_shots.samples_a_value, circuit.measurements))
        if samples_values and config.interface == Interface.JAX_JIT:
            first.add_transform(mixed_shots.sample_outcomes)
        if not first:
            return config
        method = shifts.adapted(config.gradient_method, first, config.derivative_order)
        return dataclasses.replace(config, gradient_method=method)

    def _snapshot_arguments(self) -> tuple[Any, ...]:
        """Those of `take_snapshots`, or none unless `qml.snapshots` is running."""
        debugger = self._debugger
        if debugger is None or not debugger.active:
            return ()
        return self.wires, debugger.snapshots, self.execute

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        pipeline = qml.CompilePipeline()
        if snapshots := self._snapshot_arguments():
            pipeline.add_transform(take_snapshots, *snapshots)
        pipeline.add_transform(_prepare, self.wires)
        pipeline.add_transform(
            validate_measurements,
            sample_measurements=lambda m: isinstance(m, (SampleMeasurement, *tapes.SHADOWS)),
            name=NAME,
        )
        if execution_config is not None and execution_config.gradient_method == "adjoint":
            pipeline.add_transform(_differentiable_readout)
        return pipeline

    @contextlib.contextmanager
    def _on_host(self) -> Iterator[Any]:
        """Gives the dtype for NumPy parameters, whatever JAX's mode and whatever it is tracing."""
        dtype = np.dtype(np.complex128 if self._c_dtype is None else self._c_dtype)
        with jax.enable_x64(dtype == np.complex128), jax.core.eval_context():
            yield dtype

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        config = _DEFAULT_CONFIG if execution_config is None else execution_config
        return tuple(self._execute(tape, config) for tape in circuits)

    def _execute(self, tape: QuantumScript, config: ExecutionConfig) -> Any:
        tape = tapes.prepared(tape, self.wires, NAME)
        if tapes.reads_directly(tape):
            return self._simulate(tape, bool(config.use_device_jacobian_product))
        if tape.shots and tapes.is_mixed(tape):
            with self._on_host() as dtype:
                options = mixed_shots.Options(self._rng, dtype, config.mcm_config.postselect_mode)
                return mixed_shots.draw_shots(tape, options, self._simulate)
        if tape.shots:
            tape, read = readout.through_samples(tape, self._rng)
        else:
            tape, read = through_direct(tape)
        return read(self._simulate(tape))

    def _simulate(self, tape: QuantumScript, expects_vjp: bool = False) -> Any:
        if any(map(is_jax, tapes.numbers_in(tape))):
            return tapes.as_result(uncompiled.run_in_jax(pack(tape, self._c_dtype)))
        with self._on_host() as dtype:
            if expects_vjp and tape.trainable_params:
                # Another thread may replace the stored tape at any time, so it is not read back.
                trainable = Trainable(tape, dtype)
                self._last_executed = trainable
                return trainable.result()
            return tapes.as_numpy(uncompiled.run_in_numpy(pack(tape, dtype)))

    def _trainable(self, tape: QuantumScript, dtype: Any) -> Trainable:
        last = self._last_executed
        if last is not None and last.is_of(tape):
            return last
        ready = tapes.prepared(tape, self.wires, NAME)
        if ready.operations != tape.operations or not tapes.reads_directly(ready):
            raise qml.exceptions.DeviceError(
                f"{NAME} differentiates exact tapes of its own gates and measurements. Apply "
                "the device's preprocess_transforms first, with gradient_method='adjoint'."
            )
        ready = QuantumScript(ready.operations, ready.measurements, None, tape.trainable_params)
        return Trainable(ready, dtype)

    def compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        with self._on_host() as dtype:
            vjps = [self._trainable(t, dtype).vjp(each) for t, each in zip(circuits, cotangents)]
        if execution_config is not None and execution_config.interface == Interface.TORCH:
            return tuple(map(_for_torch, vjps))
        return tuple(vjps)

    def _jacobians(self, circuits: Any) -> list[list[tuple[Any, ...]]]:
        with self._on_host() as dtype:
            return [self._trainable(tape, dtype).jacobian() for tape in circuits]

    def compute_derivatives(self, circuits: Any, execution_config: Any = None) -> Any:
        jacobians = self._jacobians(circuits)
        return tuple(tapes.as_result([tapes.as_result(row) for row in rows]) for rows in jacobians)

    def compute_jvp(self, circuits: Any, tangents: Any, execution_config: Any = None) -> Any:
        def along(row: tuple[Any, ...], tangent: Any) -> Any:
            return sum(np.tensordot(entry, t, np.ndim(t)) for entry, t in zip(row, tangent))

        pairs = zip(self._jacobians(circuits), tangents)
        return tuple(tapes.as_result([along(row, t) for row in rows]) for rows, t in pairs)
