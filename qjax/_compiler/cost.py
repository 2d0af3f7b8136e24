"""What a plan is expected to cost: seconds for a gradient, seconds to compile, and bytes."""

from dataclasses import dataclass
from typing import NamedTuple


class Machine(NamedTuple):
    """Seconds for the things that plans trade against each other."""

    launch: float  # starting one kernel
    stream: float  # reading and writing one real
    multiply: float  # one multiply-add of a matmul
    gather: float  # moving one real to a computed place
    rotate: float  # turning one real by a computed angle
    build: float  # one entry of a window's matrix, for each factor


_CPU = Machine(
    launch=0.45e-6, stream=0.14e-9, multiply=0.006e-9, gather=0.3e-9, rotate=0.45e-9, build=3e-9
)
# From an A100's published rates (1.5 TB/s, 19.5 float32 TFLOP/s), not from timings. A launch
# takes about 3 µs, and XLA makes three for each four counted here (`benchmarks.gpu_compile`).
_ACCELERATOR = Machine(
    launch=2.2e-6, stream=6e-12, multiply=0.1e-12, gather=8e-12, rotate=7e-12, build=30e-12
)


def machine_of(platform: str) -> Machine:
    return _CPU if platform == "cpu" else _ACCELERATOR


class Estimate(NamedTuple):
    run: float = 0.0
    compile: float = 0.0
    table_bytes: int = 0  # the most that one stretch holds in window matrices

    def then(self, other: "Estimate") -> "Estimate":
        table_bytes = max(self.table_bytes, other.table_bytes)
        return Estimate(self.run + other.run, self.compile + other.compile, table_bytes)


@dataclass(frozen=True)
class Costs:
    """The cost model for one platform, batch and precision."""

    platform: str
    batch: int
    real_bytes: int
    num_wires: int

    @property
    def machine(self) -> Machine:
        return machine_of(self.platform)

    def reals(self, wires: int) -> int:
        return self.batch << (wires + 1)

    @property
    def state_bytes(self) -> int:
        return self.reals(self.num_wires) * self.real_bytes

    @property
    def table_budget(self) -> int:
        """Bytes of window matrices to hold at once: a fraction of any but a small state."""
        is_small = self.reals(self.num_wires) < 1 << 17
        return 2 << 20 if is_small else self.state_bytes // 2

    def window_bytes(self, width: int, blocks: int) -> int:
        """A window's matrix, its cotangent, and what differentiating its factors keeps."""
        return 4**width * self.real_bytes * (12 + 4 * blocks)

    # A gradient runs each step three times (forward, undo, adjoint) and forms one cotangent.

    def window(self, width: int, wires: int) -> float:
        launch, stream, multiply, *_ = self.machine
        return 6 * launch + 4.5 * self.reals(wires) * (stream + multiply * (2 << width))

    def build(self, width: int, blocks: int) -> float:
        entries = 4**width * (1 + (width > 4))  # a wide window's factors overflow the cache
        return entries * self.machine.build * (2 + blocks) + 2 * blocks * self.machine.launch

    def gather(self, wires: int, unmoved: int = 0, flips: int = 0) -> float:
        """`unmoved` low bits keep their place; `flips` are computed for each row."""
        machine, reals = self.machine, self.reals(wires)
        scattered = machine.gather * (1 + (reals > 1 << 16) + flips / 8)
        return 3 * (
            2 * machine.launch
            + reals * max(1.5 * machine.stream, scattered / (self.batch << unmoved))
        )

    def pair(self, wires: int, width: int, run: int) -> float:
        machine = self.machine
        per_real = 6 * machine.stream + 24 * machine.gather / (run * self.batch)
        return 14 * machine.launch + self.reals(wires + 1 - width) * per_real

    def rotation(self, wires: int, terms: int) -> float:
        machine = self.machine
        per_real = 3.5 * machine.rotate + 1.5 * terms * machine.multiply
        return 14 * machine.launch + self.reals(wires) * per_real

    def score(self, estimate: Estimate) -> float:
        """Lower is better: run time, weighed down by a slow first call or by large tables."""
        patience = 1 + 0.15 * estimate.compile + (estimate.compile / 3) ** 4
        crowding = max(1, estimate.table_bytes / (2 * self.table_budget)) ** 4
        return (estimate.run + 10 * self.machine.launch) * patience * crowding


# Seconds of tracing and compiling that each distinct piece adds to a gradient.
COMPILE = {
    "window": 0.03,
    "move": 0.015,
    "permutation": 0.015,
    "diagonal": 0.1,
    "rotation": 0.1,
    "pair": 0.1,
    "register": 0.08,
    "multiplexer": 0.15,
    "scan": 0.15,
    "matrices": 0.4,
    "blocks": 0.25,
}
