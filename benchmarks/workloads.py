"""Workloads as plain data, which each simulator builds in its own way."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

ANGLES = {"Rot": 3, **dict.fromkeys(["H", "X", "CNOT", "CZ", "SWAP", "Toffoli"], 0)}


class Layer(NamedTuple):
    """Gates of one type. They take the next weights of their block, or the sample's features."""

    name: str
    wires: tuple
    angles: str = "each"  # a weight for "each" gate, one "shared" by all, or the "data"
    word: str = ""

    @property
    def num_angles(self):
        return ANGLES.get(self.name, 1)

    @property
    def stride(self):
        """The weights that one of its angles takes."""
        return {"each": len(self.wires), "shared": 1, "data": 0}[self.angles]


class Gate(NamedTuple):
    name: str
    wires: tuple
    angles: tuple  # indices into the flat weights followed by the features
    word: str


@dataclass(frozen=True, eq=False)
class Molecule:
    """Integrals over spatial orbitals, in the chemists' order."""

    electrons: int
    one_body: np.ndarray
    two_body: np.ndarray

    @property
    def mean_energy(self):
        """Over all basis states. It is the constant that the Hamiltonian's words leave out."""
        coulomb, exchange = np.einsum("ppqq", self.two_body), np.einsum("pqqp", self.two_body)
        return np.trace(self.one_body) + coulomb / 2 - exchange / 4


@dataclass(frozen=True)
class Workload:
    """`prefix`, then `blocks`, a row of weights each. The loss is the batch mean of `terms`."""

    name: str
    wires: int
    batch: int
    prefix: tuple
    blocks: tuple
    terms: tuple  # (coefficient, word, wires)
    amplitude_inputs: bool = False
    as_vector: bool = False  # whether a model would read the terms out one by one
    molecule: Molecule | None = None  # whose Hamiltonian `terms` is
    shots: int = 1000

    @property
    def is_uccsd(self):
        return self.blocks[0][0].name == "FermionicExcitation"

    @property
    def row_size(self):
        return max(sum(layer.num_angles * layer.stride for layer in b) for b in self.blocks)

    @property
    def is_periodic(self):
        return len(self.blocks) > 1 and len(set(self.blocks)) == 1

    def inputs(self):
        """Seeded weights, `(blocks, row_size)`, and samples, `(batch, features)`."""
        rng = np.random.default_rng(0)
        weights = rng.uniform(-1, 1, (len(self.blocks), self.row_size))
        data = rng.normal(size=(self.batch, 2**self.wires if self.amplitude_inputs else self.wires))
        if self.amplitude_inputs:
            data /= np.linalg.norm(data, axis=1, keepdims=True)
        return weights.astype(np.float32), data.astype(np.float32)

    def angles_by_sample(self):
        """For each sample, the numbers that a `Gate`'s indices point to."""
        weights, data = self.inputs()
        return [[*weights.ravel().tolist(), *x.tolist()] for x in data]

    def refuse_uccsd(self):
        if self.is_uccsd:
            raise NotImplementedError("UCCSD is left to the simulators that are made for it")

    def gates(self):
        row_size = self.row_size
        for index, block in [(0, self.prefix), *enumerate(self.blocks)]:
            start = index * row_size
            for layer in block:
                for number, wires in enumerate(layer.wires):
                    first = start + number * (layer.angles == "each")
                    if layer.angles == "data":
                        first = len(self.blocks) * row_size + wires[0]
                    angles = tuple(first + k * layer.stride for k in range(layer.num_angles))
                    yield Gate(layer.name, wires, angles, layer.word)
                start += layer.num_angles * layer.stride


def singles(n):
    return tuple((q,) for q in range(n))


def chain(n):
    return tuple((q, q + 1) for q in range(n - 1))


def ring(n, step=1):
    return tuple((q, (q + step) % n) for q in range(n))


def weighted_z(n):
    return tuple((1 + q / n, "Z", (q,)) for q in range(n))


def ising(n):
    return (*((-1.0, "ZZ", pair) for pair in chain(n)), *((-0.7, "X", q) for q in singles(n)))


def _ry_rz(n):
    return Layer("RY", singles(n)), Layer("RZ", singles(n))


def tiny_vqc(n=8, batch=32, depth=3):
    """fastQML's TinyVQC."""
    block = (*_ry_rz(n), Layer("CRY", chain(n)), Layer("Toffoli", ((0, 1, 2),)))
    return Workload(
        "tiny_vqc", n, batch, (), (block,) * depth, weighted_z(n), amplitude_inputs=True
    )


def classifier(n=12, batch=64, depth=6):
    blocks = tuple(
        (Layer("Rot", singles(n)), Layer("CNOT", ring(n, index % (n - 1) + 1)))
        for index in range(depth)
    )
    return Workload(
        "classifier", n, batch, (Layer("RY", singles(n), "data"),), blocks, weighted_z(n)
    )


def reupload(n=8, batch=256, depth=6):
    block = (Layer("RX", singles(n), "data"), *_ry_rz(n), Layer("CZ", ring(n)))
    return Workload("reupload", n, batch, (), (block,) * depth, weighted_z(n))


def vqe(n=20, depth=8, name="vqe"):
    return Workload(name, n, 1, (), ((*_ry_rz(n), Layer("CNOT", chain(n))),) * depth, ising(n))


def qaoa(n=20, depth=6):
    edges = ring(n) + tuple((q, q + n // 2) for q in range(n // 2))
    block = (Layer("IsingZZ", edges, "shared"), Layer("RX", singles(n), "shared"))
    cut = tuple((0.5, "ZZ", edge) for edge in edges)
    return Workload("qaoa", n, 1, (Layer("H", singles(n)),), (block,) * depth, cut)


def real(n=18, depth=8):
    block = (Layer("RY", singles(n)), Layer("CNOT", ring(n)))
    return Workload("real", n, 1, (), (block,) * depth, ising(n))


def real_amplitudes(n=16, depth=3):
    """Qiskit's `real_amplitudes` with its defaults, among them the reversed chain of CNOTs."""
    rotations = Layer("RY", singles(n))
    blocks = ((rotations, Layer("CNOT", chain(n)[::-1])),) * depth
    return Workload("real_amplitudes", n, 1, (), (*blocks, (rotations,)), ising(n))


STANDARD = {
    workload.name: workload
    for workload in (tiny_vqc(), classifier(), reupload(), vqe(), qaoa(), vqe(10, 100, "deep"))
}
