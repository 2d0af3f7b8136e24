"""Making PennyLane operators without recording them on anyone's tape."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false

import contextlib
import threading
from collections.abc import Iterator

import pennylane as qml


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """`stop_recording`, made safe for threads.

    PennyLane has one stack of open tapes for the whole process, and `stop_recording` alone would
    hide the tape that another thread is recording. Opening a queue takes PennyLane's lock first.
    """
    # JAX runs callbacks on threads that Python did not start, and so stands a dummy in for. They
    # must not wait for the lock, because its holder may be waiting for their result.
    is_callback = isinstance(threading.current_thread(), threading._DummyThread)
    lock = contextlib.nullcontext() if is_callback else qml.queuing.AnnotatedQueue()
    with lock, qml.QueuingManager.stop_recording():
        yield
