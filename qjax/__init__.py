"""qjax: a fast quantum-circuit simulator for machine learning, in JAX."""

import importlib
from typing import TYPE_CHECKING

from qjax import templates
from qjax._analysis.geometry import kernel_matrix, metric_tensor, natural_gradient
from qjax._analysis.states import (
    bloch_vector,
    density_matrix,
    entropy,
    fidelity,
    gate_fidelity,
    overlap,
    purity,
    tensor,
)
from qjax._api.plan import Plan, plan
from qjax._api.registers import (
    block_encode,
    circulant_apply,
    circulant_matrix,
    hadamard_test,
    postselect,
)
from qjax._api.run import expval, probs, state, unitary, variance
from qjax._api.sampling import counts, sample
from qjax._api.states import amplitudes, basis_state, unitary_from
from qjax._circuit import other_names as _other_names
from qjax._circuit.adding_noise import add_noise
from qjax._circuit.blocks import named
from qjax._circuit.channels import (
    AmplitudeDamping,
    BitFlip,
    Channel,
    DepolarizingChannel,
    GeneralizedAmplitudeDamping,
    PauliChannel,
    PauliError,
    PhaseDamping,
    PhaseFlip,
    ReadoutError,
    Reset,
    ResetError,
    ThermalRelaxationError,
)
from qjax._circuit.circuit import Circuit, Gates, adjoint, ctrl
from qjax._circuit.gate import Gate
from qjax._circuit.gates import (
    CH,
    CNOT,
    CRX,
    CRY,
    CRZ,
    CSWAP,
    CY,
    CZ,
    DCX,
    ECR,
    ISWAP,
    RX,
    RY,
    RZ,
    SWAP,
    SX,
    U2,
    U3,
    CPhase,
    CRot,
    Diagonal,
    DoubleExcitation,
    FSim,
    GlobalPhase,
    H,
    I,
    IsingXX,
    IsingXY,
    IsingYY,
    IsingZX,
    IsingZZ,
    MultiControlledX,
    MultiRZ,
    Operator,
    PauliRot,
    PhaseShift,
    Rot,
    S,
    SingleExcitation,
    T,
    Toffoli,
    X,
    Y,
    Z,
)
from qjax._circuit.measurements import Measure, cond
from qjax._circuit.mixed import DensityMatrix
from qjax._circuit.observables import (
    DiagonalObservable,
    Hermitian,
    Observable,
    PauliSum,
    Projector,
    commutator,
    matrix,
)
from qjax._circuit.register_gates import Circulant, MuxRX, MuxRY, MuxRYRZ, MuxRZ
from qjax._circuit.repeat import repeat
from qjax._circuit.wires import all_pairs, chain, grid, ring
from qjax._drawing.svg import draw_svg
from qjax._drawing.text import draw
from qjax._interop.convert import (
    from_pennylane,
    from_qasm,
    from_qiskit,
    load_qasm,
    to_qasm,
    to_qiskit,
)

__version__ = "0.1.0"

__all__ = [  # noqa: RUF022
    # Gates
    "I",
    "X",
    "Y",
    "Z",
    "H",
    "S",
    "T",
    "SX",
    "RX",
    "RY",
    "RZ",
    "PhaseShift",
    "U2",
    "Rot",
    "U3",
    "CNOT",
    "CY",
    "CZ",
    "CH",
    "SWAP",
    "ISWAP",
    "ECR",
    "DCX",
    "CRX",
    "CRY",
    "CRZ",
    "CPhase",
    "IsingXX",
    "IsingYY",
    "IsingZZ",
    "IsingXY",
    "IsingZX",
    "SingleExcitation",
    "FSim",
    "CRot",
    "Toffoli",
    "CSWAP",
    "DoubleExcitation",
    "MultiControlledX",
    "MultiRZ",
    "PauliRot",
    "GlobalPhase",
    "Diagonal",
    "Operator",
    "Gate",
    # Circuits
    "Circuit",
    "Gates",
    "adjoint",
    "ctrl",
    "repeat",
    "chain",
    "ring",
    "all_pairs",
    "grid",
    # Noise
    "BitFlip",
    "PhaseFlip",
    "DepolarizingChannel",
    "AmplitudeDamping",
    "PhaseDamping",
    "GeneralizedAmplitudeDamping",
    "ResetError",
    "ThermalRelaxationError",
    "PauliError",
    "PauliChannel",
    "Channel",
    "Reset",
    "ReadoutError",
    "add_noise",
    "DensityMatrix",
    # Measuring in mid-circuit
    "Measure",
    "cond",
    # Observables
    "Observable",
    "PauliSum",
    "Hermitian",
    "Projector",
    "DiagonalObservable",
    "commutator",
    "matrix",
    # Other tools' circuits
    "from_pennylane",
    "from_qiskit",
    "to_qiskit",
    "from_qasm",
    "load_qasm",
    "to_qasm",
    # Running
    "state",
    "expval",
    "variance",
    "probs",
    "unitary",
    "sample",
    "counts",
    "plan",
    "Plan",
    "amplitudes",
    "basis_state",
    "unitary_from",
    # Registers
    "MuxRX",
    "MuxRY",
    "MuxRZ",
    "MuxRYRZ",
    "Circulant",
    "circulant_apply",
    "circulant_matrix",
    "postselect",
    "block_encode",
    "hadamard_test",
    # Analysis
    "overlap",
    "fidelity",
    "tensor",
    "density_matrix",
    "purity",
    "entropy",
    "bloch_vector",
    "gate_fidelity",
    "kernel_matrix",
    "metric_tensor",
    "natural_gradient",
    # Drawing
    "named",
    "draw",
    "draw_svg",
    # Templates
    "templates",
]

# These import Flax, which is optional, so they load when first used.
if TYPE_CHECKING:
    from qjax import linen as linen
    from qjax import nnx as nnx
else:

    def __getattr__(name: str) -> object:
        if name in ("linen", "nnx"):
            return importlib.import_module(f"qjax.{name}")
        paths = [*__all__, *(f"templates.{each}" for each in templates.__all__)]
        raise _other_names.missing_name("qjax", name, paths)
