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


def test_angles_are_fractions_of_pi_or_left_out():
    multiples = np.float32(np.pi) * np.float32([1, -0.75, 2, 1 / 3, 1 / 256, 0, 0.5001])
    circuit = qj.Circuit(1, [[qj.RX(angle, 0) for angle in multiples], qj.BitFlip(np.pi / 8, 0)])
    angles = ["π", "-3π/4", "2π", "π/3", "π/256", "0", "1.57"]
    assert texts(circuit, width=200)[1:] == [*(f"RX({each})" for each in angles), "BitFlip(0.393)"]
    assert texts(circuit, angles=False)[1:] == [*["RX"] * 7, "BitFlip"]
    assert "(" not in qj.draw(circuit, angles=False)


def test_a_gate_is_one_box_unless_a_control_parts_it():
    gates = [
        qj.DoubleExcitation(0.5, range(4)),
        qj.IsingZX(1, (3, 0)),
        qj.ctrl(qj.ECR((0, 2)), 1),
    ]
    labels = ["DoubleExcitation", "(0.5)", "1", "0", "IsingZX", "(1)", "ECR", "ECR"]
    assert texts(qj.Circuit(4, gates))[4:] == labels


def test_blocks_are_boxes_wherever_they_are():
    u = qj.named("U", [qj.named("V", qj.RX(0.5, 0)), qj.repeat(lambda: qj.CZ((0, 2)), times=2)])
    read = qj.named("M", qj.cond("m", qj.X(1)))
    gates = [
        u,
        u,
        qj.adjoint([u, qj.ctrl(u, 3, 0), u, u]),
        qj.Measure(3, "m"),
        qj.cond("m", u),
        read,
    ]
    expected = """
        0: ─╭U╮─╭U╮─╭U†╮─╭U†╮─╭U†╮─╭U†╮─╭U╮─────
        1: ─│─│─│─│─│──│─│──│─│──│─│──│─│─│─╭M]─
        2: ─╰ ╯─╰ ╯─╰  ╯─╰  ╯─├  ╯─╰  ╯─├ ╯─│───
        3: ───────────────────╰○───╭↗───│───│───
        m: ════════════════════════╰▼═══╰●══╰▲══
    """
    circuit = qj.Circuit(4, gates)
    noisy = qj.add_noise(circuit, lambda name, wires: qj.BitFlip(0.1, wires[-1]))
    for each in circuit, noisy, circuit.with_angles(circuit.angles), jax.jit(lambda: circuit)():
        assert_draws(each, expected)
    assert qj.draw(circuit, expand=1).count("V") == 7
    assert qj.draw(noisy, expand=True, max_columns=None).count("BitFlip") == 15


@pytest.mark.parametrize("label", ["X", "●", "↗", "<script>&amp;", "a\n\0"])
def test_a_label_stays_text(label):
    circuit = qj.Circuit(2, qj.ctrl(qj.named(label, qj.H(0)), 1))
    assert texts(circuit)[2:] == [label.replace("\n\0", r"\n\x00")]
    assert len(qj.draw(circuit).splitlines()) == 2


def test_templates_are_drawn_by_name_and_can_be_opened():
    network = qj.Circuit(4, qj.templates.qcnn(np.ones((2, 18)), range(4)))
    assert texts(network)[4:] == ["qcnn"]
    opened = [*["conv1"] * 3, "Rot", "Rot", "conv2", "Rot"]
    assert texts(network, expand=1, angles=False)[4:] == opened

    def check_molecule(weights):
        molecule = qj.Circuit(4, qj.templates.uccsd(weights, range(4), 2))
        assert texts(molecule, expand=1)[4:] == ["X", "X", "0,1→2,3", "0→2", "1→3"]

    check_molecule(np.ones(3))
    jax.eval_shape(check_molecule, np.ones(3))
