"""Every workload by its name. The molecules are built only when asked for, as they need PySCF."""

import functools

from benchmarks import molecules, workloads

STRUCTURED = {
    "real": workloads.real,
    "real_amplitudes": workloads.real_amplitudes,
    "givens": molecules.givens,
    "uccsd": molecules.uccsd,
    "uccsd_h10": functools.partial(molecules.uccsd, 10, "uccsd_h10"),
}
NAMES = [*workloads.STANDARD, *STRUCTURED]


def named(name):
    return workloads.STANDARD.get(name) or STRUCTURED[name]()
