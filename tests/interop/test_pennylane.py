import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import scipy.sparse

import qjax as qj
from tests import oracle
from tests.interop.dense import ignore_qiskits_own_warning, matrix
from tests.oracle import close

RNG = np.random.default_rng(3)
UNITARY, STATE = oracle.random_unitary(RNG, 4), oracle.random_state(RNG, 2)
HERMITIAN = UNITARY + UNITARY.conj().T
HAMILTONIAN = 0.5 * qml.X(0) @ qml.Y(2) - qml.Z(1) + 0.3 * qml.Z(0)

FIXED_WIDTH = """
    Hadamard PauliX PauliY PauliZ S T SX CNOT CZ CY CH SWAP ISWAP SISWAP ECR CSWAP Toffoli CCZ RX RY
    RZ PhaseShift ControlledPhaseShift CPhaseShift00 CPhaseShift01 CPhaseShift10 Rot CRX CRY CRZ
    CRot U1 U2 U3 IsingXX IsingYY IsingZZ IsingXY PSWAP SingleExcitation SingleExcitationPlus
    SingleExcitationMinus DoubleExcitation DoubleExcitationPlus DoubleExcitationMinus QubitCarry
    QubitSum OrbitalRotation FermionicSWAP
"""
OPERATIONS = [
    *(
        kind(*RNG.uniform(-7, 7, kind.num_params), wires=[2, 0, 3, 1][: kind.num_wires])
        for kind in (getattr(qml, name) for name in FIXED_WIDTH.split())
    ),
    qml.GlobalPhase(0.3, wires=1),
    qml.MultiRZ(0.3, [2, 0, 1]),
    qml.PauliRot(0.3, "XIY", [2, 0, 1]),
    qml.PCPhase(0.3, 3, [1, 0]),
    qml.MultiControlledX([2, 0, 1], [0, 1]),
    qml.QubitUnitary(UNITARY, [2, 0]),
    qml.ControlledQubitUnitary(UNITARY, [1, 2, 0], control_values=[0]),
    qml.DiagonalQubitUnitary(np.exp(1j * np.arange(4) ** 2), [1, 0]),
    qml.SpecialUnitary(np.array([0.1, 0.2, 0.3]), 1),
    qml.RX(0.3, 0) @ qml.CNOT([0, 1]),
    qml.pow(qml.IsingXY(0.3, [0, 1]), 2.5),
    qml.pow(qml.H(0), 0.5),
    qml.exp(qml.X(0) @ qml.Y(1), 0.3j),
    qml.evolve(HAMILTONIAN, 0.3),
    qml.TrotterProduct(HAMILTONIAN, 0.3, order=2),
    qml.QFT([2, 0, 1]),
    qml.GroverOperator([0, 1, 2]),
    qml.StronglyEntanglingLayers(RNG.normal(size=(2, 3, 3)), range(3)),
    qml.IQPEmbedding(RNG.normal(size=3), range(3)),
    qml.Select([qml.X(1), qml.RY(0.3, 2)], control=0),
]


@ignore_qiskits_own_warning
@pytest.mark.parametrize("op", OPERATIONS, ids=lambda op: op.name)
def test_operations_plain_and_under_adjoint_and_ctrl(op):
    expected = qml.matrix(op, wire_order=range(4))
    close(matrix(qj.from_pennylane([op], wire_order=range(4))), expected, 1e-9)
    wrapped = qml.ctrl(qml.adjoint(op), "c", control_values=[0])
    controlled = np.block([[expected.conj().T, 0 * expected], [0 * expected, np.eye(16)]])
    close(matrix(qj.from_pennylane([wrapped], ["c", 0, 1, 2, 3])), controlled, 1e-9)


@pytest.mark.parametrize(
    "operations",
    [
        [qml.StatePrep(STATE, [2, 0]), qml.StatePrep([0, 1j], 1)],
        [qml.H(1), qml.AmplitudeEmbedding([1, 2, 2], [2, 0], pad_with=0)],
        [qml.H(0), qml.StatePrep(STATE, [2, 0]), qml.adjoint(qml.StatePrep(STATE, [0, 1]))],
        [qml.BasisState([1, 0], [2, 0]), qml.Barrier(), qml.BasisEmbedding(1, [0, 1])],
        [qml.StatePrep(scipy.sparse.csr_matrix(STATE), [1, 2])],
    ],
)
def test_state_preparation(operations):
    tape = qml.tape.QuantumScript(operations, [qml.state()])
    (expected,) = qml.execute([tape], qml.device("default.qubit", wires=3))
    close(matrix(qj.from_pennylane(tape))[:, 0], np.ravel(expected), 1e-7)


@pytest.mark.parametrize(
    "observable",
    [
        qml.H(1),
        HAMILTONIAN + 2 * qml.I(),
        qml.Hamiltonian([0.5 + 0j, 2], [qml.Y(0) @ qml.Y(2), qml.Hermitian(HERMITIAN, [2, 1])]),
        qml.Projector([1, 0], [2, 0]) @ qml.X(1),
        qml.Projector(STATE, [2, 0]),
        qml.SparseHamiltonian(scipy.sparse.csr_matrix(HERMITIAN), [2, 0]),
        HAMILTONIAN.pauli_rep,
    ],
    ids=lambda op: type(op).__name__,
)
def test_observables(observable):
    expected = qml.matrix(observable, wire_order=range(3))
    close(qj.matrix(qj.from_pennylane(observable), 3), expected)


