"""Observables measured as on hardware: turn each wire to a basis, draw shots, average."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjax._arrays.signs import mask_signs
from qjax._backends.choice import Simulation
from qjax._backends.protocol import over_states
from qjax._caching import bounded_jit
from qjax._circuit.circuit import Circuit, Gates
from qjax._circuit.gates import RX, RY, Operator
from qjax._circuit.mixed import DensityMatrix, batch_shape, squared_norm
from qjax._circuit.wires import Wires
from qjax._circuit.words import Word, word_masks
from qjax._readout.amplitudes import Marginals
from qjax._readout.observables import Numbers, Product, Sum, count_words
from qjax._shots.bits import draw_bits

# A setting has a code for the basis that each wire is read in, and 0 where any basis will do.
_CODES = {"X": 1, "Y": 2, "Z": 4}
# So many outcomes are turned into eigenvalues at once, which bounds the temporary arrays.
_BATCH_OF_OUTCOMES = 1 << 22


State = Array | DensityMatrix


def _dtype(state: State) -> np.dtype:
    return (state.matrix if isinstance(state, DensityMatrix) else state).dtype


class _Owned(NamedTuple):
    owners: tuple[int, ...]  # the number of the observable that each word belongs to
    product: Product


@dataclass(frozen=True)
class Measurement:
    """Estimates observables from a state whose first wires are the `wires` that they act on."""

    observables: tuple[Sum, ...]
    wires: Wires
    shots: int

    @bounded_jit(0, size=lambda self: count_words(self.observables))
    def __call__(self, key: Array, state: State, numbers: Numbers) -> Array:
        """The estimates, on a last axis. Only coefficients and diagonals may be differentiated."""
        rounds, weights = self._rounds(numbers), numbers.weights(np.finfo(_dtype(state)).dtype)

        def one_state(state: State, key: Array) -> Array:
            totals = jnp.zeros(len(self.observables), weights.dtype)
            for own_key, members in zip(jax.random.split(key, len(rounds)), rounds):
                all_means = self._round(own_key, state, members, numbers.arrays)
                for (owners, product), means in zip(members, all_means):
                    terms = weights[np.array(product.rows)] * means.astype(weights.dtype)
                    totals = totals.at[np.array(owners)].add(terms)
            # Shots see the normalised state. Rounding alone should not disturb exact frequencies.
            norm = squared_norm(state)
            return totals * jnp.where(jnp.isclose(norm, 1), 1, norm)

        return over_states(one_state, state, jax.random.split(key, batch_shape(state)))

    def _rounds(self, numbers: Numbers) -> list[list[_Owned]]:
        """The products that share their settings. All plain words count as one product.

        A matrix is read in its own eigenbasis, so it shares its shots with nothing.
        """
        owners, words, rows = [], [], []
        shared, alone = [], []
        for owner, observable in enumerate(self.observables):
            for product in observable:
                owned = _Owned((owner,) * len(product.words), product)
                if not product.arrays:
                    owners += owned.owners
                    words += product.words
                    rows += product.rows
                elif all(numbers.arrays[index].ndim == 1 for index in product.arrays):
                    shared.append(owned)
                else:
                    alone.append([owned])
        if words:
            shared.insert(0, _Owned(tuple(owners), Product(tuple(words), tuple(rows))))
        return [shared, *alone] if shared else alone

    def _round(
        self, key: Array, state: State, members: list[_Owned], arrays: list[Array]
    ) -> list[Array]:
        """For each product, each word's mean."""
        products = [member.product for member in members]
        changes = []  # the gates that take each matrix's eigenbasis to the computational one

        def eigenvalues(index: int, wires: Wires) -> Array:
            if arrays[index].ndim == 1:
                return arrays[index]
            values, vectors = jnp.linalg.eigh(arrays[index].astype(_dtype(state)))
            places = [self.wires.index(wire) for wire in wires]
            changes.append(Operator(vectors.conj().T, places, unitary=True))
            return values

        spectra = [list(map(eigenvalues, each.arrays, each.array_wires)) for each in products]
        needed = [self._bases(word, product) for product in products for word in product.words]
        settings, chosen = _share_settings(np.array(needed))
        outcomes = self._outcomes(key, state, changes, settings)
        by_product = np.split(chosen, np.cumsum([len(product.words) for product in products]))
        return [
            self._means(product, own_spectra, outcomes, rows)
            for product, own_spectra, rows in zip(products, spectra, by_product)
        ]

    def _outcomes(self, key: Array, state: State, changes: Gates, settings: np.ndarray) -> Array:
        """The basis index of each shot of each setting. Settings are data, so compile once."""
        width = len(self.wires)
        n = width if isinstance(state, DensityMatrix) else len(state).bit_length() - 1
        needs = {basis: settings == _CODES[basis] for basis in "XY"}
        on_x = np.flatnonzero(needs["X"].any(axis=0))
        on_y = np.flatnonzero(needs["Y"].any(axis=0))

        def measure(row: tuple[Array, Array, Array]) -> Array:
            key, is_x, is_y = row
            # The setting is traced, so a wire that it reads in Z is rotated by an angle of zero.
            rotations = [changes, RY(-np.pi / 2 * is_x, on_x), RX(np.pi / 2 * is_y, on_y)]
            simulation = Simulation(Circuit(n, rotations), state, _dtype(state))
            read = tuple(range(width))
            weights = simulation.run(Marginals(read), dict.fromkeys(read, "Z"))
            bits, _ = draw_bits(key, weights, self.shots)
            shifts = np.arange(width, dtype=np.int32)[None, ::-1]
            return (bits << shifts).sum(1, dtype=np.int32)

        keys = jax.random.split(key, len(settings))
        return lax.map(measure, (keys, needs["X"][:, on_x], needs["Y"][:, on_y]))

    def _means(
        self, product: Product, spectra: list[Array], outcomes: Array, rows: np.ndarray
    ) -> Array:
        """Each word's mean over its row of `outcomes`."""
        shift = {wire: len(self.wires) - 1 - place for place, wire in enumerate(self.wires)}
        all_masks = (word_masks(word.letters, shift) for word in product.words)
        # In its own basis, an X or a Y is read as a Z.
        masks = np.array([(m.flip | m.signs, m.tested, m.value) for m in all_masks], np.int32)

        def mean(word: tuple[Array, Array]) -> Array:
            own_masks, row = word
            own_outcomes = outcomes[row]
            values = mask_signs(own_outcomes, own_masks) * 1.0
            for spectrum, wires in zip(spectra, product.array_wires):
                index = jnp.zeros_like(own_outcomes)
                for place, wire in enumerate(reversed(wires)):
                    bit = (own_outcomes >> shift[wire]) & 1
                    index = index + (bit << place)
                values = values * spectrum[index]
            return values.mean()

        return lax.map(mean, (masks, rows), batch_size=max(1, _BATCH_OF_OUTCOMES // self.shots))

    def _bases(self, word: Word, product: Product) -> list[int]:
        """The setting that one word needs."""
        letters = word.without_identities().letters
        bases = {wire: letter if letter in "XY" else "Z" for wire, letter in letters}
        bases |= {wire: "Z" for wires in product.array_wires for wire in wires}
        return [_CODES[bases[wire]] if wire in bases else 0 for wire in self.wires]


def _share_settings(needed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Adds each word to the first setting that agrees with it: the settings, and each word's."""
    places = 1 << np.arange(needed.shape[1])
    # One bit a wire, for each basis. Two settings clash where both read a wire, but differently.
    wanted = np.stack([(needed == code) @ places for code in _CODES.values()], axis=1)
    taken = np.zeros_like(wanted.T)
    chosen = np.zeros(len(needed), np.int32)
    count = 0
    settings = np.zeros_like(needed)
    for index, (x, y, z) in enumerate(wanted):
        # The setting after the last one in use is empty, so every word finds a place.
        on_x, on_y, on_z = taken[:, : count + 1]
        clashes = (on_x & (y | z)) | (on_y & (x | z)) | (on_z & (x | y))
        first = (clashes == 0).argmax()
        chosen[index] = first
        taken[:, first] |= (x, y, z)
        settings[first] |= needed[index]
        count = max(count, first + 1)
    return settings[:count], chosen
