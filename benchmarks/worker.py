"""A simulator in a process of its own, under any Python that has it and NumPy."""

import importlib
import importlib.metadata
import multiprocessing.connection
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import describe_error, median_time, peak_bytes, watch_memory

MOST_ENTRIES = 1 << 16  # of a result that are sent back to be compared


class Stopped(Exception):
    """Says why a simulator gives no figure."""


class Worker:
    """The handle on a process that holds one `Session`."""

    def __init__(self, python, memory_limit):
        self.connection, theirs = multiprocessing.Pipe()
        command = [python, "-m", "benchmarks.worker", str(theirs.fileno()), str(memory_limit)]
        self.process = subprocess.Popen(
            command,
            cwd=Path(__file__).parents[1],
            pass_fds=[theirs.fileno()],
            stdout=subprocess.DEVNULL,
        )
        theirs.close()

    @property
    def is_alive(self):
        return self.process.poll() is None

    def ask(self, method, *arguments, limit, late=None):
        """Calls a method of the session. After `limit` seconds it stops, for the reason `late`."""
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(limit):
                self.close()
                raise Stopped(late or f"stopped after {limit:g} s")
            failure, answer = self.connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise Stopped("crashed") from None
        if failure.endswith("GiB"):
            self.close()
        if failure:
            raise Stopped(failure)
        return answer

    def close(self):
        self.process.kill()
        self.process.wait()
        self.connection.close()


class Session:
    """The steps of timing a simulator, which are apart so that each can have its own limit."""

    def load(self, module, packages):
        """Imports the simulator, and returns the versions of `packages`."""
        self.prepare = importlib.import_module(module, "benchmarks.simulators").prepare
        self.call = None
        if "jax" in sys.modules:
            sys.modules["jax"].clear_caches()
        return {package: importlib.metadata.version(package) for package in packages}

    def build(self, workload, task, options):
        start = time.perf_counter()
        self.task, self.call = task, self.prepare(workload, task, **options)
        return time.perf_counter() - start

    def call_once(self):
        start = time.perf_counter()
        result = self.call()
        return time.perf_counter() - start, _comparable(result, self.task)

    def repeat(self, duration):
        return median_time(self.call, duration), peak_bytes()


def _comparable(result, task):
    """The result in NumPy. Of a large one, evenly spread entries are enough."""
    if task == "sample":
        return None
    if task == "gradient":
        return [np.asarray(part) for part in result]
    entries = np.asarray(result).ravel()
    # An odd stride takes both values of every wire.
    return entries[:: len(entries) // MOST_ENTRIES | 1].copy()


def serve(connection, memory_limit):
    watch_memory(memory_limit, lambda failure: connection.send((failure, None)))
    session = Session()
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(("", getattr(session, method)(*arguments)))
        except Exception as error:  # A peer's failure is one more result.
            connection.send((describe_error(error), None))


if __name__ == "__main__":
    serve(multiprocessing.connection.Connection(int(sys.argv[1])), float(sys.argv[2]))
