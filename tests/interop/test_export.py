import jax
import numpy as np
import pytest

import qjax as qj
from qjax._circuit.actions import Constant
from qjax._circuit.gate import GATE_TABLE, Factor, GateType
from tests import oracle
from tests.interop import specification
from tests.interop.dense import ignore_qiskits_own_warning, matrix, qiskit_matrix, without_phase
from tests.oracle import close

pytestmark = ignore_qiskits_own_warning
qiskit = pytest.importorskip("qiskit")
qasm2 = pytest.importorskip("qiskit.qasm2")
pytest.importorskip("openqasm3")


def oracle_matrix(specs, n, angles):
    return np.array([oracle.run(specs, n, angles, column) for column in np.eye(2**n)]).T


@pytest.mark.parametrize("name", oracle.SIGNATURES)
def test_each_gate_exports_plain_inverted_and_controlled(name, rng):
    angles = rng.uniform(-7, 7, 5)
    plain = oracle.random_spec(rng, 4, 5, name, modifiers=False)
    n = max(len(plain.wires), 2) + 2
    plain = plain._replace(wires=tuple(map(int, rng.permutation(n)[: len(plain.wires)])))
    free = tuple(wire for wire in range(n) if wire not in plain.wires)
    for inverse, values in (False, ()), (True, ()), (False, (0,)), (True, (0, 1)):
        spec = plain._replace(inverse=inverse, controls=free[: len(values)], values=values)
        start = oracle.random_state(rng, n)
        exported = matrix(oracle.build([spec], n, angles))
        close(exported @ start, oracle.run([spec], n, angles, start), 1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_qasm_needs_only_the_standard_gates(seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(-7, 7, 9)
    specs = [oracle.random_spec(rng, 4, 9, name) for name in list(oracle.SIGNATURES)[seed::3]]
    specs = [spec for spec in specs if len(spec.wires) < 3 or spec.name != "Operator"]
    circuit, expected = oracle.build(specs, 4, angles), oracle_matrix(specs, 4, angles)
    close(specification.matrix_of_flat_program(qj.to_qasm(circuit, version=3), 4), expected, 1e-9)
    read = qiskit_matrix(qasm2.loads(qj.to_qasm(circuit)))
    close(without_phase(read, expected), expected, 1e-9)


@pytest.mark.parametrize("select", [(), (3, 0)])
def test_multiplexers_export_as_controlled_rotations(select, rng):
    x, y, z = rng.normal(size=(3, 2 ** len(select)))
    expected = [
        qj.ctrl([qj.RX(x[i], 1), qj.RY(y[i], 1), qj.RZ(z[i], 1)], select, bits)
        for i, bits in enumerate(np.ndindex((2,) * len(select)))
    ]
    gates = [qj.MuxRX(x, select, 1), qj.MuxRYRZ(y, z, select, 1)]
    for wrap in list, lambda gates: qj.ctrl(qj.adjoint(gates), 2, [0]):
        read = qj.from_qasm(qj.to_qasm(qj.Circuit(4, wrap(gates)), version=3))
        close(matrix(read), matrix(qj.Circuit(4, wrap(expected))), 1e-9)
    with pytest.raises(ValueError, match="Circulant cannot be exported"):
        qj.to_qiskit(qj.Circuit(1, qj.Circulant(np.ones((2, 1, 1)), [0])))


@pytest.mark.parametrize("name", ["Operator", "Diagonal", "MuxRY"])
def test_many_controls_on_a_matrix_or_a_table(name, rng):
    gate = {
        "Operator": qj.Operator(oracle.random_unitary(rng, 4), (1, 0)),
        "Diagonal": qj.Diagonal(rng.normal(size=4), (1, 0)),
        "MuxRY": qj.MuxRY(rng.normal(size=2), [1], 0),
    }[name]
    count = 3 if name == "Operator" else 9
    values = [0] + [1] * (count - 1)
    exported = qj.to_qiskit(qj.Circuit(count + 2, qj.ctrl(gate, range(2, count + 2), values)))
    assert {each.name for each in exported.data}.isdisjoint({"c-unitary", "diagonal", "ucry"})

    start = oracle.random_state(rng, count + 2)
    expected = start.reshape(4, -1).copy()
    column = int("".join(map(str, values)), 2)
    expected[:, column] = matrix(qj.Circuit(2, gate)) @ expected[:, column]
    state = qiskit.quantum_info.Statevector(start).evolve(exported.reverse_bits())
    close(state.data, expected.ravel(), 1e-9)


def test_layers_and_nested_repeats_are_written_out(rng):
    weights, shared = rng.normal(size=(2, 3, 2)), rng.normal(size=2)

    def inner(w, first):
        return [qj.RY(w, range(2)), qj.CRX(first, (0, 1)), qj.RZ([w[0], 0.3], range(2))]

    def outer(block):
        return [qj.repeat(lambda w: inner(w, block[0, 0]), block), qj.RX(shared, range(2))]

    looped = [[[inner(w, b[0, 0]) for w in b], qj.RX(shared, range(2))] for b in weights]
    expected = matrix(qj.Circuit(2, looped))
    repeated = qj.Circuit(2, qj.repeat(outer, weights))
    close(matrix(repeated), expected)
    close(matrix(qj.adjoint(repeated)), expected.conj().T)


def test_a_matrix_rounded_to_single_precision_exports(rng):
    unitary = oracle.random_unitary(rng, 4)
    close(matrix(qj.Circuit(2, qj.Operator(unitary.astype(np.complex64), (0, 1)))), unitary, 1e-6)


def test_small_angles_keep_their_digits():
    for version in 2, 3:
        text = qj.to_qasm(qj.Circuit(1, qj.RX([1e-7, np.pi / 2 + 1e-10], [0, 0])), version)
        close(jax.tree.leaves(qj.from_qasm(text)), [1e-7, np.pi / 2 + 1e-10], 1e-15)


@pytest.mark.parametrize("version", [2, 3])
def test_reset_is_written_and_read(version):
    text = qj.to_qasm(qj.Circuit(3, [qj.H(0), qj.Reset((2, 0))]), version)
    assert text.endswith("h q[0];\nreset q[2];\nreset q[0];\n")
    read = [(gate.name, *gate.wires) for gate in qj.from_qasm(text + "reset q;").gates]
    assert read == [("H", 0), *(("Reset", wire) for wire in (2, 0, 0, 1, 2))]


def test_a_gate_without_a_decomposition_is_refused_by_name():
    novel = GateType("Novel", 1, lambda *_: (Factor(Constant.of(np.diag([1, 1j]))),))
    del GATE_TABLE["Novel"]
    with pytest.raises(ValueError, match="Novel cannot be exported"):
        qj.to_qiskit(qj.Circuit(1, novel.build((), 0)))


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        (lambda: qj.Operator(np.diag([1, 0]), 0), "Operator .* not unitary"),
        (lambda: qj.BitFlip(0.1, 0), "BitFlip .* is a channel"),
        (lambda: qj.repeat(lambda: qj.Channel([np.eye(2)], 0), times=2), "Channel .* is a channel"),
        (lambda: qj.RX(np.nan, 0), "RX.* not all finite"),
        (lambda: qj.repeat(lambda: qj.X(0), times=10**9), "At most 1,000,000 gates"),
        (lambda: jax.vmap(lambda t: qj.RX(t, 0))(np.ones(3)), "vmap"),
    ],
)
def test_refusals(gates, message):
    with pytest.raises(ValueError, match=message):
        qj.to_qasm(qj.Circuit(1, gates()))


def test_bad_arguments():
    with pytest.raises(TypeError, match="traced"):
        jax.jit(lambda t: qj.to_qasm(qj.Circuit(1, qj.RX(t, 0))))(0.1)
    with pytest.raises(TypeError, match="must be a Circuit"):
        qj.to_qiskit([qj.X(0)])
    with pytest.raises(ValueError, match="2 or 3"):
        qj.to_qasm(qj.Circuit(1), version=4)
