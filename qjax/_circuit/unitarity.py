"""What is known of a gate's matrix: when the gate is built, and again when it is run.

The backward pass undoes a unitary gate by its conjugate transpose. A circuit is a pytree, so its
matrices can be replaced after they were checked, and each run has to look at those that it holds.
"""

from typing import Any

import jax
import numpy as np
from jax import lax

from qjax._circuit.actions import Unitarity
from qjax._circuit.gate import Form, Gate
from qjax._circuit.noise import KrausNoise
from qjax._circuit.values import distance_from_complete, is_traced, is_unitary

# A matrix that is declared unitary may have been typed in, or computed in single precision.
DECLARED_SLACK = 1e-5


def unitarity(matrices: Any, declared: bool | None, what: str) -> Unitarity:
    """What is known of `matrices`, from the user's word and, if they are concrete, a check."""
    if is_traced(matrices):
        return "declared" if declared else "unknown"
    if declared and not is_unitary(matrices, DECLARED_SLACK):
        raise ValueError(
            f"{what} is declared with unitary=True, but is not unitary. "
            "Leave unitary out, or make the matrix with unitary_from."
        )
    if declared:
        return "declared"
    if declared is None and is_unitary(matrices):
        return "assumed"
    return "unknown"


def settle_unitarity(gate: Gate) -> tuple[Form, bool]:
    """A gate's form for the array that it now holds, and whether that is yet to be checked.

    The form's unitarity is "known" or "unknown". A traced matrix that was declared unitary counts
    as known, and the caller must check it in the traced program.
    """
    form = gate.form
    if gate.is_channel:
        return _settle_trace(gate), False
    # A circulant's option also holds the choice of a kernel.
    claim, *others = form.option if isinstance(form.option, tuple) else (form.option,)
    if claim not in ("assumed", "declared"):
        return form, False

    (matrices,) = jax.tree.leaves(gate.parameters)
    is_declared = claim == "declared"
    if is_declared and is_traced(matrices):
        matrices = lax.stop_gradient(matrices)  # This is concrete under `grad` outside `jit`.
    if is_traced(matrices):
        is_known = is_declared
    else:
        is_known = is_unitary(matrices, DECLARED_SLACK if is_declared else 0.0)

    found = "known" if is_known else "unknown"
    settled = form._replace(option=(found, *others) if others else found)
    return settled, is_known and is_traced(matrices)


def keeps_trace(kraus: Any) -> bool:
    return distance_from_complete(kraus) <= DECLARED_SLACK


def _settle_trace(channel: Gate) -> Form:
    """A channel's form, which says whether the table that it now holds keeps the trace."""
    form = channel.form
    if not channel.parameters or not isinstance(form.option, tuple):
        return form
    (table,) = jax.tree.leaves(channel.parameters)
    if is_traced(table):
        return form
    if isinstance(form.factors(len(form.layer[0]))[0].action, KrausNoise):
        is_kept = keeps_trace(table)
    else:
        is_kept = bool(np.abs(np.asarray(table).sum(axis=-1) - 1).max() <= DECLARED_SLACK)
    return form._replace(option=(is_kept, *form.option[1:]))
