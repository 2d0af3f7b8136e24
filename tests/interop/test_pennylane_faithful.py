"""What PennyLane hands over gives the right answer, or an error or NaN. None of it is dropped."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import scipy.linalg
import scipy.sparse
from pennylane import numpy as pnp

import qjax as qj
from qjax._interop.pennylane.decomposition import decomposed
from qjax._interop.pennylane.device import QjaxQubit
from tests import oracle
from tests.interop.test_device import both
from tests.oracle import close

X, Y, Z = qml.X, qml.Y, qml.Z
HERMITIAN = np.array([[1, 2j], [-2j, 0.3]])


def value_and_gradient(interface, function, x):
    if interface == "jax":
        return jax.jit(jax.value_and_grad(function))(jnp.asarray(x))
    if interface == "autograd":
        gradient = qml.grad(function)
        slope = gradient(pnp.array(x))
        return gradient.forward, slope
    tensor = pytest.importorskip("torch").tensor(x, requires_grad=True)
    value = function(tensor)
    value.backward()
    return value.item(), tensor.grad.numpy()


def check_against_default_qubit(interface, circuit, x, tolerance=1e-8):
    """The reference runs on plain NumPy, where PennyLane's matrices are right."""
    ours, theirs = both(circuit)
    value, gradient = value_and_gradient(interface, ours, np.array(x))
    close(value, theirs(np.array(x)), tolerance)
    close(gradient, oracle.differences(theirs, x), tolerance)


def exponentials(v):
    qml.evolve(X(0) + Y(0), v[0])
    qml.evolve(qml.dot([v[1], v[2], 0.2], [X(0) @ X(1), Z(0) @ Z(1), qml.I(0)]), v[0])
    qml.evolve(qml.s_prod(v[1], Y(1)) + Z(1), v[3])
    qml.exp(Y(0) @ X(1), 1j * v[3])
    qml.exp(Z(0), v[1])
    qml.exp(qml.I(2) + X(2), v[1])
    qml.s_prod(1 + v[1], qml.S(0))
    qml.pow(qml.Rot(v[0], v[2], v[3], 1), 19)
    return qml.expval(Z(0) + X(0) @ Y(1))


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_exponentials_and_powers(interface):
    check_against_default_qubit(interface, exponentials, [0.5, 0.0, -0.3, 0.8], 1e-7)


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
@pytest.mark.parametrize("start", [0, 0.4j])
def test_a_complex_coefficient_has_its_whole_gradient_where_it_is_imaginary(interface, start):
    def circuit(t):
        qml.RY(0.7, 0)
        qml.exp(X(0) + 0.5 * qml.I(0), start + (1 + 1j) * t)
        qml.exp(Z(1), (1 + 1j) * t)
        return qml.expval(Y(0) + Z(0))

    check_against_default_qubit(interface, circuit, 0.0)


@pytest.mark.parametrize("first", [X, Y, Z])
def test_the_exponential_of_a_wide_word(first):
    word = qml.prod(first(0), Y(1), Z(2), X(3), X(4), Y(5))
    expected = scipy.linalg.expm((0.2 + 0.5j) * word.matrix())
    close(qj.unitary(qj.from_pennylane(qml.exp(word, 0.2 + 0.5j))), expected)


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_an_exponent_can_be_trained(interface):
    def circuit(t):
        qml.RY(0.4, 0)
        qml.pow(qml.RX(0.7, 0), t)
        qml.pow(qml.H(0), t)
        return qml.expval(Y(0) + Z(0))

    check_against_default_qubit(interface, circuit, 0.5)


@pytest.mark.single
def test_an_evolution_in_single_precision():
    @qml.qnode(QjaxQubit(c_dtype=np.complex64))
    def circuit(t):
        qml.evolve(X(0) + Y(0), t)
        return qml.expval(Z(0))

    close(value_and_gradient("autograd", circuit, 0.5), (0.155944, -2.79382), 1e-5)


def test_a_wrong_matrix_under_autograd_is_refused():
    @qml.qnode(QjaxQubit())
    def circuit(t):
        qml.sum(qml.I(0), qml.evolve(X(0) + Y(0), t))
        return qml.expval(Z(0))

    with pytest.raises(ValueError, match=r"matrix of Sum .* wrong"):
        qml.grad(circuit)(pnp.array(0.5))


