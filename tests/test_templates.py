import jax
import jax.numpy as jnp
import networkx
import numpy as np
import pennylane as qml
import pytest
from scipy.linalg import expm

import qjax as qj
from qjax import templates
from tests.oracle import close, differences, random_state

WIRES = [2, 0, 3, 1]


def pennylane_state(operators, initial):
    n = len(initial).bit_length() - 1
    tape = qml.tape.QuantumScript([qml.StatePrep(initial, range(n)), *operators], [qml.state()])
    return qml.execute([tape], qml.device("default.qubit", wires=n))[0]


def assert_same(gates, operators, n=4):
    """Compared on a random state, phase included."""
    initial = random_state(np.random.default_rng(0), n)
    close(qj.state(qj.Circuit(n, gates), initial), pennylane_state(operators, initial))


def dense(observable, n):
    return np.asarray(qj.matrix(observable, n))


def test_embeddings(rng):
    x, pairs = rng.normal(size=4), [(3, 2), (0, 1)]
    gates = [
        templates.angle_embedding(x[:3], WIRES, qj.RY),
        templates.iqp_embedding(x, WIRES, repeats=2),
        templates.angle_embedding(list(x)),
        templates.iqp_embedding(x, WIRES, pairs=pairs),
        templates.iqp_embedding(x[:1]),
    ]
    operators = [
        qml.AngleEmbedding(x[:3], WIRES, "Y"),
        qml.IQPEmbedding(x, WIRES, n_repeats=2),
        qml.AngleEmbedding(x, range(4)),
        qml.IQPEmbedding(x, WIRES, pattern=pairs),
        qml.IQPEmbedding(x[:1], [0]),
    ]
    assert_same(gates, operators)


@pytest.mark.parametrize("wires", [[1], [3, 0], WIRES])
def test_entangling_layers(rng, wires):
    n = len(wires)
    basic, strong = rng.normal(size=(3, n)), rng.normal(size=(7, n, 3))
    first, design = rng.normal(size=n), rng.normal(size=(2, n - 1, 2))
    gates = [
        templates.basic_entangler(basic, wires),
        templates.strongly_entangling(strong, wires),
        templates.simplified_two_design(first, design, wires),
    ]
    operators = [
        qml.BasicEntanglerLayers(basic, wires),
        qml.StronglyEntanglingLayers(strong, wires),
        qml.SimplifiedTwoDesign(first, design, wires),
    ]
    assert_same(gates, operators)


def test_chosen_ranges_and_odd_width(rng):
    weights, ranges = rng.normal(size=(5, 5, 3)), [3, 1, 3, 1, 3]
    first, design = rng.normal(size=5), rng.normal(size=(2, 4, 2))
    gates = [
        templates.strongly_entangling(weights, ranges=ranges, entangler=qj.CY),
        templates.simplified_two_design(first, design),
        templates.qft([4, 0, 2]),
    ]
    operators = [
        qml.StronglyEntanglingLayers(weights, range(5), ranges, qml.CY),
        qml.SimplifiedTwoDesign(first, design, range(5)),
        qml.QFT([4, 0, 2]),
    ]
    assert_same(gates, operators, n=5)


def test_templates_that_pennylane_lacks(rng):
    x, upload, layers = rng.normal(size=4), rng.normal(size=(2, 4, 3)), rng.normal(size=(2, 2, 4))
    operators = []
    for row in upload:
        operators += [qml.RX(x[q], WIRES[q]) for q in range(4)]
        operators += [qml.Rot(*row[q], WIRES[q]) for q in range(4)]
        operators += [qml.CZ([WIRES[q], WIRES[(q + 1) % 4]]) for q in range(4)]
    for ry, rz in layers:
        operators += [*map(qml.RY, ry, WIRES), *map(qml.RZ, rz, WIRES)]
        operators += [qml.CNOT(WIRES[q : q + 2]) for q in range(3)]
    gates = [
        templates.data_reuploading(x, upload, WIRES),
        templates.hardware_efficient(layers, WIRES),
    ]
    assert_same(gates, operators)


def test_qcnn(rng):
    weights = rng.normal(size=(3, 18))
    convolutions = [[(0, 1), (2, 3), (1, 2), (3, 4)], [(0, 2), (2, 4)], [(0, 4)]]
    poolings = [[(1, 0), (3, 2)], [(2, 0)], [(4, 0)]]
    operators = []
    for w, pairs, pooled in zip(weights, convolutions, poolings):
        for a, b in pairs:
            operators += [qml.U3(*w[:3], a), qml.U3(*w[3:6], b), qml.IsingXX(w[6], (a, b))]
            operators += [qml.IsingYY(w[7], (a, b)), qml.IsingZZ(w[8], (a, b))]
            operators += [qml.U3(*w[9:12], a), qml.U3(*w[12:15], b)]
        operators += [qml.CRot(*w[15:], pair) for pair in pooled]
    assert_same(templates.qcnn(weights, range(5)), operators, n=5)


