"""Observables measured as on hardware: turn each wire to a basis, draw shots, average."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._caching import bounded_jit
from qjax._circuit.circuit import Circuit, Gates
from qjax._circuit.gates import RX, RY, Operator
from qjax._circuit.observables import Observable
from qjax._circuit.wires import Wires
from qjax._circuit.word_list import list_words
from qjax._circuit.words import Word, word_masks
from qjax._readout.amplitudes import Marginals
from qjax._runtime.arithmetic import mask_signs
from qjax._shots.bits import draw_bits
from qjax._simulate import Simulation

# A setting has a code for the basis that each wire is read in, and 0 where any basis will do.
_CODES = {"X": 1, "Y": 2, "Z": 4}
_BATCH_OF_OUTCOMES = 1 << 22  # that are turned into eigenvalues at once


class Part(NamedTuple):
    """Words, each of the observable numbered in `owners`, times arrays on other wires."""

    owners: tuple[int, ...]
    words: tuple[Word, ...]
    array_wires: tuple[Wires, ...]


class Numbers(NamedTuple):
    """The numbers of a `Part`."""

    coefficients: Any
    arrays: tuple[Any, ...]


@dataclass(frozen=True)
class Measurement:
    """Estimates observables from a state whose first wires are the `wires` that they act on."""

    parts: tuple[Part, ...]
    count: int
    wires: Wires
    shots: int

    @classmethod
    def of(
        cls, observables: Sequence[Observable], wires: Wires, shots: int
    ) -> tuple["Measurement", list[Numbers]]:
        numbered = [(i, terms) for i, each in enumerate(observables) for terms in each.terms]
        plain = [pair for pair in numbered if not pair[1].arrays]
        parts, numbers = [], []
        for group in filter(None, [plain, *([pair] for pair in numbered if pair[1].arrays)]):
            coefficients, words = list_words([terms for _, terms in group])
            owners = [i for i, terms in group for word in terms.form.words if not word.imaginary]
            if words:
                parts.append(Part(tuple(owners), tuple(words), group[0][1].form.array_wires))
                numbers.append(Numbers(coefficients, group[0][1].arrays))
        return cls(tuple(parts), len(observables), wires, shots), numbers

    @bounded_jit(0, size=lambda self: sum(len(part.words) for part in self.parts))
    def __call__(self, key: Array, state: Array, numbers: list[Numbers]) -> Array:
        """The estimates, on a last axis. Only coefficients and diagonals may be differentiated."""
        diagonal = [i for i, each in enumerate(numbers) if all(a.ndim == 1 for a in each.arrays)]
        # A matrix is read in its own eigenbasis, so it shares its shots with nothing.
        rounds = [diagonal] if diagonal else []
        rounds += [[i] for i in sorted(set(range(len(numbers))) - set(diagonal))]

        def one_state(key: Array, state: Array) -> Array:
            totals = jnp.zeros(self.count, state.real.dtype)
            for own_key, members in zip(jax.random.split(key, len(rounds)), rounds):
                for part, values in self._round(own_key, state, members, numbers):
                    totals = totals.at[np.array(part.owners)].add(values.astype(totals.dtype))
            # Shots see the normalised state. Rounding alone should not disturb exact frequencies.
            norm = jnp.square(jnp.abs(state)).sum()
            return totals * jnp.where(jnp.isclose(norm, 1), 1, norm)

        run, batch = one_state, state.shape[:-1]
        for _ in batch:
            run = jax.vmap(run)
        return run(jax.random.split(key, batch), state)

    def _round(
        self, key: Array, state: Array, members: list[int], numbers: list[Numbers]
    ) -> list[tuple[Part, Array]]:
        """Each word's weighted mean, for the parts numbered `members`."""
        parts, changes = [self.parts[i] for i in members], []

        def eigenvalues(array: Array, wires: Wires) -> Array:
            if array.ndim == 1:
                return array
            values, vectors = jnp.linalg.eigh(array.astype(state.dtype))
            changes.append(Operator(vectors.conj().T, [self.wires.index(w) for w in wires], True))
            return values

        tables = [
            list(map(eigenvalues, numbers[i].arrays, p.array_wires)) for i, p in zip(members, parts)
        ]
        needed = [self._bases(word, part) for part in parts for word in part.words]
        settings, numbers_of_words = _share_settings(np.array(needed))
        chosen = np.split(numbers_of_words, np.cumsum([len(part.words) for part in parts]))
        outcomes = self._outcomes(key, state, changes, settings)
        return [
            (part, numbers[i].coefficients * self._means(part, values, outcomes, rows))
            for i, part, values, rows in zip(members, parts, tables, chosen)
        ]

    def _outcomes(self, key: Array, state: Array, changes: Gates, settings: np.ndarray) -> Array:
        """The basis index of each shot of each setting. Settings are data, so compile once."""
        n, width = len(state).bit_length() - 1, len(self.wires)
        needs = {basis: settings == _CODES[basis] for basis in "XY"}
        on_x, on_y = (np.flatnonzero(needs[basis].any(axis=0)) for basis in "XY")

        def measure(row: tuple[Array, Array, Array]) -> Array:
            key, is_x, is_y = row
            turns = [changes, RY(-np.pi / 2 * is_x, on_x), RX(np.pi / 2 * is_y, on_y)]
            weights = Simulation.of(Circuit(n, turns), state, state.dtype).run(
                Marginals(tuple(range(width)))
            )
            bits, _ = draw_bits(key, weights, self.shots)
            return (bits << np.arange(width, dtype=np.int32)[None, ::-1]).sum(1, dtype=np.int32)

        keys = jax.random.split(key, len(settings))
        return lax.map(measure, (keys, needs["X"][:, on_x], needs["Y"][:, on_y]))

    def _means(self, part: Part, tables: list[Array], outcomes: Array, rows: np.ndarray) -> Array:
        """Each word's mean over its row of `outcomes`."""
        shift = {wire: len(self.wires) - 1 - place for place, wire in enumerate(self.wires)}
        all_masks = (word_masks(word.letters, shift) for word in part.words)
        # In its own basis, an X or a Y is read as a Z.
        masks = np.array([(m.flip | m.signs, m.tested, m.value) for m in all_masks], np.int32)

        def mean(word: tuple[Array, Array]) -> Array:
            own_masks, own_outcomes = word[0], outcomes[word[1]]
            values = mask_signs(own_outcomes, own_masks) * 1.0
            for table, wires in zip(tables, part.array_wires):
                bits = ((own_outcomes >> shift[w] & 1) << i for i, w in enumerate(wires[::-1]))
                values = values * table[sum(bits, jnp.zeros_like(own_outcomes))]
            return values.mean()

        return lax.map(mean, (masks, rows), batch_size=max(1, _BATCH_OF_OUTCOMES // self.shots))

    def _bases(self, word: Word, part: Part) -> list[int]:
        """The setting that one word needs."""
        bases = {wire: letter if letter in "XY" else "Z" for wire, letter in word.letters}
        bases |= {wire: "Z" for wires in part.array_wires for wire in wires}
        return [_CODES[bases[wire]] if wire in bases else 0 for wire in self.wires]


def _share_settings(needed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Adds each word to the first setting that agrees with it: the settings, and each word's."""
    places = 1 << np.arange(needed.shape[1])
    # One bit a wire, for each basis. Two settings clash where both read a wire, but differently.
    wanted = np.stack([(needed == code) @ places for code in _CODES.values()], axis=1)
    taken, count, chosen = np.zeros_like(wanted.T), 0, np.zeros(len(needed), np.int32)
    settings = np.zeros_like(needed)
    for index, (x, y, z) in enumerate(wanted):
        on_x, on_y, on_z = taken[:, : count + 1]
        clashes = (on_x & (y | z)) | (on_y & (x | z)) | (on_z & (x | y))
        chosen[index] = first = (clashes == 0).argmax()
        taken[:, first] |= (x, y, z)
        settings[first] |= needed[index]
        count = max(count, first + 1)
    return settings[:count], chosen
