from pathlib import Path

import jax
import numpy as np
import pytest

import qjax as qj
from tests.interop.dense import ignore_qiskits_own_warning, matrix, without_phase
from tests.oracle import close

pytestmark = ignore_qiskits_own_warning
pytest.importorskip("openqasm3")

V2 = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
V3 = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'
either_version = pytest.mark.parametrize("header", [V2, V3], ids=["2", "3"])


def assert_reads_as(text, n, gates):
    close(matrix(qj.from_qasm(text)), matrix(qj.Circuit(n, gates)), 1e-10)


def test_cu3_puts_no_phase_on_its_control():
    circuit = qj.from_qasm(V2 + "qreg q[2]; h q[0]; cu3(0, 0, pi/2) q[0], q[1];")
    close(qj.expval(circuit, qj.X(0)), 1)


@either_version
def test_registers_broadcast_and_keep_their_order(header):
    circuit = qj.from_qasm(header + "qreg b[2]; qreg a[2]; x b[0]; cx b, a;")
    close(matrix(circuit)[:, 0], np.eye(16)[0b1010])


@either_version
def test_precedence_in_angles(header):
    circuit = qj.from_qasm(header + "qreg q[1]; rx(0.1*pi+0.4*pi) q[0]; rx(-0.5+0.2) q[0];")
    close(jax.tree.leaves(circuit), [np.pi / 2, -0.3])


@either_version
def test_a_definition_binds_its_angles_by_position(header):
    text = "gate g(z, m, a) q { rx(z) q; ry(m) q; rz(a) q; } qreg q[1]; g(1, 2, 3) q[0];"
    assert_reads_as(header + text, 1, [qj.RX(1, 0), qj.RY(2, 0), qj.RZ(3, 0)])


def test_gates_that_qiskit_writes_without_defining():
    text = "qreg q[2]; sx q[0]; cp(0.3) q[0], q[1]; u(1, 2, 3) q[1]; u0(1000000000) q[0];"
    assert_reads_as(V2 + text, 2, [qj.SX(0), qj.CPhase(0.3, (0, 1)), qj.U3(1, 2, 3, 1)])


def test_a_programs_own_definition_wins():
    text = "gate sx a { z a; } gate p a, b { cx a, b; } qreg q[2]; sx q[0]; p q[1], q[0];"
    assert_reads_as(V2 + text, 2, [qj.Z(0), qj.CNOT((1, 0))])


def test_modifiers_loops_and_phases():
    text = """
        qubit a; qubit[2] b;
        gate g(t) x { gphase(t); h x; }
        negctrl @ inv @ g(0.3) b[1], a;
        pow(0.5) @ x a;
        for int i in [1:2] { ry(i * 0.5) b[0]; }
        box { cz a, b[0]; }
        gphase(0.2);
    """
    expected = [
        qj.ctrl([qj.GlobalPhase(0.3), qj.H(0)], 2, [0]),
        [qj.SX(0), qj.RY(1.5, 1), qj.CZ((0, 1)), qj.GlobalPhase(-0.2)],
    ]
    assert_reads_as(V3 + text, 3, expected)


def test_inputs_give_a_function():
    function = qj.from_qasm(V3 + "input float a; input float b; qubit q; rx(a) q; ry(2 * b) q;")
    close(matrix(function([1, 2])), matrix(qj.Circuit(1, [qj.RX(1, 0), qj.RY(4, 0)])))


BODY = """qreg q[2];
creg c[2];
h q[0]; // qreg r[99]; gate sx
measure q[0] -> c[0];
barrier q;
sx q[1];
measure q[1] -> c[1];
"""
SAVED_AS = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "unicode comment": lambda text: f"// |ψ⟩ für OPENQASM 9\n{text}".encode(),
    "windows comment": lambda text: f"// für\n{text}".encode("cp1252"),
    "block comment": lambda text: text.replace("barrier", "/* x q;\n y q; */ barrier").encode(),
    "no header": lambda text: text.split("\n", 1)[1].encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "spacing": lambda text: ("\n\n" + text.replace(" ", " \t ").rstrip()).encode(),
}


@either_version
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_files_as_people_save_them(header, saved_as, tmp_path):
    path = tmp_path / "circuit.qasm"
    path.write_bytes(SAVED_AS[saved_as](header + BODY))
    assert repr(qj.load_qasm(path).gates) == "(H(wires=0), SX(wires=1))"


@either_version
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_text_with_a_byte_order_mark_and_other_line_ends(header, line_end):
    assert qj.from_qasm("\ufeff" + (header + BODY).replace("\n", line_end)).num_gates == 2


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_a_utf_16_file_is_named_as_one(encoding, tmp_path):
    path = tmp_path / "circuit.qasm"
    path.write_text(V3 + BODY, encoding=encoding)
    with pytest.raises(ValueError, match=r"UTF-16.*Save it as UTF-8"):
        qj.load_qasm(path)


