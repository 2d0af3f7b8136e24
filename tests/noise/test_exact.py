"""Exact results of noisy circuits, and their gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from scipy.linalg import sqrtm

import qjax as qj
from qjax._backends.density import assemble, rewrites
from tests import oracle
from tests.noise import dense
from tests.oracle import check_gradient, close, differences

ANGLES = 5
NARROW = [name for name, (width, _) in oracle.SIGNATURES.items() if width in (1, 2)]


def noisy_specs(rng, n, count, gates=NARROW, channels=tuple(dense.CHANNELS)):
    specs = oracle.random_specs(rng, n, count, ANGLES, gates, modifiers=False)
    return dense.with_random_channels(rng, specs, n, ANGLES, channels)


def gates_of(specs, angles):
    return [spec.gate(angles) for spec in specs]


def layers(weights, n, rate=0.01):
    def layer(w):
        entangle = [[qj.CNOT(pair), qj.DepolarizingChannel(rate, pair)] for pair in qj.chain(n)]
        return [qj.RY(w, range(n)), entangle, qj.AmplitudeDamping(rate, range(n))]

    return qj.Circuit(n, qj.repeat(layer, weights))


@pytest.fixture
def scans(monkeypatch):
    """Small circuits get the tables and loops of large ones."""
    monkeypatch.setattr(assemble, "_MOST_UNROLLED", 3)
    monkeypatch.setattr(assemble, "_SHORTEST_TABLE", 3)
    monkeypatch.setattr(rewrites, "_MOST_UNROLLED", 0)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_a_random_circuit_equals_default_mixed(rng):
    theirs = [name for name in dense.CHANNELS if hasattr(qml, name)]
    specs, angles = noisy_specs(rng, 4, 40, channels=theirs), rng.normal(size=ANGLES)
    tape = qml.tape.QuantumScript(
        [spec.pennylane(angles) for spec in specs], [qml.density_matrix([2, 0, 3])]
    )
    (expected,) = qml.execute([tape], qml.device("default.mixed", wires=4))
    close(qj.density_matrix(qj.Circuit(4, gates_of(specs, angles)), (2, 0, 3)), expected, 1e-7)


def test_gradient_by_angles_and_rates_through_checkpoints(rng):
    n, terms = 6, oracle.random_terms(rng, 6, 8)
    specs = noisy_specs(rng, n, 45, ["RX", "Rot", "CRY", "CNOT", "IsingXY", "Toffoli"])
    check_gradient(
        lambda w: qj.expval(qj.Circuit(n, gates_of(specs, w)), qj.PauliSum(terms)),
        lambda w: np.trace(oracle.dense(terms, n) @ dense.run(specs, n, w)).real,
        rng.normal(size=ANGLES),
    )


@pytest.mark.usefixtures("scans")
def test_gradient_through_tables_and_loops_with_per_sample_angles(rng):
    n, channels = 4, ["ResetError", "DepolarizingChannel"]
    body, last = (noisy_specs(rng, n, size, ["RY", "CRX", "CZ"], channels) for size in (6, 20))
    xs, scores = rng.normal(size=(2, n)), rng.normal(size=(2, 4))

    def circuit(w, x):
        loop = qj.repeat(lambda v: [qj.RX(x, range(n)), gates_of(body, v)], w)
        return qj.Circuit(n, [loop, gates_of(last, w[0])])

    def reference(w, x):
        rho = None
        for v in w:
            encoded = dense.run([oracle.Spec("RX", (q,), (q,)) for q in range(n)], n, x, rho)
            rho = dense.run(body, n, v, encoded)
        return dense.reduced(dense.run(last, n, w[0], rho), (3, 1)).diagonal().real

    weights = rng.normal(size=(7, ANGLES))
    steps = qj.plan(lambda x: circuit(weights, x), data=xs).steps
    assert any(step.tabled for step in steps)
    assert any(step.body for step in steps)
    check_gradient(
        lambda w: (jax.vmap(lambda x: qj.probs(circuit(w, x), (3, 1)))(xs) * scores).sum(),
        lambda w: np.vdot([reference(w, x) for x in xs], scores),
        weights,
    )


def test_the_shared_part_runs_once_in_the_heisenberg_picture(rng):
    n, terms = 5, oracle.random_terms(rng, 5, 2)
    first = [oracle.Spec("RY", (q,), (q,)) for q in range(n)] + [oracle.Spec("CRX", (3, 1), (0,))]
    shared = noisy_specs(rng, n, 25, ["RX", "RY", "CNOT"], ["AmplitudeDamping"])
    scores = rng.normal(size=(12, 2))

    def observables(w):
        return [w[0] * qj.PauliSum(terms), qj.Z(2)]

    def circuit(w, x):
        return qj.Circuit(n, [gates_of(first, x), gates_of(shared, w)])

    def loss(numbers):
        w, xs = numbers[0], numbers[1:]
        return (jax.vmap(lambda x: qj.expval(circuit(w, x), observables(w)))(xs) * scores).sum()

    def reference(numbers):
        w, xs = numbers[0], numbers[1:]
        matrices = w[0] * oracle.dense(terms, n), oracle.dense([(1, "Z", (2,))], n)
        states = [dense.run(shared, n, w, dense.run(first, n, x)) for x in xs]
        return np.vdot(np.einsum("oij,bji->bo", matrices, states).real, scores)

    w, *xs = numbers = rng.normal(size=(13, ANGLES))
    plan = qj.plan(lambda x: circuit(w, x), data=np.array(xs), observable=observables(w))
    assert plan.steps[-1].method == "Heisenberg"
    check_gradient(loss, reference, numbers)


def test_operations_too_wide_for_a_window(rng):
    n, wires = 5, (3, 0, 4, 1, 2)
    specs = [
        oracle.Spec("PauliRot", wires, (0,), "XYIZX"),
        oracle.Spec("DoubleExcitation", wires[1:], (1,)),
        oracle.Spec("RY", (2,), (2,), controls=wires[:4], values=(1, 0, 1, 1)),
        dense.ChannelSpec("PauliError", wires, (3,), "YIXZX"),
        dense.random_channel(rng, n, ANGLES, "PauliChannel", width=5),
        dense.random_channel(rng, n, ANGLES, "Channel", width=4),
    ]
    start, scores = oracle.random_state(rng, n), rng.normal(size=2**n)
    check_gradient(
        lambda w: qj.probs(qj.Circuit(n, gates_of(specs, w)), initial=start) @ scores,
        lambda w: dense.run(specs, n, w, np.outer(start, start.conj())).diagonal().real @ scores,
        rng.normal(size=ANGLES),
    )


def test_gradient_by_kraus_operators_and_the_initial_state_in_any_direction(rng):
    def parts(x):
        z = x[0] + 1j * x[1]
        return z[:2, :, :2].reshape(4, 2, 2), z[2] @ z[2].conj().T, z[3, :2, :2]

    def loss(x):
        kraus, rho, matrix = parts(x)
        gates = [qj.CNOT((0, 1)), qj.Channel(kraus, 1), qj.Operator(matrix, 1)]
        # Wire 1 is not measured, but its operators change the trace.
        return qj.expval(qj.Circuit(2, gates), qj.Y(0), initial=qj.DensityMatrix(rho))

    def reference(x):
        kraus, rho, matrix = parts(x)
        rho = dense.apply(kraus, (1,), dense.run([oracle.Spec("CNOT", (0, 1))], 2, [], rho))
        return np.trace(oracle.dense([(1, "Y", (0,))], 2) @ dense.apply([matrix], (1,), rho)).real

    check_gradient(loss, reference, rng.normal(size=(2, 4, 4, 4)) / 2)


def test_gradients_are_right_at_rates_of_0_and_1():
    def means(p):
        noise = [qj.AmplitudeDamping(p, 0), qj.PhaseDamping(p, 1), qj.DepolarizingChannel(p, 2)]
        damped = qj.GeneralizedAmplitudeDamping(p, p, 3)
        return qj.expval(qj.Circuit(4, [qj.RY(1.0, range(4)), noise, damped]), qj.Z(range(4)))

    z = np.cos(1.0)
    expected = [[1 - z, 0, -4 * z / 3, 1 - z - 4 * p] for p in (0, 1)]
    close(jax.jit(jax.vmap(jax.jacrev(means)))(jnp.array([0.0, 1.0])), expected)


def test_forward_mode_and_second_derivatives():
    def mean(x):
        gates = [qj.RY(x[0], 0), qj.CNOT((0, 1)), qj.AmplitudeDamping(x[1], 1)]
        return qj.expval(qj.Circuit(2, gates), qj.Z(1))

    def formula(x):
        return x[1] + (1 - x[1]) * jnp.cos(x[0])

    x = jnp.array([0.7, 0.2])
    for transform in jax.jacfwd, jax.hessian, lambda f: jax.jacrev(jax.jacrev(f)):
        close(jax.jit(transform(mean))(x), transform(formula)(x))


def test_observables_of_every_kind_on_a_batch_of_mixed_states(rng):
    rhos, matrix = (
        dense.random_density(rng, 3, (2,)),
        oracle.dense(oracle.random_terms(rng, 2, 4), 2),
    )
    words = [qj.Projector([1, 0], (2, 0)) + qj.X(1), 1e6 * qj.I(0) + qj.Y(0) @ qj.Z(2) - qj.X(0)]
    arrays = [qj.Hermitian(matrix, (2, 1)) @ qj.X(0), qj.DiagonalObservable([1.0, 3], 1)]
    for observables in words, arrays:
        dense_forms = np.array([qj.matrix(each, 3) for each in observables])
        means = np.einsum("oij,bji->bo", dense_forms, rhos).real
        centred = dense_forms[None] - means[..., None, None] * np.eye(8)
        close(qj.expval(qj.DensityMatrix(rhos), observables), means, 1e-9)
        variances = np.einsum("boij,bojk,bki->bo", centred, centred, rhos).real
        close(qj.variance(qj.DensityMatrix(rhos), observables), variances, 1e-9)


@pytest.mark.single
def test_a_variance_with_a_large_offset_and_with_a_trace_that_is_not_1():
    def variances(x, rho):
        circuit = qj.Circuit(2, [qj.RY(x[0], 0), qj.CNOT((0, 1)), qj.AmplitudeDamping(x[1], 1)])
        # The first is read as words, and the second from the density matrix.
        both = qj.Z(1), qj.Hermitian(np.diag([1.0, -1]), 1)
        initial = qj.DensityMatrix(rho)
        return jnp.stack([qj.variance(circuit, z + x[2] * qj.I(0), initial=initial) for z in both])

    def formula(x, trace):
        z = x[1] + (1 - x[1]) * np.cos(x[0])
        return trace * (1 - z**2) + trace * (1 - trace) * (z + x[2]) ** 2

    run = jax.jit(lambda x, rho: (variances(x, rho), jax.jacrev(variances)(x, rho)))
    for offset, trace in (1e4, 1.0), (3.0, 0.5):
        x = np.array([0.7, 0.2, offset])
        values, gradients = run(x, np.diag([trace, 0, 0, 0]))
        close(values, [formula(x, trace)] * 2, 1e-5)
        close(gradients, [differences(lambda x, t=trace: formula(x, t), x)] * 2, 1e-5)


def test_probabilities_are_linear_in_a_matrix_that_is_not_positive():
    close(qj.probs(qj.DensityMatrix(np.diag([1.5, -0.5]))), [1.5, -0.5])


def test_purity_entropy_bloch_vector_and_fidelity(rng):
    other, pure = dense.random_density(rng, 2), oracle.random_state(rng, 2)
    # The last wire stays pure, so ρ has eigenvalues of zero.
    specs = [oracle.Spec("RY", (0,), (0,)), dense.ChannelSpec("AmplitudeDamping", (0,), (1,))]
    specs.append(oracle.Spec("CRX", (0, 1), (2,)))

    def measures(w):
        rho = qj.DensityMatrix(qj.density_matrix(qj.Circuit(2, gates_of(specs, w)), (0, 1)))
        fidelities = qj.fidelity(pure, rho), qj.fidelity(rho, qj.DensityMatrix(other))
        return jnp.stack([qj.purity(rho, (0, 1)), qj.entropy(rho, (0, 1)), *fidelities])

    def reference(w):
        rho = dense.run(specs, 2, w)
        values, root = np.linalg.eigvalsh(rho)[2:], sqrtm(other)
        overlap = np.sqrt(np.linalg.eigvalsh(root @ rho @ root)[2:]).sum()
        return np.array(
            [values @ values, -values @ np.log(values), (pure.conj() @ rho @ pure).real, overlap**2]
        )

    scores = rng.normal(size=4)
    check_gradient(
        lambda w: measures(w) @ scores, lambda w: reference(w) @ scores, rng.normal(size=3)
    )
    shrunk = qj.Circuit(1, [qj.H(0), qj.S(0), qj.DepolarizingChannel(0.3, 0)])
    close(qj.bloch_vector(shrunk, 0), [0, 0.6, 0])


def test_second_derivatives_of_fidelity_at_equal_and_at_zero_eigenvalues():
    def fidelity(x, background):
        def mixture(angle, p):
            state = jnp.array([jnp.cos(angle), 0, 0, 1j * jnp.sin(angle)])
            return qj.DensityMatrix((1 - p) * jnp.outer(state, state.conj()) + p * background)

        return qj.fidelity(mixture(*x), mixture(0.2, 0.3))

    value, hessian = jax.jit(fidelity), jax.jit(jax.hessian(fidelity))
    x, steps = np.array([0.5, 0.4]), 1e-4 * np.eye(2)
    for background in np.eye(4) / 4, np.diag([0, 1.0, 0, 0]):

        def mixed_difference(a, b, background=background):
            corners = [value(x + step, background) for step in (a + b, -a - b, a - b, b - a)]
            return np.dot(corners, [1, 1, -1, -1]) / 4e-8

        close(
            hessian(x, background), [[mixed_difference(a, b) for a in steps] for b in steps], 1e-5
        )


def test_shots_follow_the_exact_distribution():
    def circuit(t):
        return qj.Circuit(2, [qj.RY(t, 0), qj.CNOT((0, 1)), qj.AmplitudeDamping(0.36, 1)])

    def estimate(t):
        return qj.expval(
            circuit(t), qj.X(0) @ qj.X(1) + qj.Z(1), key=jax.random.key(0), shots=40_000
        )

    def formula(t):
        return 0.8 * np.sin(t) + 0.36 + 0.64 * np.cos(t)

    close(jax.value_and_grad(estimate)(1.0), [formula(1.0), differences(formula, 1.0)], 0.025)
    bits = qj.sample(jax.random.key(0), circuit(np.pi), 40_000)
    close(bits.mean(axis=0), [1, 0.64], 0.01)
    with pytest.raises(ValueError, match="rates of BitFlip"):
        flipped = lambda p: qj.Circuit(1, qj.BitFlip([p, 0.1], [0, 0]))  # noqa: E731
        jax.grad(lambda p: qj.expval(flipped(p), qj.Z(0), key=jax.random.key(0), shots=1))(0.1)


@pytest.mark.single
def test_a_gradient_stays_accurate_through_1000_layers_in_little_memory(rng):
    n, weights = 5, rng.normal(size=(1000, 5)).astype(np.float32)

    def loss(w):
        return qj.expval(layers(w, n, rate=1e-4), qj.Z(n - 1))

    compiled = jax.jit(jax.value_and_grad(loss)).lower(weights).compile()
    value, gradient = compiled(weights)
    # Keeping every step's state would take 4,000.
    assert compiled.memory_analysis().temp_size_in_bytes < 250 * 4**n * 4
    with jax.enable_x64(True):
        direction = np.sign(np.asarray(gradient, float))
        shifted = weights + np.array([0, 1e-8, -1e-8])[:, None, None] * direction
        exact, above, below = jax.lax.map(loss, shifted)
        slope = float((above - below) / 2e-8)
    close(value, float(exact), 1e-4)
    close(np.abs(gradient).sum() / slope, 1, 1e-3)


def test_a_wire_takes_room_only_while_it_is_needed():
    n, rate = 24, 0.01
    circuit = layers(np.pi / 2 * np.eye(1, n), n, rate)
    neighbours = [qj.Z(a) @ qj.Z(b) for a, b in qj.chain(n)]
    assert qj.plan(circuit, observable=neighbours).state_bytes <= 8 * 4**3
    # Each wire copies the one before. Each of the three depolarisings in between may flip one.
    kept, z = 1 - 4 * rate / 3, (1 - rate) ** 2
    close(qj.expval(circuit, neighbours)[:-1], np.full(n - 2, z * kept**3 + rate**2))


@pytest.mark.parametrize(("n", "error"), [(15, MemoryError), (30, ValueError)])
def test_too_wide_a_circuit_is_sent_to_trajectories(n, error):
    run = jax.vmap(lambda w: qj.expval(layers(w, n), sum(qj.Z(range(n)))))
    with pytest.raises(error, match="trajectories"):
        run(jnp.ones((1000, n, n)))
