import dask
import pytest
from dask_data import awkward, simulate


@pytest.fixture(scope="session")
def both():
    """The same rows in pandas and in Dask."""
    return awkward(simulate())


@pytest.fixture
def serial():
    """Dask's local scheduler without its threads, which only slow such small tasks."""
    with dask.config.set(scheduler="sync"):
        yield
