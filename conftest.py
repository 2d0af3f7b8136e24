"""Settings for the tests and for the examples in docstrings."""

import contextlib
import gc
import importlib

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 8)
# With thousands of programs in JAX's caches, a full garbage collection takes seconds.
gc.set_threshold(10_000, 20, 20)

jax.config.update("jax_numpy_rank_promotion", "raise")

# These modules import Flax, which is optional, and whose NNX does not import on every JAX.
collect_ignore = ["qjax/linen.py", "qjax/nnx.py"]
for _api in ("linen", "nnx"):
    with contextlib.suppress(ImportError):
        importlib.import_module(f"flax.{_api}")
        collect_ignore.remove(f"qjax/{_api}.py")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    import numpy as np

    import qjax

    doctest_namespace.update(jax=jax, jnp=jax.numpy, np=np, qj=qjax)
