"""The stated limits hold, and work grows no faster than its job."""

import collections
import functools
import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax import templates
from tests import oracle
from tests.oracle import close

WIDEST = 62

# Each makes gates on n wires from one traced number.
TEMPLATES = {
    "angle_embedding": lambda t, n: templates.angle_embedding(jnp.full(n, t)),
    "iqp_embedding": lambda t, n: templates.iqp_embedding(jnp.full(n, t), repeats=2**31 - 1),
    "data_reuploading": lambda t, n: templates.data_reuploading(
        jnp.full(n, t), jnp.full((2, n, 3), t)
    ),
    "basic_entangler": lambda t, n: templates.basic_entangler(jnp.full((2, n), t)),
    "strongly_entangling": lambda t, n: templates.strongly_entangling(jnp.full((2, n, 3), t)),
    "hardware_efficient": lambda t, n: templates.hardware_efficient(jnp.full((2, 2, n), t)),
    "simplified_two_design": lambda t, n: templates.simplified_two_design(
        jnp.full(n, t), jnp.full((2, n - 1, 2), t)
    ),
    "qcnn": lambda t, n: templates.qcnn(jnp.full((6, 18), t), range(n)),
    "block_encoding": lambda t, n: templates.block_encoding(
        *(jnp.full(shape, t) for shape in [(2, n), (2, n - 1), (2, n - 2), n])
    ),
    "qft": lambda t, n: templates.qft(range(n)),
    "trotter": lambda t, n: templates.trotter(templates.ising(n, t), t, 2**31 - 1, order=8),
    "heisenberg": lambda t, n: templates.trotter(templates.heisenberg(n, t), t),
    "qaoa": lambda t, n: templates.qaoa(templates.maxcut(qj.ring(n), t), [t], [t]),
    "uccsd": lambda t, n: templates.uccsd(
        jnp.full(len(templates.excitations(1, n)), t), range(n), electrons=1
    ),
    "fermionic_excitation": lambda t, n: templates.fermionic_excitation(t, (0, n - 1)),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_is_built_at_the_widest_and_refused_past_it(name):
    circuit = jax.eval_shape(lambda t: qj.Circuit(WIDEST, TEMPLATES[name](t, WIDEST)), 0.1)
    assert circuit.num_gates >= WIDEST - 1
    with pytest.raises(ValueError, match="62 wires"):
        jax.eval_shape(lambda t: TEMPLATES[name](t, WIDEST + 1), 0.1)


def test_a_billion_wires_are_refused_before_they_are_listed():
    with pytest.raises(ValueError, match="62 wires"):
        templates.qft(range(10**9))


def test_the_widest_dense_observable_is_a_short_program():
    def matrix(m):
        return qj.matrix(qj.Hermitian(m, range(14)) @ qj.Z(0), 14)

    traced = jax.make_jaxpr(matrix)(jax.ShapeDtypeStruct((2**14, 2**14), np.complex64))
    assert len(traced.eqns) < 1000
    assert sum(np.size(constant) for constant in traced.consts) < 2**20


def test_traced_arithmetic_on_a_long_sum_is_a_short_program(rng):
    terms = oracle.random_terms(rng, 3, 40)
    h = sum(qj.PauliSum([term]) for term in terms)

    def square(scale):
        scaled = scale * h
        return qj.matrix(scaled @ scaled + scaled, 3)

    assert len(jax.make_jaxpr(square)(0.5).eqns) < 100
    dense = 0.5 * oracle.dense(terms, 3)
    close(jax.jit(square)(0.5), dense @ dense + dense, 1e-10)


def test_long_chains_of_additions_keep_their_order_and_pickle():
    angles = list(map(float, range(3000)))
    h = sum(angle * qj.Z(0) for angle in angles)
    pieces = [qj.Circuit(1, qj.RX(angle, 0)) for angle in angles]
    added = functools.reduce(operator.add, pieces)
    nested = functools.reduce(lambda a, b: qj.Circuit(1, [a, b]), pieces)
    for total in h, added, nested:
        assert jax.tree.leaves(pickle.loads(pickle.dumps(total))) == angles


def test_a_wider_circuit_inside_a_narrower_one_is_checked():
    assert qj.Circuit(1, qj.Circuit(3, qj.X(0))).num_gates == 1
    with pytest.raises(ValueError, match="out of range"):
        qj.Circuit(1, qj.Circuit(3, qj.X(2)))


@pytest.mark.parametrize(
    ("ranges", "period"), [([1, 1, 2] * 3 + [1], 3), ([1, 2, 1, 1] * 2, 4), ([2] * 5, 1)]
)
def test_cycling_ranges_become_a_repeat(ranges, period):
    loop, _ = templates.strongly_entangling(np.ones((len(ranges), 3, 3)), ranges=ranges)
    assert loop.times == len(ranges) // period


@pytest.mark.parametrize("shape", [(70_000, 3), (50, 0), (0, 2), (50, 9), (50, 64), (50, 70)])
def test_counts(shape, rng):
    bits = (rng.random(shape) < 0.03).astype(np.int32)
    expected = collections.Counter("".join(map(str, row)) for row in bits.tolist())
    assert list(qj.counts(bits).items()) == sorted(expected.items())


def test_counts_checks_every_row():
    bits = np.zeros((70_000, 2), int)
    bits[-1, 0] = -1
    with pytest.raises(ValueError, match="bits 0 and 1"):
        qj.counts(bits)


def test_the_probabilities_of_too_many_bits_are_refused():
    names = [f"bit{index}" for index in range(31)]
    circuit = qj.Circuit(1, [qj.H(0), *(qj.Measure(0, name) for name in names)])
    with pytest.raises(ValueError, match="at most 30 wires and bits, but got 31"):
        qj.probs(circuit, names)
