"""What the runtime runs: pytrees whose leaves are small NumPy tables and whose shapes are static.

A state is a real array of shape `(2**(wires + 1), *batch)`; see `layout`.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from qjax._circuit.actions import ArrayAction, Constant
from qjax._compiler.device_actions import Exchange, Split

Table = Any  # a NumPy array, or one row of a stack of them inside a scan
_STATIC = {"static": True}
_pytree = jax.tree_util.register_dataclass


class Pool(NamedTuple):
    """Operands of one sort, joined into an array of shape `(count, *item)`, plus any batch."""

    item: tuple[int, ...]
    is_complex: bool
    per_sample: bool


# The first shared angle is always 1, which is what a fixed rotation reads.
SHARED_ANGLES = Pool((), False, False)
SAMPLE_ANGLES = Pool((), False, True)


@_pytree
@dataclass(frozen=True)
class Grow:
    """Adds wires in |0⟩: `(before, rest)` becomes `(before, factor, rest)`."""

    before: int = field(metadata=_STATIC)
    factor: int = field(metadata=_STATIC)


class IndexMap(NamedTuple):
    """The XOR of one entry of each of `parts`, followed by `flips`: rows (tested, value, flip)."""

    parts: tuple[Table, ...]
    flips: Table


@_pytree
@dataclass(frozen=True)
class Gather:
    """Permutes the amplitudes: a run of X, CNOT, SWAP and Toffoli, and any change of order."""

    there: IndexMap
    back: IndexMap
    run: int = field(metadata=_STATIC)  # this many neighbours stay together, and move as one row


@_pytree
@dataclass(frozen=True)
class Window:
    """A real matmul that takes `(before, columns, rest)` to `(before, rows, rest)`."""

    before: int = field(metadata=_STATIC)
    rows: int = field(metadata=_STATIC)
    columns: int = field(metadata=_STATIC)


class SignedTerms(NamedTuple):
    """Functions `weight · (-1)**popcount(i & signs) · [i & tested == value]` of a basis index."""

    masks: Table  # (terms, 3): signs, tested, value
    weights: Table


@_pytree
@dataclass(frozen=True)
class Turn:
    """`ψ[i] ↦ cos(φ) ψ[i] + sin(φ) ψ[i ^ flip]`; φ(i) sums angles times signed terms.

    Multiplying by i flips the PLANE, so in real terms a diagonal step has this form too.
    """

    terms: dict[Pool, SignedTerms]
    flip: Table  # of the index of a row
    outer: dict[Pool, Table]  # on a split state, the masks of each term for the device's number
    run: int = field(metadata=_STATIC)
    split: Split = field(metadata=_STATIC)


@_pytree
@dataclass(frozen=True)
class Pair:
    """Turns the amplitudes of two basis states of a few wires into each other, and reads no others.

    The first of `parts` has the two states, and the next run over the other wires. The last has
    the planes, unless they are neighbours and move as a `run` of 2.
    """

    parts: tuple[Table, ...]
    speeds: Table  # (2, 2): the angle's factor, for each state and plane
    run: int = field(metadata=_STATIC)
    times_i: bool = field(metadata=_STATIC)
    pool: Pool = field(metadata=_STATIC)


@_pytree
@dataclass(frozen=True)
class Register:
    """One action on the leading wires, which are in the order controls, PLANE, targets."""

    action: ArrayAction | Constant = field(metadata=_STATIC)
    pool: Pool | None = field(metadata=_STATIC)
    unitary: bool = field(metadata=_STATIC)


@_pytree
@dataclass(frozen=True)
class AllToAll:
    """Trades the leading wires for global ones."""

    exchange: Exchange = field(metadata=_STATIC)


class TableUse(NamedTuple):
    action: ArrayAction
    pool: Pool
    bits: tuple[int, ...]  # which of the gate's wires each select wire of the state is


@_pytree
@dataclass(frozen=True)
class Multiplexer:
    """Rotations of one wire by tables of angles, wherever its wires stand.

    `roles` has a letter for each bit of the index: "p"lane, "t"arget, "s"elect or ".".
    """

    roles: str = field(metadata=_STATIC)
    tables: tuple[TableUse, ...] = field(metadata=_STATIC)


Step = AllToAll | Grow | Gather | Window | Turn | Pair | Register | Multiplexer


class WindowTables(NamedTuple):
    """How to build a window's matrix from its angles; see `windows`."""

    runs: Table  # (blocks, wires, length, 3, 2, 2)
    gates: Table  # (blocks, parts, size, size), as real matrices
    frequencies: Table  # (blocks, wires * length + 1): of each rotation of a run, then of the gate
    operators: dict[Pool, Table]  # (blocks,): 1 for the matrix read, -1 for its dagger, or 0
    orders: Table  # (blocks + 1, rows): the order of rows that each block acts in, then the last


class Share(NamedTuple):
    """Which of a stretch's inputs one of its steps takes."""

    window: int | None
    reads: tuple[tuple[Pool, int, int], ...]


@_pytree
@dataclass(frozen=True)
class Inputs:
    """What a stretch reads from each pool, and its windows, whose reads come first."""

    # (reads, 1 + height): an offset, then a stride for the enclosing loop of each height.
    reads: dict[Pool, Table]
    windows: WindowTables | None
    shares: tuple[Share, ...] = field(metadata=_STATIC)


class Stage(NamedTuple):
    """Steps of which only the last takes an input, and the operands that input comes from."""

    steps: tuple[Step, ...]
    sources: frozenset[int]


class Block(NamedTuple):
    """Stages that are compiled one by one."""

    inputs: Inputs
    stages: tuple[Stage, ...]


class Lookup(NamedTuple):
    """A scan whose every pass picks one of a few compiled stages, and a row of its tables."""

    inputs: Inputs  # stacked as (chunks, chunk, ...), like `case` and `row`
    case: Table  # len(cases) for the idle passes that fill the last chunk
    row: Table
    cases: tuple[Stage, ...]  # with their tables stacked by row


class Loop(NamedTuple):
    """Passes `start` to `start + chunks * chunk` of a repeat, prepared `chunk` at a time."""

    body: tuple["Part", ...]
    height: int
    start: int
    chunks: int
    chunk: int


Part = Block | Lookup | Loop
