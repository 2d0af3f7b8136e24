import pytest

from examples import lattice_model


@pytest.mark.single
def test_the_lattice_model_learns_and_ignores_shifts():
    accuracy, change = lattice_model.main()
    assert accuracy > 0.95
    assert change < 1e-4
