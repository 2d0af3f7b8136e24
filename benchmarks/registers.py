"""Multiplexers, circulants and composed layers beside fastQML, on the CPU.

Run `python -m benchmarks.registers [workload ...]`. fastQML runs eagerly and under
`torch.compile`, by each method that it has, and its fastest is the one compared. If PyTorch
cannot be installed beside this JAX, `--peer-python` names the Python that runs fastQML.
"""

import argparse
import functools
import pickle
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.register_workloads import REGISTERS, Lattice, Multiplexer
from benchmarks.timing import time_isolated

_CHECKED_ROWS = 4
_MAX_DENSE_SIDE = 16  # the matrix of the next size up takes 2 GiB


def _prepare_qjax(workload):
    import jax

    function, inputs = jax.jit(workload.function()), jax.device_put(workload.inputs())

    def call():
        result = jax.block_until_ready(function(*inputs))
        checked = result[1][1] if getattr(workload, "gradient", False) else result
        return np.asarray(checked)[:_CHECKED_ROWS].copy()

    return call


def _fastqml_function(workload, method, arrays):
    """A function of the real and imaginary parts of the states, and its further arguments."""
    from fastqml import circulant, register_ops

    if isinstance(workload, Multiplexer):
        sizes = {"target": 0, "nq": workload.wires, "select_bits": workload.select}
        return functools.partial(register_ops.apply_mux_ry_rz, **sizes), arrays
    if not isinstance(workload, Lattice):
        return register_ops.apply_dense, arrays
    plan = circulant.circulant_plan(workload.side, workload.side, "cpu")
    if method == "dense":  # the matrix is built before the timing starts
        return register_ops.apply_dense, circulant.circulant_dense(*arrays, plan)
    return functools.partial(circulant.circulant_apply_k, plan=plan), arrays


def _prepare_fastqml(workload, method, compiled):
    import torch

    parts = ((a.real, a.imag) if np.iscomplexobj(a) else (a,) for a in workload.inputs())
    real, imaginary, *arrays = (torch.from_numpy(a.copy()) for part in parts for a in part)
    apply, arrays = _fastqml_function(workload, method, arrays)
    inputs = [real, imaginary, *arrays]
    forward = torch.compile(apply) if compiled else apply
    if not getattr(workload, "gradient", False):
        return lambda: torch.complex(*(x[:_CHECKED_ROWS] for x in forward(*inputs))).numpy()

    cotangent, inputs = (real.detach(), imaginary.detach()), [x.requires_grad_() for x in inputs]

    def call():
        by_ry = torch.autograd.grad(forward(*inputs), inputs, cotangent)[2]
        return by_ry[:_CHECKED_ROWS].clone().numpy()

    return call


def _load_qjax():
    return _prepare_qjax


def _load_fastqml():
    return _prepare_fastqml


def _methods(workload):
    if isinstance(workload, Lattice):
        return ["k-space"] + ["dense"] * (workload.side <= _MAX_DENSE_SIDE)
    return [""]


def _time_fastqml(name):
    """The timing of each way to run it, by its label."""
    workload, timings = REGISTERS[name], {}
    for method in _methods(workload):
        for compiled in (False, True):
            label = f"fastQML {'compiled' if compiled else 'eager'} {method}"
            timings[label] = time_isolated(_load_fastqml, workload, method, compiled)
    return timings


def save_fastqml_timings(name, path):
    Path(path).write_bytes(pickle.dumps(_time_fastqml(name)))


def _time_fastqml_in(python, name):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "timings"
        call = f"save_fastqml_timings({name!r}, {str(path)!r})"
        program = f"from benchmarks import registers; registers.{call}"
        subprocess.run([python, "-c", program], cwd=Path(__file__).parents[1], check=True)
        return pickle.loads(path.read_bytes())


def compare(name, peer_python=None):
    ours = time_isolated(_load_qjax, REGISTERS[name])
    if ours.failure:
        raise SystemExit(f"{name}: qjax {ours.failure}")
    print(f"{name}\n  {'qjax':<28}{ours.seconds * 1e3:8.2f} ms", flush=True)
    timings = _time_fastqml_in(peer_python, name) if peer_python else _time_fastqml(name)
    times = []
    for label, theirs in timings.items():
        if theirs.failure:
            print(f"  {label:<28}{theirs.failure}")
            continue
        np.testing.assert_allclose(ours.result, theirs.result, atol=1e-5)
        print(f"  {label:<28}{theirs.seconds * 1e3:8.2f} ms")
        times.append(theirs.seconds)
    if times:
        print(f"  {'speed-up over its best':<28}{min(times) / ours.seconds:8.2f} ×")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(REGISTERS)}")
    parser.add_argument("--peer-python", help="a Python that has fastQML, and qjax on any JAX")
    options = parser.parse_args()
    names = options.workloads or REGISTERS
    if unknown := set(names) - set(REGISTERS):
        parser.error(f"unknown workload {min(unknown)}; choose from {', '.join(REGISTERS)}")
    for name in names:
        compare(name, options.peer_python)


if __name__ == "__main__":
    main()
