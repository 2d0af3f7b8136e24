"""Parameter-shift rules, read from the gate table."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax._circuit.actions import ArrayKind, Rotation, is_array
from qjax._circuit.angles import without_views
from qjax._circuit.circuit import Circuit, CircuitWithAngles
from qjax._circuit.gate import Gate
from qjax._circuit.nodes import Node, Repeat, Stacked, unstack
from qjax._circuit.values import check_unbatched, is_traced
from qjax._program.operations import AnyAction


class Spectrum(NamedTuple):
    """The eigenvalues of G in `exp(i t G)`: `top`, and `gaps` more below it, `step` apart."""

    top: float
    step: float
    gaps: int

    def mean_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Shifts and weights such that `f'(t) = Σ weight · f(t + shift)` for any expectation f."""
        # f is a trigonometric polynomial of degree `gaps`. This is the derivative of the one
        # that interpolates it at 2 · gaps evenly spaced points.
        index = np.arange(-self.gaps, self.gaps)
        phases = (index + 0.5) * np.pi / self.gaps
        weights = (-1.0) ** index / (4 * self.gaps * np.sin(phases / 2) ** 2)
        return phases / self.step, weights * self.step

    def state_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for the state, up to a multiple of the state itself, in half as many shifts."""
        half_periods = {0: [], 1: [1], 2: [0.5, -0.5]}[self.gaps]
        shifts = np.array(half_periods) * np.pi / self.step
        return shifts, 0.5j * self.step * np.exp(-1j * self.top * shifts)


class Spectra(NamedTuple):
    """Of a vector whose entries are the angles of different gates."""

    of_entries: tuple[Spectrum, ...]


# One spectrum for all of an array's entries, or one for each, or the name of what has none.
ShiftRule = Spectrum | Spectra | str


def shift_table(
    rules: Sequence[tuple[np.ndarray, np.ndarray]], sizes: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each shift: which entry moves, how far, and its weight. A rule has `sizes` entries."""
    each = [rule for rule, size in zip(rules, sizes) for _ in range(size)]
    entries = np.repeat(np.arange(len(each), dtype=np.int32), [len(shifts) for shifts, _ in each])
    shifts, weights = map(np.concatenate, zip(*each))
    return entries, shifts, weights


def vector_spectra(circuit: Circuit) -> Spectra | None:
    """Of the vector of `with_angles`, if nothing else is traced. No two gates share its entries."""
    if not isinstance(circuit, CircuitWithAngles):
        return None
    layout = circuit.template_layout
    spectra: list[Any] = [None] * layout.size
    for gate, all_places in layout.placed:
        if not all_places and any(map(is_traced, jax.tree.leaves(gate))):
            return None
        for parameter, places in enumerate(all_places):
            spectrum = _rule(gate, parameter)
            for entry in places.indices().ravel().tolist():
                spectra[entry] = spectrum
    return Spectra(tuple(spectra))


def _spectrum(action: AnyAction) -> Spectrum | None:
    """Of the generator of any one of an action's numbers, if it has one."""
    if is_array(action, ArrayKind.PHASES):
        return Spectrum(0.0 if action.inverse else 1.0, 1.0, 1)
    if is_array(action, ArrayKind.MULTIPLEXER):
        return Spectrum(0.5, 0.5, 2)  # each entry is a controlled rotation
    if not isinstance(action, Rotation):
        return None
    (coefficient, word), *others = action.terms
    if others:
        # Controls only add zeros, and would make the generator's matrix large.
        controls = min(len(word) - len(word.lstrip("01")) for _, word in action.terms)
        size = Rotation(tuple((c, word[controls:]) for c, word in action.terms)).frequency
        return Spectrum(size, size, 2)
    size = abs(coefficient)
    has_paulis = any(letter in "XYZ" for letter in word)
    has_projectors = any(letter in "01" for letter in word)
    if has_paulis and has_projectors:
        return Spectrum(size, size, 2)  # The eigenvalues are size, 0 and -size.
    if has_paulis:
        return Spectrum(size, 2 * size, 1)  # They are size and -size.
    if has_projectors:
        return Spectrum(max(coefficient, 0), size, 1)  # They are the coefficient and 0.
    return Spectrum(coefficient, 1, 0)  # A global phase has only one.


