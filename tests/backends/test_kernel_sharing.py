"""What keeps a first call short: fences that are no kernels, and few sizes of state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax as qj
from qjax._arrays.cpu_fence import cpu_fence
from qjax._backends.fused import assemble
from tests import oracle
from tests.oracle import close


def test_a_fence_parts_two_kernels_and_adds_none():
    def function(x):
        return jnp.cos(cpu_fence(jnp.sin(x).T))

    x = jax.device_put(np.arange(32.0).reshape(4, 8), jax.devices("cpu")[0])
    compiled = jax.jit(function).lower(x).compile()
    text = compiled.as_text()
    close(compiled(x), np.cos(np.sin(x).T))
    assert text.count(" fusion(") == 2
    assert " while(" not in text
    # The transpose is stored before the fence.
    assert "f64[8,4]{1,0} call(" in text


@pytest.mark.single
def test_a_large_circuit_adds_its_first_wires_at_once(rng, reached, monkeypatch):
    n, plans, plan_segments = 18, [], assemble.plan_segments

    def recording(program, conditions):
        plans.append(plan_segments(program, conditions))
        return plans[-1]

    monkeypatch.setattr(assemble, "plan_segments", recording)
    angles = rng.normal(size=(3, n))
    layers = [[qj.RY(row, range(n)), qj.CNOT(qj.chain(n))] for row in angles]
    state = qj.state(qj.Circuit(n, layers))

    first = plans[0][0].steps[0].group
    assert not first.ops
    assert 0 < len(first.fresh) < n
    expected, cnot = np.eye(1, 2**n)[0], np.eye(4)[[0, 1, 3, 2]]
    for row in angles:
        for wire, (cos, sin) in enumerate(zip(np.cos(row / 2), np.sin(row / 2))):
            expected = oracle.apply(np.array([[cos, -sin], [sin, cos]]), (wire,), expected)
        for pair in qj.chain(n):
            expected = oracle.apply(cnot, pair, expected)
    close(state, expected, 1e-6)
