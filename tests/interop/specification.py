"""OpenQASM 3's gates as dense matrices, built from `U` and `gphase` as the specification does."""

import re

import numpy as np
import scipy.linalg
from numpy import exp, pi


def U(theta, phi, lam):
    turn = exp(1j * theta)
    top = [1 + turn, -1j * exp(1j * lam) * (1 - turn)]
    bottom = [1j * exp(1j * phi) * (1 - turn), exp(1j * (phi + lam)) * (1 + turn)]
    return np.array([top, bottom]) / 2


def gphase(angle):
    return np.array([[exp(1j * angle)]])


def ctrl(matrix):
    return scipy.linalg.block_diag(np.eye(len(matrix)), matrix)


def negctrl(matrix):
    return scipy.linalg.block_diag(matrix, np.eye(len(matrix)))


def p(lam):
    return ctrl(gphase(lam))


def rx(theta):
    return exp(-0.5j * theta) * U(theta, -pi / 2, pi / 2)


def ry(theta):
    return exp(-0.5j * theta) * U(theta, 0, 0)


def rz(lam):
    return exp(-0.5j * lam) * U(0, 0, lam)


def u3(theta, phi, lam):
    return exp(-0.5j * (theta + phi + lam)) * U(theta, phi, lam)


X, Y = -1j * U(pi, 0, pi), -1j * U(pi, pi / 2, pi / 2)
H = exp(-0.25j * pi) * U(pi / 2, 0, pi)
SWAP = np.eye(4)[[0, 2, 1, 3]]

FIXED = {"id": U(0, 0, 0), "x": X, "y": Y, "z": p(pi), "h": H, "sx": H @ p(pi / 2) @ H}
FIXED |= {"s": p(pi / 2), "sdg": p(-pi / 2), "t": p(pi / 4), "tdg": p(-pi / 4), "swap": SWAP}
FIXED |= {f"c{name}": ctrl(FIXED[name]) for name in ("x", "y", "z", "h", "swap")}
FIXED |= {"CX": ctrl(X), "ccx": ctrl(ctrl(X))}

WITH_ANGLES = {"U": U, "gphase": gphase, "p": p, "phase": p, "u1": p, "u3": u3}
WITH_ANGLES |= {
    "rx": rx,
    "ry": ry,
    "rz": rz,
    "cp": lambda lam: ctrl(p(lam)),
    "cphase": lambda lam: ctrl(p(lam)),
    "crx": lambda theta: ctrl(rx(theta)),
    "cry": lambda theta: ctrl(ry(theta)),
    "crz": lambda theta: ctrl(rz(theta)),
    "u2": lambda phi, lam: u3(pi / 2, phi, lam),
    "cu": lambda theta, phi, lam, gamma: ctrl(exp(1j * (gamma - theta / 2)) * U(theta, phi, lam)),
}


def gate_matrix(name, angles):
    return FIXED[name] if name in FIXED else WITH_ANGLES[name](*angles)


def matrix_of_flat_program(text, n):
    """For one register, and one unmodified gate of plain numbers on each line after it."""
    product = np.eye(2**n, dtype=complex).reshape((2,) * n + (-1,))
    for line in text.splitlines()[3:]:
        name, angles, operands = re.fullmatch(r"(\w+)(?:\((.*)\))?(.*);", line).groups()
        gate = gate_matrix(name, map(float, angles.split(",")) if angles else ())
        wires = [int(index) for index in re.findall(r"\d+", operands)]
        moved = np.moveaxis(product, wires, range(len(wires)))
        moved = (gate @ moved.reshape(len(gate), -1)).reshape(moved.shape)
        product = np.moveaxis(moved, range(len(wires)), wires)
    return product.reshape(2**n, 2**n)
