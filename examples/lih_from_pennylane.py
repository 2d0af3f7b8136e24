"""The ground state of LiH to chemical accuracy, from PennyLane's Hamiltonian and ansatz."""

import jax
import numpy as np
import optax
import pennylane as qml
from scipy.sparse.linalg import eigsh

import qjax as qj

CHEMICAL_ACCURACY = 1.6e-3  # hartree
BOND_LENGTH = 3.015  # bohr


def main(steps=200):
    coordinates = np.array([[0, 0, 0], [0, 0, BOND_LENGTH]])
    molecule = qml.qchem.Molecule(["Li", "H"], coordinates, basis_name="sto-3g")
    hamiltonian, n = qml.qchem.molecular_hamiltonian(molecule)
    singles, doubles = qml.qchem.excitations(molecule.n_electrons, n)
    hartree_fock = qml.qchem.hf_state(molecule.n_electrons, n)

    def ansatz(weights):
        qml.AllSinglesDoubles(weights, range(n), hartree_fock, singles, doubles)

    circuit, observable = qj.from_pennylane(ansatz), qj.from_pennylane(hamiltonian)
    optimizer = optax.adam(0.01)

    @jax.jit
    def step(weights, moments):
        energy, gradient = jax.value_and_grad(lambda w: qj.expval(circuit(w), observable))(weights)
        updates, moments = optimizer.update(gradient, moments)
        return optax.apply_updates(weights, updates), moments, energy

    exact = eigsh(hamiltonian.sparse_matrix(range(n)), k=1, which="SA")[0][0]
    weights = jax.numpy.zeros(len(singles) + len(doubles))
    moments = optimizer.init(weights)
    print(f"{n} wires, {len(hamiltonian)} terms, {len(weights)} excitations")
    for index in range(steps):
        weights, moments, energy = step(weights, moments)
        if index % 40 == 0:
            print(f"step {index:3}: {energy:.6f} Ha")
    error = float(energy) - exact
    print(f"final:    {energy:.6f} Ha, which is {1e3 * error:.3f} mHa from the exact {exact:.6f}")
    assert abs(error) < CHEMICAL_ACCURACY


if __name__ == "__main__":
    main()
