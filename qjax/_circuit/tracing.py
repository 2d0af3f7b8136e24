"""Telling the traced numbers of a pytree from the constant ones."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax

from qjax._circuit.values import is_traced


class Skeleton(NamedTuple):
    """A pytree with its traced leaves taken out. It can outlive the trace that made them."""

    structure: Any
    constants: list[Any]  # for each leaf, its value, or None if it was traced

    def fill(self, values: Iterable[Any]) -> Any:
        """The pytree, with `values` where its traced leaves were."""
        remaining = iter(values)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self.constants]
        return self.structure.unflatten(leaves)


def split_traced(tree: Any) -> tuple[list[jax.Array], Skeleton]:
    """The traced leaves of `tree`, and the rest of it."""
    leaves, structure = jax.tree.flatten(tree)
    constants = [None if is_traced(leaf) else leaf for leaf in leaves]
    return list(filter(is_traced, leaves)), Skeleton(structure, constants)
