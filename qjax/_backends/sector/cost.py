"""Seconds for a loss and its gradient, in the sector and on the whole state.

The rates were fitted to timings on two cores of an AMD Zen 3. Only their ratios matter.
"""


def tile_time(lines: int, width: int) -> float:
    return 3e-6 + lines * (10e-9 + width * 10e-9)


def phases_time(amplitudes: int, phases: int) -> float:
    return 5e-6 + amplitudes * (6e-9 + phases * 0.2e-9)


def dense_time(entries: int, columns: int) -> float:
    """Of filling a matrix, and multiplying so many columns by it."""
    return entries * (0.3e-9 + columns * 0.02e-9)


def sparse_time(entries: int, columns: int) -> float:
    return entries * (2e-9 + columns * 0.6e-9)


def whole_state_time(num_wires: int, narrow: int, wide: int, phases: int) -> float:
    """What the fused back end takes at best.

    Args:
        num_wires: Of the state.
        narrow: The excitations of two wires, of which a window holds several.
        wide: The other excitations, which take a step each.
        phases: The passes of phases.
    """
    per_amplitude = narrow * 0.5e-9 + wide * 1.5e-9 + phases * 1e-9
    return (narrow + wide) * 1e-6 + per_amplitude * 2**num_wires


def whole_words_time(num_wires: int, flips: int) -> float:
    """Of reading words on the whole state, where those with the same flips share a pass."""
    return flips * 0.7e-9 * 2**num_wires
