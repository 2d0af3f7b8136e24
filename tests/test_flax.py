import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import qjax as qj
from tests.oracle import close

pytestmark = [pytest.mark.single, pytest.mark.general]
KEY = jax.random.key(0)
XS = np.random.default_rng(0).normal(size=(2, 8, 2)).astype(np.float32)


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


@pytest.fixture
def linen():
    return pytest.importorskip("flax.linen")


@pytest.fixture
def round_trip(tmp_path):
    orbax = pytest.importorskip("orbax.checkpoint")

    def save_and_restore(trained, blank):
        with orbax.StandardCheckpointer() as checkpointer:
            checkpointer.save(tmp_path / "model", trained)
            checkpointer.wait_until_finished()
            return checkpointer.restore(tmp_path / "model", blank)

    return save_and_restore


def cosines(weights, x):
    """`cos(scale * x + shift)`."""
    gates = [qj.RY(weights["scale"] * x, range(2)), qj.RY(weights["shift"], range(2))]
    return qj.expval(qj.Circuit(2, gates), qj.Z(range(2)))


SHAPES = {"shift": 2, "scale": ()}


def expected(weights):
    return np.cos(np.asarray(weights["scale"][...]) * XS + np.asarray(weights["shift"][...]))


def error(predictions):
    return optax.l2_loss(predictions[..., 0], np.sin(XS[..., 0])).mean()


def test_nnx_layer(nnx):
    layer = qj.nnx.QuantumLayer(cosines, SHAPES, rngs=nnx.Rngs(0))
    close(layer(XS), expected(layer.weights), 1e-5)
    close(layer(XS[0, 0]), expected(layer.weights)[0, 0], 1e-5)
    assert len(jax.tree.leaves(nnx.state(layer, nnx.Param))) == 2

    members = nnx.vmap(lambda key: qj.nnx.QuantumLayer(cosines, SHAPES, rngs=nnx.Rngs(key)))
    ensemble = members(jax.random.split(KEY, 3))
    outputs = nnx.jit(nnx.vmap(lambda member: member(XS)))(ensemble)
    close(outputs[2], expected({k: ensemble.weights[k][2] for k in SHAPES}), 1e-5)


def test_nnx_options(nnx):
    def make(shapes, **options):
        return qj.nnx.QuantumLayer(lambda w, x: x.sum(), shapes, rngs=nnx.Rngs(0), **options)

    drawn = make((1000,)).weights[...]
    assert drawn.dtype == np.float32
    assert 0 <= drawn.min() < 0.1 < 6.2 < drawn.max() < 2 * np.pi
    chosen = make(SHAPES, init={"scale": nnx.initializers.ones}, param_dtype=jnp.bfloat16).weights
    assert chosen["scale"][...] == 1 != chosen["shift"][0]
    assert chosen["shift"].dtype == jnp.bfloat16
    close(make((), sample_ndim=2)(XS), XS.sum(axis=(1, 2)), 1e-5)
    close(make((), sample_ndim=0)(XS), XS)
    with pytest.raises(ValueError, match="sample_ndim=4"):
        make((), sample_ndim=4)(XS)
    with pytest.raises(ValueError, match="init must be"):
        make(SHAPES, init={"typo": nnx.initializers.ones})
    with pytest.raises(TypeError, match="weight_shapes"):
        make((2, 1.5))


def test_nnx_hybrid_trains_saves_and_restores(nnx, round_trip):
    def hybrid(seed):
        rngs = nnx.Rngs(seed)
        quantum = qj.nnx.QuantumLayer(cosines, SHAPES, rngs=rngs, init=nnx.initializers.ones)
        return nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), quantum, nnx.Linear(2, 1, rngs=rngs))

    @nnx.jit
    def step(model, optimiser):
        optimiser.update(model, nnx.grad(lambda model: error(model(XS)))(model))

    model, other = hybrid(0), hybrid(1)
    optimiser = nnx.Optimizer(model, optax.adam(0.05), wrt=nnx.Param)
    for _ in range(150):
        step(model, optimiser)
    assert error(model(XS)) < 2e-3 < error(other(XS))
    assert model.layers[1].weights["scale"][...] != 1
    nnx.update(other, round_trip(nnx.state(model), nnx.state(other)))
    close(other(XS), model(XS), 0)


def test_linen_layer(linen):
    layer = qj.linen.QuantumLayer(cosines, SHAPES)
    variables = layer.init(KEY, XS)
    close(jax.jit(layer.apply)(variables, XS), expected(variables["params"]), 1e-5)

    lifted = linen.vmap(
        qj.linen.QuantumLayer, variable_axes={"params": 0}, split_rngs={"params": True}
    )
    options = {"init": linen.initializers.ones, "param_dtype": jnp.float16, "sample_ndim": 2}
    stacked = lifted(lambda w, x: w * x.sum(), (3,), **options)
    outputs, variables = stacked.init_with_output(KEY, XS)
    assert variables["params"]["weights"].dtype == np.float16
    close(outputs, XS.sum(axis=(1, 2))[:, None] * np.ones((2, 3)), 1e-5)


def test_linen_hybrid_trains_saves_and_restores(linen, round_trip):
    quantum = qj.linen.QuantumLayer(cosines, SHAPES, init=linen.initializers.ones)
    model, optimiser = linen.Sequential([linen.Dense(2), quantum, linen.Dense(1)]), optax.adam(0.05)

    @jax.jit
    def step(params, state):
        updates, state = optimiser.update(jax.grad(lambda p: error(apply(p)))(params), state)
        return optax.apply_updates(params, updates), state

    apply = jax.jit(lambda params: model.apply(params, XS))
    params = blank = model.init(KEY, XS)
    state = optimiser.init(params)
    for _ in range(150):
        params, state = step(params, state)
    assert error(apply(params)) < 2e-3 < error(apply(blank))
    close(apply(round_trip(params, blank)), apply(params), 0)
