"""Programs in the manner of other tools' exporters, against the matrices that they define."""

import jax
import numpy as np
import pytest
from numpy import exp, kron, pi
from scipy.linalg import expm

import qjax as qj
from tests.interop import specification as spec
from tests.interop.dense import ignore_qiskits_own_warning, matrix, qiskit_matrix, without_phase
from tests.oracle import close

pytestmark = ignore_qiskits_own_warning
pytest.importorskip("openqasm3")
qiskit = pytest.importorskip("qiskit")
library = pytest.importorskip("qiskit.circuit.library")
qasm2, qasm3 = pytest.importorskip("qiskit.qasm2"), pytest.importorskip("qiskit.qasm3")

V2 = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
V3 = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'
ONE, X, Y, Z = np.eye(2), spec.X, spec.Y, np.diag([1, -1])
XX, YY, ZZ = kron(X, X), kron(Y, Y), kron(Z, Z)
SX = spec.FIXED["sx"]


def rotation(angle, generator):
    return expm(-0.5j * angle * generator)


def axis(angle):
    return np.cos(angle) * X + np.sin(angle) * Y


def on_first_qubits(call, expected):
    width = len(expected).bit_length() - 1
    return width, f"{call} {', '.join(f'q[{wire}]' for wire in range(width))};"


def assert_equal_but_for_phase(circuit, expected):
    close(without_phase(matrix(circuit), expected), expected, 1e-9)


def named(gates):
    return [(gate.name, *gate.wires) for gate in gates]


def numbers(gates):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(gates)])


BRAKET_GATES = {
    "i": ONE,
    "si": spec.p(-pi / 2),
    "ti": spec.p(-pi / 4),
    "v": SX,
    "vi": SX.conj().T,
    "phaseshift(1)": spec.p(1),
    "prx(1, 2)": rotation(1, axis(2)),
    "gpi(1)": axis(1),
    "gpi2(1)": rotation(pi / 2, axis(1)),
    "U(1, 2, 3)": exp(-0.5j) * spec.U(1, 2, 3),
    "cnot": spec.ctrl(X),
    "ccnot": spec.ctrl(spec.ctrl(X)),
    "cv": spec.ctrl(SX),
    "cphaseshift00(1)": np.diag([exp(1j), 1, 1, 1]),
    "cphaseshift01(1)": np.diag([1, exp(1j), 1, 1]),
    "cphaseshift10(1)": np.diag([1, 1, exp(1j), 1]),
    "cphaseshift(1)": np.diag([1, 1, 1, exp(1j)]),
    "iswap": np.diag([1, 1j, 1j, 1]) @ spec.SWAP,
    "pswap(1)": np.diag([1, exp(1j), exp(1j), 1]) @ spec.SWAP,
    "ecr": (kron(X, ONE) - kron(Y, X)) / np.sqrt(2),
    "xx(1)": rotation(1, XX),
    "yy(1)": rotation(1, YY),
    "zz(1)": rotation(1, ZZ),
    "xy(1)": rotation(-0.5, XX + YY),
    "ms(1, 2, 3)": rotation(3, kron(axis(1), axis(2))),
}


@pytest.mark.parametrize("call", BRAKET_GATES)
def test_brakets_gates_under_a_control(call):
    expected = spec.negctrl(BRAKET_GATES[call])
    width, statement = on_first_qubits(f"negctrl @ {call}", expected)
    circuit = qj.from_qasm(f"OPENQASM 3.0;\nbit[1] b;\nqubit[{width}] q;\n{statement}")
    close(matrix(circuit), expected, 1e-9)


def test_a_program_with_no_include():
    circuit = qj.from_qasm("OPENQASM 3.0; qubit[2] q; ry(1.0) q[1]; cnot q[1], q[0];")
    close(abs(matrix(circuit)[:, 0]) ** 2, [0.770151, 0, 0, 0.229849], 1e-6)
    # Nothing here is Braket's, so `U` is the specification's, and `v` is the program's.
    circuit = qj.from_qasm("gate v a { U(1, 2, 3) a; } qubit q; v q; h q;")
    close(matrix(circuit), spec.H @ spec.U(1, 2, 3), 1e-9)


QISKITS_CX = "gate cx c, t { ctrl @ U(pi, 0, pi) c, t; }"


@pytest.mark.parametrize(
    "definition",
    [
        "bit[1] b; gate x a { U(pi, 0, pi) a; gphase(-pi/2); } gate cx c, t { ctrl @ x c, t; }",
        QISKITS_CX.replace("}", "ctrl @ gphase(-pi/2) c; }"),
        f"{QISKITS_CX}\n#pragma braket result state_vector\n",
    ],
)
def test_a_program_gets_the_u_that_it_was_written_for(definition):
    circuit = qj.from_qasm(f"OPENQASM 3.0; {definition} qubit[2] q; cx q[0], q[1];")
    close(matrix(circuit), spec.ctrl(X), 1e-9)


