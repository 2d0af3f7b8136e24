"""Functions that return gates, and the Hamiltonians of common models.

A template goes in a circuit's list like any gate. Its `wires` is a list, and defaults to the first
wires where the shape of an argument tells how many. It is drawn as one box with its name, which
`draw(circuit, expand=1)` opens.
"""

from typing import TYPE_CHECKING

from qjax._circuit import other_names as _other_names
from qjax.templates._block_encoding import block_encoding
from qjax.templates._embeddings import angle_embedding, data_reuploading, iqp_embedding
from qjax.templates._evolution import qaoa, qft, trotter
from qjax.templates._fermions import excitations, fermionic_excitation, uccsd
from qjax.templates._hamiltonians import heisenberg, ising, maxcut
from qjax.templates._layers import (
    basic_entangler,
    hardware_efficient,
    qcnn,
    simplified_two_design,
    strongly_entangling,
)

__all__ = [  # noqa: RUF022
    # Embeddings
    "angle_embedding",
    "iqp_embedding",
    "data_reuploading",
    # Trainable layers
    "basic_entangler",
    "strongly_entangling",
    "hardware_efficient",
    "simplified_two_design",
    "qcnn",
    "block_encoding",
    # Algorithms
    "qaoa",
    "trotter",
    "qft",
    # Chemistry
    "uccsd",
    "excitations",
    "fermionic_excitation",
    # Hamiltonians
    "ising",
    "heisenberg",
    "maxcut",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _other_names.missing_name(__name__, name, [f"templates.{each}" for each in __all__])
