"""The benchmark's workloads are the ones that it names, and its tables follow from its results."""

import argparse
import json
import sys

import numpy as np

from benchmarks import race, report, tables
from benchmarks.molecules import pauli_terms
from benchmarks.simulators.paulis import sparse_matrix
from benchmarks.timing import Timing
from benchmarks.workloads import Molecule, Workload, reupload


def test_a_molecule_has_the_hamiltonian_of_its_integrals(rng):
    factors = rng.normal(size=(3, 2, 2))
    one_body, *factors = factors + factors.mT
    molecule = Molecule(2, one_body, np.einsum("kpq,krs->pqrs", factors, factors))
    lower, z = np.array([[0, 1], [0, 0]]), np.diag([1, -1])
    strings = [np.eye(1), z, np.kron(z, z), np.kron(z, np.kron(z, z))]
    ladders = [np.kron(np.kron(strings[q], lower), np.eye(8 >> q)) for q in range(4)]
    a = np.reshape(ladders, (2, 2, 16, 16))  # by orbital and spin
    expected = np.einsum("pq,puji,qujk->ik", one_body, a, a)
    chain = "pqrs,puji,rvkj,svkl,qulm->im"
    expected += np.einsum(chain, molecule.two_body, a, a, a, a, optimize=True) / 2

    words = sparse_matrix(Workload("", 4, 1, (), (), pauli_terms(molecule))).toarray()
    np.testing.assert_allclose(words + molecule.mean_energy * np.eye(16), expected, atol=1e-4)


def _run(seconds, first_call, difference=0.0):
    return {"seconds": seconds, "first_call": first_call, "peak_bytes": 0, "difference": difference}


def _draw(title, live_weights, **runs):
    record = {"section": "draws", "title": title, "live_weights": live_weights, "spent": 1}
    return record | {"runs": {"qjax": _run(0.25, 3.0), **runs}}


RESULTS = {
    "machine": "two cores",
    "versions": {},
    "jobs": {
        "0": _draw("0: won", 1, qulacs=_run(2.0, 2.0), lightning=_run(3.0, 4.0)),
        "1": _draw("1: lost", 0.9, qulacs=_run(0.125, 0.5), lightning={"failure": "over 2,000 ms"}),
        "2": _draw("2: trivial", 0.1, qulacs=_run(32.0, 32.0)),
    },
}


def test_the_tables_show_means_losses_and_cuts():
    text = tables.render(RESULTS)
    assert "all draws (3): the geometric mean is 8.0x, and the least is 0.50x" in text
    assert "no dagger (2): the geometric mean is 2.0x" in text
    assert "| 1: lost | 250 | 0.50x | over 2,000 | **125** |" in text
    slower_calls, slower_starts = text.partition("## Where a peer wins")[2].strip().split("\n\n")
    assert slower_calls.splitlines()[2:] == ["| 1: lost | qjax | 250 | Qulacs, 125 |"]
    assert slower_starts.splitlines()[2:] == [
        "| 0 | 3.0 | Qulacs, 2 | 2 |",
        "| 1 | 3.0 | Qulacs, 0.5 | never |",
    ]


def test_a_run_resumes_and_fails_on_a_disagreement(tmp_path, monkeypatch, capsys):
    ran = []

    def run(self, names, workload, task):
        ran.append(workload.name.partition(":")[0])
        gradients = {"qjax": np.ones(3), "qulacs": np.array([1, 1, np.nan])}
        return {name: Timing(1, 1, result=(0, slopes)) for name, slopes in gradients.items()}

    monkeypatch.setattr(race.Race, "run", run)
    path = tmp_path / "results.json"
    path.write_text(json.dumps(RESULTS))
    arguments = ["--results", str(path), "--sections", "draws", "--draws", "0", "1"]
    assert report.main(arguments) == 0
    assert report.main([*arguments, "3", "--again", "1"]) == 1
    assert ran == ["1", "3"]
    assert "Qulacs: DISAGREES" in capsys.readouterr().out
    assert list(json.loads(path.read_text())["jobs"]) == ["0", "1", "2", "3"]


FAKE_PEER = """
import time

def prepare(workload, task, slow=False, stuck=False):
    pause = 60 if stuck else 0.01 * workload.batch if slow else 0
    return lambda: time.sleep(pause) or [workload.batch]
"""


def test_a_race_runs_a_named_python_and_cuts_hopeless_peers_short(tmp_path, monkeypatch):
    (tmp_path / "fake_peer.py").write_text(FAKE_PEER)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    simulators = {
        "looping": race.Simulator("fake_peer", (), ("slow",), one_by_one=True),
        "quick": race.Simulator("fake_peer", ()),
        "stuck": race.Simulator("fake_peer", (), ("stuck",)),
        "elsewhere": race.Simulator("fake_peer", ()),
    }
    monkeypatch.setattr(race, "SIMULATORS", simulators)
    monkeypatch.setattr(race, "PEER_DURATION", 0.01)
    parser = argparse.ArgumentParser()
    race.add_options(parser)
    named = [f"{name}={python}" for name in ("looping", "quick", "stuck")]
    contest = race.Race(parser.parse_args(["--python", *named]))
    try:
        timings = contest.run(list(simulators), reupload(batch=1000), "state")
    finally:
        contest.close()
    assert timings["quick"].result == [1000]
    assert timings["looping"].failure.startswith("about")
    assert timings["stuck"].failure == "over 2,000 ms"
    assert timings["elsewhere"].failure == "not installed (fake_peer)"