def test_brakets_matrices_and_results():
    entries = "[[0, 1.0, 0, 0], [-1im, 0, 0, 0], [0, 0, 0.6 + 0.8im, 0], [0, 0, 0, 1]]"
    circuit = qj.from_qasm(f"""
        #pragma braket verbatim
        box{{ h $1; }}
        #pragma braket unitary({entries}) $1, $0
        x $0;
        #pragma braket result expectation z($0) @ x($1)
        #pragma braket result amplitude "00"
    """)
    unitary = np.array([[0, 1, 0, 0], [-1j, 0, 0, 0], [0, 0, 0.6 + 0.8j, 0], [0, 0, 0, 1]])
    expected = kron(X, ONE) @ spec.SWAP @ unitary @ spec.SWAP @ kron(ONE, spec.H)
    close(matrix(circuit), expected, 1e-9)


def test_brakets_noise():
    noise = [
        "bit_flip(0.1) q[0]",
        "bit_flip(rate) q[1]",
        "phase_flip(0.2) q[0]",
        "depolarizing(0.3) q[0]",
        "amplitude_damping(0.1) q[0]",
        "phase_damping(0.2) q[0]",
        "generalized_amplitude_damping(0.1, 0.25) q[0]",
        "pauli_channel(0.1, 0.2, 0.3) q[0]",
        "two_qubit_depolarizing(0.15) q[1], q[0]",
        "kraus([[0.6, 0], [0, 0.6]], [[0, -0.8im], [0.8im, 0]]) q[1]",
        "two_qubit_dephasing(0.3) q[0], q[1]",
    ]
    pragmas = "".join(f"#pragma braket noise {each}\n" for each in noise)
    circuit = qj.from_qasm(f"input float rate; qubit[2] q;\n{pragmas}")([0.4])
    dephasing = np.zeros(16)
    dephasing[[0, 3, 12, 15]] = 0.7, 0.1, 0.1, 0.1
    expected = [
        qj.BitFlip(0.1, 0),
        qj.BitFlip(0.4, 1),
        qj.PhaseFlip(0.2, 0),
        qj.DepolarizingChannel(0.3, 0),
        qj.AmplitudeDamping(0.1, 0),
        qj.PhaseDamping(0.2, 0),
        qj.GeneralizedAmplitudeDamping(0.1, 0.75, 0),
        qj.PauliChannel([0.4, 0.1, 0.2, 0.3], 0),
        qj.PauliChannel([0.85] + [0.01] * 15, (1, 0)),
        qj.Channel(np.array([0.6 * ONE, 0.8 * Y]), 1),
        qj.PauliChannel(dephasing, (0, 1)),
    ]
    assert named(circuit.gates) == named(expected)
    close(numbers(circuit), numbers(expected), 1e-12)


QUANTINUUM_GATES = {
    "Rz(1)": rotation(1, Z),
    "U1q(1, 2)": rotation(1, axis(2)),
    "ZZ": rotation(pi / 2, ZZ),
    "RZZ(1)": rotation(1, ZZ),
    "Rxxyyzz(1, 2, 3)": rotation(1, XX + 2 * YY + 3 * ZZ),
    "sx": SX,
}


@pytest.mark.parametrize("call", QUANTINUUM_GATES)
def test_tkets_gates_for_quantinuum(call):
    width, statement = on_first_qubits(call, QUANTINUUM_GATES[call])
    circuit = qj.from_qasm(f'OPENQASM 2.0; include "hqslib1.inc"; qreg q[{width}]; {statement}')
    assert_equal_but_for_phase(circuit, QUANTINUUM_GATES[call])


def test_cirqs_sxdg_is_defined_unless_the_program_defines_it():
    close(matrix(qj.from_qasm(V3 + "qubit q; sxdg q;")), SX.conj().T, 1e-9)
    close(matrix(qj.from_qasm(V3 + "gate sxdg a { x a; } qubit q; sxdg q;")), X, 1e-9)


def test_pennylanes_exports_keep_their_phase():
    qml = pytest.importorskip("pennylane")
    operations = [qml.SX(0), qml.Identity([0, 1]), qml.GlobalPhase(0.3), qml.ECR([0, 1])]
    tape = qml.tape.QuantumScript([*operations, qml.GlobalPhase(0.2, [0, 1])])
    close(matrix(qj.from_qasm(qml.to_openqasm(tape))), qml.matrix(tape, [0, 1]), 1e-9)


