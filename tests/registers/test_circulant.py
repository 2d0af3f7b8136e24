import jax
import numpy as np
import pytest

import qjax as qj
from qjax import _caching
from qjax._backends.fused.steps import circulant
from tests.oracle import apply, close, random_state
from tests.registers import dense


@pytest.fixture(params=["dense", "FFT"])
def method(request, monkeypatch):
    """Overrules the cost model, so that small cases cover both methods."""
    _caching._functions.cache_clear()
    monkeypatch.setattr(circulant, "prefers_dense", lambda *_: request.param == "dense")


@pytest.mark.parametrize(
    ("lattice", "channels"), [((5,), 3), ((3, 4), 2), ((2, 3, 2), 1), ((4, 2, 8), 4), ((1,), 1)]
)
def test_any_lattice_equals_its_matrix(rng, lattice, channels):
    blocks = dense.random_blocks(rng, lattice, channels)
    matrix = dense.circulant(blocks)
    states = rng.normal(size=(2, 3, len(matrix)))
    close(qj.circulant_matrix(blocks), matrix)
    close(qj.circulant_apply(blocks, states), states @ matrix.T)


def test_an_empty_batch():
    assert qj.circulant_apply(np.ones((4, 4, 2, 2)), np.ones((0, 32))).shape == (0, 32)


def test_unitary_blocks_give_a_unitary_that_commutes_with_translations(rng):
    blocks = dense.random_blocks(rng, (4, 8), 2, unitary=True)
    matrix = np.asarray(qj.unitary(qj.Circuit(6, qj.Circulant(blocks, range(6)))))
    close(matrix @ matrix.conj().T, np.eye(64))
    for axis in (1, 2):
        shift = np.roll(np.eye(64).reshape(2, 4, 8, 64), 1, axis).reshape(64, 64)
        close(shift @ matrix, matrix @ shift)


def _check_value_and_gradient(rng, one, expected_one, blocks, states, per_sample=False):
    probe = random_state(rng, 5, (len(states),))

    def loss(blocks, states):
        return (jax.vmap(one, (0 if per_sample else None, 0))(blocks, states) * probe).real.sum()

    def expected(blocks, states):
        each = blocks if per_sample else [blocks] * len(states)
        return (np.array(list(map(expected_one, each, states))) * probe).real.sum()

    value, gradients = jax.jit(jax.value_and_grad(loss, (0, 1)))(blocks, states)
    close(value, expected(blocks, states))
    dense.check_gradient(rng, gradients, expected, (blocks, states))


@pytest.mark.parametrize("unitary", [False, True])
def test_controlled_adjoint_on_scattered_wires(rng, method, unitary):
    def one(blocks, state):
        gate = qj.ctrl(qj.adjoint(qj.Circulant(blocks, (4, 0, 2), unitary)), 3)
        return qj.state(qj.Circuit(5, [qj.X(0), gate]), state)

    def expected(blocks, state):
        matrix = dense.controlled(dense.circulant(blocks).conj().T, 1)
        return apply(matrix, (3, 4, 0, 2), apply(np.eye(2)[::-1], (0,), state))

    blocks = dense.random_blocks(rng, (4,), 2, unitary)
    _check_value_and_gradient(rng, one, expected, blocks, random_state(rng, 5, (3,)))


def test_gradient_of_circulant_apply(rng, method):
    blocks, states = dense.random_blocks(rng, (4, 4), 2), random_state(rng, 5, (3,))
    _check_value_and_gradient(
        rng, qj.circulant_apply, lambda b, state: dense.circulant(b) @ state, blocks, states
    )


@pytest.mark.parametrize(("wires", "unitary"), [((2, 3, 4), False), ((4, 0, 2), True)])
def test_a_batch_that_runs_in_tiles(rng, monkeypatch, wires, unitary):
    monkeypatch.setattr(circulant, "prefers_dense", lambda *_: False)

    def one(blocks, state):
        return qj.state(qj.Circuit(5, qj.Circulant(blocks, wires, unitary)), state)

    def expected(blocks, state):
        return apply(dense.circulant(blocks), wires, state)

    blocks = dense.random_blocks(rng, (2, 2), 2, unitary)
    _check_value_and_gradient(rng, one, expected, blocks, random_state(rng, 5, (6,)))


@pytest.mark.parametrize("wires", [(1, 2, 3, 4), (4, 0, 1, 3)])
def test_blocks_for_each_sample(rng, wires):
    def one(blocks, state):
        return qj.state(qj.Circuit(5, [qj.Circulant(blocks, wires)] * 2), state)

    def expected(blocks, state):
        return apply(np.linalg.matrix_power(dense.circulant(blocks), 2), wires, state)

    blocks, states = dense.random_blocks(rng, (3, 2, 4), 2), random_state(rng, 5, (3,))
    _check_value_and_gradient(rng, one, expected, blocks, states, per_sample=True)


@pytest.mark.parametrize("per_sample", [False, True])
def test_a_lone_wide_operator(rng, per_sample):
    def one(matrix, state):
        return qj.state(qj.Circuit(5, qj.adjoint(qj.Operator(matrix, range(5)))), state)

    matrices, states = dense.random_blocks(rng, (3,) * per_sample, 32), random_state(rng, 5, (3,))
    _check_value_and_gradient(rng, one, lambda m, s: m.conj().T @ s, matrices, states, per_sample)


def test_repeat_of_blocks_that_are_not_unitary_to_second_order(rng, method):
    stack, direction = (dense.random_blocks(rng, (10, 4), 2) for _ in range(2))

    def norm(t):
        layers = qj.repeat(lambda b: qj.Circulant(b, (2, 0, 1)), stack + t * direction)
        return qj.probs(qj.Circuit(3, layers)).sum()

    def expected(t):
        state = np.eye(8)[0]
        for blocks in stack + t * direction:
            state = apply(dense.circulant(blocks), (2, 0, 1), state)
        return np.vdot(state, state).real

    def expected_slope(t):
        return dense.slope(expected, [t], [1])

    first, second = jax.jit(lambda t: jax.jvp(jax.grad(norm), (t,), (1.0,)))(0.1)
    np.testing.assert_allclose(first, expected_slope(0.1), rtol=1e-7)
    np.testing.assert_allclose(second, dense.slope(expected_slope, [0.1], [1]), rtol=1e-6)


@pytest.mark.parametrize(("side", "expected"), [(2, "XLA dense"), (32, "XLA FFT")])
def test_the_cost_model_picks_the_method(side, expected):
    n = (4 * side**2).bit_length() - 1
    circuit = qj.Circuit(n, qj.Circulant(np.ones((side, side, 4, 4)), range(n)))
    plan = qj.plan(circuit, batch=1024, platform="cpu")
    assert [(step.kind, step.method) for step in plan.steps] == [("circulant", expected)]
    assert f"circulant [{expected}]" in repr(plan)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qj.circulant_apply(np.ones((4, 2, 2)), np.ones(16)), "8 amplitudes.*are 16"),
        (lambda: qj.Circulant(np.ones((3, 2, 2)), range(3)), "6 amplitudes.*8 in 3 wires"),
        (lambda: qj.circulant_matrix(np.ones((4, 2, 3))), r"\(\*lattice, A, A\)"),
        (lambda: qj.circulant_matrix(np.ones((2,) * 6)), "1 to 3 dimensions"),
        (lambda: qj.Circulant(np.ones((2, 2, 2)), (0, 1), unitary=True), "is not unitary"),
        (lambda: qj.circulant_apply(np.ones((3, 1, 1)), np.ones(3), kernel=True), "no kernel"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
