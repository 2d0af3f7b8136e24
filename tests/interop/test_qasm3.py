"""OpenQASM 3 against its specification."""

import inspect

import jax
import numpy as np
import pytest
from numpy import pi

import qjax as qj
from tests.interop import specification as spec
from tests.interop.dense import ignore_qiskits_own_warning, matrix
from tests.oracle import close

pytestmark = ignore_qiskits_own_warning
pytest.importorskip("openqasm3")


def read(text):
    return qj.from_qasm(f'OPENQASM 3.0;\ninclude "stdgates.inc";\n{text}')


def call_on_all(call, expected, definitions=""):
    width = len(expected).bit_length() - 1
    operands = ", ".join(f"q[{wire}]" for wire in range(width))
    return read(f"{definitions} qubit[{width}] q; {call} {operands};")


def root(unitary, exponent):
    eigenvalues, basis = np.linalg.eig(unitary)
    return basis @ np.diag(eigenvalues**exponent) @ np.linalg.inv(basis)


def test_a_full_turn_of_u_is_the_identity():
    circuit = read("qubit[2] q; h q[0]; ctrl @ U(2*pi, 0, 0) q[0], q[1]; h q[0];")
    close(qj.state(circuit), [1, 0, 0, 0])


@pytest.mark.parametrize("name", [*spec.FIXED, *spec.WITH_ANGLES])
def test_each_gate_has_the_specified_phase(name, rng):
    count = len(inspect.signature(spec.WITH_ANGLES.get(name, lambda: 0)).parameters)
    angles = rng.uniform(-7, 7, count).tolist()
    gate = spec.gate_matrix(name, angles)
    call = f"{name}({', '.join(map(repr, angles))})" if angles else name
    if name != "gphase":
        close(matrix(call_on_all(call, gate)), gate, 1e-9)
    expected = spec.negctrl(gate.conj().T)
    close(matrix(call_on_all(f"negctrl @ inv @ {call}", expected)), expected, 1e-9)


DEFINITIONS = """
    gate inner(t) a { U(t, 0.2, 0.3) a; gphase(t / 2); }
    gate g(t) a, b { inner(t) b; negctrl @ inner(2 * t) b, a; u2(t, 1) a; }
"""


def inner(t):
    return np.exp(0.5j * t) * spec.U(t, 0.2, 0.3)


G = (
    np.kron(spec.u3(pi / 2, 1, 1), np.eye(2))
    @ (spec.SWAP @ spec.negctrl(inner(2)) @ spec.SWAP)
    @ np.kron(np.eye(2), inner(1))
)
MODIFIED = {
    "g(1)": G,
    "ctrl @ negctrl @ g(1)": spec.ctrl(spec.negctrl(G)),
    "inv @ inv @ inv @ g(1)": G.conj().T,
    "ctrl(2) @ pow(-2) @ g(1)": spec.ctrl(spec.ctrl(np.linalg.matrix_power(G, -2))),
    "pow(0) @ g(1)": np.eye(4),
    "pow(5000) @ g(1)": np.linalg.matrix_power(G, 5000),
    "pow(0.3) @ negctrl @ inv @ g(1)": spec.negctrl(root(G.conj().T, 0.3)),
    "pow(0.5) @ z": spec.p(pi / 2),
    "pow(0.5) @ inv @ z": spec.p(pi / 2),
    "pow(0.5) @ pow(2) @ x": np.eye(2),
    "pow(0.5) @ rx(7)": spec.rx(3.5 - 2 * pi),
    "pow(3) @ crz(5)": spec.ctrl(spec.rz(15)),
    "ctrl @ pow(0.5) @ gphase(4)": spec.p(2 - pi),
}


@pytest.mark.parametrize("call", MODIFIED)
def test_modifiers(call):
    close(matrix(call_on_all(call, MODIFIED[call], DEFINITIONS)), MODIFIED[call], 1e-9)


@pytest.mark.parametrize("value", [0.4, -4.0, 7.0])
def test_phases_and_roots_of_inputs(value):
    function = read(
        """input float b; input angle a; input float unused; qubit[2] q;
        U(a, 1, b) q[0]; u3(b, a, 2) q[0]; pow(0.5) @ inv @ rx(a) q[0];
        ctrl @ pow(0.3) @ gphase(a) q[0]; pow(0.5) @ gphase(a); ctrl @ U(sin(b), 0, a) q[0], q[1];
        """
    )
    first = root(spec.rx(-value), 0.5) @ spec.u3(2, value, 2) @ spec.U(value, 1, 2)
    first = root(spec.gphase(value), 0.5) * root(spec.p(value), 0.3) @ first
    expected = spec.ctrl(spec.U(np.sin(2), 0, value)) @ np.kron(first, np.eye(2))
    close(matrix(function([value, 2, 9])), expected, 1e-9)


