"""Sorting operations by the kinds of step that can run them."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from qjax._circuit.actions import Action, ArrayAction, Constant, Rotation, common_basis, word_matrix
from qjax._compiler.device_actions import DeviceArray, DeviceRotation, Exchange
from qjax._compiler.frontier import Node
from qjax._compiler.operations import Op

RUN_LENGTH = 3  # rotations on one wire that share a block; any one-wire gate needs at most three
MAX_BLOCK_WIRES = 4


class Strategy(NamedTuple):
    """One way to group a circuit. The planner tries several and keeps the cheapest."""

    width: int  # the most wires in a window
    fuses: frozenset[str]  # kinds of entangling gate that go in windows, not in their own steps
    diagonalises: bool = False  # whether entangling rotations become diagonal by a basis change


class Facts(NamedTuple):
    """What is known of the operands, besides their shapes."""

    per_sample: tuple[bool, ...]

    def is_per_sample(self, op: Op) -> bool:
        return op.ref is not None and self.per_sample[op.ref.operand]

    def is_unitary(self, action: Action | Exchange) -> bool:
        return not isinstance(action, ArrayAction) or action.unitarity == "known"


class Coupling(NamedTuple):
    """A generator whose only entries are `entry` at (first, second), and its conjugate."""

    first: str
    second: str
    entry: complex


@functools.lru_cache(maxsize=1 << 12)
def pair_form(action: Action | Exchange) -> Coupling | None:
    """Of a rotation that couples two basis states of three or more wires, and so skips most."""
    if type(action) is not Rotation or len(action.bases) < 3:
        return None
    word = action.terms[0][1]
    controls = word[: len(word) - len(word.lstrip("01"))]
    width = len(word) - len(controls)
    if width > MAX_BLOCK_WIRES:
        return None
    generator = np.sum([c * word_matrix(word[len(controls) :]) for c, word in action.terms], axis=0)
    entries = np.argwhere(np.abs(generator) > 1e-14)
    if len(entries) != 2 or entries[0, 0] == entries[0, 1]:
        return None
    first, second = (f"{controls}{state:0{width}b}" for state in entries[0])
    return Coupling(first, second, complex(generator[tuple(entries[0])]))


def own_kind(action: Action | Exchange) -> str:
    """The kind of step that runs an action outside a window."""
    if isinstance(action, Rotation):
        return "diagonal" if action.is_diagonal else "pair" if pair_form(action) else "rotation"
    if isinstance(action, ArrayAction) and action.kind == "multiplexer":
        return "multiplexer"
    return "permutation" if isinstance(action, Constant) and action.flips else "register"


def is_block(op: Op) -> bool:
    """Whether a window gives it a block of its own, and not a place in a run."""
    return len(op.wires) > 1 or isinstance(op.action, ArrayAction)


def make_nodes(ops: Iterable[Op], strategy: Strategy, facts: Facts) -> list[Node]:
    nodes: list[Node] = []
    open_runs: dict[int, Node] = {}
    widest = min(strategy.width, MAX_BLOCK_WIRES)
    for op in _diagonalised(ops, strategy, facts):
        action, kind = op.action, own_kind(op.action)
        fits = len(op.wires) <= widest and not facts.is_per_sample(op)
        fits &= not isinstance(action, DeviceArray | DeviceRotation | Exchange)
        if isinstance(action, ArrayAction):
            fits &= action.kind == "matrix" and not action.controls and facts.is_unitary(action)
        elif fits and len(op.wires) == 1:
            run = open_runs.get(op.wires[0])
            if run is None or len(run.ops) == 4 * RUN_LENGTH:
                run = open_runs[op.wires[0]] = Node([], op.wires, action.bases, kind, True)
                nodes.append(run)
            run.ops.append(op)
            run.bases = common_basis(run.bases + action.bases)
            run.kind = (
                kind if kind == run.kind and kind in ("diagonal", "permutation") else "window"
            )
            if len(run.ops) > RUN_LENGTH:
                run.blocks = max(0, sum(op.ref is not None for op in run.ops) - 1) // RUN_LENGTH
            continue
        fits &= kind == "register" or kind in strategy.fuses
        nodes.append(Node([op], op.wires, action.bases, "window" if fits else kind, fits, 1))
        for wire in op.wires:
            open_runs.pop(wire, None)
    if {"diagonal", "permutation"} & strategy.fuses:
        for node in nodes:
            node.kind = "window" if node.fits else node.kind
    return nodes


_HADAMARD = np.array([[1, 1], [1, -1]]) * np.sqrt(0.5)
_INTO_Z = {"X": Constant.of(_HADAMARD), "Y": Constant.of(_HADAMARD @ np.diag([1, -1j]))}
_OUT_OF_Z = {basis: change.inverted() for basis, change in _INTO_Z.items()}


@functools.lru_cache(maxsize=1 << 12)
def diagonal_form(action: Action | Exchange) -> Rotation | None:
    """A rotation with Z for each X and Y, if a change of basis on one or two wires does that."""
    if type(action) is not Rotation or "?" in action.bases:
        return None
    if sum(basis in "XY" for basis in action.bases) not in (1, 2):
        return None
    terms = tuple((c, word.replace("X", "Z").replace("Y", "Z")) for c, word in action.terms)
    return Rotation(terms, action.fixed)


def _diagonalised(ops: Iterable[Op], strategy: Strategy, facts: Facts) -> Iterator[Op]:
    """Uses `RX(x) = H RZ(x) H`: a layer of per-sample rotations becomes one diagonal step.

    The changes of basis are shared, and a wire keeps its basis until an operation needs another.
    """
    frames: dict[int, str] = {}
    for op in ops:
        chosen = facts.is_per_sample(op) or (strategy.diagonalises and len(op.wires) > 1)
        diagonal = diagonal_form(op.action) if chosen else None
        if diagonal or frames:
            for wire, basis in zip(op.wires, op.action.bases):
                wanted = basis if diagonal else "Z"
                if wire in frames and frames[wire] != wanted:
                    yield Op(_OUT_OF_Z[frames.pop(wire)], (wire,))
                if wanted in _INTO_Z and wire not in frames:
                    frames[wire] = wanted
                    yield Op(_INTO_Z[wanted], (wire,))
        yield op._replace(action=diagonal) if diagonal else op
    for wire, basis in frames.items():
        yield Op(_OUT_OF_Z[basis], (wire,))
