import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from tests.oracle import apply, close, random_state
from tests.registers import dense

HADAMARD = np.array([[1, 1], [1, -1]]) / np.sqrt(2)


def _run(gates, n, state, sweeps):
    """A lone multiplexer runs on complex states; beside any other gate it is a step of a sweep."""
    return qj.state(qj.Circuit(n, [gates, [qj.GlobalPhase(0.0)] * sweeps]), state)


@pytest.mark.parametrize("sweeps", [False, True])
@pytest.mark.parametrize(
    ("axes", "select", "target"),
    [
        ("X", (4, 0), 2),
        ("Y", (0, 1, 2), 4),
        ("Z", (3, 4, 1), 0),
        ("YZ", (3, 0, 4), 1),
        ("Y", (), 3),
    ],
)
def test_equals_its_matrix(rng, axes, select, target, sweeps):
    tables, state = rng.normal(size=(len(axes), 2 ** len(select))), random_state(rng, 5)
    expected = state
    for axis, table in zip(axes, tables):
        expected = apply(dense.multiplexer(axis, table), (*select, target), expected)
    gate = getattr(qj, "Mux" + "".join(f"R{axis}" for axis in axes))(*tables, select, target)
    close(_run(gate, 5, state, sweeps), expected)


@pytest.mark.parametrize("sweeps", [False, True])
def test_controlled_adjoint_with_a_shared_and_a_per_sample_table(rng, sweeps):
    point = rng.normal(size=(2, 3, 4)), rng.normal(size=4), random_state(rng, 5, (3,))
    probe = random_state(rng, 5, (2, 3))

    def one(ry, rz, state):
        return _run(qj.ctrl(qj.adjoint(qj.MuxRYRZ(ry, rz, (4, 0), 2)), 3, [0]), 5, state, sweeps)

    def loss(*point):
        final = jax.vmap(jax.vmap(one, (0, None, 0)), (0, None, None))(*point)
        return (final * probe).imag.sum()

    def expected(ry, rz, states):
        total = 0
        for index in np.ndindex(2, 3):
            matrix = (dense.multiplexer("Z", rz) @ dense.multiplexer("Y", ry[index])).conj().T
            final = apply(dense.controlled(matrix, 0), (3, 4, 0, 2), states[index[1]])
            total += (final @ probe[index]).imag
        return total

    value, gradients = jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(*point)
    close(value, expected(*point))
    dense.check_gradient(rng, gradients, expected, point)


def test_repeat_among_gates(rng):
    def energy(tables):
        def layer(table):
            return [qj.H(0), qj.MuxRX(table, (2, 0), 1), qj.CNOT((1, 2))]

        return qj.expval(qj.Circuit(3, qj.repeat(layer, tables)), qj.Z(2))

    def expected(tables):
        state = np.eye(8)[0]
        for table in tables:
            state = apply(dense.multiplexer("X", table), (2, 0, 1), apply(HADAMARD, (0,), state))
            state = apply(np.eye(4)[[0, 1, 3, 2]], (1, 2), state)
        return np.abs(state) ** 2 @ np.tile([1, -1], 4)

    tables = rng.normal(size=(11, 4))
    value, gradient = jax.jit(jax.value_and_grad(energy))(tables)
    close(value, expected(tables))
    dense.check_gradient(rng, [gradient], expected, [tables])


def test_a_long_irregular_list_runs_from_a_table(rng):
    wires = [tuple(map(int, rng.permutation(5)[:3])) for _ in range(60)]
    tables, state = rng.normal(size=(60, 4)), random_state(rng, 5)
    circuit = qj.Circuit(5, [qj.MuxRY(t, w[:2], w[2]) for t, w in zip(tables, wires)])
    expected = state
    for table, on in zip(tables, wires):
        expected = apply(dense.multiplexer("Y", table), on, expected)
    assert qj.plan(circuit).steps[-1].tabled
    close(qj.state(circuit, state), expected)


@pytest.mark.parametrize("sweeps", [False, True])
def test_forward_mode_and_second_derivatives(rng, sweeps):
    def mean_z(table):
        final = _run(qj.MuxRY(table, [0], 1), 2, np.array([0.6, 0, 0.8j, 0]), sweeps)
        return qj.expval(final, qj.Z(1))

    def derivatives(table):
        per_sample = jax.vmap(jax.grad(jax.checkpoint(mean_z)))(jnp.stack([table, -table]))
        return jax.jacfwd(mean_z)(table), jax.hessian(mean_z)(table), per_sample

    table, weights = rng.normal(size=2), np.array([0.36, 0.64])
    first, second, per_sample = jax.jit(derivatives)(table)
    close(first, -weights * np.sin(table))
    close(second, np.diag(-weights * np.cos(table)))
    close(per_sample, np.outer([-1, 1], weights * np.sin(table)))


def test_ry_and_rz_share_one_pass_with_no_gather():
    gate = qj.MuxRYRZ(np.ones(8), np.ones(8), (7, 1, 4), 5)
    steps = qj.plan(qj.Circuit(8, [qj.H(range(8)), gate]), platform="cpu").steps
    found = [(s.gates, s.reorders, s.method) for s in steps if s.kind == "multiplexer"]
    assert found == [(1, False, "XLA")]


@pytest.mark.parametrize("use_repeat", [False, True])
def test_memory_of_a_loop_on_a_donated_state_is_flat(use_repeat):
    def layer(table):
        return qj.MuxRY(table, (9, 2), 5)

    def loop(state, tables):
        if use_repeat:
            return qj.state(qj.Circuit(14, qj.repeat(layer, tables)), state)
        return jax.lax.scan(
            lambda state, table: (qj.state(qj.Circuit(14, layer(table)), state), None),
            state,
            tables,
        )[0]

    state = jnp.zeros(2**14, complex)
    short, long = (
        jax.jit(loop, donate_argnums=0).lower(state, jnp.ones((n, 4))).compile().memory_analysis()
        for n in (16, 256)
    )
    assert long.alias_size_in_bytes == state.nbytes
    assert long.temp_size_in_bytes < short.temp_size_in_bytes + state.nbytes // 8


@pytest.mark.single
def test_single_precision(rng):
    table, state = 20 * rng.normal(size=4).astype(np.float32), random_state(rng, 3)
    final = qj.state(qj.Circuit(3, qj.MuxRX(table, (2, 0), 1)), state)
    assert final.dtype == np.complex64
    close(final, apply(dense.multiplexer("X", table.astype(float)), (2, 0, 1), state), 1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qj.MuxRY(np.ones(3), (0, 1), 2), r"2 select wires, must have shape \(4,\)"),
        (lambda: qj.MuxRYRZ(np.ones(2), np.ones((5, 2)), [0], 1), "rz of MuxRYRZ.*vmap"),
        (lambda: qj.MuxRX(np.ones(4), (0, 1), 1), "among its select wires"),
        (lambda: qj.MuxRZ(np.ones(4), (0, 0), 1), "distinct"),
        (lambda: qj.MuxRY(np.ones(2) * 1j, [0], 1), "must be real"),
        (lambda: qj.MuxRY(np.ones(2), [0], [1, 2]), "target of MuxRY must be an integer"),
        (lambda: qj.MuxRY(np.ones(2), [0], 1, kernel="xla"), "kernel of MuxRY must be True"),
        (lambda: qj.Circuit(2, qj.MuxRY(np.ones(2), [2], 1)), "out of range"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
