"""Times simulators on one job after another, and spends little on those that cannot be fastest."""

import argparse
import dataclasses
import math
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import Timing
from benchmarks.worker import Stopped, Worker


class Simulator(NamedTuple):
    module: str  # relative to `benchmarks.simulators`
    packages: tuple  # whose versions are recorded
    options: tuple = ()  # of the module's `prepare`, which are set to True
    compiles: bool = False
    one_by_one: bool = False  # whether it runs a batch as a loop over the samples


# The peers that compile nothing run in this order, so the one that is most often fastest is first.
SIMULATORS = {
    "qjax": Simulator(".qjax_native", ("jax",)),
    "qjax-repeat": Simulator(".qjax_native", (), ("use_repeat",)),
    "qjax-eager": Simulator(".qjax_native", (), ("eager",)),
    "qjax-oldest": Simulator(".qjax_native", ("jax",)),
    "tencirchem": Simulator(".tencirchem_peer", ("tencirchem-ng",)),
    "qsim": Simulator(".qsim_peer", ("qsimcirq",), one_by_one=True),
    "lightning": Simulator(".pennylane_lightning", ("pennylane-lightning",), one_by_one=True),
    "mindquantum": Simulator(".mindquantum_peer", ("mindquantum",)),
    "aer": Simulator(".aer_pure", ("qiskit-aer",)),
    "qulacs": Simulator(".qulacs_peer", ("qulacs",), one_by_one=True),
    "default.qubit": Simulator(".pennylane_default", ("pennylane", "jax"), compiles=True),
    "tensorcircuit": Simulator(".tensorcircuit_peer", ("tensorcircuit-ng", "jax"), compiles=True),
    "tensorcircuit-greedy": Simulator(".tensorcircuit_peer", (), ("greedy",), compiles=True),
    "fastqml": Simulator(".fastqml_peer", ("fastqml", "torch"), compiles=True),
    "plain-jax": Simulator(".gate_by_gate", ("jax",), compiles=True),
}
HOPELESS = 3  # A peer is stopped at this many times the best peer's time,
LEAST_PATIENCE = 2.0  # but not before these seconds, which starting it again would take.
TRIAL_BATCH = 16
MOST_COMPILED_GATES = 1000  # More would take minutes.
MOST_TAPE_BYTES = 2 * 2**30  # of a state for every gate, which backpropagation keeps
QJAX_DURATION, PEER_DURATION = 0.5, 0.3  # seconds of repeated calls


def is_peer(name):
    return not name.startswith("qjax")


def is_beyond_compiling(workload):
    gates = len(list(workload.gates()))
    is_large = 8 * gates * workload.batch * 2**workload.wires > MOST_TAPE_BYTES
    return is_large or gates > MOST_COMPILED_GATES or workload.molecule is not None


def _named_python(text):
    name, _, path = text.partition("=")
    if name not in SIMULATORS or not shutil.which(path):
        raise argparse.ArgumentTypeError(
            f"must be SIMULATOR=PATH, with one of {', '.join(SIMULATORS)} and the path of a "
            f"Python, but is {text!r}"
        )
    return name, str(Path(shutil.which(path)).absolute())


def add_options(parser):
    parser.add_argument(
        "--python",
        nargs="+",
        action="extend",
        type=_named_python,
        default=[],
        metavar="SIMULATOR=PATH",
        help="the Python that has a simulator, if this one does not",
    )
    parser.add_argument("--time-limit", type=float, default=120, help="seconds, for each step")
    parser.add_argument(
        "--compile-limit", type=float, default=50, help="seconds, for a peer that compiles"
    )
    parser.add_argument("--memory-limit", type=float, default=8, help="GiB, for each process")
    parser.add_argument(
        "--thorough", action="store_true", help="skip no peer, and stop none for being slow"
    )


