"""Trajectories against PennyLane's density matrices, within the error that they themselves show."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjax as qj
from qjax._shots import trajectories

KEYS = 32


def _keys():
    return jax.random.split(jax.random.key(0), KEYS)


def _flat(tree):
    return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def _assert_unbiased(estimates, exact, resolution):
    """The mean of independent `estimates` is right, and known well enough for that to mean much."""
    error = np.std(estimates, axis=0, ddof=1) / np.sqrt(len(estimates))
    assert error.max() < resolution
    np.testing.assert_array_less(np.abs(np.mean(estimates, axis=0) - exact), 4.5 * error + 1e-5)


def _on_default_mixed(wires, queue, measurement):
    tape = qml.tape.make_qscript(lambda: (queue(), measurement())[1])()
    return qml.device("default.mixed", wires=wires).execute(tape)


def _differences(function, point, signs=1):
    """One-sided, so that a rate of 0 or 1 stays in range."""
    steps, value = 1e-7 * signs * np.eye(len(point)), function(point)
    return np.array([(function(point + step) - value) / step.sum() for step in steps])


def _isometry(rng, count, size):
    shape = (count * size, size)
    columns, _ = np.linalg.qr(rng.normal(size=shape) + 1j * rng.normal(size=shape))
    return columns.reshape(count, size, size)


def _damped(m, x):
    """Four angles and then four rates, for either library."""
    return [
        m.RY(x[0], 0),
        m.RX(x[1], 1),
        m.CNOT((0, 1)),
        m.AmplitudeDamping(x[4], 0),
        m.DepolarizingChannel(x[5], 1),
        m.RY(x[2], 0),
        m.ResetError(x[6], 0.0, 1),
        m.CNOT((1, 0)),
        m.AmplitudeDamping(x[7], 0),
        m.RY(x[3], 1),
    ]


@pytest.mark.single
def test_values_and_gradients_are_unbiased_under_damping_even_at_rates_of_0_and_1():
    def energy(x, key):
        circuit = qj.Circuit(2, _damped(qj, x))
        # The constant must add no noise to the gradient.
        return qj.expval(circuit, qj.Z(0) + qj.X(1) + 30 * qj.I(0), key=key, trajectories=1000)

    def exact(x):
        observable = qml.Z(0) + qml.X(1) + 30 * qml.I(0)
        return _on_default_mixed(2, lambda: _damped(qml, x), lambda: qml.expval(observable))

    estimate = jax.jit(lambda x, key: _flat(jax.value_and_grad(energy)(x, key)))
    for rates in ([0.5, 0.1, 0.2, 0.3], [0.2, 0.3, 1, 0], [0, 0, 0, 0]):
        x = np.array([1.9, 0.7, -0.8, 1.1, *rates])
        estimates = np.array([estimate(x.astype(np.float32), key) for key in _keys()])
        expected = [exact(x), *_differences(exact, x, np.where(x == 1, -1, 1))]
        _assert_unbiased(estimates, expected, resolution=0.05)
    # The rare branches that a gradient tries do not blur the value.
    np.testing.assert_allclose(estimates[:, 0], expected[0], atol=1e-5)


def test_every_channel_on_a_batch_of_mixed_states(rng):
    kraus, table = _isometry(rng, 3, 4), rng.dirichlet([20] + [1] * 15)
    words = [a + b for a in "IXYZ" for b in "IXYZ"]
    paulis = [qml.pauli.string_to_pauli_word(word, {0: 0, 1: 1}) for word in words]
    weighted = [np.sqrt(p) * qml.matrix(word, [0, 1]) for p, word in zip(table, paulis)]
    readout = np.sqrt(np.diag([0.9, 0.3, 0.1, 0.7])).reshape(4, 2, 2)

    def gates(m):
        is_ours = m is qj
        return [
            qj.Channel(kraus, (2, 0)) if is_ours else qml.QubitChannel(list(kraus), (2, 0)),
            qj.Reset(0) if is_ours else qml.AmplitudeDamping(1.0, 0),
            m.RY(1.0, 0),
            m.BitFlip(0.1, 0),
            m.PhaseFlip(0.2, 1),
            m.CNOT((0, 1)),
            m.PauliError("YZ", 0.1, (2, 1)),
            m.H(2),
            m.S(1),
            m.CZ((2, 0)),
            qj.PauliChannel(table, (1, 2)) if is_ours else qml.QubitChannel(weighted, (1, 2)),
            m.SWAP((0, 2)),
            m.T(2),
            m.PhaseDamping(0.3, 0),
            m.GeneralizedAmplitudeDamping(0.3, 0.8, 1),
            m.RX(0.8, 1),
            m.ThermalRelaxationError(0.2, 2.0, 3.0, 0.5, 1),
            m.ThermalRelaxationError(0.7, 3.0, 1.0, 0.5, 0),
            m.ResetError(0.1, 0.2, 2),
            m.RX(0.9, 0),
            m.RY(0.7, 2),
            qj.ReadoutError(0.1, 0.3, 1) if is_ours else qml.QubitChannel(list(readout), 1),
        ]

    factor = _isometry(rng, 2, 8)[0, :, :2]
    rho = factor @ factor.conj().T / np.square(np.abs(factor)).sum()
    initial = qj.DensityMatrix(np.stack([rho] * KEYS))
    key, circuit = jax.random.key(1), qj.Circuit(3, gates(qj))
    estimates = qj.probs(circuit, key=key, trajectories=601, initial=initial)

    exact = _on_default_mixed(
        3, lambda: (qml.QubitDensityMatrix(rho, range(3)), gates(qml)), qml.probs
    )
    _assert_unbiased(estimates, exact, resolution=0.003)
    np.testing.assert_allclose(estimates.sum(axis=-1), 1, atol=1e-9)


def test_a_repeat_is_differentiated_by_its_angles_rates_operators_and_initial_state(rng):
    # So many passes are cut into intervals, and a prime number of them leaves a remainder.
    passes, (first, second) = 13, _isometry(rng, 2, 2)
    angles = rng.uniform(-0.3, 0.3, passes)

    def parts(x):
        # The operators do not keep the trace, as their gradient's directions do not.
        kraus = x[3] * np.stack([np.eye(2), 0 * first]) + x[4] * np.stack([0 * first, second])
        return x[0] * angles, x[1] * np.linspace(0, 1, passes), x[2], kraus, x[5:]

    def energy(x, key):
        own_angles, rates, p, kraus, initial = parts(x)

        def layer(angle, rate):
            noise = [qj.AmplitudeDamping(rate, 0), qj.PauliChannel(jnp.array([1 - p, 0, p, 0]), 0)]
            return [qj.RY(angle, 0), *noise, qj.Channel(kraus, 0)]

        circuit = qj.Circuit(1, qj.repeat(layer, own_angles, rates))
        return qj.expval(circuit, qj.X(0), key=key, trajectories=1500, initial=initial)

    def exact(x):
        own_angles, rates, p, kraus, initial = parts(x)
        rho = np.outer(initial, initial)
        for angle, rate in zip(own_angles, rates):
            gate = [qml.RY.compute_matrix(angle)]
            damping = qml.AmplitudeDamping.compute_kraus_matrices(rate)
            flip = [np.sqrt(1 - p) * np.eye(2), np.sqrt(p) * qml.Y.compute_matrix()]
            for operators in (gate, damping, flip, kraus):
                rho = sum(each @ rho @ each.conj().T for each in operators)
        return 2 * rho[0, 1].real

    x = np.array([1.0, 0.05, 0.01, 0.99, 0.2, 0.8, 0.6])
    estimate = jax.jit(jax.grad(energy))
    estimates, expected = np.array([estimate(x, key) for key in _keys()]), _differences(exact, x)
    scale = np.maximum(np.abs(expected), 0.5)
    _assert_unbiased(estimates / scale, expected / scale, resolution=0.1)


def _chain(angles, data=0.0):
    """A Python loop, which is long enough to run from a table in intervals."""
    wires, damping = range(3), qj.AmplitudeDamping(0.1, range(3))
    layers = [[qj.RY(row, wires), qj.CNOT(qj.chain(3)), damping] for row in angles]
    return qj.Circuit(3, [qj.RX(data, 0), layers])


def test_a_key_gives_the_same_runs_in_a_batch_and_in_both_modes_of_differentiation(rng):
    angles, direction = rng.normal(size=(2, 10, 3))

    def energy(angles, data):
        circuit = _chain(angles, data)
        return qj.expval(circuit, qj.Z(2), key=jax.random.key(0), trajectories=1)

    value, gradient = jax.jit(jax.value_and_grad(energy))(angles, 0.4)
    batched = jax.vmap(lambda data: jax.jvp(lambda a: energy(a, data), (angles,), (direction,)))
    values, changes = jax.jit(batched)(np.linspace(0.4, 1, 40))
    np.testing.assert_allclose([values[0], changes[0]], [value, np.vdot(gradient, direction)])
    assert abs(changes[0]) > 0.01


@pytest.mark.single
def test_a_gradients_memory_ignores_the_count_and_grows_as_the_root_of_the_depth():
    def energy(angles, initial):
        layers = qj.repeat(lambda angle: [qj.RY(angle, 0), qj.AmplitudeDamping(0.1, 0)], angles)
        options = {"key": jax.random.key(0), "trajectories": 1000, "initial": initial}
        return qj.expval(qj.Circuit(16, layers), qj.Z(0), **options)

    arguments = np.zeros(400, np.float32), np.zeros(2**16, np.complex64)
    compiled = jax.jit(jax.grad(energy)).lower(*arguments).compile()
    states = compiled.memory_analysis().temp_size_in_bytes / (8 * 2**16)
    assert states < 3 * np.sqrt(400)


@pytest.mark.single
def test_the_mean_of_many_equal_runs_does_not_drift(monkeypatch):
    monkeypatch.setattr(trajectories, "_CHUNK_REALS", 0)  # One at a time, as for a wide circuit.
    circuit = qj.Circuit(1, [qj.RY(0.7, 0), qj.BitFlip(0.0, 0)])
    found = qj.expval(circuit, qj.Z(0), key=jax.random.key(0), trajectories=20_000)
    np.testing.assert_allclose(found, np.cos(0.7), atol=1e-6)


def test_a_noiseless_circuit_is_exact():
    circuit = qj.Circuit(1, [qj.RY(0.7, 0)])
    found = qj.expval(circuit, qj.Z(0), key=jax.random.key(0), trajectories=1)
    np.testing.assert_allclose(found, np.cos(0.7))


def test_bad_arguments_are_named():
    circuit, key = qj.Circuit(1, [qj.BitFlip(0.1, 0)]), jax.random.key(0)
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "amplitudes")
    for options, message in [
        ({"trajectories": 5}, "key is missing"),
        ({"key": key}, "shots or trajectories, but both are missing"),
        ({"key": key, "trajectories": 0}, "trajectories must be at least 1"),
        ({"key": key, "trajectories": 5, "shots": 5}, "shots does not combine"),
        ({"key": key, "trajectories": 5, "mesh": mesh}, "mesh does not combine"),
    ]:
        with pytest.raises(ValueError, match=message):
            qj.expval(circuit, qj.Z(0), **options)
    with pytest.raises(ValueError, match="only to draw trajectories"):
        qj.probs(circuit, key=key)

    def from_mixed(rho):
        return qj.probs(circuit, key=key, trajectories=5, initial=qj.DensityMatrix(rho))[0]

    with pytest.raises(ValueError, match="gives no derivative"):
        jax.eval_shape(jax.grad(from_mixed), np.eye(2) / 2)
