"""Independent answers: PennyLane's matrices through NumPy, applied one gate at a time."""

import functools
import logging
from typing import NamedTuple

import jax
import numpy as np
import pennylane as qml
from scipy.linalg import expm

import qjax as qj

# Each gate's wires and angles, written out here so that a slip in the gate table shows.
SIGNATURES = {
    **dict.fromkeys(["I", "X", "Y", "Z", "H", "S", "T", "SX"], (1, 0)),
    **dict.fromkeys(["RX", "RY", "RZ", "PhaseShift"], (1, 1)),
    **{"U2": (1, 2), "Rot": (1, 3), "U3": (1, 3), "FSim": (2, 2), "CRot": (2, 3)},
    **dict.fromkeys(["CNOT", "CY", "CZ", "CH", "SWAP", "ISWAP", "ECR", "DCX"], (2, 0)),
    **dict.fromkeys(["CRX", "CRY", "CRZ", "CPhase", "SingleExcitation"], (2, 1)),
    **dict.fromkeys(["IsingXX", "IsingYY", "IsingZZ", "IsingXY", "IsingZX"], (2, 1)),
    **{"Toffoli": (3, 0), "CSWAP": (3, 0), "DoubleExcitation": (4, 1), "GlobalPhase": (0, 1)},
    **{"MultiControlledX": (None, 0), "MultiRZ": (None, 1), "PauliRot": (None, 1)},
    **{"Diagonal": (None, 1), "Operator": (None, 0)},
}


def random_unitary(rng, size):
    return np.linalg.qr(rng.normal(size=(size, size)) + 1j * rng.normal(size=(size, size)))[0]


def random_state(rng, n, batch=()):
    state = rng.normal(size=(*batch, 2**n)) + 1j * rng.normal(size=(*batch, 2**n))
    return state / np.linalg.norm(state, axis=-1, keepdims=True)


def _fsim(theta, phi):
    c, s = np.cos(theta), -1j * np.sin(theta)
    return np.array([[1, 0, 0, 0], [0, c, s, 0], [0, s, c, 0], [0, 0, 0, np.exp(-1j * phi)]])


class Spec(NamedTuple):
    """A gate that both qjax and the oracle can build. `slots` index a vector of angles."""

    name: str
    wires: tuple
    slots: tuple = ()
    extra: object = None
    inverse: bool = False
    controls: tuple = ()
    values: tuple = ()

    def gate(self, angles):
        arguments = [angles[slot] for slot in self.slots]
        if self.name == "Diagonal":
            arguments = [arguments[0] * self.extra]
        elif self.extra is not None:
            arguments.append(self.extra)
        gate = getattr(qj, self.name)(*arguments, *[self.wires] * bool(self.wires))
        gate = qj.adjoint(gate) if self.inverse else gate
        return qj.ctrl(gate, self.controls, self.values) if self.controls else gate

    def pennylane(self, angles):
        arguments, wires = [angles[slot] for slot in self.slots], list(self.wires)
        missing = {
            "DCX": lambda: np.eye(4)[[0, 2, 3, 1]],
            "IsingZX": lambda t: expm(-0.5j * t * np.kron([[1, 0], [0, -1]], [[0, 1], [1, 0]])),
            "FSim": _fsim,
            "Diagonal": lambda t: np.diag(np.exp(1j * t * self.extra)),
            "Operator": lambda: self.extra,
        }
        if self.name in missing:
            return qml.QubitUnitary(missing[self.name](*arguments), wires)
        if self.name == "MultiControlledX" and len(wires) == 1:
            return qml.X(wires)
        words = [self.extra] * (self.name == "PauliRot")
        return getattr(qml, self.name)(*arguments, *words, wires=wires)

    def matrix(self, angles):
        arguments = tuple(np.asarray(angles[slot]).item() for slot in self.slots)
        # PennyLane is slow to make a matrix, and a long circuit repeats the same few.
        make = _gate_matrix.__wrapped__ if isinstance(self.extra, np.ndarray) else _gate_matrix
        matrix = make(self.name, len(self.wires), arguments, self.extra)
        matrix = matrix.conj().T if self.inverse else matrix
        if not self.controls:
            return matrix.copy()
        active = np.zeros(2 ** len(self.controls))
        active[int("".join(map(str, (0, *self.values))), 2)] = 1
        return np.kron(np.diag(active), matrix) + np.kron(np.diag(1 - active), np.eye(len(matrix)))


