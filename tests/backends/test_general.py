"""The general back end, which runs new circuits outside `jit` without compiling them."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjax as qj
from qjax._autodiff import host
from qjax._backends import choice
from qjax._backends.general import ledger, programs, rule
from tests import oracle
from tests.oracle import close, count_compiles

pytestmark = [
    pytest.mark.general,
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="it runs on a CPU only"),
]
N = 5
ROW_NAMES = [name for name in oracle.SIGNATURES if name not in ("ECR", "Operator")]


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The jobs that have gone to a compiled program."""
    jobs, run = [], choice.simulate_compiled
    monkeypatch.setattr(
        choice, "simulate_compiled", lambda *call: jobs.append(call[0]) or run(*call)
    )
    ledger.LEDGER.cache_clear()
    return jobs


def mean(state, terms):
    return np.vdot(state, oracle.dense(terms, N) @ state).real


def random_specs(rng, n, count):
    """Every kind of gate, less the matrices that are wider than a window."""
    return [
        spec
        for spec in oracle.random_specs(rng, n, count, 4)
        if spec.name in ROW_NAMES or len(spec.controls + spec.wires) <= 4
    ]


@pytest.mark.parametrize("seed", range(4))
def test_random_circuits(seed, compiled):
    rng = np.random.default_rng(seed)
    # A circuit with matrices runs in windows, and one so small without them runs row by row.
    specs = random_specs(rng, N, 150) if seed < 2 else oracle.random_specs(rng, N, 99, 4, ROW_NAMES)
    terms = oracle.random_terms(rng, N, 9)
    initial = oracle.random_state(rng, N) if seed % 2 else None

    def loss(angles):
        observable = angles[0] * qj.PauliSum(terms)
        return qj.expval(oracle.build(specs, N, angles), observable, initial=initial)

    def reference(angles):
        return angles[0] * mean(oracle.run(specs, N, angles, initial), terms)

    angles = rng.normal(size=4)
    value, gradient = jax.value_and_grad(loss)(angles)
    close(qj.state(oracle.build(specs, N, angles), initial), oracle.run(specs, N, angles, initial))
    close(value, reference(angles))
    close(gradient, oracle.differences(reference, angles), 1e-7)
    assert not compiled


def model(weights, x, initial):
    layers = qj.repeat(lambda w: [qj.RY(w, range(2)), qj.CRX(x, (1, 0)), qj.H(0)], weights)
    observables = [x * qj.Z(0) + weights[0, 0] * qj.Y(1), qj.X(0) @ qj.Projector("1", 1)]
    return qj.expval(qj.Circuit(2, layers), observables, initial=initial)


def total(*arguments):
    return jnp.sin(model(*arguments)).sum()


def over_x(function):
    return jax.vmap(function, (None, 0, None))


def summed(function):
    return lambda *arguments: function(*arguments).sum()


