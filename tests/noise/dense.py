"""Independent answers for noise: PennyLane's Kraus operators, on a density matrix in NumPy."""

import itertools
from typing import NamedTuple

import numpy as np
import pennylane as qml

import qjax as qj
from tests import oracle

# Each channel's wires, and its valid rates from a vector of numbers between 0 and 1.
CHANNELS = {
    **dict.fromkeys(
        ["BitFlip", "PhaseFlip", "DepolarizingChannel", "AmplitudeDamping", "PhaseDamping"],
        (1, lambda r: (r[0],)),
    ),
    "GeneralizedAmplitudeDamping": (1, lambda r: (r[0], r[1])),
    "ResetError": (1, lambda r: (r[0] / 2, r[1] / 2)),
    "ThermalRelaxationError": (1, lambda r: (r[0], 1 + r[1], 0.2 + 1.8 * r[2], r[3])),
    "ReadoutError": (1, lambda r: (r[0], r[1])),
    "Reset": (1, lambda r: ()),
    "PauliError": (None, lambda r: (r[0],)),
    "PauliChannel": (None, lambda r: (r[0],)),
    "Channel": (None, lambda r: (r[0],)),
}


class ChannelSpec(NamedTuple):
    """As `oracle.Spec`. Its rates are made from the same vector as the angles."""

    name: str
    wires: tuple
    slots: tuple
    extra: object = None

    def _arguments(self, angles):
        rates = CHANNELS[self.name][1]([1 / (3 + angles[slot] ** 2) for slot in self.slots])
        if self.name == "PauliError":
            return self.extra, *rates
        if self.name == "PauliChannel":
            return (rates[0] * self.extra[0] + (1 - rates[0]) * self.extra[1],)
        if self.name == "Channel":
            return (rates[0] ** 0.5 * self.extra[0] + (1 - rates[0]) ** 0.5 * self.extra[1],)
        return rates

    def gate(self, angles):
        return getattr(qj, self.name)(*self._arguments(angles), self.wires)

    def kraus(self, angles):
        arguments = self._arguments(angles)
        if self.name == "Channel":
            return arguments[0]
        if self.name == "PauliChannel":
            words = map("".join, itertools.product("IXYZ", repeat=len(self.wires)))
            matrices = (oracle.dense([(1, w, range(len(w)))], len(w)) for w in words)
            return [np.sqrt(p) * matrix for p, matrix in zip(arguments[0], matrices)]
        if self.name in ("Reset", "ReadoutError"):
            up, down = arguments or (0, 1)
            chances = np.array([1 - up, down, up, 1 - down])
            return np.diag(np.sqrt(chances)).reshape(4, 2, 2)
        # PennyLane adds 1e-14 under each root.
        return self.pennylane(angles).kraus_matrices()

    def pennylane(self, angles):
        return getattr(qml, self.name)(*self._arguments(angles), wires=self.wires)


def random_channel(rng, n, num_angles, name, width=None):
    width = CHANNELS[name][0] or width or int(rng.integers(1, min(n, 2) + 1))
    size = 2**width

    def two_sets():
        """Two channels' Kraus operators, each with zeros where the other has its own."""
        first, second = oracle.random_unitary(rng, 2 * size), oracle.random_unitary(rng, size)
        stack = np.concatenate([first[:, :size], second]).reshape(3, size, size)
        return stack * np.array([[1, 1, 0], [0, 0, 1]])[..., None, None]

    extra = {
        "PauliError": lambda: "".join(rng.choice(list("IXYZ"), width)),
        "PauliChannel": lambda: rng.dirichlet(np.ones(size * size), 2),
        "Channel": two_sets,
    }.get(name, lambda: None)()
    wires = tuple(map(int, rng.permutation(n)[:width]))
    return ChannelSpec(name, wires, tuple(map(int, rng.integers(num_angles, size=4))), extra)


def with_random_channels(rng, specs, n, num_angles, names=tuple(CHANNELS)):
    noisy = []
    for spec in specs:
        noisy.append(spec)
        if rng.random() < 0.5:
            noisy.append(random_channel(rng, n, num_angles, rng.choice(names)))
    return noisy


def apply(operators, wires, rho):
    n = len(rho).bit_length() - 1
    columns = [n + wire for wire in wires]
    flat = (oracle.apply(k.conj(), columns, oracle.apply(k, wires, rho.ravel())) for k in operators)
    return sum(flat).reshape(rho.shape)


def run(specs, n, angles, initial=None):
    rho = np.diag(np.eye(1, 2**n, dtype=complex)[0]) if initial is None else initial
    angles = np.asarray(angles)
    for spec in specs:
        if isinstance(spec, ChannelSpec):
            rho = apply(spec.kraus(angles), spec.wires, rho)
        else:
            rho = apply([spec.matrix(angles)], spec.controls + spec.wires, rho)
    return rho


def random_density(rng, n, batch=()):
    vectors = oracle.random_state(rng, 2 * n, batch).reshape(*batch, 2**n, 2**n)
    return vectors @ vectors.conj().mT


def reduced(rho, wires):
    return qml.math.reduce_dm(rho, list(wires))
