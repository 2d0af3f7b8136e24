"""Observables measured as on hardware: turn each wire to a basis, draw shots, average."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._circuit.circuit import Circuit, Gates
from qjax._circuit.gates import RX, RY, Operator
from qjax._circuit.observables import Observable
from qjax._circuit.wires import Wires
from qjax._circuit.word_list import list_words
from qjax._circuit.words import Word, word_masks
from qjax._shots.bits import draw_bits
from qjax._simulate import Simulation

Setting = dict[int, str]  # the basis that each wire is read in; Z for the others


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

    @functools.partial(jax.jit, static_argnums=0)
    def __call__(self, key: Array, state: Array, numbers: list[Numbers]) -> Array:
        """The estimates, on a last axis. Only coefficients and diagonals may be differentiated."""
        diagonal = [i for i, each in enumerate(numbers) if all(a.ndim == 1 for a in each.arrays)]
        # A matrix is read in its own eigenbasis, so it shares its shots with nothing.
        rounds = [diagonal] * bool(diagonal) + [
            [i] for i in range(len(numbers)) if i not in diagonal
        ]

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
        settings: list[Setting] = []
        chosen = [[_join(settings, word, part) for word in part.words] for part in parts]
        outcomes = self._outcomes(key, state, changes, settings)
        return [
            (part, numbers[i].coefficients * self._means(part, values, outcomes[np.array(rows)]))
            for i, part, values, rows in zip(members, parts, tables, chosen)
        ]

    def _outcomes(self, key: Array, state: Array, changes: Gates, settings: list[Setting]) -> Array:
        """The basis index of each shot of each setting. Settings are data, so compile once."""
        n, width = len(state).bit_length() - 1, len(self.wires)
        needs = {b: np.array([[s.get(w) == b for w in self.wires] for s in settings]) for b in "XY"}
        on_x, on_y = (np.flatnonzero(needs[basis].any(axis=0)) for basis in "XY")

        def measure(row: tuple[Array, Array, Array]) -> Array:
            key, is_x, is_y = row
            turns = [changes, RY(-np.pi / 2 * is_x, on_x), RX(np.pi / 2 * is_y, on_y)]
            squares = Simulation.of(Circuit(n, turns), state, state.dtype).run(_squares)
            bits, _ = draw_bits(key, squares.reshape(1 << width, -1).sum(axis=1), self.shots)
            return (bits << np.arange(width, dtype=np.int32)[None, ::-1]).sum(1, dtype=np.int32)

        keys = jax.random.split(key, len(settings))
        return lax.map(measure, (keys, needs["X"][:, on_x], needs["Y"][:, on_y]))

    def _means(self, part: Part, tables: list[Array], outcomes: Array) -> Array:
        """Each word's mean over its row of `outcomes`."""
        shift = {wire: len(self.wires) - 1 - place for place, wire in enumerate(self.wires)}
        masks = np.array([word_masks(word.letters, shift)[:4] for word in part.words], np.int32)
        flip, signs, tested, value = masks.T[:, :, None]
        odd = lax.population_count(outcomes & (flip | signs)) & 1
        values = jnp.where(outcomes & tested == value, 1.0 - 2 * odd, 0)
        for table, wires in zip(tables, part.array_wires):
            bits = ((outcomes >> shift[wire] & 1) << i for i, wire in enumerate(wires[::-1]))
            values = values * table[sum(bits, jnp.zeros_like(outcomes))]
        return values.mean(axis=1)


def _squares(planes: Array, wires: Wires, arrays: Any) -> Array:
    return jnp.square(planes).reshape(2, -1).sum(axis=0)


def _join(settings: list[Setting], word: Word, part: Part) -> int:
    """Adds a word to the first setting that agrees with it, or to a new one, and says which."""
    bases = {wire: letter if letter in "XY" else "Z" for wire, letter in word.letters}
    bases |= {wire: "Z" for wires in part.array_wires for wire in wires}
    for index, setting in enumerate(settings):
        if all(setting.get(wire, basis) == basis for wire, basis in bases.items()):
            setting.update(bases)
            return index
    settings.append(bases)
    return len(settings) - 1
