import textwrap
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax._circuit.gate import GATE_TABLE
from tests import oracle
from tests.noise import dense


def assert_draws(circuit, expected, **options):
    assert qj.draw(circuit, **options) == textwrap.dedent(expected).strip("\n")


def texts(circuit, **options):
    root = ElementTree.fromstring(qj.draw_svg(circuit, **options))
    return [each.text for each in root.iter("{http://www.w3.org/2000/svg}text")]


def test_controls_crossings_and_wire_order():
    gates = [
        qj.H(0),
        qj.CNOT((0, 2)),
        qj.ctrl(qj.adjoint(qj.RY(1.2345, 0)), (1, 2), [0, 1]),
        qj.CSWAP((1, 0, 2)),
        qj.IsingZX(0.5, (2, 1)),
        qj.GlobalPhase(2),
    ]
    expected = """
        0: ─H─╭●─╭RY†(1.23)─╭×──GlobalPhase(2)──
        1: ───│──├○─────────├●─╭IsingZX[1](0.5)─
        2: ───╰X─╰●─────────╰×─╰IsingZX[0]──────
    """
    assert_draws(qj.Circuit(3, gates), expected)


def test_an_inverted_layer_runs_backwards():
    expected = """
        0: ─────────╭●──────
        1: ─╭●──────╰RX†(1)─
        2: ─╰RX†(2)─────────
    """
    assert_draws(qj.Circuit(3, qj.adjoint(qj.CRX([1, 2], qj.chain(3)))), expected)


def test_repeats_fold():
    def layer(w):
        return [qj.RX(w, 0), qj.repeat(lambda: qj.RZ(0.5, 0), times=3)]

    gates = [qj.repeat(layer, jnp.ones(1000)), qj.repeat(lambda: qj.X(0), times=0)]
    expected = """
            ×1000       ×3
        0: ─╟─────RX(t)─╟──RZ(0.5)─╢─╢─
    """
    assert_draws(qj.Circuit(1, gates), expected)


def test_long_circuits_wrap_and_hide_their_middle():
    circuit = qj.Circuit(1, [qj.RX(index, 0) for index in range(500)])
    lines = qj.draw(circuit, width=40, max_columns=None).splitlines()
    assert max(map(len, lines)) <= 40
    assert "".join(lines).count("RX") == 500
    labels = ["RX(0)", "RX(1)", "496 more gates", "RX(498)", "RX(499)"]
    assert texts(circuit, max_columns=4) == ["0", *labels]


def test_a_hidden_end_of_a_repeat_is_kept():
    gates = [qj.repeat(lambda: [qj.H(0)] * 10, times=5), [qj.X(0)] * 10]
    expected = """
            ×5     53 more gates
        0: ─╟──H─╢─┄┄┄┄┄┄┄┄┄┄┄┄┄─X─X─
    """
    assert_draws(qj.Circuit(1, gates), expected, max_columns=4)


def test_traced_and_batched_angles():
    def make(t):
        return qj.Circuit(2, [qj.RX([t, 0.5], (0, 1)), qj.RY(fixed, (0, 1))])

    fixed, drawn = jnp.array([1.0, 2.0]), []
    trace = jax.make_jaxpr(lambda t: drawn.append(qj.draw(make(t))))(0.1)
    assert drawn == ["0: ─RX(t)───RY(1)─\n1: ─RX(0.5)─RY(2)─"]
    assert not trace.eqns
    assert qj.draw(jax.vmap(make)(jnp.ones(2))).count("t") == 4


def example(name):
    """A gate of each type, and its wires."""
    if name.startswith("Mux"):
        return getattr(qj, name)(*[np.ones(4)] * name.count("R"), (4, 1), 3), (4, 1, 3)
    if name == "Circulant":
        return qj.Circulant(np.ones((2, 2, 2)), (3, 0)), (3, 0)
    rng = np.random.default_rng(0)
    if name in dense.CHANNELS:
        spec = dense.random_channel(rng, 5, 3, name)
    else:
        spec = oracle.random_spec(rng, 5, 3, name, modifiers=False)
    return spec.gate([0.1, 0.2, 0.3]), spec.wires


@pytest.mark.parametrize("name", sorted(GATE_TABLE.keys() - {"Measure", "ClearBits"}))
def test_every_gate_draws_on_its_wires(name):
    gate, wires = example(name)
    lines = qj.draw(qj.Circuit(5, gate)).splitlines()
    marked = {wire for wire, line in enumerate(lines) if line[3:].strip("─│")}
    assert marked == set(wires or [0])
    svg, blank = (qj.Circuit(5, gates)._repr_svg_() for gates in (gate, []))
    assert len(ElementTree.fromstring(svg)) >= len(ElementTree.fromstring(blank)) + len(marked)


def test_bad_arguments():
    with pytest.raises(TypeError, match="Circuit"):
        qj.draw([qj.H(0)])
    with pytest.raises(ValueError, match="width"):
        qj.draw(qj.Circuit(1), width=5)


def test_a_multiplexer_names_its_select_wires():
    lines = qj.draw(qj.Circuit(3, qj.MuxRY(np.ones(4), (0, 1), 2))).splitlines()
    assert [sum(word in line for line in lines) for word in ("select", "MuxRY")] == [2, 1]
