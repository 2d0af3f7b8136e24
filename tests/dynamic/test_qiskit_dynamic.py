"""Measurements and classical control in Qiskit's circuits and in OpenQASM, read and written."""

import itertools

import jax
import numpy as np
import pytest

import qjax as qj
from tests.interop.dense import ignore_qiskits_own_warning
from tests.oracle import close

pytestmark = [ignore_qiskits_own_warning, pytest.mark.general]
qiskit = pytest.importorskip("qiskit")
qc = pytest.importorskip("qiskit.circuit")
expr = pytest.importorskip("qiskit.circuit.classical.expr")
qasm3 = pytest.importorskip("qiskit.qasm3")
aer = pytest.importorskip("qiskit_aer")
noise = pytest.importorskip("qiskit_aer.noise")

V2 = 'OPENQASM 2.0; include "qelib1.inc";\n'
V3 = 'OPENQASM 3.0; include "stdgates.inc";\n'
SHOTS = 4000


def bit_probs(circuit):
    return np.asarray(qj.probs(circuit, circuit.bits))


def check_follows_aer(chances, circuit, model=None):
    simulator = aer.AerSimulator(noise_model=model, seed_simulator=0, max_parallel_threads=1)
    frequencies = np.zeros(len(chances))
    for outcome, count in simulator.run(circuit, shots=SHOTS).result().get_counts().items():
        frequencies[int(outcome.replace(" ", "")[::-1], 2)] = count / SHOTS
    deviations = np.sqrt(np.abs(chances * (1 - chances)) / SHOTS)
    assert (np.abs(frequencies - chances) <= 4.5 * deviations + 1 / SHOTS).all()


def random_dynamic_circuit(seed):
    rng = np.random.default_rng(seed)
    a, b = qc.ClassicalRegister(2, "a"), qc.ClassicalRegister(1, "b")
    circuit = qiskit.QuantumCircuit(qc.QuantumRegister(2, "q"), a, b)

    def mix():
        first = int(rng.integers(2))
        circuit.ry(rng.uniform(0.5, 2.5), first)
        circuit.cx(first, 1 - first)
        circuit.rx(rng.uniform(0.5, 2.5), 1 - first)

    mix()
    circuit.measure([0, 1], rng.permutation(2).tolist())
    with circuit.if_test((a, int(rng.integers(4)))) as otherwise:
        mix()
    with otherwise:
        circuit.reset(int(rng.integers(2)))
        with circuit.if_test(expr.bit_xor(a[0], a[1])):
            circuit.h(0)
            circuit.measure(0, a[0])
    with circuit.switch(a) as case:
        with case(1):
            mix()
        with case(0, 3):
            circuit.h(1)
        with case(case.DEFAULT):
            circuit.x(1)
    circuit.measure(1, b[0])
    return circuit


@pytest.mark.parametrize("seed", range(2))
def test_random_circuits_follow_aer_and_survive_round_trips(seed):
    original = random_dynamic_circuit(seed)
    circuit = qj.from_qiskit(original)
    assert circuit.bits == ("a[0]", "a[1]", "b[0]")
    chances = bit_probs(circuit)
    check_follows_aer(chances, original)
    close(bit_probs(qj.from_qasm(qasm3.dumps(original))), chances, 1e-9)
    close(bit_probs(qj.from_qiskit(qj.to_qiskit(circuit))), chances)
    close(bit_probs(qj.from_qasm(qj.to_qasm(circuit, version=3))), chances)


def chosen_values(circuit):
    """The values of the register c for which the first branch of the last gate runs."""
    choice = circuit.gates[-1]
    places = [int(name[2:-1]) for name in choice.bits]
    return [
        value
        for value, pattern in itertools.product(range(8), choice.body[0].patterns)
        if all(letter in ("-", str(value >> place & 1)) for letter, place in zip(pattern, places))
    ]


