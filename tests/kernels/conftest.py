import jax
import pytest

from qjax._kernels import mosaic


@pytest.fixture
def kernels():
    """Kernels run on the card if there is one, and else in the interpreter, which finds races."""
    if obstacle := mosaic.obstacle("cuda"):
        pytest.skip(obstacle)
    if jax.default_backend() == "gpu":
        yield
        return
    from jax.experimental.pallas import mosaic_gpu as plgpu

    # The interpreter's callbacks run on other threads, which see only the global x64 setting.
    jax.config.update("jax_enable_x64", jax.config.jax_enable_x64)
    with plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams(detect_races=True)):
        yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture(autouse=True)
def count_races(capsys):
    """Counts the races that the interpreter has printed since it was last called."""

    def count():
        jax.effects_barrier()
        return capsys.readouterr().out.count("RACE DETECTED")

    yield count
    assert count() == 0