@pytest.mark.parametrize(
    ("text", "wires"),
    [
        ("x q[2:-1:0];", [2, 1, 0]),
        ("x q[4:-2:1];", [4, 2]),
        ("x q[0:2:5];", [0, 2, 4]),
        ("x q[1:-1];", [1, 2, 3, 4]),
        ("x q[-1:-1:-2];", [4, 3]),
        ("x q[-3:];", [2, 3, 4]),
        ("x q[:1];", [0, 1]),
        ("@note a gate for $5\nx q[2]; for int i in [0:1] x q[i];", [2, 0, 1]),
        ("x q[:-2:0];", [4, 2, 0]),
        ("x q[{3, -1, 0}];", [3, 4, 0]),
        ("x q[1:3][-1];", [3]),
        ("let r = q[4:-1:2] ++ q[0:0]; x r[1:3];", [3, 2, 0]),
        ("for int i in [2:-1:0] x q[i];", [2, 1, 0]),
        ("for int i in [-2:-1] x q[i];", [3, 4]),
        ("for int i in [1:0] x q[i];", []),
        ("for uint i in {3, 1} { let r = q[i:i + 1]; x r; }", [3, 4, 1, 2]),
        ("for int i in [0:2] for int j in [0:i - 1] x q[j];", [0, 0, 1]),
        ("for int i in [0:4] if (i % 2 == 1 && i > 1) x q[i];", [3]),
        ("uint[5] k = 9; for int i in [0:4] if (bool(k[i])) x q[i];", [0, 3]),
        ("const uint[3] k = 4; x q[rotl(k, 1)]; x q[rotr(k, 4)]; x q[k[-1]];", [1, 2, 1]),
        ("def abs(int n) -> int { return 4; } for i in [0:0] x q[abs(i)];", [4]),
        ("def f(int n) -> int { if (n < 2) return n; return f(n-1) + f(n-2); } x q[f(4)];", [3]),
        ('const bit[3] k = "100"; x q[rotl(k, 2)]; x q[k[0]];', [2, 0]),
        ("def global_phase(qubit a) { x a; } global_phase(q[1]);", [1]),
        ("gate g(param0) a { for int i in {0} { pow(param0) @ x a; } } g(1) q[2];", [2]),
        ("const int n = 5; x q[n / 2]; x q[-n / 2];", [2, 3]),
        ("int k = 1; k <<= 1; { int k = 0; x q[k]; } x q[k];", [0, 2]),
        ("def f(qubit[2] r, int k) { x r[k]; } f(q[3:4], 1); f(q[1:-1:0], 1);", [4, 0]),
        ("def f(int n) -> int { for int i in [1:4] if (i == n) return 2 * i; } x q[f(2)];", [4]),
        ("def f(qubit a) -> bit { x a; return measure a; } bit c = f(q[1]); c = f(q[2]);", [1, 2]),
    ],
)
def test_the_qubits_that_a_statement_selects(text, wires):
    assert [gate.wires[0] for gate in read(f"qubit[5] q; {text}").gates] == wires


def test_physical_qubits_are_their_own_wires():
    circuit = read("cx $2, $0; barrier $3;")
    assert (circuit.num_wires, repr(circuit.gates)) == (4, "(CNOT(wires=(2, 0)),)")


@pytest.mark.parametrize(
    ("text", "angle"),
    [
        ("rx(1.0/2*pi) q;", pi / 2),
        ("rx(4/2*π) q;", 2 * pi),
        ("rx(-pi/2**2) q;", -pi / 4),
        ("rx(int(3/2)) q;", 1),
        ("rx(int(2^3)) q;", 1),
        ("rx(sqrt(2) * cos(tau) + log(euler)) q;", 2**0.5 + 1),
        ("gate g(t) a { rx(t/2) a; } g(1) q;", 0.5),
        ("const float t = 3; gate g a { rx(t/2) a; } g q;", 1.5),
        ("const int k = 3/2; rx(k) q;", 1),
        ("angle a = -pi/2; rx(a) q;", 1.5 * pi),
        ("angle[2] a = 1.5; rx(a) q;", pi / 2),
    ],
)
def test_angles(text, angle):
    close(jax.tree.leaves(read(f"qubit q; {text}")), [angle])


def test_a_reset_of_an_unused_qubit_leaves_the_state_pure():
    close(qj.state(read("qubit[1] q; reset q; ry(1.0) q[0];")), [np.cos(0.5), np.sin(0.5)])


def test_the_limit_on_recursion_is_for_each_call(monkeypatch):
    monkeypatch.setattr("qjax._interop.qasm.version3.definitions.MAX_RECURSIVE_CALLS", 2)
    text = "qubit q; def f(int n, qubit a) { x a; if (n > 0) f(n - 1, a); } f(2, q); f(2, q);"
    assert read(text).num_gates == 6


