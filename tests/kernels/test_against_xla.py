"""Each kernel against its XLA version. These need no package but JAX, chex and pytest."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax._arrays.xla import Target
from qjax._autodiff.rule import Context
from qjax._backends.direct import DirectEvolve
from qjax._kernels import circulant, mosaic, multiplexer
from qjax._kernels.circulant_xla import xla_transform
from qjax._kernels.multiplexer_xla import xla_backward, xla_forward
from qjax._program.lowering import lower
from qjax._program.program import pack_circuit

pytestmark = pytest.mark.usefixtures("kernels")


def _agree(kernel, in_xla, *arguments):
    found, expected = (jax.jit(function)(*arguments) for function in (kernel, in_xla))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        tolerance = 100 * np.finfo(theirs.dtype).eps * np.abs(theirs).max()
        chex.assert_trees_all_equal_shapes_and_dtypes(ours, theirs)
        chex.assert_trees_all_close(ours, theirs, atol=tolerance, rtol=0)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="only the interpreter finds races")
def test_a_race_is_found(count_races):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    def both_write(source, result, shared):
        shared[...] = source[...]
        result[...] = shared[...]

    values = jnp.ones(mosaic.LANES, jnp.float32)
    scratch = [plgpu.SMEM(values.shape, values.dtype)]
    options = {"scratch_types": scratch, "num_threads": 2, "thread_name": "thread"}
    racing = plgpu.kernel(both_write, out_type=values, **options)
    if jax.__version_info__ < (0, 12):
        racing(values).block_until_ready()
        assert count_races() > 0
        return
    # From JAX 0.12 on, the interpreter raises an error in place of printing.
    with pytest.raises(jax.errors.JaxRuntimeError, match="RACE DETECTED"):
        racing(values).block_until_ready()


def _complex(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@pytest.mark.parametrize(
    ("axes", "roles", "batch", "per_sample"),
    [
        ("YZ", "ps.s..s...t", (), (False, False)),
        ("X", "..t.s.p.s.", (), (False,)),
        ("YZ", "pt.s", (256,), (True, False)),
        ("Y", "stp.", (2, 128), (False,)),
        pytest.param("ZXY", "pts..s..", (12,), (False, True, True), marks=pytest.mark.single),
    ],
)
def test_multiplexer(rng, monkeypatch, axes, roles, batch, per_sample):
    monkeypatch.setattr(multiplexer, "_ENOUGH_BLOCKS", 2)  # so that blocks loop at this size
    tables = [rng.normal(size=(2 ** roles.count("s"), *batch * flag)) for flag in per_sample]
    state, cotangent = rng.normal(size=(2, 2 ** len(roles), *batch))

    def both(forward, backward, tables, state, cotangent):
        return forward(axes, roles, tables, state), backward(axes, roles, tables, state, cotangent)

    kernel = functools.partial(both, multiplexer.forward, multiplexer.backward)
    _agree(kernel, functools.partial(both, xla_forward, xla_backward), tables, state, cotangent)


@pytest.mark.parametrize(
    ("channels", "lattice", "columns", "per_sample"),
    [
        pytest.param(4, (8, 8), 4, False, marks=pytest.mark.single),
        (2, (256,), 1, False),
        (1, (2, 4, 4), 48, True),
    ],
)
def test_circulant(rng, channels, lattice, columns, per_sample):
    blocks = _complex(rng, channels, channels, *lattice, columns if per_sample else 1)
    state = rng.normal(size=(2, channels, *lattice, columns))
    pair = (functools.partial(f, len(lattice), True) for f in (circulant.transform, xla_transform))
    _agree(*pair, blocks, state)


@pytest.fixture
def small_shared_memory(monkeypatch):
    """Makes a register that the interpreter runs quickly too large for one pass."""
    for name in ("_SHARED_BYTES", "_GOOD_BYTES"):
        monkeypatch.setattr(circulant, name, 8 << 10)
    monkeypatch.setattr(circulant, "_schedule", circulant._schedule.__wrapped__)


@pytest.mark.usefixtures("small_shared_memory")
def test_circulant_in_three_passes(rng):
    state = rng.normal(size=(2, 2, 32, 16, 1))
    assert circulant.count_passes(state.shape, 8) == 3
    pair = (functools.partial(f, 2, True) for f in (circulant.transform, xla_transform))
    _agree(*pair, _complex(rng, 2, 2, 32, 16, 1), state)


def test_under_vmap_and_grad(rng):
    def transformed(forward, tables, states):
        def loss(table, state):
            return jnp.sin(forward([table], state)).sum()

        return jax.vmap(loss)(tables, states), jax.vmap(jax.grad(loss))(tables, states)

    pair = [functools.partial(f, "Y", "pt.s...s.") for f in (multiplexer.forward, xla_forward)]
    kernel, in_xla = (
        functools.partial(transformed, f)
        for f in (mosaic.with_derivatives_of(pair[1], pair[0]), pair[1])
    )
    _agree(kernel, in_xla, rng.normal(size=(2, 4)), rng.normal(size=(2, 512)))


def _layers(ry, rz, blocks, kernel=None):
    return [
        qj.adjoint(qj.MuxRYRZ(ry, rz, (4, 1), 0, kernel=kernel)),
        qj.Circulant(blocks, range(5), unitary=True, kernel=kernel),
    ]


def _inputs(rng, batch):
    blocks = np.linalg.qr(_complex(rng, 4, 4, 2, 2))[0]
    return rng.normal(size=(4, batch)), rng.normal(size=4), blocks, _complex(rng, 32, batch)


def test_the_adjoint_method_of_a_program(rng):
    """Calls the rule itself: the interpreter cannot run inside a primitive's lowering."""
    ry, rz, blocks, states = map(jnp.asarray, _inputs(rng, 16))

    def sweeps(kernel, *operands):
        circuit = qj.Circuit(5, _layers(ry[:, 0], rz, blocks, kernel))
        rule = DirectEvolve(lower(pack_circuit(circuit, from_zero=False)[0]), "highest")
        target = Target("cuda", one_device=True, is_final=True)
        context = Context(target, (16,), (True, False, False, True), 16)
        final = rule.forward(context, operands)
        return final, rule.backward(context, operands, final, operands[-1], range(4))

    _agree(*(functools.partial(sweeps, kernel) for kernel in (True, False)), ry, rz, blocks, states)


@pytest.mark.parametrize("kernel", [None, True])
def test_a_model_on_the_card(rng, kernel):
    if jax.default_backend() != "gpu":
        pytest.skip("needs a card")

    def loss(kernel, ry, rz, blocks, states):
        def one(ry, state):
            layers = qj.repeat(lambda: [qj.H(2), _layers(ry, rz, blocks, kernel)], times=3)
            return qj.expval(qj.Circuit(5, layers), qj.Z(0), initial=state)

        return jax.vmap(one, 1)(ry, states).sum()

    pair = (jax.value_and_grad(functools.partial(loss, k), range(4)) for k in (kernel, False))
    _agree(*pair, *_inputs(rng, 256))
