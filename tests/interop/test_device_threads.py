"""Threads share a device, and PennyLane's one stack of open tapes."""

import _thread
import concurrent.futures
import threading

import numpy as np
import pennylane as qml
from pennylane import X, Y, Z

import qjax as qj
from qjax._interop.pennylane import derivatives
from qjax._interop.pennylane.device import QjaxQubit
from tests.oracle import close


def test_threads_that_share_a_device_get_their_own_results():
    stored = threading.Barrier(2, timeout=60)

    class Interleaved(QjaxQubit):
        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            if isinstance(value, derivatives.Trainable):
                stored.wait()  # Neither thread goes on until both have stored their tapes.

    device = Interleaved(1)
    config = qml.devices.ExecutionConfig(use_device_jacobian_product=True)
    tapes = [qml.tape.QuantumScript([qml.RY(t, 0)], [qml.expval(Z(0))]) for t in (0.3, 2.0)]

    def run(tape):
        return device.execute(tape, config), *device.compute_vjp(tape, 1.0, config)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        close(list(pool.map(run, tapes)), [(np.cos(t), -np.sin(t)) for t in (0.3, 2.0)])


def test_a_decomposition_does_not_hide_the_tape_of_another_thread():
    decomposing, recorded = threading.Event(), threading.Event()

    class Slow(qml.operation.Operation):
        @staticmethod
        def compute_decomposition(wires):
            decomposing.set()
            recorded.wait(60)
            return [X(wires)]

    slow = Slow(0)
    # Python gives this name to threads that it did not start, but anyone may use it.
    with concurrent.futures.ThreadPoolExecutor(1, thread_name_prefix="Dummy") as pool:
        with qml.queuing.AnnotatedQueue() as queue:
            converted = pool.submit(qj.from_pennylane, [slow])
            decomposing.wait(0.2)  # It must not start while this tape is open.
            gate = Y(0)
            recorded.set()
        assert converted.result().num_gates == 1
    assert queue.queue == [gate]


def test_a_callback_does_not_wait_for_a_tape_that_is_waiting_for_it():
    tape = qml.tape.QuantumScript([X(0)], [qml.expval(Z(0))], shots=10)
    result = concurrent.futures.Future()
    with qml.queuing.AnnotatedQueue():
        # Like the threads of JAX's callbacks, this one is unknown to `threading`.
        _thread.start_new_thread(lambda: result.set_result(QjaxQubit(1).execute(tape)), ())
        assert result.result(timeout=60) == -1
