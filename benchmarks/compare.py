"""Times qjax beside other simulators, each in a process of its own, and checks that they agree."""

import argparse
import statistics
import sys
from pathlib import Path

import numpy as np

from benchmarks.catalogue import NAMES, named
from benchmarks.race import SIMULATORS, Race, add_options
from benchmarks.unseen import draw
from benchmarks.workloads import STANDARD

TASKS = ("gradient", "expval", "state", "probs", "sample", "unitary")
TOLERANCE = 1e-3


def disagreement(task, result, reference):
    """The largest difference, relative to the largest entry, or for a loss to at least 1.

    Shots are not compared.
    """
    if task == "sample":
        return 0.0
    pairs = zip(result, reference) if task == "gradient" else [(result, reference)]
    least = 1 if task in ("gradient", "expval") else 0
    errors = [
        np.abs(np.ravel(a) - np.ravel(b)).max() / max(least, np.abs(b).max()) for a, b in pairs
    ]
    return float(np.max(errors))


def differences(timings, task):
    """How far each simulator that ran is from the first of them."""
    results = {name: timing.result for name, timing in timings.items() if not timing.failure}
    reference = next(iter(results.values()), None)
    return {name: disagreement(task, result, reference) for name, result in results.items()}


def speedups(timings):
    """Each way of writing the circuit in qjax, against the fastest peer."""
    ran = {name: timing.seconds for name, timing in timings.items() if not timing.failure}
    peers = [seconds for name, seconds in ran.items() if not name.startswith("qjax")]
    return {name: min(peers) / ran[name] for name in ran if name.startswith("qjax") and peers}


def report(name, timings, task):
    """Prints a workload's rows, and returns whether every simulator agreed with the first."""
    ratios, errors = speedups(timings), differences(timings, task)
    for simulator, timing in timings.items():
        cells = [timing.failure, "", "", "", ""]
        if not timing.failure:
            error = errors[simulator]
            cells = [
                f"{timing.seconds * 1e3:,.2f}",
                f"{ratios[simulator]:.1f}x" if simulator in ratios else "",
                f"{timing.first_call:.1f}",
                f"{timing.peak_bytes / 2**20:,.0f}",
                f"{error:.0e}" + ("" if error < TOLERANCE else " DISAGREES"),
            ]
        print("|", " | ".join([name, simulator, *cells]), "|", flush=True)
    return all(error < TOLERANCE for error in errors.values())


def plot(results, path):
    from matplotlib import pyplot, ticker

    panels = [("seconds", 1e3, "a step (ms)"), ("first_call", 1, "first call (s)")]
    panels.append(("peak_bytes", 2**-20, "peak memory (MiB)"))
    figure, axes = pyplot.subplots(
        1, 3, sharey=True, figsize=(11, 1.4 + 0.4 * len(results)), layout="constrained"
    )
    for axis, (field, scale, label) in zip(axes, panels):
        for simulator, marker in zip(SIMULATORS, "oDd.<>P*hps^v1X"):
            timings = [each.get(simulator) for each in results.values()]
            values = [getattr(t, field) * scale if t and not t.failure else np.nan for t in timings]
            label_if_ran = None if np.isnan(values).all() else simulator
            axis.plot(values, list(results), marker, label=label_if_ran, alpha=0.85)
        axis.set(xscale="log", xlabel=label)
        axis.xaxis.set_minor_formatter(ticker.NullFormatter())
        axis.grid(alpha=0.3)
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=7)
    figure.savefig(path, dpi=110)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=NAMES, default=[])
    parser.add_argument(
        "--draws", nargs="+", type=int, default=[], help="seeds of random workloads"
    )
    parser.add_argument("--simulators", nargs="+", choices=SIMULATORS, default=list(SIMULATORS))
    parser.add_argument("--task", choices=TASKS, default="gradient")
    add_options(parser)
    parser.add_argument("--plot", type=Path, default="benchmark.png", help="needs matplotlib")
    options = parser.parse_args(argv)
    names = options.workloads or ([] if options.draws else STANDARD)
    race = Race(options)

    print("| Workload | Simulator | ms | Speed-up | First call, s | Peak MiB | Difference |")
    print("|---|---|--:|--:|--:|--:|--:|")
    results, agreed = {}, True
    for workload in [*map(named, names), *map(draw, options.draws)]:
        results[workload.name] = race.run(options.simulators, workload, options.task)
        race.close()
        agreed &= report(workload.name, results[workload.name], options.task)

    if ratios := [r["qjax"] for r in map(speedups, results.values()) if "qjax" in r]:
        mean = statistics.geometric_mean(ratios)
        print(
            f"\nqjax against the fastest peer: geometric mean {mean:.1f}x, worst {min(ratios):.1f}x"
        )
    try:
        plot(results, options.plot)
    except ModuleNotFoundError:
        print("No plot: matplotlib is not installed.")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
