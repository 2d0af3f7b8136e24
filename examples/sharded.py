"""Splits a batch, and then a state, over every device, and checks both against one device."""

import argparse

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import qjax as qj


def energy(weights, x, mesh=None):
    n = len(x)
    layers = qj.repeat(lambda w: [qj.RY(w, range(n)), qj.CNOT(qj.ring(n))], weights)
    hamiltonian = sum(qj.Z(a) @ qj.Z(b) for a, b in qj.chain(n)) + sum(qj.X(range(n)))
    return qj.expval(qj.Circuit(n, [qj.RX(x, range(n)), layers]), hamiltonian, mesh=mesh)


def loss(weights, xs, mesh=None):
    return jax.vmap(lambda x: energy(weights, x, mesh))(xs).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wires", type=int, default=14)
    parser.add_argument("--cpu-devices", type=int, default=4, help="for each process, with no GPU")
    parser.add_argument("--coordinator", help="host:port of process 0, to join several processes")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--process", type=int, help="this one's number")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.cpu_devices)
    if options.coordinator:
        address = options.coordinator
        jax.distributed.initialize(
            address, options.processes, options.process, coordinator_bind_address=address
        )

    mesh = jax.make_mesh((jax.device_count(),), ("devices",))
    print(f"{mesh.size} devices in {jax.process_count()} processes")
    rng = np.random.default_rng(0)
    weights, xs = (rng.random((count, options.wires), np.float32) for count in (3, mesh.size))
    step = jax.jit(jax.value_and_grad(loss), static_argnums=2)
    expected = jax.device_get(step(weights, xs))

    with jax.set_mesh(mesh):
        split_xs = jax.device_put(xs, NamedSharding(mesh, PartitionSpec("devices")))
        results = {"batch": step(weights, split_xs), "state": step(weights, xs, mesh)}
    for name, result in jax.device_get(results).items():
        error = max(np.abs(a - b).max() for a, b in zip(result, expected))
        print(f"split {name}: loss {result[0]:.6f}, with its gradient differs by {error:.1e}")


if __name__ == "__main__":
    main()
