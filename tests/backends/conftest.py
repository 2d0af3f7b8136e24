import jax
import pytest

from qjax import _caching
from qjax._arrays.xla import Target
from qjax._autodiff import primitive
from qjax._backends.fused import evolve
from qjax._backends.fused.checkpoints import count_kept
from qjax._backends.fused.executable import Loop, StepTable
from qjax._backends.fused.planner import search
from qjax._backends.fused.planner.search import plan_segments


def _kinds(segments):
    for segment in segments:
        for placed in segment.steps:
            if placed.group.ops:
                kind = placed.group.kind.__name__.removesuffix("Step").lower()
                yield f"{kind} in a table" if segment.is_table else kind
            if placed.is_uniform:
                yield "uniform table"
        yield from _kinds(segment.body)


def _pieces(pieces):
    for piece in pieces:
        if isinstance(piece, StepTable):
            yield "table of several cases" if len(piece.cases) > 1 else "table of one case"
            if len(piece.case) > 1:
                yield "table in chunks"
        elif isinstance(piece, Loop):
            yield "loop in chunks" if piece.chunk > 1 else "loop pass by pass"
            if piece.start:
                yield "loop's remainder"
            yield from (f"{each} in a loop" for each in _pieces(piece.body) if "case" in each)


@pytest.fixture
def reached(monkeypatch):
    """The platforms, kinds of step, loops and tables of every plan that the test runs."""
    found, assemble = set(), evolve.assemble

    def recording(program, conditions):
        executable = assemble(program, conditions)
        found.update(_kinds(plan_segments(program, conditions)), _pieces(executable.pieces))
        found.add(conditions.platform)
        if count_kept(executable.pieces):
            found.add("kept states")
        return executable

    monkeypatch.setattr(evolve, "assemble", recording)
    # These tests are small only to be quick, so they are planned as larger circuits would be.
    monkeypatch.setattr(search, "MOST_REALS", 0)
    # A program that is already compiled would not be planned again, and nor should these be kept.
    _caching._functions.cache_clear()
    with jax.default_device(jax.devices("cpu")[0]):
        yield found
    _caching._functions.cache_clear()


@pytest.fixture
def as_on_cuda(monkeypatch, reached):
    """Plans and traces sweeps as for a GPU, without its kernels, and runs them here."""

    def target(platform, **known):
        return Target("cuda", **known | {"is_portable": True})

    monkeypatch.setattr(primitive, "Target", target)