def test_qft_is_the_inverse_fft(rng):
    initial = random_state(rng, 6)
    found = qj.state(qj.Circuit(6, templates.qft(range(6))), initial)
    close(found, np.fft.ifft(initial, norm="ortho"))


@pytest.mark.parametrize("order", [1, 2, 4, 6])
def test_trotter(order):
    terms = [(0.5, "XY", (2, 0)), (0.3, "Z", (0,)), (-0.4, "Z", (2,)), (0.7, "ZXY", (0, 1, 2))]
    words = [qml.pauli.PauliWord(dict(zip(wires, word))).operation() for _, word, wires in terms]
    theirs = qml.dot([c for c, _, _ in terms], words)
    product = qml.adjoint(qml.TrotterProduct(theirs, 0.9, n=2, order=order))
    gates = templates.trotter(qj.PauliSum(terms) + 1.5, 0.9, steps=2, order=order)
    assert_same(gates, [product, qml.GlobalPhase(1.5 * 0.9)], n=3)


def test_trotter_trains_the_time_and_the_coefficients():
    def model(p):
        hamiltonian = templates.ising(3, p[0], p[1:4]) + p[4] * qj.Y(1)
        return qj.expval(qj.Circuit(3, templates.trotter(hamiltonian, p[5], 40, 4)), qj.Z(1))

    def exact(p):
        matrix = dense(templates.ising(3, p[0], p[1:4]) + p[4] * qj.Y(1), 3)
        state = expm(-1j * p[5] * matrix)[:, 0]
        return np.vdot(state, dense(qj.Z(1), 3) @ state).real

    p = np.linspace(0.3, 0.9, 6)
    close(jax.jit(jax.grad(model))(p), differences(exact, p), 1e-6)


def test_qaoa_for_maxcut(rng):
    edges = [(0, 1), (1, 2), (2, 3), (0, 2)]
    cost, mixer = qml.qaoa.maxcut(networkx.Graph(edges))
    close(dense(templates.maxcut(edges), 4), qml.matrix(cost, wire_order=range(4)))
    gammas, betas = rng.normal(size=(2, 3))
    operators = [qml.H(wire) for wire in range(4)]
    for gamma, beta in zip(gammas, betas):
        operators += [qml.qaoa.cost_layer(gamma, cost), qml.qaoa.mixer_layer(beta, mixer)]
    # PennyLane drops the cost's constant, -2 here, which is a phase.
    operators.append(qml.GlobalPhase(-2 * gammas.sum()))
    assert_same(templates.qaoa(templates.maxcut(edges), gammas, betas), operators)


def test_qaoa_for_any_diagonal_cost_and_mixer(rng):
    cost = qj.Z(0) @ qj.Z(2) + 0.3 * qj.DiagonalObservable(rng.normal(size=4), (2, 1)) - qj.Z(1)
    cost += 2 * qj.Projector([1, 0], (0, 1)) + qj.Projector([0], 1) @ qj.Z(2) + qj.Z(0) @ qj.Z(1)
    mixer = qj.X(0) @ qj.X(1) + 0.5 * qj.Y(2)
    expected = np.full(8, 8**-0.5)
    for gamma, beta in [(0.3, 0.5), (0.7, -0.2)]:
        expected = (
            expm(-1j * beta * dense(mixer, 3)) @ expm(-1j * gamma * dense(cost, 3)) @ expected
        )
    gates = templates.qaoa(cost, [0.3, 0.7], [0.5, -0.2], mixer=mixer)
    close(qj.state(qj.Circuit(3, gates)), expected)


def test_excitations_carry_their_jordan_wigner_signs():
    wires = [3, 0, 6, 1, 5, 2, 4]
    gates = [
        templates.fermionic_excitation(0.7, (1, 5), wires),
        templates.fermionic_excitation(0.4, (0, 2, 4, 6), wires),
        templates.fermionic_excitation(0.9, (0, 1, 2, 5)),
    ]
    operators = [
        qml.FermionicSingleExcitation(0.7, wires[1:6]),
        qml.FermionicDoubleExcitation(0.4, wires[:3], wires[4:]),
        qml.FermionicDoubleExcitation(0.9, [0, 1], [2, 3, 4, 5]),
    ]
    assert_same(gates, operators, n=7)


