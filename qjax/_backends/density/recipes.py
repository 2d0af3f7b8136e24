"""Building the transfer matrices of many windows together, in a few batched operations.

For each number of wires there is a stack of matrices. It starts with the constant ones, and each
*batch* of the recipe appends to it: one family of gates or channels, Kronecker products of one-wire
matrices, or one round of pairwise products. A window's matrix is then an entry of its stack.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qjax._arrays.xla import HIGHEST, take_rows, tiny_matmuls
from qjax._backends.density import transfer
from qjax._backends.fused.conditions import Conditions
from qjax._backends.fused.pools import Pool
from qjax._circuit.actions import Constant, Rotation
from qjax._circuit.noise import Relaxation
from qjax._circuit.wires import Wires
from qjax._program.operations import Op
from qjax._program.program import Ref


class Request(NamedTuple):
    """The numbers that one step needs."""

    ops: Sequence[Op]
    wires: Wires  # in the order of the matrix's digits
    from_zero: bool = False


# The number of wires of a stack's matrices; or, for a step that has no matrix, its action and pool.
Stack = Hashable


def stack_of(request: Request, conditions: Conditions) -> Stack:
    if request.ops and not transfer.has_transfer_matrix((op := request.ops[0]).action):
        return op.action, conditions.pool(op)
    return len(request.wires)


class Batch(NamedTuple):
    """Entries of a stack that are all made alike."""

    stack: Stack
    kind: str  # "constants", "rotations", "numbers", "raw", "kron" or "product"
    level: int = 0  # It uses only batches of its own stack that have lower ones.
    pools: tuple[Pool, ...] = ()  # that its entries read
    action: Any = None  # of the kind "numbers"
    is_swapped: bool = False


class Entry(NamedTuple):
    batch: Batch
    position: int


class BatchData(NamedTuple):
    """The part of a batch that differs among the chunks of a table."""

    reads: tuple[np.ndarray, ...]  # for each pool, (entries, 1 + nesting): an offset, then strides
    sources: np.ndarray  # (entries, k): a rotation's kind, or the places of two factors


class RecipeData(NamedTuple):
    batches: tuple[BatchData, ...]
    wanted: tuple[np.ndarray, ...]  # for each stack, the place of what each request gets


@dataclass(frozen=True, eq=False)
class Recipe:
    batches: tuple[Batch, ...]
    operands: tuple[frozenset[int], ...]  # that each batch reads
    stacks: tuple[Stack, ...]  # those that requests take from
    constants: dict[Stack, np.ndarray]
    rotations: dict[Stack, tuple[np.ndarray, np.ndarray]]  # each kind's harmonics and frequency

    @functools.cached_property
    def build(self) -> Callable[[RecipeData, Sequence[Sequence[Array]]], list[Array]]:
        """A gradient builds each recipe several times, and so traces it only once."""
        return jax.jit(self._build)

    def _build(self, data: RecipeData, values: Sequence[Sequence[Array]]) -> list[Array]:
        """For each of `stacks`, what the requests get, from what each batch has read."""
        made: dict[Stack, list[Any]] = {stack: [each] for stack, each in self.constants.items()}

        def take(stack: Stack, places: Any) -> Array:
            made[stack] = [jnp.concatenate(made[stack])]
            return take_rows(made[stack][0], places, unique=False)

        for batch, (_, sources), numbers in zip(self.batches, data.batches, values):
            if batch.kind == "rotations":
                harmonics, frequencies = (
                    jnp.asarray(a)[sources[:, 0]] for a in self.rotations[batch.stack]
                )
                new = transfer.of_rotations(harmonics, frequencies * numbers[0])
            elif batch.kind == "numbers":
                new = jax.vmap(functools.partial(transfer.of_numbers, batch.action))(numbers)
                new = transfer.swapped(new) if batch.is_swapped else new
            elif batch.kind == "kron":
                new = jax.vmap(jnp.kron)(*jnp.unstack(take(1, sources.T)))
            elif batch.kind == "product":
                later, earlier = jnp.unstack(take(batch.stack, sources.T))
                matmul = functools.partial(jnp.matmul, precision=HIGHEST)
                new = (tiny_matmuls if batch.stack == 1 else matmul)(later, earlier)
            else:
                (new,) = numbers
            made.setdefault(batch.stack, []).append(new)
        return [take(stack, places) for stack, places in zip(self.stacks, data.wanted)]


class RecipeWriter:
    """Writes one recipe for some chunks of requests, whose data it pads to one shape."""

    def __init__(self, conditions: Conditions, starts: Sequence[int], nesting: int) -> None:
        self._conditions, self._starts, self._nesting = conditions, starts, nesting
        self._constants: dict[Stack, dict[bytes, np.ndarray]] = {}
        self._constant_entries: dict[Hashable, Entry] = {}
        self._rotations: dict[Stack, dict[tuple[Rotation, bool], int]] = {}
        # For each chunk and batch, the position of each entry by its references and its sources.
        self._chunks: list[dict[Batch, dict[tuple[Any, Any], int]]] = []

    def write(
        self, chunks: Sequence[Mapping[Stack, Sequence[Request | None]]]
    ) -> tuple[Recipe, RecipeData]:
        """Every chunk has the same stacks, with as many requests. The data has an axis for them."""
        all_wanted = []
        for chunk in chunks:
            self._chunks.append({})
            all_wanted.append(
                [[each and self._entry(each) for each in own] for own in chunk.values()]
            )

        sizes: dict[Batch, int] = {}
        for chunk in self._chunks:
            for batch, entries in chunk.items():
                sizes[batch] = max(sizes.get(batch, 0), len(entries))
        # A Kronecker product needs the whole stack of one wire.
        batches = sorted(sizes, key=lambda batch: (batch.stack != 1, batch.level))
        offsets, ends = {}, {stack: len(each) for stack, each in self._constants.items()}
        for batch in batches:
            offsets[batch] = ends.get(batch.stack, 0)
            ends[batch.stack] = offsets[batch] + sizes[batch]

        def place(entry: Entry | int | None) -> int:
            if isinstance(entry, Entry):
                return offsets.get(entry.batch, 0) + entry.position
            return entry or 0

        def data_of(batch: Batch, entries: Sequence[tuple[Any, Any]]) -> BatchData:
            # Padding repeats an entry where it can, since other numbers might not be valid rates.
            of_any_chunk = (entry for chunk in self._chunks for entry in chunk.get(batch, ()))
            spare = entries[0] if entries else next(of_any_chunk)
            refs, sources = zip(*entries, *[spare] * (sizes[batch] - len(entries)))
            reads = tuple(np.array(list(map(self._address, own)), np.int32) for own in zip(*refs))
            return BatchData(reads, np.array([list(map(place, own)) for own in sources], np.int32))

        all_data = [
            RecipeData(
                tuple(data_of(batch, list(chunk.get(batch, ()))) for batch in batches),
                tuple(np.array(list(map(place, own)), np.int32) for own in wanted),
            )
            for chunk, wanted in zip(self._chunks, all_wanted)
        ]
        data = jax.tree.map(lambda *arrays: np.stack(arrays), *all_data)
        operands = tuple(map(self._operands, batches))
        return Recipe(tuple(batches), operands, tuple(chunks[0]), *self._tables()), data

    def _operands(self, batch: Batch) -> frozenset[int]:
        entries = (entry for chunk in self._chunks for entry in chunk.get(batch, ()))
        return frozenset(ref.operand for refs, _ in entries for ref in refs if ref)

    def _tables(self) -> tuple[dict[Stack, Any], dict[Stack, Any]]:
        dtype = self._conditions.real_dtype
        constants = {s: np.array(list(own.values()), dtype) for s, own in self._constants.items()}
        rotations = {
            stack: (
                np.array([_harmonics(*kind) for kind in kinds], dtype),
                np.array([rotation.frequency for rotation, _ in kinds], dtype),
            )
            for stack, kinds in self._rotations.items()
        }
        return constants, rotations

    def _address(self, ref: Ref | None) -> list[int]:
        if ref is None:
            return [0] * (1 + self._nesting)
        strides = dict(ref.strides)
        by_loop = (strides.get(nesting, 0) for nesting in range(1, 1 + self._nesting))
        return [self._starts[ref.operand] + ref.offset, *by_loop]

    def _add(self, batch: Batch, refs: Any = (), sources: Any = ()) -> Entry:
        """Equal entries are made once."""
        entries = self._chunks[-1].setdefault(batch, {})
        return Entry(batch, entries.setdefault((refs, sources), len(entries)))

    def _constant(self, matrix: np.ndarray) -> Entry:
        width = len(matrix).bit_length() // 2
        own = self._constants.setdefault(width, {})
        own.setdefault(key := matrix.tobytes(), matrix)
        return Entry(Batch(width, "constants"), list(own).index(key))

    def _entry(self, request: Request) -> Entry:
        stack, wires = stack_of(request, self._conditions), request.wires
        if not isinstance(stack, int):
            (op,) = request.ops
            pool = self._conditions.pool(op)
            return self._add(Batch(stack, "raw", pools=(pool,)), (op.ref,))
        if len(wires) != 2:
            start = [self._constant(transfer.TO_ZERO)] if request.from_zero else []
            return self._product([*start, *map(self._element, request.ops)])

        factors: list[Entry] = []
        runs: dict[int, list[Entry]] = {wire: [] for wire in wires}

        def close_runs() -> None:
            if any(runs.values()):
                pair = tuple(
                    self._product(runs[wire] or [self._constant(np.eye(4))]) for wire in wires
                )
                factors.append(self._add(Batch(2, "kron"), sources=pair))
                runs.update({wire: [] for wire in wires})

        for op in request.ops:
            if len(op.wires) == 1:
                runs[op.wires[0]].append(self._element(op))
            else:
                close_runs()
                factors.append(self._element(op, is_swapped=op.wires != wires))
        close_runs()
        return self._product(factors)

    def _element(self, op: Op, is_swapped: bool = False) -> Entry:
        action, width = op.action, len(op.wires)
        if not op.refs:
            if (action, is_swapped) not in self._constant_entries:
                entry = self._constant(_constant_matrix(action, is_swapped))
                self._constant_entries[action, is_swapped] = entry
            return self._constant_entries[action, is_swapped]
        pools = tuple(self._conditions.pools[ref.operand] for ref in op.refs)
        if not isinstance(action, Rotation):
            return self._add(Batch(width, "numbers", 0, pools, action, is_swapped), op.refs)
        kinds = self._rotations.setdefault(width, {})
        kind = kinds.setdefault((action, is_swapped), len(kinds))
        return self._add(Batch(width, "rotations", 0, pools), op.refs, (kind,))

    def _product(self, factors: list[Entry]) -> Entry:
        """Of factors in time order, as a tree, so that a long run takes few rounds."""
        while len(factors) > 1:
            pairs = zip(factors[1::2], factors[::2])
            products = [self._add(_round_after(pair), sources=pair) for pair in pairs]
            factors = products + factors[2 * len(products) :]
        return factors[0]


def _round_after(pair: tuple[Entry, Entry]) -> Batch:
    return Batch(pair[0].batch.stack, "product", 1 + max(entry.batch.level for entry in pair))


def _harmonics(action: Rotation | Constant, is_swapped: bool) -> np.ndarray:
    found = transfer.harmonics(action)
    return transfer.swapped(found) if is_swapped else found


def _constant_matrix(action: Any, is_swapped: bool) -> np.ndarray:
    if isinstance(action, Relaxation):
        with jax.ensure_compile_time_eval():
            return np.asarray(transfer.of_numbers(action, []), float)
    return _harmonics(action, is_swapped)[0]
