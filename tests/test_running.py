import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qjax as qj
from tests import oracle
from tests.oracle import close

BELL = qj.Circuit(2, [qj.H(0), qj.CNOT((0, 1))])


def test_marginals_follow_the_order_of_wires(rng):
    specs = oracle.random_specs(rng, 4, 12, 2, ["RY", "CRX"])
    state = oracle.run(specs, 4, [0.4, 1.3])
    expected = np.einsum("abcd->dac", abs(state.reshape(2, 2, 2, 2)) ** 2).ravel()
    close(qj.probs(oracle.build(specs, 4, [0.4, 1.3]), (3, 0, 2)), expected)
    close(qj.probs(np.stack([[state, 2 * state]]), (3, 0, 2)), [[expected, 4 * expected]])


def test_evolution_is_linear_in_the_initial_state():
    close(qj.state(BELL, np.array([[2, 0, 0, 0], [0] * 4])), [[2**0.5, 0, 0, 2**0.5], [0] * 4])


@pytest.mark.parametrize(
    ("angles", "keywords", "expected"),
    [
        ((0.1, 1), {}, np.complex128),
        ((np.float32(0.1), 0.2), {}, np.complex64),
        ((np.float32(0.1), np.array([1])), {}, np.complex64),
        ((np.float32(0.1), np.float64(0.2)), {}, np.complex128),
        ((0.1, 0.2), {"initial": np.ones(2, np.complex64)}, np.complex64),
        ((np.float32(0.1), 0.2), {"dtype": np.complex128}, np.complex128),
    ],
)
def test_dtype(angles, keywords, expected):
    circuit = qj.Circuit(1, [qj.H(0), [qj.RX(angle, 0) for angle in angles]])
    assert jax.eval_shape(lambda: qj.state(circuit, **keywords)).dtype == expected
    observable = qj.Hermitian(np.eye(2), 0) + np.float64(2) * qj.Z(0)
    value = jax.eval_shape(lambda: qj.expval(circuit, observable, **keywords))
    assert value.dtype == np.finfo(expected).dtype


def test_a_gradient_has_its_parameters_dtype():
    def loss(a, b):
        return qj.expval(qj.Circuit(1, [qj.RX(a, 0), qj.RY(b, 0)]), qj.Z(0))

    found = jax.eval_shape(jax.grad(loss, (0, 1)), np.float32(0.1), np.float64(0.2))
    assert [leaf.dtype for leaf in found] == [np.float32, np.float64]


def test_states_from_numbers():
    close(qj.amplitudes([[3e-200j, 4e-200], [1e200, 0]], 2), [[0.6j, 0.8, 0, 0], [1, 0, 0, 0]])
    close(jax.jit(qj.basis_state)(jnp.array([[1, 1, 0], [0, 0, 1]])), np.eye(8)[[6, 1]])


@pytest.mark.single
def test_unitary_from_is_unitary_for_large_parameters_and_smooth_at_zero(rng):
    matrices = np.asarray(qj.unitary_from(rng.normal(size=(3, 8, 8)) * [[[0.1]], [[3]], [[100]]]))
    close(matrices @ matrices.conj().mT, [np.eye(8)] * 3, 1e-6)
    close(
        jax.grad(lambda p: qj.unitary_from(p)[0, 0].imag)(jnp.zeros((2, 2))), [[1, 0], [0, 0]], 1e-6
    )


@pytest.mark.single
def test_sampling_a_wide_state_in_single_precision(rng):
    n, shots = 21, 100_000
    angles = rng.uniform(0.6, 2.5, n - 1)
    circuit = qj.Circuit(n, [qj.RY(angles, range(n - 1)), qj.CNOT((0, n - 1))])
    bits = np.asarray(qj.sample(jax.random.key(1), circuit, shots))
    assert bits.shape == (shots, n) and bits.dtype == np.int32
    assert (bits[:, 0] == bits[:, -1]).all()
    for wires in np.arange(n - 1).reshape(-1, 4):
        p = np.sin(angles[wires] / 2) ** 2
        expected = np.einsum("a,b,c,d->abcd", *np.stack([1 - p, p], axis=1)).ravel()
        found = np.bincount(bits[:, wires] @ [8, 4, 2, 1], minlength=16)
        assert stats.chisquare(found, shots * expected).pvalue > 1e-4