@functools.lru_cache(maxsize=4096)
def _gate_matrix(name, width, arguments, extra):
    spec = Spec(name, tuple(range(width)), tuple(range(len(arguments))), extra)
    return np.atleast_2d(spec.pennylane(arguments).matrix())[: 2**width, : 2**width]


def random_spec(rng, n, num_angles, name, modifiers=True):
    width, count = SIGNATURES[name]
    width = int(rng.integers(1, min(n, 6) + 1)) if width is None else width
    order = tuple(map(int, rng.permutation(n)))
    extra = {
        "PauliRot": lambda: "".join(rng.choice(list("IXYZ"), width)),
        "Diagonal": lambda: rng.normal(size=2**width),
        "Operator": lambda: random_unitary(rng, 2**width),
    }.get(name, lambda: None)()
    controls = order[width:][: rng.integers(1, 4)] if modifiers and rng.random() < 0.15 else ()
    return Spec(
        name,
        order[:width],
        tuple(map(int, rng.integers(num_angles, size=count))),
        extra,
        bool(modifiers and rng.random() < 0.2),
        controls,
        tuple(map(int, rng.integers(2, size=len(controls)))),
    )


def random_specs(rng, n, count, num_angles, names=tuple(SIGNATURES), modifiers=True):
    names = [name for name in names if (SIGNATURES[name][0] or 0) <= n]
    return [random_spec(rng, n, num_angles, rng.choice(names), modifiers) for _ in range(count)]


def build(specs, n, angles):
    return qj.Circuit(n, [spec.gate(angles) for spec in specs])


def apply(matrix, wires, state):
    n, k = len(state).bit_length() - 1, len(wires)
    tensor = np.tensordot(
        matrix.reshape((2,) * 2 * k), state.reshape((2,) * n), (range(k, 2 * k), wires)
    )
    return np.moveaxis(tensor, range(k), wires).ravel()


def run(specs, n, angles, initial=None):
    state = np.eye(1, 2**n, dtype=complex)[0] if initial is None else initial
    for spec in specs:
        state = apply(spec.matrix(np.asarray(angles)), spec.controls + spec.wires, state)
    return state


def differences(function, x, step=1e-4):
    """The gradient of a real function by fourth-order central differences."""
    x = np.asarray(x, float)

    def along(direction):
        f = [function(x + k * step * direction.reshape(x.shape)) for k in (2, 1, -1, -2)]
        return (8 * (f[1] - f[2]) - (f[0] - f[3])) / (12 * step)

    return np.reshape([along(direction) for direction in np.eye(x.size)], x.shape)


def close(actual, expected, tolerance=1e-12):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def check_gradient(loss, reference, x):
    """Checks the value of `loss`, and its gradient along a random direction."""
    value, gradient = jax.jit(jax.value_and_grad(loss))(x)
    direction = np.random.default_rng(0).normal(size=np.shape(x))
    slope = differences(lambda t: reference(x + t * direction), 0.0)
    close(value, reference(x), 1e-12 * max(1, abs(value)))
    close(np.vdot(gradient, direction), slope, 1e-8 * max(1, abs(slope)))


def dense(terms, n):
    """The matrix of `(coefficient, word, wires)` terms."""
    words = (qml.pauli.PauliWord(dict(zip(wires, word))) for _, word, wires in terms)
    return sum(term[0] * word.to_mat(range(n)) for term, word in zip(terms, words))


def random_terms(rng, n, count):
    widths = rng.integers(0, n + 1, count)
    return [
        (
            rng.normal(),
            "".join(rng.choice(list("IXYZ"), k)),
            tuple(map(int, rng.permutation(n)[:k])),
        )
        for k in widths
    ]


def count_compiles(caplog, function, *arguments):
    caplog.clear()
    with jax.log_compiles(), caplog.at_level(logging.WARNING, "jax"):
        function(*arguments)
    return caplog.text.count("Compiling")