def test_wire_labels():
    assert qj.from_pennylane([qml.X(4)]).num_wires == 5
    assert qj.from_pennylane(qml.RX(0.1, "b"), ["a", "b", "c"]).num_wires == 3
    assert repr(qj.from_pennylane(qml.Z("b") @ qml.X(0), ["b", 0])) == "1 Z0 X1"
    for order, message in (None, "'b' is not a wire's number"), ("a", "not in"), ("bb", "distinct"):
        with pytest.raises(ValueError, match=message):
            qj.from_pennylane([qml.X("b")], order)


def test_converting_records_nothing_on_an_open_tape():
    op = qml.QFT([0, 1])
    with qml.queuing.AnnotatedQueue() as queue:
        qj.from_pennylane([op])
        qj.from_pennylane(qml.QNode(lambda: qml.probs(0), qml.device("default.qubit")))
    assert not queue.queue


def test_a_quantum_function_has_a_finite_gradient_at_a_zero_amplitude():
    def prepare(a):
        qml.AmplitudeEmbedding(jnp.array([a, 1.0]), 0, normalize=True)

    circuit = qj.from_pennylane(prepare)
    close(jax.jit(jax.grad(lambda a: qj.expval(circuit(a), qj.X(0))))(0.0), 2)


def model(weights, x, bits):
    qml.AmplitudeEmbedding(x, ["c", "a"], pad_with=0)
    qml.BasisState(bits, ["b"])
    qml.AngleEmbedding(x, ["a", "b", "c"], rotation="Y")
    qml.StronglyEntanglingLayers(weights[:9].reshape(1, 3, 3), ["a", "b", "c"])
    qml.ctrl(qml.adjoint(qml.BasicEntanglerLayers), "b")(weights[9:11].reshape(1, 2), ["a", "c"])
    qml.evolve(qml.X("a") @ qml.Y("b"), weights[11])
    energy = qml.Hamiltonian(weights[12:], [qml.Z("a"), qml.X("b") @ qml.Y("c")])
    return {"z": qml.expval(energy), "a": [qml.probs(["c", "a"]), qml.var(qml.X("b"))]}


def test_a_qnode_under_jit_grad_and_vmap(rng):
    qnode = qml.QNode(model, qml.device("default.qubit", wires=["a", "b", "c"]))
    weights, xs, bits = rng.normal(size=14), rng.normal(size=(2, 3)), np.array([[0], [1]])
    weights[12] = 0

    def score(result):
        return result["z"] + result["a"][0][1] + 2 * result["a"][1]

    def loss(weights, xs, bits):
        results = jax.vmap(qj.from_pennylane(qnode), (None, 0, 0))(weights, xs, bits)
        return jax.vmap(score)(results).sum()

    def expected(weights):
        return sum(score(qnode(weights, *sample)) for sample in zip(xs, bits))

    value, gradient = jax.jit(jax.value_and_grad(loss))(weights, xs, bits)
    close(value, expected(weights))
    close(gradient, oracle.differences(expected, weights), 1e-8)


def test_a_qnode_keeps_its_broadcasting_transforms_and_wire_order():
    @qml.transforms.split_non_commuting
    @qml.qnode(qml.device("default.qubit"))
    def split(x):
        qml.RY(x, 3)
        return qml.expval(qml.Z(3)), qml.expval(qml.X(3))

    @qml.qnode(qml.device("default.qubit"))
    def entangled(x):
        qml.RY(x, 2)
        qml.CRX(0.4, [2, 0])
        return qml.state(), qml.density_matrix([0]), qml.vn_entropy([0]), qml.probs(op=qml.X(2))

    x = np.array([0.3, 1.1])
    for qnode in split, entangled:
        for actual, expected in zip(jax.jit(qj.from_pennylane(qnode))(x), qnode(x), strict=True):
            close(actual, expected, 1e-9)


class Mystery(qml.operation.Operation):
    pass


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: qml.pauli_measure("XZ", [0, 1]), "PauliMeasure.* use qml.measure"),
        (lambda: qml.Projector([0], 0), "Projector .* postselect="),
        (lambda: qml.adjoint(qml.BitFlip(0.1, 0)), "BitFlip .* under qml.adjoint"),
        (lambda: qml.adjoint(Mystery(wires=0)), "Mystery is not supported"),
        (lambda: qml.RX(np.ones(1), 0), "RX is broadcast.*vmap"),
    ],
)
def test_refused_operations(function, message):
    with pytest.raises(ValueError, match=message):
        qj.from_pennylane(function)()


def test_other_refusals():
    device = qml.device("default.qubit")
    with pytest.raises(ValueError, match="shots=10"):
        qj.from_pennylane(qml.QNode(lambda: qml.probs(0), device, shots=10))
    with pytest.raises(ValueError, match="needs shots"):
        qj.from_pennylane(qml.QNode(lambda: qml.sample(wires=0), device))()
    with pytest.raises(ValueError, match="not Hermitian"):
        qj.from_pennylane(qml.X(0) @ qml.Y(0))
    with pytest.raises(TypeError, match="must hold PennyLane operators"):
        qj.from_pennylane([qj.X(0)])
    with pytest.raises(TypeError, match="from_pennylane takes"):
        qj.from_pennylane(3)


@pytest.mark.single
def test_the_lih_example_reaches_chemical_accuracy(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lih_from_pennylane.py"))
    with jax.numpy_rank_promotion("allow"):
        example["main"](steps=60)
    (energy,) = re.findall(r"final: +(\S+)", capsys.readouterr().out)
    close(float(energy), -7.882395, 1.6e-3)
