"""Channels, Aer's errors and its noise models, against Aer's density-matrix method."""

import itertools

import jax
import numpy as np
import pytest

import qjax as qj
from tests import oracle
from tests.interop.dense import ignore_qiskits_own_warning
from tests.oracle import close

pytestmark = ignore_qiskits_own_warning
aer = pytest.importorskip("qiskit_aer")
noise = pytest.importorskip("qiskit_aer.noise")
qiskit = pytest.importorskip("qiskit")
qc = pytest.importorskip("qiskit.circuit")
library = pytest.importorskip("qiskit.circuit.library")
info = pytest.importorskip("qiskit.quantum_info")
fake_provider = pytest.importorskip("qiskit.providers.fake_provider")

FLIP = noise.pauli_error([("I", 0.9), ("X", 0.1)])
DAMPING = noise.amplitude_damping_error(0.2)


def aer_density(circuit, model=None):
    """With qubit 0 most significant."""
    saved = circuit.copy()
    saved.save_density_matrix()
    simulator = aer.AerSimulator(method="density_matrix", noise_model=model)
    return simulator.run(saved, shots=1).result().data()["density_matrix"].reverse_qargs().data


def density(circuit):
    return qj.density_matrix(circuit, range(circuit.num_wires))


def random_kraus(rng, width, count=2):
    size = 2**width
    return oracle.random_unitary(rng, count * size)[:, :size].reshape(count, size, size)


def imported(error):
    """The name and wires of each gate or channel that an appended error becomes."""
    circuit = qiskit.QuantumCircuit(error.num_qubits)
    circuit.append(error, circuit.qubits)
    return sorted((gate.name, *gate.wires) for gate in qj.from_qiskit(circuit).gates)


def model_with(*errors):
    """Each is an error, the instruction that it follows, and its qubits or None for all."""
    model = noise.NoiseModel()
    for error, name, qubits in errors:
        if qubits is None:
            model.add_all_qubit_quantum_error(error, name)
        else:
            model.add_quantum_error(error, name, qubits)
    return model


def test_every_channel_equals_its_twin_in_aer_and_the_twins_import(rng):
    table, kraus = rng.dirichlet([30] + [1] * 15), random_kraus(rng, 2)
    labels = ["".join(word)[::-1] for word in itertools.product("IXYZ", repeat=2)]
    readout = np.diag(np.sqrt([0.9, 0.2, 0.1, 0.8])).reshape(4, 2, 2)
    swap = np.eye(4)[[0, 2, 1, 3]]
    twins = [
        (qj.Reset(0), qc.Reset()),
        (qj.ReadoutError(0.1, 0.2, 1), info.Kraus(list(readout))),
        (qj.Channel(kraus, (2, 0)), info.Kraus(list(swap @ kraus @ swap))),
        (qj.BitFlip(0.1, 0), FLIP),
        (qj.PhaseFlip(0.1, 1), noise.PauliError(["I", "Z"], [0.9, 0.1])),
        (qj.DepolarizingChannel(0.075, 2), noise.depolarizing_error(0.1, 1)),
        (qj.AmplitudeDamping(0.2, 0), DAMPING),
        (qj.PhaseDamping(0.2, 1), noise.phase_damping_error(0.2)),
        (qj.GeneralizedAmplitudeDamping(0.2, 0.3, 2), noise.amplitude_damping_error(0.2, 0.3)),
        (qj.ResetError(0.1, 0.05, 0), noise.reset_error(0.1, 0.05)),
        (qj.ThermalRelaxationError(0.1, 5, 8, 1, 1), noise.thermal_relaxation_error(5, 8, 1, 0.1)),
        (qj.ThermalRelaxationError(0.1, 5, 3, 1, 2), noise.thermal_relaxation_error(5, 3, 1, 0.1)),
        (qj.PauliError("XYZ", 0.1, (1, 2, 0)), noise.pauli_error([("III", 0.9), ("ZYX", 0.1)])),
        (qj.PauliChannel(table, (1, 0)), noise.pauli_error(list(zip(labels, table)))),
    ]
    gates, circuit = [], qiskit.QuantumCircuit(3)
    for channel, twin in twins:
        # A random gate before each channel keeps any of its rates from going unseen.
        wires = channel.wires[0], (channel.wires[0] + 1) % 3
        unitary = oracle.random_unitary(rng, 4)
        gates += [qj.Operator(unitary, wires), channel]
        circuit.unitary(unitary, wires[::-1])
        circuit.append(twin, channel.wires)
    expected = aer_density(circuit)
    close(density(qj.Circuit(3, gates)), expected, 1e-10)
    circuit.save_density_matrix()
    close(density(qj.from_qiskit(circuit)), expected, 1e-10)


