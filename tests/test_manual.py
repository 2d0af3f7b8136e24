"""The README, the docs and the examples run, and the package imports cleanly."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = [pytest.mark.single, pytest.mark.general]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    code = "\n".join(python_blocks(page))
    for package in {"flax", "qiskit", "orbax"} & set(re.findall(r"(?:import|from) (\w+)", code)):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"):
        exec(compile(code, page.name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)?(?:#([\w-]+))?\)", page.read_text("utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def run_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_vqe_finds_the_ground_energy(capsys):
    found, exact = map(float, re.findall(r"energy: +(\S+)", run_example("vqe.py", capsys)))
    assert exact == pytest.approx(-8.305611, abs=1e-4)
    assert -1e-4 < found - exact < 5e-3


def test_tiny_vqc_learns(capsys):
    assert float(re.findall(r"accuracy (\S+)", run_example("tiny_vqc.py", capsys))[-1]) > 0.9


def test_importing_changes_no_setting_and_loads_no_extra():
    program = (
        "import sys, jax; before = dict(jax.config.values); import qjax;"
        "assert all(jax.config.values[name] == value for name, value in before.items());"
        "assert not {'flax', 'pennylane', 'qiskit', 'matplotlib', 'jaxtyping'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
