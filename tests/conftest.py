import jax
import numpy as np
import pytest

from qjax._backends import choice


@pytest.fixture(autouse=True)
def _precision(request):
    """Tests run in double precision, unless they are marked `single`."""
    with jax.enable_x64(request.node.get_closest_marker("single") is None):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(autouse=True)
def _back_end(request, monkeypatch):
    """Calls are compiled at once, so that tests reach the planner, unless marked `general`."""
    if request.node.get_closest_marker("general") is None:
        monkeypatch.setattr(choice, "general_rule", lambda *_: None)
