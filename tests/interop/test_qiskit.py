import jax
import numpy as np
import pytest
import scipy.linalg

import qjax as qj
from tests import oracle
from tests.interop.dense import ignore_qiskits_own_warning, matrix, qiskit_matrix, without_phase
from tests.oracle import close

pytestmark = ignore_qiskits_own_warning
qiskit = pytest.importorskip("qiskit")
qc = pytest.importorskip("qiskit.circuit")
library = pytest.importorskip("qiskit.circuit.library")
qasm2 = pytest.importorskip("qiskit.qasm2")
info = pytest.importorskip("qiskit.quantum_info")
random_circuit = pytest.importorskip("qiskit.circuit.random").random_circuit

STANDARD = library.get_standard_gate_name_mapping()
GATES = [name for name, gate in STANDARD.items() if isinstance(gate, qc.Gate)]


def holding(operation, spare=1):
    """A circuit with `operation` on shuffled qubits."""
    circuit = qiskit.QuantumCircuit(operation.num_qubits + spare)
    order = np.random.default_rng(1).permutation(circuit.num_qubits)
    circuit.append(operation, order[: operation.num_qubits].tolist())
    return circuit


def assert_imports(circuit):
    close(matrix(qj.from_qiskit(circuit)), qiskit_matrix(circuit), 1e-9)


def test_qubit_0_is_the_most_significant_wire():
    circuit = qiskit.QuantumCircuit(2)
    circuit.x(0)
    close(qj.state(qj.from_qiskit(circuit)), [0, 0, 1, 0])


@pytest.mark.parametrize("name", GATES)
def test_standard_gates_plain_and_controlled(name, rng):
    gate = STANDARD[name].base_class(*rng.uniform(-7, 7, len(STANDARD[name].params)))
    assert_imports(holding(gate))
    if 0 < gate.num_qubits < 4:
        assert_imports(holding(gate.control(2, ctrl_state=1, annotated=False), spare=0))


def custom():
    circuit = qiskit.QuantumCircuit(2, global_phase=0.4, name="h")  # not the standard h
    circuit.ry(0.3, 0)
    circuit.cx(0, 1)
    return circuit.to_gate()


class WithMatrix(qc.Gate):
    """Its definition is the identity, whatever its matrix."""

    def __init__(self, entries):
        super().__init__("mine", 1, [])
        self.entries = entries
        self.definition = qiskit.QuantumCircuit(1)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.entries, dtype)


OPERATIONS = {
    "custom": custom,
    "controlled custom": lambda: custom().control(1, ctrl_state=0, annotated=False),
    "open cu": lambda: library.CUGate(0.1, 0.2, 0.3, 0.4, ctrl_state=0),
    "annotated": lambda: qc.AnnotatedOperation(
        custom(),
        [qc.ControlModifier(1, 0), qc.PowerModifier(-2), qc.ControlModifier(2, 1)],
    ),
    "inverse root": lambda: qc.AnnotatedOperation(
        custom(), [qc.InverseModifier(), qc.PowerModifier(0.5)]
    ),
    "root past the cut": lambda: library.RXGate(7).power(0.5, annotated=True),
    "long power": lambda: custom().power(1001, annotated=True),
    "hamiltonian": lambda: library.HamiltonianGate(np.array([[1, 2j], [-2j, 0]]), 0.3),
    "matrix before definition": lambda: WithMatrix(np.diag([1, 1j])),
    "unitary": lambda: library.UnitaryGate(info.random_unitary(4, seed=0)),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(8) ** 2).tolist()),
    "permutation": lambda: library.PermutationGate([2, 0, 3, 1]),
    "clifford": lambda: info.Clifford(library.CXGate()),
    "qft": lambda: library.QFTGate(3),
    "multiplexer": lambda: library.UCRYGate([0.1, 0.2, 0.5, 0.9]),
    "mcmt": lambda: library.MCMTGate(library.HGate(), 2, 2),
    "commuting evolution": lambda: library.PauliEvolutionGate(
        info.SparsePauliOp(["XYI", "ZZZ", "III"], [0.5, 2, 0.3]), 0.7
    ),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("name", OPERATIONS)
