"""The public converters. Each imports its optional package when it is called."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from qjax._circuit.circuit import Circuit
from qjax._interop.extras import require


def from_pennylane(x: Any, wire_order: Iterable[Hashable] | None = None) -> Any:
    """A PennyLane object in qjax's terms. Templates are decomposed.

    | Argument | Result |
    |---|---|
    | A tape, a list of operators or one gate | A `Circuit` |
    | A Hamiltonian or another observable | An `Observable` |
    | A quantum function | A function of the same arguments that returns a `Circuit` |
    | A QNode | A function of the same arguments that returns its measurements |

    JAX can trace both kinds of function. Label `i` is wire `i`, unless `wire_order` or a QNode's
    device lists the labels.

    >>> import pennylane as qml
    >>> qj.from_pennylane([qml.H("a"), qml.CNOT(["a", "b"])], wire_order=["a", "b"]).gates
    (H(wires=0), CNOT(wires=(0, 1)))
    """
    require("pennylane", "pennylane")
    from qjax._interop.pennylane.reader import read_pennylane

    return read_pennylane(x, wire_order)


def from_qiskit(x: Any, noise_model: Any = None) -> Any:
    """A `Circuit` from a `QuantumCircuit` or a gate, or an `Observable` from a `SparsePauliOp`.

    Qubit `i` is wire `i`. A circuit with unbound parameters gives a function from one vector,
    ordered as `x.parameters`, to a `Circuit`. A transpiled circuit keeps its physical qubits, so
    call `apply_layout` on its observables.

    A circuit that tests a bit, or acts on a measured qubit, keeps all its measurements, in bits
    named like "c[0]". Any other drops them.

    Aer's errors in the circuit become channels. So do those that an Aer `noise_model` has for the
    circuit's instructions, with its readout errors on the qubits that the circuit measures.

    >>> from qiskit.quantum_info import SparsePauliOp
    >>> qj.from_qiskit(SparsePauliOp("ZX", 0.5))
    0.5 X0 Z1
    """
    require("qiskit", "qiskit")
    from qjax._interop.qiskit.reader import read_qiskit

    if noise_model is None:
        return read_qiskit(x)
    require("qiskit_aer", "aer")
    from qjax._interop.qiskit.noise_model import ModelErrors

    return read_qiskit(x, ModelErrors(noise_model))


def to_qiskit(circuit: Circuit) -> Any:
    """The `QuantumCircuit` of the same unitary, phase included, with wire `i` as qubit `i`.

    `Measure`, `cond` and `Reset` are exported. `postselect` and any other channel are refused.

    >>> dict(qj.to_qiskit(qj.Circuit(3, qj.H(range(3)))).count_ops())
    {'h': 3}
    """
    require("qiskit", "qiskit")
    from qjax._interop.qiskit.writer import write

    return write(circuit)


def from_qasm(text: str) -> Any:
    """The `Circuit` of an OpenQASM 2 or 3 program. Wires follow the declared registers in order.

    A program with `input` angles gives a function of one vector of them, sorted by name.
    Measurements are kept or dropped as in `from_qiskit`. It also reads what Qiskit, Cirq,
    PennyLane, tket and Braket export where that departs from the specification.

    >>> qj.from_qasm('OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; h q;').gates
    (H(wires=0), H(wires=1))
    """
    if not isinstance(text, str):
        raise TypeError(
            f"text must be an OpenQASM program as a str, but got {type(text).__name__}. "
            "Use load_qasm for a file."
        )
    require("qiskit", "qiskit")
    from qjax._interop.qasm.reader import loads

    return loads(text)


def load_qasm(path: str | os.PathLike[str]) -> Any:
    """`from_qasm` of a file. An OpenQASM 2 file may include others from its folder."""
    if isinstance(path, str) and ";" in path and not os.path.exists(path):
        raise ValueError(
            f"path must name a file, but got a program: {path[:40]!r}. Use from_qasm for text."
        )
    require("qiskit", "qiskit")
    from qjax._interop.qasm.reader import load

    return load(Path(path))


def to_qasm(circuit: Circuit, version: int = 2) -> str:
    """OpenQASM of the version's standard gates alone. Only version 3 holds the global phase.

    Version 2 holds a `cond` only if its bits are of one register, as "c[0]" and "c[1]" are.

    >>> print(qj.to_qasm(qj.Circuit(2, qj.CNOT((0, 1)))), end="")
    OPENQASM 2.0;
    include "qelib1.inc";
    qreg q[2];
    cx q[0],q[1];
    """
    if version not in (2, 3):
        raise ValueError(f"version of OpenQASM must be 2 or 3, but got {version!r}.")
    require("qiskit", "qiskit")
    from qjax._interop.qasm.writer import dumps

    return dumps(circuit, version)