def _rule(gate: Gate, parameter: int) -> ShiftRule:
    if gate.is_channel:
        return f"the rates of {gate.name}"
    factors = gate.form.factors(len(gate.form.layer[0]))
    spectra = [_spectrum(action) for action, taken in factors if taken == parameter]
    if len(spectra) == 1 and spectra[0] is not None:
        return spectra[0]
    return f"the array of {gate.name}"


def separate_angles(circuit: Circuit) -> tuple[Circuit, list[ShiftRule]]:
    """The same circuit with each traced number used by one gate only, and each leaf's rule.

    A shift rule moves one gate at a time. An angle that a layer or a `repeat` shares is therefore
    broadcast, and autodiff sums the derivatives of its copies.
    """
    rules: list[ShiftRule] = []

    def separate(nodes: Iterable[Node], passes: dict[int, int]) -> Iterator[Node]:
        for node in nodes:
            if isinstance(node, Repeat):
                body = tuple(separate(node.body, passes | {node.nesting: node.times}))
                yield dataclasses.replace(node, body=body)
            elif not isinstance(node, Gate):
                yield dataclasses.replace(node, body=tuple(separate(node.body, passes)))
            elif len(node):
                gate, own_rules = _separate_gate(node, passes)
                rules.extend(own_rules)
                yield gate

    seen: set[int] = set()

    def own_copy(leaf: Any) -> Any:
        """Uses of one array would be packed as one operand."""
        is_repeated = is_traced(leaf) and id(leaf) in seen
        seen.add(id(leaf))
        return jnp.copy(leaf) if is_repeated else leaf

    separated = Circuit(circuit.num_wires, tuple(separate(without_views(circuit.gates), {})))
    return jax.tree.map(own_copy, separated), rules


def _separate_gate(gate: Gate, passes: dict[int, int]) -> tuple[Gate, list[ShiftRule]]:
    form, rules = gate.form, []
    by_parameter = [_rule(gate, index) for index in range(len(gate.parameters))]
    if any(isinstance(rule, str) for rule in by_parameter):
        return gate, by_parameter[:1] * len(jax.tree.leaves(gate))
    # The gates of a layer that share one table get a table each.
    copies = (len(gate),) if len(gate) > 1 else ()
    parameters, shapes = [], []
    for value, shape, rule in zip(gate.parameters, form.shapes, by_parameter):
        if type(value) is tuple:
            parameters.append(tuple(_broadcast(entry, (), (), passes, gate) for entry in value))
            shapes.append(shape)
            rules += [rule] * len(value)
            continue
        array, _ = unstack(value)
        if form.per_gate and not is_traced(array):
            parameters.append(value)  # A constant is never shifted, so gates may share it.
            shapes.append(shape)
        else:
            has_entry_per_gate = form.per_gate and shape != ()
            wanted = shape if has_entry_per_gate else copies + shape
            parameters.append(_broadcast(value, shape, wanted, passes, gate))
            shapes.append(wanted)
        rules.append(rule)
    per_gate = form.per_gate or len(gate) > 1
    return Gate(tuple(parameters), form._replace(shapes=tuple(shapes), per_gate=per_gate)), rules


def _broadcast(
    value: Any, shape: tuple[int, ...], wanted: tuple[int, ...], passes: dict[int, int], gate: Gate
) -> Any:
    """A parameter of `shape` as one of shape `wanted`, stacked for each enclosing repeat."""
    array, nestings = unstack(value)
    if not is_traced(array) and shape == wanted:
        return value
    own = tuple(times for nesting, times in passes.items() if nesting in nestings)
    check_unbatched(array, own + shape, f"A {gate.name} of this circuit")
    lengths = tuple(times if nesting in nestings else 1 for nesting, times in passes.items())
    padded = jnp.reshape(array, lengths + (1,) * (len(wanted) - len(shape)) + shape)
    result = jnp.broadcast_to(padded, (*passes.values(), *wanted))
    for nesting in passes:
        result = Stacked(result, nesting)
    return result
