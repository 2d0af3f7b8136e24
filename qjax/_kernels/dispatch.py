"""The choice between a Pallas kernel and its XLA version."""

import enum

from qjax._arrays.xla import Target
from qjax._kernels import mosaic

NO_FIT = "no kernel fits this shape of register and batch"


class Method(enum.Enum):
    """How a step that has a kernel runs. The values are what a plan prints."""

    PALLAS = "Pallas"
    XLA = "XLA"
    XLA_FFT = "XLA FFT"
    XLA_DENSE = "XLA dense"


def refusal(obstacle: str) -> ValueError:
    return ValueError(f"kernel=True cannot be met: {obstacle}. Leave kernel out to run in XLA.")


def uses_kernel(option: bool | None, fits: bool, target: Target) -> bool:
    """`option` is the gate's `kernel`, and `fits` whether a kernel takes the step's shape."""
    obstacle = mosaic.obstacle(target.platform)
    if obstacle is None and not fits:
        obstacle = NO_FIT
    if option and obstacle:
        raise refusal(obstacle)
    if option is not None:
        return option
    # XLA cannot partition a kernel, and would gather a sharded state onto every device.
    # And a kernel is compiled for one generation of cards, which a portable program cannot know.
    return obstacle is None and target.one_device and not target.is_portable
