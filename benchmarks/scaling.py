"""How qjax alone scales with wires, depth, batch and gates, and its share of the matmul rate."""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np

import qjax as qj
from benchmarks import workloads
from benchmarks.simulators.qjax_native import circuit
from benchmarks.timing import time_calls


def timed(function, *arguments):
    return time_calls(lambda: lambda: jax.block_until_ready(function(*arguments)), duration=0.5)


def print_header(*columns):
    print("\n|", " | ".join(columns), "|\n|" + "--:|" * len(columns))


def growth(title, sizes, make_workload):
    print_header(title, "ms", "Compile, s", "Temporaries, MiB", "Copies of the state")
    for size in sizes:
        workload = make_workload(size)

        def loss(weights, data, workload=workload):
            def one(x):
                return qj.expval(circuit(workload, weights, x, True), qj.PauliSum(workload.terms))

            return jax.vmap(one)(data).mean()

        arguments, start = [*map(jnp.asarray, workload.inputs())], time.perf_counter()
        compiled = jax.jit(jax.value_and_grad(loss)).lower(*arguments).compile()
        seconds, held = time.perf_counter() - start, compiled.memory_analysis().temp_size_in_bytes
        copies = held / (8 * workload.batch << workload.wires)
        step = timed(compiled, *arguments).seconds * 1e3
        print(
            f"| {size:,} | {step:,.2f} | {seconds:.1f} | {held / 2**20:,.1f} | {copies:.1f} |",
            flush=True,
        )


def matmul_rate():
    """Whole circuits of windows, their gathers and matrices included, against one large matmul."""
    square, matmul = (
        jnp.ones((2048, 2048)),
        jax.jit(lambda a: jnp.matmul(a, a, precision="highest")),
    )
    peak = 2 * len(square) ** 3 / timed(matmul, square).seconds
    print_header("Wires", "Batch", "Widest window", "GFLOP/s", f"Share of {peak / 1e9:.0f} GFLOP/s")
    for n, batch in ((6, 4096), (12, 64), (18, 1)):

        def make(weights, n=n):
            layers = qj.repeat(lambda w: [qj.RY(w, range(n)), qj.CRX(w[1:], qj.chain(n))], weights)
            return qj.Circuit(n, layers)

        weights, states = jnp.ones((1002, n)), jnp.ones((batch, 2**n), jnp.complex64)
        (loop,) = qj.plan(make(weights), batch).steps
        widths = [len(step.wires) for step in loop.body if step.kind == "window"]
        flops = loop.times * sum(8 * states.size << width for width in widths)
        rate = flops / timed(jax.jit(lambda w, s: qj.state(make(w), s)), weights, states).seconds
        print(f"| {n} | {batch:,} | {max(widths)} | {rate / 1e9:.0f} | {rate / peak:.0%} |")


def overheads():
    print_header("What", "Seconds")
    rng = np.random.default_rng(0)
    fixed = [qj.H, qj.T, qj.SX, qj.CNOT, qj.CZ]
    kinds = (fixed[index] for index in rng.integers(5, size=100_000))
    gates = [
        kind(rng.permutation(12)[:2] if kind.num_wires == 2 else rng.integers(12)) for kind in kinds
    ]
    long, start = qj.Circuit(12, gates), time.perf_counter()
    qj.plan(long)
    print(
        f"| Plan 100,000 fixed gates on 12 wires | {time.perf_counter() - start:.1f} |", flush=True
    )
    print(f"| Then compile and run them | {timed(qj.state, long).first_call:.1f} |", flush=True)

    words = ["".join(word) for word in rng.choice(list("IXYZ"), (2000, 12))]
    hamiltonian = qj.PauliSum.from_words(rng.normal(size=2000), words, range(12))
    energy = jax.value_and_grad(
        lambda w: qj.expval(qj.Circuit(12, qj.RY(w, range(12))), hamiltonian)
    )
    timing = timed(jax.jit(energy), jnp.ones(12))
    print(f"| First gradient of 2,000 Pauli words on 12 wires | {timing.first_call:.1f} |")
    print(f"| Each later one | {timing.seconds:.4f} |")

    workload = workloads.tiny_vqc()
    weights, states = map(jnp.asarray, workload.inputs())
    built, observable = circuit(workload, weights, None), qj.PauliSum(workload.terms)

    def measure(built, states):
        return qj.expval(built, observable, initial=states)

    plain, jitted = (timed(f, built, states).seconds for f in (measure, jax.jit(measure)))
    print(f"| What leaving out `jit` adds to `expval` of `tiny_vqc` | {plain - jitted:.4f} |")


TABLES = {
    "wires": lambda: growth("Wires", (10, 14, 18, 22, 26), lambda n: workloads.vqe(n, 4)),
    "depth": lambda: growth("Layers", (10, 100, 1000), lambda depth: workloads.vqe(16, depth)),
    "batch": lambda: growth("Batch", (1, 16, 256, 4096), lambda size: workloads.reupload(8, size)),
    "matmul": matmul_rate,
    "overheads": overheads,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    for name in parser.parse_args().tables:
        TABLES[name]()
