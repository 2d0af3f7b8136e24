"""Parameter-shift rules, read from the gate table."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from qjax._circuit.actions import Action, Rotation
from qjax._circuit.circuit import Circuit, Node, Repeat, Stacked
from qjax._circuit.gate import Gate
from qjax._circuit.values import is_traced
from qjax._compiler.program import check_unbatched


class Spectrum(NamedTuple):
    """An expectation value holds the first `harmonics` multiples of `base`, as one angle turns."""

    base: float
    harmonics: int

    def rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Shifts and weights such that `f'(t) = Σ weight · f(t + shift)`."""
        index = np.arange(-self.harmonics, self.harmonics)
        phases = (index + 0.5) * np.pi / self.harmonics
        weights = (-1.0) ** index / (4 * self.harmonics * np.sin(phases / 2) ** 2)
        return phases / self.base, weights * self.base


# A spectrum, or the name of what has none.
Rule = Spectrum | str


def _spectrum(action: Action) -> Spectrum | None:
    """The gaps between the eigenvalues of the generator of one of an action's numbers."""
    if not isinstance(action, Rotation):
        return Spectrum(1.0, 1) if getattr(action, "kind", None) == "phases" else None
    if len(action.terms) > 1:
        # Controls only add zeros, and would make the generator's matrix large.
        controls = min(len(word) - len(word.lstrip("01")) for _, word in action.terms)
        return Spectrum(Rotation(tuple((c, w[controls:]) for c, w in action.terms)).frequency, 2)
    ((size, word),) = action.terms
    has_signs, has_zeros = bool(set(word) & set("XYZ")), bool(set(word) & set("01"))
    if has_signs and not has_zeros:
        return Spectrum(2 * abs(size), 1)
    return Spectrum(abs(size), has_signs + has_zeros)


def _rule(gate: Gate, parameter: int) -> Rule:
    factors = gate.form.factors(len(gate.form.layer[0]))
    spectra = [_spectrum(action) for action, taken in factors if taken == parameter]
    found = spectra[0] if len(spectra) == 1 else None
    return f"the array of {gate.name}" if found is None else found


def separate_angles(circuit: Circuit) -> tuple[Circuit, list[Rule]]:
    """The same circuit with each traced number used by one gate only, and each leaf's rule.

    A shift rule moves one gate at a time. An angle that a layer or a `repeat` shares is therefore
    broadcast, and autodiff sums the derivatives of its copies.
    """
    rules: list[Rule] = []

    def separate(nodes: Iterable[Node], passes: dict[int, int]) -> Iterator[Node]:
        for node in nodes:
            if isinstance(node, Repeat):
                body = tuple(separate(node.body, passes | {node.height: node.times}))
                yield dataclasses.replace(node, body=body)
            elif len(node):
                gate, own_rules = _separate_gate(node, passes)
                rules.extend(own_rules)
                yield gate

    return Circuit(circuit.num_wires, tuple(separate(circuit.gates, {}))), rules


def _separate_gate(gate: Gate, passes: dict[int, int]) -> tuple[Gate, list[Rule]]:
    form, rules = gate.form, []
    by_parameter = [_rule(gate, index) for index in range(len(gate.parameters))]
    if any(isinstance(rule, str) for rule in by_parameter):
        return gate, by_parameter
    # The gates of a layer that share one table get a table each.
    copies = (len(gate),) * (len(gate) > 1)
    parameters, shapes = [], []
    for value, shape, rule in zip(gate.parameters, form.shapes, by_parameter):
        if type(value) is tuple:
            parameters.append(tuple(_broadcast(entry, (), (), passes, gate) for entry in value))
            shapes.append(shape)
            rules += [rule] * len(value)
            continue
        wanted = shape if form.per_gate and shape else copies + shape
        keeps = form.per_gate and not is_traced(_unstacked(value)[0])
        parameters.append(value if keeps else _broadcast(value, shape, wanted, passes, gate))
        shapes.append(shape if keeps else wanted)
        rules.append(rule)
    per_gate = form.per_gate or bool(copies)
    return Gate(tuple(parameters), form._replace(shapes=tuple(shapes), per_gate=per_gate)), rules


def _unstacked(value: Any) -> tuple[Any, set[int]]:
    heights = set()
    while isinstance(value, Stacked):
        heights.add(value.height)
        value = value.value
    return value, heights


def _broadcast(
    value: Any, shape: tuple[int, ...], wanted: tuple[int, ...], passes: dict[int, int], gate: Gate
) -> Any:
    """A parameter of `shape` as one of shape `wanted`, stacked for each enclosing repeat."""
    array, heights = _unstacked(value)
    if not is_traced(array) and shape == wanted:
        return value
    own = tuple(times for height, times in passes.items() if height in heights)
    check_unbatched(array, own + shape, f"A {gate.name} of this circuit")
    lengths = tuple(times if height in heights else 1 for height, times in passes.items())
    padded = jnp.reshape(array, lengths + (1,) * (len(wanted) - len(shape)) + shape)
    result = jnp.broadcast_to(padded, (*passes.values(), *wanted))
    for height in passes:
        result = Stacked(result, height)
    return result
