"""Times qjax beside its peers on every job of docs/performance.md, and prints those tables.

Results are saved as they come. Given the same file again, it runs only what the file lacks.
"""

import argparse
import dataclasses
import functools
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import tables
from benchmarks.catalogue import STRUCTURED, named
from benchmarks.compare import differences
from benchmarks.race import Race, add_options
from benchmarks.unseen import draw
from benchmarks.workloads import STANDARD, vqe

SECTIONS = ("standard", "structured", "forward", "draws")
FRESH_DRAWS = range(200, 230)
GRADIENT_PEERS = ["lightning", "mindquantum", "qulacs"]
SIMULATORS = {
    "standard": ["qjax", "qjax-repeat", "qjax-oldest", *GRADIENT_PEERS],
    "structured": ["qjax", "qjax-oldest", "tencirchem", *GRADIENT_PEERS],
    "forward": ["qjax", "qjax-eager", "qsim", "lightning", "qulacs", "mindquantum", "aer"],
    "draws": ["qjax", *GRADIENT_PEERS],
}


class Job(NamedTuple):
    section: str
    label: str
    task: str
    workload: Callable  # It is built only if the job has to run.


def _forward_jobs():
    workloads = [vqe(6, 4, "small"), *map(named, ["tiny_vqc", "deep", "vqe"])]
    rows = [
        (f"`{task}` of `{workload.name}`", task, workload)
        for task in ("state", "probs", "sample")
        for workload in workloads
    ]
    for workload in workloads[2:]:
        label = f"10⁶ shots of `{workload.name}`"
        rows.append((label, "sample", dataclasses.replace(workload, shots=10**6)))
    rows += [(f"`unitary` on {n} wires", "unitary", vqe(n, 4)) for n in (4, 8, 12)]
    return [Job("forward", label, task, lambda w=workload: w) for label, task, workload in rows]


def list_jobs(seeds):
    def gradients(section, labels, make):
        return [Job(section, str(x), "gradient", functools.partial(make, x)) for x in labels]

    return [
        *gradients("standard", STANDARD, named),
        *gradients("structured", STRUCTURED, named),
        *_forward_jobs(),
        *gradients("draws", seeds, draw),
    ]


def _entrants(job, workload):
    """Two JAX peers compile at a time, so they are the two that do best on such a job."""
    second = "tensorcircuit-greedy" if workload.batch == 1 else "default.qubit"
    return [*SIMULATORS[job.section], "tensorcircuit", second]


def measure(race, job):
    """A job's record in the file of results."""
    start, workload = time.perf_counter(), job.workload()
    if job.section == "standard":
        race.close()  # Their peaks of memory are reported.
    timings = race.run(_entrants(job, workload), workload, job.task)
    errors, runs = differences(timings, job.task), {}
    for name, timing in timings.items():
        figures = {
            field: getattr(timing, field) for field in ("seconds", "first_call", "peak_bytes")
        }
        runs[name] = {"failure": timing.failure} if timing.failure else figures
        if name in errors:
            runs[name]["difference"] = errors[name]
    record = {"section": job.section, "title": job.label, "runs": runs}
    if job.task == "gradient":
        record["title"] = workload.name if job.section == "draws" else f"`{workload.name}`"
        if gradients := [timings[name].result[1] for name in errors]:
            record["live_weights"] = float(np.mean(np.abs(gradients[0]) > tables.LEAST_SLOPE))
    return record | {"spent": time.perf_counter() - start}


def _machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{os.cpu_count()} cores of {models[0] if models else platform.machine()}"


def _save(results, path):
    # Renaming keeps the file whole if the run is interrupted.
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(results, indent=1))
    partial.replace(path)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default="benchmark.json", help="the file")
    parser.add_argument(
        "--sections", nargs="*", choices=SECTIONS, default=SECTIONS, help="with none, only print"
    )
    parser.add_argument("--draws", nargs="+", type=int, default=FRESH_DRAWS, help="their seeds")
    parser.add_argument(
        "--again",
        nargs="+",
        default=[],
        metavar="JOB",
        help="workloads, seeds or sections to run even if the file has them",
    )
    add_options(parser)
    options = parser.parse_args(argv)
    results = {"machine": _machine(), "versions": {}, "jobs": {}}
    if options.results.exists():
        results = json.loads(options.results.read_text())

    race = Race(options)
    try:
        for job in list_jobs(options.draws):
            is_due = job.label not in results["jobs"] or {job.label, job.section} & {*options.again}
            if job.section in options.sections and is_due:
                record = results["jobs"][job.label] = measure(race, job)
                results["versions"] |= race.versions
                _save(results, options.results)
                print(tables.progress(record), file=sys.stderr, flush=True)
    finally:
        race.close()
    print(tables.render(results))
    return 1 if tables.faults(results["jobs"].values()) else 0


if __name__ == "__main__":
    sys.exit(main())
