"""Random workloads, to find the circuits on which the compiler does worst."""

import itertools

import numpy as np

from benchmarks.workloads import Layer, Workload, chain, ring, singles, weighted_z

_PAIR_GATES = {
    "fixed": ["CNOT", "CZ"],
    "controlled": ["CRX", "CRY", "CRZ"],
    "pauli": ["IsingXX", "IsingYY", "IsingZZ"],
    "fermionic": ["SingleExcitation"],
}


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _wires(rng, n, count):
    return tuple(map(int, rng.choice(n, count, replace=False)))


def _pairs(rng, n, connectivity):
    if connectivity == "line":
        return _pick(rng, [chain(n), ring(n), chain(n)[::2] + chain(n)[1::2]])
    if connectivity == "lattice":
        side = round(n**0.5)
        across = tuple(pair for pair in chain(n) if pair[1] % side)
        return across + tuple((q, q + side) for q in range(n - side))
    if n <= 8:
        return tuple(itertools.combinations(range(n), 2))
    return ring(n, int(rng.integers(2, n // 2)))


def _irregular_gate(rng, n, mix):
    if rng.random() < 0.35:
        return Layer(_pick(rng, ["RX", "RY", "RZ", "H"]), (_wires(rng, n, 1),))
    if mix == "fermionic" and rng.random() < 0.6:
        return Layer("DoubleExcitation", (_wires(rng, n, 4),))
    if mix == "pauli" and rng.random() < 0.6:
        word = "".join(rng.choice(list("XYZ"), rng.integers(2, min(n, 6) + 1)))
        return Layer("PauliRot", (_wires(rng, n, len(word)),), word=word)
    return Layer(_pick(rng, _PAIR_GATES[mix]), (_wires(rng, n, 2),))


def _chemistry(rng, n, count):
    """Words shaped like a Jordan–Wigner Hamiltonian's: ZZ, and strings between X and Y ends."""
    terms = {("ZZ", pair) for pair in itertools.combinations(range(n), 2)}
    for _ in range(count // 4):
        ends = sorted(_wires(rng, n, 4))
        wires = (*range(ends[0], ends[1] + 1), *range(ends[2], ends[3] + 1))
        for letters in map(iter, ["XXYY", "YYXX", "XYYX", "YXXY"]):
            terms.add(("".join(next(letters) if q in ends else "Z" for q in wires), wires))
    return tuple((float(rng.normal() / n), *term) for term in sorted(terms))


def draw(seed):
    """A workload of 4 to 22 wires and a batch of 1 to 4,096, named after what it holds."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(4, 23))
    batch = _pick(
        rng, [b for b in (1, 1, 4, 16, 64, 256, 1024, 4096) if b << n <= 1 << 18 or b == 1]
    )
    connectivity = _pick(rng, ["line", "lattice", "long-range", "irregular"])
    mix = _pick(rng, list(_PAIR_GATES))
    observable = _pick(rng, ["one-z", "every-z", "chemistry"][: 2 + (batch << n <= 1 << 16)])

    embedding = Layer(_pick(rng, ["RX", "RY"]), singles(n), "data")
    prefix = (embedding if batch > 1 else Layer("H", singles(n)),)
    if connectivity == "irregular":
        count = int(rng.integers(60, 400 if n < 18 else 150))
        blocks = (tuple(_irregular_gate(rng, n, mix) for _ in range(count)),)
    else:
        rotations = _pick(rng, [["RY"], ["RY", "RZ"], ["RX", "RZ"], ["Rot"]])
        block = [embedding] * (batch > 1 and rng.random() < 0.3)
        block += [Layer(name, singles(n)) for name in rotations]
        block += [Layer(_pick(rng, _PAIR_GATES[mix]), _pairs(rng, n, connectivity))]
        blocks = (tuple(block),) * int(rng.integers(2, 11 if n < 18 else 5))

    terms = {
        "one-z": lambda: ((1.0, "Z", _wires(rng, n, 1)),),
        "every-z": lambda: weighted_z(n),
        "chemistry": lambda: _chemistry(rng, n, min(1000, n**3 // 2)),
    }[observable]()
    name = f"{seed}: {n} wires × {batch}, {connectivity}, {mix}, {observable}"
    return Workload(name, n, batch, prefix, blocks, terms, as_vector=observable == "every-z")
