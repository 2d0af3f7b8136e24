"""The first pass of scheduling: marking each operation with the kind of step that can run it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.planner.frames import in_frames
from qjax._backends.fused.steps import STEP_KINDS
from qjax._backends.fused.steps.matrix import MatrixStep
from qjax._backends.fused.steps.step import Step, Timing
from qjax._backends.fused.steps.window import WindowStep
from qjax._circuit.actions import ArrayAction, ArrayKind, Constant, Rotation, common_basis
from qjax._program.frontier import Bundle
from qjax._program.operations import Op
from qjax._program.real_gates import is_real

RUN_LENGTH = 3  # rotations on one wire that share a block; any one-wire gate needs at most three
MAX_BLOCK_WIRES = 4  # of one gate in a window; a wider one's matrix is dearer than its own step
_LONGEST_BUNDLE = 4 * RUN_LENGTH  # A window can take four blocks, however tight its budget is.


class Strategy(NamedTuple):
    """One way to group a circuit. The planner tries several and keeps the cheapest."""

    width: int  # the most wires in a window
    fuses: frozenset[type[Step]]  # kinds of entangling gate that go in windows, not their own steps
    diagonalises: bool = False  # whether entangling rotations become diagonal by a basis change
    is_real: bool = False  # whether windows hold only real gates, and so leave the PLANE out


@dataclass(slots=True)
class MarkedBundle(Bundle):
    kind: type[Step]  # of the step that runs it, if no window takes it first
    fits_window: bool
    blocks: int = 0  # how many of a window's blocks it uses
    mask: int = 0  # a bit for each of its wires

    def __post_init__(self) -> None:
        for wire in self.wires:
            self.mask |= 1 << wire


def own_kind(op: Op) -> type[Step]:
    """The kind of step that runs an operation outside a window."""
    for kind in STEP_KINDS:
        if kind.takes(op):
            return kind
    raise AssertionError(f"No kind of step takes {op.action}.")


def make_bundles(
    ops: Iterable[Op], strategy: Strategy, conditions: Conditions
) -> list[MarkedBundle]:
    """A bundle for each run of one-wire gates on a wire, and for each other operation."""
    bundles: list[MarkedBundle] = []
    open_runs: dict[int, MarkedBundle] = {}
    # A long circuit has few actions. They are told apart by identity, as hashing one is slow.
    marks: dict[tuple[int, int | None], tuple[type[Step], bool]] = {}
    for op in _rewritten(ops, strategy, conditions):
        key = id(op.action), op.ref.operand if op.ref else None
        if key not in marks:
            marks[key] = own_kind(op), _fits_window(op, strategy, conditions)
        kind, fits = marks[key]
        if fits and len(op.wires) == 1 and not isinstance(op.action, ArrayAction):
            run = open_runs.get(op.wires[0])
            if run is None or len(run.ops) == _LONGEST_BUNDLE:
                run = MarkedBundle([], op.wires, op.action.bases, kind, fits_window=True)
                open_runs[op.wires[0]] = run
                bundles.append(run)
            _extend_run(run, op, kind)
            continue
        # A small matrix has no cheaper step than a window, so it goes in one under any strategy.
        is_fused = fits and (kind is MatrixStep or kind in strategy.fuses)
        kind = WindowStep if is_fused else kind
        bundles.append(MarkedBundle([op], op.wires, op.action.bases, kind, is_fused, blocks=1))
        for wire in op.wires:
            open_runs.pop(wire, None)

    # If their entangling gates go in windows, a few one-wire gates are not worth a step either.
    if any(kind.timing is Timing.LATE for kind in strategy.fuses):
        for bundle in bundles:
            if bundle.fits_window:
                bundle.kind = WindowStep
    return bundles


def _rewritten(ops: Iterable[Op], strategy: Strategy, conditions: Conditions) -> Iterable[Op]:
    if conditions.is_real:
        return ops  # Both changes of basis need imaginary parts.

    def is_made_diagonal(op: Op) -> bool:
        return conditions.pool(op).per_sample or (strategy.diagonalises and len(op.wires) > 1)

    def is_made_real(op: Op) -> bool:
        return strategy.is_real and _is_small_and_shared(op, strategy, conditions)

    return in_frames(ops, is_made_diagonal, is_made_real)


def _is_small_and_shared(op: Op, strategy: Strategy, conditions: Conditions) -> bool:
    is_small = len(op.wires) <= min(strategy.width, MAX_BLOCK_WIRES)
    return is_small and not conditions.pool(op).per_sample


def _fits_window(op: Op, strategy: Strategy, conditions: Conditions) -> bool:
    """A window's matrix is small and unitary, and the same for every sample and device."""
    action = op.action
    if not _is_small_and_shared(op, strategy, conditions):
        return False
    if strategy.is_real:
        return is_real(action)
    if type(action) is ArrayAction:
        return action.kind is ArrayKind.MATRIX and not action.controls and op.is_unitary
    return type(action) in (Rotation, Constant)


def _extend_run(run: MarkedBundle, op: Op, kind: type[Step]) -> None:
    run.ops.append(op)
    run.bases = common_basis(run.bases + op.action.bases)
    # A run that is all diagonal, or all X, may still join such a step for free.
    if kind is not run.kind or kind.timing is not Timing.LATE:
        run.kind = WindowStep
    if len(run.ops) > RUN_LENGTH:
        # Its first rotations share the block of the gate before. Fixed gates take no room.
        angles = sum(each.ref is not None for each in run.ops)
        run.blocks = max(0, angles - 1) // RUN_LENGTH