def test_errors_take_their_cheapest_form(rng):
    two = noise.depolarizing_error(0.1, 2)
    thermal = noise.thermal_relaxation_error(5, 8, 1)
    generic = info.Kraus(list(random_kraus(rng, 1)))
    lindblad = noise.PauliLindbladError(["XYZ" + "I" * 17, "I" * 19 + "Z"], [0.1, 0.2])
    for error, expected in [
        (two, [("PauliChannel", 0, 1)]),
        (info.SuperOp(two), [("PauliChannel", 1, 0)]),
        (FLIP.tensor(noise.depolarizing_error(0.1, 1)), [("PauliChannel", 0), ("PauliChannel", 1)]),
        (info.Choi(DAMPING).tensor(generic), [("AmplitudeDamping", 1), ("Channel", 0)]),
        (FLIP.compose(DAMPING), [("Channel", 0)]),
        (noise.depolarizing_error(0.1, 1).compose(thermal), [("ThermalRelaxationError", 0)]),
        (
            two.compose(thermal.tensor(noise.reset_error(0.1))),
            [("PauliChannel", 0, 1), ("ResetError", 0), ("ThermalRelaxationError", 1)],
        ),
        (noise.coherent_unitary_error(oracle.random_unitary(rng, 2)), [("Operator", 0)]),
        (noise.depolarizing_error(0, 1), []),
        (lindblad, [("PauliChannel", 0), ("PauliError", 17, 18, 19)]),
    ]:
        assert imported(error) == expected


def test_a_model_follows_aers_rules(rng):
    def generic(width):
        error = noise.kraus_error(list(random_kraus(rng, width)))
        return noise.QuantumError([(error.circuits[0], 0.2), (library.IGate(), 0.8)])

    rare = noise.pauli_error([("II", 1 - 5e-9), ("XY", 5e-9)])
    lindblad = noise.PauliLindbladError(["XY", "IZ"], [0.03, 0.05])
    model = model_with(
        (generic(2), "cx", None),
        (FLIP.tensor(DAMPING).compose(rare), "cx", (2, 0)),
        (generic(1), "x", None),
        (generic(1), "ry", (1,)),
        (lindblad, "slow", None),
        (DAMPING, "unitary", None),  # It is narrower than the gate.
        (FLIP, "reset", None),
        (generic(1), "delay", (2,)),
        (noise.coherent_unitary_error(oracle.random_unitary(rng, 4)), "cz", None),
    )
    circuit = qiskit.QuantumCircuit(3)
    circuit.h(range(3))
    circuit.cx(0, 1)
    circuit.append(qc.Reset(label="slow"), [1])
    circuit.ry(0.7, range(3))
    circuit.cx([2, 0], [0, 2])
    circuit.cx(1, 2, ctrl_state=0)
    circuit.append(library.CXGate(label="slow"), [2, 1])
    circuit.append(library.XGate(label="ideal"), [0])
    circuit.unitary(oracle.random_unitary(rng, 4), [2, 0])
    circuit.r(0.3, 0.4, 1)  # Its definition holds gates of other names.
    circuit.delay(10)
    circuit.cz(1, 0)
    circuit.append(lindblad, [0, 2])
    with circuit.for_loop(range(2)) as counter:
        circuit.ry(counter + 0.5, 1)
    close(density(qj.from_qiskit(circuit, noise_model=model)), aer_density(circuit, model), 1e-10)


def test_measurements_take_their_errors():
    assignment = {0: np.array([[0.9, 0.1], [0.3, 0.7]]), 1: np.array([[0.8, 0.2], [0.05, 0.95]])}
    joint = np.random.default_rng(0).dirichlet(np.ones(4), 4)
    model = model_with((DAMPING, "measure", (1,)), (FLIP, "delay", None))
    model.add_all_qubit_readout_error(assignment[0])
    model.add_readout_error(assignment[1], [1])
    model.add_readout_error(joint, [3, 2])
    circuit = qiskit.QuantumCircuit(5, 4)
    circuit.x([1, 2, 4])
    circuit.measure(range(4), range(4))
    circuit.delay(10, 0)

    # Qubit 1 decays before it is read. Qubit 2 is the joint error's second, and 4 is not measured.
    factors = [assignment[0][0], [0.2, 0.8] @ assignment[1], joint[0b10], [0, 1]]
    expected = np.einsum("a,b,c,d->abcd", *factors).ravel()
    close(qj.probs(qj.from_qiskit(circuit, noise_model=model)), expected)