def test_version_2_tests_one_bit_of_a_register():
    body = """qreg q[2]; creg c[1]; creg p[2]; measure q[0] -> p[1];
        if(p[1]==1) x q[1]; if (p[0] == 0) h q[0]; if(p[1]==0) z q[1]; if(p==2) y q[1];"""
    circuit = qj.from_qasm(V2 + body)
    assert circuit.bits == ("c[0]", "p[0]", "p[1]")
    tests = [(cond.bits, cond.body[0].patterns) for cond in circuit.gates[-4:]]
    single = [(("p[1]",), ("1",)), (("p[0]",), ("0",)), (("p[1]",), ("0",))]
    assert tests == [*single, (("p[0]", "p[1]"), ("01",))]


@pytest.mark.parametrize("name", ["p", "h", "u", "mine", "pi", "sin", "gate", "U", "E"])
def test_a_register_may_have_any_name(name):
    circuit = qj.from_qasm(f"""{V2}
        qreg {name}[2]; creg t[2];
        gate mine(t) p {{ u(t, 0, 0) p; t p; }}
        h {name}[0]; p(sin(pi / 2)) {name}[1]; mine(1.E-0) {name}[0];
        measure {name}[0] -> t[1]; if (t == 2) x {name}[1];""")
    assert circuit.bits == ("t[0]", "t[1]")
    assert named(circuit.gates[-6:-2]) == [("H", 0), ("PhaseShift", 1), ("U3", 0), ("T", 0)]
    close(numbers(circuit), [1, 1, 0, 0])


def test_qiskits_gates_whose_arguments_are_not_angles():
    original = qiskit.QuantumCircuit(2)
    original.append(library.StatePreparation([0.6, 0.8j]), [1])
    original.append(library.PauliGate("XY"), [0, 1])
    for exporter in qasm2, qasm3:
        assert_equal_but_for_phase(qj.from_qasm(exporter.dumps(original)), qiskit_matrix(original))
    original = qiskit.QuantumCircuit(1)
    original.initialize([0.6, 0.8j])
    state = matrix(qj.from_qasm(qasm2.dumps(original)))[:, 0]
    close(abs(np.vdot(state, [0.6, 0.8j])), 1)
    # A gate that reads any of its parameters keeps them all.
    text = "gate g(param0, t) a { rx(t) a; } qreg q[1]; g(1, 2) q[0];"
    close(matrix(qj.from_qasm(V2 + text)), spec.rx(2))


def test_qiskits_inputs_keep_their_order_and_functions():
    vector, scalar = qiskit.circuit.ParameterVector("x", 11), qiskit.circuit.Parameter("a")
    original = qiskit.QuantumCircuit(1)
    for entry in vector:
        original.rx(entry, 0)
        original.h(0)
    original.ry(scalar.arcsin() + 2 * scalar.abs() + scalar.sign(), 0)
    original.append(library.GlobalPhaseGate(scalar), [])
    values = np.linspace(-0.5, 2, 12)
    circuit = qj.from_qasm(qasm3.dumps(original))(values)
    close(matrix(circuit), qiskit_matrix(original.assign_parameters(values)), 1e-9)


@pytest.mark.parametrize("basis", [["U"], ["h", "cx", "ecr", "rzx"]])
def test_qiskits_exports_with_no_include(basis):
    original = qiskit.QuantumCircuit(2)
    original.h(0)
    original.cx(0, 1)
    original.ecr(1, 0)
    original.rzx(0.3, 0, 1)
    circuit = qj.from_qasm(qasm3.dumps(original, includes=[], basis_gates=basis))
    assert_equal_but_for_phase(circuit, qiskit_matrix(original))


def test_qiskits_loop_counter_is_real():
    original = qiskit.QuantumCircuit(1)
    with original.for_loop(range(1, 4)) as counter:
        original.rx(counter / 2, 0)
    close(matrix(qj.from_qasm(qasm3.dumps(original))), spec.rx(3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (V2 + "qreg q[1]; creg t[1];\nif (t[1] == 1) x q[0];", r"line 4 tests `t\[1\]`"),
        (V2 + "qreg q[1]; gphase(1) q[0] x q[0];", "Invalid OpenQASM 2: 3,"),
        (V2 + "qreg p[1];\nx p[1];", "4,.*register 'p'"),
        (V3 + "qubit[2] q; cnot q[0], q[1];", "'cnot' is not defined"),
        ("qubit q;\n#pragma other noise q\n", "2,0: .*`pragma` that qjax does not know"),
        ("qubit q;\n#pragma braket noise bit_flip(0.1)\n", "must end with its qubits"),
        ("qubit q;\n#pragma braket unitary([[1, 0], [0]]) q\n", "square matrices"),
        ("qubit q;\n#pragma braket unitary([[1, 0], [0, 2]]) q\n", "unitary matrix"),
        ("qubit q;\n#pragma braket noise pauli_channel(1, 1, 1) q\n", "PauliChannel"),
        ("input float a; qubit q;\n#pragma braket noise pauli_channel(a, 0, 0) q\n", "`input`"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        qj.from_qasm(text)
