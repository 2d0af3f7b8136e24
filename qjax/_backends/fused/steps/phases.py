"""A wide `Diagonal`: a table with a phase for each basis state of a register."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from qjax._arrays.angles import cos_sin
from qjax._arrays.planes import trailing
from qjax._arrays.xla import Target
from qjax._backends.fused.steps.register import RegisterStep
from qjax._circuit.actions import ArrayKind, is_array
from qjax._program.operations import Op


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PhasesStep(RegisterStep):
    @classmethod
    def takes(cls, op: Op) -> bool:
        return is_array(op.action, ArrayKind.PHASES)

    def dagger(self, array: Any) -> Any:
        return -array

    def act(self, array: Any, part: Array, target: Target) -> Array:
        cos, sin = cos_sin(trailing(array[:, None], part.ndim - 1) * (1 / math.tau))
        real, imaginary = part
        return jnp.stack([cos * real - sin * imaginary, cos * imaginary + sin * real])

    def array_gradient(self, array: Any, part: Array, dual: Array, target: Target) -> Array:
        _, pull = jax.vjp(lambda phases: self.act(phases, part, target), array)
        return pull(dual)[0]
