"""Templates are drawn by name."""

import functools
from collections.abc import Callable, Sequence
from typing import ParamSpec

from qjax._circuit.blocks import name_gates
from qjax._circuit.circuit import Gates
from qjax._circuit.names import Name

Arguments = ParamSpec("Arguments")


def drawn_by_name(template: Callable[Arguments, Gates]) -> Callable[Arguments, Gates]:
    """Makes the gates of `template` one block, with the function's name."""

    @functools.wraps(template)
    def named_template(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Gates:
        return name_gates(Name(template.__name__), template(*args, **kwargs))

    return named_template


def named_excitation(orbitals: Sequence[int], gates: Gates) -> Gates:
    """`gates` as a block with a label such as "0,1→2,3"."""
    names, half = [str(int(orbital)) for orbital in orbitals], len(orbitals) // 2
    occupied, empty = ",".join(names[:half]), ",".join(names[half:])
    return name_gates(Name(f"{occupied}→{empty}"), gates)
