"""The results of `benchmarks.report` as Markdown."""

import math
import statistics

from benchmarks import race
from benchmarks.compare import TOLERANCE

LEAST_SLOPE = 1e-6  # A weight with a smaller gradient does not count as changing the loss.
NAMES = {
    "qjax-repeat": "qjax, `repeat`",
    "qjax-eager": "qjax, no `jit`",
    "qjax-oldest": "qjax, oldest JAX",
    "default.qubit": "`default.qubit`",
    "lightning": "Lightning",
    "mindquantum": "MindQuantum",
    "qulacs": "Qulacs",
    "tensorcircuit": "TensorCircuit",
    "tensorcircuit-greedy": "TensorCircuit, greedy",
    "tencirchem": "TenCirChem",
    "aer": "Aer",
}
LEGEND = (
    "Times are in ms, and the fastest peer's is bold. A dash is a job that is not run there.\n"
    f'"Over" is a call stopped at {race.HOPELESS} times the best peer\'s time, or at '
    f"{race.LEAST_PATIENCE:g} s if that is more.\n"
    f'"About" is scaled from {race.TRIAL_BATCH} samples, for a peer that runs one at a time and '
    "was as far behind.\n"
    f'The JAX peers are "skipped" on molecules, beyond {race.MOST_COMPILED_GATES:,} gates, and '
    f"where a state for every gate would pass {race.MOST_TAPE_BYTES / 2**30:g} GiB.\n"
    "Without a batch, TensorCircuit's greedy order runs in place of `default.qubit`.\n"
    "Two JAX peers compile side by side, which lengthens their first calls."
)


def _figure(number):
    """Three digits, or all those before the point."""
    decimals = max(0, 2 - math.floor(math.log10(number))) if number else 0
    return f"{number:,.{decimals}f}"


def _name(simulator):
    return NAMES.get(simulator, simulator)


def _table(header, rows):
    lines = [" | ".join(["", *cells, ""]).strip() for cells in [header, *rows]]
    return "\n".join([lines[0], "|---" + "|--:" * (len(header) - 1) + "|", *lines[1:]])


def _ran(job):
    return {name: run for name, run in job["runs"].items() if "failure" not in run}


def best_peer(job, field="seconds"):
    peers = {name: run[field] for name, run in _ran(job).items() if race.is_peer(name)}
    return min(peers, key=peers.get, default=None)


def speedup(job, simulator="qjax"):
    ran, peer = _ran(job), best_peer(job)
    return ran[peer]["seconds"] / ran[simulator]["seconds"] if peer and simulator in ran else None


def is_trivial(job):
    return job.get("live_weights", 1) < 0.5


def _ratio(ratio):
    return "–" if ratio is None else f"{ratio:,.{2 if ratio < 1 else 1}f}x"


def _time(job, simulator):
    run = job["runs"].get(simulator, {"failure": "unsupported"})
    if "failure" in run:
        reason = run["failure"].partition(" (")[0].removesuffix(" ms")
        return "–" if reason == "unsupported" else reason
    figure = _figure(run["seconds"] * 1e3)
    return f"**{figure}**" if simulator == best_peer(job) else figure


def _times(heading, jobs):
    ran = dict.fromkeys(name for job in jobs for name in job["runs"])
    ours = [name for name in ran if not race.is_peer(name)]
    peers = [name for name in race.SIMULATORS if name in ran and race.is_peer(name)]
    rows = [
        [
            job["title"] + "†" * (job["section"] == "draws" and is_trivial(job)),
            *(_time(job, name) for name in ours),
            _ratio(speedup(job)),
            *(_time(job, name) for name in peers),
        ]
        for job in jobs
    ]
    return _table([heading, *map(_name, ours), "Speed-up", *map(_name, peers)], rows)


def _summary(subject, jobs):
    ratios = [ratio for job in jobs if (ratio := speedup(job))]
    if not ratios:
        return f"{subject}: nothing to compare."
    mean, least = _ratio(statistics.geometric_mean(ratios)), _ratio(min(ratios))
    return f"{subject} ({len(ratios)}): the geometric mean is {mean}, and the least is {least}."


def _field(job, simulator, field, style):
    run = _ran(job).get(simulator)
    return style(run[field]) if run else "–"


def _first_calls(jobs):
    """A peer has a process to itself, and so a peak of its own, only in the standard jobs."""

    def row(job):
        peer, is_fresh = best_peer(job), job["section"] == "standard"
        starts = ["qjax", "qjax-repeat", peer]
        peaks = ["qjax", peer if is_fresh else None]
        return [
            job["title"],
            *(_field(job, name, "first_call", lambda s: f"{s:.2f}") for name in starts),
            *(_field(job, name, "peak_bytes", lambda b: f"{b / 2**20:,.0f}") for name in peaks),
        ]

    header = ["Workload", "First call in qjax, s", "With `repeat`", "In the fastest peer"]
    return _table([*header, "Peak MiB in qjax", "In the fastest peer"], map(row, jobs))


