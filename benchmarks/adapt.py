"""ADAPT-VQE on a chain of six hydrogen atoms: 12 wires, and a pool of 117 excitations.

Each round takes one gradient of the whole pool at angles of zero, appends the excitation with the
steepest slope, and takes some steps of gradient descent. So every round has two new circuits.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import pennylane as qml

import qjax as qj

ROUNDS, STEPS, RATE = 15, 15, 0.4
ATOMS, SPACING = 6, 1.9  # bohr


class Molecule(NamedTuple):
    hamiltonian: Any  # PennyLane's
    wires: int
    electrons: int
    pool: list[tuple[int, ...]]  # the wires of each single and double excitation


@functools.cache
def hydrogen_chain():
    coordinates = np.array([[0, 0, SPACING * atom] for atom in range(ATOMS)])
    molecule = qml.qchem.Molecule(["H"] * ATOMS, coordinates, basis_name="sto-3g")
    hamiltonian, wires = qml.qchem.molecular_hamiltonian(molecule)
    singles, doubles = qml.qchem.excitations(ATOMS, wires)
    return Molecule(hamiltonian, wires, ATOMS, [tuple(each) for each in doubles + singles])


def adapt(molecule, make_gradient):
    """The final energy. `make_gradient(excitations)` maps angles to the energy and its gradient."""
    chosen, angles, energy = [], np.zeros(0), np.nan
    for _ in range(ROUNDS):
        at_zero = np.append(angles, np.zeros(len(molecule.pool)))
        _, slopes = make_gradient(chosen + molecule.pool)(at_zero)
        # Rounding keeps the choice among equal slopes the same on every simulator.
        steepest = np.abs(np.asarray(slopes)[len(chosen) :]).round(4).argmax()
        chosen, angles = [*chosen, molecule.pool[steepest]], np.append(angles, 0)
        gradient = make_gradient(chosen)
        for _ in range(STEPS):
            energy, slopes = gradient(angles)
            angles = angles - RATE * np.asarray(slopes)
    return float(energy)


def _gates(library, molecule, excitations, angles):
    gates = [library.X(wire) for wire in range(molecule.electrons)]
    for wires, angle in zip(excitations, angles):
        kind = library.SingleExcitation if len(wires) == 2 else library.DoubleExcitation
        gates.append(kind(angle, wires))
    return gates


def on_pennylane(molecule, device_name="lightning.qubit", **options):
    """The loop as a PennyLane user writes it, with a QNode and the adjoint method."""
    device = qml.device(device_name, wires=molecule.wires, **options)

    def make_gradient(excitations):
        @qml.qnode(device, diff_method="adjoint")
        def energy(angles):
            _gates(qml, molecule, excitations, angles)
            return qml.expval(molecule.hamiltonian)

        def gradient(angles):
            function = qml.grad(energy)
            slopes = function(qml.numpy.array(angles, requires_grad=True))
            return function.forward, slopes

        return gradient

    return adapt(molecule, make_gradient)


def on_qjax(molecule):
    hamiltonian = qj.from_pennylane(molecule.hamiltonian)

    def make_gradient(excitations):
        gates = _gates(qj, molecule, excitations, [0.0] * len(excitations))
        circuit = qj.Circuit(molecule.wires, gates)
        return jax.value_and_grad(lambda v: qj.expval(circuit.with_angles(v), hamiltonian))

    return adapt(molecule, make_gradient)


def on_qjax_gate_by_gate(molecule):
    """The angles are a list, as JAX compiles to unpack an array of each new length."""
    hamiltonian = qj.from_pennylane(molecule.hamiltonian)

    def make_gradient(excitations):
        def energy(angles):
            circuit = qj.Circuit(molecule.wires, _gates(qj, molecule, excitations, angles))
            return qj.expval(circuit, hamiltonian)

        return lambda angles: jax.value_and_grad(energy)(angles.tolist())

    return adapt(molecule, make_gradient)
