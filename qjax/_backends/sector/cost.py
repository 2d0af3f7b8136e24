"""Seconds for a loss and its gradient, in the sector and on the whole state.

A CPU's rates were fitted to timings on two cores of an AMD Zen 3. Only their ratios matter.
"""

from typing import NamedTuple


class Rates(NamedTuple):
    """For each plane of the state."""

    step: float  # starting the kernels of a tile, or of a pass of phases
    pair: float  # gathering, turning and scattering one pair of amplitudes
    most_pairs: int  # of a tile

    def tile_time(self, lines: int, width: int) -> float:
        return self.step + lines * (1 + width) * self.pair

    def phases_time(self, amplitudes: int, phases: int) -> float:
        return 2 * self.step + amplitudes * (0.6 + 0.02 * phases) * self.pair


# On a CPU, XLA shares a larger tile among threads, at a loss.
CPU = Rates(step=2e-6, pair=11e-9, most_pairs=1 << 10)
# These are from an A100's published rates, and not from timings.
ACCELERATOR = Rates(step=25e-6, pair=0.1e-9, most_pairs=1 << 20)


def dense_time(entries: int, columns: int) -> float:
    """Of filling a matrix, and multiplying so many columns by it."""
    return entries * (0.3e-9 + columns * 0.02e-9)


def sparse_time(entries: int, columns: int) -> float:
    return entries * (2e-9 + columns * 0.6e-9)


def whole_state_time(num_wires: int, planes: int, narrow: int, wide: int, phases: int) -> float:
    """What the fused back end takes at best.

    Args:
        num_wires: Of the state.
        planes: 1 if it stays real, and otherwise 2.
        narrow: The excitations of two wires, of which a window holds several.
        wide: The other excitations, which take a step each.
        phases: The passes of phases.
    """
    per_amplitude = planes * (narrow * 0.7e-9 + wide * 1e-9 + phases * 1e-9)
    return (narrow + wide) * 4e-6 + per_amplitude * 2**num_wires


def whole_words_time(num_wires: int, flips: int) -> float:
    """Of reading words on the whole state, where those with the same flips share a pass."""
    return flips * 0.7e-9 * 2**num_wires
