"""The choice between a kernel and its XLA twin."""

from qjax._kernels import mosaic
from qjax._runtime.arithmetic import Setting

NO_FIT = "no kernel fits this shape of register and batch"


def refusal(obstacle: str) -> ValueError:
    return ValueError(f"kernel=True cannot be met: {obstacle}. Leave kernel out to run in XLA.")


def uses_kernel(option: bool | None, fits: bool, setting: Setting) -> bool:
    """`option` is the gate's `kernel`, and `fits` whether a kernel takes the step's shape."""
    obstacle = mosaic.obstacle(setting.platform) or (None if fits else NO_FIT)
    if option and obstacle:
        raise refusal(obstacle)
    # XLA cannot partition a kernel, and would gather a sharded state onto every device.
    # And a kernel is compiled for one generation of cards, which a portable program cannot know.
    by_default = not obstacle and setting.one_device and not setting.is_portable
    return by_default if option is None else option
