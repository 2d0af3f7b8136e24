"""Independent answers for dynamic circuits: a density matrix for each value of the bits."""

from typing import NamedTuple

import numpy as np

import qjax as qj
from tests import oracle
from tests.noise import dense

NAMES = ("a", "b", "c")
GATES = ("RY", "RX", "RZ", "H", "CNOT", "CZ", "CRY", "IsingZZ", "SWAP")
_KEEP = np.diag([1, 0]), np.diag([0, 1])
_TO_ZERO = np.diag([1, 0]), np.array([[0, 1], [0, 0]])


class MeasureSpec(NamedTuple):
    wire: int
    name: str
    reset: bool = False
    postselect: int | None = None

    def gate(self, angles):
        return qj.Measure(*self)


class CondSpec(NamedTuple):
    names: tuple
    table: np.ndarray  # with an axis for each bit
    then: list
    otherwise: list

    def gate(self, angles):
        branches = ([spec.gate(angles) for spec in each] for each in (self.then, self.otherwise))
        return qj.cond(self.names, *branches, when=lambda *bits: self.table[bits])


class RepeatSpec(NamedTuple):
    """Pass i has the angles times `scales[i]`."""

    body: list
    scales: np.ndarray

    def gate(self, angles):
        return qj.repeat(
            lambda scale: [spec.gate(scale * angles) for spec in self.body], self.scales
        )


def random_specs(rng, n, count, num_angles, known, channels=(), postselects=False, depth=0):
    """`known` is the list of the bits measured so far, which this adds to."""
    specs = []

    def inner():
        size = int(rng.integers(0, 5))
        return random_specs(rng, n, size, num_angles, known, channels, postselects, depth + 1)

    for draw in rng.random(count):
        if draw < 0.25:
            outcome = int(rng.integers(2)) if postselects and rng.random() < 0.25 else None
            spec = MeasureSpec(
                int(rng.integers(n)), str(rng.choice(NAMES)), rng.random() < 0.4, outcome
            )
            if outcome is not None:  # This makes either outcome possible.
                specs.append(oracle.Spec("RY", (spec.wire,), (0,)))
            specs.append(spec)
            known += [spec.name] if spec.name not in known else []
        elif draw < 0.45 and known and depth < 2:
            names = tuple(map(str, rng.permutation(known)[: rng.integers(1, 4)]))
            specs.append(CondSpec(names, rng.random((2,) * len(names)) < 0.5, inner(), inner()))
        elif 0.45 <= draw < 0.53 and depth < 2:
            specs.append(RepeatSpec(inner(), rng.uniform(0.5, 1.5, rng.integers(1, 4))))
        elif draw > 0.88 and channels:
            specs.append(dense.random_channel(rng, n, num_angles, rng.choice(channels)))
        else:
            specs += oracle.random_specs(rng, n, 1, num_angles, GATES)
    return specs


def _add(branches, bits, rho):
    key = tuple(sorted(bits.items()))
    branches[key] = branches.get(key, 0) + rho


def _run(specs, n, angles, branches):
    for spec in specs:
        if isinstance(spec, RepeatSpec):
            for scale in spec.scales:
                branches = _run(spec.body, n, scale * angles, branches)
            continue
        after = {}
        for key, rho in branches.items():
            bits = dict(key)
            if isinstance(spec, MeasureSpec):
                for outcome in (0, 1) if spec.postselect is None else (spec.postselect,):
                    operator = (_TO_ZERO if spec.reset else _KEEP)[outcome]
                    _add(
                        after,
                        bits | {spec.name: outcome},
                        dense.apply([operator], (spec.wire,), rho),
                    )
            elif isinstance(spec, CondSpec):
                holds = spec.table[tuple(bits.get(name, 0) for name in spec.names)]
                taken = _run(spec.then if holds else spec.otherwise, n, angles, {key: rho})
                for new_key, new_rho in taken.items():
                    _add(after, dict(new_key), new_rho)
            else:
                _add(after, bits, dense.run([spec], n, angles, rho))
        branches = after
    return branches


def run(specs, n, angles, initial=None):
    """Pairs of the bits and their share of the normalised final state."""
    branches = _run(specs, n, np.asarray(angles), {(): dense.run([], n, angles, initial)})
    norm = np.trace(sum(branches.values())).real
    return [(dict(key), rho / norm) for key, rho in branches.items()]


def chances(branches, outputs):
    """Of wires and bits together, as `probs` gives them."""
    found = np.zeros((2,) * len(outputs))
    for bits, rho in branches:
        n = len(rho).bit_length() - 1
        for index, chance in enumerate(rho.diagonal().real):
            values = dict(enumerate(map(int, f"{index:0{n}b}"))) | bits
            found[tuple(values.get(output, 0) for output in outputs)] += chance
    return found.ravel()
