import jax
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _precision(request):
    """Tests run in double precision, unless they are marked `single`."""
    with jax.enable_x64(request.node.get_closest_marker("single") is None):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(7)
