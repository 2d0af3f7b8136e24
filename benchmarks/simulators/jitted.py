"""What the simulators that run under `jax.jit` share."""

import functools

import jax
import jax.numpy as jnp

from benchmarks.simulators.paulis import sparse_matrix


def run_to_end(function, *arguments):
    return jax.block_until_ready(function(*arguments))


def list_angles(workload, weights, x):
    """The weights and then the features. In one array, every weight would be per-sample."""
    return [*jnp.unstack(weights.ravel()), *([] if workload.amplitude_inputs else jnp.unstack(x))]


def sparse_energy(workload):
    """The function from a state to the observable's mean."""
    from jax.experimental import sparse

    matrix = sparse.BCOO.from_scipy_sparse(sparse_matrix(workload))
    return lambda state: jnp.vdot(state, matrix @ state).real


def jitted_call(workload, task, one_sample):
    """The call to time, from `one_sample(weights, x)`, which gives the task's result."""

    def batched(weights, data):
        if workload.batch == 1 or task == "unitary":
            return one_sample(weights, data[0])[None]
        return jax.vmap(one_sample, (None, 0))(weights, data)

    def loss(weights, data):
        return batched(weights, data).mean()

    function = jax.jit({"gradient": jax.value_and_grad(loss), "expval": loss}.get(task, batched))
    arguments = [jnp.asarray(array) for array in workload.inputs()]
    return functools.partial(run_to_end, function, *arguments)
