"""What a plan is made for: the machine's rates, the batch and the precision."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qjax._backends.fused.pools import SHARED_ANGLES, Pool
from qjax._program.operations import Op


class Machine(NamedTuple):
    """Seconds for the things that plans trade against each other."""

    launch: float  # starting one kernel
    stream: float  # reading and writing one real
    multiply: float  # one multiply-add of a matmul
    gather: float  # moving one real to a computed place
    rotate: float  # turning one real by a computed angle
    build: float  # one entry of a window's matrix, for each factor
    tile: float  # starting one matmul of a stack
    # The rest are not seconds. They say by what factor a pass is slower…
    aliasing: float  # if it reads so many rows, a power of two apart, that they evict each other
    uncached: float  # if its states overflow the cache

    def streaming(self, reals: int) -> float:
        """Seconds to read and write a state of so many reals."""
        return reals * self.stream * (self.uncached if reals > _CACHED_REALS else 1)


# These lie between timings of single steps on two cores of an AMD Zen 3 and of a Zen 5, with the
# oldest and the newest JAX.
_CPU = Machine(
    launch=0.45e-6,
    stream=0.17e-9,
    multiply=0.011e-9,
    gather=0.35e-9,
    rotate=0.45e-9,
    build=3e-9,
    tile=25e-9,
    aliasing=1.3,
    uncached=1.3,
)


# From an A100's published rates (1.5 TB/s, 19.5 float32 TFLOP/s), not from timings. A launch
# takes about 3 µs, and XLA makes three for each four counted here (`benchmarks.gpu_compile`).
_ACCELERATOR = Machine(
    launch=2.2e-6,
    stream=6e-12,
    multiply=0.1e-12,
    gather=8e-12,
    rotate=7e-12,
    build=30e-12,
    tile=10e-9,
    aliasing=1,
    uncached=1,
)
_CACHED_REALS = 1 << 20


def machine_of(platform: str) -> Machine:
    return _CPU if platform == "cpu" else _ACCELERATOR


@dataclass(frozen=True)
class Conditions:
    """All that the planner knows, besides the operations."""

    platform: str
    batch: int
    real_bytes: int
    num_wires: int
    pools: tuple[Pool, ...]  # of each operand, which says too whether it is per-sample
    is_real: bool = False  # whether the state has no PLANE

    @property
    def machine(self) -> Machine:
        return machine_of(self.platform)

    def pool(self, op: Op) -> Pool:
        return self.pools[op.ref.operand] if op.ref else SHARED_ANGLES

    @property
    def real_dtype(self) -> np.dtype:
        return np.dtype(f"f{self.real_bytes}")

    def reals(self, wires: int) -> int:
        """The size of the batch's states, while they hold so many wires."""
        return self.batch << (wires if self.is_real else wires + 1)

    @property
    def state_bytes(self) -> int:
        return self.reals(self.num_wires) * self.real_bytes

    @property
    def matrix_budget(self) -> int:
        """The bytes of window matrices to hold at once.

        Half a state keeps a gradient within five states. Beside a small state, 2 MiB is nothing.
        """
        is_small = self.reals(self.num_wires) < 1 << 17
        return 2 << 20 if is_small else self.state_bytes // 2
