"""Properties of the compiled program: memory, precision and sharding."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import qjax as qj
from tests import oracle
from tests.oracle import close


def make_loss(n, uploads=False, looped=False):
    chain = qj.PauliSum([(1.0, "ZZ", pair) for pair in qj.chain(n)])
    hamiltonian = chain + sum(qj.X(range(n)))

    def model(weights, x):
        def layer(w):
            data = [qj.RX(x, range(n))] * uploads
            return [data, qj.RY(w[0], range(n)), qj.RZ(w[1], range(n)), qj.CNOT(qj.ring(n))]

        layers = [layer(w) for w in weights] if looped else qj.repeat(layer, weights)
        return qj.expval(qj.Circuit(n, layers), hamiltonian)

    return lambda weights, xs: jax.vmap(model, (None, 0))(weights, xs).mean()


def state_copies(function, n, depth, batch):
    shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((depth, 2, n), (batch, n)))
    memory = jax.jit(function).lower(*shapes).compile().memory_analysis()
    return memory.temp_size_in_bytes / (8 * batch * 2**n)


@pytest.mark.single
@pytest.mark.parametrize(
    ("n", "batch", "uploads", "looped"),
    [(16, 1, False, False), (16, 4, True, False), (17, 1, False, True), (26, 1, False, False)],
)
def test_gradient_memory_does_not_grow_with_depth(n, batch, uploads, looped):
    gradient = jax.value_and_grad(make_loss(n, uploads, looped))
    shallow, deep = (state_copies(gradient, n, depth, batch) for depth in (4, 100))
    assert max(shallow, deep) < 8
    assert deep < shallow + 1


@pytest.mark.single
def test_a_forward_call_keeps_nothing():
    def forward(weights, xs):
        layers = qj.repeat(lambda w: qj.Operator(w[:, :2], 3), weights)
        return qj.expval(qj.Circuit(16, [qj.H(range(16)), layers]), qj.X(range(16)))

    assert state_copies(forward, 16, 100, 1) < state_copies(forward, 16, 10, 1) + 0.5 < 7


@pytest.mark.parametrize("per_sample", [False, True])
def test_single_precision_holds_over_ten_thousand_gates(per_sample, rng):
    n, depth = 8, 420
    weights, target = rng.normal(size=(depth, n)), oracle.random_state(rng, n)

    def one(weights, x):
        def layer(w):
            return [qj.RX(x * w, range(n)), qj.H(range(n)), qj.CRY(w, qj.ring(n))]

        state = qj.state(qj.Circuit(n, qj.repeat(layer, weights)))
        return jnp.abs(jnp.vdot(target.astype(state.dtype), state)) ** 2, state

    def loss(weights):
        if not per_sample:
            return one(weights, 1.0)
        values, states = jax.vmap(one, (None, 0))(weights, jnp.ones(2, weights.dtype))
        return values.sum(), states[0]

    run = jax.jit(jax.grad(loss, has_aux=True))
    weights = weights.astype(np.float32)
    (gradient, state), (exact_gradient, exact) = run(weights), run(weights.astype(float))
    assert (state.dtype, gradient.dtype, exact.dtype) == (np.complex64, np.float32, np.complex128)
    assert np.linalg.norm(state - exact) < 5e-4
    assert np.linalg.norm(gradient - exact_gradient) < 1e-3 * np.linalg.norm(exact_gradient)


@pytest.mark.single
@pytest.mark.parametrize("precision", [None, "high"])
def test_dots_for_cuda_have_full_precision_unless_asked(precision, rng):
    specs = oracle.random_specs(rng, 7, 60, 2)
    observable = qj.PauliSum(oracle.random_terms(rng, 7, 30)) + qj.Hermitian(np.eye(2), 0)

    def one(w, x):
        matrix = qj.Operator(qj.unitary_from(w * jnp.ones((2, 2))), 1)
        circuit = qj.Circuit(7, [oracle.build(specs, 7, [w, x]), matrix])
        return qj.expval(circuit, w * observable, precision=precision)

    traced = jax.jit(jax.grad(lambda w: jax.vmap(one, (None, 0))(w, jnp.ones(3)).sum())).trace(0.1)
    dots = re.findall(r"dot_general.*", traced.lower(lowering_platforms=("cuda",)).as_text())
    assert len(dots) > 10
    assert all("[HIGHEST, HIGHEST]" in dot for dot in dots) == (precision is None)


@pytest.mark.parametrize("how", ["auto", "explicit", "shard_map"])
@pytest.mark.parametrize("depth", [2, 10])
def test_a_sharded_batch_gathers_nothing(how, depth, rng):
    n, loss = 6, make_loss(6, uploads=True)
    weights, xs = rng.normal(size=(depth, 2, n)), rng.normal(size=(8, n))
    expected = jax.jit(jax.grad(loss))(weights, xs)

    kind = AxisType.Explicit if how == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((4,), ("batch",), (kind,), devices=jax.devices("cpu")[:4])
    sharded = loss
    if how == "shard_map":
        mean = lambda w, xs: jax.lax.pmean(loss(w, xs), "batch")  # noqa: E731
        sharded = jax.shard_map(mean, mesh=mesh, in_specs=(P(), P("batch")), out_specs=P())
    with jax.set_mesh(mesh):
        xs = jax.device_put(xs, NamedSharding(mesh, P("batch")))
        compiled = jax.jit(jax.grad(sharded)).lower(weights, xs).compile()
        close(compiled(weights, xs), expected)
    assert "all-reduce" in compiled.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())
