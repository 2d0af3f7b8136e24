"""Timing a call, and doing so in a process of its own."""

import multiprocessing
import os
import resource
import statistics
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Timing:
    """`failure` says why there are no figures, if there are none."""

    seconds: float = float("nan")  # the median of the repeated calls
    first_call: float = float("nan")  # setting up, tracing, compiling and running once
    peak_bytes: int = 0  # resident, of the whole process
    result: object = None
    failure: str = ""


def median_time(call, duration):
    """Of calls for `duration` seconds, or for up to four times as long if that gives three."""
    times, total = [], 0.0
    while total < duration or (len(times) < 3 and total < 4 * duration):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        total += times[-1]
    return statistics.median(times)


def time_calls(prepare, *arguments, duration=1.0):
    """Times `prepare(*arguments)()`, which must return only when its result is ready."""
    start = time.perf_counter()
    call = prepare(*arguments)
    result = call()
    first_call = time.perf_counter() - start
    return Timing(median_time(call, duration), first_call, result=result)


def peak_bytes():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, `getrusage` would count the memory of the parent process too.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def watch_memory(limit, report):
    """Ends this process when it passes `limit` bytes, after giving the reason to `report`."""

    def watch():
        while peak_bytes() < limit:
            time.sleep(0.1)
        report(f"over {limit / 2**30:g} GiB")
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def describe_error(error):
    if isinstance(error, ModuleNotFoundError):
        return f"not installed ({error.name})"
    if isinstance(error, NotImplementedError):
        return f"unsupported ({error})"
    return f"failed ({type(error).__name__}: {' '.join(str(error).split())[:120]})"


def _child(connection, load, arguments, memory_limit):
    watch_memory(memory_limit, lambda failure: connection.send(Timing(failure=failure)))
    try:
        timing = time_calls(load(), *arguments)
        timing.peak_bytes = peak_bytes()
        if "jax" in sys.modules:  # a JAX array would start JAX, and claim a GPU, in the parent
            timing.result = sys.modules["jax"].device_get(timing.result)
    except Exception as error:  # a peer's failure is one more result
        timing = Timing(failure=describe_error(error))
    connection.send(timing)


def time_isolated(load, *arguments, time_limit=180.0, memory_limit=12 * 2**30):
    """`time_calls(load(), *arguments)` in a new process. `load` does the imports, untimed."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(sender, load, arguments, memory_limit))
    process.start()
    sender.close()
    try:
        return (
            receiver.recv()
            if receiver.poll(time_limit)
            else Timing(failure=f"over {time_limit:g} s")
        )
    except EOFError:
        return Timing(failure="crashed")
    finally:
        process.kill()
        process.join()
