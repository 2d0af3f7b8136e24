"""qjax, written as its README teaches: layer calls, in a Python loop or under `repeat`."""

import functools

import jax
import numpy as np

import qjax as qj
from benchmarks.simulators.jitted import jitted_call, run_to_end


def _layers(block, x, row):
    gates, start = [], 0
    for layer in block:
        angles = []
        for _ in range(layer.num_angles):
            if layer.angles == "data":
                angles.append(x)
            else:
                angles.append(
                    row[start] if layer.stride == 1 else row[start : start + layer.stride]
                )
            start += layer.stride
        gates.append(
            getattr(qj, layer.name)(*angles, *[layer.word] * bool(layer.word), layer.wires)
        )
    return gates


def circuit(workload, weights, x, use_repeat=False):
    if workload.is_uccsd:
        moves = [gate.wires for gate in workload.gates() if gate.angles]
        wires, electrons = range(workload.wires), workload.molecule.electrons
        return qj.Circuit(workload.wires, qj.templates.uccsd(weights[0], wires, electrons, moves))
    if use_repeat:
        blocks = qj.repeat(functools.partial(_layers, workload.blocks[0], x), weights)
    else:
        blocks = [_layers(block, x, weights[index]) for index, block in enumerate(workload.blocks)]
    return qj.Circuit(workload.wires, [_layers(workload.prefix, x, None), blocks])


def _run(workload, task, source, initial, key):
    if task == "unitary":
        return qj.unitary(source)
    if task == "sample":
        return qj.sample(key, source, workload.shots, initial=initial)
    if task in ("state", "probs"):
        return getattr(qj, task)(source, initial=initial)
    if workload.as_vector:
        each = [qj.PauliSum([(1.0, *term[1:])]) for term in workload.terms]
        coefficients = np.array([term[0] for term in workload.terms], np.float32)
        return qj.expval(source, each, initial=initial) @ coefficients
    return qj.expval(source, qj.PauliSum(workload.terms), initial=initial)


def _eager_call(workload, task):
    """Outside `jit`, with the circuit built beforehand, as the peers' are."""
    if task in ("gradient", "expval") or (workload.batch > 1 and not workload.amplitude_inputs):
        raise NotImplementedError("it is timed on the forward jobs of one circuit")
    weights, data = workload.inputs()
    source = circuit(workload, weights, data[0])
    initial = jax.device_put(data) if workload.amplitude_inputs else None
    return functools.partial(run_to_end, _run, workload, task, source, initial, jax.random.key(0))


def prepare(workload, task, use_repeat=False, eager=False):
    if use_repeat and not workload.is_periodic:
        raise NotImplementedError("its layers differ")
    if eager:
        return _eager_call(workload, task)

    def one_sample(weights, x):
        source = circuit(workload, weights, x, use_repeat)
        initial = x if workload.amplitude_inputs else None
        key = jax.random.key(0) if task == "sample" else None
        return _run(workload, task, source, initial, key)

    return jitted_call(workload, task, one_sample)
