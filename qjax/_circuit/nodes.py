"""What a circuit is a list of: gates, and repeats whose gates have a number for each pass."""

from dataclasses import dataclass, field
from typing import Any

import jax

from qjax._circuit.gate import Gate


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

    body: tuple["Gate | Repeat", ...]
    times: int = field(metadata={"static": True})
    nesting: int = field(metadata={"static": True})  # 1 more than that of any repeat inside
    reverse: bool = field(default=False, metadata={"static": True})


Node = Gate | Repeat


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