def test_rotated_bits_keep_their_width():
    circuit = read("qubit[2] q; bit[2] c = measure q; if ((rotl(c, 1) << 1) == 0) x q[0];")
    cond = circuit.gates[-1]
    # The shift drops what was c[0], so only c[1] decides.
    for values in "00", "01", "10", "11":
        known = dict(zip(("c[0]", "c[1]"), values))
        runs = any(
            all(wanted not in "01" or wanted == known[bit] for bit, wanted in zip(cond.bits, each))
            for each in cond.body[0].patterns
        )
        assert runs == (known["c[1]"] == "0")


DOUBLING_SUMS = "def f0() -> int { return 1; }" + "".join(
    f"def f{i + 1}() -> int {{ return f{i}() + f{i}(); }}" for i in range(30)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rx(1/2*pi) q;", r"Write `1\.0/2`"),
        ("rx(sin(pi * (3/2))) q;", r"Write `3\.0/2`"),
        ("rx(2**-1) q;", r"Write `2\.0\*\*-1`"),
        ("rx(pi/(2^3)) q;", r"Write `\*\*`"),
        ("gphase(1/2);", r"1\.0/2"),
        ("pow(1/2) @ x q;", r"1\.0/2"),
        ("const float t = 1/2;", r"1\.0/2"),
        ("gate g a { rx(1/2) a; } g q;", r"1\.0/2"),
        ("for int i in [0:1] rx(i/2) q;", r"1\.0/2"),
        ("for float t in {1/2} rx(t) q;", r"1\.0/2"),
        ("x q[0:2];", "index 2 is out of range.*includes its end"),
        ("x q[-3];", "index -3 is out of range"),
        ("x q[1:0];", "selects nothing"),
        ("x q[0:0:1];", "step of a range cannot be zero"),
        ("cx q[0:0], q;", "of one size"),
        ("let r = q ++ q;", "duplicate"),
        ("ctrl @ x q[0];", "takes 2 qubits"),
        ("bit c = measure q;", "a bit for each"),
        ("uint[2] k = 4;", "does not hold"),
        ("const int k = 1; k = 2;", "cannot be assigned"),
        ("float t; rx(t) q;", "`t` does not hold one"),
        ("rx(1im) q;", "does not evaluate"),
        ("rx(2**2**2**2**2**2) q;", "has no value"),
        ("gate g a { x q; } g q;", "'q' is not defined"),
        ("gate h a { }", "already defined"),
        ("input float a; if (a == 0) x q;", "`==` to an `input`"),
        ("input float a; pow(0.5) @ U(a, 0, 0) q;", "fractional power"),
        ("defcal x $0 { }", "calibration"),
        ("uint[2] k = 1; x q[k[2]];", "out of range for an integer of 2 bits"),
        ("x q[rotl(1, 1)];", r"takes the name of a `uint\[n\]`"),
        ("int[2] k = -1; x q[rotl(k, 1)];", "must be at least 0"),
        ("switch (1) { x q; }", "A gate is not expected here"),
        ("for i in [0:1] { x r; }", r"See line 3: .* for i in \[0:1\]"),
        ("include 'a;x y';", "includes 'a;x y'"),
        ("h q; h q; h q x q;", "3,26: 'x' is not expected"),
        ('include "mine.inc";', "'mine.inc'"),
        ('include "a;x y";', "'a;x y'"),
        ("inv @ inv @ x q; x r;", "3,29: .* inv @ inv @ x q; x r;"),
        ("x q; ` x q;", "3,17: token recognition error"),
        ("x $0;", "physical"),
        ("gate g a { g a; } g q;", "limit of 64 levels"),
        ("def f() { f(); } f();", "limit of 64 levels"),
        ("def f() -> int { return f(); } f();", "limit of 64 levels"),
        ("def f(int n) { if (n > 0) { f(n - 1); f(n - 1); } } f(25);", "10,000 recursive calls"),
        pytest.param(f"{DOUBLING_SUMS} rx(f30()) q;", "limit of 1,000,000", id="doubling sums"),
        ("for int i in [0:9999] for int j in [0:9999] x q;", "limit of 1,000,000"),
        ("for int i in [0:9999] for int j in [0:i] x q;", "3,12: .* limit of 1,000,000"),
        ("def f(int n) { for int i in [0:n] { } } f(2**62);", "limit of 1,000,000"),
        ("input float a; pow(10**9) @ U(a, 0, 0) q;", "limit of 1,000,000"),
    ],
)
def test_refusals(text, message):
    register = "" if text.startswith("defcal") else "qubit[2] q;"
    with pytest.raises(ValueError, match=message):
        read(f"{register} {text}")


def test_an_error_shows_its_place_as_written():
    with pytest.raises(ValueError, match=r"5,7: .* See line 5: 'h a; +rx\(1/2\) a;'"):
        read("/* one\n two */ qubit q; gate g a {\nh a;   rx(1/2) a;\n}\ng q;")
