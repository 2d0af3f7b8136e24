"""What a circuit is a list of: gates, and groups of them that repeat or depend on measured bits."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax

from qjax._circuit.gate import Gate
from qjax._circuit.names import Name


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Stacked:
    """A parameter whose leading axis runs over the passes of the repeat of this `nesting`."""

    value: Any
    nesting: int = field(metadata={"static": True})

    def __getitem__(self, index: int) -> "Stacked":
        """The parameter of one gate of the layer, for every pass."""
        all_passes = (slice(None),) * len(unstack(self)[1])
        return jax.tree.map(lambda array: array[(*all_passes, index)], self)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Repeat:
    """`body`, run `times` times. Made by `repeat`."""

    body: tuple["Node", ...]
    times: int = field(metadata={"static": True})
    nesting: int = field(metadata={"static": True})  # 1 more than that of any repeat inside
    reverse: bool = field(default=False, metadata={"static": True})
    names: tuple[Name, ...] = field(default=(), repr=False, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Branch:
    """The part of a `Cond` that runs if its bits match one of `patterns`."""

    body: tuple["Node", ...]
    # Each has a 0, a 1 or a - (either) for each bit. No two of a `Cond` match the same bits.
    patterns: tuple[str, ...] = field(metadata={"static": True})
    names: ClassVar[tuple[Name, ...]] = ()
    times: ClassVar[int] = 1


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Cond:
    """Branches, of which the values of `bits` choose at most one. Made by `cond`."""

    body: tuple[Branch, ...]
    bits: tuple[str, ...] = field(metadata={"static": True})
    names: tuple[Name, ...] = field(default=(), repr=False, metadata={"static": True})
    times: ClassVar[int] = 1


class Record(NamedTuple):
    """The option of a `Measure`: what becomes of each wire's outcome."""

    bits: tuple[str, ...]
    reset: bool = False
    postselect: tuple[int | None, ...] = ()


# Whatever is not a gate has a `body`, which is written once and counts `times` times.
Node = Gate | Repeat | Cond | Branch


def with_names(node: Node, names: tuple[Name, ...]) -> Node:
    if isinstance(node, Gate):
        return Gate(node.parameters, node.form, names)  # `replace` takes several times as long.
    return dataclasses.replace(node, names=names)


def deepest_nesting(nodes: Iterable[Node]) -> int:
    """Of the repeats among `nodes` or in their branches, and 0 if there is none."""
    blocks = (node for node in nodes if not isinstance(node, Gate))
    nestings = (b.nesting if isinstance(b, Repeat) else deepest_nesting(b.body) for b in blocks)
    return max(nestings, default=0)


def unstack(parameter: Any) -> tuple[Any, list[int]]:
    """A parameter's array, and the nesting of the repeat that each leading axis runs over."""
    nestings = []
    while isinstance(parameter, Stacked):
        # The outermost repeat wrapped the array last, so its wrapper lies deepest.
        nestings.insert(0, parameter.nesting)
        parameter = parameter.value
    return parameter, nestings


def one_pass(loop: Repeat, index: int) -> tuple[Node, ...]:
    """The body of an outermost `loop`, with the numbers of the pass `index`."""

    def is_own(value: Any) -> bool:
        return isinstance(value, Stacked) and value.nesting == loop.nesting

    def pick(value: Any) -> Any:
        return value.value[index] if is_own(value) else value

    return jax.tree.map(pick, loop.body, is_leaf=is_own)
