"""Workloads with channels: three fixed ones, and random ones."""

import numpy as np

from benchmarks.unseen import _PAIR_GATES, _irregular_gate, _pairs, _pick, _wires
from benchmarks.workloads import Layer, Workload, _ry_rz, chain, ising, ring, singles, weighted_z

CHANNELS = ("DepolarizingChannel", "AmplitudeDamping", "PhaseDamping", "BitFlip", "PhaseFlip")


class Channels(Layer):
    """A layer of one-wire channels. Their rate is its `word`, the argument that is no weight."""

    @property
    def num_angles(self):
        return 0


def channels(name, rate, wires):
    return Channels(name, tuple((wire,) for wire in wires), word=rate)


def _after_each(layer, name, rate):
    """The gates of `layer` one by one, each with a channel on its wires."""
    for wires in layer.wires:
        yield layer._replace(wires=(wires,))
        yield channels(name, rate, wires)


def noisy_vqe(n=10, depth=6, name="noisy_vqe"):
    entangler = _after_each(Layer("CNOT", chain(n)), "DepolarizingChannel", 0.01)
    block = (*_ry_rz(n), *entangler, channels("AmplitudeDamping", 0.005, range(n)))
    return Workload(name, n, 1, (), (block,) * depth, ising(n))


def _noisy_block(n):
    return (
        *_ry_rz(n),
        Layer("CNOT", ring(n)),
        channels("DepolarizingChannel", 0.02, range(n)),
        channels("AmplitudeDamping", 0.01, range(n)),
    )


def noisy_classifier(n=6, batch=64, depth=4):
    prefix = (Layer("RX", singles(n), "data"),)
    return Workload("noisy_classifier", n, batch, prefix, (_noisy_block(n),) * depth, weighted_z(n))


def noisy_reupload(n=5, batch=128, depth=5):
    block = (Layer("RX", singles(n), "data"), *_noisy_block(n))
    return Workload("noisy_reupload", n, batch, (), (block,) * depth, weighted_z(n))


NOISY = {each.name: each for each in (noisy_vqe(), noisy_classifier(), noisy_reupload())}


def draw_noisy(seed):
    """A workload of 4 to 10 wires and a batch of 1 to 256, named after what it holds."""
    rng = np.random.default_rng(seed)
    n = 4 + seed % 7  # Any seven seeds in a row cover every width.
    batch = _pick(rng, [b for b in (1, 4, 16, 64, 256) if b * 4**n <= 1 << 18 or b == 1])
    connectivity = _pick(rng, ["line", "lattice", "long-range", "irregular"])
    mix = _pick(rng, list(_PAIR_GATES))
    observable = _pick(rng, ["one-z", "every-z", "ising"])

    def noise():
        return _pick(rng, CHANNELS), float(rng.uniform(0.002, 0.03))

    embedding = Layer(_pick(rng, ["RX", "RY"]), singles(n), "data")
    prefix = (embedding if batch > 1 else Layer("H", singles(n)),)
    if connectivity == "irregular":
        gates = [_irregular_gate(rng, n, mix) for _ in range(rng.integers(30, 80))]
        blocks = (tuple(layer for gate in gates for layer in _after_each(gate, *noise())),)
    else:
        rotations = _pick(rng, [["RY"], ["RY", "RZ"], ["RX", "RZ"], ["Rot"]])
        entangler = Layer(_pick(rng, _PAIR_GATES[mix]), _pairs(rng, n, connectivity))
        block = [embedding] * (batch > 1 and rng.random() < 0.3)
        block += [Layer(name, singles(n)) for name in rotations]
        block += _after_each(entangler, *noise()) if rng.random() < 0.5 else [entangler]
        block += [channels(*noise(), range(n))]
        blocks = (tuple(block),) * int(rng.integers(2, 6))

    terms = {"one-z": ((1.0, "Z", _wires(rng, n, 1)),), "every-z": weighted_z(n), "ising": ising(n)}
    name = f"{seed}: {n} wires × {batch}, {connectivity}, {mix}, {observable}"
    as_vector = observable == "every-z"
    return Workload(name, n, batch, prefix, blocks, terms[observable], as_vector=as_vector)
