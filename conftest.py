"""Settings for the tests and for the examples in docstrings."""

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    import numpy as np

    import qjax

    doctest_namespace.update(jax=jax, jnp=jax.numpy, np=np, qj=qjax)
