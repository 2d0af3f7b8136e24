"""Making PennyLane operators without recording them on anyone's tape."""

import contextlib
from collections.abc import Iterator

import pennylane as qml


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """`stop_recording`, made safe for threads.

    PennyLane has one stack of open tapes for the whole process, and `stop_recording` alone would
    hide the tape that another thread is recording. Opening a queue takes PennyLane's lock first.
    """
    with qml.queuing.AnnotatedQueue(), qml.QueuingManager.stop_recording():
        yield
