"""Kinds of fault that other simulators have shipped, each with its right value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax import RX, RY, Circuit, X, Y, Z, expval
from tests.oracle import close

KEEP_ZERO = qj.Operator(np.diag([1.0, 0.0]), 0)

GRADIENTS = {
    "a parameter in several gates": (
        lambda t: expval(Circuit(1, [RY(t, 0), RY(t, 0)]), Z(0)),
        0.3,
        -1.129285,
    ),
    "a matrix observable": (
        lambda t: expval(Circuit(2, RY(t, (0, 1))), qj.Hermitian(np.diag([1, -1]), 0)),
        [0.4, 0.9],
        [-0.389418, 0],
    ),
    "an inverted gate": (lambda t: expval(Circuit(1, qj.adjoint(RX(t, 0))), Y(0)), 0.4, 0.921061),
    "descending wires": (
        lambda t: expval(Circuit(2, qj.CRX(t, (1, 0))), Z(0), initial=[0.6, 0.8, 0, 0]),
        0.5,
        -0.306832,
    ),
    "trainable coefficients": (
        lambda c: expval(Circuit(1, RY(0.7, 0)), c[0] * X(0) + c[1] * Z(0)),
        [1.0, 2.0],
        [0.644218, 0.764842],
    ),
    "a step that cannot be undone": (
        lambda t: (abs(qj.state(Circuit(1, [RY(t, 0), KEEP_ZERO]))) ** 2).sum(),
        0.6,
        -0.282321,
    ),
    "a second derivative": (jax.grad(lambda t: expval(Circuit(1, RY(t, 0)), Z(0))), 0.7, -0.764842),
    "a conjugated cotangent": (lambda t: qj.state(Circuit(1, RX(t, 0)))[1].imag, 0.6, -0.477668),
    "a zero amplitude": (lambda a: expval(qj.amplitudes([1, a]), X(0)), 0.0, 2),
    "a gate at a special angle": (lambda t: expval(Circuit(1, RY(t, 0)), X(0)), 0.0, 1),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name):
    function, at, expected = GRADIENTS[name]
    close(jax.jit(jax.grad(function))(jnp.array(at)), expected, 1e-6)


def test_a_step_that_is_not_unitary_is_inside_every_light_cone():
    close(expval(Circuit(2, [RY(0.6, 0), KEEP_ZERO]), Z(1)), np.cos(0.3) ** 2)


def test_matrices_fuse_and_not_angles():
    gates = [qj.H(0), qj.Rot(0.7, np.pi / 2, 0, 0), qj.Rot(0, -np.pi / 2, 0, 0)]
    close(expval(Circuit(1, gates), X(0)), 0.764842, 1e-6)


def test_an_empty_pauli_word_keeps_its_phase():
    close(qj.state(Circuit(1, qj.PauliRot(0.6, "", ()))), [np.exp(-0.3j), 0])


def test_padding_under_jit():
    close(jax.jit(qj.amplitudes)(jnp.array([1, 2, 2])), np.array([1, 2, 2, 0]) / 3)


def test_vector_results_under_jit_and_vmap():
    angles = np.linspace(0, 2, 5)
    found = jax.jit(jax.vmap(lambda t: qj.probs(Circuit(2, RY(t, 0)), wires=0)))(angles)
    close(found, np.stack([np.cos(angles / 2), np.sin(angles / 2)], axis=1) ** 2)


def test_a_batch_is_not_mistaken_for_features():
    with pytest.raises(ValueError, match="vmap"):
        RY(np.ones((5, 2)), range(2))


def test_words_are_read_by_wire():
    close(expval(Circuit(2, X(0)), [Z(1) @ qj.I(0), Z(0) @ Z(0)]), [1, 1])


def test_one_measurement_leaves_no_basis_behind():
    circuit = Circuit(1, RY(0.7, 0))
    close(expval(circuit, X(0)), 0.644218, 1e-6)
    close(qj.probs(circuit), [0.882421, 0.117579], 1e-6)


def test_a_hamiltonian_is_not_made_dense():
    chain = sum(Z(a) @ Z(b) for a, b in qj.chain(20))
    compiled = jax.jit(lambda: expval(Circuit(20), chain)).lower().compile()
    close(compiled(), 19)
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 16 * 2**20