def test_other_operations(name):
    assert_imports(holding(OPERATIONS[name]()))


@pytest.mark.parametrize("words", [["XY", "IZ"], ["XX", "YY", "ZZ", "ZI"]])
def test_an_evolution_of_terms_that_do_not_commute_is_exact(words):
    hamiltonian = info.SparsePauliOp(words)
    expected = scipy.linalg.expm(-0.7j * qiskit_matrix(hamiltonian))
    circuit = qiskit.QuantumCircuit(2)
    circuit.append(library.PauliEvolutionGate(hamiltonian, qc.Parameter("t")), [0, 1])
    close(matrix(qj.from_qiskit(circuit)([0.7])), expected, 1e-9)
    close(matrix(qj.from_qiskit(circuit.assign_parameters([0.7]))), expected, 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_random_circuits_come_back_equal(seed):
    pytest.importorskip("openqasm3")
    original = random_circuit(5, 5, max_operands=4, seed=seed)
    original.global_phase = 0.3 + seed
    circuit, expected = qj.from_qiskit(original), qiskit_matrix(original)
    close(matrix(circuit), expected, 1e-9)
    close(matrix(qj.from_qasm(qj.to_qasm(circuit, 3))), expected, 1e-9)
    for text in qj.to_qasm(circuit), qasm2.dumps(original):
        close(without_phase(matrix(qj.from_qasm(text)), expected), expected, 1e-9)


def test_an_imported_circuit_runs_fused():
    original = random_circuit(6, 20, max_operands=2, seed=0)
    circuit = qj.from_qiskit(original)
    close(qj.state(circuit), qiskit_matrix(original)[:, 0])
    assert len(qj.plan(circuit).steps) < circuit.num_gates / 4


def parametrised():
    (a, b), v = map(qc.Parameter, "ba"), qc.ParameterVector("θ", 11)
    inner = qiskit.QuantumCircuit(1, global_phase=a / 3)
    inner.r(a, 2 * b, 0)
    circuit = qiskit.QuantumCircuit(3, global_phase=b)
    for index, angle in enumerate(v):
        circuit.ry(angle, index % 3)
        circuit.u(0.2, 2 * angle - a + 1, 0.5, (index + 1) % 3)
        circuit.cx(index % 3, (index + 1) % 3)
    circuit.append(library.RXXGate(a).inverse(annotated=True), [0, 1])
    circuit.append(library.RYYGate(0.3).inverse(annotated=True), [1, 2])
    circuit.append(library.RYYGate(0.4).inverse(annotated=True), [0, 1])
    circuit.append(library.RYYGate(0.5).inverse(annotated=True), [1, 2])
    circuit.rzz((np.pi - a) * (np.pi - v[10]), 0, 2)
    circuit.rx(b.sin() ** 2 + a.exp().arctan() / (2 + a.abs()), 1)
    circuit.append(inner.to_gate().control(1, annotated=False), [2, 0])
    circuit.append(library.PauliEvolutionGate(info.SparsePauliOp(["XY", "ZZ"]), b), [2, 1])
    return circuit


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_parameters_are_one_vector_in_qiskits_order(rng):
    original = parametrised()
    function, values = qj.from_qiskit(original), rng.normal(size=13)
    close(matrix(function(values)), qiskit_matrix(original.assign_parameters(values)), 1e-9)
    with pytest.raises(ValueError, match=r"shape \(13,\).*vmap"):
        function(np.ones((2, 13)))


@pytest.mark.parametrize("values", [[0.3, -2.0], [1e-3, 2e-3], [0.0, 0.0]])
def test_library_gates_that_have_no_decomposition_until_bound(values):
    a, b = map(qc.Parameter, "ab")
    hamiltonian = info.random_hermitian(4, seed=0).data
    for gate in library.RVGate(a, b, 3 * a), library.HamiltonianGate(hamiltonian, a - b):
        original = qiskit.QuantumCircuit(gate.num_qubits)
        original.append(gate, original.qubits)
        expected = qiskit_matrix(original.assign_parameters(values))
        close(matrix(qj.from_qiskit(gate)(values)), expected, 1e-9)


@pytest.mark.single
def test_a_rotation_vector_has_a_gradient_at_zero():
    function = qj.from_qiskit(library.RVGate(*qc.ParameterVector("v", 3)))
    gradient = jax.jit(jax.grad(lambda v: qj.expval(function(v), qj.X(0) + 2 * qj.Y(0))))
    close(gradient(np.zeros(3)), [-2, 1, 0], 1e-5)


def test_a_parametrised_energy_and_its_gradient(rng):
    original = library.zz_feature_map(3, reps=1).compose(library.efficient_su2(3, reps=1))
    operator = info.SparsePauliOp(["XYZ", "IIZ", "III"], [0.5, -1, 2])
    function, observable = qj.from_qiskit(original), qj.from_qiskit(operator)

    def expected(values):
        return info.Statevector(original.assign_parameters(values)).expectation_value(operator).real

    values = rng.normal(size=original.num_parameters)
    energy = jax.jit(jax.value_and_grad(lambda v: qj.expval(function(v), observable)))
    value, gradient = energy(values)
    close(value, expected(values))
    close(gradient, oracle.differences(expected, values), 1e-8)


def test_observables():
    operator = info.SparsePauliOp(["XY", "IZ", "IZ"], [0.5, 1 + 1j, 1 - 1j])
    close(qj.matrix(qj.from_qiskit(operator), 2), qiskit_matrix(operator))
    close(qj.matrix(qj.from_qiskit(info.Pauli("-ZX")), 2), qiskit_matrix(info.Pauli("-ZX")))
    with pytest.raises(ValueError, match="not Hermitian: its term XY"):
        qj.from_qiskit(info.SparsePauliOp(["II", "XY"], [1, 1j]))


def test_initialize_resets_used_qubits_only(rng):
    state = oracle.random_state(rng, 2)
    circuit = qiskit.QuantumCircuit(2)
    circuit.initialize(state, [1, 0])
    close(matrix(qj.from_qiskit(circuit))[:, 0], state, 1e-9)
    circuit.initialize([0, 1], 0)
    resets = [gate.wires for gate in qj.from_qiskit(circuit).gates if gate.name == "Reset"]
    assert resets == [(0,)]


def test_refusals():
    for operation, message in [
        (qc.AnnotatedOperation(qc.Reset(), qc.InverseModifier()), "`reset` .* no inverse"),
        (qc.Instruction("kraus", 1, 0, [np.diag([1, 0])]), "`kraus` must preserve the trace"),
        (qc.Gate("x", 1, []), "`x` is unknown"),
    ]:
        with pytest.raises(ValueError, match=message):
            qj.from_qiskit(holding(operation))
    with pytest.raises(ValueError, match="at most 30"):
        qj.from_qiskit(qiskit.QuantumCircuit(127))
    with pytest.raises(TypeError, match="QuantumCircuit or a SparsePauliOp"):
        qj.from_qiskit("h q;")


def test_a_measurement_inside_an_instruction_counts():
    inner = qiskit.QuantumCircuit(1, 1)
    inner.measure(0, 0)
    circuit = qiskit.QuantumCircuit(2, 1)
    circuit.append(inner.to_instruction(), [1], [0])
    circuit.h(0)
    assert qj.from_qiskit(circuit).num_gates == 1
    circuit.cx(1, 0, ctrl_state=0)
    kept = [gate for gate in qj.from_qiskit(circuit).gates if gate.name == "Measure"]
    assert [gate.wires for gate in kept] == [(1,)]


def test_a_transpiled_circuit_keeps_its_physical_qubits():
    original = qiskit.QuantumCircuit(3)
    for qubit, angle in enumerate([0.3, 1.1, 2.0]):
        original.ry(angle, qubit)
    original.cx([0, 1, 0], [1, 2, 2])
    line = [[0, 1], [1, 2], [2, 3]]
    transpiled = qiskit.transpile(
        original,
        coupling_map=line,
        basis_gates=["rz", "sx", "cx"],
        initial_layout=[3, 0, 1],
        seed_transpiler=0,
    )
    circuit = qj.from_qiskit(transpiled)
    close(qj.state(circuit), info.Statevector(transpiled).reverse_qargs().data, 1e-9)

    operator = info.SparsePauliOp(["IIZ", "ZXI"], [1, 0.5])
    energy = qj.expval(circuit, qj.from_qiskit(operator.apply_layout(transpiled.layout)))
    close(energy, info.Statevector(original).expectation_value(operator).real, 1e-9)

    long_line = [[qubit, qubit + 1] for qubit in range(39)]
    wide = qiskit.transpile(original, coupling_map=long_line, optimization_level=0)
    with pytest.raises(ValueError, match=r"40 physical qubits.*before transpiling"):
        qj.from_qiskit(wide)


def test_a_matrix_that_is_not_unitary_is_refused():
    lossy = np.diag([1, 0.5])
    unchecked = library.UnitaryGate(lossy, check_input=False)
    changed = library.DiagonalGate([1, 1])
    changed.params = [1, 0.5]
    for operation in unchecked, unchecked.control(1, annotated=True), changed, WithMatrix(lossy):
        with pytest.raises(ValueError, match="not unitary"):
            qj.from_qiskit(holding(operation))


def test_no_imaginary_part_is_dropped():
    a = qc.Parameter("a")
    evolution = library.PauliEvolutionGate(info.SparsePauliOp("X"), 0.3)
    evolution.operator = info.SparsePauliOp("X", 1 + 1j)
    for x, message in [
        (holding(library.RXGate(1j * a)), "must be real"),
        (holding(evolution), "not Hermitian"),
        (info.SparsePauliOp(["Z", "X"], [1e9, 1j]), "not Hermitian: its term X"),
        (info.SparsePauliOp("Z", np.nan), "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            qj.from_qiskit(x)


def test_projectors_on_many_qubits_are_not_expanded():
    operator = info.SparseObservable.from_list([("01r011X", 0.5), ("IIIl+0Z", 2)])
    expected = qiskit_matrix(info.SparsePauliOp.from_sparse_observable(operator))
    close(qj.matrix(qj.from_qiskit(operator), 7), expected)
    wide = qj.from_qiskit(info.SparseObservable("01" * 15))
    assert sum(np.size(leaf) for leaf in jax.tree.leaves(wide)) < 5
    with pytest.raises(ValueError, match="Pauli words, but the limit"):
        qj.from_qiskit(info.SparseObservable("+" * 30))


def test_a_loops_counter_is_not_a_parameter():
    circuit = qiskit.QuantumCircuit(1)
    with circuit.for_loop(range(3, 0, -1)) as counter:
        circuit.rx(counter, 0)
    close(matrix(qj.from_qiskit(circuit)), library.RXGate(6).to_matrix())
    with circuit.for_loop(range(10**4)), circuit.for_loop(range(10**4)):
        circuit.x(0)
    with pytest.raises(ValueError, match="limit of 1,000,000"):
        qj.from_qiskit(circuit)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_narrow_values_are_widened_before_arithmetic(dtype):
    a = qc.Parameter("a")
    function = qj.from_qiskit(holding(library.RXGate(a * a / a + 0.01), spare=0))
    close(matrix(function(np.array([201], dtype))), library.RXGate(201.01).to_matrix(), 1e-4)
