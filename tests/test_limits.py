"""The limits that the docs state hold, and a process stays within its machine's."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax import RY, Circuit, X, Z, _caching
from qjax._arrays import memory
from qjax._program.program import Program
from tests.oracle import close, count_compiles

pytestmark = pytest.mark.single
KEY = jax.random.key(0)


def chain(n, angle):
    return Circuit(n, [RY(angle, range(n)), qj.CNOT(qj.ring(n))])


def _matrix(n):
    return qj.Hermitian(np.eye(4), (0, n - 1)) + qj.DiagonalObservable(np.ones(4), (1, n - 2))


VERBS = {
    "state": lambda c, **mesh: qj.state(c, **mesh)[0].real,
    "expval": lambda c, **mesh: qj.expval(c, [X(range(12)), _matrix(c.num_wires)], **mesh),
    "variance": lambda c, **mesh: qj.variance(c, [X(range(12)), _matrix(c.num_wires)], **mesh),
    "probs": lambda c, **mesh: qj.probs(c, (c.num_wires - 1, 0), **mesh),
    "sample": lambda c, **mesh: 1.0 * qj.sample(KEY, c, 10, **mesh),
}
ON_ONE_DEVICE = {
    "shots": lambda c: qj.expval(c, sum(X(range(30))), key=KEY, shots=10),
    "entropy": lambda c: qj.entropy(c, 3),
    "purity": lambda c: qj.purity(c, range(15)),
    "density_matrix": lambda c: qj.density_matrix(c, range(15))[0, 0].real,
    "bloch_vector": lambda c: qj.bloch_vector(c, 29),
    "fidelity": lambda c: qj.fidelity(c, qj.basis_state([1] * 30)),
    "postselect": lambda c: qj.postselect(qj.state(c), [0, 29], [0, 1])[1],
    "amplitudes": lambda c: qj.hadamard_test(qj.amplitudes(jnp.ones(3), 30), qj.state(c)),
}


def _lower_gradient(verb, n):
    gradient = jax.value_and_grad(lambda angle: verb(chain(n, angle)).sum())
    return jax.jit(gradient).trace(0.1).lower(lowering_platforms=("cuda",)).out_info


@pytest.mark.parametrize("name", VERBS | ON_ONE_DEVICE)
def test_thirty_wires_on_one_device(name):
    assert _lower_gradient((VERBS | ON_ONE_DEVICE)[name], 30)[1].shape == ()


@pytest.mark.parametrize("name", VERBS)
@pytest.mark.parametrize(("n", "devices"), [(33, 8), (40, 1024)])
def test_thirty_wires_on_each_device(name, n, devices):
    mesh = jax.sharding.AbstractMesh((devices,), ("state",), (jax.sharding.AxisType.Explicit,))
    verb = VERBS[name] if name != "state" else lambda c, mesh: qj.state(c, mesh=mesh).real
    gradient = jax.grad(lambda angle: verb(chain(n, angle), mesh=mesh).sum())
    assert jax.eval_shape(gradient, 0.1).shape == ()


def test_entropy_takes_a_few_copies_of_the_state():
    state = jax.ShapeDtypeStruct((1 << 18,), jnp.complex64)
    compiled = (
        jax.jit(jax.value_and_grad(lambda state: qj.entropy(state, 0))).lower(state).compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * 8 * 2**18


@pytest.mark.parametrize(("verb", "as_list"), [(qj.variance, True), (qj.expval, False)])
def test_memory_does_not_grow_with_the_observables(verb, as_list):
    def copies(count):
        matrices = [qj.Hermitian(np.eye(4), (wire, wire + 3)) for wire in range(count)]
        loss = jax.grad(lambda state: verb(state, matrices if as_list else sum(matrices)).sum())
        compiled = jax.jit(loss).lower(jax.ShapeDtypeStruct((1 << 18,), jnp.complex64)).compile()
        return compiled.memory_analysis().temp_size_in_bytes / (8 << 18)

    assert copies(8) < copies(3) + 1


# Memory


@pytest.fixture
def small_machine(monkeypatch):
    """A CPU whose memory holds four states of 10 wires."""
    monkeypatch.setattr(memory, "host_memory", lambda: 4 * 8 * 2**10)
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def _energy(angle, n=10, **options):
    # The S makes the state complex, where a real one would take half the memory.
    return qj.expval(Circuit(n, [chain(n, angle).gates, qj.S(0)]), sum(X(range(n))), **options)


def test_a_run_too_large_for_any_machine_is_refused():
    with pytest.raises(MemoryError, match=r"needs about 40960\.0 GiB.* has \d+\.\d GiB.*mesh="):
        jax.grad(lambda angles: jax.vmap(lambda a: _energy(a, 30))(angles).sum())(jnp.ones(1024))


@pytest.mark.usefixtures("small_machine")
def test_what_is_refused_follows_the_plan():
    assert np.isfinite(_energy(0.1))
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:4], ("state",))
    for too_large in (
        lambda: jax.grad(_energy)(0.1),
        lambda: jax.jit(jax.grad(_energy))(0.1),
        lambda: jax.vmap(_energy)(jnp.ones(2)),
        lambda: jax.jit(jax.hessian(lambda angles: _energy(angles, 8)))(jnp.ones(8)),
        lambda: jax.vmap(lambda c: qj.expval(chain(8, 0.1), c * X(7)))(jnp.ones(64)),
        lambda: qj.unitary(chain(10, 0.1)),
        lambda: _energy(0.1, 12, mesh=mesh),
    ):
        with pytest.raises(MemoryError, match="this machine has"):
            too_large()
    # Gates outside the light cone take no memory.
    close(jax.grad(lambda angle: qj.expval(Circuit(30, RY(angle, 0)), Z(0)))(0.0), 0)


@pytest.mark.usefixtures("small_machine")
def test_states_kept_for_a_gradient_count():
    def loss(matrix, times):
        gates = [qj.H(range(8)), qj.repeat(lambda: qj.Operator(matrix, 0), times=times)]
        return qj.expval(Circuit(8, gates), sum(X(range(8))))

    assert np.isfinite(jax.grad(loss)(jnp.eye(2), 2)).all()
    with pytest.raises(MemoryError, match="25 copies"):
        jax.grad(loss)(jnp.eye(2), 100)
    # Forward mode keeps none.
    assert np.isfinite(jax.jvp(lambda matrix: loss(matrix, 100), [jnp.eye(2)], [jnp.eye(2)])).all()


@pytest.mark.usefixtures("small_machine")
def test_lowering_is_not_refused():
    gradient = jax.jit(jax.grad(lambda angle: _energy(angle, 12)))
    assert gradient.lower(0.1).compile().memory_analysis().temp_size_in_bytes > 4 * 8 * 2**10
    assert jax.export.export(gradient, platforms=["cuda"])(0.1).platforms == ("cuda",)


# Caches


def _train(number):
    """The gradient of a circuit whose structure is its own."""
    circuit = lambda angle: Circuit(2, [RY(angle, 0), [qj.CZ((0, 1)), qj.SX(1)] * number])  # noqa: E731
    close(jax.grad(lambda angle: qj.expval(circuit(angle), Z(0)))(0.3), -np.sin(0.3), 1e-5)


def _count_programs():
    gc.collect()
    return sum(type(each) is Program for each in gc.get_objects())


@pytest.fixture
def empty_cache(monkeypatch):
    _caching._functions.cache_clear()
    monkeypatch.setattr(_caching, "_LATEST", 2)


@pytest.mark.skipif(not _caching.count_mappings(), reason="needs a list of mappings")
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only CPU programs are mapped")
@pytest.mark.usefixtures("empty_cache")
def test_old_programs_are_unmapped_and_a_steady_one_stays(monkeypatch, caplog):
    _train(0)
    before = _caching.count_mappings()
    _train(1)
    each = _caching.count_mappings() - before
    monkeypatch.setattr(_caching, "MAX_MAPPINGS", before + 2 * each)
    for number in range(2, 9):
        assert count_compiles(caplog, _train, number) > 0
        assert count_compiles(caplog, _train, 0) == 0
    assert _caching.count_mappings() < before + 4 * each
    assert count_compiles(caplog, _train, 1) > 0


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only CPU programs are mapped")
@pytest.mark.usefixtures("empty_cache")
def test_one_function_of_many_shapes_is_bounded_too(monkeypatch):
    double, counts = _caching.bounded_jit()(lambda x: 2 * x), []
    for name, value in {"MAX_MAPPINGS": 1, "_SPARE_MAPPINGS": 20, "_MANY_PROGRAMS": 2}.items():
        monkeypatch.setattr(_caching, name, value)
    monkeypatch.setattr(_caching._functions, "_others_mappings", 0)
    for size in range(2, 82):
        close(double(np.ones(size)), np.full(size, 2))
        counts.append(_caching.count_mappings())
    assert max(counts[40:]) <= max(counts[:40]) + 10


@pytest.mark.parametrize(("others", "kept"), [(0, 1), (100, 2)])
@pytest.mark.usefixtures("empty_cache")
def test_the_latest_go_too_unless_that_does_not_help(monkeypatch, others, kept):
    entries = _caching._functions._entries
    monkeypatch.setattr(_caching, "count_mappings", lambda: others + 10 * len(entries))
    monkeypatch.setattr(_caching, "MAX_MAPPINGS", 5)
    monkeypatch.setattr(_caching, "_SPARE_MAPPINGS", 10)
    monkeypatch.setattr(_caching._functions, "_others_mappings", 0)
    for size in range(5):
        _caching.bounded_jit()(lambda x: x + 1)(np.ones(size))
    assert len(entries) == kept


@pytest.mark.parametrize(("limit", "value"), [("MAX_FUNCTIONS", 3), ("MAX_SIZE", 100)])
@pytest.mark.usefixtures("empty_cache")
def test_plans_go_with_their_programs(monkeypatch, limit, value):
    monkeypatch.setattr(_caching, limit, value)
    before = _count_programs()
    for depth in range(30, 40):
        circuit = Circuit(1, [qj.H(0), qj.T(0)] * (depth // 2) + [qj.H(0)] * (depth % 2))
        jax.eval_shape(lambda circuit=circuit: qj.state(circuit))
    assert 2 <= _count_programs() - before <= 3


def test_clear_caches_releases_everything():
    _train(0)
    before = _count_programs()
    assert _caching._functions._entries
    jax.clear_caches()
    assert not _caching._functions._entries
    assert _count_programs() < before


def test_new_numbers_compile_nothing(caplog):
    def gradient(number):
        def loss(angle):
            circuit = Circuit(1, [RY(angle, 0), qj.RX(number, 0)])
            return qj.expval(circuit, number * Z(0) + X(0), key=KEY, shots=100)

        return jax.grad(loss)(0.3)

    assert count_compiles(caplog, gradient, 0.1) > 0
    assert count_compiles(caplog, gradient, 0.2) == 0
