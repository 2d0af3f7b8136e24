"""Finding out, from inside a call, which transformations are around it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jax.core import Tracer
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


@dataclass(eq=False)
class Surroundings:
    """What lies under the tracers of some arrays."""

    # Their concrete values, with any batch axes. It is None under `jit`, `scan` and the like.
    values: Sequence[Any] | None = None
    vmap_sizes: list[int] = field(default_factory=list)


def probe_surroundings(arrays: Sequence[Any]) -> Surroundings:
    """Binds a primitive with no results, whose rules only take notes as it passes through them."""
    # Under `grad` alone a tracer knows its value, which is far quicker to ask for.
    values = [x.to_concrete_value() if isinstance(x, Tracer) else x for x in arrays]
    if all(value is not None for value in values):
        return Surroundings(values)
    found = Surroundings()
    _probe_p.bind(*arrays, found=found)
    return found


def _note_values(*values: Any, found: Surroundings) -> list[Any]:
    found.values = values
    return []


def _note_vmap(axis: Any, arrays: Any, dims: Any, *, found: Surroundings) -> Any:
    if any(dim is not None for dim in dims):
        found.vmap_sizes.append(axis.size)
    return _probe_p.bind(*arrays, found=found), []


_probe_p = Primitive("qjax_probe")
_probe_p.multiple_results = True
_probe_p.def_impl(_note_values)
_probe_p.def_abstract_eval(lambda *avals, found: [])
mlir.register_lowering(_probe_p, lambda *arguments, found: [])
batching.fancy_primitive_batchers[_probe_p] = _note_vmap
ad.primitive_jvps[_probe_p] = lambda primals, _, found: (_probe_p.bind(*primals, found=found), [])
