"""Gates and observables in the other forms that some simulators take."""

import collections

import numpy as np

_EXCITED = {
    "XXXY": 1,
    "XXYX": 1,
    "XYXX": -1,
    "XYYY": 1,
    "YXXX": -1,
    "YXYY": 1,
    "YYXY": -1,
    "YYYX": -1,
}
_WORDS = {
    **{f"R{axis}": {axis: 1} for axis in "XYZ"},
    **{f"CR{axis}": {f"I{axis}": 0.5, f"Z{axis}": -0.5} for axis in "XYZ"},
    **{f"Ising{word}": {word: 1} for word in ("XX", "YY", "ZZ")},
    "SingleExcitation": {"XY": -0.5, "YX": 0.5},
    "DoubleExcitation": {word: -sign / 8 for word, sign in _EXCITED.items()},
}


def pauli_rotations(gate):
    """`(word, wires, scale, angle's index)` for each factor `exp(-i scale angle word / 2)`."""
    if gate.name == "Rot":
        return [(axis, gate.wires, 1, index) for axis, index in zip("ZYZ", gate.angles)]
    words = {gate.word: 1} if gate.word else _WORDS[gate.name]
    return [
        (word.replace("I", ""), gate.wires[word.count("I") :], scale, gate.angles[0])
        for word, scale in words.items()
    ]


def ladder_order(wires):
    """A fermionic excitation is `exp(angle (T - T†) / 2)`, where T fills and then empties these."""
    half = len(wires) // 2
    return (*wires[half:], *wires[:half])


def has_many_words(workload):
    """Whether the observable is applied faster as a sparse matrix than word by word."""
    return len(workload.terms) > 100


def sparse_matrix(workload):
    """The observable in compressed rows. Words that flip the same bits share their entries."""
    from scipy import sparse

    n, by_flips = workload.wires, collections.defaultdict(list)

    def mask(word, wires, letters):
        return sum(1 << (n - 1 - wire) for letter, wire in zip(word, wires) if letter in letters)

    for coefficient, word, wires in workload.terms:
        factor = np.complex64(coefficient * (-1j) ** word.count("Y"))
        by_flips[mask(word, wires, "XY")].append((factor, mask(word, wires, "YZ")))
    rows, parts = np.arange(2**n, dtype=np.int32), []
    for flips, words in by_flips.items():
        values = sum(np.where(np.bitwise_count(rows & z) & 1, -f, f) for f, z in words)
        kept = rows[np.abs(values) > 1e-8]
        parts.append((values[kept], kept, kept ^ flips))
    values, rows, columns = map(np.concatenate, zip(*parts))
    return sparse.csr_matrix((values, (rows, columns)), shape=(2**n, 2**n))