@pytest.fixture(scope="module")
def backend_model():
    backend = fake_provider.GenericBackendV2(3, coupling_map=[[0, 1], [2, 1]], seed=3)
    return noise.NoiseModel.from_backend(backend, temperature=40)


def random_native_circuit(seed):
    rng = np.random.default_rng(seed)
    circuit = qiskit.QuantumCircuit(3)
    for index, parameter in enumerate(qc.ParameterVector("t", 10)):
        qubit = int(rng.integers(3))
        circuit.sx(qubit)
        circuit.rz(2 * parameter - 1, qubit)
        getattr(circuit, rng.choice(["sx", "x", "id"]))(qubit)
        circuit.cx(int(rng.choice([0, 2])), 1)
        if index % 4 == 0:
            circuit.delay(int(rng.integers(1, 30)), qubit, unit="us")
    return circuit, rng.normal(size=10)


def test_a_parametrised_circuit_under_a_backends_model(backend_model):
    circuit, values = random_native_circuit(0)
    observable = qj.X(0) @ qj.Y(1) + qj.Z(2) + 0.5 * qj.Y(0)
    noisy = qj.from_qiskit(circuit, noise_model=backend_model)
    matrix = oracle.dense([(1, "XY", (0, 1)), (1, "Z", (2,)), (0.5, "Y", (0,))], 3)

    def reference(values):
        return np.trace(matrix @ aer_density(circuit.assign_parameters(values), backend_model)).real

    value, gradient = jax.jit(jax.value_and_grad(lambda v: qj.expval(noisy(v), observable)))(values)
    # Aer rounds its errors, so that even the trace of its result is off by 1e-9.
    close(value, reference(values), 1e-8)
    step = 1e-4 * np.cos(np.arange(len(values)))
    close(gradient @ step, (reference(values + step) - reference(values - step)) / 2, 1e-11)


@pytest.mark.single
def test_a_backends_readout_in_single_precision(backend_model):
    circuit, values = random_native_circuit(1)
    exact = aer_density(circuit.assign_parameters(values), backend_model).diagonal().real
    errors = backend_model.to_dict()["errors"]
    assignments = [error["probabilities"] for error in errors if error["type"] == "roerror"]
    expected = np.einsum("abc,ai,bj,ck->ijk", exact.reshape(2, 2, 2), *assignments).ravel()
    circuit.measure_all()
    noisy = qj.from_qiskit(circuit, noise_model=backend_model)
    close(jax.jit(lambda v: qj.probs(noisy(v)))(values), expected, 2e-6)


def test_noise_that_cannot_be_placed_is_refused(backend_model):
    def refused(message, model, operation, qubits=(0,), bits=()):
        circuit = qiskit.QuantumCircuit(3, 1)
        circuit.append(operation, qubits, bits)
        with pytest.raises(ValueError, match=message):
            qj.from_qiskit(circuit, noise_model=model)

    pair, joint = FLIP.tensor(FLIP), noise.NoiseModel()
    joint.add_readout_error(np.full((4, 4), 0.25), [0, 1])
    readout = noise.ReadoutError(np.full((2, 2), 0.5)).to_instruction()
    refused("noise `qft` has", backend_model, library.QFTGate(2), (0, 1))
    refused("during `delay`", backend_model, qc.Delay(qc.Parameter("t")))
    refused(r"joint readout error on qubits \[0, 1\]", joint, qc.Measure(), bits=[0])
    refused("`reset` acts on one qubit", model_with((pair, "reset", (0, 1))), qc.Reset())
    refused("2 or more qubits", model_with((pair, "a", None)), library.XGate(label="a"))
    refused("no label", model_with((FLIP, library.XGate(), None)), library.XGate())
    refused("roerror", None, readout, (), [0])
    refused("must not be negative", None, noise.PauliError(["I", "X"], [1.1, -0.1]))
    refused("holds `qft`", None, noise.QuantumError(library.QFTGate(1)))
    with pytest.raises(TypeError, match=r"NoiseModel\.from_backend"):
        qj.from_qiskit(qiskit.QuantumCircuit(1), noise_model=FLIP)
    with pytest.raises(TypeError, match="noise_model needs a QuantumCircuit"):
        qj.from_qiskit(info.SparsePauliOp("Z"), noise_model=backend_model)
