"""Timing a call, and doing so in a process of its own."""

import multiprocessing
import os
import resource
import statistics
import sys
import threading
import time
from dataclasses import dataclass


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


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _child(connection, load, arguments, memory_limit):
    def watch_memory():
        while _peak_bytes() < memory_limit:
            time.sleep(0.1)
        connection.send(Timing(failure=f"over {memory_limit / 2**30:g} GiB"))
        os._exit(1)

    threading.Thread(target=watch_memory, daemon=True).start()
    try:
        timing = time_calls(load(), *arguments)
        timing.peak_bytes = _peak_bytes()
        if "jax" in sys.modules:  # a JAX array would start JAX, and claim a GPU, in the parent
            timing.result = sys.modules["jax"].device_get(timing.result)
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
