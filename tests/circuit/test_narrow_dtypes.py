"""Numbers of a narrow dtype give what the same numbers give as Python floats."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax import templates
from qjax._api.flax_layer import map_samples
from qjax._circuit.values import widen
from tests import oracle
from tests.oracle import close

# In each, a product, a sum, a double or a negative wraps or rounds.
NARROW = [
    np.array([201, 13], np.uint8),
    np.array([-128, 101], np.int8),
    np.array([201, 199], np.int16),
    np.array([True, True]),
    np.array([33.1, 7.3], np.float16),
    np.array([33.25, 7.3], jnp.bfloat16),
]
ZZ, X0, X1, Z0 = (oracle.dense([(1, word, (0, 1))], 2) for word in ("ZZ", "XI", "IX", "ZI"))


def each_kind(function, x):
    """The results for a NumPy, a JAX and a traced array."""
    return [function(x), function(jnp.asarray(x)), jax.jit(function)(x)]


@pytest.mark.single
@pytest.mark.parametrize("x", NARROW, ids=lambda x: str(x.dtype))
def test_templates_compute_their_angles_in_wide_floats(x):
    def angles(x):
        table = qj.DiagonalObservable(x, 0) * x[1]
        gates = [
            templates.iqp_embedding(x),
            templates.trotter(x[0] * qj.X(0) + table, x[1], steps=3, order=2),
            templates.qaoa(templates.maxcut(qj.chain(3), x), x, x),
            qj.PauliRot(x[0], "", ()),
        ]
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(gates)])

    expected = angles(x.astype(float))
    for found in each_kind(angles, x):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.single
@pytest.mark.parametrize("x", NARROW, ids=lambda x: str(x.dtype))
def test_observables_compute_their_coefficients_in_wide_floats(x):
    def matrix(x):
        words = qj.PauliSum.from_words(x, ["ZI", "ZZ"], (0, 1))
        scaled = x[0] * (x[1] * qj.X(0)) + qj.X(1) / x[1] - x[0]
        return qj.matrix(words @ words + scaled + templates.ising(2, x[0], x), 2)

    a, b = x.astype(float)
    expected = (a * Z0 + b * ZZ) @ (a * Z0 + b * ZZ) + a * b * X0 + X1 / b - a * np.eye(4)
    expected -= a * ZZ + a * X0 + b * X1
    for found in each_kind(matrix, x):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.single
@pytest.mark.parametrize("x", [NARROW[0], NARROW[-1]], ids=lambda x: str(x.dtype))
def test_gates_take_narrow_angles_and_matrices(x):
    def state(x):
        flip = np.eye(2)[::-1].astype(x.dtype)
        gates = [qj.RY(x[0], 0), qj.Operator(flip, 0), qj.Diagonal([x[1], 300.3], [0])]
        return qj.state(qj.Circuit(1, gates))

    a, b = x.astype(float)
    expected = np.array([np.sin(a / 2), np.cos(a / 2)]) * np.exp(1j * np.array([b, 300.3]))
    close(state(x), expected, 1e-4)
    close(jax.jit(state)(x), expected, 1e-4)


@pytest.mark.single
def test_products_of_32_bit_integers_do_not_overflow():
    x = np.array([2**17, 2**16], np.int32)
    product = lambda x: qj.matrix(x[0] * qj.Z(0) * x[1], 1)[0, 0]  # noqa: E731
    close(each_kind(product, x), [2.0**33] * 3)
    close(qj.expval(qj.Circuit(1), qj.Hermitian(np.diag([2**40, 0]), 0)), 2.0**40)
    assert qj.grid(np.uint8(2), np.uint8(200))[-1] == (199, 399)


def test_widened_integers_have_no_say_in_the_precision():
    x = np.array([3, 2], np.uint8)
    for features in x, jnp.asarray(x):
        gates = templates.iqp_embedding(features)
        double, single = (qj.Circuit(2, [gates, qj.RX(t, 0)]) for t in (0.1, np.float32(0.1)))
        assert jax.eval_shape(lambda c=double: qj.state(c)).dtype == np.complex128
        assert jax.eval_shape(lambda c=single: qj.state(c)).dtype == np.complex64
    assert widen(x, keep_integers=True).dtype == np.int32


@pytest.mark.single
@pytest.mark.parametrize("x", NARROW, ids=lambda x: str(x.dtype))
def test_a_flax_layer_widens_its_inputs_and_weights(x):
    weight = jnp.asarray(1.1, jnp.bfloat16)
    found = map_samples(lambda w, x: x[0] * x[1] * (w * w), weight, x[None], 1)
    np.testing.assert_allclose(found, [x.astype(float).prod() * float(weight) ** 2], rtol=1e-6)
