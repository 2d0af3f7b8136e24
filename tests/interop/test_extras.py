import sys

import pytest

import qjax as qj


@pytest.mark.parametrize(
    ("extra", "call"),
    [
        ("pennylane", lambda: qj.from_pennylane([])),
        ("qiskit", lambda: qj.from_qiskit(None)),
        ("qiskit", lambda: qj.to_qiskit(qj.Circuit(1))),
        ("qiskit", lambda: qj.from_qasm("")),
        ("qiskit", lambda: qj.load_qasm("circuit.qasm")),
        ("qiskit", lambda: qj.to_qasm(qj.Circuit(1))),
    ],
)
def test_a_missing_package_names_its_extra(extra, call, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ModuleNotFoundError, match=rf"\[{extra}\]"):
        call()
