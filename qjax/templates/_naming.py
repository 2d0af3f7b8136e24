"""Templates are drawn by name."""

import functools
from collections.abc import Callable
from typing import ParamSpec

from qjax._circuit.blocks import named
from qjax._circuit.circuit import Gates

Arguments = ParamSpec("Arguments")


def drawn_by_name(template: Callable[Arguments, Gates]) -> Callable[Arguments, Gates]:
    """Makes the gates of `template` one block, with the function's name."""

    @functools.wraps(template)
    def named_template(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Gates:
        return named(template.__name__, template(*args, **kwargs))

    return named_template
