"""Evolution under a Hamiltonian, and the Fourier transform."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from qjax._circuit.circuit import Gates, adjoint, ctrl
from qjax._circuit.gates import (
    RX,
    RY,
    RZ,
    SWAP,
    CPhase,
    Diagonal,
    GlobalPhase,
    H,
    IsingXX,
    IsingYY,
    IsingZZ,
    PauliRot,
)
from qjax._circuit.observables import Measurable, Observable, check_observable
from qjax._circuit.repeat import repeat
from qjax._circuit.terms import Terms
from qjax._circuit.values import widen
from qjax._circuit.wires import MAX_CIRCUIT_WIRES, Wires, as_count, check_in_range
from qjax._circuit.word_list import list_words
from qjax._circuit.words import Word
from qjax._readout.observables import measured_bases
from qjax.templates._arguments import WireList, as_angles, wire_list
from qjax.templates._naming import drawn_by_name

MAX_ORDER = 8  # each even order has five times the gates of the last
_NAMED = {"X": RX, "Y": RY, "Z": RZ, "XX": IsingXX, "YY": IsingYY, "ZZ": IsingZZ}


@drawn_by_name
def trotter(hamiltonian: Measurable, time: ArrayLike, steps: int = 1, order: int = 1) -> Gates:
    """`exp(-i H time)` for a Pauli sum, by `steps` steps of the Suzuki formula of `order`.

    `order` is 1, 2, 4, 6 or 8. Terms act in the order written, and a constant is kept as a phase.
    The time and the coefficients get gradients.

    >>> circuit = qj.Circuit(4, qj.templates.trotter(qj.templates.ising(4), 1.0, steps=100))
    >>> circuit
    Circuit(4 wires, 700 gates)
    """
    hamiltonian = _as_hamiltonian(hamiltonian, "hamiltonian of trotter")
    steps = as_count(steps, "steps of trotter", minimum=1)
    if as_count(order, "order of trotter") not in (1, *range(2, MAX_ORDER + 1, 2)):
        raise ValueError(f"order of trotter must be 1, or even up to {MAX_ORDER}, but got {order}.")
    step = as_angles(time, (), "time of trotter") / steps
    if order == 1:
        return repeat(lambda: _product(hamiltonian, step), times=steps)

    def there_and_back(duration: Any) -> Gates:
        return [
            _product(hamiltonian, duration / 2),
            adjoint([_product(hamiltonian, -duration / 2)]),
        ]

    if order == 2:
        return repeat(lambda: there_and_back(step), times=steps)
    # Suzuki's recursion raises the order by two with five copies of the formula, whose shares of
    # the time are chosen so that their leading errors cancel.
    shares = np.ones(1)
    for lower in range(2, order, 2):
        outer = 1 / (4 - 4 ** (1 / (lower + 1)))
        shares = np.kron([outer, outer, 1 - 4 * outer, outer, outer], shares)
    return repeat(lambda: repeat(there_and_back, _scaled(shares, step)), times=steps)


@drawn_by_name
def qaoa(
    cost: Measurable,
    gammas: ArrayLike,
    betas: ArrayLike,
    wires: WireList | None = None,
    mixer: Measurable | None = None,
) -> Gates:
    """H on `wires`, then `exp(-i gamma cost)` and `exp(-i beta mixer)` for each pair of angles.

    `cost` is any diagonal observable, and `wires` defaults to those that it acts on. `mixer`
    defaults to the sum of X on `wires`; the terms of another act one after another.

    >>> cost = qj.templates.maxcut(qj.ring(4))
    >>> circuit = qj.Circuit(4, qj.templates.qaoa(cost, [np.pi / 4], [-np.pi / 8]))
    >>> round(float(qj.expval(circuit, cost)), 3)
    -3.0
    """
    cost = _as_hamiltonian(cost, "cost of qaoa")
    if others := [wire for wire, basis in measured_bases([cost]).items() if basis != "Z"]:
        raise ValueError(
            f"cost of qaoa must be diagonal, made of Z, Projector and DiagonalObservable, but is "
            f"not on wire {min(others)}. For another Hamiltonian, alternate calls of trotter."
        )
    mixer = None if mixer is None else _as_hamiltonian(mixer, "mixer of qaoa")
    on = cost.wires if wires is None else wire_list(wires, "qaoa")
    gammas = as_angles(gammas, ("layers",), "gammas of qaoa")
    betas = as_angles(betas, np.shape(gammas), "betas of qaoa")

    def layer(gamma: Any, beta: Any) -> Gates:
        mix = RX(2 * beta, on) if mixer is None else _product(mixer, beta)
        return [_product(cost, gamma, commutes=True), mix]

    return [H(on), repeat(layer, gammas, betas)]


@drawn_by_name
def qft(wires: WireList) -> Gates:
    """The quantum Fourier transform: on a state's amplitudes, NumPy's `ifft` with `norm="ortho"`.

    >>> qj.Circuit(4, qj.templates.qft(range(4)))
    Circuit(4 wires, 12 gates)
    """
    on = wire_list(wires, "qft")
    gates = []
    for index, wire in enumerate(on):
        later = on[index + 1 :]
        angles = [np.pi / 2 ** (1 + distance) for distance in range(len(later))]
        gates += [H(wire), CPhase(angles, [(control, wire) for control in later])]
    return [gates, SWAP([(on[index], on[-1 - index]) for index in range(len(on) // 2)])]


def _as_hamiltonian(value: Any, what: str) -> Observable:
    check_observable(value, what)
    hamiltonian = value.as_observable()
    check_in_range(hamiltonian.wires, MAX_CIRCUIT_WIRES, what)
    if any(2 in terms.form.array_ranks for terms in hamiltonian.terms):
        raise ValueError(
            f"{what} must be a sum of Pauli words, but holds a Hermitian matrix. "
            "Apply that matrix's exponential with Operator."
        )
    return hamiltonian


def _scaled(values: Any, factor: Any) -> Any:
    """`values * factor`, in the factor's precision: an observable has no say in a state's dtype."""
    if hasattr(factor, "dtype") and not getattr(factor, "weak_type", False):
        values = values.astype(jnp.result_type(factor, float))
    return values * factor


def _product(hamiltonian: Observable, time: Any, commutes: bool = False) -> Gates:
    """`exp(-i time term)` for each term in turn."""
    gates = []
    for has_arrays, run in itertools.groupby(hamiltonian.terms, lambda terms: bool(terms.arrays)):
        if has_arrays:
            gates.append([_table(terms, time) for terms in run])
        else:
            gates.append(_words(list(run), time, commutes))
    return gates


def _letters(word: Word) -> str:
    return "".join(letter for _, letter in word.letters)


def _wires(word: Word) -> Wires:
    return tuple(wire for wire, _ in word.letters)


def _words(all_terms: Sequence[Terms], time: Any, commutes: bool) -> Gates:
    """Neighbouring words with the same letters make one layer."""
    coefficients, words = list_words(all_terms)
    if commutes:
        order = np.argsort([_letters(word) for word in words], kind="stable")
        coefficients, words = coefficients[order], [words[index] for index in order]
    runs = []
    for letters, run in itertools.groupby(words, _letters):
        runs.append((letters, [_wires(word) for word in run]))
    angles = _scaled(coefficients, 2 * time)
    split = jnp.split if isinstance(angles, jax.Array) else np.split
    ends = np.cumsum([len(layer) for _, layer in runs], dtype=int)
    pieces = split(angles, ends[:-1])
    return [_rotations(piece, *run) for piece, run in zip(pieces, runs)]


def _rotations(angles: Any, letters: str, layer: list[Wires]) -> Gates:
    """`exp(-i angle word / 2)` on each tuple of wires. A projector's letter becomes a control."""
    if not letters:
        return GlobalPhase(angles.sum() / 2)
    if letters in _NAMED:
        return _NAMED[letters](angles, layer)
    paulis = [index for index, letter in enumerate(letters) if letter not in "01"]
    if len(paulis) == len(letters):
        return PauliRot(angles, letters, layer)
    word = "".join(letters[index] for index in paulis)
    bits = "".join(letter for letter in letters if letter in "01")
    gates = []
    for index, wires in enumerate(layer):
        targets = tuple(wires[i] for i in paulis)
        rotation = _rotations(angles[index : index + 1], word, [targets])
        gates.append(ctrl([rotation], [wire for wire in wires if wire not in targets], bits))
    return gates


def _table(terms: Terms, time: Any) -> Gates:
    """The evolution under a `DiagonalObservable`, or under a product that has one."""
    values, wires = terms.arrays[0], terms.form.array_wires[0]
    if len(terms.arrays) > 1 or terms.form.words != (Word(()),):
        raise ValueError(
            f"The DiagonalObservable on wires {wires} can be evolved alone, but is in a product. "
            "Write the product as one DiagonalObservable."
        )
    coefficient, _ = list_words([terms])
    return Diagonal(_scaled(coefficient[0] * widen(values), -time), wires)
