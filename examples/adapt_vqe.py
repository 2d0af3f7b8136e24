"""ADAPT-VQE: grows a circuit for the ground state of LiH until it reaches chemical accuracy.

Each round has two circuits that have never run before. Outside `jit`, they compile nothing.
"""

import jax
import numpy as np
import pennylane as qml
from scipy.optimize import minimize
from scipy.sparse.linalg import eigsh

import qjax as qj

CHEMICAL_ACCURACY = 1.6e-3  # hartree
BOND_LENGTH = 3.015  # bohr
FLAT_SLOPE = 5e-3  # hartree a radian: the search ends when no excitation is steeper


def excitation(wires):
    kind = qj.SingleExcitation if len(wires) == 2 else qj.DoubleExcitation
    return kind(0.0, wires)


def energy_and_slopes(angles, circuit, hamiltonian):
    gradient = jax.value_and_grad(lambda v: qj.expval(circuit.with_angles(v), hamiltonian))
    energy, slopes = gradient(angles)
    return float(energy), np.asarray(slopes, float)


def adapt_vqe(start, pool, hamiltonian):
    """The circuit `start`, with excitations from `pool` appended and trained."""
    circuit, angles = start, np.zeros(0)
    while True:
        # At an angle of zero a gate does nothing, so one gradient has the slope of the whole pool.
        trial = qj.Circuit(circuit.num_wires, [circuit, pool])
        _, slopes = energy_and_slopes(np.append(angles, np.zeros(len(pool))), trial, hamiltonian)
        pool_slopes = np.abs(slopes[len(angles) :])
        if pool_slopes.max() < FLAT_SLOPE:
            return circuit.with_angles(angles)

        steepest = pool[pool_slopes.argmax()]
        circuit = qj.Circuit(circuit.num_wires, [circuit, steepest])
        arguments, tolerance = (circuit, hamiltonian), FLAT_SLOPE / 10
        best = minimize(energy_and_slopes, np.append(angles, 0), arguments, jac=True, tol=tolerance)
        angles = best.x
        print(f"{len(angles):2}: {steepest.name} on {steepest.wires}, {best.fun:.6f} Ha")


def main():
    coordinates = np.array([[0, 0, 0], [0, 0, BOND_LENGTH]])
    molecule = qml.qchem.Molecule(["Li", "H"], coordinates, basis_name="sto-3g")
    operator, n = qml.qchem.molecular_hamiltonian(molecule)
    singles, doubles = qml.qchem.excitations(molecule.n_electrons, n)
    hamiltonian = qj.from_pennylane(operator)
    hartree_fock = qj.Circuit(n, qj.X(range(molecule.n_electrons)))

    pool = [excitation(wires) for wires in singles + doubles]
    circuit = adapt_vqe(hartree_fock, pool, hamiltonian)

    exact = eigsh(operator.sparse_matrix(range(n)), k=1, which="SA")[0][0]
    error = float(qj.expval(circuit, hamiltonian)) - exact
    print(f"{len(circuit.angles)} of the pool's {len(pool)} excitations")
    print(f"{1e3 * error:.3f} mHa from the exact {exact:.6f} Ha")
    assert abs(error) < CHEMICAL_ACCURACY


if __name__ == "__main__":
    main()
