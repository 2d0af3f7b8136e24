"""Which strategies are worth trying on a circuit, and in what order."""

import functools
from collections.abc import Callable, Iterator, Sequence

from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.planner.bundling import MAX_BLOCK_WIRES, Strategy, own_kind
from qjax._backends.fused.planner.frames import diagonal_form
from qjax._backends.fused.steps.matrix import MatrixStep
from qjax._backends.fused.steps.rotation import RotationStep
from qjax._program.operations import Op
from qjax._program.real_gates import is_real

_USUAL_BITS = 5  # of a window, at which the other choices are compared
_FINALISTS = 2  # which are then tried at every width


def best_strategy(
    ops: Sequence[Op], wires: int, conditions: Conditions, score: Callable[[Strategy], float]
) -> Strategy:
    """The strategy of the lowest `score` that is found, for `ops` on a state of so many wires."""
    score = functools.cache(score)

    def with_bits(strategy: Strategy, bits: int) -> Strategy:
        return strategy._replace(width=min(wires, bits if strategy.is_real else bits - 1))

    first_round = [with_bits(choice, _USUAL_BITS) for choice in _choices(ops, conditions)]
    finalists = sorted(dict.fromkeys(first_round), key=score)[:_FINALISTS]
    options = [with_bits(each, bits) for each in finalists for bits in _bits(wires, conditions)]
    # With about as many samples as amplitudes, one matrix for the whole circuit can win.
    if wires <= 5 or (wires <= 9 and conditions.batch >= 1 << (wires - 1)):
        options += [choice._replace(width=wires) for choice in first_round]
    return min(options, key=score)


def _choices(ops: Sequence[Op], conditions: Conditions) -> Iterator[Strategy]:
    """Whether windows are real, and which entangling gates go in them. The width is left open."""
    entangling = [op for op in ops if len(op.wires) > 1]
    kinds = frozenset(map(own_kind, entangling))
    rotations = kinds & {RotationStep}
    can_diagonalise = not conditions.is_real and any(diagonal_form(op.action) for op in entangling)

    realities = [] if conditions.is_real else [False]
    if conditions.is_real or not any(map(_needs_complex_window, ops)):
        realities.append(True)
    for are_real in realities:
        for fuses in (frozenset(), rotations, kinds - {MatrixStep}):
            yield Strategy(0, fuses, is_real=are_real)
        if can_diagonalise:
            yield Strategy(0, rotations, diagonalises=True, is_real=are_real)


def _needs_complex_window(op: Op) -> bool:
    """A small complex matrix is far slower as a step of its own."""
    return (
        len(op.wires) <= MAX_BLOCK_WIRES and own_kind(op) is MatrixStep and not is_real(op.action)
    )


def _bits(wires: int, conditions: Conditions) -> list[int]:
    """A wider window saves passes but is dearer to build, which only a larger state repays."""
    reals = conditions.reals(wires)
    if reals < 1 << 11:
        return [4, 5]
    if reals < 1 << 20:
        return [3, 4, 5, 6]
    return [3, 4, 5, 6, 7]