def _oldest(jobs):
    ratios = {
        job["title"]: ran["qjax-oldest"]["seconds"] / ran["qjax"]["seconds"]
        for job in jobs
        if {"qjax", "qjax-oldest"} <= (ran := _ran(job)).keys()
    }
    if not ratios:
        return "The oldest JAX was not timed."
    worst = max(ratios, key=ratios.get)
    return f"On the oldest JAX, qjax takes at most {ratios[worst]:.2f} times as long ({worst})."


def _brief(jobs):
    rows = [
        [
            job["title"],
            _time(job, "qjax"),
            f"{_name(peer)}, {_time(job, peer).strip('*')}",
            _ratio(speedup(job)),
        ]
        for job in jobs
        if (peer := best_peer(job))
    ]
    return _table(["Workload", "qjax, ms", "Fastest peer, ms", "Speed-up"], rows)


def _slower_calls(jobs):
    rows = [
        [
            job["title"],
            _name(name),
            _time(job, name),
            f"{_name(peer)}, {_time(job, peer).strip('*')}",
        ]
        for job in jobs
        for name in _ran(job)
        if (peer := best_peer(job)) and not race.is_peer(name) and speedup(job, name) < 1
    ]
    if not rows:
        return "No peer has a faster repeated call."
    return _table(["A peer's repeated call is faster", "Than", "ms", "Peer, ms"], rows)


def _slower_starts(jobs):
    rows = []
    for job in jobs:
        ran, peer = _ran(job), best_peer(job, "first_call")
        if not peer or "qjax" not in ran or ran[peer]["first_call"] >= ran["qjax"]["first_call"]:
            continue
        ours = ran["qjax"]
        # qjax is ahead for good once it has passed each peer.
        calls = [
            1 + (ours["first_call"] - run["first_call"]) / gain if gain > 0 else math.inf
            for name, run in ran.items()
            if race.is_peer(name)
            for gain in [run["seconds"] - ours["seconds"]]
        ]
        even = "never" if max(calls) == math.inf else f"{math.ceil(max(calls)):,}"
        theirs = f"{_name(peer)}, {ran[peer]['first_call']:.2g}"
        rows.append([job["title"].partition(":")[0], f"{ours['first_call']:.1f}", theirs, even])
    if not rows:
        return "No peer has a faster first call."
    header = ["A peer's first call is faster", "qjax, s", "Peer, s", "Calls until qjax is ahead"]
    return _table(header, rows)


def faults(jobs):
    """What makes a run unfit to report: a disagreement, or a simulator that broke."""
    found = []
    for job in jobs:
        for name, run in job["runs"].items():
            failure = run.get("failure", "")
            is_ours = not race.is_peer(name) and not failure.startswith("unsupported")
            if failure and (is_ours or failure.startswith(("failed", "crashed"))):
                found.append(f"- {job['title']}, {_name(name)}: {failure}.")
            if not run.get("difference", 0) < TOLERANCE:
                found.append(
                    f"- {job['title']}, {_name(name)}: DISAGREES by {run['difference']:.0e}."
                )
    return found


def progress(job):
    line = f"{job['title']}: {_ratio(speedup(job))} {best_peer(job)}, in {job['spent']:.0f} s"
    return "\n".join([line, *faults([job])])


def _conditions(results):
    jobs = results["jobs"].values()
    minutes = sum(job["spent"] for job in jobs) / 60
    versions = [
        f"{_name(name)} ({', '.join(f'{package} {version}' for package, version in each.items())})"
        for name, each in results["versions"].items()
        if each
    ]
    largest = max((run["difference"] for job in jobs for run in _ran(job).values()), default=0)
    return (
        f"The run took {minutes:.0f} minutes on {results['machine']}, with {'; '.join(versions)}. "
        f"Results differ by at most {largest:.0e}."
    )


def render(results):
    jobs = list(results["jobs"].values())
    standard, structured, forward, draws = (
        [job for job in jobs if job["section"] == section]
        for section in ("standard", "structured", "forward", "draws")
    )
    parts = [_conditions(results), LEGEND]
    if problems := faults(jobs):
        parts += ["## Faults", "\n".join(problems)]
    if standard:
        parts += ["## Standard workloads", _times("Workload", standard)]
        parts += [_summary("Over the standard workloads", standard)]
    if structured:
        parts += ["## Real states and molecules", _times("Workload", structured)]
    if named := standard + structured:
        parts += [_oldest(named), "## First calls and memory", _first_calls(named)]
        parts += ["## In brief", _brief(named)]
    if forward:
        parts += ["## Without a gradient", _times("Job", forward)]
    if draws:
        whole = [job for job in draws if not is_trivial(job)]
        parts += [
            "## Random circuits",
            _times("Seed: wires × batch, connectivity, gates, observable", draws),
            "† The light cone is trivial: under half of the weights have a gradient above "
            f"{LEAST_SLOPE:g}.",
            _summary("Over all draws", draws) + "\n" + _summary("Over those with no dagger", whole),
        ]
    parts += ["## Where a peer wins", _slower_calls(jobs), _slower_starts(jobs)]
    return "\n\n".join(parts)