RELEASED = {
    "rotations": lambda: qj.Circuit(
        2, [qj.H(0), qj.U3(0.3, -1.1, 2.5, 1), qj.IsingXX(0.7, (0, 1)), qj.Rot(0.1, 0.2, 0.3, 0)]
    ),
    "controls": lambda: qj.Circuit(
        3,
        [
            [qj.H(range(3)), qj.ctrl(qj.U3(4.0, 0.5, -0.6, 2), 0, [0])],
            [qj.Toffoli((2, 0, 1)), qj.adjoint(qj.SX(1)), qj.CRY(0.9, (1, 2))],
        ],
    ),
}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", RELEASED)
def test_files_that_release_0_1_exported(name, version):
    path = Path(__file__).parent / "released" / f"{name}_v{version}.qasm"
    expected = matrix(RELEASED[name]())
    close(without_phase(matrix(qj.load_qasm(path)), expected), expected, 1e-9)


def test_includes_come_from_the_files_folder(tmp_path):
    path, included = tmp_path / "main.qasm", tmp_path / "mine.inc"
    path.write_text(V2 + 'include "mine.inc"; qreg q[1]; flip q[0];')
    with pytest.raises(ValueError, match=r"main.qasm: .*'mine.inc' is not found"):
        qj.load_qasm(path)
    included.write_text("// für x\r\ngate flip a { x a; }", encoding="utf-8-sig")
    assert repr(qj.load_qasm(str(path)).gates) == "(X(wires=0),)"
    for text, message in ("qreg r[999999999];", "limit"), ('include "mine.inc";', "by itself"):
        included.write_text(text)
        with pytest.raises(ValueError, match=message):
            qj.load_qasm(path)


def test_a_program_in_place_of_a_path():
    with pytest.raises(ValueError, match="Use from_qasm"):
        qj.load_qasm(V2 + BODY * 100)


def doubling(levels, calls=2):
    nested = (f"gate g{i + 1} a {{ {f'g{i} a; ' * calls}}}" for i in range(levels))
    return f"gate g0 a {{ }} {' '.join(nested)} qreg q[1]; g{levels} q[0];"


@either_version
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("qreg q[1];\nmystery q[0];", "4,.*'mystery' is not defined"),
        ("qreg q[1]; h r[0];", "'r'"),
        ("qreg q[1];\nh q[0]\nh q[0];", "Invalid OpenQASM .: 5,"),
        ("qreg q[1]; h ? q[0];", "Invalid OpenQASM .: 3,"),
        ("qreg q[1]; h q[1];", "Invalid OpenQASM"),
        ("qreg q[1]; rx q[0];", "Invalid OpenQASM"),
        ("qreg q[2]; cx q[0], q[0];", "duplicate"),
        ("qreg q[1]; rx(1/0) q[0];", "zero"),
        ("qreg q[1]; rx(1e999) q[0];", "finite"),
        ("", "number of qubits"),
        ("qreg a[20]; qreg b[11];", "31 qubits, but the limit is 30"),
        ("qreg q // wide\n[4000000000];", "limit is 30"),
        ("qreg q[1]; creg c[4000000000];", "limit is 10,000"),
        pytest.param(doubling(60), "limit of 1,000,000 gates", id="doubling"),
        pytest.param(doubling(70, calls=1), "limit of 64 levels", id="deep"),
    ],
)
def test_refusals(header, text, message):
    with pytest.raises(ValueError, match=message):
        qj.from_qasm(header + text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (V2 + "opaque secret a; qreg q[1]; secret q[0];", "`secret` is unknown"),
        (V2 + "gate g(t) a { rx(1/t) a; } qreg q[1]; g(0) q[0];", "zero"),
        (V3 + "qubit q; bit c; while (c) { x q; }", "`while`"),
        (V3 + "qubit q; for int i in [0:100000000000] { }", "limit of 1,000,000"),
        (V3 + "x $4000000000;", "limit is 30"),
        (V3 + "qubit[100000 * 100000] q;", "limit is 30"),
        (V2 + "opaque sx a; qreg q[1]; sx q[0];", "`sx` is unknown"),
        (V2 + "qreg q[1]; h q; /* x q;", "line 3 never ends"),
        ("OPENQASM 4.0;", "2 or 3"),
        ("circuit.qasm", "load_qasm"),
    ],
)
def test_refusals_of_one_version(text, message):
    with pytest.raises(ValueError, match=message):
        qj.from_qasm(text)
