"""A name changes nothing but the diagram."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax._program.program import pack_circuit
from tests.oracle import close


def unnamed(label, gates):
    return gates


def layered(name, w):
    def layer(row):
        return name("layer", [qj.RY(row, (0, 1)), name("link", qj.CNOT((0, 1)))])

    loop = name("loop", qj.repeat(layer, w))
    pair = name("pair", qj.Circuit(2, [qj.H(0), loop]))
    turns = name("turns", (qj.RX(w[0, 0], wire) for wire in range(2)))
    return qj.Circuit(
        3, [turns, qj.ctrl(qj.adjoint(pair), 2, 0), pair.on((2, 1)), name("none", [])]
    )


def noisy(circuit):
    return qj.add_noise(circuit, lambda name, wires: qj.BitFlip(0.1, wires))


@pytest.mark.parametrize(
    "change", [lambda c: c, noisy, lambda c: c.with_angles(2 * c.angles), qj.adjoint]
)
def test_the_program_and_the_opened_diagram_are_the_same(change):
    w = np.arange(6.0).reshape(3, 2)
    plain, named = (change(layered(name, w)) for name in (unnamed, qj.named))
    named = pickle.loads(pickle.dumps(named))
    (expected, expected_operands), (found, operands) = map(pack_circuit, (plain, named))
    assert found == expected
    close(np.concatenate(operands, axis=None), np.concatenate(expected_operands, axis=None))
    assert (named.num_gates, named.depth) == (plain.num_gates, plain.depth)
    assert qj.draw(named, expand=True) == qj.draw(plain) != qj.draw(named)


def test_a_batch_of_named_dynamic_circuits_runs():
    def make(t):
        measure = qj.named("read", [qj.RY(t, 0), qj.Measure(0, "m")])
        return qj.Circuit(2, [measure, qj.named("copy", qj.cond("m", qj.named("flip", qj.X(1))))])

    ts = jnp.array([0.3, 1.1])
    close(jax.jit(jax.vmap(lambda c: qj.expval(c, qj.Z(1))))(jax.vmap(make)(ts)), np.cos(ts))


def test_an_export_is_the_same():
    pytest.importorskip("qiskit")
    w = np.ones((2, 2))
    assert qj.to_qiskit(layered(qj.named, w)) == qj.to_qiskit(layered(unnamed, w))
