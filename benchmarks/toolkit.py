"""Flax layers, kernels, metrics and templates. Run `python -m benchmarks.toolkit --help`.

Each row runs in a process of its own, in complex64. The rows of a comparison compute the same
numbers, and "error" is the largest difference from the first row's.
"""

import argparse
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

import qjax as qj
from benchmarks.timing import time_isolated
from qjax import templates


def uniform(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).uniform(-1, 1, shape), jnp.float32)


def jitted(function, *arguments):
    compiled = jax.jit(function)
    return lambda: np.asarray(compiled(*arguments))


def qnode(function, wires):
    import pennylane as qml

    return qml.QNode(function, qml.device("default.qubit", wires=wires), interface="jax")


# One Adam step of Dense(64, 8), 4 strongly entangling layers on 8 wires, Dense(8, 10).

WIRES, BATCH, SHAPE = 8, 64, (4, 8, 3)
ADAM = optax.adam(0.01)


def quantum(weights, x):
    gates = [qj.RY(x, range(WIRES)), templates.strongly_entangling(weights)]
    return qj.expval(qj.Circuit(WIRES, gates), qj.Z(range(WIRES)))


def cross_entropy(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def fixed(key, shape, dtype=None):
    """An initialiser that gives every variant the same weights."""
    return uniform(*shape) / shape[0] ** 0.5


def one_batch():
    return uniform(BATCH, 64, seed=1), jnp.arange(BATCH) % 10


def optax_step(apply, params):
    @jax.jit
    def step(params, state, xs, labels):
        loss, gradient = jax.value_and_grad(lambda p: cross_entropy(apply(p, xs), labels))(params)
        updates, state = ADAM.update(gradient, state)
        return loss, optax.apply_updates(params, updates), state

    arguments = params, ADAM.init(params), *one_batch()
    return lambda: np.asarray(jax.block_until_ready(step(*arguments))[0])


def bare_step(one_sample=quantum):
    def apply(params, xs):
        first, first_bias, weights, last, last_bias = params
        return jax.vmap(one_sample, (None, 0))(weights, xs @ first + first_bias) @ last + last_bias

    first, weights, last = (fixed(None, shape) for shape in [(64, WIRES), SHAPE, (WIRES, 10)])
    return optax_step(apply, (first, jnp.zeros(WIRES), weights, last, jnp.zeros(10)))


def linen_step():
    from flax import linen

    first, last = (linen.Dense(size, kernel_init=fixed) for size in (WIRES, 10))
    model = linen.Sequential([first, qj.linen.QuantumLayer(quantum, SHAPE, init=fixed), last])
    return optax_step(model.apply, jax.jit(model.init)(jax.random.key(0), one_batch()[0]))


def nnx_model(**dense):
    from flax import nnx

    rngs, init = nnx.Rngs(0), {"init": fixed} if dense else {}
    return nnx.Sequential(
        nnx.Linear(64, WIRES, rngs=rngs, **dense),
        qj.nnx.QuantumLayer(quantum, SHAPE, rngs=rngs, **init),
        nnx.Linear(WIRES, 10, rngs=rngs, **dense),
    )


def nnx_trainer(model, is_partial=True):
    from flax import nnx

    def step(model, optimiser, xs, labels):
        loss, gradient = nnx.value_and_grad(lambda model: cross_entropy(model(xs), labels))(model)
        optimiser.update(model, gradient)
        return loss

    optimiser = nnx.Optimizer(model, ADAM, wrt=nnx.Param)
    if is_partial:
        return nnx.jit_partial(step, model, optimiser, graph=False)
    return functools.partial(nnx.jit(step), model, optimiser)


def nnx_step(is_partial):
    """Plain `nnx.jit` walks the model and the optimiser in Python on every call."""
    step, batch = nnx_trainer(nnx_model(kernel_init=fixed), is_partial), one_batch()
    return lambda: np.asarray(step(*batch))


def pennylane_step():
    import pennylane as qml

    def circuit(weights, x):
        qml.AngleEmbedding(x, range(WIRES), "Y")
        qml.StronglyEntanglingLayers(weights, range(WIRES))
        return [qml.expval(qml.Z(wire)) for wire in range(WIRES)]

    node = qnode(circuit, WIRES)
    return bare_step(lambda weights, x: jnp.stack(node(weights, x)))


# The kernel matrix of 500 samples under the IQP embedding, twice over, on 10 wires. PennyLane too
# simulates each sample once: its own `kernels.square_kernel_matrix` runs a circuit for each pair.


def qjax_kernel():
    def feature_map(x):
        return qj.Circuit(10, templates.iqp_embedding(x, repeats=2))

    return jitted(functools.partial(qj.kernel_matrix, feature_map), uniform(500, 10))


def pennylane_kernel(batching):
    import pennylane as qml

    def circuit(x):
        qml.IQPEmbedding(x, range(10), n_repeats=2)
        return qml.state()

    def kernel(xs):
        states = batching(qnode(circuit, 10))(xs)
        return jnp.abs(states.conj() @ states.T) ** 2

    return jitted(kernel, uniform(500, 10))


def broadcast(node):
    return node


# The full metric of 5 layers of RY, RZ and a CNOT chain on 10 wires: 100 parameters.


def qjax_metric():
    def ansatz(weights):
        return qj.Circuit(10, templates.hardware_efficient(weights))

    return jitted(functools.partial(qj.metric_tensor, ansatz), uniform(5, 2, 10))


def pennylane_metric():
    """From the state's Jacobian. `qml.adjoint_metric_tensor` applies gates quadratically often."""
    import pennylane as qml

    def circuit(flat):
        for ry, rz in flat.reshape(5, 2, 10):
            for wire in range(10):
                qml.RY(ry[wire], wire)
                qml.RZ(rz[wire], wire)
            for pair in qj.chain(10):
                qml.CNOT(pair)
        return qml.state()

    def metric(flat):
        node = qnode(circuit, 10)
        jacobian, state = jax.jacfwd(lambda p: (node(p),) * 2, has_aux=True)(flat)
        along = state.conj() @ jacobian
        return (jacobian.conj().T @ jacobian - jnp.outer(along.conj(), along)).real

    return jitted(metric, uniform(5, 2, 10).ravel())


# The gradient of ⟨Z₀⟩ after each template, on 10 wires and 1,000 layers deep. UCCSD has 12 wires.

TEMPLATES = {
    "data_reuploading": (lambda w: templates.data_reuploading(w[0, :, 0], w), (1000, 10, 3)),
    "basic_entangler": (templates.basic_entangler, (1000, 10)),
    "strongly_entangling": (templates.strongly_entangling, (1000, 10, 3)),
    "hardware_efficient": (templates.hardware_efficient, (1000, 2, 10)),
    "simplified_two_design": (
        lambda w: templates.simplified_two_design(w[0, :, 0], w[:, 1:]),
        (1000, 10, 2),
    ),
    "qaoa": (lambda w: templates.qaoa(templates.maxcut(qj.ring(10)), *w), (2, 1000)),
    "trotter": (lambda t: templates.trotter(templates.ising(10), t, 1000, order=2), ()),
    "qcnn, 4 levels": (lambda w: templates.qcnn(w, range(10)), (4, 18)),
    "uccsd, 92 angles": (lambda w: templates.uccsd(w, range(12), 4), (92,)),
}


def template_gradient(name):
    make, shape = TEMPLATES[name]
    gradient = jax.grad(lambda w: qj.expval(qj.Circuit(12, make(w)), qj.Z(0)))
    return jitted(gradient, uniform(*shape))


def digits():
    """Trains the model of the "flax" rows on scikit-learn's digits, from nothing."""
    start = time.perf_counter()
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    xs, test_xs, ys, test_ys = train_test_split(images / 16, labels, random_state=0)
    model, rng = nnx_model(), np.random.default_rng(0)
    step = nnx_trainer(model)
    for _ in range(30):
        for rows in rng.permutation(len(xs))[: len(xs) // BATCH * BATCH].reshape(-1, BATCH):
            step(xs[rows], ys[rows])
    accuracy = np.mean(model(test_xs).argmax(axis=1) == test_ys)
    print(f"{accuracy:.1%} of {len(test_ys)} held out, in {time.perf_counter() - start:.0f} s")


ROWS = {
    "flax": {
        "bare function": bare_step,
        "linen": linen_step,
        "NNX, nnx.jit_partial": functools.partial(nnx_step, True),
        "NNX, nnx.jit": functools.partial(nnx_step, False),
        "PennyLane default.qubit": pennylane_step,
    },
    "kernel": {
        "qjax": qjax_kernel,
        "PennyLane, vmap": functools.partial(pennylane_kernel, jax.vmap),
        "PennyLane, broadcast": functools.partial(pennylane_kernel, broadcast),
    },
    "metric": {"qjax": qjax_metric, "PennyLane, jacfwd": pennylane_metric},
    "templates": {name: functools.partial(template_gradient, name) for name in TEMPLATES},
}


def load(group, name):
    return ROWS[group][name]


def report(group, with_peers):
    first = None
    for name in ROWS[group]:
        if name.startswith("PennyLane") and not with_peers:
            continue
        timing = time_isolated(functools.partial(load, group, name))
        first = first or timing
        line = f"{1e3 * timing.seconds:8.2f} ms   first call {timing.first_call:5.1f} s"
        if group != "templates" and not (timing.failure or first.failure):
            error = np.abs(timing.result - first.result).max()
            line += f"   {timing.seconds / first.seconds:6.2f}x   error {error:.0e}"
        print(f"  {name:26}{timing.failure or line}", flush=True)


def main():
    groups = [*ROWS, "digits"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--no-peers", action="store_true", help="leave out PennyLane")
    options = parser.parse_args()
    for group in options.only:
        print(group)
        if group == "digits":
            digits()
        else:
            report(group, not options.no_peers)


if __name__ == "__main__":
    main()