def test_conditions_in_qiskit_and_as_it_prints_them():
    c = qc.ClassicalRegister(3, "c")
    for condition, expected in [
        ((c, 6), [6]),
        ((c[1], False), [0, 1, 4, 5]),
        (expr.not_equal(c, 1), [0, 2, 3, 4, 5, 6, 7]),
        (expr.greater(c, 4), [5, 6, 7]),
        (expr.logic_not(c), [0]),
        (expr.logic_or(c[2], expr.logic_and(c[0], expr.bit_not(c[1]))), [1, 4, 5, 6, 7]),
        (expr.equal(expr.bit_and(expr.bit_not(c), 5), 4), [1, 3]),
        (expr.equal(expr.shift_left(c, 1), 2), [1, 5]),
        (expr.index(c, 2), [4, 5, 6, 7]),
    ]:
        circuit = qiskit.QuantumCircuit(qc.QuantumRegister(1), c)
        with circuit.if_test(condition):
            circuit.x(0)
        assert chosen_values(qj.from_qiskit(circuit)) == expected
        assert chosen_values(qj.from_qasm(qasm3.dumps(circuit))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('if (c == "110") x q;', [6]),
        ("if (int[3](c) < -2) x q;", [4, 5]),
        ("if (uint[3](c) == 5) x q;", [5]),
        ("if (c[1:2] == 1) x q;", [2, 3]),
        ("if (popcount(c) == 2) x q;", [3, 5, 6]),
        ("switch (int(c)) { case 1, 2 { x q; } default { h q; } }", [1, 2]),
        ("int k; if (c[0]) { k = c; switch (k) { case 1 { x q; } } }", [1, 3, 5, 7]),
        ("def f(bit[3] b) -> bool { if (b[0]) return b[1]; return false; } if (f(c)) x q;", [3, 7]),
    ],
)
def test_conditions_in_version_3(text, expected):
    assert chosen_values(qj.from_qasm(f"{V3} qubit q; bit[3] c; {text}")) == expected


@pytest.mark.parametrize("header", [V2, V3])
def test_only_a_program_that_needs_its_measurements_keeps_them(header):
    start = header + "qreg q[2]; creg c[256]; x q[0]; measure q[0] -> c[1];"
    assert qj.from_qasm(start + "h q[1]; reset q[1];").bits == ()
    circuit = qj.from_qasm(start + "reset q[0]; if (c == 2) x q[1]; measure q[1] -> c[2];")
    assert circuit.bits == tuple(f"c[{index}]" for index in range(256))
    close(qj.probs(circuit, ["c[0]", "c[1]", "c[2]", 0]), np.eye(16)[0b0110])


def test_subroutines_measure_into_their_callers_bits():
    circuit = qj.from_qasm(f"""{V3}
        def read(qubit a) -> bit {{ bit b = measure a; if (b) x a; return b; }}
        def plain(qubit a) -> bit {{ return measure a; }}
        qubit q; bit[2] c = "00";
        x q; bit first = read(q); c[0] = plain(q); x q; c[1] = read(q);
    """)
    assert circuit.bits == ("c[0]", "c[1]", "first")
    close(qj.probs(circuit, [*circuit.bits, 0]), np.eye(16)[0b0110])


@pytest.mark.single
def test_parameters_reach_into_branches():
    function = qj.from_qasm(f"""{V3} input float a; input float b; input float c;
        qubit[2] q; ry(a) q[0]; bit m = measure q[0];
        if (m) {{ gphase(a); ry(2 * b) q[1]; }} else {{ rx(c) q[1]; rx(0.5) q[1]; }}
    """)

    def expected(v):
        one = jax.numpy.sin(v[0] / 2) ** 2
        return one * jax.numpy.cos(2 * v[1]) + (1 - one) * jax.numpy.cos(v[2] + 0.5)

    def difference(v):
        return qj.expval(function(v), qj.Z(1)) - expected(v)

    value, gradient = jax.jit(jax.value_and_grad(difference))(np.float32([0.7, 0.4, 1.1]))
    close([value, *gradient], np.zeros(4), 2e-6)