def test_a_decomposition_that_loses_the_gradient_is_refused():
    @qml.qnode(QjaxQubit())
    def circuit(t):
        qml.X(0)
        qml.BasisRotation([0, 1], qml.math.real(qml.RY.compute_matrix(t)))
        return qml.expval(Z(0))

    close(circuit(pnp.array(0.5)), -np.cos(0.5))
    with pytest.raises(ValueError, match=r"BasisRotation .* cannot be differentiated"):
        qml.grad(circuit)(pnp.array(0.5))
    with pytest.raises(ValueError, match=r"BasisRotation .* traced"):
        jax.jit(circuit)(0.5)


def test_a_traced_basis_rotation_is_nan_where_its_complex_matrix_is_real():
    def circuit(matrix):
        qml.X(0)
        qml.BasisRotation([0, 1], matrix)
        return qml.expval(X(0) @ X(1))

    ours, theirs = both(circuit)
    real = np.array([[0.6, 0.8], [-0.8, 0.6]], complex)
    turned = np.exp(0.3j) * real
    close(ours(real), theirs(real))
    close(jax.jit(jax.vmap(ours))(np.array([turned, real])), [theirs(turned), np.nan])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_decomposition_with_nan_is_refused():
    with pytest.raises(ValueError, match=r"BasisRotation .* NaN"):
        qj.from_pennylane(qml.BasisRotation(range(3), np.diag([1, 1j, -1])))


@pytest.mark.parametrize("interface", ["autograd", "torch"])
@pytest.mark.parametrize("wrap", [lambda op: op, qml.adjoint, lambda op: op @ qml.RX(0.3, 0)])
def test_weights_that_are_not_among_an_operators_data(interface, wrap):
    def circuit(v):
        wrap(qml.IQP(v, 2, [[[0]], [[0, 1]]]))
        return qml.expval(Z(0))

    check_against_default_qubit(interface, circuit, [0.5, 0.2])


def test_a_root_is_the_principal_one():
    root = qml.pow(qml.RX(7.0, 0), 0.5)
    close(qj.unitary(qj.from_pennylane(root)), scipy.linalg.sqrtm(qml.matrix(root.base)))


def test_wide_operators_are_not_expanded():
    cost = qml.sum(*(Z(i) @ Z(i + 1) for i in range(19)))
    assert qj.from_pennylane(qml.evolve(cost, 0.3)).num_gates == 19
    assert qj.from_pennylane([1j * qml.prod(*map(X, range(20)))]).num_gates == 21
    assert qj.from_pennylane(qml.pow(qml.QFT([0, 1]), 10**6)).num_gates == 1
    assert qj.from_pennylane(qml.SelectPauliRot(np.ones(4096), range(12), 12)).num_gates == 1
    assert len(decomposed([qml.adjoint(qml.StatePrep(np.ones(4096) / 64, range(12)))])) == 1
    with pytest.raises(ValueError, match=r"dense matrix.*TrotterProduct"):
        qj.from_pennylane(qml.evolve(cost + X(0), 0.3))


class Leaky(qml.operation.Operation):
    @staticmethod
    def compute_matrix(entry):
        return qml.math.diag(qml.math.stack([entry**0, entry]))


# Each is valid at 1, and not at 0.5.
FAULTY_GATES = {
    "DiagonalQubitUnitary": lambda s: qml.DiagonalQubitUnitary(s ** np.arange(2), 1),
    "QubitUnitary": lambda s: qml.ctrl(qml.QubitUnitary(s * np.eye(2), 1), 0),
    "BasisRotation": lambda s: qml.BasisRotation([1, 2], s * np.array([[0.6, 0.8j], [0.8j, 0.6]])),
    "Leaky": lambda s: Leaky(s, 1),
    "RZ": lambda s: qml.RZ(1j * (s - 1), 1),
    "StatePrep": lambda s: qml.adjoint(qml.StatePrep(s * np.array([1, 0]), 1)),
}


@pytest.mark.single
@pytest.mark.parametrize("name", FAULTY_GATES)
def test_a_faulty_gate_is_an_error_or_nan_even_where_it_is_not_measured(name):
    def circuit(s):
        FAULTY_GATES[name](s)
        return qml.expval(Z(0))

    qnode = qml.QNode(circuit, QjaxQubit())
    for run in qnode, qj.from_pennylane(circuit), jax.grad(qnode):
        with pytest.raises(ValueError, match=f"{name} on wires"):
            run(0.5)

    def results(s):
        return jnp.array([qnode(s), qj.expval(qj.from_pennylane(circuit)(s), qj.Z(0))])

    close(jax.jit(jax.vmap(results))(np.array([1, 0.5])), [[1, 1], [np.nan, np.nan]], 1e-6)


