"""The adjoint method.

With ψₖ = Uₖ ψₖ₋₁, and λₖ the cotangent of ψₖ, the backward sweep undoes one step at a time:

    ψₖ₋₁ = Uₖ† ψₖ        λₖ₋₁ = Uₖ† λₖ        cotangent of Uₖ = λₖ ψₖ₋₁†

So it holds two states, at any depth. Ordinary autodiff takes each cotangent on to the angles.
"""

from typing import NamedTuple

import jax
from jax import Array

from qjax._arrays.xla import Target
from qjax._backends.fused.pools import StepInputs
from qjax._backends.fused.steps.step import Step


class BoundStep(NamedTuple):
    """A step, with what it is given."""

    step: Step
    inputs: StepInputs
    is_trained: bool = False
    kept_input: Array | None = None  # ψₖ₋₁, if the step cannot be undone


def run_forward(bound: BoundStep, state: Array, target: Target) -> Array:
    """ψₖ, from ψₖ₋₁."""
    step, numbers = bound.step, bound.step.numbers(bound.inputs)
    step, numbers, (state,) = target.before_step(step, numbers, [state], step.is_matmul)
    return step.forward(numbers, state, target)


def run_backward(
    bound: BoundStep, state: Array, cotangent: Array, target: Target
) -> tuple[Array, Array, StepInputs | None]:
    """ψₖ₋₁ and λₖ₋₁, from ψₖ and λₖ, and the gradient by the step's inputs if they are trained."""
    step = bound.step
    numbers, to_inputs = jax.vjp(step.numbers, bound.inputs)
    if bound.kept_input is not None:
        state = bound.kept_input
    step, numbers, pair = target.before_step(step, numbers, [state, cotangent], step.is_matmul)

    state, cotangent, gradient = step.adjoint(numbers, pair[0], pair[1], target)
    if not bound.is_trained:
        return state, cotangent, None
    by_numbers, state, cotangent = target.after_step(gradient(), state, cotangent, step.is_matmul)
    (by_inputs,) = to_inputs(by_numbers)
    return state, cotangent, by_inputs
