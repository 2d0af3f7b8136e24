"""Compiles the kernels and the standard workloads for NVIDIA cards, with no card present.

Run `python -m benchmarks.gpu_compile [--cards ...] [--programs ...]` with `jax[cuda13]` installed.
It fails if a kernel spills registers or takes more shared memory than a card has, or if a program
waits for the host.
"""

import argparse
import collections
import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.register_workloads import WITH_KERNELS, Lattice
from benchmarks.workloads import STANDARD


class Card(NamedTuple):
    capability: str
    multiprocessors: int
    shared_kib: int  # the most that one block may ask for
    threads: int  # on one multiprocessor
    gigabytes_per_second: int
    cache_mib: int
    memory_gib: int


CARDS = {
    "A100": Card("major: 8 minor: 0", 108, 163, 2048, 1555, 40, 40),
    "L4": Card("major: 8 minor: 9", 58, 99, 1536, 300, 48, 24),
    "H100": Card(
        "major: 9 minor: 0 feature_extension: ACCELERATED_FEATURES", 132, 227, 2048, 3352, 50, 80
    ),
}
KERNELS = WITH_KERNELS | {"circulant-32-gradient": Lattice(32, 256, gradient=True)}
PROGRAMS = (*KERNELS, *STANDARD, "training-step")
_HOST_THUNKS = ("Host", "Infeed", "Outfeed")
_CONTAINERS = (
    "While",
    "Conditional",
    "Sequential",
    "AsyncStart",
    "AsyncDone",
    "DynamicSliceFusion",
)
_COLUMNS = (
    *("launches", "in graphs", "graphs", "loops", "host waits"),
    *("temp MiB", "kernels", "registers", "spills", "shared KiB"),
)
_ROW = "{:<22}" + "".join(f"{{:>{len(column) + 2}}}" for column in _COLUMNS)


def _device(name):
    from jax.experimental import topologies

    card = CARDS[name]
    config = f"""
        gpu_device_info {{
            threads_per_block_limit: 1024  threads_per_warp: 32  fpus_per_core: 128
            threads_per_core_limit: {card.threads}  core_count: {card.multiprocessors}
            registers_per_core_limit: 65536  registers_per_block_limit: 65536
            shared_memory_per_block: 49152
            shared_memory_per_block_optin: {card.shared_kib << 10}
            shared_memory_per_core: {(card.shared_kib + 1) << 10}
            block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
            memory_bandwidth: {card.gigabytes_per_second * 10**9}  clock_rate_ghz: 1.5
            l2_cache_size: {card.cache_mib << 20}  device_memory_size: {card.memory_gib << 30}
            cuda_compute_capability {{ {card.capability} }}
        }}
        platform_name: "CUDA"  device_description_str: "NVIDIA {name}"
        dnn_version_info {{ major: 9 minor: 10 }}"""
    topology = topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1")
    return topology.devices[0]


def _program(name):
    """A function and its arguments."""
    import jax

    from benchmarks.simulators import qjax_native
    from examples import lattice_model

    if name in KERNELS:
        return KERNELS[name].function(), KERNELS[name].inputs()
    if name in STANDARD:
        call = qjax_native.prepare(STANDARD[name], "gradient", STANDARD[name].is_periodic)
        return call.args[0], call.args[1:]
    parameters = lattice_model.initial_parameters(jax.random.key(0))
    data = lattice_model.make_data(jax.random.key(1), 128)
    return lattice_model.train_step, (parameters, lattice_model.OPTIMIZER.init(parameters), *data)


def _numbers(pattern, text):
    return [int(match) for match in re.findall(pattern, text)]


def _launches(sequence):
    """From XLA's list of thunks: its launches, those inside CUDA graphs, and the graphs."""
    counts, graph_depth = collections.Counter(), None
    for indent, kind in re.findall(r"^( *)\d+: k(\w+)", sequence, re.MULTILINE):
        if graph_depth is not None and len(indent) <= graph_depth:
            graph_depth = None
        if kind == "CommandBuffer":
            graph_depth = len(indent)
            counts["graphs"] += 1
        elif kind == "Conditional" and graph_depth is None:
            counts["host"] += 1  # the host reads the index of the branch
        elif any(word in kind for word in _HOST_THUNKS):
            counts["host"] += 1
        elif kind not in _CONTAINERS:
            counts["launches"] += 1
            counts["captured"] += graph_depth is not None
    return counts


def _report(name, card, folder):
    """One row of the table, and what is wrong with the program."""
    import jax

    function, arguments = _program(name)
    device, dump, earlier = _device(card), folder / name, set(folder.iterdir())
    sharding = jax.NamedSharding(jax.sharding.Mesh([device], ("card",)), jax.P())
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), arguments)
    with jax.default_device(device):  # Mosaic reads the architecture from here
        jitted = jax.jit(function, in_shardings=sharding, out_shardings=sharding)
        compiled = jitted.lower(*shapes).compile({"xla_dump_to": str(dump)})

    def dumped(suffix):
        """Of the new kernels: one that an earlier program held is not compiled again."""
        new = set(folder.glob(f"*{suffix}")) - earlier
        return "".join(path.read_text() for path in new)

    counts = _launches(max(dump.glob("*thunk_sequence_after_thunk_passes.txt")).read_text())
    loops = re.findall(r" while\(.*", compiled.as_text())
    # The host starts each pass of a loop of known length without waiting for the card.
    round_trips = counts["host"] + sum("known_trip_count" not in loop for loop in loops)
    kernels = compiled.as_text().count('custom_call_target="mosaic_gpu')
    registers = _numbers(r"Used (\d+) registers", dumped(".ptxas"))
    spills = sum(_numbers(r"(\d+) bytes spill", dumped(".ptxas")))
    shared = max(_numbers(r"smem_scratch_bytes=(\d+)", dumped(".resources.txt")), default=0)
    memory = compiled.memory_analysis().temp_size_in_bytes / 2**20
    row = _ROW.format(
        *(name, counts["launches"], counts["captured"], counts["graphs"], len(loops), round_trips),
        *(f"{memory:.1f}", kernels, max(registers, default=0), spills, shared >> 10),
    )
    faults = {
        "spills registers": spills,
        "takes too much shared memory": shared > CARDS[card].shared_kib << 10,
        "waits for the host": round_trips,
        "has no kernel": name in KERNELS and not kernels,
    }
    return row, [f"{name} {fault} on the {card}" for fault, found in faults.items() if found]


def _compile_for(card, names):
    """Runs in a process of its own, since JAX keeps the first architecture that it meets."""
    faults = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(JAX_PLATFORMS="cpu", MOSAIC_GPU_DUMP_TO=folder)
        print(_ROW.format(card, *_COLUMNS), flush=True)
        for name in names:
            row, found = _report(name, card, Path(folder))
            print(row, flush=True)
            faults += found
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=CARDS.keys())
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    arguments = parser.parse_args()
    faults = []
    for card in arguments.cards:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            faults += process.submit(_compile_for, card, arguments.programs).result()
    raise SystemExit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
