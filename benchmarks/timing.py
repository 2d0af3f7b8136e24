"""Timing a call, and doing so in a process of its own."""

import contextlib
import multiprocessing
import statistics
import time
from dataclasses import dataclass

import psutil


@dataclass
class Timing:
    """`failure` says why there are no figures, if there are none."""

    seconds: float = float("nan")  # the median of the repeated calls
    first_call: float = float("nan")  # setting up, tracing, compiling and running once
    peak_bytes: int = 0  # resident, of the whole process
    result: object = None
    failure: str = ""


def time_calls(prepare, *arguments, duration=1.0):
    """Times `prepare(*arguments)()`, which must return only when its result is ready."""
    start = time.perf_counter()
    call = prepare(*arguments)
    result = call()
    first_call = time.perf_counter() - start
    times = []
    while sum(times) < duration or (len(times) < 3 and sum(times) < 4 * duration):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return Timing(statistics.median(times), first_call, result=result)


def _child(connection, load, arguments):
    try:
        timing = time_calls(load(), *arguments)
    except ModuleNotFoundError as error:
        timing = Timing(failure=f"not installed ({error.name})")
    except NotImplementedError as error:
        timing = Timing(failure=f"unsupported ({error})")
    except Exception as error:  # a peer's failure is one more result
        timing = Timing(failure=f"failed ({type(error).__name__}: {str(error)[:120]})")
    connection.send(timing)


def time_isolated(load, *arguments, time_limit=180.0, memory_limit=12 * 2**30):
    """`time_calls(load(), *arguments)` in a new process. `load` does the imports, untimed."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(sender, load, arguments))
    process.start()
    sender.close()
    watched, deadline, peak = psutil.Process(process.pid), time.monotonic() + time_limit, 0
    try:
        while not receiver.poll(0.05):
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, watched.memory_info().rss)
            if peak > memory_limit:
                return Timing(failure=f"over {memory_limit / 2**30:g} GiB")
            if time.monotonic() > deadline:
                return Timing(failure=f"over {time_limit:g} s")
        timing = receiver.recv()
        timing.peak_bytes = peak
        return timing
    except EOFError:
        return Timing(failure="crashed")
    finally:
        process.kill()
        process.join()
