"""Everything that needs a card: the kernels' tests, then timings.

Run `python -m benchmarks.gpu`. It times each kernel against its XLA version, and the workloads
that others have published figures for. A share of bandwidth is the least traffic that the work
needs, over its time, over the rate at which this card copies an array.
"""

import argparse
import functools
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp

import qjax as qj
from benchmarks.register_workloads import WITH_KERNELS
from benchmarks.simulators import qjax_native
from benchmarks.simulators.jitted import run_to_end
from benchmarks.timing import time_calls
from benchmarks.workloads import Layer, Workload, chain, ising, singles, tiny_vqc

_ISING_LAYER = (Layer("IsingZZ", chain(20)), Layer("RX", singles(20)))
# Each with the best figure published for an RTX 5090, in milliseconds.
CIRCUITS = {
    "TinyVQC 8 wires": (tiny_vqc(), 0.49),
    "TinyVQC 14 wires, 2 layers": (tiny_vqc(14, 1024, 2), 7.2),
    "TinyVQC 14 wires, 98 layers": (tiny_vqc(14, 1024, 98), None),
    "Ising VQE 20 wires": (
        Workload("ising", 20, 1, (Layer("H", singles(20)),), (_ISING_LAYER,) * 10, ising(20)),
        26.5,
    ),
}
PUBLISHED = {"multiplexer": 0.024, "circulant-8": 0.142, "circulant-16": 0.238}
# A gradient reads and writes ψ once forward, and ψ and λ once each backward.
_COPIES_A_STEP = 6


def _jitted(function, inputs):
    return functools.partial(run_to_end, jax.jit(function), *jax.device_put(inputs))


def _bandwidth():
    """Bytes a second, read and written, on an array far larger than any cache."""
    array = jnp.ones(1 << 27, jnp.float32)
    return 2 * array.nbytes / time_calls(_jitted, jnp.negative, [array]).seconds


def _print_row(name, timing, traffic, bandwidth, published):
    share, milliseconds = traffic / timing.seconds / bandwidth, timing.seconds * 1e3
    ratio = f"{published / milliseconds:.2f} ×" if published else ""
    print(f"{name:<32}{milliseconds:10.3f}{share:11.0%}{timing.first_call:12.1f}{ratio:>14}")


def _passes(steps):
    return sum(step.times * _passes(step.body) if step.body else 1 for step in steps)


def _time_registers(bandwidth):
    for name, workload in WITH_KERNELS.items():
        inputs = workload.inputs()
        results = jax.tree.leaves(jax.eval_shape(workload.function(False), *inputs))
        traffic = sum(array.size * array.dtype.itemsize for array in (*inputs, *results))
        for path, kernel in (("Pallas", True), ("XLA", False)):
            try:
                timing = time_calls(_jitted, workload.function(kernel), inputs)
            except ValueError as error:  # a card or a JAX that has no kernels
                print(f"{name} {path}: {error}")
                continue
            _print_row(f"{name} {path}", timing, traffic, bandwidth, PUBLISHED.get(name))


def _time_circuits(bandwidth):
    for name, (workload, published) in CIRCUITS.items():
        timing = time_calls(qjax_native.prepare, workload, "gradient", True)
        weights, data = workload.inputs()
        plan = qj.plan(qjax_native.circuit(workload, weights, data[0], True), workload.batch)
        traffic = _COPIES_A_STEP * _passes(plan.steps) * plan.state_bytes
        _print_row(name, timing, traffic, bandwidth, published)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-tests", action="store_true", help="only time")
    skip_tests = parser.parse_args().skip_tests
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the tests share the card
    if jax.default_backend() != "gpu":
        raise SystemExit("JAX sees no GPU. Without one, run python -m benchmarks.gpu_compile.")
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-o",
        "addopts=",
        "tests/kernels/test_against_xla.py",
    ]
    status = 0 if skip_tests else subprocess.call(tests, cwd=Path(__file__).parents[1])

    bandwidth = _bandwidth()
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}: {bandwidth / 1e9:.0f} GB/s")
    print(f"{'':<32}{'ms':>10}{'bandwidth':>11}{'compile, s':>12}{'on published':>14}")
    _time_registers(bandwidth)
    _time_circuits(bandwidth)
    raise SystemExit(status)


if __name__ == "__main__":
    main()
