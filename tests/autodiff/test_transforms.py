"""Nestings of JAX's transformations, against the same nesting of a dense model."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import checkpoint, grad, hessian, jacfwd, jacrev, jit, vmap

import qjax as qj
from qjax import _caching
from tests import oracle
from tests.oracle import close, count_compiles

TERMS = [(0.8, "ZX", (0, 1)), (-0.3, "Y", (1,))]


def model(w, x):
    layers = qj.repeat(lambda t: [qj.RY(t, 0), qj.CRX(x, (0, 1))], w)
    return qj.expval(qj.Circuit(2, layers), qj.PauliSum(TERMS))


def dense_model(w, x):
    def turn(angle, word, state):
        pauli = oracle.dense([(1, word, (0, 1))], 2)
        return jnp.cos(angle / 2) * state - 1j * jnp.sin(angle / 2) * (pauli @ state)

    def layer(state, t):
        return turn(-x / 2, "ZX", turn(x / 2, "IX", turn(t, "YI", state))), None

    state, _ = jax.lax.scan(layer, jnp.eye(4, dtype=complex)[0], w)
    return jnp.vdot(state, oracle.dense(TERMS, 2) @ state).real


def over_x(f):
    return vmap(f, (None, 0))


def summed(f):
    return lambda w, xs: jnp.sin(f(w, xs)).sum()


def scanned(f):
    return lambda w, xs: jax.lax.scan(lambda c, x: (f(w * c, x), None), 1.0, xs)[0]


def pushed(f):
    return lambda w, x: jax.jvp(f, (w, x), (w, x))[1]


def transposed(f):
    def run(w, xs):
        linear = jax.linearize(lambda w: f(w, xs[0]), w)[1]
        return jax.linear_transpose(vmap(linear), jnp.stack([w] * len(xs)))(xs)

    return run


W, XS = np.array([0.4, -1.1]), np.array([0.3, 1.7, -0.8])
BOTH = (0, 1)
NESTINGS = {
    "grad(vmap)": (lambda f: grad(summed(over_x(f)), BOTH), W, XS),
    "grad(vmap(jit))": (lambda f: grad(summed(over_x(jit(f))), BOTH), W, XS),
    "vmap(grad)": (lambda f: over_x(grad(f, BOTH)), W, XS),
    "vmap(grad(vmap))": (
        lambda f: vmap(grad(summed(over_x(f)), BOTH), (1, None)),
        np.outer(W, W),
        XS,
    ),
    "grad(vmap(vmap))": (
        lambda f: grad(summed(vmap(over_x(f), (0, None))), BOTH),
        np.outer(XS, W),
        XS,
    ),
    "jacrev(vmap)": (lambda f: jacrev(over_x(f), BOTH), W, XS),
    "jacfwd(vmap)": (lambda f: jacfwd(over_x(f), BOTH), W, XS),
    "vmap(jvp)": (lambda f: over_x(pushed(f)), W, XS),
    "grad(jvp)": (lambda f: grad(pushed(f)), W, 0.3),
    "hessian(vmap)": (lambda f: hessian(summed(over_x(f))), W, XS),
    "jacrev(jacrev)": (lambda f: jacrev(jacrev(f)), W, 0.3),
    "jacfwd(jacfwd)": (lambda f: jacfwd(jacfwd(f)), W, 0.3),
    "grad(scan)": (lambda f: grad(scanned(f), BOTH), W, XS),
    "grad(vmap(checkpoint))": (lambda f: grad(summed(over_x(checkpoint(f)))), W, XS),
    "transpose(vmap(linearize))": (transposed, W, XS),
    "hessian of a loop": (hessian, np.linspace(0, 1, 10), 0.3),
    "vmap of nothing": (lambda f: grad(summed(over_x(f))), W, XS[:0]),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_nesting(name):
    transform, *arguments = NESTINGS[name]
    actual, expected = (jit(transform(f))(*arguments) for f in (model, dense_model))
    chex.assert_trees_all_close(actual, expected, atol=1e-11, rtol=0)


def test_reverse_over_reverse_through_the_table_of_a_large_state(rng):
    specs = oracle.random_specs(rng, 14, 120, 2, ["RY", "DoubleExcitation", "PauliRot"], False)
    initial, target = oracle.random_state(rng, 14, (2,))

    def loss(angles):
        return jnp.vdot(target, qj.state(oracle.build(specs, 14, angles), initial)).real

    assert any(step.tabled for step in qj.plan(oracle.build(specs, 14, W)).steps)
    gradient = jit(grad(loss))
    expected = oracle.differences(lambda angles: gradient(angles)[0], W)
    close(jit(grad(lambda angles: grad(loss)(angles)[0]))(W), expected, 1e-8)


def test_the_reverse_rule_is_the_adjoint_sweep():
    assert "Role.BACKWARD" in str(jax.make_jaxpr(grad(model))(W, 0.3))


def test_gradient_of_the_initial_state_is_twice_the_adjoint_state(rng):
    specs = oracle.random_specs(rng, 3, 8, 2, ["RY", "CNOT", "IsingXX"])
    initial, upstream = oracle.random_state(rng, 3, (2,)), np.array([0.5, -2.0])
    circuit = oracle.build(specs, 3, W)
    found = grad(lambda s: qj.expval(circuit, qj.PauliSum(TERMS), initial=s) @ upstream)(initial)
    u = np.stack([oracle.run(specs, 3, W, column) for column in np.eye(8) + 0j], axis=1)
    close(qj.unitary(circuit), u)
    close(
        found.conj(),
        2 * upstream[:, None] * (initial @ (u.conj().T @ oracle.dense(TERMS, 3) @ u).T),
    )


@pytest.mark.parametrize("width", [2, 5])
def test_gradient_of_a_unitary_matrix(width, rng):
    target, wires = oracle.random_state(rng, 5), tuple(map(int, rng.permutation(5)[:width]))
    before = oracle.run([oracle.Spec("H", (q,)) for q in range(5)], 5, [])

    def loss(params):
        gate = qj.Operator(qj.unitary_from(params), wires, unitary=True)
        return jnp.vdot(target, qj.state(qj.Circuit(5, [qj.H(range(5)), gate]))).imag

    def reference(params):
        matrix = oracle.expm((1j * (params + params.T) + params - params.T) / 2)
        return np.vdot(target, oracle.apply(matrix, wires, before)).imag

    oracle.check_gradient(loss, reference, rng.normal(size=(2**width,) * 2))


@pytest.mark.parametrize(
    ("function", "x"), [(model, 0.3), (grad(model), 0.3), (grad(summed(over_x(model))), XS)]
)
def test_a_second_call_without_jit_compiles_nothing(function, x, caplog):
    _caching._functions.cache_clear()
    assert count_compiles(caplog, function, W, x) > 0
    assert count_compiles(caplog, function, 2 * W, 2 * x) == 0


@pytest.mark.parametrize("gates", [[qj.RX(0.3, 0), qj.CNOT((0, 1))], qj.MuxRZ([0.2, 0.9], [0], 1)])
def test_linear_transpose_and_gmres_through_a_circuit(gates, rng):
    circuit, target = qj.Circuit(2, gates), jnp.asarray(oracle.random_state(rng, 2))
    matrix = np.asarray(qj.unitary(circuit))

    def apply(state):
        return qj.state(circuit, state)

    close(jax.linear_transpose(apply, target)(target)[0], matrix.T @ target)
    solution, _ = jax.scipy.sparse.linalg.gmres(apply, target, tol=1e-12)
    close(solution, np.linalg.solve(matrix, target), 1e-9)
    _, pull = jax.vjp(apply, target)
    close(jax.linear_transpose(pull, target)((target,))[0], matrix @ target)


def test_linear_transpose_refuses_angles():
    with pytest.raises(TypeError, match=r"linear only from its initial state.*jax\.vjp"):
        jax.linear_transpose(lambda t: qj.state(qj.Circuit(1, qj.RX(t, 0))), 0.1)(jnp.ones(2) + 0j)


@pytest.mark.single
def test_double_precision_inside_jit():
    @jax.jit
    def errors():
        with jax.enable_x64(True):
            circuit = lambda t: qj.Circuit(2, [qj.RY(t, 0), qj.IsingZZ(0.0, (0, 1))])  # noqa: E731
            value, slope = jax.value_and_grad(lambda t: qj.expval(circuit(t), qj.Z(0)))(0.3)
            return jnp.array([value - np.cos(0.3), slope + np.sin(0.3)]).astype(jnp.float32)

    @jax.jit
    def bits(key):
        with jax.enable_x64(True):
            return qj.sample(key, qj.Circuit(2, qj.RY(np.pi, 0)), 1)

    close(errors(), [0, 0])
    close(bits(jax.random.key(0)), [[1, 0]])


def test_functions_of_states_take_a_symbolic_batch():
    def overlaps(states):
        pairs = qj.kernel_matrix(lambda state: state, states)
        return pairs.sum() + qj.fidelity(states, states) + qj.hadamard_test(states, states)

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4"), jnp.float64)
    close(jax.export.export(jax.jit(overlaps))(shape).call(np.eye(3, 4)), [5, 5, 5])


def test_a_symbolic_batch_is_refused():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch"), jnp.float32)
    model = jax.vmap(lambda t: qj.expval(qj.Circuit(1, qj.RY(t, 0)), qj.Z(0)))
    with pytest.raises(TypeError, match=r"symbolic size batch.*fixed batch"):
        jax.export.export(jax.jit(model))(shape)