def test_a_misreading_changes_the_bit_and_not_the_qubit_and_branches_take_noise():
    model = noise.NoiseModel()
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.3, 0.7]])
    model.add_quantum_error(noise.amplitude_damping_error(0.25), "x", [1])
    circuit = qiskit.QuantumCircuit(2, 3)
    circuit.x(0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.x(1)
    circuit.measure([0, 1], [1, 2])

    # Both readings of qubit 0 are of a 1, and qubit 1 is flipped if the first reading says so.
    of_zero, of_one = np.array([0.9, 0.1]), np.array([0.3, 0.7])
    last = np.array([of_zero, 0.25 * of_zero + 0.75 * of_one])
    chances = bit_probs(qj.from_qiskit(circuit, noise_model=model))
    close(chances, np.einsum("a,b,ac->abc", of_one, of_one, last).ravel())
    check_follows_aer(chances, circuit, model)

    model.add_readout_error(np.full((4, 4), 0.25), [0, 1])
    with pytest.raises(ValueError, match=r"joint readout error .* mid-circuit"):
        qj.from_qiskit(circuit, noise_model=model)


def test_a_qubit_relaxes_between_measurements_and_in_a_branch():
    fake_provider = pytest.importorskip("qiskit.providers.fake_provider")
    backend = fake_provider.GenericBackendV2(2, seed=3)
    model = noise.NoiseModel.from_backend(backend, gate_error=False, readout_error=False)
    circuit = qiskit.QuantumCircuit(2, 2)
    circuit.x(1)
    circuit.measure(1, 0)
    circuit.delay(30, 1, unit="us")
    with circuit.if_test((0, 1)):
        circuit.delay(50, 1, unit="us")
    circuit.measure(1, 1)
    chances = bit_probs(qj.from_qiskit(circuit, noise_model=model))
    # The gate and the measurement relax the qubit too, by under 1%.
    close(chances[0b11], np.exp(-80e-6 / backend.qubit_properties(1).t1), 0.01)


@pytest.mark.parametrize("with_model", [False, True])
def test_blocks_that_have_bits_of_their_own(with_model):
    flip = qiskit.QuantumCircuit(1, 1)
    flip.x(0)
    body = qiskit.QuantumCircuit(1, 2)
    body.if_test((body.clbits[0], 1), flip, [0], [1])
    circuit = qiskit.QuantumCircuit(2, 2)
    circuit.x(0)
    circuit.measure(0, 1)
    circuit.for_loop(range(3), None, body, [1], [1, 0])
    imported = qj.from_qiskit(circuit, noise_model=noise.NoiseModel() if with_model else None)
    close(qj.probs(imported, [1]), [0, 1])


@pytest.mark.parametrize("version", [2, 3])
def test_exports_keep_the_results(version):
    names = ("c[0]", "c[1]")
    turns = qj.repeat(lambda angle: qj.cond("x", qj.RY(angle, 1)), np.array([0.3, 0.9]))
    gates = [
        qj.RY(np.array([0.8, 1.9]), (0, 1)),
        qj.Measure((0, 1), names, reset=True),
        qj.cond(names, [qj.IsingXX(0.7, (0, 1))], qj.H(0), when=lambda a, b: a != b),
        qj.cond("c[1]", [], qj.RX(0.4, 0)),
        qj.Measure(0, "x"),
        turns,
        qj.cond("x", qj.Measure(1, "my bit")),
    ]
    circuit = qj.Circuit(2, gates)
    read = qj.from_qasm(qj.to_qasm(circuit, version))
    assert read.bits == (*names, "x_[0]", "c_my_bit[0]")
    close(qj.probs(read, [*read.bits, 1]), qj.probs(circuit, [*circuit.bits, 1]))


def test_what_a_format_cannot_hold_is_refused():
    start = qj.Measure((0, 1), ("a", "b"))
    cleared = qj.from_qasm(V3 + "qubit q; bit a; if (a) x q;")
    for gates, version, message in [
        (qj.Measure(0, "a", postselect=1), 3, "postselect"),
        (qj.cond("a", qj.BitFlip(0.1, 0)), 3, "BitFlip"),
        (qj.cond("unset", qj.X(0)), 3, "reads the bit 'unset'"),
        (cleared, 3, "'a' is cleared"),
        (qj.cond(("a", "b"), qj.X(0)), 2, "not of one register.* version=3"),
        (qj.cond("a", qj.cond("b", qj.X(0))), 2, "holds another cond"),
        (qj.cond("a", [qj.Measure(0, "a"), qj.X(0)]), 2, "measures into the register"),
    ]:
        with pytest.raises(ValueError, match=message):
            qj.to_qasm(qj.Circuit(2, [start, gates]), version)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rx(c[0]) q;", r"reads the bit `c\[0\]`"),
        ("int k = 0; if (c[0]) k = 1; rx(k) q;", "`k` does not hold one.* set in a branch"),
        ("c[1] = 1; x q;", "assigns to one"),
        ("c[0] = 0; x q;", "assigns to one"),
        ("c[1] = c[0]; x q;", "assigns to one"),
        ("def f(qubit a, bit b) { b = measure a; } f(q, c[1]); x q;", "assigns to one"),
        ("def f(qubit a, bit b) { if (b) return; x a; } f(q, c[0]);", "`return` cannot depend"),
        ("def f(qubit a) -> bit { return measure a; } if (f(q)) x q;", "also calls a `def`"),
        ("int k = c; c[0] = measure q; if (k == 1) x q;", "`k` does not hold"),
    ],
)
def test_refusals_in_version_3(text, message):
    with pytest.raises(ValueError, match=message):
        qj.from_qasm(f"{V3} qubit q; bit[2] c; c[0] = measure q; {text}")


def test_while_and_variables_are_refused_by_name():
    circuit = qiskit.QuantumCircuit(1, 1)
    with circuit.while_loop((circuit.clbits[0], 0)):
        circuit.measure(0, 0)
    with pytest.raises(ValueError, match="`while`"):
        qj.from_qiskit(circuit)
    circuit.add_var("flag", True)
    with pytest.raises(ValueError, match="variable `flag`"):
        qj.from_qiskit(circuit)
