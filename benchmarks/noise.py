"""Times exact noisy circuits beside other simulators, and measures their gradients' memory."""

import argparse
import functools
import importlib
import statistics
import sys
import time

from benchmarks.compare import report, speedups
from benchmarks.noisy_workloads import NOISY, draw_noisy, noisy_vqe
from benchmarks.timing import time_calls, time_isolated

SIMULATORS = {
    "qjax": ("qjax_native", {}),
    "qjax-repeat": ("qjax_native", {"use_repeat": True}),
    "tensorcircuit": ("tensorcircuit_mixed", {}),
    "default.mixed": ("pennylane_mixed", {}),
    "aer": ("aer_peer", {}),
}
TABLES = ("gradient", "forward", "depth", "wide")
DRAWS = range(7)
DEPTHS = (16, 64, 256, 1024)


def load(simulator):
    module, options = SIMULATORS[simulator]
    prepare = importlib.import_module(f"benchmarks.simulators.{module}").prepare
    return functools.partial(prepare, **options)


def compare(title, workloads, task, simulators, limits):
    """Prints a table, and returns whether the simulators agreed on every workload."""
    print(f"\n| {title} | Simulator | ms | Speed-up | First call, s | Peak MiB | Difference |")
    print("|---|---|--:|--:|--:|--:|--:|")
    agreed, ratios = True, {"fixed": [], "random": []}
    for workload in workloads:
        timings = {
            name: time_isolated(functools.partial(load, name), workload, task, **limits)
            for name in simulators
        }
        agreed &= report(workload.name, timings, task)
        if ratio := speedups(timings).get("qjax"):
            ratios["fixed" if workload.name in NOISY else "random"].append(ratio)
    for kind, each in ratios.items():
        if each:
            mean = statistics.geometric_mean(each)
            print(f"\nOn the {kind} workloads: geometric mean {mean:.1f}x, worst {min(each):.1f}x")
    return agreed


def memory_by_depth(wires=8):
    """What XLA sets aside for the gradient of `noisy_vqe`, written with `repeat`."""
    print(f"\n| Layers on {wires} wires | ms | Compile, s | Temporaries, MiB | Density matrices |")
    print("|--:|--:|--:|--:|--:|")
    for depth in DEPTHS:
        call = load("qjax-repeat")(noisy_vqe(wires, depth), "gradient")
        function, *arguments = call.args
        start = time.perf_counter()
        compiled = function.lower(*arguments).compile()
        seconds, held = time.perf_counter() - start, compiled.memory_analysis().temp_size_in_bytes
        step = time_calls(functools.partial, call.func, compiled, *arguments).seconds
        copies = held / (4 * 4**wires)  # A density matrix is held as 4ⁿ reals.
        cells = [f"{depth:,}", f"{step * 1e3:,.1f}", f"{seconds:.1f}", f"{held / 2**20:,.1f}"]
        print("|", " | ".join(cells), f"| {copies:.0f} |", flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.noise", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--workloads", nargs="+", choices=NOISY, default=[])
    parser.add_argument("--draws", nargs="+", type=int, default=[], help="seeds of random ones")
    parser.add_argument("--simulators", nargs="+", choices=SIMULATORS)
    parser.add_argument("--time-limit", type=float, default=300, help="seconds, for each run")
    parser.add_argument("--memory-limit", type=float, default=12, help="GiB, for each run")
    options = parser.parse_args(argv)
    limits = {"time_limit": options.time_limit, "memory_limit": options.memory_limit * 2**30}
    names, seeds = options.workloads, options.draws
    if not names and not seeds:
        names, seeds = NOISY, DRAWS
    workloads = [*map(NOISY.get, names), *map(draw_noisy, seeds)]

    agreed = True
    if "gradient" in options.tables:
        simulators = options.simulators or ["qjax", "tensorcircuit", "default.mixed"]
        agreed &= compare("Loss and gradient", workloads, "gradient", simulators, limits)
    if "forward" in options.tables:
        simulators = options.simulators or ["qjax", "aer"]
        agreed &= compare("Loss", workloads, "expval", simulators, limits)
    if "wide" in options.tables:
        wide = [noisy_vqe(12, 20, "12 wires, 20 layers")]
        agreed &= compare("Loss and gradient", wide, "gradient", ["qjax", "qjax-repeat"], limits)
    # This one starts JAX in this process, so it comes last.
    if "depth" in options.tables:
        memory_by_depth()
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
