"""Circuits that keep the number of ones, against dense matrices and closed forms."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import scipy.sparse.linalg
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import PauliEvolutionGate, XXPlusYYGate
from qiskit.quantum_info import SparsePauliOp, Statevector

import qjax as qj
from qjax._backends import choice
from qjax._backends.sector import backend, recognise
from tests import oracle
from tests.oracle import Spec, close

N, ANGLES = 8, 5
UP, DOWN = (0, 2, 4, 6), (1, 3, 5, 7)
REAL = ["SingleExcitation", "SingleExcitation", "DoubleExcitation", "CZ", "Z", "SWAP"]
COMPLEX = [
    *REAL,
    "IsingXY",
    "ISWAP",
    "FSim",
    "CSWAP",
    "RZ",
    "CPhase",
    "MultiRZ",
    "GlobalPhase",
    "T",
]


@pytest.fixture
def in_sector(monkeypatch):
    """Small circuits run in their sector, and no other back end is there to take them."""
    monkeypatch.setattr(backend, "_FEWEST_WIRES", 0)
    monkeypatch.setattr(backend._Plan, "pays", lambda plan: True)
    monkeypatch.setattr(backend._Plan, "_whole_readout_time", np.inf)
    monkeypatch.setattr(choice, "BACKENDS", (backend.SectorBackend(),))


def conserving_specs(rng, names, count, keeps_spin):
    specs = [Spec("X", (wire,)) for wire in (0, 1, 3, 4)]
    for name in rng.choice(names, count):
        spec = oracle.random_spec(rng, N, ANGLES, name, modifiers=names is COMPLEX)
        if keeps_spin and name in ("SingleExcitation", "DoubleExcitation", "SWAP", "IsingXY"):
            up, down = (rng.permutation(spin).tolist() for spin in rng.permutation([UP, DOWN]))
            wires = (up[0], down[0], up[1], down[1]) if len(spec.wires) == 4 else (*up[:2],)
            spec = spec._replace(wires=wires, controls=(), values=())
        specs.append(spec)
    return specs


def hopping_terms(rng, count):
    """Few of `oracle.random_terms` stay in a sector, and most of these do."""
    terms = oracle.random_terms(rng, N, 10)
    for _ in range(count):
        flips = [*rng.choice(list("XY"), rng.choice([0, 2, 4]))]
        word = flips + ["Z"] * rng.integers(4)
        terms.append((rng.normal(), "".join(word), tuple(rng.permutation(N)[: len(word)].tolist())))
    return terms


def mean_of(matrix, state):
    return np.vdot(state, matrix @ state).real


@pytest.mark.parametrize(
    ("names", "keeps_spin", "state_bytes"),
    [(REAL, True, 36 * 8), (COMPLEX, False, 70 * 16)],
)
def test_energy_and_gradient(in_sector, rng, names, keeps_spin, state_bytes):
    specs, terms = conserving_specs(rng, names, 60, keeps_spin), hopping_terms(rng, 200)
    # The frame must undo these, and take a sum of two Pauli rotations as one excitation.
    specs += [Spec("CNOT", (0, 2)), Spec("CRY", (2, 0), (1,)), Spec("CNOT", (0, 2))]
    specs += [
        Spec("PauliRot", (1, 2, 3), (2,), "XZY"),
        Spec("PauliRot", (1, 2, 3), (2,), "YZX", True),
    ]
    specs += [Spec("X", (2,)), Spec("CZ", (2, 5)), Spec("CNOT", (2, 7))]
    angles, matrix = rng.normal(size=ANGLES), oracle.dense(terms, N)

    def loss(angles):
        circuit = oracle.build(specs, N, jnp.unstack(angles))
        assert qj.plan(circuit, observable=qj.PauliSum(terms)).state_bytes == state_bytes
        return qj.expval(circuit, qj.PauliSum(terms))

    oracle.check_gradient(loss, lambda x: mean_of(matrix, oracle.run(specs, N, x)), angles)


@pytest.mark.single
def test_every_readout(in_sector, rng):
    names = [*REAL, "IsingXY", "RZ"]
    specs, angles = conserving_specs(rng, names, 40, True), rng.normal(size=ANGLES)
    sums = [hopping_terms(rng, 30) for _ in range(3)]
    observables = [*map(qj.PauliSum, sums), qj.Projector("10", (4, 1))]
    circuit, state = oracle.build(specs, N, angles), oracle.run(specs, N, angles)
    matrices = [oracle.dense(terms, N) for terms in sums]
    chances = np.abs(state.reshape((2,) * N)) ** 2
    marginal = chances.sum(axis=(0, 2, 3, 5, 6, 7)).T

    close(qj.state(circuit), state, 2e-6)
    close(qj.probs(circuit, (4, 1)), marginal.ravel(), 2e-6)
    means = [*(mean_of(matrix, state) for matrix in matrices), marginal[1, 0]]
    close(qj.expval(circuit, observables), means, 1e-5)
    # This word leaves the sector, so it has no mean, but it has a variance.
    close(qj.variance(circuit, qj.X(0) + qj.Z(1)), 2 - (1 - 2 * marginal[:, 1].sum()) ** 2, 1e-5)


def test_batch_loop_and_second_derivative(in_sector, rng):
    pairs, xs = [(0, 1), (2, 3), (1, 2)], rng.normal(size=(3, 2))

    def model(weights, x):
        def layer(w):
            return [
                qj.IsingXX(w, (0, 3)),
                qj.IsingYY(w, (0, 3)),
                qj.IsingXY(x[0], pairs),
                qj.RZ(w, 1),
            ]

        circuit = qj.Circuit(4, [qj.X((0, 2)), qj.repeat(layer, weights), qj.CPhase(x[1], (0, 1))])
        return qj.expval(circuit, [weights[0] * qj.X(1) @ qj.Y(3), qj.Z(0)]).sum()

    def reference(weights):
        specs = [Spec("X", (0,)), Spec("X", (2,))]
        for slot in (0, 1):
            specs += [Spec(name, (0, 3), (slot,)) for name in ("IsingXX", "IsingYY")]
            specs += [*(Spec("IsingXY", pair, (2,)) for pair in pairs), Spec("RZ", (1,), (slot,))]
        specs.append(Spec("CPhase", (0, 1), (3,)))
        matrix = oracle.dense([(weights[0], "XY", (1, 3)), (1.0, "Z", (0,))], 4)
        return sum(mean_of(matrix, oracle.run(specs, 4, [*weights, *x])) for x in xs)

    def loss(weights):
        return jax.vmap(model, (None, 0))(weights, xs).sum()

    weights, direction = rng.normal(size=(2, 2))
    oracle.check_gradient(loss, reference, weights)
    _, change = jax.jit(lambda w: jax.jvp(jax.grad(loss), (w,), (direction,)))(weights)
    slope = functools.partial(oracle.differences, reference, step=1e-3)
    close(
        change, (slope(weights + 1e-4 * direction) - slope(weights - 1e-4 * direction)) / 2e-4, 1e-5
    )


@pytest.mark.single
@pytest.mark.general
def test_two_fermions_on_sixty_wires(rng):
    """Free fermions stay a determinant of their orbitals, which are vectors of 60 numbers."""
    n, orbitals = 60, np.eye(60)[:, [7, 50]]
    moves = [tuple(sorted(rng.permutation(n)[:2].tolist())) for _ in range(300)]
    angles = rng.normal(size=len(moves))
    for angle, (low, high) in zip(angles, moves):
        cos, sin = np.cos(angle / 2), np.sin(angle / 2)
        orbitals[[low, high]] = np.array([[cos, -sin], [sin, cos]]) @ orbitals[[low, high]]
    gates = [qj.X((7, 50)), *map(qj.templates.fermionic_excitation, angles, moves)]
    circuit, density = qj.Circuit(n, gates), orbitals @ orbitals.T

    hop = qj.PauliSum([(0.25, end + "Z" * 54 + end, range(3, 59)) for end in "XY"])
    found = qj.expval(circuit, [qj.Z(range(n)), hop])
    close(found, [*(1 - 2 * np.diag(density)), density[3, 58]], 1e-5)
    bits = np.asarray(qj.sample(jax.random.key(0), circuit, 4000))
    assert (bits.sum(axis=1) == 2).all()
    close(bits.mean(axis=0), np.diag(density), 0.025)
    with pytest.raises(ValueError, match="needs the state of 60 wires"):
        qj.state(circuit)
    half_filled = qj.Circuit(n, [qj.X(range(0, n, 2)), qj.IsingXY(0.3, qj.chain(n))])
    with pytest.raises(ValueError, match="fewer particles"):
        qj.expval(half_filled, qj.Z(range(n)))


def test_a_sharded_batch_stays_sharded(in_sector):
    def results(angle):
        circuit = qj.Circuit(4, [qj.X((0, 1)), qj.IsingXY(angle, [(0, 2), (1, 3)])])
        hops = [qj.X(0) @ qj.X(2), qj.X(0) @ qj.X(2) @ qj.Y(1) @ qj.Y(3)]
        return qj.expval(circuit, hops), qj.probs(circuit, 0), qj.state(circuit)

    mesh = jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))
    angles = jax.device_put(np.ones(4), jax.NamedSharding(mesh, jax.P("batch")))
    for found in jax.jit(jax.vmap(results)).trace(angles).jaxpr.out_avals:
        assert found.sharding.spec[0] == "batch"


def test_choice():
    def backend_of(n, gates, observable=None):
        observable = sum(qj.Z(range(n))) if observable is None else observable
        return qj.plan(qj.Circuit(n, gates), observable=observable).backend

    moves = qj.templates.excitations(4, 12)
    uccsd = qj.templates.uccsd(np.ones(len(moves)), range(12), 4)
    steps = qj.plan(qj.Circuit(12, uccsd), observable=sum(qj.Z(range(12)))).steps
    assert [step.kind for step in steps] == ["excitation"] * len(moves)
    assert backend_of(12, uccsd) == "sector"
    assert backend_of(12, [qj.RY(0.1, 0), uccsd]) == "fused"
    assert backend_of(12, [uccsd, qj.IsingXX(0.1, (0, 4)), qj.IsingYY(0.2, (0, 4))]) == "fused"
    bricks = qj.IsingXY(0.3, qj.chain(20)[::2] + qj.chain(20)[1::2])
    assert backend_of(20, [qj.X((3, 9)), bricks]) == "sector"
    assert backend_of(20, [qj.X((3, 9)), bricks], qj.Z(9)) == "fused"


def test_a_known_basis_state_as_initial(in_sector):
    circuit, initial = qj.Circuit(3, qj.SingleExcitation(0.6, (0, 2))), np.eye(8)[0b011]
    assert qj.plan(circuit, initial=initial).backend == "sector"
    expected = np.cos(0.3) * initial + np.sin(0.3) * np.eye(8)[0b110]
    close(jax.jit(lambda: qj.state(circuit, initial))(), expected)
    job, _ = choice.Simulation(circuit, initial, np.dtype(complex)).job(backend.Marginals((0,)))
    for other in 1j * initial, expected:
        assert choice.with_start_as_gates(job, other)[1] is other


def test_rotations_that_do_not_commute_are_not_joined(in_sector):
    angle, pairs = jnp.array(0.3), qj.chain(3)
    circuit = qj.Circuit(3, [qj.X(0), qj.IsingXX(angle, pairs), qj.IsingYY(angle, pairs)])
    job, _ = choice.Simulation(circuit, None, np.dtype(complex)).job(backend.Marginals((0,)))
    assert not backend.SectorBackend().suits(job)


def test_a_loop_before_a_gate_of_another_kind_is_not_unrolled(monkeypatch):
    monkeypatch.delattr(recognise, "unroll")
    hops = qj.repeat(lambda angle: qj.IsingXY(angle, qj.chain(40)), np.ones(20_000))
    with pytest.raises(ValueError, match="at most 30 can be indexed"):
        qj.probs(qj.Circuit(40, [qj.X(0), hops, qj.H(0)]), 0)


def test_pennylane_templates(in_sector, rng):
    wires, bits, empty = range(6), np.array([1, 1, 0, 1, 0, 0]), np.zeros(6, int)
    singles, doubles = qml.qchem.excitations_to_wires(*qml.qchem.excitations(2, 6))

    def weights(*shape):
        return rng.normal(size=shape)

    def circuit():
        qml.UCCSD(weights(len(singles + doubles)), wires, singles, doubles, bits)
        qml.kUpCCGSD(weights(*qml.kUpCCGSD.shape(1, 6, 0)), wires, init_state=empty)
        qml.GateFabric(weights(1, 2, 2), wires, empty, include_pi=True)
        qml.AllSinglesDoubles(weights(2), wires, empty, [[0, 2]], [[0, 1, 4, 5]])
        qml.ParticleConservingU1(weights(1, 5, 2), wires)
        qml.ParticleConservingU2(weights(1, 11), wires)
        for gate in qml.FermionicSWAP, qml.SingleExcitationPlus, qml.SingleExcitationMinus:
            gate(rng.normal(), rng.permutation(6)[:2].tolist())
        qml.SISWAP([4, 1])
        return qml.state()

    tape = qml.tape.make_qscript(circuit)()
    ours, theirs = (qml.device(name, wires=6) for name in ("qjax.qubit", "default.qubit"))
    close(qml.execute([tape], ours), qml.execute([tape], theirs))


def test_qiskit_excitations(in_sector):
    def ladder(qubit, creates):
        terms = [("Z" * qubit + letter, range(qubit + 1), 0.5) for letter in "XY"]
        x, y = (SparsePauliOp.from_sparse_list([term], 6) for term in terms)
        return x - 1j * y if creates else x + 1j * y

    def excitation(*qubits):
        ladders = [ladder(q, 2 * index < len(qubits)) for index, q in enumerate(qubits)]
        return functools.reduce(SparsePauliOp.dot, ladders)

    angle, circuit = Parameter("t"), QuantumCircuit(6)
    circuit.x([0, 1, 3])
    expected = Statevector(circuit).data
    moves = [1j * excitation(2, 0), excitation(5, 1), 1j * excitation(2, 5, 0, 3)]
    for move in [*moves, 0.7j * excitation(4, 5, 1, 0)]:
        generator = (move + move.adjoint()).simplify()
        circuit.append(PauliEvolutionGate(generator, angle), range(6))
        expected = scipy.sparse.linalg.expm_multiply(-0.4j * generator.to_matrix(), expected)
    for phase, pair in zip((0.0, 0.9), itertools.pairwise((4, 0, 3))):
        circuit.append(XXPlusYYGate(angle, phase), pair)
        expected = Statevector(expected).evolve(XXPlusYYGate(0.4, phase), pair).data
    close(qj.state(qj.from_qiskit(circuit)([0.4])), Statevector(expected).reverse_qargs().data)
