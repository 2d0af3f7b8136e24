"""What qjax has in place of the names that PennyLane and Qiskit users reach for."""

import difflib
from collections.abc import Iterable

_RENAMED = {
    "Hadamard": "H",
    "PauliX": "X",
    "PauliY": "Y",
    "PauliZ": "Z",
    "Identity ID": "I",
    "CX": "CNOT",
    "CCX CCNOT": "Toffoli",
    "MCX": "MultiControlledX",
    "P Phase U1": "PhaseShift",
    "CP ControlledPhaseShift": "CPhase",
    "U": "U3",
    "Sdg": "adjoint(S(wire))",
    "Tdg": "adjoint(T(wire))",
    "RXX": "IsingXX",
    "RYY": "IsingYY",
    "RZZ": "IsingZZ",
    "RZX": "IsingZX",
    "QubitUnitary": "Operator",
    "DiagonalQubitUnitary": "Diagonal",
    "QubitChannel": "Channel",
    "QubitDensityMatrix": "DensityMatrix",
    "QuantumCircuit": "Circuit(n, gates)",
    "Hamiltonian SparsePauliOp": "PauliSum",
    "var": "variance",
    "vn_entropy": "entropy",
    "Statevector": "state(circuit)",
    "draw_mpl": "draw_svg",
    "layer": "repeat",
    "BasicEntanglerLayers": "templates.basic_entangler",
    "StronglyEntanglingLayers": "templates.strongly_entangling",
    "TrotterProduct ApproxTimeEvolution": "templates.trotter",
    "EfficientSU2 RealAmplitudes TwoLocal": "templates.hardware_efficient",
}
_OTHER_WAYS = {
    "device qnode execute transpile Estimator Sampler": (
        "qjax has no devices. Build Circuit(n, gates), and pass it to expval, probs or sample."
    ),
    "StatePrep AmplitudeEmbedding initialize": "Pass initial=qjax.amplitudes(x) to the run.",
    "BasisState BasisEmbedding": "Pass initial=qjax.basis_state(bits) to the run.",
    "grad jacobian": "Use jax.grad or jax.jacobian.",
    "numpy math": "Use jax.numpy.",
    "AdamOptimizer GradientDescentOptimizer": "Use an optimiser of optax.",
    "Parameter ParameterVector": "Build the circuit in a function of its angles.",
    "simplify": "Use the method: observable.simplify().",
    "barrier": "Leave it out: it would change no result.",
}
_OF_CIRCUITS = {
    "num_qubits": "Use circuit.num_wires.",
    "draw": "Use print(qjax.draw(circuit)), or qjax.draw_svg(circuit).",
    "measure measure_all": (
        "To measure at the end, use qjax.sample(key, circuit, shots) or qjax.probs(circuit)."
    ),
    "inverse adjoint": "Use qjax.adjoint(circuit).",
    "control": "Use qjax.ctrl(circuit, control).",
    "parameters assign_parameters bind_parameters": "Use circuit.angles and with_angles.",
    "state expval variance probs unitary": "It is a function, whose first argument is the circuit.",
    "append add compose h x y z s t sx rx ry rz p u cx cnot cy cz ccx swap crx cry crz": (
        "A circuit is immutable. List its gates, as in Circuit(2, [H(0), CNOT((0, 1))]), and "
        "extend it with Circuit(n, [circuit, gates])."
    ),
}
_FIX_OF_METHOD = {name: fix for names, fix in _OF_CIRCUITS.items() for name in names.split()}


def _plain(name: str) -> str:
    return name.lower().replace("_", "").removesuffix("gate")


def _look_up(name: str, table: dict[str, str]) -> str | None:
    """A key of `table` lists several spellings."""
    rows = (text for names, text in table.items() if _plain(name) in map(_plain, names.split()))
    return next(rows, None)


def missing_name(module: str, name: str, public: Iterable[str]) -> AttributeError:
    """The error for a name that `module` lacks. `public` has paths such as "templates.qft"."""
    message = f"module {module!r} has no attribute {name!r}."
    if name.startswith("_"):
        return AttributeError(message)
    paths = {_plain(path.rpartition(".")[2]): path for path in public}
    if path := _look_up(name, _RENAMED) or paths.get(_plain(name)):
        return AttributeError(f"{message} Use qjax.{path}.")
    if other_way := _look_up(name, _OTHER_WAYS):
        return AttributeError(f"{message} {other_way}")
    if close := difflib.get_close_matches(_plain(name), paths, n=1, cutoff=0.8):
        message += f" The nearest name is qjax.{paths[close[0]]}."
    return AttributeError(message)


def missing_method(name: str) -> AttributeError:
    """The error for an attribute that a `Circuit` lacks."""
    message = f"A Circuit has no attribute {name!r}."
    fix = _FIX_OF_METHOD.get(name)
    return AttributeError(f"{message} {fix}" if fix else message)