EVERYTHING = (0, 1, 2)
TRANSFORMATIONS = {
    "grad": (jax.grad(total, EVERYTHING), (), False),
    "vmap": (over_x(model), (3,), False),
    "grad of vmap": (jax.grad(summed(over_x(total)), EVERYTHING), (3,), False),
    "vmap of grad": (over_x(jax.grad(total, EVERYTHING)), (3,), False),
    "grad between vmaps": (over_x(jax.grad(summed(over_x(total)), EVERYTHING)), (2, 3), False),
    "two vmaps": (
        jax.grad(summed(jax.vmap(over_x(total), (None, 1, 0))), EVERYTHING),
        (2, 3),
        False,
    ),
    "jacrev": (jax.jacrev(model, EVERYTHING), (), False),
    "jacfwd": (jax.jacfwd(model, (0, 1)), (), False),
    "hessian": (jax.hessian(total, 1), (), True),
    "grad of grad": (jax.grad(jax.grad(total, 1)), (), True),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations_agree_with_jit(name, rng, compiled):
    function, shape, compiles = TRANSFORMATIONS[name]
    arguments = rng.normal(size=(2, 2)), rng.normal(size=shape), oracle.random_state(rng, 2, (3,))
    found = jax.tree.leaves(function(*arguments))
    assert bool(compiled) == compiles
    for ours, theirs in zip(found, jax.tree.leaves(jax.jit(function)(*arguments)), strict=True):
        assert ours.dtype == theirs.dtype
        close(ours, theirs, 1e-11)


@pytest.mark.single
def test_every_verb_in_single_precision(rng):
    specs, angles = random_specs(rng, N, 400), rng.normal(size=4)
    circuit, state = oracle.build(specs, N, angles), oracle.run(specs, N, angles)
    assert qj.state(circuit).dtype == np.complex64
    close(qj.unitary(circuit)[:, 0], state, 1e-5)
    close(qj.probs(circuit, (0, 1)), (abs(state) ** 2).reshape(4, -1).sum(axis=1), 1e-5)
    z = mean(state, [(1, "Z", (0,))])
    close(qj.expval(circuit, qj.Hermitian(np.diag([1, -1]), 0)), z, 1e-5)
    close(qj.expval(circuit, qj.Z(0), key=jax.random.key(0), shots=10**5), z, 0.02)
    assert qj.expval(circuit, []).shape == (0,)
    assert qj.state(circuit, np.zeros((0, 2**N))).shape == (0, 2**N)


READOUTS = {
    "probs": lambda circuit, _: qj.probs(circuit, (3, 0, 4)),
    "means": qj.expval,
    "variances": qj.variance,
}


@pytest.mark.parametrize("name", READOUTS)
def test_readouts_and_their_gradients(name, rng, compiled, monkeypatch):
    if name == "means":  # The other tests' states are so small that NumPy measures their words.
        monkeypatch.setattr(programs, "_LARGEST_IN_NUMPY", 0)
    specs, terms = random_specs(rng, N, 25), oracle.random_terms(rng, N, 20)
    matrix = oracle.random_state(rng, 2, (4,))
    matrix, values = matrix + matrix.conj().T, rng.normal(size=2)
    product = qj.Hermitian(matrix, (3, 1)) @ qj.DiagonalObservable(values, 0) @ qj.Y(4)
    factors = qml.Hermitian(matrix, (3, 1)) @ qml.Hermitian(np.diag(values), 0) @ qml.Y(4)
    dense_product, dense_sum = qml.matrix(factors, range(N)), oracle.dense(terms, N)

    def result(angles):
        observables = [angles[0] * product + qj.PauliSum(terms), angles[1] * qj.PauliSum(terms)]
        return READOUTS[name](oracle.build(specs, N, angles), observables)

    def reference(angles):
        state = oracle.run(specs, N, angles)
        if name == "probs":
            return np.einsum("abcde->dae", abs(state.reshape((2,) * N)) ** 2).ravel()
        images = np.array([angles[0] * dense_product + dense_sum, angles[1] * dense_sum]) @ state
        means = (images @ state.conj()).real
        return means if name == "means" else (abs(images) ** 2).sum(axis=1) - means**2

    angles = rng.normal(size=4)
    value, pull = jax.vjp(result, angles)
    cotangent = rng.normal(size=value.shape)
    close(value, reference(angles), 1e-10)
    close(pull(cotangent)[0], oracle.differences(lambda v: reference(v) @ cotangent, angles), 1e-6)
    assert not compiled


def test_trained_matrices_and_tables_beside_per_sample_angles(rng, compiled):
    def loss(matrix, table, x):
        own = qj.Operator(matrix, (2, 0), unitary=True)
        gates = [qj.H(range(3)), own, qj.MuxRY(table, (0, 2), 1), qj.RX(x, 1), qj.CNOT((1, 0))]
        gates += [qj.ctrl(qj.adjoint(own), 1, [0]), qj.adjoint(qj.MuxRZ(table, (1, 0), 2))]
        return qj.expval(qj.Circuit(3, gates), qj.Y(0) @ qj.X(2) + qj.Z(1))

    matrix, table, xs = oracle.random_unitary(rng, 4), rng.normal(size=4), rng.normal(size=2)
    by_matrix = jax.grad(loss, (0, 1))
    by_sample = jax.vmap(jax.grad(loss, (1, 2)), (None, None, 0))

    def gradients(matrix, table, xs):
        return *by_matrix(matrix, table, xs[0]), *by_sample(matrix, table, xs)

    found = gradients(matrix, table, xs)
    assert not compiled
    for ours, theirs in zip(found, jax.jit(gradients)(matrix, table, xs), strict=True):
        close(ours, theirs)


@pytest.mark.single
def test_a_wide_circuit_runs_only_its_light_cone_in_windows(rng, compiled, monkeypatch):
    monkeypatch.setattr(programs, "run_rows", None)
    monkeypatch.setattr(ledger, "rows_time", lambda *_: 1.0)
    specs = oracle.random_specs(rng, N, 200, 4, ["RX", "CRY", "CNOT", "IsingZZ", "Toffoli"], False)
    angles, places = rng.normal(size=4), (29, 3, 17, 8, 0)

    def outcome(angles):
        circuit = qj.Circuit(30, [qj.H((1, 2)), oracle.build(specs, N, angles).on(places)])
        return qj.probs(circuit, places)[5]

    def reference(angles):
        return abs(oracle.run(specs, N, angles)[5]) ** 2

    value, gradient = jax.value_and_grad(outcome)(angles)
    close(value, reference(angles), 1e-5)
    close(gradient[0], oracle.differences(lambda t: reference([t, *angles[1:]]), angles[0]), 1e-4)
    assert not compiled


def test_sparse_rows_among_dense_ones(rng, compiled, monkeypatch):
    monkeypatch.setattr(programs, "run_windows", None)
    monkeypatch.setattr(ledger, "windows_time", lambda *_: 1.0)
    n, names = 12, ["DoubleExcitation"] * 3 + ["CRX", "H", "MultiControlledX"]
    specs = oracle.random_specs(rng, n, 20, 2, names)
    specs.append(oracle.Spec("DoubleExcitation", (11, 0, 10, 1), (0,), inverse=True))
    initial, target = oracle.random_state(rng, n, (2,))

    def overlap(angles):
        return (target.conj() @ qj.state(oracle.build(specs, n, angles), initial)).real

    def reference(angles):
        return np.vdot(target, oracle.run(specs, n, angles, initial)).real

    angles = rng.normal(size=(2, 2))
    values, gradients = jax.vmap(jax.value_and_grad(overlap))(angles)
    close(values, [reference(each) for each in angles])
    close(gradients[1], oracle.differences(reference, angles[1]), 1e-9)
    assert not compiled


def test_a_real_matrix_gets_a_real_gradient(compiled):
    def mean_z(matrix):
        return qj.expval(qj.Circuit(2, [qj.H(0), qj.Operator(matrix, 0, unitary=True)]), qj.Z(0))

    # The mean is ((a + b)² - (c + d)²) / 2.
    close(jax.grad(mean_z)(np.array([[0.6, -0.8], [0.8, 0.6]])), [[-0.2, -0.2], [-1.4, -1.4]])
    assert not compiled


def test_a_state_does_not_change_with_the_array_that_it_came_from():
    # JAX shares the memory of a NumPy array only if that is aligned.
    memory = np.zeros(128, np.uint8)
    initial = memory[-memory.ctypes.data % 64 :][:64].view(complex).reshape(1, 4)
    initial[0, 0] = 1
    final = qj.state(qj.Circuit(2), initial)
    initial[0, 0] = 5
    close(final, [[1, 0, 0, 0]])


def test_a_real_initial_state_gets_a_real_gradient():
    gradient = jax.grad(lambda state: qj.expval(qj.Circuit(1, qj.S(0)), qj.Y(0), initial=state))
    close(gradient(np.array([0.6, 0.8])), [1.6, 1.2])


def test_new_circuits_and_ragged_batches_compile_nothing(rng, caplog):
    def gradient(count, batch):
        circuit = oracle.build(oracle.random_specs(rng, 4, count, 1, ROW_NAMES), 4, [0.3])
        observable, states = qj.PauliSum(oracle.random_terms(rng, 4, count)), np.ones((batch, 16))
        energy = lambda v: qj.expval(circuit.with_angles(v), observable, initial=states)  # noqa: E731
        _, pull = jax.vjp(energy, circuit.angles)
        assert np.isfinite(pull(np.ones(batch))).all()

    assert count_compiles(caplog, gradient, 20, 32) > 0
    for count, batch in [(30, 32), (300, 17), (7, 25)]:
        assert count_compiles(caplog, gradient, count, batch) == 0


def test_a_structure_in_steady_use_is_compiled(monkeypatch, compiled):
    one_run = ledger.making_time(1) + ledger.SWEEP + ledger.rows_time(1, 0, 2)
    monkeypatch.setattr(ledger, "compile_time", lambda *_: 3.5 * one_run)
    counts = []
    for angle in np.arange(7.0):
        close(qj.state(qj.Circuit(1, qj.RY(angle, 0))), [np.cos(angle / 2), np.sin(angle / 2)])
        counts.append(len(compiled))
    assert counts == [0, 0, 0, 0, 1, 2, 3]


def test_a_long_loop_is_compiled_as_soon_as_a_short_circuit(monkeypatch):
    """Writing its rows takes time at each call, but compiling it takes no longer."""
    calls = []
    monkeypatch.setattr(choice, "simulate_compiled", lambda *call: calls.append(call))
    circuit = qj.Circuit(2, qj.repeat(lambda: qj.CNOT(qj.ring(2) * 100), times=400))
    for _ in range(6):
        qj.state(circuit)
    assert 0 < len(calls) < 4


def test_what_it_cannot_take_is_compiled(monkeypatch, compiled):
    close(qj.state(qj.Circuit(1, qj.Operator([[0, 0], [2, 0]], 0))), [0, 2])
    close(qj.variance(qj.Circuit(1, qj.X(0)), qj.Z(0), initial=np.array([2, 0])), 4 - 16)
    assert len(compiled) == 2
    wide = lambda t: qj.expval(qj.Circuit(12, qj.RY(t, range(12))), qj.Z(0))  # noqa: E731
    close(jax.vmap(wide)(np.ones(10**6)), np.full(10**6, np.cos(1)))
    assert len(compiled) == 3
    # The rows of a Jacobian show only when its backward sweep is evaluated.
    monkeypatch.setattr(rule, "MOST_NUMBERS", 1024)
    merge, merged_samples = host._Vmaps.merge, set()
    monkeypatch.setattr(
        host._Vmaps, "merge", lambda *call: merged_samples.add(call[0].sizes) or merge(*call)
    )
    jacobian = jax.jacrev(lambda t: qj.state(qj.Circuit(1, qj.RY(t, 0))).real)(1.0)
    close(jacobian, [-np.sin(0.5) / 2, np.cos(0.5) / 2])
    assert len(compiled) > 3
    assert merged_samples == {()}  # Nothing was copied for a sweep that did not fit.


def test_gates_outside_the_light_cone_do_not_run(compiled):
    circuit = qj.Circuit(3, [qj.RY([0.3, 0.4, np.inf], range(3)), qj.CNOT((0, 1))])
    gradient = jax.grad(lambda v: qj.expval(circuit.with_angles(v), qj.Z(0)))(circuit.angles)
    close(gradient[0], -np.sin(0.3))
    assert not gradient[1:].any()
    assert np.isnan(qj.expval(circuit, qj.Z(2)))
    assert not compiled


def energy(angle):
    return qj.expval(qj.Circuit(2, qj.RY(angle, 0)), qj.Z(0))


def test_no_observables():
    close(jax.grad(lambda t: qj.expval(qj.Circuit(1, qj.RY(t, 0)), []).sum())(0.3), 0)


@pytest.mark.single
def test_a_gradient_that_outlasts_double_precision():
    def loss(angle):
        with jax.enable_x64(True):
            return energy(angle.astype(jnp.float64)).astype(jnp.float32)

    close(jax.grad(loss)(jnp.float32(0.3)), -np.sin(0.3), 1e-6)


def test_results_stay_on_the_device_of_their_inputs(compiled):
    device = jax.devices()[1]
    assert jax.vmap(jax.grad(energy))(jax.device_put(np.ones(3), device)).devices() == {device}
    assert not compiled
    with jax.set_mesh(jax.make_mesh((2,), ("batch",), devices=jax.devices()[:2])):
        close(energy(0.3), np.cos(0.3))


def test_a_sharded_batch_stays_sharded():
    mesh = jax.sharding.Mesh(jax.devices()[:2], ("batch",))
    states = jax.device_put(np.eye(2), jax.NamedSharding(mesh, jax.P("batch")))
    assert len(qj.state(qj.Circuit(1, qj.H(0)), states).devices()) == 2


@pytest.mark.single
def test_the_adapt_vqe_example(compiled):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "adapt_vqe.py"))
    operator, n = qml.qchem.molecular_hamiltonian(["H", "H"], np.array([[0, 0, 0], [0, 0, 1.4]]))
    pool = [example["excitation"](wires) for wires in [(0, 2), (1, 3), (0, 1, 2, 3)]]
    hamiltonian = qj.from_pennylane(operator)
    circuit = example["adapt_vqe"](qj.Circuit(n, qj.X((0, 1))), pool, hamiltonian)
    close(qj.expval(circuit, hamiltonian), np.linalg.eigvalsh(qml.matrix(operator))[0], 1e-5)
    assert [gate.name for gate in circuit.gates] == ["X", "DoubleExcitation"]
    assert not compiled
