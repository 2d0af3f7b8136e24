"""Rotations as products of commuting Pauli rotations, for simulators that lack them."""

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