class Race:
    """Holds the peers' processes between jobs. `options` are those of `add_options`."""

    def __init__(self, options):
        self.options, self.pythons = options, dict(options.python)
        if "tensorcircuit" in self.pythons:
            self.pythons.setdefault("tensorcircuit-greedy", self.pythons["tensorcircuit"])
        self.workers, self.versions = {}, {}

    def run(self, names, workload, task):
        """A `Timing` for each of `names`. Every timed call has the machine to itself."""
        timings = {}
        if "qjax-oldest" not in self.pythons:
            names = [name for name in names if name != "qjax-oldest"]

        def is_tried_first(name):
            is_batched = SIMULATORS[name].one_by_one and workload.batch > TRIAL_BATCH
            return is_batched and not self.options.thorough

        def best_time():
            ran = [t.seconds for name, t in timings.items() if is_peer(name) and not t.failure]
            return min(ran, default=math.inf)

        for name in names:
            if not is_peer(name):
                timings[name] = self._finish(name, self._start(name, workload, task))
                self.close(name)  # Each first call is a new process's.
        compiling = [name for name in names if SIMULATORS[name].compiles]
        timings |= self._run_compiling(compiling, workload, task)
        for name in sorted((name for name in names if name not in timings), key=is_tried_first):
            hopeless = math.inf if self.options.thorough else HOPELESS * best_time()
            if (
                is_tried_first(name)
                and (estimate := self._estimate(name, workload, task)) > hopeless
            ):
                timings[name] = Timing(failure=f"about {float(f'{estimate * 1e3:.2g}'):,g} ms")
            else:
                timings[name] = self._finish(name, self._start(name, workload, task, hopeless))
        return {name: timings[name] for name in names}

    def _run_compiling(self, names, workload, task):
        """They compile two at a time, and are then timed one at a time."""
        if is_beyond_compiling(workload) and not self.options.thorough:
            return {name: Timing(failure="skipped") for name in names}
        with ThreadPoolExecutor(1 if self.options.thorough else 2) as pool:
            started = list(pool.map(lambda name: self._start(name, workload, task), names))
        return {name: self._finish(name, timing) for name, timing in zip(names, started)}

    def _estimate(self, name, workload, task):
        """The time for the whole batch, from that for its first samples, or NaN."""
        trial = dataclasses.replace(workload, batch=TRIAL_BATCH)
        timing = self._finish(name, self._start(name, trial, task))
        return timing.seconds * workload.batch / TRIAL_BATCH

    def _start(self, name, workload, task, hopeless=math.inf):
        """Sets a simulator up and calls it once."""
        simulator, limit = SIMULATORS[name], self.options.time_limit
        if name not in self.workers or not self.workers[name].is_alive:
            python = self.pythons.get(name, sys.executable)
            self.workers[name] = Worker(python, self.options.memory_limit * 2**30)
        ask, options = self.workers[name].ask, dict.fromkeys(simulator.options, True)
        if simulator.compiles:
            patience = self.options.compile_limit
            late = f"not compiled in {patience:g} s"
        else:
            patience = min(limit, max(LEAST_PATIENCE, hopeless))
            late = f"over {patience * 1e3:,.0f} ms"
        try:
            self.versions[name] = ask("load", simulator.module, simulator.packages, limit=limit)
            building = ask("build", workload, task, options, limit=limit)
            calling, result = ask("call_once", limit=patience, late=late)
        except Stopped as reason:
            return Timing(failure=str(reason))
        return Timing(first_call=building + calling, result=result)

    def _finish(self, name, timing):
        if timing.failure:
            return timing
        duration = PEER_DURATION if is_peer(name) else QJAX_DURATION
        try:
            seconds, peak = self.workers[name].ask(
                "repeat", duration, limit=self.options.time_limit
            )
        except Stopped as reason:
            return Timing(failure=str(reason))
        return dataclasses.replace(timing, seconds=seconds, peak_bytes=peak)

    def close(self, *names):
        """Ends the processes of `names`, or all of them. A peak of memory is a process's."""
        for name in names or list(self.workers):
            self.workers.pop(name).close()
