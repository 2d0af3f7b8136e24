import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax._backends.fused import evolve
from qjax._backends.fused.planner.search import plan_segments
from tests import oracle


def kinds(n, gates, **options):
    return [step.kind for step in qj.plan(qj.Circuit(n, gates), **options).steps]


def test_a_layer_written_gate_by_gate_is_a_few_windows():
    gates = [gate(0.1, q) for gate in (qj.RY, qj.RZ, qj.RX) for q in range(16)]
    assert kinds(16, gates) in (["window"] * 3, ["window"] * 4)


def test_runs_of_one_kind_are_one_step(rng):
    start = qj.H(range(14))
    flips = oracle.random_specs(rng, 14, 60, 1, ["CNOT", "SWAP", "X"], modifiers=False)
    assert kinds(14, [start, [spec.gate([]) for spec in flips]]).count("permutation") == 1
    phases = [qj.IsingZZ(0.1, qj.all_pairs(14)), qj.CZ(qj.ring(14)), qj.MultiRZ(0.2, range(14))]
    assert [kind for kind in kinds(14, [start, phases]) if kind != "window"] == ["diagonal"]


def test_gates_on_the_same_wires_fuse_across_layers():
    layer = [qj.RY(0.1, (3, 4, 5)), qj.CRX(0.2, [(3, 4), (4, 5)])]
    assert kinds(18, [layer] * 5, batch=256) == ["window"]


def test_a_plan_accounts_for_every_gate_and_prints():
    layer = lambda w: [qj.Rot(w, w, w, range(10)), qj.CNOT(qj.ring(10))]  # noqa: E731
    circuit = qj.Circuit(10, [qj.Operator(np.diag([1, 2]), 0), qj.repeat(layer, jnp.ones(1000))])
    plan = qj.plan(circuit, batch=8, platform="cuda")
    assert [step.kind for step in plan.steps] == ["register", "repeat"]
    assert sum(step.gates for step in plan.steps) == circuit.num_gates
    assert (plan.state_bytes, plan.kept_states) == (8 * 16 * 2**10, 1)
    assert all(word in str(plan) for word in ("kind", "gates", "wires", "memory", "128 KiB"))


def lowered_size(function, *arguments):
    return len(jax.jit(jax.grad(function)).lower(*arguments).as_text().splitlines())


def test_the_program_does_not_grow_with_depth():
    def loss(weights):
        layers = qj.repeat(lambda w: [qj.RY(w, range(8)), qj.CNOT(qj.ring(8))], weights)
        return qj.expval(qj.Circuit(8, layers), qj.Z(0))

    sizes = [lowered_size(loss, jnp.ones((depth, 8))) for depth in (10, 100, 1000)]
    assert max(sizes) < 1.2 * min(sizes)


def test_an_irregular_circuit_is_a_table(rng):
    def size(count):
        specs = oracle.random_specs(rng, 10, count, 1, ["CRY", "CNOT", "H"], modifiers=False)
        return lowered_size(lambda t: qj.expval(oracle.build(specs, 10, [t]), qj.Z(0)), 0.3)

    assert size(3000) < 2 * size(600)


def test_a_hamiltonian_is_a_table(rng):
    def size(count):
        hamiltonian = qj.PauliSum(oracle.random_terms(rng, 12, count))
        return lowered_size(
            lambda t: qj.expval(qj.Circuit(12, qj.RY(t, range(12))), hamiltonian), 0.3
        )

    assert size(2000) < 2 * size(500) < 10_000


def test_bad_plans():
    with pytest.raises(ValueError, match="platform must be one of"):
        qj.plan(qj.Circuit(1), platform="quantum")
    with pytest.raises(ValueError, match="batch must be at least 1"):
        qj.plan(qj.Circuit(1), batch=0)
    with pytest.raises(TypeError, match="function of one sample"):
        qj.plan(qj.Circuit(1), data=np.ones(3))
    with pytest.raises(ValueError, match="first axes of one length"):
        qj.plan(lambda x: qj.Circuit(1), data=(np.ones(3), np.ones(4)))
    with pytest.raises(ValueError, match=r"at most 30.*mesh="):
        qj.plan(qj.Circuit(31))


def model(weights, x):
    layers = [qj.RX(2 * x[:6], range(6)), qj.RY(weights, range(6)), qj.CNOT(qj.chain(6))]
    return qj.Circuit(6, layers)


def test_a_plan_with_data_and_an_observable_is_the_one_that_runs(monkeypatch):
    ran, assemble = [], evolve.assemble
    monkeypatch.setattr(evolve, "assemble", lambda *both: ran.append(both) or assemble(*both))
    weights, xs = jnp.ones(6), np.ones((80, 7))
    plan = qj.plan(lambda x: model(weights, x), platform="cpu", data=xs, observable=qj.Z(2))
    jax.jit(jax.vmap(lambda x: qj.expval(model(weights, x), qj.Z(2)))).trace(xs).lower(
        lowering_platforms=("cpu",)
    )
    groups = [placed.group for segment in plan_segments(*ran[0]) for placed in segment.steps]
    expected = [(group.kind.name, group.wires) for group in groups if group.ops]
    assert [(step.kind, step.wires) for step in plan.steps] == expected
    # Only the three wires of the light cone are held, and their first gates make a product.
    assert (plan.batch, plan.state_bytes) == (80, 80 * 16 * 2**3)
    assert [step.gates for step in plan.steps if step.kind == "product"] == [6]
    jitted = qj.plan(lambda x: jax.jit(model)(weights, x), None, "cpu", data=xs, observable=qj.Z(2))
    assert jitted == plan
    assert "product" not in kinds(6, model(weights, xs[0]), batch=80)


def test_a_plan_names_its_back_end():
    circuit, states = qj.Circuit(4, qj.MuxRY(np.ones(4), (0, 1), 2)), np.ones((3, 16))
    assert qj.plan(circuit).backend == "fused"
    direct = qj.plan(circuit, platform="cpu", initial=states)
    assert (direct.backend, direct.batch) == ("direct", 3)
    assert [(step.kind, step.method) for step in direct.steps] == [("multiplexer", "XLA")]
    assert "by the direct back end" in repr(direct)


def test_a_plan_for_a_mesh_has_the_exchanges_that_run():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:4], ("state",))
    circuit = qj.Circuit(6, [qj.RY(0.1, range(6)), qj.CNOT(qj.ring(6))])
    plan = qj.plan(circuit, mesh=mesh, platform="cpu")
    exchanges = [step.kind for step in plan.steps].count("exchange")
    lowered = jax.jit(lambda: qj.state(circuit, mesh=mesh)).lower().as_text()
    assert exchanges == lowered.count("stablehlo.all_to_all") > 0
    assert (plan.backend, plan.state_bytes) == ("sharded", 16 * 2**4)
