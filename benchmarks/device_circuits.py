"""PennyLane programs whose circuits keep changing, on three devices, with compiling included.

Run `python -m benchmarks.device_circuits`, or name some studies, as in `... ensemble adapt_vqe`.
Only the device's name differs between the columns, and all of them run in complex128.
"""

import argparse
import functools
import time
import warnings

import jax
import numpy as np
import pennylane as qml

from benchmarks import adapt
from benchmarks.new_circuits import ENSEMBLE, random_circuit

DEVICES = ("qjax.qubit", "lightning.qubit", "default.qubit")


def _random_qnode(device, gates, snapshot_every=None, **options):
    """A QNode of the gates' angles, and those angles."""

    @qml.qnode(device, **options)
    def qnode(angles):
        used = 0
        for count, (name, own_angles, wires) in enumerate(gates, start=1):
            getattr(qml, name)(*(angles[used + i] for i in range(len(own_angles))), wires=wires)
            used += len(own_angles)
            if snapshot_every and count % snapshot_every == 0:
                qml.Snapshot()
        return qml.expval(qml.Z(0) @ qml.Z(1))

    return qnode, np.array([angle for _, angles, _ in gates for angle in angles])


def _random_qnodes(name, count, wires, layers, **options):
    rng, device = np.random.default_rng(0), qml.device(name, wires=wires)
    for _ in range(count):
        yield _random_qnode(device, random_circuit(rng, wires, layers), **options)


def _gradients(name, count, wires, layers, **options):
    qnodes = _random_qnodes(name, count, wires, layers, **options)
    return [qml.grad(qnode)(qml.numpy.array(angles)) for qnode, angles in qnodes]


def ensemble(name):
    """Gradients of 300 random circuits of 9 wires and 8 layers"""
    return _gradients(name, ENSEMBLE, 9, 8)


def narrow(name):
    """The same with 4 wires and 3 layers"""
    return _gradients(name, ENSEMBLE, 4, 3)


def wide(name):
    """10 of them with 18 wires and 18 layers"""
    return _gradients(name, 10, 18, 18)


def parameter_shift(name):
    """20 of them with 6 wires and 4 layers, by parameter shift"""
    return _gradients(name, 20, 6, 4, diff_method="parameter-shift")


def snapshots(name):
    """`qml.snapshots` after each layer of 100 circuits of 9 wires"""
    with warnings.catch_warnings(action="ignore"):  # Lightning warns that it runs each anew.
        qnodes = _random_qnodes(name, 100, 9, 8, snapshot_every=17)
        found = [qml.snapshots(qnode)(angles) for qnode, angles in qnodes]
    return [np.hstack(list(each.values())) for each in found]


def adapt_vqe(name):
    """ADAPT-VQE on H6: 15 rounds of a pool gradient and 15 steps"""
    return adapt.on_pennylane(adapt.hydrogen_chain(), name)


@functools.cache
def _four_hydrogens():
    coordinates = np.array([[0, 0, adapt.SPACING * atom] for atom in range(4)])
    return qml.qchem.molecular_hamiltonian(qml.qchem.Molecule(["H"] * 4, coordinates))


def adaptive_optimizer(name):
    """3 steps of `qml.AdaptiveOptimizer` on H4"""
    hamiltonian, wires = _four_hydrogens()
    singles, doubles = qml.qchem.excitations(4, wires)
    pool = [qml.DoubleExcitation(0.0, on) for on in doubles]
    pool += [qml.SingleExcitation(0.0, on) for on in singles]

    @qml.qnode(qml.device(name, wires=wires))
    def energy():
        qml.BasisState(qml.qchem.hf_state(4, wires), range(wires))
        return qml.expval(hamiltonian)

    optimizer = qml.AdaptiveOptimizer()
    for _ in range(3):
        energy, _, _ = optimizer.step_and_cost(energy, pool, drain_pool=True)
    return energy()


def metric_tensor(name):
    """The full `qml.metric_tensor` of 36 angles on 4 wires"""

    @qml.qnode(qml.device(name, wires=5))
    def qnode(weights):
        qml.StronglyEntanglingLayers(weights, range(4))
        return qml.expval(qml.Z(0))

    weights = np.random.default_rng(0).normal(size=(3, 4, 3))
    return qml.metric_tensor(qnode)(qml.numpy.array(weights))


def kernel_matrix(name):
    """The kernel matrix of 20 points under `IQPEmbedding` on 5 wires"""

    @qml.qnode(qml.device(name, wires=5))
    def overlaps(x, y):
        qml.IQPEmbedding(x, range(5))
        qml.adjoint(qml.IQPEmbedding)(y, range(5))
        return qml.probs()

    points = np.random.default_rng(0).normal(size=(20, 5))
    return qml.kernels.square_kernel_matrix(points, lambda x, y: overlaps(x, y)[0])


STUDIES = [
    ensemble,
    narrow,
    wide,
    parameter_shift,
    snapshots,
    adapt_vqe,
    adaptive_optimizer,
    metric_tensor,
    kernel_matrix,
]
# `default.qubit` is many times slower than Lightning on these.
_NOT_ON_DEFAULT = (ensemble, wide, adapt_vqe)


def compare(study, devices):
    """The seconds on each device, whose results must agree. Each study starts with no programs."""
    jax.clear_caches()
    results, seconds = [], {}
    for name in devices:
        if name != "default.qubit" or study not in _NOT_ON_DEFAULT:
            start = time.perf_counter()
            results.append(study(name))
            seconds[name] = time.perf_counter() - start
            np.testing.assert_allclose(results[-1], results[0], atol=1e-8)
    return seconds


def main():
    by_name = {study.__name__: study for study in STUDIES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(by_name)}")
    parser.add_argument("--devices", nargs="+", choices=DEVICES, default=DEVICES)
    arguments = parser.parse_args()
    studies, devices = [by_name[name] for name in arguments.studies or by_name], arguments.devices

    # Neither the molecules nor the devices' imports are timed.
    for study, molecule in (adapt_vqe, adapt.hydrogen_chain), (adaptive_optimizer, _four_hydrogens):
        if study in studies:
            molecule()
    for name in devices:
        qml.device(name, wires=1)
    print(f"{'Seconds':<64}", *(f"{name:>16}" for name in devices))
    for study in studies:
        seconds = compare(study, devices)
        cells = (f"{seconds[name]:16.2f}" if name in seconds else " " * 16 for name in devices)
        print(f"{study.__doc__:<64}", *cells, flush=True)


if __name__ == "__main__":
    main()
