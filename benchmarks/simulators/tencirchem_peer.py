"""TenCirChem's UCC with its default engine, in double precision, and an angle for each gate."""

import numpy as np
from tencirchem import UCC

from benchmarks.simulators.paulis import ladder_order


def prepare(workload, task):
    if not workload.is_uccsd or task != "gradient":
        raise NotImplementedError("it runs the gradient of UCCSD alone")
    molecule, (weights, _) = workload.molecule, workload.inputs()
    ucc = UCC.from_integral(
        molecule.one_body,
        molecule.two_body,
        molecule.electrons,
        init_method="zeros",
        run_mp2=False,
        run_ccsd=False,
        run_fci=False,
    )
    # It lists the orbitals of one spin before those of the other.
    orbitals = len(molecule.one_body)
    moves = [gate.wires for gate in workload.gates() if gate.angles]
    ucc.ex_ops = [tuple(q // 2 + q % 2 * orbitals for q in ladder_order(wires)) for wires in moves]
    ucc.param_ids = list(range(len(moves)))
    angles = weights.ravel().astype(float) / 2

    def call():
        energy, slopes = ucc.energy_and_grad(angles)
        return energy - molecule.mean_energy, np.reshape(slopes, weights.shape) / 2

    return call
