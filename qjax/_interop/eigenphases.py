"""The eigenvalues on which both importers base a unitary's principal power."""

import math

import numpy as np
import scipy.linalg


def eigenphases(unitary: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The phases of the eigenvalues, in (-π, π], and the eigenvectors as orthonormal columns."""
    # Schur's basis is orthonormal even where eigenvalues coincide, and its form is then diagonal.
    diagonal, basis = scipy.linalg.schur(unitary, output="complex")[:2]
    phases = np.angle(np.diag(diagonal))
    # Rounding can put the eigenvalue -1 just below the cut, where its phase would be -π.
    phases[phases < -math.pi + 1e-10] += math.tau
    return phases, basis
