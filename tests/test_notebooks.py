"""The notebooks' install cell. `jupyter execute notebooks/*.ipynb` runs the rest."""

import json
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).resolve().parent.parent


def first_code(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


CELLS = [first_code(path) for path in sorted(ROOT.glob("notebooks/*.ipynb"))]


def requirement(source="", gpu=None):
    """What the cell asks pip for, where qjax is missing."""
    with (
        mock.patch("importlib.util.find_spec", return_value=None),
        mock.patch("shutil.which", return_value=gpu),
        mock.patch("subprocess.run") as pip,
    ):
        exec(CELLS[0].replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
    return pip.call_args.args[0][-1]


def test_every_notebook_starts_with_the_same_cell():
    assert len(set(CELLS)) == 1


def test_nothing_is_installed_where_qjax_imports():
    with mock.patch("subprocess.run") as pip:
        exec(CELLS[0], {})
    pip.assert_not_called()


def test_the_surrounding_checkout_is_installed(monkeypatch):
    monkeypatch.chdir(ROOT / "notebooks")
    assert requirement() == f"qjax-sim[notebooks] @ {ROOT.as_uri()}"
    assert requirement(gpu="nvidia-smi").startswith("qjax-sim[notebooks,cuda] @ ")


def test_a_source_is_never_a_name_on_pypi(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert requirement("qjax").endswith(f" @ {(tmp_path / 'qjax').resolve().as_uri()}")
    for prefix in "", "git+":
        assert requirement(prefix + ROOT.as_uri()).endswith(f" @ git+{ROOT.as_uri()}")
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        requirement()