def test_a_matrix_with_four_digits_is_applied_as_it_is():
    rounded = qml.matrix(qml.H(0)).round(4)
    close(qj.unitary(qj.from_pennylane(qml.QubitUnitary(rounded, 0))), rounded)


# Each is Z at 1, and not Hermitian at 1 + 1j.
FAULTY_OBSERVABLES = [
    lambda c: qml.s_prod(c, Z(0)),
    lambda c: qml.Hamiltonian([c, 0.0], [Z(0), X(0)]),
    lambda c: qml.s_prod(c, qml.Hermitian(np.diag([1.0, -1]), 0)),
    lambda c: qml.Hermitian(c * np.diag([1.0, -1]), 0),
]


@pytest.mark.single
@pytest.mark.parametrize("observable", FAULTY_OBSERVABLES)
def test_a_complex_coefficient_is_an_error_or_nan(observable):
    qnode = qml.QNode(lambda c: qml.expval(observable(c)), QjaxQubit())
    mixed = qml.QNode(lambda c: (qml.expval(observable(c)), qml.purity([0])), QjaxQubit())

    def results(c):
        converted = qj.expval(qj.Circuit(1), qj.from_pennylane(observable(c)))
        return jnp.array([converted, qnode(c), mixed(c)[0]])

    close(jax.jit(jax.vmap(results))(np.array([1, 1 + 1j])), [[1] * 3, [np.nan] * 3], 1e-6)
    for run in qnode, qml.set_shots(qnode, 10), lambda c: qml.grad(qnode)(pnp.array(c)):
        with pytest.raises(ValueError, match="Hermitian"):
            run(1 + 1j)


@pytest.mark.parametrize("interface", ["autograd", "torch"])
@pytest.mark.parametrize("moment", [qml.expval, qml.var])
def test_gradients_by_the_parameters_of_observables(interface, moment):
    def circuit(v):
        qml.Rot(0.3, v[0], 0.4, 0)
        qml.CRY(0.7, [0, 1])
        matrix = v[2] * qml.math.convert_like(HERMITIAN, v)
        return moment(qml.s_prod(v[1], X(0)) + Y(0) + qml.Hermitian(matrix, 1) @ Z(0))

    check_against_default_qubit(interface, circuit, [0.5, 0.7, -0.3])


@pytest.mark.parametrize("interface", ["autograd", "torch"])
def test_the_variance_of_a_trained_observable_with_a_large_mean(interface):
    angles = np.array([0.3, 1.0])

    @qml.qnode(QjaxQubit(c_dtype=np.complex64))
    def circuit(weight):
        qml.RY(angles, 0)
        return qml.var(qml.s_prod(weight, Z(0)) - 1000 * qml.I(0))

    spread = (np.sin(angles) ** 2).sum()
    actual = value_and_gradient(interface, lambda weight: circuit(weight).sum(), 0.1)
    close(actual, (0.01 * spread, 0.2 * spread), 1e-4)


def overlap(x):
    qml.AmplitudeEmbedding(np.array([0.5, -0.5, 0.5, 0.5]), [0, 1])
    qml.adjoint(qml.AmplitudeEmbedding(x, [0, 1], normalize=True))
    return qml.expval(qml.Projector([0, 0], [0, 1]))


@pytest.mark.single
@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_the_adjoint_of_an_embedding_has_a_gradient_at_zero_amplitudes(interface):
    qnode = qml.QNode(overlap, QjaxQubit())
    value, gradient = value_and_gradient(interface, qnode, np.array([0.6, 0, 0.8, 0]))
    close(value, 0.49, 1e-6)
    close(gradient, [0.112, -0.7, -0.084, 0.7], 1e-5)


@pytest.mark.parametrize(
    "template", [qml.MottonenStatePreparation, qml.MultiplexerStatePreparation]
)
def test_a_preparation_has_a_gradient_where_a_whole_branch_is_zero(template, rng):
    target = oracle.random_state(rng, 2)

    def amplitudes(v):
        return (v[:4] + 1j * v[4:]) / (v**2).sum() ** 0.5

    @qml.qnode(QjaxQubit())
    def circuit(v):
        template(amplitudes(v), [0, 1])
        return qml.expval(qml.Projector(target, [0, 1]))

    v = np.array([0, 0, 0.6, 0, 0, 0, 0, -0.8])
    expected = oracle.differences(lambda v: abs(np.vdot(target, amplitudes(v))) ** 2, v)
    close(value_and_gradient("autograd", circuit, v)[1], expected, 1e-8)