@pytest.mark.single
def test_rounding_noise_is_never_sampled(rng):
    # With whole weights, some shots fall exactly between two outcomes, where there is noise.
    states = np.full((2, 2**7), 1e-8)
    states[0, 0], states[1, 1::3] = 1, rng.integers(500, 700, 43)
    for state in states:
        bits = np.asarray(qj.sample(jax.random.key(0), state, 2_000_000))
        assert (state[bits @ 2 ** np.arange(7)[::-1]] > 0.1).all()


@pytest.mark.single
def test_amplitudes_of_numbers_past_32_bits():
    for x in (np.array([3 * 10**9, 4 * 10**9]), [3e-50, 4e-50]):
        close(qj.amplitudes(x), [0.6, 0.8], 1e-7)


def test_a_gradient_with_jit_disabled():
    with jax.disable_jit():
        slope = jax.grad(lambda t: qj.expval(qj.Circuit(1, qj.RY(t, 0)), qj.Z(0)))(0.3)
    close(slope, -np.sin(0.3))


def test_a_batch_gets_independent_repeatable_shots_of_the_rescaled_state():
    states, key = np.full((3, 2), 5.0), jax.random.key(0)
    bits = qj.sample(key, states, 200)
    assert len(np.unique(bits, axis=0)) == 3
    assert abs(bits.mean() - 0.5) < 0.08
    assert (bits == jax.jit(qj.sample, static_argnums=2)(key, states, 200)).all()


def test_counts_follow_the_order_of_wires():
    bits = qj.sample(jax.random.PRNGKey(0), qj.Circuit(3, qj.X(2)), 7, wires=(2, 0))
    assert qj.counts(bits) == {"10": 7}


@pytest.mark.single
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qj.state(BELL, np.ones(8)), r"shape \(..., 4\)"),
        (lambda: qj.probs(np.ones(3)), r"2\*\*n"),
        (lambda: qj.probs(np.ones(2), initial=np.ones(2)), "already a state"),
        (lambda: qj.state([qj.X(0)]), "Write Circuit"),
        (lambda: qj.state(BELL, dtype=np.complex128), "x64"),
        (lambda: qj.state(BELL, dtype=np.float32), "complex64 or complex128"),
        (lambda: qj.probs(BELL, wires=2), "out of range"),
        (lambda: qj.unitary(qj.Circuit(20)), "at most 15 wires"),
        (lambda: qj.amplitudes([[1, 0], [0, 0]]), "all zero"),
        (lambda: qj.amplitudes(np.ones(5), 2), "n=3 or more"),
        (lambda: qj.basis_state([0, 2]), "bits 0 and 1"),
        (lambda: qj.unitary_from(np.ones((2, 3))), "d, d"),
        (lambda: qj.sample(0, BELL, 1), "JAX key"),
        (lambda: qj.sample(jax.random.key(0), BELL, 0), "at least 1"),
        (lambda: qj.sample(jax.random.key(0), np.zeros(2), 1), "norm above zero"),
        (lambda: qj.counts(np.zeros((2, 3, 4))), "each row"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_wires_in_any_order(rng):
    state, wires = oracle.random_state(rng, 8), (3, 1, 5, 0, 2, 7, 4, 6)
    moved = state.reshape((2,) * 8).transpose(wires).reshape(32, 8)
    close(qj.probs(state, wires), abs(moved.ravel()) ** 2)
    close(qj.density_matrix(state, wires[:5]), moved @ moved.conj().T)
    diagonal = rng.normal(size=256)
    close(
        qj.expval(state, qj.DiagonalObservable(diagonal, wires)), abs(moved.ravel()) ** 2 @ diagonal
    )
