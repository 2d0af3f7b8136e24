"""Workloads on chains of hydrogen atoms in the STO-3G basis, with integrals from PySCF."""

import functools
import itertools

import numpy as np

from benchmarks.workloads import Layer, Molecule, Workload, singles

SPACING = 1.9  # bohr


@functools.cache
def hydrogen_chain(atoms):
    from pyscf import ao2mo, gto, scf

    positions = [("H", (0, 0, SPACING * atom)) for atom in range(atoms)]
    molecule = gto.M(atom=positions, basis="sto-3g", unit="bohr", verbose=0)
    solution = scf.RHF(molecule).run(conv_tol=1e-12)
    # An orbital's sign is arbitrary, and fixing it gives the same Hamiltonian in every run.
    orbitals = solution.mo_coeff * np.sign(solution.mo_coeff[0])
    one_body = orbitals.T @ solution.get_hcore() @ orbitals
    two_body = ao2mo.restore(1, ao2mo.full(molecule, orbitals), atoms)
    return Molecule(atoms, one_body, two_body)


def _expand(coefficients, orbitals, creates):
    """Products of ladder operators as terms `coefficient X^x Z^z`, where x and z are bit masks.

    By Jordan and Wigner, a ladder operator is X (1 ± Z) / 2 after a Z on each earlier wire.
    """
    for takes_z in itertools.product((0, 1), repeat=len(orbitals)):
        x, z, product = 0, 0, coefficients
        for orbital, is_creation, has_z in zip(orbitals, creates, takes_z):
            bit = 1 << orbital
            passing_sign = 1 - 2 * (z >> orbital & 1)
            product = product * passing_sign * (-0.5 if has_z and not is_creation else 0.5)
            x, z = x ^ bit, z ^ (bit - 1) ^ (bit * has_z)
        yield x, z, product


def pauli_terms(molecule):
    """The Hamiltonian less its constant. Even wires have spin up."""
    one_body, two_body, parts = molecule.one_body, molecule.two_body, []
    i, j = 2 * np.indices(one_body.shape).reshape(2, -1)
    p, q, r, s = 2 * np.indices(two_body.shape).reshape(4, -1)
    for spin in (0, 1):
        parts += _expand(one_body.ravel(), [i + spin, j + spin], [True, False])
        for other in (0, 1):
            orbitals = [p + spin, r + other, s + other, q + spin]
            parts += _expand(two_body.ravel() / 2, orbitals, [True, True, False, False])
    x, z, coefficients = map(np.concatenate, zip(*parts))
    wires = 2 * len(one_body)
    masks, positions = np.unique(x << wires | z, return_inverse=True)
    terms = []
    for mask, coefficient in zip(masks.tolist(), np.bincount(positions, coefficients).tolist()):
        if mask and abs(coefficient) > 1e-8:
            letters = ["IZXY"[2 * (mask >> wires + q & 1) + (mask >> q & 1)] for q in range(wires)]
            word = "".join(letters).replace("I", "")
            on = tuple(q for q in range(wires) if letters[q] != "I")
            # XZ is -iY, and a real Hamiltonian has an even number of them in each word.
            terms.append((coefficient * (-1) ** (word.count("Y") // 2), word, on))
    return tuple(terms)


def _excitations(electrons, wires, rank):
    """Those of the Hartree–Fock state that keep its spin: occupied wires, then empty ones."""
    occupied = itertools.combinations(range(electrons), rank)
    empty = itertools.combinations(range(electrons, wires), rank)
    return tuple(
        source + target
        for source, target in itertools.product(occupied, empty)
        if sum(q % 2 for q in source) == sum(q % 2 for q in target)
    )


def _ansatz(name, atoms, double, single):
    molecule, n = hydrogen_chain(atoms), 2 * atoms
    prefix = (Layer("X", singles(atoms)),)
    block = (Layer(double, _excitations(atoms, n, 2)), Layer(single, _excitations(atoms, n, 1)))
    return Workload(name, n, 1, prefix, (block,), pauli_terms(molecule), molecule=molecule)


def givens(atoms=8, name="givens"):
    return _ansatz(name, atoms, "DoubleExcitation", "SingleExcitation")


def uccsd(atoms=8, name="uccsd"):
    return _ansatz(name, atoms, "FermionicExcitation", "FermionicExcitation")