def test_a_preparation_on_used_wires_has_the_gradient_of_pennylanes_unitary():
    def circuit(v):
        qml.H(0)
        qml.RX(0.4, 1)
        qml.AmplitudeEmbedding(v * qml.math.exp(1j * v), [1, 0], normalize=True)
        return qml.expval(X(0) @ Y(1) + Z(1))

    check_against_default_qubit("jax", circuit, [0.5, 0.2, -0.3, 0.8])


def test_concrete_jax_arrays_inside_jit():
    bits, amplitudes = jnp.array([1]), jnp.array([0.6, 0.8])

    def prepare():
        qml.BasisState(bits, 0)
        qml.StatePrep(amplitudes, 1)

    close(jax.jit(lambda: qj.state(qj.from_pennylane(prepare)()))(), [0, 0, 0.6, 0.8])


def test_normalize_is_differentiated_where_the_norm_is_one():
    def circuit(x):
        qml.AmplitudeEmbedding(x, 0, normalize=True)
        return qml.expval(X(0))

    ours, _ = both(circuit)
    close(value_and_gradient("autograd", ours, [0.6, 0.8])[1], [0.448, -0.336])


@pytest.mark.parametrize(
    "operations",
    [
        [qml.adjoint(qml.AngleEmbedding([np.pi, 0], [1, 2]))],
        [qml.adjoint(qml.AngleEmbedding([1.0, 2.0], [1, 0]))],
        [qml.AngleEmbedding([1.0, 2.0], ["a", "b", "idle"])],
        [qml.Barrier([3, 2]), qml.RX(1.0, 2), qml.RX(2.0, 3)],
        [qml.ctrl(qml.AngleEmbedding([1.0, 2.0], [5, 3]), 4, [0])],
        [qml.prod(qml.RX(1.0, "a"), qml.AngleEmbedding([2.0], ["b"]))],
        [qml.X(1), qml.MultiControlledX([1, 0], work_wires=[5]), qml.RX(1.0, 0)],
        [qml.X("c"), qml.adjoint(qml.StatePrep(np.arange(4) / 14**0.5, ["a", "b"]))],
    ],
)
def test_the_order_of_wires_on_a_device_without_any(operations):
    tape = qml.tape.QuantumScript(operations, [qml.probs()])
    close(qml.execute([tape], QjaxQubit()), qml.execute([tape], qml.device("default.qubit")))


@pytest.mark.single
def test_shots_forgive_rounding_but_not_a_wrong_norm():
    @qml.qnode(QjaxQubit(c_dtype=np.complex64, seed=0), shots=4000)
    def circuit(scale):
        qml.StatePrep(scale * np.array([0.6, 0.8]), 0)
        return qml.expval(Z(0))

    close(circuit(1 + 1e-5), -0.28, 0.05)  # A deep circuit drifts this far in complex64.
    with pytest.raises(ValueError, match="its norm is 2"):
        circuit(2.0)


def chain(n):
    terms = [X(i) @ Y(i + 1) + 0.5 * Z(i) @ Z(i + 1) + 0.3 * Y(i) for i in range(n - 1)]
    return qml.sum(*terms)


def test_a_sparse_hamiltonian_becomes_its_own_few_words():
    sparse = qml.SparseHamiltonian(chain(12).sparse_matrix(), range(12))
    observable = qj.from_pennylane(sparse)
    assert sum(len(terms.form.words) for terms in observable.terms) == 33


@pytest.mark.parametrize("density", [0.005, 0.3])
def test_a_sparse_hamiltonian_without_structure(density, rng):
    entries = (rng.normal(size=(32, 32)) + 1j) * (rng.random((32, 32)) < density)
    dense = entries + entries.conj().T + np.diag(rng.normal(size=32))
    sparse = qml.SparseHamiltonian(scipy.sparse.csr_matrix(dense), range(5))
    close(qj.matrix(qj.from_pennylane(sparse), 5), dense)
    with pytest.raises(ValueError, match=r"not Hermitian.*SparseHamiltonian"):
        qj.from_pennylane(qml.SparseHamiltonian(scipy.sparse.csr_matrix(entries), range(5)))