@pytest.mark.parametrize(("electrons", "repeats"), [(3, ()), (2, (2,))])
def test_uccsd(rng, electrons, repeats):
    singles, doubles = qml.qchem.excitations(electrons, 6)
    assert templates.excitations(electrons, 6) == list(map(tuple, singles + doubles))
    weights = rng.normal(size=(*repeats, len(singles + doubles)))
    on, occupied = (
        qml.qchem.excitations_to_wires(singles, doubles),
        qml.qchem.hf_state(electrons, 6),
    )
    theirs = qml.UCCSD(weights, range(6), *on, occupied, *repeats)
    found = jax.jit(lambda w: qj.state(qj.Circuit(6, templates.uccsd(w, range(6), electrons))))
    close(found(weights), qml.matrix(theirs, wire_order=range(6))[:, 0])


def test_spin_hamiltonians():
    theirs = qml.spin.transverse_ising("chain", [4], 0.5, 0.7, boundary_condition=True)
    close(dense(templates.ising(4, 0.5, 0.7, qj.ring(4)), 4), theirs.matrix(range(4)))
    theirs = qml.spin.heisenberg("rectangle", [2, 2], [[0.5, 0.5, 1.5]])
    close(dense(templates.heisenberg(4, 0.5, 3.0, qj.grid(2, 2)), 4), theirs.matrix(range(4)))
    cuts = np.diag(dense(templates.maxcut([(0, 1), (2, 1)], [2.0, 3.0]), 3)).real
    close(cuts, -np.array([0, 3, 5, 2, 2, 5, 3, 0]))


DEEP = {
    "iqp": lambda w, depth: templates.iqp_embedding(w[0, :, 0], repeats=depth),
    "reuploading": lambda w, _: templates.data_reuploading(w[0, :, 0], w),
    "basic": lambda w, _: templates.basic_entangler(w[..., 0]),
    "strong": lambda w, _: templates.strongly_entangling(w),
    "efficient": lambda w, _: templates.hardware_efficient(w.mT[:, :2]),
    "design": lambda w, _: templates.simplified_two_design(w[0, :, 0], w[:, 1:, 1:]),
    "qaoa": lambda w, _: templates.qaoa(templates.maxcut(qj.ring(4)), *w[:, 0, :2].T),
    "trotter": lambda w, depth: templates.trotter(templates.ising(4), w[0, 0, 0], depth, 4),
    "uccsd": lambda w, _: templates.uccsd(w[:, 0], range(4), 2),
}


@pytest.mark.parametrize("name", DEEP)
def test_depth_adds_no_structure_and_single_precision_stays(name):
    def build(depth):
        return qj.Circuit(4, DEEP[name](jnp.ones((depth, 4, 3), jnp.float32), depth))

    shallow, deep = (jax.eval_shape(lambda d=depth: build(d)) for depth in (30, 3000))
    assert len(jax.tree.leaves(shallow)) == len(jax.tree.leaves(deep))
    assert deep.num_gates > 50 * shallow.num_gates
    assert jax.eval_shape(lambda: qj.state(build(30))).dtype == np.complex64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: templates.angle_embedding(np.ones((5, 2))), "vmap"),
        (lambda: templates.angle_embedding(np.ones(3), range(2)), "for 3 wires"),
        (lambda: templates.angle_embedding(np.ones(3), rotation="Y"), "qjax.RY"),
        (lambda: templates.iqp_embedding(np.ones(2), pairs=[(0, 2)]), "has wire 2"),
        (lambda: templates.strongly_entangling(np.ones((2, 3, 2))), r"\(layers, wires, 3\)"),
        (lambda: templates.strongly_entangling(np.ones((1, 3, 3)), ranges=[3]), "multiple"),
        (lambda: templates.qft(4), r"range\(4\)"),
        (lambda: templates.qcnn(np.ones((3, 18)), range(4)), "fewer levels"),
        (lambda: templates.qaoa(qj.X(0), [1.0], [1.0]), "diagonal"),
        (lambda: templates.qaoa(qj.Z(0), [1.0], [1.0, 2.0]), "betas"),
        (lambda: templates.trotter(qj.Z(0), 1.0, order=3), "order"),
        (lambda: templates.trotter(qj.X(0) @ qj.Y(0), 1.0), "not Hermitian"),
        (lambda: templates.trotter(qj.Hermitian(np.eye(2), 0), 1.0), "Pauli words"),
        (lambda: templates.uccsd(np.ones(2), range(4), 2), r"shape \(3,\)"),
        (lambda: templates.fermionic_excitation(1.0, (2, 0)), "ascending"),
        (lambda: templates.ising(3, field=[1.0, 2.0]), "field"),
        (lambda: templates.ising(3, pairs=[(0, 3)]), "out of range"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
