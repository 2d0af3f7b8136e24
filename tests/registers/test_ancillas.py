import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjax as qj
from tests.oracle import close, random_state
from tests.registers import dense


def _pennylane(operations, n, measurement):
    tape = qml.tape.QuantumScript(operations, [measurement])
    return qml.execute([tape], qml.device("default.qubit", wires=n))[0]


def test_postselect_takes_wires_in_any_order_and_traced_bits(rng):
    states = 2 * random_state(rng, 4, (3,))
    kept = states.reshape(3, 2, 2, 2, 2)[:, :, 0, :, 1].reshape(3, 4)
    rest, probability = jax.jit(qj.postselect, static_argnums=1)(states, (3, 1), jnp.array([1, 0]))
    close(probability, np.linalg.norm(kept, axis=1) ** 2)
    close(rest, kept / np.linalg.norm(kept, axis=1, keepdims=True))


@pytest.mark.single
@pytest.mark.parametrize(("amplitude", "expected"), [(0.0, 0), (1e-30, 0), (1e-15, 1)])
def test_an_impossible_or_rare_outcome_gives_no_nan(amplitude, expected):
    def total(state):
        rest, probability = qj.postselect(state, 0, 1)
        return rest.real.sum() + probability

    value, gradient = jax.jit(jax.value_and_grad(total))(
        jnp.array([1, 0, amplitude, 0], jnp.complex64)
    )
    close(value, expected, 1e-6)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("is_complex", [False, True])
def test_block_encoding_equals_its_ancilla_circuit(rng, is_complex):
    last = (3,) * is_complex
    point = [rng.normal(size=shape) for shape in [(2, 4, *last), (2, 3), (2, 2), (4, *last)]]
    state, probe = random_state(rng, 3, (2,))

    def expected(rotations, spokes, along, final):
        def rotate(angles):
            gate = qml.Rot if is_complex else qml.RY
            return [gate(*np.atleast_1d(angles[wire]), wires=wire) for wire in range(4)]

        operations = [qml.StatePrep(state, range(3))]
        for layer in range(2):
            operations += rotate(rotations[layer])
            operations += [qml.CRY(spokes[layer, wire], (3, wire)) for wire in range(3)]
            operations += [qml.CRY(along[layer, wire], (wire, wire + 1)) for wire in range(2)]
        kept = _pennylane(operations + rotate(final), 4, qml.state())[::2]
        return kept / np.linalg.norm(kept), np.linalg.norm(kept) ** 2

    def score(result, probability):
        return (result @ probe).real + probability

    def loss(*angles):
        found = qj.block_encode(qj.Circuit(4, qj.templates.block_encoding(*angles)), state)
        return score(*found), found

    gradients, found = jax.jit(jax.grad(loss, range(4), has_aux=True))(*point)
    for ours, theirs in zip(found, expected(*point)):
        close(ours, theirs)
    dense.check_gradient(rng, gradients, lambda *angles: score(*expected(*angles)), point)


def test_block_encode_with_ancillas_anywhere(rng):
    matrix, states = dense.random_blocks(rng, (), 16, unitary=True), random_state(rng, 2, (3,))
    kept = states @ matrix.reshape((2,) * 8)[0, :, 0, :, 0, :, 0, :].reshape(4, 4).T
    result, probability = qj.block_encode(
        qj.Circuit(4, qj.Operator(matrix, range(4))), states, (2, 0)
    )
    close(result * np.sqrt(probability)[:, None], kept)


@pytest.mark.parametrize("imaginary", [False, True])
def test_hadamard_test_equals_its_ancilla_circuit(rng, imaginary):
    first, second = dense.random_blocks(rng, (2,), 4, unitary=True)
    operations = [
        qml.H(0),
        qml.ctrl(qml.QubitUnitary(first, (1, 2)), 0, control_values=[0]),
        qml.ctrl(qml.QubitUnitary(second, (1, 2)), 0),
        *[qml.adjoint(qml.S(0))] * imaginary,
        qml.H(0),
    ]
    expected = _pennylane(operations, 3, qml.expval(qml.Z(0)))
    close(qj.hadamard_test(first[:, 0], second[:, 0], imaginary), expected)


def test_hadamard_shots_have_the_binomial_spread_and_the_exact_gradient():
    @jax.jit
    def estimates(t):
        states = jnp.tile(jnp.array([jnp.cos(t), jnp.sin(t)]), (4000, 1))
        return qj.hadamard_test(np.array([1, 0]), states, key=jax.random.key(0), shots=50)

    found, spread = np.asarray(estimates(1.0)), np.sin(1) / np.sqrt(50)
    close(25 * (found + 1), np.round(25 * (found + 1)))
    close(found.mean(), np.cos(1), 4 * spread / np.sqrt(4000))
    close(found.std(), spread, 0.05 * spread)
    close(jax.grad(lambda t: estimates(t).mean())(1.0), -np.sin(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qj.postselect(np.ones(4), (0, 1), [1]), "a bit for each of the 2 wires"),
        (lambda: qj.postselect(np.ones(4), 2, 1), "out of range"),
        (lambda: qj.postselect(np.ones(4), 0, 2), "only the bits"),
        (lambda: qj.block_encode(qj.Circuit(3), np.ones(4), (0, 1)), "leaves 1"),
        (lambda: qj.block_encode(qj.Circuit(1), np.ones(4)), "has 2 wires"),
        (lambda: qj.hadamard_test(np.ones(2), np.ones(4)), "b of hadamard_test"),
        (lambda: qj.hadamard_test(np.ones((2, 2)), np.ones((3, 2))), "broadcast"),
        (lambda: qj.hadamard_test(np.ones(2), np.ones(2), shots=5), "go together"),
        (lambda: qj.templates.block_encoding(*[np.ones((2, 3))] * 4), "ancilla_angles"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
