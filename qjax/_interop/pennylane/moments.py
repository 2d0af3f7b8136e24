"""The mean and the variance of an observable from its action on a state, under any framework."""

# PennyLane makes its names at run time, and the types inferred for them are wrong.
# pyright: reportAttributeAccessIssue=false, reportCallIssue=false

from typing import Any

import numpy as np
import pennylane as qml

from qjax._readout.moments import norm_slack


def moments_from_image(
    state: Any, image: Any, axes: tuple[int, ...], keeps_norm: bool
) -> tuple[Any, Any]:
    """`⟨H⟩` and `⟨H²⟩ - ⟨H⟩²` from `image = Hψ`, summed over `axes`, for a state of any norm.

    With the norm N and m = ⟨H⟩ / N, the variance is ‖(H - m)ψ‖² + m² N (1 - N), which keeps its
    digits beside a large mean. `keeps_norm` says whether only unitary gates made the state.
    """

    def overlap(left: Any, right: Any) -> Any:
        return qml.math.real(qml.math.sum(qml.math.conj(left) * right, axis=axes))

    mean, norm = overlap(state, image), overlap(state, state)
    centre = mean / (norm + (qml.math.detach(norm) == 0))
    deviation = (
        image - qml.math.reshape(centre, (*qml.math.shape(centre), *[1] * len(axes))) * state
    )
    # As in `qjax.variance`, a norm that only rounding has moved counts as 1.
    eps = float(np.finfo(qml.math.get_dtype_name(norm)).eps)
    drift = qml.math.detach(1 - norm)
    deficit = 1 - norm - drift * (qml.math.abs(drift) < norm_slack(eps, keeps_norm))
    return mean, overlap(deviation, deviation) + centre * (centre * norm * deficit)