@pytest.mark.single
@pytest.mark.parametrize("interface", ["autograd", "jax"])
def test_sparse_matrices_and_wide_projectors_are_applied_to_the_state(interface, rng):
    wires = [5, 0, 3, 1, 2]
    matrix, vector = chain(5).sparse_matrix(), oracle.random_state(rng, 5)

    def total(device, hamiltonian):
        @qml.qnode(device)
        def circuit(v):
            qml.BasicEntanglerLayers(v, range(6))
            projector = qml.Projector(vector, wires)
            return (
                qml.expval(hamiltonian),
                qml.var(hamiltonian),
                qml.var(projector),
                qml.purity([0]),
            )

        return lambda v: sum(circuit(v))

    ours = total(QjaxQubit(), qml.SparseHamiltonian(matrix, wires))
    theirs = total(qml.device("default.qubit"), qml.Hermitian(matrix.toarray(), wires))
    v = rng.normal(size=(1, 6))
    value, gradient = value_and_gradient(interface, ours, v)
    close(value, theirs(v), 1e-4)
    close(gradient, oracle.differences(theirs, v), 1e-4)


def reduced_states(v):
    qml.BasicEntanglerLayers(v, range(3))
    return (
        qml.density_matrix([2, 0]),
        qml.purity([0, 1]),
        qml.vn_entropy([2, 1], log_base=2),
        qml.mutual_info([0], [2]),
    )


def test_a_batch_of_reduced_states_in_jax(rng):
    def circuit(v):
        return *reduced_states(v), qml.probs(op=Y(2) @ qml.Hermitian(HERMITIAN, 0))

    batch = rng.normal(size=(2, 2, 3))
    ours, theirs = both(circuit)
    for actual, expected in zip(jax.jit(ours)(batch), theirs(batch), strict=True):
        close(actual, expected)


@pytest.mark.single
@pytest.mark.parametrize("transform", [jax.jit, lambda function: function], ids=["jit", "numpy"])
def test_sums_over_a_wide_state_keep_their_digits(transform):
    @qml.qnode(QjaxQubit(20, c_dtype=np.complex64))
    def circuit(angle):
        for wire in range(20):
            qml.RY(angle if wire in (0, 19) else np.pi / 2, wire)
        return qml.probs(op=Z(0)), qml.probs(op=Z(19)), qml.density_matrix([19]), qml.purity([0])

    first, last, matrix, purity = transform(circuit)(1.0)
    amplitudes = np.array([np.cos(0.5), np.sin(0.5)])
    close([first, last], [amplitudes**2] * 2, 1e-5)
    close(matrix, np.outer(amplitudes, amplitudes), 1e-5)
    close(purity, 1, 1e-5)
    assert (first.dtype, matrix.dtype) == (np.float32, np.complex64)


@pytest.mark.parametrize("interface", ["autograd", "torch"])
def test_the_gradient_of_a_purity_in_single_precision(interface):
    @qml.qnode(QjaxQubit(c_dtype=np.complex64))
    def circuit(t):
        qml.IsingXX(t, [0, 1])
        return qml.purity([0])

    close(
        value_and_gradient(interface, circuit, 0.5),
        (1 - np.sin(0.5) ** 2 / 2, -np.sin(1) / 2),
        1e-5,
    )


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax"])
def test_reduced_states(interface, rng):
    batch = rng.normal(size=(2, 2, 3))
    ours, theirs = both(reduced_states)
    for actual, expected in zip(ours(batch), theirs(batch), strict=True):
        close(actual, expected)
    _, gradient = value_and_gradient(interface, lambda v: sum(ours(v)[1:]), batch[0])
    close(gradient, oracle.differences(lambda v: sum(theirs(v)[1:]), batch[0]), 1e-7)


def test_entropies_of_a_wide_state_need_no_wide_density_matrix():
    @qml.qnode(QjaxQubit(18))
    def circuit():
        qml.H(0)
        qml.CNOT([0, 17])
        return qml.vn_entropy([0]), qml.purity(range(17)), qml.vn_entropy(range(18))

    close(circuit(), (np.log(2), 0.5, 0))


@pytest.mark.parametrize("interface", ["autograd", "jax", "torch"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_variance_of_a_state_that_is_not_normalised(interface, is_sparse):
    sparse = qml.SparseHamiltonian(scipy.sparse.csr_matrix(np.diag([2.0, -2])), 0)

    def circuit(v, is_sparse=False):
        qml.RY(v[0], 0)
        qml.exp(Z(0), 0.3)
        return qml.var(sparse if is_sparse else qml.s_prod(v[1], Z(0)))

    (ours, theirs), x = both(circuit), np.array([0.7, 2.0])
    value, gradient = value_and_gradient(interface, lambda v: ours(v, is_sparse), x)
    close(value, theirs(x), 1e-8)
    close(gradient, oracle.differences(theirs, x) * [1, not is_sparse], 1e-8)
