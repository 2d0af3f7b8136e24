"""Which path a program takes when it is lowered for CUDA, which needs no card."""

import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

import qjax as qj
from qjax._kernels import circulant, mosaic

pytestmark = pytest.mark.single
has_kernels = pytest.mark.skipif(mosaic.obstacle("cuda") is not None, reason="no Mosaic GPU here")


def _circuit(table, blocks, kernel=None):
    gates = [
        qj.MuxRY(table, (2, 7), 0, kernel=kernel),
        qj.Circulant(blocks, range(8), unitary=True, kernel=kernel),
    ]
    return qj.Circuit(8, gates)


def _loss(kernel, table, blocks, states):
    return qj.expval(_circuit(table, blocks, kernel), qj.Z(0), initial=states).sum()


def _arguments(batch=64):
    return jnp.ones(4), jnp.tile(jnp.eye(4, dtype=complex), (8, 8, 1, 1)), jnp.ones((batch, 256))


def _launches(function, *arguments, platform="cuda"):
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))
    return lowered.as_text().count("custom_call @mosaic_gpu")


@has_kernels
def test_kernels_are_the_default_forward_and_backward():
    loss = functools.partial(_loss, None)
    assert _launches(loss, *_arguments()) == 2
    assert _launches(jax.grad(loss, (0, 1)), *_arguments()) == 2 + 3


@has_kernels
def test_second_derivatives_and_an_outer_vmap_lower():
    table, blocks, states = _arguments()
    gradient = jax.grad(lambda table, states: _loss(None, table, blocks, states))
    assert _launches(jax.vmap(gradient, (None, 0)), table, jnp.stack([states] * 2)) > 0
    assert _launches(jax.jacfwd(gradient), table, states) == 0


@pytest.mark.parametrize(("kernel", "platform"), [(False, "cuda"), (None, "cpu")])
def test_xla_runs_elsewhere_and_on_request(kernel, platform):
    assert _launches(functools.partial(_loss, kernel), *_arguments(), platform=platform) == 0
    plan = qj.plan(_circuit(*_arguments()[:2], kernel), 64, platform)
    assert [step.method[:3] for step in plan.steps if step.method] == ["XLA"] * 2


@has_kernels
def test_plan_names_the_kernels():
    n = 8
    circuit = qj.Circuit(n, [qj.H(range(n)), _circuit(*_arguments()[:2])])
    assert repr(qj.plan(circuit, 128, "cuda")).count("[Pallas]") == 2


@pytest.mark.skipif(jax.device_count() < 2, reason="needs two devices")
def test_a_sharded_batch_is_left_to_xla():
    table, blocks, states = _arguments()
    mesh = jax.sharding.Mesh(jax.devices()[:2], ("batch",))
    states = jax.device_put(states, jax.NamedSharding(mesh, jax.P("batch")))
    assert _launches(functools.partial(_loss, None), table, blocks, states) == 0


@has_kernels
def test_kernels_lower_on_each_device_of_a_mesh():
    table, blocks, states = _arguments()
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("batch",))

    def mean_loss(table, blocks, states):
        return jax.lax.pmean(_loss(None, table, blocks, states), "batch")

    def split_loss(table, blocks, states):
        gates = [qj.MuxRY(table, (3, 8), 1), qj.Circulant(blocks, range(1, 9), unitary=True)]
        states = jnp.tile(states, 2)
        return qj.expval(qj.Circuit(9, gates), qj.Z(1), initial=states, mesh=mesh).sum()

    specs = (jax.P(), jax.P(), jax.P("batch"))
    for loss in (
        jax.shard_map(mean_loss, mesh=mesh, in_specs=specs, out_specs=jax.P()),
        split_loss,
    ):
        assert _launches(jax.grad(loss, (0, 1)), table, blocks, states) == 2 + 3


@has_kernels
def test_a_vmap_of_any_size_keeps_the_grid_to_one_axis(monkeypatch):
    from jax.experimental.pallas import mosaic_gpu

    grids, kernel = [], mosaic_gpu.kernel

    def recording(*arguments, grid, **options):
        grids.append(grid)
        return kernel(*arguments, grid=grid, **options)

    monkeypatch.setattr(mosaic_gpu, "kernel", recording)
    table, blocks, states = _arguments(4)
    gradients = jax.vmap(jax.grad(functools.partial(_loss, None)), (None, None, 0))
    many = jax.ShapeDtypeStruct((70_000, *states.shape), states.dtype)
    assert _launches(gradients, table, blocks, many) > 0
    assert all(len(grid) == 1 for grid in grids)
    assert max(grids)[0] % 70_000 == 0


@pytest.mark.parametrize("platforms", [("cuda",), ("cuda", "cpu"), ("cpu", "cuda")])
def test_an_exported_program_runs_on_any_card(platforms):
    gradient = jax.jit(jax.grad(functools.partial(_loss, None)))
    exported = jax.export.export(gradient, platforms=platforms)(*_arguments())
    assert "mosaic_gpu" not in exported.mlir_module()
    if "cpu" in platforms:
        assert jnp.allclose(exported.call(*_arguments()), gradient(*_arguments()), rtol=1e-4)


def test_lowering_for_two_platforms():
    traced = jax.jit(functools.partial(_loss, None)).trace(*_arguments())
    assert "mosaic_gpu" not in traced.lower(lowering_platforms=("cuda", "cpu")).as_text()


@pytest.mark.parametrize("capability", ["7.5", "gfx942"])
def test_a_card_without_mosaic_takes_xla(monkeypatch, capability):
    card = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    assert "Pallas" not in repr(qj.plan(_circuit(*_arguments()[:2]), 128, "cuda"))


@pytest.mark.parametrize(("platform", "batch"), [("cpu", 64), ("cuda", 1)])
def test_a_forced_kernel_that_cannot_run_is_an_error(platform, batch):
    with pytest.raises(ValueError, match="kernel=True cannot be met"):
        _launches(functools.partial(_loss, True), *_arguments(batch), platform=platform)


@pytest.mark.parametrize(("side", "passes"), [(8, 1), (16, 1), (32, 1), (64, 3), (256, 3)])
@pytest.mark.parametrize("real_bytes", [4, 8])
def test_passes_of_the_circulant(side, passes, real_bytes):
    assert circulant.count_passes((2, 4, side, side, 64), real_bytes) == passes
