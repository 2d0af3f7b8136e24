"""An imported program as *steps*: instructions, measurements, and choices between further steps."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from qjax._circuit.gates import X
from qjax._circuit.measurements import Measure
from qjax._circuit.nodes import Branch, Cond, Node
from qjax._interop.instructions import Instruction


class Measurement(NamedTuple):
    wire: int
    bit: str
    readout_error: Instruction | None = None
    is_last: bool = False  # whether nothing uses the wire afterwards

    def build(self) -> list[Node]:
        measure = Measure(self.wire, self.bit)
        if self.readout_error is None:
            return [measure]
        if self.is_last:
            return [self.readout_error.build(), measure]
        # A misreading changes the bit and not the qubit. So the first, true outcome chooses a
        # branch, which takes the noisy reading and then puts the true outcome back on the wire.
        read = Measure(self.wire, self.bit, reset=True)
        branches = Branch((read,), ("0",)), Branch((read, X(self.wire)), ("1",))
        return [measure, self.readout_error.build(), Cond(branches, (self.bit,))]


class Choice(NamedTuple):
    """An `if` or a `switch`. Each of `bodies` runs if `bits` match one of its `patterns`."""

    bits: tuple[str, ...]
    patterns: Sequence[tuple[str, ...]]
    bodies: Sequence[Sequence["Step"]]

    def build(self, bodies: Iterable[Iterable[Node]]) -> Cond:
        """Takes the gates of each body."""
        pairs = zip(bodies, self.patterns)
        return Cond(tuple(Branch(tuple(body), patterns) for body, patterns in pairs), self.bits)


Step = Instruction | Measurement | Choice


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Each step, followed by those of its bodies."""
    for step in steps:
        yield step
        if isinstance(step, Choice):
            for body in step.bodies:
                yield from all_steps(body)


def own_wires(step: Step) -> tuple[int, ...]:
    if isinstance(step, Instruction):
        return step.kind.controls + step.wires
    return (step.wire,) if isinstance(step, Measurement) else ()


def own_bits(step: Step) -> tuple[str, ...]:
    if isinstance(step, Choice):
        return step.bits
    return (step.bit,) if isinstance(step, Measurement) else ()


def needs_measurements(steps: Iterable[Step]) -> bool:
    """Whether anything tests a bit, or acts on a qubit that has been measured."""
    measured = set()
    for step in steps:
        if isinstance(step, Measurement):
            measured.add(step.wire)
        elif isinstance(step, Choice) or not measured.isdisjoint(own_wires(step)):
            return True
    return False


def with_last_marked(steps: Sequence[Step], used_later: Iterable[int] = ()) -> list[Step]:
    """Sets `is_last` of each measurement."""
    marked, used = [], set(used_later)
    for step in reversed(steps):
        if isinstance(step, Measurement):
            step = step._replace(is_last=step.wire not in used)
        elif isinstance(step, Choice):
            step = step._replace(bodies=[with_last_marked(body, used) for body in step.bodies])
        for inner in all_steps([step]):
            used.update(own_wires(inner))
        marked.append(step)
    return marked[::-1]


def with_bits_renamed(steps: Iterable[Step], names: dict[str, str]) -> list[Step]:
    renamed = []
    for step in steps:
        if isinstance(step, Measurement):
            step = step._replace(bit=names.get(step.bit, step.bit))
        elif isinstance(step, Choice):
            bits = tuple(names.get(bit, bit) for bit in step.bits)
            bodies = [with_bits_renamed(body, names) for body in step.bodies]
            step = step._replace(bits=bits, bodies=bodies)
        renamed.append(step)
    return renamed


def build_steps(steps: Iterable[Step]) -> Iterator[Node]:
    """For steps with no unbound parameter."""
    for step in steps:
        if isinstance(step, Instruction):
            yield step.build()
        elif isinstance(step, Measurement):
            yield from step.build()
        else:
            yield step.build(map(build_steps, step.bodies))
