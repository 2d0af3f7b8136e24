"""States split over a mesh of CPU devices, against the oracle and against one device."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from scipy import stats

import qjax as qj
from tests import oracle
from tests.oracle import close


def make_mesh(*shape, kind=AxisType.Auto):
    devices = jax.devices("cpu")[: np.prod(shape)]
    return jax.make_mesh(
        shape, ("rows", "columns")[: len(shape)], (kind,) * len(shape), devices=devices
    )


@pytest.mark.parametrize(
    ("shape", "kind", "seed"),
    [((4,), AxisType.Auto, 0), ((8,), AxisType.Explicit, 1), ((2, 2), AxisType.Explicit, 2)],
)
def test_random_circuits(shape, kind, seed):
    n, rng, mesh = 9, np.random.default_rng(seed), make_mesh(*shape, kind=kind)
    specs, terms = oracle.random_specs(rng, n, 24, 4), oracle.random_terms(rng, n, 4)
    specs += [
        oracle.Spec(
            "Diagonal", (1, 5, 0, 4), (0,), rng.normal(size=16), controls=(2,), values=(0,)
        ),
        oracle.Spec("Operator", (6,), (), rng.normal(size=(2, 2)), controls=(0, 7), values=(1, 0)),
    ]
    initial = oracle.random_state(rng, n) if seed else None
    specs = [oracle.Spec("RY", (q,), (q % 4,)) for q in range(n)] + specs

    def loss(angles):
        circuit, observable = oracle.build(specs, n, angles), angles[0] * qj.PauliSum(terms)
        return qj.expval(circuit, observable, initial=initial, mesh=mesh)

    def reference(angles):
        state = oracle.run(specs, n, angles, initial)
        return angles[0] * np.vdot(state, oracle.dense(terms, n) @ state).real

    oracle.check_gradient(loss, reference, rng.normal(size=4))


def layered(n, weights, x=0.0):
    def layer(w):
        return [qj.RY(w[0] + x, range(n)), qj.RZ(w[1], range(n)), qj.CNOT(qj.ring(n))]

    return qj.Circuit(n, qj.repeat(layer, weights))


def test_a_loop_with_per_sample_angles_and_any_loss_of_the_state(rng):
    weights, xs, target = (
        rng.normal(size=(9, 2, 6)),
        rng.normal(size=3),
        oracle.random_state(rng, 6),
    )

    def loss(weights, xs, mesh):
        states = jax.vmap(lambda x: qj.state(layered(6, weights, x), mesh=mesh))(xs)
        return jnp.abs(states @ target).sum()

    run = jax.jit(jax.value_and_grad(loss, (0, 1)), static_argnums=2)
    jax.tree.map(close, run(weights, xs, make_mesh(4)), run(weights, xs, None))


def test_multiplexers_and_circulants_on_global_wires(rng):
    states, blocks = oracle.random_state(rng, 6, (2,)), rng.normal(size=(4, 2, 2))

    def loss(table, mesh):
        gates = [qj.MuxRY(table, (4, 0), 1), qj.Circulant(blocks, (0, 2, 5))]
        return qj.expval(qj.Circuit(6, gates), qj.X(1), initial=states, mesh=mesh).sum()

    run, table = jax.jit(jax.value_and_grad(loss), static_argnums=1), rng.normal(size=4)
    jax.tree.map(close, run(table, make_mesh(4)), run(table, None))


def test_a_table_of_phases_on_global_wires(rng):
    state, mesh = oracle.random_state(rng, 5), jax.sharding.Mesh(jax.devices("cpu")[:4], ("a",))
    circuit = qj.Circuit(
        5, [qj.Diagonal(rng.normal(size=16), on) for on in ((3, 2, 1, 0), (0, 1, 4, 2))]
    )
    close(qj.state(circuit, state, mesh=mesh), qj.state(circuit, state))


def test_measurements_of_a_split_state(rng):
    states, matrix = oracle.random_state(rng, 5, (2,)), rng.normal(size=(8, 8, 2)) @ [1, 1j]
    observables = [
        qj.Z(0),
        qj.Y(0) @ qj.Y(1) @ qj.X(4) + qj.Y(1) - 2,
        qj.Projector([1, 0], (1, 3)),
        qj.Hermitian(matrix + matrix.conj().T, (3, 0, 1)) @ qj.Y(2),
        qj.DiagonalObservable(rng.normal(size=8), (4, 1, 0)),
    ]

    def measure(mesh):
        moments = [verb(states, observables, mesh=mesh) for verb in (qj.expval, qj.variance)]
        return moments + [qj.probs(states, on, mesh=mesh) for on in (None, (4, 0, 2), 3)]

    run = jax.jit(measure, static_argnums=0)
    jax.tree.map(close, run(make_mesh(4, kind=AxisType.Explicit)), run(None))


def test_sampling_a_split_state(rng):
    state, shots = oracle.random_state(rng, 4), 20_000
    state[4:8] = 0  # all that one device holds
    bits = qj.sample(
        jax.random.key(0), np.stack([state] * 2), shots, (3, 1, 0, 2), mesh=make_mesh(4)
    )
    found = np.bincount(np.asarray(bits[0]) @ [1, 4, 8, 2], minlength=16)
    expected = shots * abs(state) ** 2 / np.linalg.norm(state) ** 2
    assert not found[4:8].any() and (bits[0] != bits[1]).any()
    assert stats.chisquare(found[expected > 0], expected[expected > 0]).pvalue > 1e-3


def compiled_gradient(n, depth, mesh):
    hamiltonian = sum(qj.Z(a) @ qj.Z(b) for a, b in qj.chain(n)) + sum(qj.X(range(n)))
    gradient = jax.value_and_grad(lambda w: qj.expval(layered(n, w), hamiltonian, mesh=mesh))
    return jax.jit(gradient).lower(jnp.ones((depth, 2, n))).compile()


@pytest.mark.single
def test_four_devices_each_hold_a_quarter():
    split, whole = (compiled_gradient(18, 10, mesh) for mesh in (make_mesh(4), None))
    assert "all-gather" not in split.as_text()
    assert (
        split.memory_analysis().temp_size_in_bytes
        < 0.4 * whole.memory_analysis().temp_size_in_bytes
    )


@pytest.mark.single
def test_thirty_three_wires_fit_eight_large_devices():
    compiled = compiled_gradient(33, 4, make_mesh(8))
    assert 2 * 8 * 2**30 < compiled.memory_analysis().temp_size_in_bytes < 80e9
    assert "all-gather" not in compiled.as_text()


@pytest.mark.parametrize("pairs", [qj.chain, qj.ring])
@pytest.mark.parametrize("depth", [1, 3])
def test_a_layer_costs_two_exchanges(pairs, depth):
    def unrolled(weights):
        layers = [
            [qj.RY(w[0], range(10)), qj.RZ(w[1], range(10)), qj.CNOT(pairs(10))] for w in weights
        ]
        return qj.state(qj.Circuit(10, layers), mesh=make_mesh(4))

    text = jax.jit(unrolled).lower(jnp.ones((depth, 2, 10))).as_text()
    assert 0 < text.count("all_to_all") <= 2 * depth


def test_diagonal_gates_and_controls_on_global_wires_need_no_traffic():
    gates = [
        qj.RZ(0.1, 0),
        qj.CZ((0, 1)),
        qj.Toffoli((0, 1, 3)),
        qj.CRY(0.2, (1, 4)),
        qj.CH((0, 2)),
    ]
    gates += [qj.Diagonal(np.arange(16.0), (2, 3, 4, 0))]
    gates += [qj.Diagonal(np.arange(32.0), range(5)), qj.ctrl(qj.Operator(np.eye(2), 3), 0)]
    run = jax.jit(lambda state: qj.state(qj.Circuit(5, gates), state, mesh=make_mesh(4)))
    assert not re.search("all_to_all|collective|all_gather", run.lower(jnp.ones(32)).as_text())


@pytest.mark.parametrize(
    ("n", "gates", "mesh", "message"),
    [
        (4, [], lambda: make_mesh(3), "power of two"),
        (2, [], lambda: make_mesh(4), "Use 1 to 2 devices"),
        (34, [], lambda: make_mesh(8), "Use 16 to"),
        (31, [], lambda: None, "[Pp]ass mesh="),
        (4, [], jax.devices, "must be a jax.sharding.Mesh"),
        (5, qj.DoubleExcitation(0.1, (0, 1, 2, 3)), lambda: make_mesh(4), "fewer devices"),
    ],
)
def test_a_mesh_that_does_not_fit(n, gates, mesh, message):
    with pytest.raises((ValueError, TypeError), match=message):
        qj.state(qj.Circuit(n, gates), mesh=mesh())


@pytest.mark.skipif(sys.platform == "win32", reason="JAX has no CPU collectives on Windows")
def test_two_processes_agree_with_one_device():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    command = [
        sys.executable,
        "-m",
        "examples.sharded",
        "--coordinator",
        address,
        "--processes",
        "2",
    ]
    command += ["--wires", "8", "--cpu-devices", "2", "--process"]
    options = {"cwd": Path(__file__).parents[1], "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "1"], **options) as other:
        try:
            output = subprocess.run([*command, "0"], timeout=300, check=True, **options).stdout
            other.communicate(timeout=60)
        finally:
            other.kill()
    assert "4 devices" in output
    differences = [float(number) for number in re.findall(r"differs by (\S+)", output)]
    assert len(differences) == 2 and max(differences) < 1e-4


@pytest.mark.parametrize(("devices", "wires"), [(4, (0,)), (8, (0, 2))])
def test_transformations_around_an_exchange_within_groups(devices, wires, rng):
    initial = oracle.random_state(rng, 5)

    def derivatives(mesh):
        def model(w):
            circuit = qj.Circuit(5, qj.RY(w, wires))
            return qj.expval(circuit, [qj.Z(0), qj.X(2)], initial=initial, mesh=mesh)

        each = jax.vmap(jax.grad(lambda w: model(w).sum()))
        ways = [jax.jacrev(model), jax.jacfwd(model), jax.hessian(model), lambda w: each(w[None])]
        return jax.jit(lambda w: [way(w) for way in ways])(jnp.array(0.3))

    for found, expected in zip(derivatives(make_mesh(devices)), derivatives(None)):
        close(found, expected)
