"""The compiled program, for people to read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
from jax.typing import DTypeLike

from qjax._circuit.actions import ArrayAction
from qjax._circuit.circuit import Circuit
from qjax._circuit.wires import Wires, as_count
from qjax._compiler.cost import Costs
from qjax._compiler.layout import PLANE, Placed
from qjax._compiler.nodes import Facts
from qjax._compiler.planner import choose_stretches
from qjax._compiler.program import Program
from qjax._compiler.registers import multiplexer_step
from qjax._compiler.steps import Pool, Register
from qjax._compiler.stretches import Stretch, kept_states
from qjax._runtime.arithmetic import Setting
from qjax._runtime.memory import FORWARD_COPIES, GRADIENT_COPIES
from qjax._runtime.multiplexer import multiplexer_method
from qjax._runtime.registers import circulant_method
from qjax._simulate import Simulation

_PLATFORMS = ("cpu", "cuda", "gpu", "rocm", "tpu")
_MAX_ROWS = 60


class PlanStep(NamedTuple):
    """One pass over the state, or a loop over the steps of its `body`."""

    kind: str  # window, permutation, diagonal, rotation, multiplexer, circulant, repeat, …
    wires: Wires
    gates: int  # how many of the circuit's gates it holds, over all passes
    reorders: bool = False  # whether a gather first brings its wires together
    tabled: bool = False  # whether it is a row of a table, and not compiled by itself
    times: int = 1
    body: tuple["PlanStep", ...] = ()
    method: str = ""  # of a multiplexer or circulant: "Pallas", "XLA", "XLA FFT" or "XLA dense"


@dataclass(frozen=True)
class Plan:
    """What `plan` returns. Print it for a table."""

    steps: tuple[PlanStep, ...]
    num_wires: int
    batch: int
    platform: str
    state_bytes: int  # of the whole batch
    kept_states: int  # by a gradient, one for each step that is not known to be unitary

    @property
    def forward_bytes(self) -> int:
        """An estimate; `memory_analysis()` of a compiled function gives the exact figure."""
        return FORWARD_COPIES * self.state_bytes

    @property
    def gradient_bytes(self) -> int:
        """An estimate, like `forward_bytes`."""
        return (GRADIENT_COPIES + self.kept_states) * self.state_bytes

    def __repr__(self) -> str:
        rows = [("step", "kind", "gates", "wires"), *_rows(self.steps)]
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        lines = ["  ".join([*map(str.ljust, row, widths), row[3]]) for row in rows]
        if len(lines) > _MAX_ROWS:
            lines[_MAX_ROWS - 6 : -5] = [f"… {len(lines) - _MAX_ROWS + 1} more"]
        title = f"Plan for {self.num_wires} wires, batch {self.batch}, on {self.platform}"
        memory = (
            f"memory: state {_size(self.state_bytes)}, forward about {_size(self.forward_bytes)}, "
            f"gradient about {_size(self.gradient_bytes)}"
        )
        return "\n".join([title, *lines, memory])


def _rows(steps: Sequence[PlanStep], prefix: str = "") -> Iterator[tuple[str, str, str, str]]:
    for index, step in enumerate(steps):
        kind = f"repeat ×{step.times}" if step.body else step.kind
        kind += f" [{step.method}]" * bool(step.method)
        kind = "gather + " * step.reorders + kind + " (table)" * step.tabled
        yield f"{prefix}{index}", kind, str(step.gates), " ".join(map(str, step.wires))
        yield from _rows(step.body, f"{prefix}{index}.")


def _size(size: float) -> str:
    unit = min(4, max(0, (int(size).bit_length() - 1) // 10))
    return f"{size / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[unit]}"


def _kind_and_method(placed: Placed, program: Program, costs: Costs) -> tuple[str, str]:
    group, setting = placed.group, Setting(costs.platform, one_device=True)
    action = group.ops[0].action
    if not isinstance(action, ArrayAction) or action.kind not in ("multiplexer", "circulant"):
        return group.kind, ""
    operands = [program.operands[op.ref.operand] for op in group.ops if op.ref]
    pools = [Pool(operand.item, operand.is_complex, per_sample=False) for operand in operands]
    if action.kind == "multiplexer":
        step = multiplexer_step(group.ops, placed.order, pools)
        return action.kind, multiplexer_method(step, costs.batch, setting)
    reals = costs.reals(len(placed.order) - 1 - len(action.controls))
    register = Register(action, pools[0], unitary=False)
    return action.kind, circulant_method(register, reals, costs.real_bytes, setting)


def _summary(
    stretches: Sequence[Stretch], program: Program, costs: Costs, passes: int = 1
) -> Iterator[PlanStep]:
    for stretch in stretches:
        for step in stretch.steps:
            group = step.group
            if group.kind == "loop":
                body = tuple(_summary(stretch.body, program, costs, passes * group.times))
                wires = tuple(sorted(set(group.wires) - {PLANE}))
                gates = sum(inner.gates for inner in body)
                yield PlanStep("repeat", wires, gates, step.moves, False, group.times, body)
            elif group.ops:
                gates = passes * sum(op.gates for op in group.ops)
                reorders = step.moves and group.kind != "permutation"
                kind, method = _kind_and_method(step, program, costs)
                yield PlanStep(kind, group.wires, gates, reorders, stretch.tabled, method=method)


def plan(
    circuit: Circuit,
    batch: int | None = None,
    platform: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Plan:
    """How `state(circuit)` is compiled, for `batch` samples that share its angles.

    >>> layers = [qj.RY(0.1, range(12)), qj.CNOT(qj.ring(12)), qj.CZ(qj.all_pairs(12))]
    >>> [(step.kind, step.gates) for step in qj.plan(qj.Circuit(12, layers)).steps[-2:]]
    [('permutation', 12), ('diagonal', 66)]
    """
    if not isinstance(circuit, Circuit):
        raise TypeError(f"circuit must be a Circuit, but got {circuit!r}. Write Circuit(n, gates).")
    platform = jax.default_backend() if platform is None else platform
    if platform not in _PLATFORMS:
        raise ValueError(f"platform must be one of {_PLATFORMS}, but got {platform!r}.")
    batch = 1 if batch is None else as_count(batch, "batch", minimum=1)
    simulation = Simulation.of(circuit, dtype=dtype)
    program, _ = simulation.program()
    facts = Facts((False,) * len(program.operands))
    costs = Costs(platform, batch, simulation.dtype.itemsize // 2, circuit.num_wires)
    stretches = choose_stretches(program, facts, costs)
    steps, kept = tuple(_summary(stretches, program, costs)), kept_states(stretches, facts)
    return Plan(steps, circuit.num_wires, batch, platform, costs.state_bytes, kept)
